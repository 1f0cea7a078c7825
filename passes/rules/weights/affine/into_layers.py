"""Folding a per-channel affine map on the result or the input of a layer into its weights."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from .....ir.graph.op import Op
from .....ir.graph.value import ABSENT
from .....ir.ops.base.axes import broadcasts_into
from .....ir.ops.conv import Conv
from .....ir.ops.linear import Layer, as_layer
from .....ir.ops.matmul import MatrixProduct
from .....ir.ops.normalization import BatchNormalization
from .....ir.tensors.tensor import Tensor
from .....ir.types.dtypes import Array, DType
from .cancellation import can_cancel
from .edits import Edit, bias_change, can_map
from .growth import can_rescale
from .maps import Affine


def _on_kernel(layer: Layer, weight: Tensor, vector: Array, axis: int) -> Array | None:
    """Per-channel numbers, laid along axis 0 of a kernel or axis 1, which has one group's channels."""
    groups, ones = layer.groups, (1,) * (len(weight.shape) - 2)
    if not vector.ndim:
        return vector
    if vector.size != layer.channels(weight, axis):
        return None
    if axis == 0:
        return vector.reshape(-1, 1, *ones)
    by_group = vector.reshape(groups, -1, *ones)
    return by_group if groups == 1 else by_group.repeat(weight.shape[0] // groups, axis=0)


def _offset(weight: Tensor, shift: Array, axis: int) -> Array | None:
    """What a shift of the input adds to each output channel, unless it is too large to cancel accurately."""
    total = np.zeros(weight.shape[axis])
    others = tuple(other for other in range(len(weight.shape)) if other != axis)
    shifts = np.broadcast_to(shift.astype(weight.dtype.numpy), weight.shape)
    with np.errstate(all="ignore"):
        for rows, block in weight.row_blocks():
            terms = block * shifts[rows]
            if not can_cancel(terms):
                return None
            total[slice(None) if axis else rows] += terms.sum(others, np.float64)
    return total if can_cancel(total) else None


def after_convolution(op: Op, affine: Affine) -> Edit | None:
    layer = as_layer(op)
    if (weight := layer.constant_weight) is None or (channels := affine.along(1, len(weight.shape))) is None:
        return None
    scale = _on_kernel(layer, weight, channels.scale, layer.output_axis)
    bias = bias_change(op, channels, (layer.channels(weight, layer.output_axis),))
    assert scale is not None, "the map fits the result, whose channels are those of the weight"
    if bias is None:
        return None
    return Edit(op, {1: Affine(scale), **bias}, gain=channels.scale)


def before_convolution(op: Op, affine: Affine) -> Edit | None:
    """Padding is zero after the shift, not before it, and ConvTranspose pads between the elements."""
    layer = as_layer(op)
    if (weight := layer.constant_weight) is None or (channels := affine.along(1, len(weight.shape))) is None:
        return None
    if affine.shifts and (op.kind != "Conv" or Conv(op).window.padded_axes):
        return None
    scale, shift = (_on_kernel(layer, weight, a, layer.input_axis) for a in (channels.scale, channels.shift))
    if scale is None or shift is None:
        return None
    if not affine.shifts:
        return Edit(op, {1: Affine(scale)})
    offset = _offset(weight, shift, 0)
    bias = None if offset is None else bias_change(op, Affine(1, offset), weight.shape[:1])
    return None if bias is None else Edit(op, {1: Affine(scale), **bias}, early_shift=channels.shift)


def _gemm(op: Op, scale: Array, axis: int, on_bias: Affine) -> Edit | None:
    """A Gemm with a scale along one axis of the untransposed B, and a map on `beta * C`.

    Axis 0 takes a scale from A. As `alpha` it would be applied only after the products, which could overflow.
    """
    gemm = MatrixProduct(op)
    if not gemm.can_be_gemm:
        return None
    operands: dict[int, Affine | Tensor] = {}
    attributes: dict[str, float | None] = {}
    # The attributes are floats, which would round the scale of a model in doubles.
    as_attribute = op.result.dtype == DType.FLOAT and not scale.ndim and (axis == 1 or can_rescale(scale))
    if as_attribute and scale != 1:
        attributes["alpha"] = gemm.alpha * float(scale)
    elif (scale != 1).any():
        operands[1] = Affine(scale).followed_by(int(axis == gemm.transposes_weight))
        if not can_map(op, 1, Affine()):
            return None
    beta, addend = gemm.beta, gemm.bias
    bias: Mapping[int, Affine | Tensor] | None = {}
    if as_attribute and addend is not ABSENT and beta and not on_bias.shifts and on_bias.scales:
        attributes["beta"] = beta * float(on_bias.scale)
    elif not on_bias.is_identity:
        attributes["beta"] = None
        columns = (op.result.shape or (None,))[-1]
        shape = (columns,) if isinstance(columns, int) else ()
        bias = bias_change(op, Affine(on_bias.scale * beta, on_bias.shift), shape)
        if beta == 0 and can_map(op, 2, Affine()):
            bias = {2: Tensor.of(on_bias.shift, op.result.dtype)}
    factors = np.array([value for value in attributes.values() if value is not None])
    if bias is None or not all(Affine(factor).is_within_range for factor in factors):
        return None
    return Edit(op, {**operands, **bias}, attributes, "Gemm", gain=on_bias.scale)


def after_gemm(op: Op, affine: Affine) -> Edit | None:
    columns = affine.linear.along(1, 2)
    return None if columns is None else _gemm(op, columns.scale, 1, affine)


def product_offset(op: Op, shift: Array) -> Array | None:
    """What a shift along the last axis of A adds to `A @ B`, for a constant matrix B."""
    layer = as_layer(op)
    if (weight := layer.constant_weight) is None or len(weight.shape) != 2:
        return None
    shift = shift * layer.alpha
    return _offset(weight, shift.reshape(-1, 1) if layer.input_axis == 0 else shift, layer.output_axis)


def before_gemm(op: Op, affine: Affine) -> Edit | None:
    inner = affine.along(0 if as_layer(op).transposes_x else 1, 2)
    if inner is None:
        return None
    offset = product_offset(op, inner.shift) if inner.shifts else np.zeros(())
    edit = None if offset is None else _gemm(op, inner.scale, 0, Affine(1, offset))
    return edit and edit._replace(early_shift=inner.shift)


def after_normalization(op: Op, affine: Affine) -> Edit | None:
    """The normalizations end in a scale and a bias, by channel or over the normalized axes."""
    if op.kind == "BatchNormalization" and not BatchNormalization(op).is_affine:
        return None
    by_channel = op.kind in ("BatchNormalization", "InstanceNormalization")
    tail = affine.along(1, op.result.rank) if by_channel else affine
    gamma = op.operands[1].tensor
    if tail is None or gamma is None or (op.kind == "RMSNormalization" and tail.shifts):
        return None
    if not broadcasts_into(tail.shape, gamma.shape):
        return None
    if any(operand.dtype != op.result.dtype for operand in op.operands[1:3] if operand is not ABSENT):
        return None
    bias = bias_change(op, tail, gamma.shape)
    return None if bias is None else Edit(op, {1: tail.linear, **bias}, gain=tail.scale)
