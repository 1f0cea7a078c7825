"""Recipes for pixel shuffles, Keras's normalizations and activations, and loops of constants."""

import itertools

import numpy as np
from generated import control
from generated.operands import INT64_MAX, entry, size_of, vector, weights
from generated.scope import require


def _image(s, x):
    require(x.is_float and 2 <= x.rank <= 4)
    return x if x.rank == 4 else s.op("Unsqueeze", x, axes=list(range(1, 5 - x.rank)))


def _mostly(s, perm):
    return perm if s.chance(0.8) else s.random.sample(perm, len(perm))


def pixel_shuffle(s, x):
    """Values have at most five axes here, so the batch and the channels share one."""
    x = _image(s, x)
    require(x.shape[1])
    deep = s.op("Concat", x, s.op("Neg", x), s.op("Abs", x), x, axis=1)
    n, c, h, w = (entry(s, x, axis) for axis in range(4))
    height, width = (s.op("Mul", size_of(s, x, axis), [2]) for axis in (2, 3))
    if x.shape[0] == 1 and s.chance(0.5):
        split, perm = [2, 2, c, h, w], [2, 3, 0, 4, 1]
    else:
        split, perm = [-1, 2, 2, h, w], [0, 3, 1, 4, 2]
    moved = s.op("Transpose", s.op("Reshape", deep, vector(s, split)), perm=_mostly(s, perm))
    return s.op("Reshape", moved, vector(s, [n, x.shape[1], height, width]))


def pixel_unshuffle(s, x):
    x = _image(s, x)
    require(x.shape[1] and s.opset >= 10)
    large = s.op("Concat", x, s.op("Neg", x), axis=2)
    large = s.op("Concat", large, s.op("Abs", large), axis=3)
    if s.chance(0.5):
        starts = _mostly(s, list(itertools.product((0, 1), repeat=2)))
        parts = [s.op("Slice", large, list(each), [INT64_MAX] * 2, [2, 3], [2, 2]) for each in starts]
        return s.op("Concat", *parts, axis=1)
    n, h, w = (entry(s, x, axis) for axis in (0, 2, 3))
    blocks = s.op("Reshape", large, vector(s, [-1, h, 2, w, 2]))
    moved = s.op("Transpose", blocks, perm=s.one([2, 4, 0, 1, 3], [0, 2, 4, 1, 3]))
    return s.op("Reshape", moved, vector(s, [n, 4 * x.shape[1], h, w]))


def _normalized(s, x, axes, sizes):
    def mean(value):
        return s.op("ReduceMean", value, axes=axes)

    centered = s.op("Sub", x, mean(x))
    y = s.one(centered, centered, x)
    offset = mean(y)
    variance = s.op("Sub", mean(s.op("Mul", y, y)), s.op("Mul", offset, offset))
    variance = s.op("Max", variance, s.constant(s.one(0, 0, 0, 0.5), x.dtype)) if s.chance(0.7) else variance
    rate = s.op(
        "Div", weights(s, sizes, x.dtype), s.op("Sqrt", s.op("Add", variance, s.constant(0.25, x.dtype)))
    )
    return s.op("Add", s.op("Mul", centered, rate), weights(s, sizes, x.dtype))


def keras_normalization(s, x):
    require(x.is_float and 2 <= x.rank <= 4 and x.shape[-1] and s.opset >= 8)
    channels = x.shape[-1]
    if x.rank == 2 or s.chance(0.5):
        return _normalized(s, x, [s.one(x.rank - 1, x.rank - 1, 1)], [channels])
    groups = s.one(*(count for count in (1, 2, 3, channels) if channels % count == 0))
    kept, sizes = [0] * (x.rank - 1), [groups, channels // groups]
    y = _normalized(s, s.op("Reshape", x, kept + sizes), [*range(1, x.rank - 1), x.rank], sizes)
    return s.op("Reshape", y, [*kept, channels])


def gated(s, x):
    require(x.is_float and s.opset >= 9)
    if s.chance(0.5):
        return s.op("Mul", x, s.op("Tanh", s.op("Softplus", x)))
    erf = s.op("Erf", s.op("Mul", x, s.constant(s.one(-(0.5**0.5), -(0.5**0.5), -0.7), x.dtype)))
    return s.op("Mul", s.op("Mul", s.constant(0.5, x.dtype), x), s.op("Sub", s.constant(1, x.dtype), erf))


def constant_loop(s, x):
    require(x.dtype == np.float32 and s.opset >= 11)
    initial, inner = weights(s, (), x.dtype), control.inner_scope(s, s.live)
    counter, going = control.loop_parameters(inner)
    state = inner.define(dict(initial.data), x.dtype, rounded=True)
    step = inner.op("Mul", inner.op("Cast", counter, to=1), inner.constant(0.25, x.dtype))
    following = inner.op(s.one("Add", "Sub"), inner.op(s.one("Neg", "Tanh", "Abs"), state), step)
    outputs = [control.returned(inner, each).info(()) for each in (going, following)]
    body = inner.graph([each.info(()) for each in (counter, going, state)], outputs)
    last = s.op("Loop", s.constant(s.one(2, 3, 4)), s.constant(True, bool), initial, body=body, inner=[inner])
    return s.op("Add", x, last)


RECIPES = {pixel_shuffle: 1, pixel_unshuffle: 1, keras_normalization: 2, gated: 1, constant_loop: 1}
