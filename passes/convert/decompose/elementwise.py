"""Decompositions of activations and other elementwise operators."""

from __future__ import annotations

import functools
import math

from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.construction import cast, dtype_of, extremum, narrowed, scaled, widened
from ....ir.ops.base.layers import GELU_CUBIC, GELU_SLOPE, hard_sigmoid_line
from ....ir.ops.base.refusal import require
from ....ir.ops.clip import Clip
from ....ir.types.dtypes import INTEGER_RANGES, INTEGERS, DType
from ...rewrite.rewriter import Rewriter
from .rule import decomposes


@decomposes("Gelu")
def gelu_as_erf(op: Op, build: Rewriter) -> Value:
    """Gelu(x) -> x * (1 + Erf(x / √2)) / 2.

    The approximate form uses Tanh(√(2/π) * (x + 0.044715 * x³)) in place of the Erf.
    """
    x = op.operands[0]
    if op.attr("approximate") == "tanh":
        cubic = build.op(
            "Add", x, scaled(build, build.op("Pow", x, build.constant(3, dtype_of(x))), GELU_CUBIC)
        )
        curve = build.op("Tanh", scaled(build, cubic, GELU_SLOPE))
    else:
        curve = build.op("Erf", build.op("Div", x, math.sqrt(2)))
    return build.op("Mul", scaled(build, x, 0.5), build.op("Add", curve, 1))


@decomposes("Swish", "SwiGLU")
def swish_as_sigmoid(op: Op, build: Rewriter) -> Value:
    """Swish(x) -> x * Sigmoid(alpha * x), and SwiGLU(x, y) -> x * Sigmoid(alpha * x) * y."""
    x = op.operands[0]
    swish = build.op("Mul", x, build.op("Sigmoid", scaled(build, x, op.attr("alpha", 1))))
    return swish if op.kind == "Swish" else build.op("Mul", swish, op.operands[1])


@decomposes("Mish")
def mish_as_tanh(op: Op, build: Rewriter) -> Value:
    """Mish(x) -> x * Tanh(Softplus(x))."""
    x = op.operands[0]
    return build.op("Mul", x, build.op("Tanh", build.op("Softplus", x)))


@decomposes("HardSwish")
def hard_swish_as_product(op: Op, build: Rewriter) -> Value:
    """HardSwish(x) -> x * HardSigmoid(x), with alpha = 1/6."""
    x = op.operands[0]
    return build.op("Mul", x, build.op("HardSigmoid", x, alpha=1 / 6, beta=0.5))


@decomposes("HardSigmoid")
def hard_sigmoid_as_clip(op: Op, build: Rewriter) -> Value:
    """HardSigmoid(x) -> Clip(alpha * x + beta, 0, 1)."""
    alpha, beta = hard_sigmoid_line(op)
    line = build.op("Add", scaled(build, op.operands[0], alpha), beta)
    dtype_of(line)
    return build.op("Clip", line, min=0.0, max=1.0)


@decomposes("Clip", exact=True)
def clip_as_extrema(op: Op, build: Rewriter) -> Value:
    """Clip(x, low, high) -> Min(Max(x, low), high)."""
    y = op.operands[0]
    for kind, name, bound in zip(("Max", "Min"), ("min", "max"), Clip.of(op).bounds, strict=True):
        if op.argument(name) is not ABSENT:
            y = build.op(kind, y, op.argument(name))
        # An omitted bound still clamps an infinity.
        elif bound is not None and y.dtype not in INTEGERS:
            y = extremum(build, kind, y, bound)
    return y


@decomposes("Relu", exact=True)
def relu_as_max(op: Op, build: Rewriter) -> Value:
    """Relu(x) -> Max(x, 0)."""
    return extremum(build, "Max", op.operands[0], 0)


@decomposes("Max", "Min", exact=True)
def integer_extremum_as_where(op: Op, build: Rewriter) -> Value | None:
    """Max(a, b) -> Where(a < b, b, a) for integers, and likewise Min."""
    dtype = op.result.dtype
    if dtype not in INTEGERS or dtype == DType.UINT64:
        return None
    # Runtimes have Where for few types.
    wide = DType.INT32 if dtype.bits < 32 or dtype == DType.INT32 else DType.INT64
    a, *others = (cast(build, each, wide) for each in op.operands)
    for b in others:
        a = build.op("Where", build.op("Less" if op.kind == "Max" else "Greater", a, b), b, a)
    return cast(build, a, dtype)


@decomposes("LeakyRelu", "PRelu", exact=True)
def leaky_relu_as_where(op: Op, build: Rewriter) -> Value:
    """LeakyRelu(x) and PRelu(x, slope) -> Where(x < 0, slope * x, x)."""
    x = op.operands[0]
    slope = op.operands[1] if op.kind == "PRelu" else op.attr("alpha", 0.01)
    return build.op("Where", build.op("Less", x, 0), build.op("Mul", x, slope), x)


@decomposes("Elu", "Selu", "Celu")
def elu_as_where(op: Op, build: Rewriter) -> Value:
    """Elu(x) -> Where(x < 0, alpha * (Exp(x) - 1), x).

    Selu is gamma times that, and Celu uses Exp(x / alpha) instead.
    """
    x, is_selu = widened(build, op.operands[0]), op.kind == "Selu"
    alpha = op.attr("alpha", 1.6732632423543772 if is_selu else 1)
    power = build.op("Exp", build.op("Div", x, alpha) if op.kind == "Celu" else x)
    y = build.op("Where", build.op("Less", x, 0), scaled(build, build.op("Sub", power, 1), alpha), x)
    return narrowed(
        build, scaled(build, y, op.attr("gamma", 1.0507009873554805 if is_selu else 1)), op.result
    )


