"""Arithmetic on operands that broadcast against each other, and StringConcat."""

from __future__ import annotations

import functools
from collections.abc import Callable
from operator import add, mul, sub
from typing import Any, ClassVar

import numpy as np

from ..dims.expressions import Dim, at_least, exact_quotient, floordiv, maximum, minimum, symbols
from ..graph.raw_builder import RawBuilder
from ..graph.value import Value
from ..types.dtypes import FLOATS, INTEGERS, Array, DType
from .base import kernels
from .base.axes import same_type
from .base.constants import number
from .base.construction import cast, dtype_of, narrowed, widened
from .base.conversion import Earlier, goes_below
from .base.elementwise import BASIC, Broadcasting, ByKind, aligned, applied, binary_kernel, planned
from .base.facts import Inferred, ShapeError
from .base.kernels import Deferred, Predicate, always, ieee, integral, is_float, never, ordered, whole
from .base.marks import decomposition, lowers_from
from .base.operator import Operator, kernel, operator
from .base.positive import is_filled
from .base.refusal import require
from .base.traits import Trait

operator("StringConcat")(Operator)


@operator("Add Mul", BASIC | Trait.COMMUTES | Trait.WIDENS)
@operator("Sub", BASIC | Trait.WIDENS)
@operator("Max Min", Trait.TRACKED | Trait.PICKS | Trait.WIDENS)
@operator("Mean Sum")
class Arithmetic(Broadcasting):
    on_elements: ClassVar[ByKind] = {
        "Add": add,
        "Max": lambda *items: functools.reduce(maximum, items),
        "Min": lambda *items: functools.reduce(minimum, items),
        "Mul": mul,
        "Sub": sub,
    }

    @decomposition(exact=True, only="Max Min")
    def integer_extremum_as_where(self, build: RawBuilder) -> Value | None:
        """Max(a, b) -> Where(a < b, b, a) for integers, and likewise Min."""
        dtype = self.op.result.dtype
        if dtype not in INTEGERS or dtype == DType.UINT64:
            return None
        # Runtimes have Where for few types.
        wide = DType.INT32 if dtype.bits < 32 or dtype == DType.INT32 else DType.INT64
        a, *others = (cast(build, operand, wide) for operand in self.op.operands)
        for b in others:
            a = build.op("Where", build.op("Less" if self.op.kind == "Max" else "Greater", a, b), b, a)
        return cast(build, a, dtype)

    @decomposition(only="Mean Sum")
    def sum_as_additions(self, build: RawBuilder) -> Value:
        """Sum(a, b, c) -> a + b + c, and Mean(a, b, c) -> (a + b + c) / 3."""
        op = self.op
        terms = op.operands if op.kind == "Sum" else [widened(build, operand) for operand in op.operands]
        total = functools.reduce(lambda a, b: build.op("Add", a, b), terms)
        return total if op.kind == "Sum" else narrowed(build, build.op("Div", total, len(terms)), op.result)


def _sign(dim: Dim) -> int:
    """1 if the number is provably not negative, -1 if it is not positive, and otherwise 0."""
    if at_least(dim, 0):
        return 1
    return -1 if at_least(-dim, 0) else 0


def _quotient(a: Dim, b: Dim) -> Dim | None:
    """Integer Div truncates toward zero, which is the floor only for operands of one sign."""
    if b == 0:
        return None
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    signs = _sign(a), _sign(b)
    if not signs[0] and isinstance(b, int) and b > 0 and all(symbol.is_size for symbol in symbols(a)):
        return floordiv(maximum(a, 0), b) - floordiv(maximum(-a, 0), b)
    return floordiv(a * signs[0], b * signs[1]) * (signs[0] * signs[1]) if all(signs) else None


def _remainder(a: Dim, b: Dim) -> Dim | None:
    """Both of Mod's modes agree where no operand is negative."""
    return a - floordiv(a, b) * b if b != 0 and at_least(a, 0) and at_least(b, 0) else None


@operator("Div", BASIC | Trait.DIVIDES | Trait.WIDENS)
@operator("Mod", Trait.TRACKED | Trait.STEPS | Trait.DIVIDES)
class Division(Broadcasting):
    on_elements: ClassVar[ByKind] = {"Div": _quotient, "Mod": _remainder}

    def infer(self) -> Inferred:
        if self.dtype in INTEGERS and 0 in (self.op.operands[1].elements() or ()):
            raise ShapeError("it divides an integer by zero", is_certain=is_filled(self.x))
        return super().infer()

    @lowers_from(28, only="Mod")
    def truncated_floats(self, form: Earlier) -> None:
        require(form.literal("fmod") or self.x.dtype not in FLOATS, "that floors floats")


def _is_float32(constant: float | None) -> bool:
    return constant is not None and abs(constant) <= 2**24 and float(np.float32(constant)) == constant


