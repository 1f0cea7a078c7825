"""The traits of the standard operators, in one table, and the families that follow from it."""

from __future__ import annotations

import enum


class Trait(enum.Flag):
    """A fact about an operator that holds for all its attributes and opsets."""

    # One operand, and each element of the result depends on the same element of it alone.
    UNARY = enum.auto()
    # Elementwise over operands that all broadcast against each other.
    BROADCASTS = enum.auto()
    # Two operands, which may be swapped.
    COMMUTES = enum.auto()
    COMPARES = enum.auto()
    # Each element of a result is an element of an operand.
    MOVES = enum.auto()
    # One result, which takes elements of the first operand to other places.
    SELECTS = enum.auto()
    # The same elements in the same order under another shape.
    RESHAPES = enum.auto()
    # The first result has the shape and element type of the first operand, and inference knows no more.
    KEEPS_TYPE = enum.auto()
    # Sums of products of the first operand with weights, which are the second.
    WEIGHS = enum.auto()
    # The weights are a matrix, which quantizers give one scale by default.
    MULTIPLIES_MATRICES = enum.auto()
    # Works along the one axis that `axis` names, and keeps the rank.
    ALONG_AXIS = enum.auto()
    # Reduces a window of each channel of an image.
    POOLS = enum.auto()
    # Runtimes look for these around an op to run it in integers, so they must not be moved.
    QUANTIZES = enum.auto()
    # Vector and scalar code give the same bits, so the layout changes none. That holds for all movement too.
    ROUNDS_ALIKE = enum.auto()
    # Inference can track the result element by element.
    TRACKED = enum.auto()
    # Two runs on the same operands may differ. Every other operator in the schemas is pure.
    RANDOM = enum.auto()
    # Each result element is an operand element or a constant, and the op is monotone in its operands.
    PICKS = enum.auto()
    # Runtimes approximate it with an error that is absolute, and not relative, near a result of zero.
    SATURATES = enum.auto()
    # A small difference in the first operand may become a large one in the result.
    MAGNIFIES = enum.auto()
    # The third operand is a bias, which is added last.
    ADDS_BIAS = enum.auto()
    # May take a weighted mean, so a shift passes through, but the sum then rounds at the shift's magnitude.
    AVERAGES = enum.auto()
    # Reads only the shape of its operand.
    MEASURES = enum.auto()
    # Divides its first operand by a statistic that it computes from that operand.
    NORMALIZES = enum.auto()
    # Gives the position of an extreme along the one axis that `axis` names, and reduces that axis.
    LOCATES = enum.auto()
    # Carries a hidden state along a sequence.
    RECURS = enum.auto()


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
    """The operators with a trait, in the order of the table."""
    return tuple(kind for kinds, traits in _ROWS.items() if trait in traits for kind in kinds.split())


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
