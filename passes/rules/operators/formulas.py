"""Reading arithmetic as products and polynomials, whatever the order and association of its ops.

Only values with a single use are expanded, so replacing a formula removes every op in it.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.axes import broadcasts_into
from ....ir.ops.base.constants import number
from ....ir.types.dtypes import DType
from ...rewrite.rewriter import Rewriter

# Decomposed operators are shallow, and a limit keeps matching linear in the size of the graph.
_DEPTH = 6
_MAX_DEGREE = 3
_EPSILON = {DType.FLOAT16: 2.0**-10, DType.FLOAT: 2.0**-23}
# Libraries and exporters write as few as six digits: 1.41421, 0.166667.
_SIX_DIGITS = 3e-6


def is_about(actual: float, ideal: float, dtype: DType) -> bool:
    """Whether a constant equals the ideal one up to rounding. A short one such as 0.5 must match exactly."""
    tolerance = _EPSILON.get(dtype, 2.0**-52)
    if dtype == DType.FLOAT and float(np.float32(ideal)) != ideal:
        tolerance = _SIX_DIGITS
    return abs(actual - ideal) <= tolerance * abs(ideal)


def is_safe_factor(factor: float) -> bool:
    """Whether a merged factor is far from overflow and underflow in every float type."""
    return 1e-4 <= abs(factor) <= 1e4


def scalar(op: Op, index: int) -> float | None:
    """One operand of a binary op, if it is a finite number that does not broadcast the other."""
    value = op.operands[index]
    found = number(value)
    if found is None or not math.isfinite(found):
        return None
    return found if broadcasts_into(value.shape, op.operands[1 - index].shape) else None


def with_scalar(op: Op | None) -> Iterator[tuple[Value, float]]:
    """Each operand of a binary op, if the other is a `scalar`, together with that number."""
    if op is not None and len(op.operands) == 2:
        for index in (1, 0):
            if (found := scalar(op, index)) is not None:
                yield op.operands[1 - index], found


def beside(op: Op | None, wanted: float) -> Value | None:
    """The operand of a binary op whose other operand is this number."""
    return next((operand for operand, found in with_scalar(op) if found == wanted), None)


def scaled(op: Op | None) -> tuple[Value, float] | None:
    """The x and c of an op that computes x * c."""
    if op is None or op.kind not in ("Mul", "Div"):
        return None
    if op.kind == "Mul":
        return next(((x, factor) for x, factor in with_scalar(op) if factor), None)
    return (op.operands[0], 1 / divisor) if (divisor := scalar(op, 1)) else None


def replace_result(build: Rewriter, old: Value, new: Value) -> bool:
    """Replace the end of a pattern that was matched from an op in its middle."""
    assert old.producer is not None
    build.replace_op(old.producer, [new])
    return True


def build_before(build: Rewriter, value: Value) -> None:
    """Build at the last op of a pattern, since all of the pattern's operands are defined only there."""
    assert value.producer is not None
    build.at(value.producer)


def position(value: Value) -> int:
    """A key that sorts the results of one region's ops."""
    assert value.producer is not None
    return value.producer.order


class Product(NamedTuple):
    """value = coefficient * the product of each factor to its power. `ops` counts the ops that compute it."""

    value: Value
    coefficient: float
    powers: dict[Value, int]
    ops: int

    def besides(self, known: dict[Value, int]) -> list[Value] | None:
        """The other factors, if the known ones have these powers and the others are plain."""
        if any(self.powers.get(value) != power for value, power in known.items()):
            return None
        others = [value for value in self.powers if value not in known]
        return others if all(self.powers[value] == 1 for value in others) else None


_PRODUCTS = ("Mul", "Div", "Reciprocal", "Neg")


def _plain(value: Value) -> Product:
    return Product(value, 1.0, {value: 1}, 0)


def _combine(op: Op, parts: Sequence[Product]) -> Product:
    """The product that an op computes from those of its operands. A coefficient of NaN matches nothing."""
    signs = {"Div": (1, -1), "Reciprocal": (-1,)}.get(op.kind, (1, 1))
    coefficient, powers = -1.0 if op.kind == "Neg" else 1.0, Counter[Value]()
    for part, sign in zip(parts, signs, strict=False):
        coefficient *= part.coefficient if sign > 0 else 1 / (part.coefficient or math.nan)
        if any(powers[value] * sign * power < 0 for value, power in part.powers.items()):
            coefficient = math.nan  # x / x is not 1 where x is 0
        powers.update({value: sign * power for value, power in part.powers.items()})
    if not is_safe_factor(coefficient):
        coefficient = math.nan  # this step may underflow, which a later factor does not undo
    return Product(op.result, coefficient, dict(powers), 1 + sum(part.ops for part in parts))


