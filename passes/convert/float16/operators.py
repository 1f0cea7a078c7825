"""How float16 affects each operator, where that does not follow from its schema and its traits."""

from __future__ import annotations

import math

from ....ir.graph.op import Op
from ....ir.ops.kinds import LAYERS, NORMALIZATIONS, PERIODIC, QUANTIZERS, RANDOM, RECURRENT
from ....ir.ops.scatter import Scatter
from ....ir.types.dtypes import DType
from ..retyping.units import Narrowing

HALVING = Narrowing(DType.FLOAT, DType.FLOAT16)
is_float32 = HALVING.applies_to

PRODUCTS = frozenset({*LAYERS, "DeformConv", "Einsum"})
# These hold the weights and do most of the arithmetic, so they are worth their Casts.
HEAVY = PRODUCTS | {*RECURRENT, "Attention"}
SUMS = frozenset({"CumSum", "ReduceL1", "ReduceSum"})
# Their results have no useful bound, however small the operands are.
EXPLOSIVE = frozenset("Cosh CumProd Det Exp Expm1 ReduceProd Sinh Tan".split())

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
POSITIONS = {**dict.fromkeys(PERIODIC, 0), "GridSample": 1, "MaxRoiPool": 1, "RoiAlign": 1}

_SQUARES_INSIDE = "GlobalLpPool LRN LpPool ReduceL2 ReduceSumSquare DFT STFT"
_EXPONENTIALS_INSIDE = (
    "LogSoftmax Mish NegativeLogLikelihoodLoss Pow ReduceLogSumExp SoftmaxCrossEntropyLoss Softplus"
)
# Rounding changes which elements are equal, or which bits there are.
EXACT = frozenset("AffineGrid BitCast Range Unique".split())
# A rounded scale moves every step of the quantization.
QUANTIZED = frozenset({*QUANTIZERS, "QLinearConv", "QLinearMatMul"})
ALWAYS_FLOAT32 = frozenset(
    {*NORMALIZATIONS, *EXPLOSIVE, *(RANDOM - {"Dropout"})}
    | {*_SQUARES_INSIDE.split(), *_EXPONENTIALS_INSIDE.split()}
)


def lacks_float16_kernel(op: Op) -> bool:
    """onnxruntime loads a scatter with a reduction in float16, but fails when it runs it."""
    return op.op_type in ("ScatterElements", "ScatterND") and not Scatter(op).overwrites
