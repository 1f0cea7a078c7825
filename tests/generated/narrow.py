"""Recipes for types of 16 bits or fewer, and for quantized graphs."""

import contextlib

import numpy as np
from generated import layers, movement
from generated.departures import near_a_tie
from generated.operands import axis_of, cast, numbers
from generated.runtime import EXOTIC, onnx_type
from generated.scope import SPECIAL, Rejected, require

_MOVES = (
    *(movement.reshape, movement.transpose, movement.squeeze, movement.unsqueeze, movement.flatten),
    *(movement.slice_, movement.select, movement.gather, movement.concat, movement.split, movement.expand),
    *(movement.pad, movement.tile, movement.twice, movement.reshape_back, movement.slice_tiles),
    lambda s, x: s.op("Identity", x),
)


def _moved(s, x):
    for _ in range(s.one(0, 1, 2, 3)):
        with contextlib.suppress(Rejected):  # onnxruntime has few kernels for these types
            y = s.one(*_MOVES)(s, x)
            x = y if y.dtype == x.dtype and y.rank is not None else x
    return x


def _narrow_type(s):
    since = {"bfloat16": 13, "int4": 21, "uint4": 21}
    return np.dtype(s.one(np.int8, np.uint8, *(t for n, t in EXOTIC.items() if s.opset >= since.get(n, 19))))


def through_narrow(s, x):
    """A Cast to a narrow type, data movement, and a Cast back."""
    require(not x.rounded)
    dtype = _narrow_type(s)
    if s.chance(0.3):
        choices = (0, 1, 2, 7) if "int" in dtype.name else (0, 0.3, -1.7, 2.5, 17, 1e-3, 300, 1e5)
        source = s.constant(
            np.reshape(s.random.choices(choices, k=6), s.one([6], [2, 3], [3, 1, 2])), np.float32
        )
        y = s.constant(source.first.clip(-200, 200), dtype) if s.chance(0.5) else source
    else:
        y = cast(s, x, np.int32) if "int" in dtype.name and x.is_float else x
    saturates = s.one(None, 0) if "float8" in dtype.name else None
    y = _moved(s, s.op("Cast", y, to=onnx_type(dtype), saturate=saturates))
    if s.chance(0.3):
        y = _moved(s, s.op("Cast", y, to=onnx_type(_narrow_type(s))))
    y = s.op("Cast", y, to=onnx_type(s.one(x.dtype, np.float32, np.int32)))
    require(all((np.abs(array.astype(float)) <= 512).all() for t, array in y.data.items() if t != SPECIAL))
    return y


def _floats(s, x):
    return x if x.dtype == np.float32 else s.pick(lambda value: value.dtype == np.float32)


def _grid(s, shape, axis=None):
    """A scale, a zero point and attributes, for all elements or for each index of one axis."""
    four_bits = [EXOTIC["int4"], EXOTIC["uint4"]] * (s.opset >= 21)
    dtype = s.one(np.uint8, np.uint8, np.int8, np.int8, *four_bits)
    count = [] if axis is None or s.opset < 13 or not shape[axis] else [shape[axis]]
    scale = np.full(count, s.one(0.0371, 0.0913, 0.0171, 0.125, 1)) * (1 + np.arange(*count) if count else 1)
    zero = None if dtype == np.uint8 and s.chance(0.2) else s.constant(np.full(count, s.one(0, 0, 3)), dtype)
    return s.constant(scale, np.float32), zero, {"axis": axis} if count else {}


def _require_settled(s, x, scaled):
    """Rewrites may round differently before a quantizer, so no rounded element may lie near a tie."""
    if x.rounded:
        require(not s.depth and not s.program.computes_half)
        arrays = (array for trial, array in x.data.items() if trial != SPECIAL and array.size)
        require(not any(near_a_tie(scaled(array)) for array in arrays))


def _quantized(s, x, scale, zero, attributes):
    _require_settled(s, x, lambda array: array[..., None] / scale.first)
    return s.op("QuantizeLinear", x, scale, zero, **attributes)


def _pair(s, x, grid=None):
    scale, zero, attributes = grid or _grid(s, x.shape, axis_of(s, x.rank) if s.chance(0.2) else None)
    y = _quantized(s, x, scale, zero, attributes)
    y = _moved(s, y) if not attributes and s.chance(0.3) else y
    return s.op("DequantizeLinear", y, scale, zero, **attributes)


def _weights(s, shape, axis):
    scale, zero, attributes = grid = _grid(s, shape, s.one(None, axis))
    if s.chance(0.3):
        return _pair(s, s.constant(numbers(s.random, shape, np.float32) * 0.3, np.float32), grid)
    stored = s.constant(numbers(s.random, shape, np.int8) + 3, zero.dtype if zero else np.uint8)
    return s.op("DequantizeLinear", stored, scale, zero, **attributes)


