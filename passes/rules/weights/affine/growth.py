"""Whether a scale may move: not if a value could overflow anew, or if weights would quantize worse."""

from __future__ import annotations

import numpy as np

from .....ir.graph.op import Op
from .....ir.graph.value import Value
from .....ir.ops.base.operator import operator_of
from .....ir.ops.kinds import MATRIX_PRODUCTS, RESHAPES, SELECTIONS
from .....ir.types.dtypes import Array
from .maps import AFFINE_KINDS, as_affine

# How many times larger or smaller a computed value may become.
_MAX_GROWTH = 256
# How much coarser one step of a quantizer with a single scale may become for any channel.
_MAX_SPREAD = 1.25
# How many ops may lie between the one that caps an infinity and the layer that reads it.
_MAX_DISTANCE = 8
OVERFLOWS = "a value would grow or shrink so much that it could overflow or underflow"
SPREADS = "the scale would spread the channels of the weights apart, which harms a later quantizer"


def can_grow(scale: Array) -> bool:
    """Whether a computed value may be multiplied by this."""
    return bool((np.abs(scale) <= _MAX_GROWTH).all())


def can_rescale(scale: Array) -> bool:
    """Whether a factor of a product may be multiplied by this. Its underflow would lose the product."""
    return can_grow(scale) and bool((np.abs(scale) * _MAX_GROWTH >= 1).all())


def keeps_magnitude(op: Op) -> bool:
    """Whether the op's result comes near overflow exactly if its computed operands do."""
    if op.kind in ("Add", "Sub"):
        return any(operand.tensor is not None for operand in op.operands)
    return op.kind in (*RESHAPES, "Concat", "Neg", "Transpose")


def may_be_huge(value: Value) -> bool:
    """Whether an op shortly before the value may have put the largest float in the place of an infinity."""
    for _ in range(_MAX_DISTANCE):
        if (op := value.producer) is None or operator_of(op).caps_infinity:
            return op is not None
        if op.kind in SELECTIONS:
            value = op.operands[0]
        elif op.kind in AFFINE_KINDS and (found := as_affine(op)) is not None:
            value = found[0]
        else:
            break
    return False


def spreads(layer: Op | None, scale: Array, source: Op) -> bool:
    """Whether a scale that `source` applies would set the channels of a matrix product's weights apart.

    Every quantizer expects BatchNormalization to be folded, so that does not count.
    """
    if layer is None or layer.kind not in MATRIX_PRODUCTS or source.kind == "BatchNormalization":
        return False
    sizes = np.abs(scale)
    return bool(sizes.max() > _MAX_SPREAD * sizes.min())