@operator("Pow", Trait.MAGNIFIES | Trait.DIVIDES)
class Pow(Broadcasting):
    @property
    def dtype(self) -> DType:
        return self.op.operands[0].dtype

    @decomposition(keeps_operator=True)
    def power_of_one_type(self, build: RawBuilder) -> Value | None:
        """Pow(x, y) -> Pow(x, Cast(y)) below opset 12, in float64 unless float32 holds both operands."""
        x, y = self.op.operands
        if not goes_below(self.op, build, 12) or (x.dtype == y.dtype and x.dtype in FLOATS):
            return None
        require(dtype_of(x) in FLOATS or x.dtype.bits <= 32, "float64 cannot hold its results")
        # A rounded exponent may change from odd to even, or from fractional to whole.
        holds_exponent = dtype_of(y) == DType.FLOAT or y.dtype.bits <= 16 or _is_float32(number(y))
        dtype = DType.FLOAT if holds_exponent and x.dtype in FLOATS and x.dtype.bits <= 32 else DType.DOUBLE
        return cast(build, build.op("Pow", cast(build, x, dtype), cast(build, y, dtype)), x.dtype)

    @decomposition(needs="Mul")
    def power_as_products(self, build: RawBuilder) -> Value:
        """Pow(x, n) -> x * ... * x by squaring, or the same of 1 / x, for a whole n from -16 to 16 but 0."""
        x, exponent = self.x, number(self.op.operands[1]) or 0
        require(1 <= abs(exponent) <= 16 and exponent % 1 == 0, "its exponent is not a small whole number")
        require(self.op.operands[1].rank == 0 or same_type(x, self.op.result), "its exponent broadcasts x")
        require(dtype_of(x) in FLOATS, "runtimes take the powers of integers in floats")
        y = x = widened(build, x) if exponent > 0 else build.op("Div", 1, widened(build, x))
        for bit in f"{int(abs(exponent)):b}"[1:]:
            y = build.op("Mul", y, y)
            y = build.op("Mul", y, x) if bit == "1" else y
        return narrowed(build, y, self.op.result)


def _variadic_kernel(kind: str, function: np.ufunc, kinds: str, exact: Predicate) -> None:
    def compute(*arrays: Array) -> Any:
        total = functools.reduce(function, arrays)
        return total / len(arrays) if kind == "Mean" else total

    kernel(kind, exact=exact, data=kernels.ALL)(lambda *operands: applied(compute, kinds, *operands))


binary_kernel("Add", np.add, "fiu", ieee)
binary_kernel("Mul", np.multiply, "fiu", ieee)
binary_kernel("Sub", np.subtract, "fiu", ieee)
_variadic_kernel("Max", np.maximum, "fiu", ordered)
_variadic_kernel("Mean", np.add, "f", never)
_variadic_kernel("Min", np.minimum, "fiu", ordered)
_variadic_kernel("Sum", np.add, "f", ieee)


def _divided(a: Array, b: Array, function: Callable[[Array, Array], Any]) -> Deferred:
    def checked(a: Array, b: Array) -> Any:
        require(b.all(), "it divides an integer by zero")
        if a.dtype.kind == "i":
            require(not ((b == -1) & (a == np.iinfo(a.dtype).min)).any(), "an integer overflows")
        return function(a, b)

    return applied(function, "f", a, b) if is_float(a.dtype) else applied(checked, "iu", a, b, lazy=False)


@kernel("Div", exact=ieee, data=2)
def divide(a: Array, b: Array, *, broadcast: int = 0, axis: int | None = None) -> Deferred:
    """Integers round toward zero."""
    function = np.divide if is_float(a.dtype) else lambda a, b: (a - np.fmod(a, b)) // b
    return _divided(a, aligned(a, b, broadcast, axis), function)


@kernel("Mod", exact=ieee, data=2)
def modulo(a: Array, b: Array, *, fmod: int = 0) -> Deferred:
    """The remainder has the sign of the dividend with `fmod`, else that of the divisor."""
    return _divided(a, b, np.fmod if fmod else np.mod)


@kernel("Pow", exact=integral, data=2)
def power(a: Array, b: Array, *, broadcast: int = 0, axis: int | None = None) -> Deferred:
    b = aligned(a, b, broadcast, axis)
    kernels.require_type(a.dtype, "fi")
    kernels.require_type(b.dtype, "fiu")

    def compute(a: Array, b: Array) -> Any:
        # `np.power` takes a square root for 0.5, which differs at minus zero and minus infinity.
        result = np.asarray(np.float_power(kernels.widened(a), kernels.widened(b)))
        if is_float(a.dtype):
            return result
        require((result == np.trunc(result)).all(), "the power of an integer is not a whole number")
        return whole(result, a.dtype)

    return planned(compute, a.dtype, a, b, lazy=is_float(a.dtype))


@kernel("StringConcat", exact=always)
def string_concat(a: Array, b: Array) -> Deferred:
    return applied(np.add, "O", a, b)
