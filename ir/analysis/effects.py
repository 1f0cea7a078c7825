"""Which ops always give the same results for the same operands, down to the bit."""

from __future__ import annotations

from ..graph.op import Op
from ..graph.schemas import first_opset
from ..graph.value import ABSENT
from ..ops.base.effects import contrib_kind, is_inference_dropout
from ..ops.base.operator import OPERATORS, operator_of
from ..ops.kinds import RANDOM
from ..types.dtypes import FLOATS

# onnxruntime's operators that are known to be pure. Inference knows each of them.
_CONTRIB = """Attention BiasGelu DequantizeLinear DynamicQuantizeLSTM DynamicQuantizeMatMul
    EmbedLayerNormalization FastGelu FusedConv FusedGemm FusedMatMul GatherBlockQuantized Gelu
    GroupQueryAttention MatMulBnb4 MatMulIntegerToFloat MatMulNBits MultiHeadAttention QAttention QGemm
    QLinearAdd QLinearAveragePool QLinearConcat QLinearConv QLinearGlobalAveragePool QLinearLeakyRelu
    QLinearMul QLinearSigmoid QLinearSoftmax QLinearWhere QuantizeLinear QuickGelu RotaryEmbedding
    SimplifiedLayerNormalization SkipLayerNormalization SkipSimplifiedLayerNormalization"""
PURE_CONTRIB = frozenset(map(contrib_kind, _CONTRIB.split()))


def is_deterministic(op: Op) -> bool:
    """False for random and unknown ops, and for calls and regions, which may hold one."""
    if op.kind in OPERATORS:  # TRANSITION
        inside = (inner for region in op.regions for inner in region.ops)
        return operator_of(op).is_deterministic and all(map(is_deterministic, inside))
    if op.kind == "Dropout":
        return is_inference_dropout(op)
    if op.kind in PURE_CONTRIB:
        return not op.regions
    if op.kind in RANDOM or first_opset(op.kind) is None:
        return False
    return not op.regions or all(is_deterministic(inner) for region in op.regions for inner in region.ops)


# The operands that onnxruntime packs ahead of time when they are initializers.
_PACKED = {
    ("GRU", 2),
    ("LSTM", 2),
    *((kind, 1) for kind in ("ConvTranspose", "GRU", "Gemm", "LSTM", "MatMul")),
}


def computes_packed_weights(op: Op) -> bool:
    """Whether folding the op would switch a user to a kernel that sums in another order."""
    if op.kind == "Constant" or any(v.tensor is None and v is not ABSENT for v in op.operands):
        return False
    floats = (result for result in op.results if result.dtype in FLOATS)
    return any((user.kind, index) in _PACKED for result in floats for user, index in result.uses)
