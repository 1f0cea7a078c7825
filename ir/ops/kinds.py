"""The sets of operators that share a trait, for rules that are tried on all of them."""

from __future__ import annotations

from .base.operator import OPERATORS
from .base.traits import Trait

_BASIC = Trait.ROUNDS_ALIKE | Trait.TRACKED
_NORMALIZATION = Trait.NORMALIZES | Trait.MAGNIFIES
# An operator has at most one row.
_ROWS = {
    "Reshape Flatten Squeeze Unsqueeze": Trait.MOVES | Trait.SELECTS | Trait.RESHAPES | Trait.TRACKED,
    "Expand Gather Slice Transpose": Trait.MOVES | Trait.SELECTS | Trait.TRACKED,
    "Tile": Trait.MOVES | Trait.SELECTS,
    "Concat Split": Trait.MOVES | Trait.ALONG_AXIS | Trait.TRACKED,
    "LpNormalization": Trait.KEEPS_TYPE | Trait.ALONG_AXIS | _NORMALIZATION,
    "TopK": Trait.ALONG_AXIS,
    """Asinh Atan BitwiseNot Cosh Exp Expm1 IsInf IsNaN LeakyRelu Round Shrink Sign Sinh Softsign Tan
    ThresholdedRelu""": Trait.UNARY,
    """Celu Cos Elu Erf Gelu HardSigmoid HardSwish Mish Selu Sigmoid Sin Softplus Swish
    Tanh""": Trait.UNARY | Trait.SATURATES,
    "Acos Acosh Asin Atanh Log Log1p Reciprocal": Trait.UNARY | Trait.MAGNIFIES,
    "Ceil Floor": Trait.UNARY | Trait.ROUNDS_ALIKE,
    "Sqrt": Trait.UNARY | Trait.ROUNDS_ALIKE | Trait.MAGNIFIES,
    "Abs Cast Neg Not Relu": Trait.UNARY | _BASIC,
    "BitShift Mean Sum": Trait.BROADCASTS,
    "Pow": Trait.BROADCASTS | Trait.MAGNIFIES,
    "Max Min": Trait.BROADCASTS | Trait.TRACKED | Trait.PICKS,
    "Mod Where": Trait.BROADCASTS | Trait.TRACKED,
    "Div Sub": Trait.BROADCASTS | _BASIC,
    "BitwiseAnd BitwiseOr BitwiseXor Xor": Trait.BROADCASTS | Trait.COMMUTES | Trait.ROUNDS_ALIKE,
    "Add And Mul Or": Trait.BROADCASTS | Trait.COMMUTES | _BASIC,
    "Equal": Trait.BROADCASTS | Trait.COMPARES | Trait.COMMUTES | _BASIC,
    "Greater GreaterOrEqual Less LessOrEqual": Trait.BROADCASTS | Trait.COMPARES | _BASIC,
    "ArgMax ArgMin": Trait.ROUNDS_ALIKE | Trait.LOCATES,
    "GatherElements": Trait.ROUNDS_ALIKE,
    "GRU LSTM RNN": Trait.RECURS,
    "Pad": Trait.ROUNDS_ALIKE | Trait.PICKS,
    "AveragePool GlobalAveragePool": Trait.POOLS | Trait.AVERAGES,
    "GlobalLpPool GlobalMaxPool LpPool MaxPool": Trait.POOLS,
    "Resize": Trait.AVERAGES,
    "DequantizeLinear DequantizePacked DynamicQuantizeLinear QuantizeLinear": Trait.QUANTIZES,
    # It is not tracked, because an output may need it, and a second run must then leave it unchanged.
    "Identity": Trait.UNARY | Trait.MOVES,
    "CastLike ConstantOfShape If Range ReduceProd ReduceSum": Trait.TRACKED,
    "Shape Size": Trait.TRACKED | Trait.MEASURES,
    "ReduceMax ReduceMin": Trait.TRACKED | Trait.PICKS,
    """CumProd CumSum Hardmax LRN LogSoftmax ReverseSequence RotaryEmbedding Scatter ScatterElements
    ScatterND Softmax""": Trait.KEEPS_TYPE,
    "Clip Trilu": Trait.KEEPS_TYPE | Trait.PICKS,
    "GroupNormalization MeanVarianceNormalization": Trait.KEEPS_TYPE | _NORMALIZATION,
    "InstanceNormalization": Trait.KEEPS_TYPE | _NORMALIZATION | Trait.ADDS_BIAS,
    "LayerNormalization": _NORMALIZATION | Trait.ADDS_BIAS,
    "RMSNormalization": _NORMALIZATION,
    "ReduceLogSum": Trait.MAGNIFIES,
    "Conv ConvTranspose": Trait.WEIGHS | Trait.ADDS_BIAS,
    "Gemm": Trait.WEIGHS | Trait.MULTIPLIES_MATRICES | Trait.ADDS_BIAS,
    "MatMul": Trait.WEIGHS | Trait.MULTIPLIES_MATRICES,
    """Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform
    RandomUniformLike""": Trait.RANDOM,
}


