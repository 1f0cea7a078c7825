"""Comparisons, logic, bitwise operators and Where, on operands that broadcast against each other."""

from __future__ import annotations

import functools
from operator import ge, gt, le, lt
from typing import Any, ClassVar

import numpy as np

from ..dims.expressions import Dim, at_least, differ
from ..graph.raw_builder import RawBuilder
from ..graph.value import Value
from ..types.dtypes import FLOATS, INTEGERS, Array, DType
from .base.construction import cast
from .base.elementwise import BASIC, Broadcasting, ByKind, applied, binary_kernel, decided, planned
from .base.kernels import Deferred, always, common_type, ieee, ordered
from .base.marks import decomposition
from .base.operator import kernel, operator
from .base.refusal import require
from .base.traits import Trait
from .clip import bounds_of

_SHIFTS = {"LEFT": np.left_shift, "RIGHT": np.right_shift}


_ORDERS = {"Greater": gt, "GreaterOrEqual": ge, "Less": lt, "LessOrEqual": le}


def _at_least(a: Dim, b: Dim) -> int | None:
    return decided(at_least(a, b), at_least(b - 1, a))


@operator("Equal", Trait.COMMUTES | Trait.WIDENS)
@operator("Greater Less", Trait.WIDENS)
@operator("GreaterOrEqual LessOrEqual")
class Comparison(Broadcasting):
    traits = Trait.BROADCASTS | Trait.COMPARES | Trait.STEPS | BASIC
    dtype = DType.BOOL
    on_elements: ClassVar[ByKind] = {
        "Equal": lambda a, b: decided(a == b, differ(a, b)),
        "Greater": lambda a, b: _at_least(a - 1, b),
        "GreaterOrEqual": _at_least,
        "Less": lambda a, b: _at_least(b - 1, a),
        "LessOrEqual": lambda a, b: _at_least(b, a),
    }

    def fill(self) -> Array | None:
        """Integers may be known to lie on one side of a number, as positions do of 0."""
        if self.x.dtype not in INTEGERS or self.op.kind == "Equal":
            return super().fill()
        if not any(x.tensor is not None and x.tensor.size == 1 for x in self.op.operands):
            return super().fill()
        (low, high), (other_low, other_high) = (bounds_of(x) for x in self.op.operands)
        # Beyond this, a bound may have been rounded.
        if min(max(abs(low), abs(high)), max(abs(other_low), abs(other_high))) >= 2**53:
            return super().fill()
        compare = _ORDERS[self.op.kind]
        ends = {compare(low, other_high), compare(high, other_low)}
        return np.array(ends.pop()) if len(ends) == 1 else super().fill()

    @decomposition(exact=True, only="GreaterOrEqual LessOrEqual")
    def comparison_as_strict(self, build: RawBuilder) -> Value:
        """a >= b -> Not(a < b) for integers, or Or(a > b, a == b) if there may be a NaN.

        The same holds for a <= b.
        """
        op = self.op
        strict, opposite = ("Greater", "Less") if op.kind == "GreaterOrEqual" else ("Less", "Greater")
        if self.x.dtype in INTEGERS:
            return build.op("Not", build.op(opposite, *op.operands))
        return build.op("Or", build.op(strict, *op.operands), build.op("Equal", *op.operands))

    @decomposition(exact=True, only="Equal", needs="Less IsNaN")
    def equal_as_ordered(self, build: RawBuilder) -> Value | None:
        """a == b -> neither is less than the other, and neither is NaN, for floats."""
        if self.x.dtype not in FLOATS:
            return None
        a, b = self.op.operands
        is_nan = build.op("Or", build.op("IsNaN", a), build.op("IsNaN", b))
        return build.op(
            "Not", build.op("Or", build.op("Or", build.op("Less", a, b), build.op("Less", b, a)), is_nan)
        )

    @decomposition(exact=True, only="Greater", needs="Less")
    def greater_as_less(self, build: RawBuilder) -> Value:
        """a > b -> b < a."""
        return build.op("Less", *reversed(self.op.operands))

    @decomposition(exact=True, only="Less", needs="Greater")
    def less_as_greater(self, build: RawBuilder) -> Value:
        """a < b -> b > a."""
        return build.op("Greater", *reversed(self.op.operands))


def _logical(absorbing: int, a: Dim, b: Dim) -> Dim | None:
    if absorbing in (a, b):
        return absorbing
    if isinstance(a, int):
        return b
    return a if isinstance(b, int) else None


@operator("And Or", BASIC | Trait.COMMUTES)
@operator("BitwiseAnd BitwiseOr BitwiseXor Xor", Trait.ROUNDS_ALIKE | Trait.COMMUTES)
@operator("BitShift")
class Logic(Broadcasting):
    on_elements: ClassVar[ByKind] = {
        "And": functools.partial(_logical, 0),
        "Or": functools.partial(_logical, 1),
    }

    @decomposition(exact=True, only="And Or Xor")
    def logic_as_arithmetic(self, build: RawBuilder) -> Value:
        """And, Or and Xor -> whether the product, sum or difference in int32 is not 0."""
        operands = (cast(build, operand, DType.INT32) for operand in self.op.operands)
        kind = {"And": "Mul", "Or": "Add", "Xor": "Sub"}[self.op.kind]
        return cast(build, build.op(kind, *operands), DType.BOOL)


def _chosen(condition: Dim, a: Dim, b: Dim) -> Dim | None:
    if condition == 1 or a == b:
        return a
    return b if condition == 0 else None


@operator("Where", Trait.TRACKED | Trait.WIDENS)
class Where(Broadcasting):
    on_elements: ClassVar[ByKind] = {"Where": _chosen}

    @property
    def dtype(self) -> DType:
        return self.op.operands[-1].dtype or self.op.operands[1].dtype


for _kind in ("And", "Or", "Xor"):
    binary_kernel(_kind, getattr(np, f"logical_{_kind.lower()}"), "b", always)
    binary_kernel(f"Bitwise{_kind}", getattr(np, f"bitwise_{_kind.lower()}"), "iu", always)
for _kind in ("Greater", "Less"):
    binary_kernel(_kind, getattr(np, _kind.lower()), "fiu", ieee, bool)
    binary_kernel(f"{_kind}OrEqual", getattr(np, f"{_kind.lower()}_equal"), "fiu", ieee, bool)
binary_kernel("Equal", np.equal, "fiubO", ieee, bool)


@kernel("BitShift", exact=always, data=2)
def bit_shift(a: Array, b: Array, *, direction: str) -> Deferred:
    shift = _SHIFTS[direction]

    def checked(a: Array, b: Array) -> Any:
        require(((b >= 0) & (b < 8 * a.itemsize)).all(), "it shifts by more than the type's width")
        return shift(a, b)

    return applied(checked, "iu", a, b, lazy=False)


@kernel("BitShift", since=28, exact=always, data=2)
def unbounded_bit_shift(a: Array, b: Array, *, direction: str) -> Deferred:
    """NumPy, too, leaves only the sign of a right shift when the count is negative or too large."""
    return applied(_SHIFTS[direction], "iu", a, b)


# onnxruntime's Where may turn -0.0 into 0.0.
@kernel("Where", exact=lambda op: op.operand(1).dtype not in FLOATS or ordered(op), data=3)
def where(condition: Array, a: Array, b: Array) -> Deferred:
    require(condition.dtype == bool, "the condition is not boolean")
    return planned(np.where, common_type(a, b), condition, a, b)
