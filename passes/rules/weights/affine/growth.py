"""Whether a scale may move: not if a value could overflow anew, or if weights would quantize worse."""

from __future__ import annotations

import numpy as np

from .....ir.graph.op import Op
from .....ir.ops.kinds import MATRIX_PRODUCTS, RESHAPES
from .....ir.types.dtypes import Array

# How many times larger or smaller a computed value may become.
_MAX_GROWTH = 256
# How much coarser one step of a quantizer with a single scale may become for any channel.
_MAX_SPREAD = 1.25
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


def spreads(layer: Op | None, scale: Array, source: Op) -> bool:
    """Whether a scale that `source` applies would set the channels of a matrix product's weights apart.

    Every quantizer expects BatchNormalization to be folded, so that does not count.
    """
    if layer is None or layer.kind not in MATRIX_PRODUCTS or source.kind == "BatchNormalization":
        return False
    sizes = np.abs(scale)
    return bool(sizes.max() > _MAX_SPREAD * sizes.min())
