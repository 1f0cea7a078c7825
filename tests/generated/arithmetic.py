"""Recipes for elementwise ops, casts and reductions."""

import numpy as np
from generated.movement import transpose
from generated.operands import (
    axes_of,
    axis_of,
    broadcasts,
    cast,
    comparison,
    constant_for,
    partner,
)
from generated.scope import require

DTYPES = (
    np.float32,
    np.float64,
    np.float16,
    np.int64,
    np.int32,
    np.int8,
    np.uint8,
    np.int16,
    np.uint32,
    bool,
)
_UNARY = {
    "f": "Neg Neg Abs Relu Floor Ceil Round Sign Sigmoid Tanh Erf Sin LeakyRelu HardSigmoid Identity Dropout",
    "i": "Neg Neg Abs Sign Relu Identity BitwiseNot",
    "u": "Abs Identity BitwiseNot",
    "b": "Not Not Identity",
}
_BINARY = {
    "f": "Add Add Add Sub Sub Mul Mul Mul Min Max Sum Mean",
    "i": "Add Add Sub Sub Mul Mul Min Max Div Mod BitwiseAnd BitwiseOr",
    "u": "Add Sub Mul Min Max Div BitwiseAnd BitwiseXor",
    "b": "And Or Xor Equal",
}


def unary(s, x):
    kind = s.one(*_UNARY[x.dtype.kind].split())
    y = s.op(kind, x)
    return s.op(s.one(kind, kind, "Abs"), y) if s.chance(0.4) else y


def binary(s, x):
    kind = s.one(*_BINARY[x.dtype.kind].split())
    if kind in ("Sum", "Mean", "Min", "Max") and s.chance(0.3):
        return s.op(kind, x, *(partner(s, x) for _ in range(s.one(0, 2))))
    y = partner(s, x)
    y = s.op("Neg", y) if x.dtype.kind in "fi" and s.chance(0.1) else y
    return s.op(kind, *((y, x) if s.chance(0.3) else (x, y)))


def affine(s, x):
    """A few steps with constants."""
    require(x.dtype.kind != "b")
    for _ in range(s.one(1, 1, 2, 3)):
        kind = s.one("Add", "Sub", "Mul", "Mul", "Div")
        other = (
            constant_for(s, x, (1, 2, -2, 3, -1), mixed=0)
            if kind == "Div"
            else constant_for(s, x, (2, 0.3, -1, 0.5, 1, 0), mixed=0.6)
        )
        x = s.op(kind, *((other, x) if kind != "Div" and s.chance(0.3) else (x, other)))
    return x


def _positive(s, x):
    """At least one, so that dividing by it or taking a root amplifies nothing."""
    return s.op("Add", s.op("Abs", x), s.constant(1, x.dtype))


def steep(s, x):
    require(x.is_float)
    roll = s.random.random()
    if roll < 0.25:
        return s.op("Pow", x, constant_for(s, x, (1, 2, 3), mixed=0))
    if roll < 0.4:
        return s.op(s.one("Sqrt", "Log"), _positive(s, x))
    if roll < 0.55:
        return s.op("Log", s.op("Softmax", s.op("Tanh", x), axis=axis_of(s, x.rank)))
    y = _positive(s, partner(s, x))
    inverse = (
        s.op("Reciprocal", y) if s.chance(0.5) else s.op("Div", constant_for(s, y, (1, 1, 2), mixed=0), y)
    )
    return s.op("Mul", x, inverse)


def clamps(s, x):
    for _ in range(s.one(1, 2, 2, 3)):
        kind = s.one("Clip", "Clip", "Relu", "Min", "Max")
        if kind == "Clip":
            bounds = [
                s.constant(s.one(-1, 0, 0, 1, 2, 6), x.dtype) if s.chance(0.75) else None for _ in range(2)
            ]
        else:
            bounds = [] if kind == "Relu" else [constant_for(s, x, mixed=0.1)]
        x = s.op(kind, x, *bounds)
    return x


def casts(s, x):
    y = cast(s, x, s.one(x.dtype, np.float32, *DTYPES))
    if s.opset >= 15 and s.chance(0.2):
        like = s.pick(lambda value: value.dtype in (np.float32, np.float64))
        return s.op("CastLike", y, like)
    return cast(s, y, s.one(x.dtype, x.dtype, *DTYPES)) if s.chance(0.6) else y


def compare(s, x):
    return comparison(s, x, partner(s, x))


def where(s, x):
    if s.chance(0.3):
        condition = constant_for(s, x, (0, 1), np.dtype(bool))
    else:
        condition = compare(s, s.pick(lambda y: not y.layered and y.dtype != bool and broadcasts(s, x, y)))
    return s.op("Where", condition, *s.random.sample([x, partner(s, x)], 2))


def reduce(s, x):
    keep, axes = s.one(0, 1), axes_of(s, x.rank)
    kind = s.one(*"ReduceSum ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ArgMax".split())
    if kind == "ArgMax":
        axes = axes[:1]
        y = s.op(kind, x, axis=axes[0], keepdims=keep)
    elif s.chance(0.15):
        as_operand = s.opset >= (13 if kind == "ReduceSum" else 18)
        return s.op(kind, x, keepdims=keep, noop_with_empty_axes=s.one(0, 1) if as_operand else None)
    else:
        y = s.op(kind, x, axes=axes, keepdims=keep)
    return s.op("Squeeze" if keep else "Unsqueeze", y, axes=s.one(axes, axes, [0])) if s.chance(0.4) else y


def between_transposes(s, x):
    require(x.rank >= 2)
    perm = s.random.sample(range(x.rank), x.rank)
    y = s.op("Transpose", x, perm=perm)
    for _ in range(s.one(0, 1, 2)):
        y = s.one(unary, binary, affine, clamps, where)(s, y)
    return transpose(s, y) if s.chance(0.3) else s.op("Transpose", y, perm=np.argsort(perm).tolist())


RECIPES = {
    unary: 6, binary: 10, affine: 5, steep: 2, clamps: 3, casts: 5, compare: 2, where: 4, reduce: 4,
    between_transposes: 3,
}  # fmt: skip
