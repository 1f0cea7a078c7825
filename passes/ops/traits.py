"""The traits of the standard operators, in one table, and the families that follow from it."""

from __future__ import annotations

import enum


class Trait(enum.Flag):
    """A fact about an operator that holds for all its attributes and opsets."""

    # One operand, and each element of the result depends on the same element of it alone.
    UNARY = enum.auto()
    # Elementwise over operands that all broadcast against each other.
    BROADCASTS = enum.auto()
    # Two operands, which may change places.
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
    # Works along the one axis that `axis` names, and keeps the rank.
    ALONG_AXIS = enum.auto()
    # Reduces a window of each channel of an image.
    POOLS = enum.auto()
    # Runtimes look for these around an op to run it in integers, so they stay where they are.
    QUANTIZES = enum.auto()
    # Vector and scalar code give the same bits, so the layout changes none. That holds for all movement too.
    ROUNDS_ALIKE = enum.auto()
    # Inference can track the result element by element.
    TRACKED = enum.auto()
    # Two runs on the same operands may differ. Every other operator in the schemas is pure.
    RANDOM = enum.auto()


_BASIC = Trait.ROUNDS_ALIKE | Trait.TRACKED
# An operator has at most one row.
_ROWS = {
    "Reshape Flatten Squeeze Unsqueeze": Trait.MOVES | Trait.SELECTS | Trait.RESHAPES | Trait.TRACKED,
    "Expand Gather Slice Transpose": Trait.MOVES | Trait.SELECTS | Trait.TRACKED,
    "Tile": Trait.MOVES | Trait.SELECTS,
    "Concat Split": Trait.MOVES | Trait.ALONG_AXIS | Trait.TRACKED,
    "LpNormalization": Trait.KEEPS_TYPE | Trait.ALONG_AXIS,
    "TopK": Trait.ALONG_AXIS,
    """Acos Acosh Asin Asinh Atan Atanh BitwiseNot Celu Cos Cosh Elu Erf Exp Expm1 Gelu
    HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Log1p Mish Reciprocal Round Selu Shrink Sigmoid Sign
    Sin Sinh Softplus Softsign Swish Tan Tanh ThresholdedRelu""": Trait.UNARY,
    "Ceil Floor Sqrt": Trait.UNARY | Trait.ROUNDS_ALIKE,
    "Abs Cast Neg Not Relu": Trait.UNARY | _BASIC,
    "BitShift Mean Pow Sum": Trait.BROADCASTS,
    "Max Min Mod Where": Trait.BROADCASTS | Trait.TRACKED,
    "Div Sub": Trait.BROADCASTS | _BASIC,
    "BitwiseAnd BitwiseOr BitwiseXor Xor": Trait.BROADCASTS | Trait.COMMUTES | Trait.ROUNDS_ALIKE,
    "Add And Mul Or": Trait.BROADCASTS | Trait.COMMUTES | _BASIC,
    "Equal": Trait.BROADCASTS | Trait.COMPARES | Trait.COMMUTES | _BASIC,
    "Greater GreaterOrEqual Less LessOrEqual": Trait.BROADCASTS | Trait.COMPARES | _BASIC,
    "ArgMax ArgMin GatherElements Pad": Trait.ROUNDS_ALIKE,
    "AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool": Trait.POOLS,
    "DequantizeLinear DequantizePacked DynamicQuantizeLinear QuantizeLinear": Trait.QUANTIZES,
    # It is not tracked: it may be the one that an output needs, which a second run must leave as it is.
    "Identity": Trait.UNARY | Trait.MOVES,
    "CastLike ConstantOfShape If Range ReduceMax ReduceMin ReduceProd ReduceSum Shape Size": Trait.TRACKED,
    """Clip CumProd CumSum GroupNormalization Hardmax InstanceNormalization LRN LogSoftmax
    MeanVarianceNormalization PRelu ReverseSequence RotaryEmbedding Scatter ScatterElements ScatterND
    Softmax Trilu""": Trait.KEEPS_TYPE,
    "Conv ConvTranspose Gemm MatMul": Trait.WEIGHS,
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
POOLS = having(Trait.POOLS)
SELECTIONS = having(Trait.SELECTS)
RESHAPES = having(Trait.RESHAPES)
LAYERS = having(Trait.WEIGHS)
SHAPE_ARITHMETIC = having(Trait.TRACKED)
# Before this opset, broadcasting is one-sided and set by attributes.
NUMPY_BROADCASTING = 7

# The axis maps of the operators whose axes have fixed places, whatever their attributes are.
# Each letter is an independent axis, `*` a mixed one, and `...` any number of mixed ones. An operand that is
# `-` or left out is read whole, and one that starts with `~` may lack axes in front.
_EQUATIONS = {
    " ".join(POOLS): "n c ... -> n c ...",
    "InstanceNormalization": "n c ..., c, c -> n c ...",
    "DepthToSpace GroupNormalization LRN SpaceToDepth": "n ... -> n ...",
    "GridSample": "n c * *, n h w * -> n c h w",
    "GRU LSTM RNN": "* n *, -, -, -, n, * n *, * n * -> * * n *, * n *, * n *",
}
AXIS_EQUATIONS = {kind: equation for kinds, equation in _EQUATIONS.items() for kind in kinds.split()}