def having(trait: Trait) -> tuple[str, ...]:
    old = {kind: traits for kinds, traits in _ROWS.items() for kind in kinds.split()}  # TRANSITION
    every = old | {kind: definition.traits for kind, definition in OPERATORS.items()}
    return tuple(sorted(kind for kind, traits in every.items() if trait in traits))


UNARY = frozenset(having(Trait.UNARY))
BROADCASTING = frozenset(having(Trait.BROADCASTS))
COMMUTATIVE = frozenset(having(Trait.COMMUTES))
COMPARISONS = frozenset(having(Trait.COMPARES))
MOVEMENT = frozenset(having(Trait.MOVES))
RANDOM = frozenset(having(Trait.RANDOM))
QUANTIZERS = frozenset(having(Trait.QUANTIZES))
ROUNDING_ALIKE = frozenset(having(Trait.ROUNDS_ALIKE)) | MOVEMENT
PICKING = frozenset(having(Trait.PICKS)) | MOVEMENT
SATURATING = frozenset(having(Trait.SATURATES))
MAGNIFYING = frozenset(having(Trait.MAGNIFIES))
BIASED = frozenset(having(Trait.ADDS_BIAS))
AVERAGING = frozenset(having(Trait.AVERAGES))
MEASURING = frozenset(having(Trait.MEASURES))
NORMALIZATIONS = frozenset(having(Trait.NORMALIZES))
ARG_REDUCTIONS = having(Trait.LOCATES)
RECURRENT = having(Trait.RECURS)
POOLS = having(Trait.POOLS)
SELECTIONS = having(Trait.SELECTS)
RESHAPES = having(Trait.RESHAPES)
LAYERS = having(Trait.WEIGHS)
MATRIX_PRODUCTS = having(Trait.MULTIPLIES_MATRICES)
SHAPE_ARITHMETIC = having(Trait.TRACKED)
# The axis maps of the operators whose axes have fixed places, whatever their attributes are.
# Each letter is an independent axis, `*` a mixed one, and `...` any number of mixed ones. An operand that is
# `-` or left out is read whole, and one that starts with `~` may lack axes in front.
_EQUATIONS = {
    " ".join(POOLS): "n c ... -> n c ...",
    "InstanceNormalization": "n c ..., c, c -> n c ...",
    "DepthToSpace GroupNormalization LRN SpaceToDepth": "n ... -> n ...",
    "Col2Im QLinearConv STFT": "n ... -> n ...",
    "GridSample": "n c * *, n h w * -> n c h w",
    " ".join(RECURRENT): "* n *, -, -, -, n, * n *, * n * -> * * n *, * n *, * n *",
}
AXIS_EQUATIONS = {kind: equation for kinds, equation in _EQUATIONS.items() for kind in kinds.split()}