@decomposes("ThresholdedRelu", exact=True)
def threshold_as_where(op: Op, build: Rewriter) -> Value:
    """ThresholdedRelu(x) -> Where(x > alpha, x, 0)."""
    x = op.operands[0]
    return build.op("Where", build.op("Greater", widened(build, x), op.attr("alpha", 1)), x, 0)


@decomposes("Shrink")
def shrink_as_where(op: Op, build: Rewriter) -> Value:
    """Shrink(x) -> Where(x < -lambd, x + bias, Where(x > lambd, x - bias, 0)), in floats."""
    x, limit, bias = op.operands[0], op.attr("lambd", 0.5), op.attr("bias", 0)
    x = cast(build, x, DType.FLOAT) if x.dtype in INTEGERS else widened(build, x)
    upper = build.op("Where", build.op("Greater", x, limit), build.op("Sub", x, bias), 0)
    y = build.op("Where", build.op("Less", x, -limit), build.op("Add", x, bias), upper)
    return narrowed(build, y, op.result)


@decomposes("Softplus")
def softplus_as_log(op: Op, build: Rewriter) -> Value:
    """Softplus(x) -> Relu(x) + Log(1 + e) for e = Exp(-|x|), which cannot overflow.

    The sum rounds a small e away, so the Log is clamped to its bounds e / (1 + e / 2) and e / Sqrt(1 + e).
    """
    x = widened(build, op.operands[0])
    power = build.op("Exp", build.op("Neg", build.op("Abs", x)))
    total = build.op("Add", power, 1)
    low = build.op("Div", power, build.op("Add", scaled(build, power, 0.5), 1))
    high = build.op("Div", power, build.op("Sqrt", total))
    tail = build.op("Min", build.op("Max", build.op("Log", total), low), high)
    return narrowed(build, build.op("Add", build.op("Relu", x), tail), op.result)


@decomposes("Softsign")
def softsign_as_quotient(op: Op, build: Rewriter) -> Value:
    """Softsign(x) -> x / (1 + |x|)."""
    x = op.operands[0]
    return build.op("Div", x, build.op("Add", build.op("Abs", x), 1))


@decomposes("Sigmoid")
def sigmoid_as_quotient(op: Op, build: Rewriter) -> Value:
    """Sigmoid(x) -> 1 / (1 + Exp(-x))."""
    return build.op("Div", 1, build.op("Add", build.op("Exp", build.op("Neg", op.operands[0])), 1))


@decomposes("Expm1")
def expm1_as_exp(op: Op, build: Rewriter) -> Value:
    """Expm1(x) -> Exp(x) - 1. Near 0, where that would cancel, it uses Tanh(x / 2) * (Exp(x) + 1)."""
    x = widened(build, op.operands[0])
    power = build.op("Exp", x)
    near = build.op("Mul", build.op("Tanh", scaled(build, x, 0.5)), build.op("Add", power, 1))
    y = build.op("Where", build.op("Less", build.op("Abs", x), 0.5), near, build.op("Sub", power, 1))
    return narrowed(build, y, op.result)


@decomposes("Log1p")
def log1p_as_log(op: Op, build: Rewriter) -> Value:
    """Log1p(x) -> Log(1 + x). Near 0, where the sum would round x away, it uses 2 * Atanh(x / (2 + x))."""
    x = widened(build, op.operands[0])
    require(dtype_of(x) == DType.FLOAT, "runtimes have no Atanh for its type")
    near = scaled(build, build.op("Atanh", build.op("Div", x, build.op("Add", x, 2))), 2)
    far = build.op("Log", build.op("Add", x, 1))
    y = build.op("Where", build.op("Less", build.op("Abs", x), 0.5), near, far)
    return narrowed(build, y, op.result)


@decomposes("Abs")
def abs_as_max(op: Op, build: Rewriter) -> Value:
    """Abs(x) -> Max(x, -x)."""
    x = op.operands[0]
    return x if INTEGER_RANGES.get(x.dtype, (-1,))[0] == 0 else build.op("Max", x, build.op("Neg", x))


@decomposes("Reciprocal")
def reciprocal_as_quotient(op: Op, build: Rewriter) -> Value:
    """Reciprocal(x) -> 1 / x."""
    return build.op("Div", 1, op.operands[0])


@decomposes("GreaterOrEqual", "LessOrEqual", exact=True)
def comparison_as_strict(op: Op, build: Rewriter) -> Value:
    """a >= b -> Not(a < b) for integers, or Or(a > b, a == b) if there may be a NaN.

    The same holds for a <= b.
    """
    strict, opposite = ("Greater", "Less") if op.kind == "GreaterOrEqual" else ("Less", "Greater")
    if op.operands[0].dtype in INTEGERS:
        return build.op("Not", build.op(opposite, *op.operands))
    return build.op("Or", build.op(strict, *op.operands), build.op("Equal", *op.operands))


@decomposes("Sum", "Mean")
def sum_as_additions(op: Op, build: Rewriter) -> Value:
    """Sum(a, b, c) -> a + b + c, and Mean(a, b, c) -> (a + b + c) / 3."""
    terms = op.operands if op.kind == "Sum" else [widened(build, operand) for operand in op.operands]
    total = functools.reduce(lambda a, b: build.op("Add", a, b), terms)
    return total if op.kind == "Sum" else narrowed(build, build.op("Div", total, len(terms)), op.result)


@decomposes("CastLike", exact=True)
def cast_like_as_cast(op: Op, build: Rewriter) -> Value:
    """CastLike(x, y) -> Cast(x) to the type of y."""
    return build.op("Cast", op.operands[0], to=int(dtype_of(op.operands[1])), **op.attributes)
