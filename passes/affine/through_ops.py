"""Ops that an affine map can pass: `op(f(x)) == g(op(x))`, with g as f moved along with the elements."""

from __future__ import annotations

import math

import numpy as np

from ...ir.core import ABSENT, Op
from ...ir.dtypes import Array
from ...ir.types import Shape, static
from ..ops.axes import normal_axes, permutation
from ..ops.constants import number
from ..ops.traits import RESHAPES
from .maps import MAX_COEFFICIENTS, Affine

_MAXIMA = ("MaxPool", "GlobalMaxPool")
_POOLS = ("AveragePool", "GlobalAveragePool", *_MAXIMA)


def is_padded(op: Op) -> bool:
    """Whether a convolution or pool may read beyond its input."""
    if op.attr("auto_pad", "NOTSET") in ("NOTSET", "VALID"):
        return any(op.attr("pads", ()))
    kernel = op.attr("kernel_shape") or (op.operand(1).shape or (0, 0, 0))[2:]
    return any(size != 1 for size in kernel)


def _reshaped(affine: Affine, source: Shape, target: Shape) -> Affine | None:
    varying = affine.varying(len(source))
    first, stop = min(varying), max(varying) + 1
    if source[:stop] == target[:stop]:
        ones = (1,) * (len(target) - stop)
        return affine.rearranged(len(source), lambda array: array.reshape(array.shape[:stop] + ones))
    # Otherwise the coefficients repeat with a period, which some last axes of the target must hold.
    period = static(source[first:])
    for start in reversed(range(len(target))):
        block = static(target[start:])
        if period is None or block is None or not 0 < math.prod(block) <= MAX_COEFFICIENTS or 0 in period:
            break
        if math.prod(block) % math.prod(period) == 0:
            return _repeated(affine, period, block)
    return None


def _repeated(affine: Affine, period: tuple[int, ...], block: tuple[int, ...]) -> Affine:
    def spread(array: Array) -> Array:
        array = np.resize(np.broadcast_to(array, period), block)
        for axis in range(array.ndim):
            if (array == array.take([0], axis)).all():
                array = array.take([0], axis)
        return array

    return affine.rearranged(len(period), spread)


def _resampled_axes(op: Op, rank: int) -> set[int]:
    x, y = op.operands[0].shape, op.result.shape
    scales = op.operand(1 if op.version < 11 else 2).tensor
    if scales is not None and scales.size == rank and "axes" not in op.attributes:
        return {axis for axis, scale in enumerate(scales.array().tolist()) if scale != 1}
    stretched = op.attr("keep_aspect_ratio_policy", "stretch") == "stretch"
    if x is None or y is None or op.operand(3) is ABSENT or not stretched:
        return set(range(rank))
    return {axis for axis in range(rank) if x[axis] != y[axis]}


def _mixed_axes(op: Op, affine: Affine, rank: int) -> set[int] | None:
    """The axes along which the op mixes or picks elements; None if the map cannot pass at all."""
    every, positive = set(range(rank)), bool((affine.scale > 0).all())
    match op.kind:
        case "Relu" | "LeakyRelu":
            return set() if positive and not affine.shifts else None
        case kind if kind in _POOLS:
            counts_zeros = op.attr("count_include_pad", 0) and (is_padded(op) or op.attr("ceil_mode", 0))
            if (kind in _MAXIMA and not positive) or (counts_zeros and affine.shifts):
                return None
            return every - {0, 1}
        case "Resize":
            mode = op.attr("coordinate_transformation_mode", "")
            if mode == "tf_crop_and_resize":
                return None
            return every if mode == "tf_half_pixel_for_nn" else _resampled_axes(op, rank)
        case "Slice":
            axes = normal_axes(op.ints("axes"), rank)
            return every if axes is None else set(axes)
        case "Gather" | "Expand" | "Tile" | "DepthToSpace" | "SpaceToDepth":
            return every
        case "Pad":
            value = op.argument("value")
            zeros = op.attr("value", 0) == 0 and (value is ABSENT or number(value) == 0)
            return (
                every if op.attr("mode", "constant") != "constant" or (zeros and not affine.shifts) else None
            )
        case "ReduceMean" | "ReduceSum" | "RotaryEmbedding":
            return None if affine.shifts else every
    return None


def commuted(op: Op, affine: Affine, *, forward: bool) -> Affine | None:
    """The map on the result that equals one on the first operand, or with `forward=False` the reverse."""
    if not op.operands:
        return None
    source, target = (op.operands[0].shape, op.result.shape)[:: 1 if forward else -1]
    if op.kind in ("Transpose", *RESHAPES) and not affine.shape:
        return affine
    if affine.shape and (source is None or target is None):
        return None
    if op.kind in RESHAPES:
        return _reshaped(affine, source or (), target or ())
    if op.kind == "Transpose":
        if (perm := permutation(op)) is None:
            return None
        axes = perm if forward else tuple(np.argsort(perm))
        return affine.rearranged(len(perm), lambda array: array.transpose(axes))
    rank = len(source or ())
    mixed = _mixed_axes(op, affine, rank)
    return None if mixed is None or mixed & affine.varying(rank) else affine
