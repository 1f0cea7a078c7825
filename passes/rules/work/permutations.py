"""Folding ops that only reorder channels into the weights before or after them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....ir.analysis.quantizers import is_quantized
from ....ir.dims.expressions import product
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.axes import normal_axes
from ....ir.ops.base.construction import rebuild
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.history import NUMPY_BROADCASTING
from ....ir.ops.base.operator import axis_map, op_axis
from ....ir.ops.concat import Split
from ....ir.ops.kinds import RESHAPES
from ....ir.ops.linear import as_layer
from ....ir.ops.slice import Slice
from ....ir.ops.transpose import Transpose
from ....ir.tensors.weights import taken
from ....ir.types.dtypes import WIDE_FLOATS, Array
from ....ir.types.value_types import static
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from ..weights.affine.edits import can_replace
from .linear_maps import kernel_of, private_op

_MAX_CHANNELS = 1 << 16
# The ops that may stand between a layer and the reordering of its result.
_MAX_BETWEEN = 8


class _Picks(NamedTuple):
    """`take(x, order, axis)`, and the ops that read x for it."""

    x: Value
    axis: int
    order: Array
    readers: tuple[Op, ...]


def _channels(x: Value, axis: int) -> int:
    """The dimension of an axis if it is a possible number of channels, and otherwise 0."""
    size = known_shape(x)[axis]
    return size if isinstance(size, int) and size <= _MAX_CHANNELS else 0


def _gathered(op: Op, rank: int) -> _Picks | None:
    x, indices = op.operands[0], op.operands[1].tensor
    axis = op_axis(op)
    if axis is None or indices is None or len(indices.shape) != rank:
        return None
    if not 0 < indices.size <= (count := _channels(x, axis)):
        return None
    order = indices.array().ravel().astype(np.int64)
    return _Picks(x, axis, order % count, (op,)) if -count <= order.min() <= order.max() < count else None


def _sliced(op: Op) -> _Picks | None:
    cut = Slice(op)
    if (windows := cut.windows) is None or len(windows) != 1:
        return None
    ((axis, window),) = windows.items()
    count = _channels(cut.x, axis)
    span = static(window.span(count)) if count else None
    return None if span is None else _Picks(cut.x, axis, span[0] + window.step * np.arange(span[1]), (op,))


def _part(value: Value) -> _Picks | None:
    """The channels that one op takes from its operand."""
    if op := value.made_by("Gather"):
        return _gathered(op, 1)
    if op := value.made_by("Slice"):
        return _sliced(op)
    if (op := value.made_by("Split")) and (found := Split(op).section_of(value)):
        axis, start, length = found
        if _channels(op.operands[0], axis):
            return _Picks(op.operands[0], axis, start + np.arange(length), (op,))
    if (op := value.made_by("Unsqueeze")) and (gather := op.operands[0].private_producer("Gather")):
        one = _gathered(gather, 0)
        return one if one and normal_axes(op.ints("axes"), value.rank) == (one.axis,) else None
    return None


def _joined(op: Op) -> _Picks | None:
    axis, parts = op_axis(op), list[_Picks]()
    for value in op.operands:
        part = _part(value) if value.sole_user else None
        if part is None or part.axis != axis or (parts and part.x is not parts[0].x):
            return None
        parts.append(part)
    readers = tuple(dict.fromkeys(part.readers[0] for part in parts))
    return parts[0]._replace(order=np.concatenate([part.order for part in parts]), readers=readers)


def _shuffled(op: Op) -> _Picks | None:
    """A reshape that splits the channels, a Transpose of those parts alone, and a reshape back."""
    transpose = op.operands[0].private_producer("Transpose")
    split = transpose and transpose.operands[0].private_producer(*RESHAPES)
    if transpose is None or split is None:
        return None
    x, parts, perm = split.operands[0], split.result.shape, Transpose(transpose).perm
    moved = [index for index, axis in enumerate(perm or ()) if axis != index]
    if parts is None or perm is None or not moved or x.shape is None or x.shape != op.result.shape:
        return None
    start, stop = moved[0], moved[-1] + 1
    if (sizes := static(parts[start:stop])) is None:
        return None
    for axis in range(len(x.shape)):
        if 0 < _channels(x, axis) == product(sizes) and product(x.shape[:axis]) == product(parts[:start]):
            order = np.arange(_channels(x, axis)).reshape(sizes)
            return _Picks(x, axis, order.transpose([k - start for k in perm[start:stop]]).ravel(), (split,))
    return None


def _reordering(op: Op) -> _Picks | None:
    if op.kind == "Concat":
        found = _joined(op)
    elif op.kind in RESHAPES:
        found = _shuffled(op)
    else:
        found = _part(op.result)
    if found is None or not np.array_equal(np.sort(found.order), np.arange(_channels(found.x, found.axis))):
        return None
    return None if any(map(is_quantized, (op, *found.readers))) else found


def _into_users(build: Rewriter, op: Op, picks: _Picks) -> bool:
    pairs, inverse = [], np.argsort(picks.order)
    for user, index in op.result.uses:
        kernel = None if index else kernel_of(user)
        if kernel is None or user.result.kept or kernel.groups != 1 or kernel.inputs != len(inverse):
            return False
        layer = as_layer(user)
        if normal_axes([layer.channel_axis], picks.x.rank) != (picks.axis,):
            return False
        pairs.append((layer.weight, taken(kernel.sources[0], layer.input_axis, inverse)))
    if not pairs or not can_replace(build, op, pairs):
        return False
    for user, (_, weight) in zip(op.result.users, pairs, strict=True):
        build.set_operands(user, [picks.x, build.constant(weight), *user.operands[2:]])
    return True


def _way_up(picks: _Picks) -> Sequence[tuple[Op, dict[int, int]]]:
    """The ops from a layer down to x, each with the axis on which its operands have the channels."""
    op, axis, steps = picks.x.producer, picks.axis, list[tuple[Op, dict[int, int]]]()
    while op is not None and len(op.results) == 1 and len(steps) <= _MAX_BETWEEN and not is_quantized(op):
        if (found := axis_map(op)) is None or (label := found.results[0][axis]) in found.mixed:
            break
        axes = {
            i: labels.index(label) for i, labels in enumerate(found.operands) if labels and label in labels
        }
        axes = {i: at for i, at in axes.items() if known_shape(op.operands[i])[at] != 1}
        if any(_channels(op.operands[i], at) != len(picks.order) for i, at in axes.items()):
            break
        steps.insert(0, (op, axes))
        computed = [index for index in axes if not op.operands[index].is_constant]
        if not computed and 1 in axes and kernel_of(op):
            return steps
        if len(computed) != 1:
            break
        op, axis = private_op(op.operands[computed[0]]), axes[computed[0]]
    return []


def _into_producer(build: Rewriter, op: Op, picks: _Picks) -> Value | None:
    x = picks.x
    if x.kept or x.region is not op.region or len(x.uses) != len(picks.readers):
        return None
    steps = _way_up(picks)
    permuted = {
        (step, index): taken(tensor, axis, picks.order)
        for step, axes in steps
        for index, axis in axes.items()
        if step.operands[index].is_constant and (tensor := step.operands[index].tensor)
    }
    pairs = [(step.operands[index], new) for (step, index), new in permuted.items()]
    if not steps or not can_replace(build, op, pairs):
        return None
    for step, axes in steps:
        operands = list(step.operands)
        for index in axes:
            operands[index] = build.constant(permuted[step, index]) if (step, index) in permuted else x
        (x,) = rebuild(build, step, operands)
    return x


@rule("Concat", "Gather", "Slice", *RESHAPES, since=NUMPY_BROADCASTING)
def permutation_into_weights(op: Op, build: Rewriter) -> Value | bool | None:
    """Conv(x[:, p], w) -> Conv(x, w[:, argsort(p)]), and Conv(x, w)[:, p] -> Conv(x, w[p]).

    The same holds for Gemm and MatMul. The permutation may be a Gather, a reversed Slice, a Concat of parts,
    or a channel shuffle.
    """
    picks = _reordering(op) if op.result.dtype in WIDE_FLOATS else None
    if picks is None:
        return None
    return _into_users(build, op, picks) or _into_producer(build, op, picks)
