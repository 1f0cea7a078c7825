"""Recipes for layers with weights, and for operators as exporters spell them out."""

import math

import numpy as np
from generated.arithmetic import affine
from generated.movement import alike, concat, pad, reshape, slice_, split, transpose
from generated.operands import (
    INT64_MAX,
    axes_of,
    cast,
    entry,
    numbers,
    partner,
    vector,
    weights,
)
from generated.scope import require


def _wide(s, x, fits):
    def suits(value):
        return value.is_float and (value.dtype != np.float16 or s.program.computes_half) and fits(value)

    return x if suits(x) else s.pick(suits)


def _image(s, x):
    return _wide(s, x, lambda value: value.dtype != np.float64 and value.rank in (3, 4) and value.shape[1])


def _rows(s, x):
    return _wide(s, x, lambda value: value.rank and value.shape[-1])


def _bias(s, shape, dtype):
    return (
        None
        if s.chance(0.3)
        else s.constant(np.zeros(shape), dtype)
        if s.chance(0.2)
        else weights(s, shape, dtype)
    )


def maps(s, x):
    """Scales and shifts, with ops between that they may or may not pass."""
    for _ in range(s.one(0, 1, 1, 2, 3)):
        between = (transpose, reshape, slice_, concat, split, pad, lambda s, x: s.op("Relu", x))
        x = s.one(affine, affine, affine, _batch_norm, s.one(*between), s.one(*between))(s, x)
    return x


def _batch_norm(s, x):
    require(x.rank >= 2 and x.shape[1])
    variance = s.constant(np.abs(numbers(s.random, x.shape[1:2], x.dtype)) + 0.5, x.dtype)
    return s.op("BatchNormalization", x, *(weights(s, x.shape[1:2], x.dtype) for _ in range(3)), variance)


def _window(s, x):
    count = x.rank - 2
    kernel = [s.one(1, 2, 2, 3) for _ in range(count)]
    attributes = {"kernel_shape": kernel, "strides": [s.one(1, 1, 2) for _ in kernel]}
    if s.chance(0.2):
        return attributes | {"auto_pad": s.one("SAME_UPPER", "SAME_LOWER", "VALID")}
    return attributes | {"pads": [s.random.randrange(size) for size in kernel * 2] if s.chance(0.6) else None}


def _padded(s, x):
    pads = [0 if axis < 2 else s.one(0, 1, 1) for _ in range(2) for axis in range(x.rank)]
    value = s.constant(s.one(0, 0, 1, -2), x.dtype) if s.chance(0.4) else None
    return s.op("Pad", x, pads, value, mode=s.one(None, None, None, "edge"))


