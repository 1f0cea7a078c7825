"""The activation functions."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from ..dims.expressions import maximum
from ..graph.raw_builder import RawBuilder
from ..graph.value import Value
from ..types.dtypes import INTEGERS, Array, DType
from .base.axis_map import Layout, Rebuild
from .base.construction import cast, dtype_of, extremum, narrowed, scaled, widened
from .base.conversion import Editor, Steps, align_second_operand
from .base.elementwise import BASIC, ByKind, Elementwise, Unary, applied, unary_kernel
from .base.facts import Inferred, broadcast_shapes, like
from .base.faults import Faults, broadcast_faults
from .base.history import NUMPY_BROADCASTING
from .base.kernels import Deferred, ordered
from .base.marks import decomposition, raises_to
from .base.operator import Operator, kernel, operator
from .base.refusal import require
from .base.traits import Trait
from .unary import erf

# The approximate Gelu takes the Tanh of GELU_SLOPE * (x + GELU_CUBIC * x**3).
GELU_SLOPE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


@operator("Softsign")
@operator("Celu Elu Gelu HardSwish Mish Selu Sigmoid Softplus", Trait.SATURATES)
@operator("Shrink ThresholdedRelu", Trait.STEPS)
@operator("Relu", BASIC)
class Activation(Unary):
    """Those whose attributes only their decomposition needs."""

    on_elements: ClassVar[ByKind] = {"Relu": lambda a: maximum(a, 0)}

    @decomposition(only="Gelu")
    def gelu_as_erf(self, build: RawBuilder) -> Value:
        """Gelu(x) -> x * (1 + Erf(x / √2)) / 2.

        The approximate form uses Tanh(√(2/π) * (x + 0.044715 * x³)) in place of the Erf.
        """
        x = self.x
        if self.op.attr("approximate") == "tanh":
            cubic = scaled(build, build.op("Pow", x, build.constant(3, dtype_of(x))), GELU_CUBIC)
            curve = build.op("Tanh", scaled(build, build.op("Add", x, cubic), GELU_SLOPE))
        else:
            curve = build.op("Erf", build.op("Div", x, math.sqrt(2)))
        return build.op("Mul", scaled(build, x, 0.5), build.op("Add", curve, 1))

    @decomposition(only="Mish")
    def mish_as_tanh(self, build: RawBuilder) -> Value:
        """Mish(x) -> x * Tanh(Softplus(x))."""
        return build.op("Mul", self.x, build.op("Tanh", build.op("Softplus", self.x)))

    @decomposition(only="HardSwish")
    def hard_swish_as_product(self, build: RawBuilder) -> Value:
        """HardSwish(x) -> x * HardSigmoid(x), with alpha = 1/6."""
        return build.op("Mul", self.x, build.op("HardSigmoid", self.x, alpha=1 / 6, beta=0.5))

    @decomposition(exact=True, only="Relu", needs="Max")
    def relu_as_max(self, build: RawBuilder) -> Value:
        """Relu(x) -> Max(x, 0)."""
        return extremum(build, "Max", self.x, 0)

    @decomposition(exact=True, only="Relu", needs="Where")
    def relu_as_where(self, build: RawBuilder) -> Value:
        """Relu(x) -> Where(x < 0, 0, x)."""
        return build.op("Where", build.op("Less", self.x, 0), 0, self.x)

    @decomposition(only="Celu Elu Selu")
    def elu_as_where(self, build: RawBuilder) -> Value:
        """Elu(x) -> Where(x < 0, alpha * (Exp(x) - 1), x).

        Selu is gamma times that, and Celu uses Exp(x / alpha) instead.
        """
        op, x = self.op, widened(build, self.x)
        alpha = op.attr("alpha", 1.6732632423543772 if op.kind == "Selu" else 1)
        gamma = op.attr("gamma", 1.0507009873554805 if op.kind == "Selu" else 1)
        require(op.kind != "Celu" or alpha != 0, "its alpha is 0")
        power = build.op("Exp", build.op("Div", x, alpha) if op.kind == "Celu" else x)
        y = build.op("Where", build.op("Less", x, 0), scaled(build, build.op("Sub", power, 1), alpha), x)
        return narrowed(build, scaled(build, y, gamma), op.result)

    @raises_to(6, only="Selu")
    def old_defaults(self, edit: Editor) -> Steps:
        return edit.pin({"alpha": 1.6732, "gamma": 1.0507})

    @decomposition(exact=True, only="ThresholdedRelu")
    def threshold_as_where(self, build: RawBuilder) -> Value:
        """ThresholdedRelu(x) -> Where(x > alpha, x, 0)."""
        is_above = build.op("Greater", widened(build, self.x), self.op.attr("alpha", 1))
        return build.op("Where", is_above, self.x, 0)

    @decomposition(only="Shrink")
    def shrink_as_where(self, build: RawBuilder) -> Value:
        """Shrink(x) -> Where(x < -lambd, x + bias, Where(x > lambd, x - bias, 0)), in floats."""
        x, limit, bias = self.x, self.op.attr("lambd", 0.5), self.op.attr("bias", 0)
        x = cast(build, x, DType.FLOAT) if x.dtype in INTEGERS else widened(build, x)
        upper = build.op("Where", build.op("Greater", x, limit), build.op("Sub", x, bias), 0)
        y = build.op("Where", build.op("Less", x, -limit), build.op("Add", x, bias), upper)
        return narrowed(build, y, self.op.result)

    @decomposition(only="Softplus")
    def softplus_as_log(self, build: RawBuilder) -> Value:
        """Softplus(x) -> Relu(x) + Log(1 + e) for e = Exp(-|x|), which cannot overflow.

        The sum rounds a small e away, so the Log is clamped to its bounds e / (1 + e / 2) and e / Sqrt(1 +
        e).
        """
        x = widened(build, self.x)
        power = build.op("Exp", build.op("Neg", build.op("Abs", x)))
        total = build.op("Add", power, 1)
        low = build.op("Div", power, build.op("Add", scaled(build, power, 0.5), 1))
        high = build.op("Div", power, build.op("Sqrt", total))
        tail = build.op("Min", build.op("Max", build.op("Log", total), low), high)
        return narrowed(build, build.op("Add", build.op("Relu", x), tail), self.op.result)

    @decomposition(only="Softsign")
    def softsign_as_quotient(self, build: RawBuilder) -> Value:
        """Softsign(x) -> x / (1 + |x|)."""
        return build.op("Div", self.x, build.op("Add", build.op("Abs", self.x), 1))

    @decomposition(only="Sigmoid")
    def sigmoid_as_quotient(self, build: RawBuilder) -> Value:
        """Sigmoid(x) -> 1 / (1 + Exp(-x))."""
        return build.op("Div", 1, build.op("Add", build.op("Exp", build.op("Neg", self.x)), 1))


@operator("HardSigmoid", Trait.SATURATES)
class HardSigmoid(Unary):
    @property
    def line(self) -> tuple[float, float]:
        """The alpha and beta of Clip(alpha * x + beta, 0, 1)."""
        return self.op.attr("alpha", 0.2), self.op.attr("beta", 0.5)

    @decomposition()
    def hard_sigmoid_as_clip(self, build: RawBuilder) -> Value:
        """HardSigmoid(x) -> Clip(alpha * x + beta, 0, 1)."""
        alpha, beta = self.line
        y = build.op("Add", scaled(build, self.x, alpha), beta)
        dtype_of(y)  # the bounds take this type
        return build.op("Clip", y, min=0.0, max=1.0)


@operator("SwiGLU")
class SigmoidGate(Operator):
    @decomposition()
    def swish_as_sigmoid(self, build: RawBuilder) -> Value:
        """Swish(x) -> x * Sigmoid(alpha * x), and SwiGLU(x, y) -> x * Sigmoid(alpha * x) * y."""
        op, x = self.op, self.x
        swish = build.op("Mul", x, build.op("Sigmoid", scaled(build, x, op.attr("alpha", 1))))
        return swish if op.kind == "Swish" else build.op("Mul", swish, op.operands[1])


@operator("Swish", Trait.SATURATES)
class Swish(Unary, SigmoidGate):
    pass


class Leaky(Elementwise):
    @decomposition(exact=True)
    def leaky_relu_as_where(self, build: RawBuilder) -> Value:
        """LeakyRelu(x) and PRelu(x, slope) -> Where(x < 0, slope * x, x)."""
        op, x = self.op, self.x
        slope = op.operands[1] if op.kind == "PRelu" else op.attr("alpha", 0.01)
        return build.op("Where", build.op("Less", x, 0), build.op("Mul", x, slope), x)


@operator("LeakyRelu")
class LeakyRelu(Unary, Leaky):
    pass


@operator("PRelu")
class PRelu(Leaky):
    def infer(self) -> Inferred:
        """Against the specification, runtimes let the slope broadcast x."""
        x, slope = self.op.operands
        is_one_sided = self.op.version < NUMPY_BROADCASTING
        return like(x, x.shape if is_one_sided else broadcast_shapes([x.shape, slope.shape]))

    @property
    def is_irregular(self) -> bool:
        return self.op.result.shape != self.x.shape

    @property
    def is_miscounted(self) -> bool:
        given, made = (reversed(value.shape or ()) for value in (self.x, self.op.result))
        return any(size == 1 != new for size, new in zip(given, made, strict=False))

    def faults(self) -> Faults:
        return broadcast_faults(self.op, 1)

    def plan(self, new: Layout) -> Rebuild | None:
        return super().plan(new) if new.source == new.shape else None

    @raises_to(NUMPY_BROADCASTING, needs_facts=True)
    def slope_by_channel(self, edit: Editor) -> Steps:
        return align_second_operand(self.op, edit, 1 if self.op.operand(1).rank in (1, None) else None)


@kernel("PRelu", since=NUMPY_BROADCASTING, data=2)
def parametric_relu(x: Array, slope: Array) -> Deferred:
    return applied(lambda x, slope: np.where(x < 0, x * slope, x), "fiu", x, slope)


def sigmoid(x: Array) -> Any:
    return np.exp(-np.logaddexp(0, -x))


def _gelu(x: Array, approximate: str = "none") -> Any:
    require(approximate in ("none", "tanh"), "the approximation is unknown")
    if approximate == "none":
        return 0.5 * x * (1 + erf(x / math.sqrt(2)))
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def _selu(x: Array, alpha: float = 1.6732632, gamma: float = 1.050701) -> Any:
    return gamma * np.where(x > 0, x, alpha * np.expm1(x))


def _shrink(x: Array, bias: float = 0.0, lambd: float = 0.5) -> Any:
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))


unary_kernel("Celu", lambda x, alpha=1.0: np.maximum(x, 0) + np.minimum(0, alpha * np.expm1(x / alpha)))
unary_kernel("Elu", lambda x, alpha=1.0: np.where(x < 0, alpha * np.expm1(x), x))
unary_kernel("Gelu", _gelu)
unary_kernel("HardSigmoid", lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1))
unary_kernel("HardSwish", lambda x: x * np.clip(x / 6 + 0.5, 0, 1))
unary_kernel("LeakyRelu", lambda x, alpha=0.01: np.where(x < 0, alpha * x, x))
unary_kernel("Mish", lambda x: x * np.tanh(np.logaddexp(0, x)))
unary_kernel("Relu", lambda x: np.maximum(x, 0), "fi", ordered)
unary_kernel("Selu", _selu)
unary_kernel("Shrink", _shrink)
unary_kernel("Sigmoid", sigmoid)
unary_kernel("Softplus", lambda x: np.logaddexp(0, x))
unary_kernel("Softsign", lambda x: x / (1 + np.abs(x)))
unary_kernel("Swish", lambda x, alpha=1.0: x * sigmoid(alpha * x))
unary_kernel("ThresholdedRelu", lambda x, alpha=1.0: np.where(x > alpha, x, 0))
