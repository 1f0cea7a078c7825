"""Recipes for pointwise layers after a tensor is enlarged, or before it is pooled."""

import numpy as np
from generated.operands import partner, weights
from generated.scope import require

# A layer with fewer channels is not worth moving.
_WIDE = 16


def _mixed(s, x, axis, channels):
    """A pointwise layer along axis 1 or the last one. Its weights are small, so that the sums are."""
    shape = (channels, x.shape[1], *[1] * (x.rank - 2)) if axis == 1 else (x.shape[-1], channels)
    data = np.reshape([s.random.uniform(-1, 1) for _ in range(np.prod(shape))], shape)
    weight = s.constant(data / x.shape[axis], x.dtype)
    bias = weights(s, [channels], x.dtype) if s.chance(0.7) else None
    if axis == 1:
        return s.op("Conv", x, weight, bias)
    if x.rank == 2 and bias and s.chance(0.5):
        return s.op("Gemm", x, weight, bias, beta=s.one(None, None, 0.5))
    y = s.op("MatMul", x, weight)
    return s.op("Add", y, bias) if bias else y


def _features(s):
    """A wide tensor, and the axis of its channels."""
    x = s.pick(lambda value: value.dtype == np.float32 and value.rank in (2, 3, 4))
    axis = 1 if x.rank > 2 and x.shape[1] and s.chance(0.7) else -1
    require(x.shape[axis])
    return s.op("Tanh", _mixed(s, x, axis, _WIDE)), axis


def _enlarged(s, x, axis):
    factors = [1 if k == axis % x.rank else s.one(1, 2, 2, 3) for k in range(x.rank)]
    if axis == 1 and s.opset >= 11 and s.chance(0.6):
        scales = s.constant([1, 1, *(s.one(1, 1.5, 2, 2) for _ in factors[2:])], np.float32)
        coordinates = s.one("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")
        mode, region = s.one("nearest", "linear", "cubic"), s.constant([], np.float32)
        return s.op("Resize", x, region, scales, mode=mode, coordinate_transformation_mode=coordinates)
    if 1 in x.shape and s.chance(0.7):
        return s.op("Expand", x, [s.one(0, 1, 4, 4, 4) if size == 1 else 1 for size in x.shape])
    return s.op("Tile", x, factors)


def layer_on_enlarged(s, _):
    x, axis = _features(s)
    y = _enlarged(s, x, axis)
    if s.chance(0.4):
        other = (
            s.op("Softmax", y, axis=axis % y.rank) if s.chance(0.3) else _enlarged(s, s.op("Neg", x), axis)
        )
        y = s.op("Concat", *s.one((y, other), (other, y), (y, y)), axis=axis % y.rank)
    elif s.chance(0.4):
        y = s.op("Mul", y, s.op("Sigmoid", y) if s.chance(0.5) else partner(s, y))
    require(y.shape[axis])
    y = _mixed(s, y, axis, s.one(1, 2, 4))
    return s.op("Relu", y) if s.chance(0.4) else y


def pooled_layer(s, _):
    x, axis = _features(s)
    y = _mixed(s, x, axis, s.one(1, 8, _WIDE))
    if axis != 1 or s.chance(0.4):
        axes = s.random.sample(range(y.rank), s.one(1, 1, 2))
        return s.op(s.one("ReduceMean", "ReduceSum"), y, axes=axes, keepdims=s.one(0, 1))
    if s.chance(0.3):
        return s.op("GlobalAveragePool", y)
    twos = [2] * (y.rank - 2)
    pads = [s.one(0, 1) for _ in twos * 2] if s.chance(0.5) else None
    edges = {"ceil_mode": s.one(None, None, 1), "count_include_pad": s.one(0, 1)}
    return s.op("AveragePool", y, kernel_shape=twos, strides=twos, pads=pads, **edges)


RECIPES = {layer_on_enlarged: 2, pooled_layer: 1}
