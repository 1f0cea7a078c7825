"""Relu, Clip, and Min and Max with a number, all seen as one clamp to an interval."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...ir.core import ABSENT, Op, Value
from ...ir.dtypes import IEEE_FLOATS, INTEGER_RANGES, DType
from .axes import broadcasts_into, either_order
from .constants import number

CLAMPS = ("Relu", "Clip", "Min", "Max")


class Clamp(NamedTuple):
    """`min(max(x, low), high)` with low <= high. A NaN stays one."""

    x: Value
    low: float
    high: float

    def of(self, number: float) -> float:
        return min(max(number, self.low), self.high)


def finite_range(dtype: DType) -> tuple[float, float]:
    """The bounds of a Clip that gives none. They do clamp an infinity."""
    if dtype in INTEGER_RANGES:
        return INTEGER_RANGES[dtype]
    largest = float(np.finfo(dtype.numpy).max)
    return -largest, largest


def _clip_bound(op: Op, name: str, default: float) -> float | None:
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
        least, most = finite_range(dtype)
        low, high = _clip_bound(op, "min", least), _clip_bound(op, "max", most)
    for data, other in either_order(op) if op.kind in ("Min", "Max") else ():
        if (bound := number(other)) is not None and broadcasts_into(other.shape, data.shape):
            x, low, high = (data, bound, most) if op.kind == "Max" else (data, least, bound)
            break
    if low is None or high is None or math.isnan(low) or math.isnan(high):
        return None
    return Clamp(x, min(low, high), high)
