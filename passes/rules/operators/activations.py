"""Fusing decomposed Gelu, HardSigmoid, HardSwish, Mish and Swish.

Each is x times a gate. A rule starts at the gate's one nonlinear op, reads its operand as a polynomial in x,
and follows its result through the product.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.activations import GELU_CUBIC, GELU_SLOPE, HardSigmoid
from ....ir.ops.clip import Clip
from ....ir.types.dtypes import DType
from ...rewrite.portability import introduces
from ...rewrite.rewriter import Rewriter
from ...rule import off_by_default, rule
from .formulas import (
    Product,
    build_before,
    is_about,
    is_safe_factor,
    polynomial,
    products_around,
    replace_result,
    scalar,
)

# onnxruntime has neither Gelu nor HardSigmoid for doubles.
_TYPES = (DType.FLOAT, DType.FLOAT16)
# alpha * x + beta cancels, so a large beta would magnify the rounding of alpha.
_MAX_BETA = 4
# onnxruntime runs Swish through its function body, which it does not find at any later opset.
_SWISH_OPSET = 24


def _best(products: Iterable[Product], known: dict[Value, int], ideal: float) -> Product | None:
    """The first product of the known factors that has the ideal coefficient, or else the first with any.

    It has at most one other factor, since several could overflow when they are multiplied in another order.
    """
    fitting = [whole for whole in products if (rest := whole.besides(known)) is not None and len(rest) < 2]
    dtype = next(iter(known)).dtype
    ideals = (whole for whole in fitting if is_about(whole.coefficient, ideal, dtype))
    return next(ideals, None) or next((whole for whole in fitting if is_safe_factor(whole.coefficient)), None)


def _finish(build: Rewriter, whole: Product, known: dict[Value, int], ideal: float, fused: Value) -> bool:
    """Replace a product by the fused op times the factors that this does not account for."""
    factors, rest = whole.besides(known) or [], whole.coefficient / ideal
    if not is_about(whole.coefficient, ideal, whole.value.dtype):
        # A number that shrinks the product comes first, so that no step is larger than x or the result.
        factors.insert(0 if abs(rest) < 1 else len(factors), build.constant(rest, whole.value.dtype))
    for factor in factors:
        fused = build.op("Mul", fused, factor)
    return replace_result(build, whole.value, fused)


def _fuse_gate(build: Rewriter, kind: str, x: Value, gate: Op, ideal: float = 1, **attributes: Any) -> bool:
    """Replace ideal * x * gate by an op of this kind."""
    known = {x: 1, gate.result: 1}
    whole = _best(products_around(gate.result, x), known, ideal)
    if whole is None:
        return False
    build_before(build, whole.value)
    return _finish(build, whole, known, ideal, build.op(kind, x, **attributes))


@rule("Erf", since=9)
def gelu_gate_of_erfc(op: Op, build: Rewriter) -> bool:
    """1 - Erf(-x / sqrt(2)) -> Erf(x / sqrt(2)) + 1, which is the form that `gelu` and runtimes recognize."""
    gate = op.result.private_user("Sub")
    if gate is None or op.result.dtype not in _TYPES or scalar(gate, 0) != 1:
        return False
    argument = polynomial(op.operands[0])
    if not argument.is_about(0, -math.sqrt(0.5)):
        return False
    root, one = (build.constant(constant, op.result.dtype) for constant in (math.sqrt(2), 1))
    erf = build.op("Erf", build.op("Div", argument.x, root))
    return replace_result(build, gate.result, build.op("Add", erf, one))


@rule("Erf", "Tanh", since=20)
def gelu(op: Op, build: Rewriter) -> bool:
    """x/2 * (1 + Erf(x / sqrt(2))) -> Gelu(x). The Tanh approximation is fused too."""
    shift = op.result.private_user("Add")
    if shift is None or op.result.dtype not in _TYPES:
        return False
    argument = polynomial(op.operands[0])
    ideal = (0, math.sqrt(0.5)) if op.kind == "Erf" else (0, GELU_SLOPE, 0, GELU_SLOPE * GELU_CUBIC)
    if not argument.is_about(*ideal) or scalar(shift, 1 - shift.operands.index(op.result)) != 1:
        return False
    approximate = "tanh" if op.kind == "Tanh" else None
    return _fuse_gate(build, "Gelu", argument.x, shift, 0.5, approximate=approximate)


@rule("Clip", since=7)
def hard_sigmoid(op: Op, build: Rewriter) -> bool:
    """Clip(a*x + b, 0, c) / c -> HardSigmoid(x), even if other factors are applied before the division."""
    dtype, (bottom, top) = op.result.dtype, Clip(op).bounds
    if dtype not in _TYPES or bottom != 0 or not top or top < 0 or not is_safe_factor(top):
        return False
    line = polynomial(op.operands[0])
    if len(line.coefficients) != 2:
        return False
    beta, alpha = (coefficient / top for coefficient in line.coefficients)
    if not is_safe_factor(alpha) or not abs(beta) <= _MAX_BETA:
        return False
    known = {op.result: 1}
    products = list(products_around(op.result, line.x))
    whole = _best(products, known, 1 / top)
    if whole is None or not is_about(whole.coefficient, 1 / top, dtype):
        # If the 1/6 of a hard swish was merged into another constant, fusing still removes the Add.
        scaled = (found for found in products if found.coefficient != 1 and line.x in found.powers)
        whole = _best(scaled, known, 1 / top) if line.is_about(top / 2, top / 6) else None
    if whole is None or not line.ops + whole.ops:
        return False
    build_before(build, whole.value)
    return _finish(build, whole, known, 1 / top, build.op("HardSigmoid", line.x, alpha=alpha, beta=beta))


@rule("HardSigmoid", since=14)
def hard_swish(op: Op, build: Rewriter) -> bool:
    """x * HardSigmoid(x) -> HardSwish(x), if alpha is 1/6 and beta is 1/2."""
    x, (alpha, beta) = op.operands[0], HardSigmoid(op).line
    return beta == 0.5 and is_about(alpha, 1 / 6, x.dtype) and _fuse_gate(build, "HardSwish", x, op)


@introduces("Mish", always=True)
@rule("Tanh", since=18)
def mish(op: Op, build: Rewriter) -> bool:
    """x * Tanh(Softplus(x)) -> Mish(x)."""
    softplus = op.operands[0].private_producer("Softplus")
    if softplus is None or op.result.dtype not in _TYPES:
        return False
    return _fuse_gate(build, "Mish", softplus.operands[0], op)


@off_by_default("onnxruntime fuses the Sigmoid and Mul into a faster kernel of its own, and MNN lacks Swish")
@rule("Sigmoid", since=_SWISH_OPSET)
def swish(op: Op, build: Rewriter) -> bool:
    """x * Sigmoid(a*x) -> Swish(x). It fires only at opset 24, since onnxruntime runs Swish at no other."""
    if build.opset != _SWISH_OPSET or op.result.dtype not in _TYPES:
        return False
    line = polynomial(op.operands[0])
    offset, alpha, *higher = line.coefficients
    if offset or higher or not is_safe_factor(alpha):
        return False
    return _fuse_gate(build, "Swish", line.x, op, alpha=alpha)
