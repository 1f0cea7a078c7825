"""Folding constant scales and shifts into weights.

BatchNormalization, and Mul, Div, Add and Sub with a constant, are all affine maps `f(x) = x * scale + shift`.
`into_producers` and `into_users` find the constants that can absorb such a map, looking past the ops in
`through_ops`.
"""

from __future__ import annotations

from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.activations import HardSigmoid
from ....ir.ops.base.constants import number
from ....ir.ops.base.history import NUMPY_BROADCASTING
from ....ir.types.dtypes import DType
from ...rewrite.patterns import P, rewrites
from ...rewrite.portability import introduces
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .affine.growth import can_rescale
from .affine.into_producers import absorb_upstream
from .affine.into_users import absorb_downstream
from .affine.maps import AFFINE_KINDS, Affine, as_affine

# The operands that are zero when they are left out.
_ZERO_BY_DEFAULT = {
    "Conv": (2,),
    "ConvTranspose": (2,),
    "Gemm": (2,),
    "LayerNormalization": (2,),
    "RNN": (3, 5),
    "GRU": (3, 5),
    "LSTM": (3, 5, 6, 7),
}


@introduces("stateless GRU")
@rule(*_ZERO_BY_DEFAULT)
def zero_bias(op: Op, build: Rewriter) -> bool:
    """Conv(x, w, 0) -> Conv(x, w).

    It also removes other zero biases, and a recurrent layer's zero initial state.
    """
    zeros = [index for index in _ZERO_BY_DEFAULT[op.kind] if number(op.operand(index)) == 0]
    # Runtimes fuse a LayerNormalization with its neighbours only if it has a bias.
    if not zeros or (op.kind == "LayerNormalization" and op.operands[2].is_constant):
        return False
    operands = [ABSENT if index in zeros else operand for index, operand in enumerate(op.operands)]
    while operands[-1] is ABSENT:
        operands.pop()
    build.set_operands(op, operands)
    return True


@introduces("bias after activation")
@rule(*AFFINE_KINDS, since=NUMPY_BROADCASTING)
def affine_after_weights(op: Op, build: Rewriter) -> Value | None:
    """Conv(x, w, b) * s + t -> Conv(x, w * s, b * s + t).

    The same holds for ConvTranspose, Gemm, MatMul and normalizations. A BatchNormalization counts as a scale
    and shift. Reshapes, pools, sums and products may lie in between.
    """
    found = as_affine(op)
    return None if found is None else absorb_upstream(build, op, *found)


def _ends_runtime_kernel(op: Op, x: Value) -> bool:
    """Whether the op is the last step of a decomposed Gelu or normalization.

    Runtimes replace those with one kernel, which saves far more than this op costs.
    """
    producer = x.producer
    if producer is None:
        return False
    if op.kind == "Add":
        inner = as_affine(producer) if producer.kind == "Mul" else None
        return inner is not None and _ends_runtime_kernel(producer, inner[0])
    if producer.kind == "Div":
        return producer.operands[1].made_by("Sqrt") is not None
    gates = [gate for operand in producer.operands if (gate := operand.made_by("Add"))]
    return producer.kind == "Mul" and any(term.made_by("Erf", "Tanh") for g in gates for term in g.operands)


@introduces("bias after activation")
@rule(*AFFINE_KINDS, since=NUMPY_BROADCASTING)
def affine_before_weights(op: Op, build: Rewriter) -> bool:
    """Conv(x * s + t, w, b) -> Conv(x, w * s, b + sum(w * t)). The same holds for Gemm and MatMul.

    A padded Conv or a ConvTranspose absorbs only the scale, using x * s + t = (x + t / s) * s.
    """
    found = as_affine(op)
    if found is None or _ends_runtime_kernel(op, found[0]) or not absorb_downstream(build, op, *found):
        return False
    if (producer := found[0].producer) is not None:
        build.revisit(producer)
    return True


@rule("MatMul", since=NUMPY_BROADCASTING)
def scale_other_factor(op: Op, build: Rewriter) -> Value | None:
    """(a * s) @ b -> a @ (b * s) for a scalar s, if a constant that b is computed from can absorb s."""
    for index in (1, 0):
        scaled, other = op.operands[index], op.operands[1 - index]
        scaling = scaled.made_by("Mul", "Div") if scaled.sole_user else None
        if scaling is None or (found := as_affine(scaling)) is None:
            continue
        x, affine = found
        if affine.shape or not can_rescale(affine.scale):
            continue
        if moved := absorb_upstream(build, op, other, affine):
            return build.op("MatMul", *((moved, x) if index else (x, moved)))
    return None


@rewrites(P("Add", "x", P("Mul", "x", P("HardSigmoid", "z", name="gate"))), since=NUMPY_BROADCASTING)
def residual_gate(op: Op, build: Rewriter, x: Value, z: Value, gate: Op) -> Value | None:
    """x + x * HardSigmoid(z) -> x * Clip(alpha * z + beta + 1, 1, 2).

    The weights that produce z must be able to absorb the scale and shift.
    """
    alpha, beta = HardSigmoid(gate).line
    line = Affine(alpha, beta + 1)
    if op.result.dtype != DType.FLOAT or not line.is_within_range:
        return None
    moved = absorb_upstream(build, op, z, line)
    return None if moved is None else build.op("Mul", x, build.op("Clip", moved, min=1.0, max=2.0))
