"""The mathematical functions of one operand, element by element."""

from __future__ import annotations

import functools
import math
from typing import Any, ClassVar

import numpy as np

from ..dims.expressions import maximum
from ..graph.raw_builder import RawBuilder
from ..graph.value import Value
from ..types.dtypes import INTEGER_RANGES, INTEGERS, Array, DType
from ..types.value_types import TensorType
from .base.construction import cast, dtype_of, narrowed, scaled, widened
from .base.conversion import Editor, Steps
from .base.elementwise import BASIC, ByKind, Unary, unary_kernel
from .base.facts import Inferred
from .base.kernels import always, ieee, ordered
from .base.marks import decomposition, raises_to
from .base.operator import operator
from .base.refusal import require
from .base.traits import Trait

# Erf is tabulated with this many steps for each unit, up to where it rounds to 1.
_ERF_STEPS, _ERF_END = 4096, 6


@operator("Asinh Atan BitwiseNot Cosh Exp Expm1 Sinh")
@operator("Erf Tanh", Trait.SATURATES)
@operator("Cos Sin", Trait.SATURATES | Trait.PERIODIC)
@operator("Tan", Trait.PERIODIC)
@operator("Acos Acosh Asin Atanh Log Log1p Reciprocal", Trait.MAGNIFIES)
@operator("Sqrt", Trait.MAGNIFIES | Trait.ROUNDS_ALIKE)
@operator("Round Sign", Trait.STEPS)
@operator("Ceil Floor", Trait.STEPS | Trait.ROUNDS_ALIKE)
@operator("Abs Neg", BASIC | Trait.WIDENS)
@operator("Not", BASIC)
class MathFunction(Unary):
    on_elements: ClassVar[ByKind] = {
        "Abs": lambda a: maximum(a, -a),
        "Neg": lambda a: -a,
        "Not": lambda a: 1 - a,
    }

    @decomposition(only="Expm1")
    def expm1_as_exp(self, build: RawBuilder) -> Value:
        """Expm1(x) -> Exp(x) - 1. Near 0, where that would cancel, it uses Tanh(x / 2) * (Exp(x) + 1)."""
        x = widened(build, self.x)
        power = build.op("Exp", x)
        near = build.op("Mul", build.op("Tanh", scaled(build, x, 0.5)), build.op("Add", power, 1))
        y = build.op("Where", build.op("Less", build.op("Abs", x), 0.5), near, build.op("Sub", power, 1))
        return narrowed(build, y, self.op.result)

    @decomposition(only="Log1p")
    def log1p_as_log(self, build: RawBuilder) -> Value:
        """Log1p(x) -> Log(1 + x). Near 0, where the sum rounds x away, it uses 2 * Atanh(x / (2 + x))."""
        x = widened(build, self.x)
        require(dtype_of(x) == DType.FLOAT, "runtimes have no Atanh for its type")
        near = scaled(build, build.op("Atanh", build.op("Div", x, build.op("Add", x, 2))), 2)
        far = build.op("Log", build.op("Add", x, 1))
        y = build.op("Where", build.op("Less", build.op("Abs", x), 0.5), near, far)
        return narrowed(build, y, self.op.result)

    @decomposition(only="Abs")
    def abs_as_max(self, build: RawBuilder) -> Value:
        """Abs(x) -> Max(x, -x)."""
        x = self.x
        return x if INTEGER_RANGES.get(x.dtype, (-1,))[0] == 0 else build.op("Max", x, build.op("Neg", x))

    @decomposition(exact=True, only="Neg", needs="Mul")
    def neg_as_product(self, build: RawBuilder) -> Value:
        """Neg(x) -> x * -1."""
        return build.op("Mul", self.x, -1)

    @decomposition(exact=True, only="Neg", needs="Sub")
    def neg_as_difference(self, build: RawBuilder) -> Value:
        """Neg(x) -> -0.0 - x."""
        return build.op("Sub", -0.0, self.x)

    @decomposition(exact=True, only="Not")
    def not_as_difference(self, build: RawBuilder) -> Value:
        """Not(x) -> 1 - x, in int32."""
        return cast(build, build.op("Sub", 1, cast(build, self.x, DType.INT32)), DType.BOOL)

    @decomposition(only="Tanh")
    def tanh_as_sigmoid(self, build: RawBuilder) -> Value:
        """Tanh(x) -> 2 * Sigmoid(2 * x) - 1, clamped between x and x - x³ / 3, since near 0 that cancels."""
        x = widened(build, self.x)
        y = build.op("Sub", scaled(build, build.op("Sigmoid", scaled(build, x, 2)), 2), 1)
        cubic = build.op("Mul", x, build.op("Sub", 1, scaled(build, build.op("Mul", x, x), 1 / 3)))
        low, high = (build.op(kind, x, cubic) for kind in ("Min", "Max"))
        return narrowed(build, build.op("Max", build.op("Min", y, high), low), self.op.result)

    @decomposition(only="Reciprocal")
    def reciprocal_as_quotient(self, build: RawBuilder) -> Value:
        """Reciprocal(x) -> 1 / x."""
        return build.op("Div", 1, self.x)

    @raises_to(13, needs_facts=True, only="Erf")
    def floats_only(self, edit: Editor) -> Steps:
        require(self.x.dtype not in INTEGERS, "it no longer takes integers")
        yield