def _layer(s, x):
    if x.rank in (3, 4) and x.shape[1] and s.chance(0.6):
        return s.op("Conv", x, _weights(s, (2, x.shape[1], *[1] * (x.rank - 2)), 0))
    require(x.rank and x.shape[-1])
    if s.chance(0.3):
        return s.op("MatMul", x, s.op("Transpose", _weights(s, (3, x.shape[-1]), 0)))
    return s.op("MatMul", x, _weights(s, (x.shape[-1], 3), 1))


def quantized(s, x):
    """Pairs of QuantizeLinear and DequantizeLinear around layers and data movement."""
    require(s.opset >= 10)
    shared = _grid(s, ()) if s.chance(0.5) else None
    x = _pair(s, _floats(s, x), shared)
    for _ in range(s.one(1, 1, 2)):
        x = s.one(_layer, _layer, _moved, layers.pool, lambda s, x: s.op("Relu", x))(s, x)
        x = layers.maps(s, x) if s.chance(0.4) else x
        x = _pair(s, s.offer(x), shared)
    return x


def _dynamically_scaled(array):
    low, high = min(array.min(), 0), max(array.max(), 0)
    require(high - low > 0.25)
    return np.append(array, low) * 255 / (high - low)


def dynamically_quantized(s, x):
    """Linear layers as onnxruntime's dynamic quantizer writes them."""
    x = _floats(s, x)
    require(x.rank and x.shape[-1])
    _require_settled(s, x, _dynamically_scaled)
    quantizer = s.multi("DynamicQuantizeLinear", 3, x)
    for _ in range(s.one(1, 2, 3)):
        data, scale, zero = s.multi("DynamicQuantizeLinear", 3, x) if s.chance(0.2) else quantizer
        columns = s.one(2, 2, 3)
        each = s.one([], [columns])
        weight = s.constant(numbers(s.random, (x.shape[-1], columns), np.int8), np.int8)
        product = s.op(
            "MatMulInteger", data, weight, zero, s.constant(np.full(each, s.one(0, 0, 1)), np.int8)
        )
        scales = s.op("Mul", scale, s.constant(np.full(each, s.one(0.0371, 0.125)), np.float32))
        y = s.op("Mul", cast(s, product, np.float32), scales)
        y = s.op("Add", y, s.constant(numbers(s.random, [columns], y.dtype), y.dtype)) if s.chance(0.6) else y
        y = s.offer(layers.maps(s, y))
    return y


def _integer_layer(s, x, scale, zero):
    """The result, and its scale and zero point."""
    is_conv = x.rank in (3, 4) and x.shape[1] and s.chance(0.6)
    require(is_conv or (x.rank and x.shape[-1]))
    shape = (2, x.shape[1], *[s.one(1, 1, 2)] * (x.rank - 2)) if is_conv else (x.shape[-1], 3)
    if is_conv and s.chance(0.4):  # the layer's own padding is with the zero point, and this is with 0
        x = s.op("Pad", x, [0, 0, *[1] * (x.rank - 2)] * 2)
    dtype = s.one(x.dtype, np.int8)
    weight = s.constant(numbers(s.random, shape, np.int8) + 3, dtype)
    weight_scale, weight_zero = s.constant(s.one(0.0371, 0.125), np.float32), s.constant(s.one(0, 3), dtype)
    attributes = {"pads": [s.one(0, 1)] * 2 * (x.rank - 2)} if is_conv else {}
    if s.chance(0.4):
        y = s.op("ConvInteger" if is_conv else "MatMulInteger", x, weight, zero, weight_zero, **attributes)
        return y, s.op("Mul", scale, weight_scale), None
    grid = s.constant(s.one(0.0913, 0.125), np.float32), s.constant(s.one(0, 3, 100), x.dtype)
    bias = s.constant([5, -40], np.int32) if is_conv and s.chance(0.5) else None
    operands = x, scale, zero, weight, weight_scale, weight_zero, *grid, bias
    return s.op("QLinearConv" if is_conv else "QLinearMatMul", *operands, **attributes), *grid


def integer_layers(s, x):
    """Layers that take quantized operands themselves. Some have only constants to read."""
    require(s.opset >= 10)
    x = s.constant(numbers(s.random, (1, 2, 3), np.float32), np.float32) if s.chance(0.2) else _floats(s, x)
    scale = s.constant(s.one(0.0371, 0.0913, 0.125), np.float32)
    zero = s.constant(s.one(0, 3, 100), s.one(np.uint8, np.uint8, np.int8))
    y = _quantized(s, x, scale, zero, {})
    for _ in range(s.one(1, 1, 2)):
        if zero:
            y, scale, zero = _integer_layer(s, _moved(s, y) if s.chance(0.3) else y, scale, zero)
    if zero or s.chance(0.3):
        return s.op("DequantizeLinear", y, scale, zero)
    return s.op("Mul", cast(s, y, np.float32), scale)


QUANTIZED = {quantized: 2, dynamically_quantized: 1, integer_layers: 1}
RECIPES = {through_narrow: 3, **QUANTIZED}
