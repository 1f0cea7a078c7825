"""Planned changes to the constants of ops, which are applied only once all of them are known to work."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .....ir.graph.op import Op
from .....ir.graph.value import ABSENT, Value, store
from .....ir.ops.base.axes import broadcasts_into
from .....ir.ops.base.construction import rebuild
from .....ir.ops.kinds import LAYERS
from .....ir.ops.linear import as_layer
from .....ir.tensors import pieces
from .....ir.tensors.tensor import SMALL, Tensor
from .....ir.types.dtypes import Array
from .....ir.types.value_types import with_rank
from ....rewrite.budget import released_bytes
from ....rewrite.rewriter import Rewriter
from .cancellation import can_defer, can_distribute, can_round, can_scale, can_shift
from .growth import SPREADS, may_be_huge, spreads
from .maps import Affine, is_power_of_two, is_within_range

# For other constants, such as embeddings, saving one op is not worth rewriting more bytes than this.
_MAX_TABLE = 1 << 24
WEIGHTS_OVER_BUDGET = "a weight has other users, or the new weights would exceed the size budget"


class Edit(NamedTuple):
    """An op with maps applied to some operands, or with other constants or attributes."""

    op: Op
    operands: Mapping[int, Affine | Tensor] = {}
    attributes: Mapping[str, Any] = {}
    kind: str | None = None
    # The results whose values the edit changes.
    changed: tuple[Value, ...] = ()
    # A shift of the input that enters the weights, and so cancels only after the products are rounded.
    early_shift: Array | None = None
    # The scale that moves from the op's result into it, laid out as the op's bias is.
    gain: Array | float = 1.0

    @property
    def maps(self) -> dict[int, Affine]:
        """The maps that change an operand, by its position."""
        changes = self.operands.items()
        return {at: change for at, change in changes if isinstance(change, Affine) and not change.is_identity}


def can_map(op: Op, index: int, affine: Affine) -> bool:
    """Whether a constant operand can absorb the map without overflowing or growing larger than both."""
    tensor = op.operand(index).tensor
    if tensor is None or not tensor.size:
        return False
    rank = max(len(tensor.shape), len(affine.shape))
    own, its = with_rank(tensor.shape, rank), with_rank(affine.shape, rank)
    if not broadcasts_into(own, its) and not broadcasts_into(its, own):
        return False
    # A trained layer's weights are nowhere near overflow, so they are not read to see that.
    if op.kind in LAYERS and index < 2 and tensor.nbytes > SMALL:
        return True
    return tensor.nbytes <= _MAX_TABLE and is_within_range(tensor.array())


def _keeps_precision(edit: Edit, root: Op) -> bool:
    """Whether the edit loses no significant precision. `root` computes the map that the edit absorbs."""
    op = edit.op
    last = op if op.order > root.order else root
    if edit.early_shift is not None and not can_defer(edit.early_shift, last.result):
        return False
    for index, change in edit.maps.items():
        if change.shifts and not can_shift(op, index, change, root):
            return False
        if change.scales and not can_scale(op, index, change.scale, last):
            return False
    factors = [change.scale for change in edit.maps.values()]
    if "alpha" in edit.attributes and edit.kind == "Gemm":
        factors.append(edit.attributes["alpha"] / (as_layer(op).alpha or 1))
    if all(map(is_power_of_two, factors)):
        return True
    if not can_distribute(op, last) or not can_round(op, last, edit.gain):
        return False
    sums = (user for user in last.result.users if user.kind in ("Add", "Sub"))
    return all(can_round(adder, last) for adder in (root, *sums))


def _overflows_huge_input(edit: Edit, root: Op) -> bool:
    """Larger weights overflow on the largest float. Quantizers still expect BatchNormalization folded."""
    op, weights = edit.op, edit.maps.get(1)
    if weights is None or op.kind not in LAYERS or root.order < op.order or root.kind == "BatchNormalization":
        return False
    return may_be_huge(op.operands[0]) and bool((np.abs(weights.scale) > 1).any())


def _spreads_weights(edit: Edit, root: Op) -> bool:
    factors = (change for index, change in edit.maps.items() if index < 2 and edit.op.operand(index).tensor)
    return any(spreads(edit.op, change.scale, root) for change in factors)


def mapped(tensor: Tensor, affine: Affine) -> Tensor:
    """The map in the tensor's own type, so that a large weight is not widened."""
    scales, shifts = affine.scales, affine.shifts

    def apply(array: Array, scale: Array, shift: Array) -> Array:
        if scales:
            array = array * scale.astype(array.dtype)
        return array + shift.astype(array.dtype) if shifts else array

    shape = np.broadcast_shapes(tensor.shape, affine.shape)
    if math.prod(shape) * tensor.dtype.bits <= SMALL * 8:
        with np.errstate(all="ignore"):
            return Tensor.of(apply(tensor.array(), affine.scale, affine.shift), tensor.dtype)
    sources = [tensor, Tensor.of(affine.scale), Tensor.of(affine.shift)]
    return Tensor.pieced(tensor.dtype, shape, pieces.elementwise(apply), sources)