@operator("IsInf IsNaN", Trait.WIDENS)
class FloatTest(Unary):
    def infer(self) -> Inferred:
        (x,) = self.op.operands
        return TensorType(DType.BOOL, x.shape)

    @decomposition(exact=True, only="IsNaN", needs="Equal")
    def nan_as_unequal(self, build: RawBuilder) -> Value | None:
        """IsNaN(x) -> Not(x == x), from opset 11 on."""
        x = self._comparable(build)
        return build.op("Not", build.op("Equal", x, x)) if build.final_opset >= 11 else None

    @decomposition(exact=True, only="IsNaN")
    def nan_as_unordered(self, build: RawBuilder) -> Value:
        """IsNaN(x) -> Not(x < 1 or 0 < x)."""
        x = self._comparable(build)
        return build.op("Not", build.op("Or", build.op("Less", x, 1), build.op("Less", 0, x)))

    def _comparable(self, build: RawBuilder) -> Value:
        return self.x if dtype_of(self.x) == DType.DOUBLE else cast(build, self.x, DType.FLOAT)


@functools.cache
def _erf_table() -> tuple[Array, Array]:
    """The function and its slope at each step."""
    points = np.arange(_ERF_END * _ERF_STEPS + 1) / _ERF_STEPS
    return np.array(list(map(math.erf, points.tolist()))), 2 / math.sqrt(math.pi) * np.exp(-(points**2))


def erf(x: Array) -> Any:
    """Three terms of the Taylor series around the nearest step reach the precision of float64."""
    size = np.minimum(np.abs(x), _ERF_END, dtype=np.float64)
    index = np.rint(np.fmin(size, _ERF_END) * _ERF_STEPS).astype(np.intp)
    (values, slopes), point = _erf_table(), index / _ERF_STEPS
    gap = size - point
    series = gap * (1 + gap * (gap * (point * point * (2 / 3) - 1 / 3) - point))
    return np.copysign(values[index] + slopes[index] * series, x)


def _is_inf(x: Array, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return np.isinf(x) & np.where(x > 0, bool(detect_positive), bool(detect_negative))


for _kind in "Cos Cosh Sin Sinh Tan Tanh".split():
    unary_kernel(_kind, getattr(np, _kind.lower()))
    unary_kernel(f"A{_kind.lower()}", getattr(np, f"arc{_kind.lower()}"))
for _kind in "Exp Expm1 Log Log1p".split():
    unary_kernel(_kind, getattr(np, _kind.lower()))
for _kind in "Ceil Floor Reciprocal Sqrt".split():
    unary_kernel(_kind, getattr(np, _kind.lower()), "f", ieee)
unary_kernel("Abs", np.abs, "fiu", ieee)
unary_kernel("BitwiseNot", np.invert, "iu", always)
unary_kernel("Erf", erf)
unary_kernel("IsInf", _is_inf, "f", ieee, bool)
unary_kernel("IsNaN", np.isnan, "f", ieee, bool)
unary_kernel("Neg", np.negative, "fi", ieee)
unary_kernel("Not", np.logical_not, "b", always)
unary_kernel("Round", np.rint, "f", ieee)
unary_kernel("Sign", np.sign, "fiu", ordered)
