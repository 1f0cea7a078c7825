"""Ops that return an operand unchanged: Identity, Dropout, and arithmetic with an identity element."""

from __future__ import annotations

import math

from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axes import broadcasts_into, either_order, same_type
from ....ir.ops.base.constants import number
from ....ir.ops.base.history import NUMPY_BROADCASTING
from ....ir.ops.kinds import COMMUTATIVE
from ....ir.ops.randomness import Dropout
from ....ir.types.dtypes import INTEGER_RANGES
from ...rewrite.rewriter import Rewriter
from ...rule import rule


@rule("Identity", exact=True)
def identity(op: Op, build: Rewriter) -> Value | None:
    """Identity(x) -> x."""
    return op.operands[0]


@rule("Dropout", exact=True)
def inference_dropout(op: Op, build: Rewriter) -> list[Value] | None:
    """Dropout(x) -> x, if it is not in training mode and its mask is unused."""
    if not Dropout(op).is_deterministic or any(mask.uses for mask in op.results[1:]):
        return None
    return [op.operands[0], ABSENT][: len(op.results)]


def _unchanged(op: Op, *elements: float, sign: float | None = None) -> Value | None:
    """The operand whose partner is filled with one of the identity elements and does not broadcast it."""
    for x, other in either_order(op)[: 2 if op.kind in COMMUTATIVE else 1]:
        found = number(other)
        if found is None or found not in elements:
            continue
        if sign is not None and isinstance(found, float) and math.copysign(1, found) != sign:
            continue
        one_sided = op.version < NUMPY_BROADCASTING and x is op.operands[0]
        if one_sided or broadcasts_into(other.shape, x.shape) or same_type(x, op.result):
            return x
    return None


@rule("Add", "Sub", exact=True)
def add_exact_zero(op: Op, build: Rewriter) -> Value | None:
    """x - 0 -> x and x + -0.0 -> x, and for integers x + 0 -> x, unless the zero broadcasts x."""
    return _unchanged(op, 0, sign=-1 if op.kind == "Add" else 1)


@rule("Add", "Sub")
def add_zero(op: Op, build: Rewriter) -> Value | None:
    """x + 0 -> x and 0 + x -> x, unless the zero broadcasts x.

    This is not exact, because the addition turns -0.0 into 0.0.
    """
    return _unchanged(op, 0)


@rule("Mul", "Div", "Pow", exact=True)
def multiply_by_one(op: Op, build: Rewriter) -> Value | None:
    """x * 1, 1 * x, x / 1 and x ** 1 -> x, unless the one broadcasts x."""
    return _unchanged(op, 1)


@rule("And", "Or", "Xor", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "BitShift", exact=True)
def logical_identity(op: Op, build: Rewriter) -> Value | None:
    """x & true, x & ~0, x | 0, x ^ 0 and x << 0 -> x, unless the constant broadcasts x."""
    if op.kind != "BitwiseAnd":
        return _unchanged(op, op.kind == "And")
    least, most = INTEGER_RANGES.get(op.result.dtype, (-1, 0))
    return _unchanged(op, -1 if least else most)


@rule("Sum", "Mean", "Min", "Max", "Concat", exact=True)
def single_operand(op: Op, build: Rewriter) -> Value | None:
    """Sum(x), Mean(x), Min(x), Max(x) and Concat(x) -> x."""
    return op.operands[0] if len(op.operands) == 1 else None
