"""Families of standard operators."""

# One operand, and each element of the result depends on the same element of it alone.
UNARY = frozenset(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor
    Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal Relu
    Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh
    ThresholdedRelu""".split()
)
COMPARISONS = frozenset("Equal Greater GreaterOrEqual Less LessOrEqual".split())
# Elementwise over operands that all broadcast against each other.
BROADCASTING = COMPARISONS | frozenset(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Max Mean Min Mod Mul Or Pow Sub Sum Where
    Xor""".split()
)
COMMUTATIVE = frozenset("Add And BitwiseAnd BitwiseOr BitwiseXor Equal Mul Or Xor".split())
# The same elements in the same order under another shape.
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
# Each element of a result is an element of an operand.
MOVEMENT = frozenset({*RESHAPES, *"Concat Expand Gather Identity Slice Split Tile Transpose".split()})
# The ops whose results inference can track element by element. Identity is left out: it may be the
# one that an output needs, which a second run must leave as it is.
SHAPE_ARITHMETIC = (
    *RESHAPES,
    *sorted(COMPARISONS),
    *"""Abs Add And Cast CastLike Concat ConstantOfShape Div Expand
    Gather If Max Min Mod Mul Neg Not Or Range ReduceMax ReduceMin ReduceProd ReduceSum Relu Shape
    Size Slice Split Sub Transpose Where""".split(),
)
# Before this opset, broadcasting is one-sided and set by attributes.
NUMPY_BROADCASTING = 7
