"""Simplifying chains of arithmetic, clamps and logic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.axes import broadcasts_into, either_order, same_type
from ....ir.ops.base.constants import number
from ....ir.ops.base.construction import rebuild
from ....ir.ops.base.history import NUMPY_BROADCASTING
from ....ir.ops.clip import CLAMPS, clamp_of, finite_range
from ....ir.tensors.tensor import SMALL
from ....ir.types.dtypes import FLOATS, INTEGERS, NATIVE, WIDE_FLOATS, Array, DType
from ...rewrite.patterns import P, rewrites
from ...rewrite.portability import introduces
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from ..weights.affine.into_producers import absorb_upstream
from ..weights.affine.maps import as_affine

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Neg")
_ROUNDINGS = ("Ceil", "Floor", "Round")
# For each op, the ops whose results it leaves unchanged.
_FIXED_POINTS = {
    "Abs": ("Abs",),
    "Sign": ("Sign",),
    "Relu": ("Relu",),
    **dict.fromkeys(_ROUNDINGS, _ROUNDINGS),
}
_OPPOSITES = {
    "Less": "GreaterOrEqual",
    "Greater": "LessOrEqual",
    "LessOrEqual": "Greater",
    "GreaterOrEqual": "Less",
}


@rule("Neg", "Not", "BitwiseNot", exact=True)
def double_negation(op: Op, build: Rewriter) -> Value | None:
    """-(-x) -> x. The same holds for Not and BitwiseNot."""
    inner = op.operands[0].made_by(op.kind)
    return None if inner is None else inner.operands[0]


@rule(*_FIXED_POINTS, exact=True)
def idempotent(op: Op, build: Rewriter) -> Value | None:
    """f(f(x)) -> f(x) for Abs, Sign and Relu, and for any two of Ceil, Floor and Round."""
    return op.operands[0] if op.operands[0].made_by(*_FIXED_POINTS[op.kind]) else None


@rule("And", "Or", "BitwiseAnd", "BitwiseOr", "Min", "Max", exact=True)
def same_operands(op: Op, build: Rewriter) -> Value | None:
    """f(x, x) -> x for And, Or, Min and Max."""
    return op.operands[0] if len(set(op.operands)) == 1 else None


@rewrites(P("Abs", P("Neg", "x")), exact=True)
def abs_of_negation(op: Op, build: Rewriter, x: Value) -> Value:
    """Abs(-x) -> Abs(x)."""
    return build.op("Abs", x)


@rewrites(P(("Add", "Sub"), "a", P("Neg", "b")), exact=True, since=NUMPY_BROADCASTING)
def negated_term(op: Op, build: Rewriter, a: Value, b: Value) -> Value:
    """a + (-b) -> a - b, and a - (-b) -> a + b."""
    return build.op("Sub" if op.kind == "Add" else "Add", a, b)


@rule(*_ARITHMETIC, since=NUMPY_BROADCASTING)
def constant_chain(op: Op, build: Rewriter) -> Value | None:
    """(x * a + b) * c -> x * (a * c) + b * c, for any chain of Add, Sub, Mul and Div with constants.

    Constants near the limits of the type's range are not combined, nor is the epsilon in (1 - p) + 1e-8.
    """
    found = as_affine(op) if any(operand.private_producer(*_ARITHMETIC) for operand in op.operands) else None
    return None if found is None else absorb_upstream(build, op, *found, kinds=_ARITHMETIC)


@rule("Add", "Sub", "Mul", exact=True, since=NUMPY_BROADCASTING)
def integer_chain(op: Op, build: Rewriter) -> Value | None:
    """(x + a) + b -> x + (a + b) and (x * a) * b -> x * (a * b), for integers.

    Both forms wrap around to the same value on overflow.
    """
    kinds = ("Mul",) if op.kind == "Mul" else ("Add", "Sub")
    if op.result.dtype not in INTEGERS or (found := _constant_pair(op, kinds, build)) is None:
        return None
    first, x, (inner, outer), (a, b) = found
    if op.kind == "Mul":
        return build.op("Mul", x, build.constant(np.multiply(a, b)))
    flipped = _is_subtracted(first.result, op)
    a = np.negative(a) if _is_subtracted(inner, first) != flipped else a
    total = build.constant(np.subtract(a, b) if _is_subtracted(outer, op) else np.add(a, b))
    return build.op("Sub", total, x) if _is_subtracted(x, first) != flipped else build.op("Add", x, total)


class _ConstantPair(NamedTuple):
    """op(first(x, a), b), with a and b as values and as arrays."""

    first: Op
    x: Value
    values: tuple[Value, Value]
    arrays: tuple[Array, Array]


def _constant_pair(op: Op, kinds: Sequence[str], build: Rewriter) -> _ConstantPair | None:
    """The small constants of the op and of one before it, if combining them gives no larger one."""
    for value, outer in either_order(op):
        if (first := value.private_producer(*kinds)) is None:
            continue
        for x, inner in either_order(first):
            a, b = inner.tensor, outer.tensor
            if a is None or b is None or (nbytes := max(a.nbytes, b.nbytes)) > SMALL:
                continue
            nests = broadcasts_into(a.shape, b.shape) or broadcasts_into(b.shape, a.shape)
            if nests and build.affords(nbytes, [op, first]):
                return _ConstantPair(first, x, (inner, outer), (a.array(), b.array()))
    return None


def _is_subtracted(value: Value, op: Op) -> bool:
    return op.kind == "Sub" and op.operands[1] is value


@rewrites(P("Mul", "x", P("Reciprocal", "y")), P("Mul", "x", P("Div", 1, "y")), since=NUMPY_BROADCASTING)
def multiply_by_reciprocal(op: Op, build: Rewriter, x: Value, y: Value) -> Value | None:
    """x * (1 / y) -> x / y, unless y is broadcast, since a division is slower than a product.

    A square root may be broadcast, since runtimes fuse the division by it into a normalization.
    """
    if not same_type(y, op.result) and not y.made_by("Sqrt"):
        return None
    return build.op("Div", x, y) if op.result.dtype in WIDE_FLOATS else None


@introduces("integer Clip")
@rule(*CLAMPS, since=6)
def clamp_chain(op: Op, build: Rewriter) -> Value | list[Value] | None:
    """Clip(Clip(x, a, b), c, d) -> Clip(x, clip(a, c, d), clip(b, c, d)). Relu, Min and Max also match."""
    outer = clamp_of(op)
    inner = clamp_of(outer.x.producer) if outer and outer.x.producer else None
    if outer is None or inner is None:
        return None
    low, high = outer.of(inner.low), outer.of(inner.high)
    if (low, high) == (inner.low, inner.high):
        return outer.x
    if outer.x.private_producer(*CLAMPS) is None:
        return None
    if (low, high) == (outer.low, outer.high):
        return rebuild(build, op, [inner.x if operand is outer.x else operand for operand in op.operands])
    # The types for which runtimes have a Clip.
    dtype = op.result.dtype
    if dtype != DType.FLOAT and (build.opset < 12 or dtype in (DType.INT16, DType.UINT16)):
        return None
    bounds = zip(("min", "max"), (low, high), finite_range(dtype), strict=True)
    given = {name: float(b) if dtype in FLOATS else b for name, b, default in bounds if b != default}
    return build.op("Clip", inner.x, **given)


def _may_lose_zero_sign(op: Op, build: Rewriter) -> bool:
    """onnxruntime's Where turns a -0.0 of its first branch into 0.0, which exact mode must keep."""
    return build.options.exact and op.result.dtype not in INTEGERS | {DType.BOOL}