def _operand(op: Op, index: int, wanted: Collection[Value], depth: int) -> Product:
    value = op.operands[index]
    if len(op.operands) == 2 and (constant := scalar(op, index)):
        return Product(value, constant, {}, 0)
    return product(value, wanted, depth)


def product(value: Value, wanted: Collection[Value], depth: int = _DEPTH) -> Product:
    """A value as a product, expanded just far enough to expose the wanted factors, which have other uses."""
    op = value.private_producer(*_PRODUCTS)
    if op is None or not depth:
        return _plain(value)
    found = _combine(op, [_operand(op, index, wanted, depth - 1) for index in range(len(op.operands))])
    return found if any(factor in wanted for factor in found.powers) else _plain(value)


def products_around(value: Value, *wanted: Value) -> Iterator[Product]:
    """The value, followed by the larger and larger products that are its only use."""
    found = _plain(value)
    for _ in range(_DEPTH):
        yield found
        op = found.value.private_user(*_PRODUCTS)
        if op is None:
            return
        parts = [
            found if operand is found.value else _operand(op, index, wanted, _DEPTH)
            for index, operand in enumerate(op.operands)
        ]
        found = _combine(op, parts)


class Polynomial(NamedTuple):
    """The sum of coefficients[n] * x**n. `ops` counts the ops that compute it."""

    x: Value
    coefficients: tuple[float, ...]
    ops: int

    def is_about(self, *ideal: float) -> bool:
        pairs = itertools.zip_longest(self.coefficients, ideal, fillvalue=0.0)
        return all(is_about(actual, wanted, self.x.dtype) for actual, wanted in pairs)


def polynomial(value: Value, depth: int = _DEPTH) -> Polynomial:
    """A value as a polynomial in one other value, or in itself if there is no other."""
    itself = Polynomial(value, (0.0, 1.0), 0)
    op = value.private_producer("Add", "Sub", "Mul", "Div", "Pow")
    if op is None or not depth:
        return itself
    constants = [scalar(op, 0), scalar(op, 1)]
    parts = {i: polynomial(op.operands[i], depth - 1) for i in (0, 1) if constants[i] is None}
    variables = {part.x for part in parts.values()}
    if len(variables) != 1:
        return itself
    a, b = (parts[i].coefficients if i in parts else (constants[i] or 0.0,) for i in (0, 1))
    terms = _evaluate(op.kind, a, b)
    if terms is None or len(terms) > _MAX_DEGREE + 1:
        return itself
    if not all(is_safe_factor(term) for term in terms[1:] if term):
        return itself
    return Polynomial(variables.pop(), terms, 1 + sum(part.ops for part in parts.values()))


def _evaluate(kind: str, a: tuple[float, ...], b: tuple[float, ...]) -> tuple[float, ...] | None:
    if kind in ("Add", "Sub"):
        sign = 1 if kind == "Add" else -1
        pairs = [(p, sign * q) for p, q in itertools.zip_longest(a, b, fillvalue=0.0)]
        # Terms that cancel leave their rounding behind: (x + 2**23) - 2**23 is an integer.
        return None if any(p * q < 0 for p, q in pairs) else tuple(p + q for p, q in pairs)
    if kind == "Mul":
        return _times(a, b)
    if kind == "Div":
        return _times(a, (1 / b[0],)) if len(b) == 1 and b[0] else None
    if b == (2,):
        return _times(a, a)
    return _times(a, _times(a, a)) if b == (3,) else None


def _times(a: tuple[float, ...], b: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(np.convolve(a, b).tolist())


def squared(value: Value) -> Value | None:
    """The x of x * x or Pow(x, 2), if the square has one use."""
    op = value.private_producer("Mul", "Pow")
    if op is None:
        return None
    is_square = op.operands[0] is op.operands[1] if op.kind == "Mul" else scalar(op, 1) == 2
    return op.operands[0] if is_square else None
