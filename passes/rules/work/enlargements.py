"""Moving computation in front of a Resize, Expand or Tile, where the tensor is still small."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from ....ir.analysis.enlargements import ENLARGEMENTS, Enlargement
from ....ir.analysis.quantizers import touches_quantizer
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.construction import rebuild
from ....ir.ops.base.history import NUMPY_BROADCASTING
from ....ir.ops.base.operator import axis_map
from ....ir.ops.concat import Concat
from ....ir.ops.kinds import LAYERS, MOVEMENT, QUANTIZERS
from ....ir.tensors.weights import taken
from ....ir.types.dtypes import IEEE_FLOATS
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from ..weights.affine.edits import can_replace
from .pointwise import QUANTIZED, Pointwise, varies

# The approximate cost of one element in onnxruntime, measured in a layer's much cheaper multiply-adds: to
# interpolate it, to copy it, and to apply an activation or sum that cannot be fused into a layer.
_INTERPOLATION, _COPY, _UNFUSED = 64, 16, 8
_SLOWER = "the layer has too few channels to outweigh the work that is added on the large tensor"
_MAX_FORMULA = 12
# In special cases, the axis maps of these ops do not mix elements either.
_NOT_ELEMENTWISE = frozenset({*MOVEMENT, *QUANTIZERS, *LAYERS, *ENLARGEMENTS})


@rule(*LAYERS, since=NUMPY_BROADCASTING)
def layer_before_enlarging(op: Op, build: Rewriter) -> Value | None:
    """Conv(Resize(x), w, b) -> Resize(Conv(x, w, b)) for a 1x1 Conv.

    The layer may also be a MatMul or Gemm, and the Resize an Expand or Tile.
    """
    large = op.operands[0]
    layer = Pointwise.of(op) if large.made_by(*ENLARGEMENTS) else None
    found = _enlargement(layer, large) if layer else None
    if layer is None or found is None:
        return None
    if touches_quantizer([found.x, *op.operands], [op.result]):
        build.refuse(QUANTIZED)
        return None
    if not _pays(layer, found, is_erased=large.sole_user is op, unfuses=not found.copies):
        build.refuse(_SLOWER)
        return None
    return _enlarged(build, layer, found, _applied(build, layer, found, op.operands[1:]))


@rule(*LAYERS, since=NUMPY_BROADCASTING)
def layer_through_concat(op: Op, build: Rewriter) -> Value | None:
    """Conv(Concat(Resize(x), y), [v, w], b) -> Resize(Conv(x, v)) + Conv(y, w, b), for a Concat of channels.

    It applies to the same ops as `layer_before_enlarging`.
    """
    concat = op.operands[0].made_by("Concat")
    if concat is None or not any(part.made_by(*ENLARGEMENTS) for part in concat.operands):
        return None
    layer, cut = Pointwise.of(op), Concat(concat).sections
    if layer is None or layer.weight_axis is None or cut is None or cut[0] != layer.axis:
        return None
    if Concat(concat).may_leave_gap:
        return None
    moving: dict[int, Enlargement] = {}
    for index, part in enumerate(concat.operands):
        if (found := _enlargement(layer, part)) is None:
            continue
        is_erased = part.sole_user is concat and concat.result.sole_user is op
        if _pays(layer, found, is_erased=is_erased, unfuses=True):
            moving[index] = found
        else:
            build.refuse(_SLOWER)
    if not moving:
        return None
    sources = [moved.x for moved in moving.values()]
    if touches_quantizer([*sources, *concat.operands, *op.operands], [op.result]):
        build.refuse(QUANTIZED)
        return None
    if not can_replace(build, op, [(op.operands[1], layer.weight)]):
        return None
    channels = np.split(np.arange(layer.inputs), np.cumsum(cut[1][:-1]))
    staying = [index for index in range(len(channels)) if index not in moving]

    def weights(indices: Sequence[int]) -> Value:
        picked, axis = np.concatenate([channels[index] for index in indices]), layer.weight_axis or 0
        return build.constant(taken(layer.weight, axis, picked))

    terms, bias = [], op.operands[2:]
    if staying:
        parts = [concat.operands[index] for index in staying]
        rest = parts[0] if len(parts) == 1 else rebuild(build, concat, parts)[0]
        terms, bias = rebuild(build, op, [rest, weights(staying), *bias]), []
    for index, found in moving.items():
        small, bias = _applied(build, layer, found, [weights([index]), *bias]), []
        terms.append(small if terms and found.is_broadcast else _enlarged(build, layer, found, small))
    return functools.reduce(lambda total, term: build.op("Add", total, term), terms)


def _enlargement(layer: Pointwise, large: Value) -> Enlargement | None:
    """The op that makes the value, if it keeps the channels apart and no work moves into a loop."""
    found = Enlargement.of(large.producer)
    if found is None or layer.axis in found.axes or found.op.region is not layer.op.region:
        return None
    return found


def _pays(layer: Pointwise, found: Enlargement, *, is_erased: bool, unfuses: bool) -> bool:
    """Whether half of the multiply-adds at a position outweigh the slow work that is added there."""
    inputs = found.source[layer.axis]
    assert isinstance(inputs, int), "the axis of the channels does not grow"
    products = layer.weight.size * inputs // layer.inputs
    added = (layer.outputs - inputs * is_erased) * (_COPY if found.copies else _INTERPOLATION)
    return added + layer.outputs * _UNFUSED * unfuses <= products // 2


def _applied(build: Rewriter, layer: Pointwise, found: Enlargement, weights: Sequence[Value]) -> Value:
    """The layer on the operand of the enlargement."""
    x = found.x
    if missing := len(found.source) - (x.rank or 0):
        x = build.op("Unsqueeze", x, axes=list(range(missing)))
    return rebuild(build, layer.op, [x, *weights])[0]


def _enlarged(build: Rewriter, layer: Pointwise, found: Enlargement, small: Value) -> Value:
    shapes = layer.shape_for(found.source), layer.shape_for(found.map.layout.shape)
    again = found.map.plan(found.map.resized(*shapes))
    assert again is not None, "only the axis of the channels changes, and on both sides alike"
    return again(build, [small, *found.op.operands[1:]])[0]


@rule(*ENLARGEMENTS, since=NUMPY_BROADCASTING)
def elementwise_before_copying(op: Op, build: Rewriter) -> bool:
    """f(Expand(x), c) -> Expand(f(x, c)). The same holds for Tile and a nearest-neighbour Resize.

    Here f is an elementwise op on floats, or a formula of such ops, such as x * Sigmoid(x).
    """
    found = Enlargement.of(op) if op.result.dtype in IEEE_FLOATS else None
    if found is None or not found.copies or not (formula := _formula(found)):
        return False
    last = formula[-1]
    if touches_quantizer([found.x], [last.result]):
        build.refuse(QUANTIZED)
        return False
    build.at(last)
    small = {op.result: found.x}
    for step in formula:
        (small[step.result],) = rebuild(build, step, [small.get(value, value) for value in step.operands])
    build.replace_op(last, rebuild(build, op, [small[last.result], *op.operands[1:]]))
    return True


def _formula(found: Enlargement) -> list[Op]:
    """The fewest elementwise ops, in order, whose last result is the only use of the large tensor."""
    large: dict[Value, None] = {found.op.result: None}
    waiting, formula = set(found.op.result.users), list[Op]()
    while 0 < len(waiting) <= _MAX_FORMULA - len(formula):
        if any(user.region is not found.op.region or user.is_terminator for user in waiting):
            break
        op = min(waiting, key=lambda user: user.order)
        if not _works_on_copies(op, found, large):
            break
        formula.append(op)
        waiting.remove(op)
        if not waiting:
            return formula
        large[op.result] = None
        waiting.update(op.result.users)
    return []


def _works_on_copies(op: Op, found: Enlargement, large: Mapping[Value, None]) -> bool:
    """Whether the op gives equal results wherever the enlargement has put copies of one element."""
    if op.kind in _NOT_ELEMENTWISE or len(op.results) != 1 or op.result.kept:
        return False
    axes = axis_map(op) if op.result.type == found.op.result.type else None
    if axes is None or not axes.mixed.isdisjoint(axes.results[0]):
        return False
    if not axes.broadcasts and found.x.rank != op.result.rank:
        return False
    for index, operand in enumerate(op.operands):
        if operand in large:
            if axes.operands[index] != axes.results[0]:
                return False
        elif varies(axes, index, found.axes) or (operand.rank or 0) > (found.x.rank or 0):
            return False
    return True
