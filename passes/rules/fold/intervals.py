"""Bounds on what a runtime computes from constants, where its kernels may round differently from ours."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.kernels import Kernel, is_float, never
from ....ir.ops.base.refusal import require
from ....ir.ops.kinds import BROADCASTING, PICKING, SATURATING, UNARY
from ....ir.types.dtypes import FLOATS, Array
from ...interpret.calls import force, keywords_of, plans_of

MAX_ELEMENTS = 1 << 20
# onnxruntime's approximations of Exp, Erf, Tanh and the like are within this many units in the last place.
_ULPS = 16
_MAX_UNCERTAIN = 3
# A remainder whose bounds are within this share of the divisor does not wrap around between them.
_NARROW = 1e-4
NEAR_STEP = "an element lies within rounding error of a step"
_ELEMENTWISE = UNARY | BROADCASTING | {"CastLike"}
_POLES = {"Div": 1, "Reciprocal": 0, "Pow": 0}


class Interval(NamedTuple):
    """Bounds for each element. An exact value has the same array twice."""

    low: Array
    high: Array

    @property
    def is_exact(self) -> bool:
        return self.low is self.high


def _run(op: Op, entry: Kernel, arrays: Sequence[Array | None]) -> Array:
    plan = plans_of(entry.function(*arrays, **keywords_of(op)))[0]
    require(np.prod(plan.shape, dtype=float) <= MAX_ELEMENTS, "it is too large to bound")
    first = arrays[0]
    return first.reshape(plan.shape) if plan.compute is None and first is not None else force(plan)


def _needs_no_rounding(op: Op, entry: Kernel, arrays: Sequence[Array | None], result: Array) -> bool:
    """Runtimes round arithmetic correctly, so they all give a result that the type can hold exactly."""
    if entry.exact is never or (op.kind not in _ELEMENTWISE and op.kind != "Clip"):
        return False
    wide = [a.astype(np.float64) if a is not None and is_float(a.dtype) else a for a in arrays]
    ideal = wide[0] if op.kind in ("Cast", "CastLike") and is_float(result.dtype) else _run(op, entry, wide)
    is_double = result.dtype == np.float64 and op.kind == "Pow" and (result != np.trunc(result)).any()
    return ideal is not None and not is_double and np.array_equal(ideal, result.astype(ideal.dtype))


def is_unrounded(op: Op, entry: Kernel) -> bool:
    """Whether an op on constants gives the same in every runtime, as `Pow(256, 0.5)` does."""
    tensors = [operand.tensor for operand in op.operands]
    if len(op.results) != 1 or any(tensor is not None and tensor.size > MAX_ELEMENTS for tensor in tensors):
        return False
    try:
        with np.errstate(all="ignore"):
            arrays = [None if tensor is None else tensor.array() for tensor in tensors]
            return entry.exact is not never and _needs_no_rounding(op, entry, arrays, _run(op, entry, arrays))
    except Exception:  # a malformed op, whose fault the ordinary fold reports
        return False


def bounded(op: Op, entry: Kernel, operands: Sequence[Interval | None]) -> Interval:
    """Bounds on an op's result. They are so narrow that an elementwise op is monotone between them."""
    uncertain = {index: bounds for index, bounds in enumerate(operands) if bounds and not bounds.is_exact}
    corners: list[tuple[int, ...]] = [(0,) * len(uncertain), (1,) * len(uncertain)] if uncertain else [()]
    if uncertain and op.kind not in PICKING:
        require(op.kind in _ELEMENTWISE and len(uncertain) <= _MAX_UNCERTAIN, "its error has no known bound")
        corners = list(itertools.product((0, 1), repeat=len(uncertain)))
    for index, (low, high) in uncertain.items():
        turns = op.kind in ("Abs", "Equal", "Cast", "CastLike") or _POLES.get(op.kind) == index
        require(not (turns and ((low < 0) & (high > 0)).any()), "an operand's sign is uncertain")
    results = []
    for corner in corners:
        sides = dict(zip(uncertain, corner, strict=True))
        arrays = [bounds[sides.get(index, 0)] if bounds else None for index, bounds in enumerate(operands)]
        results.append(_run(op, entry, arrays))
    if op.kind == "Equal" and uncertain:
        a, b = filter(None, operands)
        is_decided = (a.high < b.low) | (b.high < a.low) | ((a.low == b.high) & (b.low == a.high))
        require(is_decided.all(), "a tie")
    first = results[0]
    agree = all(np.array_equal(first, other, equal_nan=is_float(first.dtype)) for other in results[1:])
    if op.result.dtype not in FLOATS:
        require(agree, NEAR_STEP)
        return Interval(first, first)
    is_exact = op.kind in PICKING or entry.exact(op)
    if agree and (is_exact or _needs_no_rounding(op, entry, arrays, first)):
        return Interval(first, first)
    require(not np.isnan(results).any(), "a result may be NaN")
    low, high = np.min(results, axis=0), np.max(results, axis=0)
    if op.kind == "Mod" and (divisor := operands[1]) is not None:
        require((high - low <= _NARROW * np.abs(divisor.low)).all(), NEAR_STEP)
    return Interval(np.asarray(low), np.asarray(high)) if is_exact else _widened(op, low, high)


def _widened(op: Op, low: Array, high: Array) -> Interval:
    require(low.dtype.kind == "f", "its error has no known bound")
    size = np.maximum(np.maximum(np.abs(low), np.abs(high)), low.dtype.type(op.kind in SATURATING))
    radius = np.where(np.isfinite(size), np.spacing(size) * _ULPS, 0).astype(low.dtype)
    return Interval(np.asarray(low - radius), np.asarray(high + radius))


def exactly(operand: Value) -> Interval | None:
    """The contents of a constant operand, or None if it is omitted."""
    if operand.tensor is None:
        return None
    require(operand.tensor.size <= MAX_ELEMENTS, "it is too large to bound")
    array = operand.tensor.array()
    return Interval(array, array)