@rule("Where", exact=True)
def where_decided(op: Op, build: Rewriter) -> Value | None:
    """Where(true, a, b) -> a, Where(false, a, b) -> b, Where(c, a, a) -> a and Where(c, true, false) -> c.

    The other operands must not broadcast the result.
    """
    condition, a, b = op.operands
    if (decided := number(condition)) is not None or a is b:
        chosen = a if decided else b
    elif a.dtype == DType.BOOL and (number(a), number(b)) == (True, False):
        chosen = condition
    else:
        return None
    fits = all(other is chosen or broadcasts_into(other.shape, chosen.shape) for other in op.operands)
    return chosen if (fits or same_type(chosen, op.result)) and not _may_lose_zero_sign(op, build) else None


@rule("And", "Or", exact=True, since=8)
def decided_mask(op: Op, build: Rewriter) -> Value | None:
    """And(m, x) -> Expand(x, Shape(m)), if the computed mask m is always true. Or matches a false one."""
    for mask, x in either_order(op):
        if mask.fill is not None and mask.fill == (op.kind == "And") and mask.private_producer(*_OPPOSITES):
            return build.op("Expand", x, build.op("Shape", mask))
    return None


@rule("Not", exact=True)
def where_negated(op: Op, build: Rewriter) -> bool:
    """Where(Not(c), a, b) -> Where(c, b, a), if the Not has no other use."""
    uses = list(op.result.uses)
    if any(user.kind != "Where" or index or _may_lose_zero_sign(user, build) for user, index in uses):
        return False
    for user, _ in uses:
        build.set_operands(user, [op.operands[0], user.operands[2], user.operands[1]])
    return bool(uses)


@rewrites(P("Not", P(_OPPOSITES, "a", "b", name="comparison")), exact=True, since=12)
def negated_comparison(op: Op, build: Rewriter, a: Value, b: Value, comparison: Op) -> Value | None:
    """Not(a < b) -> a >= b, and likewise for the other comparisons.

    It applies only to integers, because both comparisons are false for a NaN.
    """
    return build.op(_OPPOSITES[comparison.kind], a, b) if a.dtype in (DType.INT32, DType.INT64) else None


@rule("Min", "Max", since=8)
def extremum_chain(op: Op, build: Rewriter) -> Value | None:
    """Max(Max(x, a), b) -> Max(x, max(a, b)), where a and b are small constants. The same holds for Min."""
    if op.result.dtype not in NATIVE or (found := _constant_pair(op, [op.kind], build)) is None:
        return None
    joined = (np.maximum if op.kind == "Max" else np.minimum)(*found.arrays)
    return build.op(op.kind, found.x, build.constant(joined))


@rewrites(P("Log", P("Softmax", "x", name="softmax")))
def log_of_softmax(op: Op, build: Rewriter, x: Value, softmax: Op) -> list[Value] | None:
    """Log(Softmax(x)) -> LogSoftmax(x), which stays finite where a probability underflows to zero."""
    # onnxruntime's LogSoftmax of float64 gives finite numbers in a row that holds a NaN.
    return rebuild(build, softmax, [x], "LogSoftmax") if op.result.dtype == DType.FLOAT else None