def convolution(s, x):
    x = maps(s, _image(s, x))
    require(x.rank in (3, 4) and x.shape[1])
    x, window = _padded(s, x) if s.chance(0.3) else x, _window(s, x)
    channels = x.shape[1]
    groups = s.one(1, 1, channels, 2 - channels % 2)
    made, kind = groups * s.one(1, 2), s.one("Conv", "Conv", "ConvTranspose")
    shape = (made, channels // groups) if kind == "Conv" else (channels, made // groups)
    kernel = weights(s, (*shape, *window["kernel_shape"]), x.dtype)
    return maps(s, s.op(kind, x, kernel, _bias(s, [made], x.dtype), group=groups, **window))


def pool(s, x):
    x = _image(s, x)
    x = s.op("Relu", x) if s.chance(0.3) else x
    x, kind = _padded(s, x) if s.chance(0.6) else x, s.one("MaxPool", "AveragePool", "GlobalAveragePool")
    if kind == "GlobalAveragePool":
        return maps(s, s.op(kind, x))
    counts = s.one(0, 1) if kind == "AveragePool" else None
    return maps(s, s.op(kind, x, ceil_mode=s.one(None, None, 1), count_include_pad=counts, **_window(s, x)))


def _variable(s, y):
    """Something to add to y that is not constant."""
    return s.op("ReduceMax", s.pick(lambda value: value.dtype == y.dtype), keepdims=s.one(0, 0, 1))


def linear(s, x):
    x = maps(s, _rows(s, x))
    require(x.rank and x.shape[-1])
    inner, columns = x.shape[-1], s.one(1, 2, 3, 4)
    if s.chance(0.5):
        y = s.op(
            "MatMul", x, weights(s, s.one(*[(inner, columns)] * 5, (inner,), (1, inner, columns)), x.dtype)
        )
        return maps(s, s.op("Add", y, s.one(partner, _variable)(s, y)) if s.chance(0.5) else y)
    rows, turned = x if x.rank == 2 else s.op("Reshape", x, [-1, inner]), s.one(0, 1)
    flipped = s.chance(0.2)
    y = s.op(
        "Gemm",
        s.op("Transpose", rows) if flipped else rows,
        weights(s, (columns, inner) if turned else (inner, columns), x.dtype),
        _bias(s, s.one([columns], [1, columns], []), x.dtype),
        transA=int(flipped),
        transB=turned,
        alpha=s.one(None, None, 0.5),
        beta=s.one(None, None, 2.0, 0.0),
    )
    if x.rank != 2:
        y = s.op("Reshape", y, vector(s, [*(entry(s, x, axis) for axis in range(x.rank - 1)), columns]))
    return maps(s, y)


def _integer_layer(s, x, columns):
    weight = s.constant(numbers(s.random, (x.shape[-1], columns), np.int8), np.int8)
    zero = s.one(None, s.constant(s.one(0, 0, 1), np.int8), s.constant([1] * columns, np.int8))
    y = cast(s, s.op("MatMulInteger", x, weight, s.constant(1, np.uint8), zero), np.float32)
    return s.op("Mul", y, s.constant(np.full(s.one([], [columns]), s.one(0.001, 0.002)), np.float32))


def siblings(s, x):
    """Several layers on one input."""
    x = _rows(s, x)
    inner, dtype, kind = x.shape[-1], x.dtype, s.one("MatMul", "Gemm" if x.rank == 2 else "MatMul", "integer")
    if kind == "integer":
        x, dtype = cast(s, s.op("Abs", x), np.uint8), np.float32
    layers = []
    for _ in range(s.one(2, 3)):
        columns = s.one(2, 2, 4, 3)
        if kind == "integer":
            y = _integer_layer(s, x, columns)
        else:
            addend = _bias(s, s.one([columns], []), dtype) if kind == "Gemm" else None
            y = s.op(kind, x, weights(s, (inner, columns), dtype), addend)
        layers.append(
            s.op("Add", y, weights(s, s.one([columns], [columns], [1]), dtype)) if s.chance(0.7) else y
        )
    return alike(s, layers)


def _swapped(s, x):
    return s.op("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])


def _heads(s, x, count, repeats=1):
    """A projection of [batch, length, width] as [batch, heads, length, 2], with each head repeated."""
    projected = s.op("MatMul", x, weights(s, (x.shape[-1], 2 * count), x.dtype))
    y = s.op("Transpose", s.op("Reshape", projected, [0, 0, count, 2]), perm=[0, 2, 1, 3])
    if repeats == 1:
        return y
    axis = s.one(2, 2, 2, 1)
    repeated = s.op(
        "Expand", s.op("Unsqueeze", y, axes=[axis]), [repeats if i == axis else 1 for i in range(5)]
    )
    return s.op("Reshape", repeated, vector(s, [0, count * repeats, entry(s, y, 2), 2]))


def _causal(s, scores, q, k):
    """Hide the later keys. The diagonal is now and then one that `is_causal` does not have."""
    zero, one = s.constant(0, np.int64), s.constant(1, np.int64)
    queries, keys = (s.op("Gather", s.op("Shape", x), s.constant(-2, np.int64)) for x in (q, k))
    first = s.one(s.op("Sub", keys, queries), s.op("Sub", keys, queries), zero, one)
    rows = s.op("Unsqueeze", s.op("Range", first, s.op("Add", first, queries), one), axes=[1])
    seen = s.op("LessOrEqual", s.op("Range", zero, keys, one), rows)
    fill = s.constant(s.one(-np.inf, np.finfo(scores.dtype).min), scores.dtype)
    if s.chance(0.5):
        return s.op("Where", seen, scores, fill)
    return s.op("Add", scores, s.op("Where", seen, s.constant(0, scores.dtype), fill))


def attention(s, x):
    x = _wide(s, x, lambda value: value.rank >= 2 and value.shape[-1])
    width, has_heads, caches = x.shape[-1], x.rank == 3 and s.chance(0.8), []
    if has_heads:
        repeats = s.one(1, 2)
        q, k, v = _heads(s, x, 2 * repeats), _heads(s, x, 2, repeats), _heads(s, x, 2, repeats)
        if s.chance(0.4):
            k, v = caches = [s.op("Concat", s.op("Neg", new), new, axis=2) for new in (k, v)]
    else:
        q, k, v = (
            s.op("MatMul", x, weights(s, (width, width), x.dtype)) if s.chance(0.6) else x for _ in "qkv"
        )
    q = s.op("Mul", q, s.constant(s.one(0.5, 0.5, -0.5), x.dtype)) if s.chance(0.5) else q
    scores = s.op("MatMul", q, _swapped(s, k))
    scores = s.op("Div", scores, s.constant(2, x.dtype)) if s.chance(0.5) else scores
    scores = s.op("Add", scores, partner(s, scores)) if s.chance(0.4) else scores
    scores = _causal(s, scores, q, k) if s.opset >= 15 and s.chance(0.4) else scores
    y = s.op("MatMul", s.op("Softmax", scores, axis=s.one(-1, -1, -1, -2)), v)
    y = s.op("Reshape", s.op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1]) if has_heads else y
    for cache in caches:
        y = s.op("Add", y, s.op("ReduceSum", s.op("ReduceSum", cache, axes=[2, 3]), axes=[1], keepdims=0))
    return y


def unit_vectors(s, x):
    x = _wide(s, x, lambda value: value.rank and not value.rounded)
    x = (
        s.op("Softmax", x)
        if s.chance(0.3)
        else cast(s, cast(s, x, np.int32), x.dtype)
        if s.chance(0.5)
        else x
    )
    axes = s.one([-1], axes_of(s, x.rank))
    if s.chance(0.5):
        norm = s.op("Sqrt", s.op("ReduceSum", s.op("Mul", x, x), axes=axes))
    else:
        norm = s.op("ReduceSum", s.op("Abs", x), axes=axes)
    return s.op("Div", x, s.op("Max", norm, s.constant(s.one(1e-12, 1e-12, 0.5, 2), x.dtype)))


def normalization(s, x):
    x = _rows(s, x)
    # A large epsilon keeps a variance near zero from amplifying rounding.
    epsilon, width = s.one(0.5, 1.0), x.shape[-1:]
    if s.opset >= 17 and s.chance(0.25):
        scale, bias = weights(s, width, x.dtype), _bias(s, width, x.dtype)
        return maps(s, s.op("LayerNormalization", x, scale, bias, epsilon=epsilon))
    axes = s.one([-1], [-1], [x.rank - 1], [*range(2, x.rank)] or [0], axes_of(s, x.rank))
    centred = s.op("Sub", x, s.op("ReduceMean", x, axes=axes)) if s.chance(0.65) else x
    squares = s.op("Pow", centred, s.constant(2, x.dtype)) if s.chance(0.7) else s.op("Mul", centred, centred)
    variance = s.op("ReduceMean", squares, axes=axes if s.chance(0.9) else [0])
    deviation = s.op("Sqrt", s.op("Add", variance, s.constant(epsilon, x.dtype)))
    y = (
        s.op("Div", centred, deviation)
        if s.chance(0.7)
        else s.op("Mul", centred, s.op("Reciprocal", deviation))
    )
    for kind in ("Mul", "Add")[: s.one(0, 1, 2, 2)]:
        y = s.op(kind, y, weights(s, width, x.dtype) if s.chance(0.8) else partner(s, y))
    return y


def activation(s, x):
    x = _wide(s, x, lambda value: True)

    def apply(kind, value, number):
        """With the number that the pattern wants, or now and then another, or one that broadcasts."""
        number = number * 1.1 if s.chance(0.04) and kind != "Pow" else number
        return s.op(kind, value, s.constant(np.full([1] * (x.rank + 1) * s.chance(0.04), number), x.dtype))

    match s.one("gelu", "tanh", "hard swish", "swish", "gate", "mish", "leaky"):
        case "gelu":
            gate = apply("Add", s.op("Erf", apply("Div", x, math.sqrt(2))), 1)
            return (
                apply("Mul", s.op("Mul", x, gate), 0.5)
                if s.chance(0.5)
                else s.op("Mul", apply("Mul", x, 0.5), gate)
            )
        case "tanh":
            inner = s.op("Add", x, apply("Mul", apply("Pow", x, 3), 0.044715))
            gate = apply("Add", s.op("Tanh", apply("Mul", inner, math.sqrt(2 / math.pi))), 1)
            return s.op("Mul", apply("Mul", x, 0.5), gate)
        case "hard swish":
            gate = s.op(
                "Clip", apply("Add", x, 3), s.constant(0, x.dtype), s.constant(s.one(6, 6, 5), x.dtype)
            )
            return apply("Div", s.op("Mul", x, gate) if s.chance(0.7) else gate, 6)
        case "swish":
            return s.op(
                "Mul",
                x,
                s.op("Sigmoid", x) if s.chance(0.4) else s.op("HardSigmoid", x, alpha=s.one(1 / 6, 0.2)),
            )
        case "gate":
            require(x.rank and x.shape[-1])
            logits = s.op(
                "Add", s.op("MatMul", x, weights(s, (x.shape[-1], 1), x.dtype)), weights(s, [1], x.dtype)
            )
            return s.op("Add", x, s.op("Mul", x, s.op("HardSigmoid", logits)))
        case "mish":
            return s.op("Mul", x, s.op("Tanh", s.op("Softplus", x)))
    return s.op("Max", x, apply("Mul", x, s.one(0.1, 0.5, 2, -1)))


def _rotated(s, x):
    half = x.shape[-1] // 2
    low, high = s.op("Slice", x, [0], [half], [-1]), s.op("Slice", x, [half], [INT64_MAX], [-1])
    turned = s.op("Concat", *s.one(*[(s.op("Neg", high), low)] * 5, (high, low)), axis=-1)
    angles = weights(s, [1] * (x.rank - 2) + [x.shape[-2] or 1, half], x.dtype)
    if s.chance(0.4):  # computed, so that the tables are halved and not folded
        angles = s.op("Add", angles, s.op("ReduceMax", s.op("Tanh", x), axes=[-1]))
    angles = s.op("Concat", angles, angles if s.chance(0.8) else s.op("Neg", angles), axis=-1)
    return s.op("Add", s.op("Mul", x, s.op("Cos", angles)), s.op("Mul", turned, s.op("Sin", angles)))


def rotary(s, x):
    x = _wide(s, x, lambda value: value.rank >= 2 and value.shape[-1] in (2, 4, 6))
    if x.shape[-1] == 2 or s.chance(0.5):
        return _rotated(s, x)
    return s.op(
        "Concat", _rotated(s, s.op("Slice", x, [0], [2], [-1])), s.op("Slice", x, [2], [6], [-1]), axis=-1
    )


RECIPES = {
    convolution: 8,
    pool: 3,
    linear: 6,
    siblings: 3,
    attention: 3,
    normalization: 4,
    activation: 4,
    rotary: 2,
    unit_vectors: 1,
}
