"""How float16 affects each operator, where that does not follow from its schema and its traits."""

from __future__ import annotations

import math

from ....ir.graph.attributes import Kind
from ....ir.graph.op import Op, is_opaque
from ....ir.graph.schemas import first_opset
from ....ir.ops.kinds import LAYERS, NORMALIZATIONS, QUANTIZERS, RANDOM, RECURRENT
from ....ir.ops.scatter import Scatter

PRODUCTS = frozenset({*LAYERS, "DeformConv", "Einsum"})
# These hold the weights and do most of the arithmetic, so they are worth their Casts.
HEAVY = PRODUCTS | {*RECURRENT, "Attention"}
SUMS = frozenset({"CumSum", "ReduceL1", "ReduceSum"})
# Their results have no useful bound, however small the operands are.
EXPLOSIVE = frozenset("Cosh CumProd Det Exp Expm1 ReduceProd Sinh Tan".split())
# The attribute that sets the type of the result.
TYPE_ATTRIBUTES = {"Cast": "to", "Constant": "value", "ConstantOfShape": "value", "SequenceEmpty": "dtype"}

BOUNDS = {
    **dict.fromkeys("HardSigmoid Hardmax Sigmoid Softmax".split(), (0.0, 1.0)),
    **dict.fromkeys("Cos Erf Sign Sin Softsign Tanh".split(), (-1.0, 1.0)),
    **dict.fromkeys("Acos Asin Atan".split(), (-math.pi, math.pi)),
}
# The operand that must not underflow, since the result is steep near its zero.
POLES = {
    **dict.fromkeys("Log Pow Reciprocal ReduceLogSum Sqrt".split(), 0),
    "Div": 1,
    "BatchNormalization": 4,
}
# The operand that is an angle or a position, whose absolute error counts however large it is.
POSITIONS = {"Cos": 0, "Sin": 0, "Tan": 0, "GridSample": 1, "MaxRoiPool": 1, "RoiAlign": 1}

_SQUARES_INSIDE = "GlobalLpPool LRN LpPool ReduceL2 ReduceSumSquare DFT STFT"
_EXPONENTIALS_INSIDE = (
    "LogSoftmax Mish NegativeLogLikelihoodLoss Pow ReduceLogSumExp SoftmaxCrossEntropyLoss Softplus"
)
# Rounding changes which elements are equal, or which bits there are.
_EXACT = "AffineGrid BitCast Range Unique"
# A rounded scale moves every step of the quantization.
QUANTIZED = frozenset({*QUANTIZERS, "QLinearConv", "QLinearMatMul"})
ALWAYS_FLOAT32 = frozenset(
    {*NORMALIZATIONS, *EXPLOSIVE, *QUANTIZED, *(RANDOM - {"Dropout"})}
    | {*_SQUARES_INSIDE.split(), *_EXPONENTIALS_INSIDE.split(), *_EXACT.split()}
)


def lacks_float16_kernel(op: Op) -> bool:
    """onnxruntime loads a scatter with a reduction in float16, but fails when it runs it."""
    return op.op_type in ("ScatterElements", "ScatterND") and not Scatter(op).overwrites


def plain_kind(op: Op) -> str:
    """The op's kind. In a function, an axis or a stride that the call gives does not hide the operator."""
    if not is_opaque(op) or op.domain or first_opset(op.op_type) is None:
        return op.kind
    given = {name: held.kind for name, held in op.attributes.items() if held.reference is not None}
    is_plain = all(kind in (Kind.INT, Kind.INTS, Kind.STRING) for kind in given.values())
    return op.op_type if given and is_plain and given.keys().isdisjoint(("to", "dtype")) else op.kind