def _freed(value: Value) -> int:
    """The bytes that are freed when a constant loses one use."""
    if value.tensor is None or value.sole_user is None:
        return 0
    return value.tensor.nbytes if value.producer is None else released_bytes([value.producer])[0]


def can_replace(build: Rewriter, root: Op, pairs: Sequence[tuple[Value, Tensor]]) -> bool:
    """Whether new constants may take the place of old ones in a rewrite that erases `root`.

    A large weight is never stored twice: a runtime would hold and pack both copies.
    """
    growth = sum(new.nbytes - _freed(old) for old, new in pairs)
    copies = any(old.tensor and old.tensor.nbytes > SMALL and not _freed(old) for old, _ in pairs)
    if copies or not build.affords(growth, [root]):
        build.refuse(WEIGHTS_OVER_BUDGET, root)
        return False
    return True


def _new_constants(edit: Edit) -> dict[int, Tensor]:
    made = {}
    for index, change in edit.operands.items():
        if isinstance(change, Tensor):
            made[index] = change
        elif (tensor := edit.op.operand(index).tensor) is not None and not change.is_identity:
            made[index] = mapped(tensor, change)
    return made


def carry_out(build: Rewriter, root: Op, edits: Sequence[Edit], moved: dict[Value, Value]) -> bool:
    """Rebuild the ops in place, if the size budget allows it.

    The copies read `moved[value]` instead of a value, and their changed results are added to `moved`. Their
    other results replace the old ones at once.
    """
    if any(_spreads_weights(edit, root) for edit in edits):
        build.refuse(SPREADS, root)
        return False
    if any(_overflows_huge_input(edit, root) for edit in edits):
        build.refuse("the layer may read the largest float, which a Clip or pool gives for infinity", root)
        return False
    if not all(_keeps_precision(edit, root) for edit in edits):
        build.refuse("merging the constants would lose precision through cancellation", root)
        return False
    edits = sorted(edits, key=lambda edit: edit.op.order)
    constants = [_new_constants(edit) for edit in edits]
    pairs = [
        (edit.op.operand(index), tensor)
        for edit, made in zip(edits, constants, strict=True)
        for index, tensor in made.items()
    ]
    if not can_replace(build, root, pairs):
        return False
    replaced = []
    for edit, made in zip(edits, constants, strict=True):
        op = edit.op
        operands = [moved.get(value, value) for value in op.operands]
        for index, tensor in made.items():
            operands += [ABSENT] * (index + 1 - len(operands))
            operands[index] = build.constant(tensor)
        build.at(op)
        results = rebuild(build, op, operands, edit.kind, **edit.attributes)
        for old, result in zip(op.results, results, strict=True):
            if old in edit.changed:
                store(result, "type", old.type)
                moved[old] = result
            else:
                build.replace(old, result)
                replaced.append(old)
    build.at(root)
    build.release(replaced)
    return True


def bias_change(op: Op, affine: Affine, shape: tuple[int, ...]) -> dict[int, Affine | Tensor] | None:
    """The map on the bias in operand 2, or a bias of this shape if there is none."""
    bias = op.operand(2)
    if bias is not ABSENT:
        return {2: affine} if bias.tensor is not None or affine.is_identity else None
    if not affine.shifts:
        return {}
    shift = np.broadcast_to(affine.shift, np.broadcast_shapes(shape, affine.shift.shape))
    return {2: Tensor.of(shift, op.result.dtype)}
