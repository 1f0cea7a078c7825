"""The bounds of a Clip; and Relu, Clip, and Min and Max with a number, all seen as one clamp."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..graph.op import Op
from ..graph.value import ABSENT, Value
from ..types.dtypes import IEEE_FLOATS, INTEGER_RANGES, DType
from .base.axes import broadcasts_into, either_order
from .base.constants import number
from .base.operator import has_trait
from .base.traits import Trait

CLAMPS = ("Relu", "Clip", "Min", "Max")
_DEPTH = 8


class Clamp(NamedTuple):
    """`min(max(x, low), high)` with low <= high. A NaN stays NaN."""

    x: Value
    low: float
    high: float

    def of(self, number: float) -> float:
        return min(max(number, self.low), self.high)


def finite_range(dtype: DType) -> tuple[float, float]:
    """The default bounds of a Clip. They are finite, so they clamp an infinity."""
    if dtype in INTEGER_RANGES:
        return INTEGER_RANGES[dtype]
    largest = float(np.finfo(dtype.numpy).max)
    return -largest, largest


class Clip(NamedTuple):
    """A Clip of any opset. A bound that is not known is None."""

    x: Value
    low: float | None
    high: float | None

    @staticmethod
    def of(op: Op) -> Clip:
        # The attributes are float32 whatever the type of x, and so are their defaults.
        dtype = op.operand(0).dtype if op.version >= 11 else DType.FLOAT
        has_range = dtype in IEEE_FLOATS or dtype in INTEGER_RANGES
        least, most = finite_range(dtype) if has_range else (None, None)
        return Clip(op.operand(0), _bound(op, "min", least), _bound(op, "max", most))

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        """The lower and the upper bound. Where they cross, the upper one wins."""
        return self.low, self.high


def _bound(op: Op, name: str, default: float | None) -> float | None:
    operand = op.argument(name)
    bound: float | None = op.attr(name, default) if operand is ABSENT else number(operand)
    return bound


def clamp_of(op: Op) -> Clamp | None:
    """The op as a clamp, if its bounds are numbers and it keeps the shape."""
    dtype = op.result.dtype if op.kind in CLAMPS else DType.UNDEFINED
    if dtype not in IEEE_FLOATS and dtype not in INTEGER_RANGES:
        return None
    x = op.operands[0]
    least, most = INTEGER_RANGES.get(dtype, (-math.inf, math.inf))
    low: float | None = None
    high: float | None = None
    if op.kind == "Relu":
        low, high = 0, most
    elif op.kind == "Clip" and (op.version >= 11 or dtype == DType.FLOAT):
        low, high = Clip.of(op).bounds
    elif op.kind in ("Min", "Max"):
        for data, other in either_order(op):
            if (bound := number(other)) is not None and broadcasts_into(other.shape, data.shape):
                x, low, high = (data, bound, most) if op.kind == "Max" else (data, least, bound)
                break
    if low is None or high is None or math.isnan(low) or math.isnan(high):
        return None
    return Clamp(x, min(low, high), high)


def bounds_of(value: Value, depth: int = _DEPTH) -> tuple[float, float]:
    """Bounds on the elements that are not NaN."""
    op, tensor, dtype = value.producer, value.tensor, value.dtype
    least, most = (0, 1) if dtype == DType.BOOL else INTEGER_RANGES.get(dtype, (-math.inf, math.inf))
    if tensor is not None and tensor.readable and tensor.size and dtype != DType.STRING:
        low, high = float(tensor.array().min()), float(tensor.array().max())
        return (least, most) if math.isnan(low) else (low, high)
    if op is None or not depth:
        return least, most
    if has_trait(op, Trait.LOCATES):
        return 0, most
    if (clamp := clamp_of(op)) is not None:
        low, high = bounds_of(clamp.x, depth - 1)
        return clamp.of(low), clamp.of(high)
    return bounds_of(op.operands[0], depth - 1) if has_trait(op, Trait.SELECTS) else (least, most)
