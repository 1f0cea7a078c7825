"""Recipes for linear maps that can merge: branches, chains, reordered channels and one-hot rows."""

import numpy as np
from generated.operands import weights
from generated.scope import require


def _pick(s, x, fits):
    def suits(value):
        return value.dtype in (np.float32, np.float64) and fits(value)

    return x if suits(x) else s.pick(suits)


def _rows(s, x):
    return _pick(s, x, lambda value: value.rank and value.shape[-1])


def _image(s, x):
    return _pick(s, x, lambda value: value.dtype == np.float32 and value.rank >= 3 and value.shape[1])


def _scaled(s, x):
    return s.op(s.one("Mul", "Div"), x, s.constant(s.one(0.5, 2, -1.5), x.dtype)) if s.chance(0.25) else x


def _dense(s, x, width):
    require(x.shape[-1])
    x, bias = _scaled(s, x), weights(s, [width], x.dtype) if s.chance(0.5) else None
    if x.rank == 2 and s.chance(0.5):
        flipped = s.one(0, 1)
        weight = weights(s, (width, x.shape[-1]) if flipped else (x.shape[-1], width), x.dtype)
        return s.op("Gemm", x, weight, bias, transB=flipped, alpha=s.one(None, 0.5), beta=s.one(None, 0.5))
    product = s.op("MatMul", x, weights(s, (x.shape[-1], width), x.dtype))
    return s.op("Add", product, bias) if bias else product


def _conv(s, x, width, stride=1, sizes=(1, 1, 3, 3, 2)):
    """Its result has the size of x over the stride, but its window is not always centred."""
    channels = x.shape[1]
    require(channels)
    groups = s.one(1, *(g for g in (1, 2, channels) if channels % g == width % g == 0))
    size, dilation = s.one(*sizes), s.one(1, 1, 1, 2)
    kernel = [s.one(size, size, size, 1) for _ in range(x.rank - 2)]
    totals = [(taps - 1) * dilation for taps in kernel]
    before = [s.one(*[total // 2] * 6, total) for total in totals]
    window = {"pads": before + [total - pad for total, pad in zip(totals, before, strict=True)]}
    if dilation == 1 and s.chance(0.15):
        window = {"auto_pad": s.one("SAME_UPPER", "SAME_LOWER")}
    window |= {"strides": [stride] * len(kernel), "dilations": [dilation] * len(kernel)}
    weight = weights(s, (width, channels // groups, *kernel), x.dtype)
    return s.op(
        "Conv", x, weight, weights(s, [width], x.dtype) if s.chance(0.5) else None, group=groups, **window
    )


def _summed(s, terms):
    s.random.shuffle(terms)
    if s.chance(0.2):
        return s.op("Sum", *terms)
    total = terms[0]
    for term in terms[1:]:
        total = s.op(s.one("Add", "Add", "Sub"), *s.one((total, term), (term, total)))
    return total


def adapter(s, x):
    x = _rows(s, x)
    width = s.one(x.shape[-1], x.shape[-1], 1, 3)
    terms = [_dense(s, x, width), _scaled(s, _dense(s, _dense(s, x, s.one(1, 2)), width))]
    if width == x.shape[-1] and s.chance(0.5):
        terms.append(s.one(x, s.op("Tanh", x)))
    return _summed(s, terms)


def parallel_convolutions(s, x):
    x, stride = _image(s, x), s.one(1, 1, 2)
    width = s.one(x.shape[1], x.shape[1], 1, 2)
    terms = [_conv(s, x, width, stride) for _ in range(s.one(1, 2, 2, 3))]
    if s.chance(0.3):
        terms.append(_conv(s, _conv(s, x, s.one(1, 2), sizes=[1]), width, stride))
    if stride == 1 and width == x.shape[1] and s.chance(0.6):
        terms.append(_scaled(s, x))
    return _summed(s, terms)


def _reordered(s, x, axis):
    count = x.shape[axis]
    require(count)
    if count == 1 or s.chance(0.5):
        return s.op("Gather", x, s.random.sample(range(count), count), axis=axis)
    if s.chance(0.5):
        return s.op("Slice", x, [-1], [-count - 1], [axis], [-1])
    cut = [s.random.randrange(1, count)]
    return s.op(
        "Concat", s.op("Slice", x, cut, [count], [axis]), s.op("Slice", x, [0], cut, [axis]), axis=axis
    )


def chain(s, x):
    x = _image(s, x) if s.chance(0.6) else _rows(s, x)
    for _ in range(s.one(1, 2, 2, 3)):
        is_image = x.rank >= 3 and x.dtype == np.float32 and x.shape[1] and s.chance(0.6)
        axis, width = 1 if is_image else -1, s.one(1, 2, 4, 6)
        x = _reordered(s, x, axis) if s.chance(0.2) else x
        x = _conv(s, x, width, s.one(1, 1, 2), (1, 1, 3)) if is_image else _dense(s, x, width)
        x = _reordered(s, x, axis) if s.chance(0.2) else x
        if x.rank >= 3 and s.chance(0.4):
            x = s.op("Transpose", x, perm=[0, x.rank - 1, *range(2, x.rank - 1), 1])
    return x


def one_hot_rows(s, x):
    x = x if x.dtype == np.int64 else s.op("Cast", s.pick(lambda value: not value.rounded), to=7)
    require(s.opset >= 11)
    depth = s.one(1, 3, 40, 40)
    hot = s.op("OneHot", x, s.constant(depth), s.constant(s.one([0, 1], [0, 1], [1, 0]), np.float32))
    return _dense(s, hot, s.one(1, 20, 20))


RECIPES = {adapter: 2, parallel_convolutions: 3, chain: 3, one_hot_rows: 1}
