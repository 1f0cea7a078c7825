"""The convolutions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..dims.expressions import Dim, product, unknown
from ..types.dtypes import Array
from ..types.value_types import Shape, TensorType
from .base.axis_map import AxisMap, by_equation, rebuilt
from .base.facts import Inferred, RankError, known_shape, sized, unify, unknowns
from .base.faults import channel_faults, shapes_differ
from .base.kernels import (
    ALL,
    Deferred,
    as_int32,
    common_type,
    eager,
    in_floats,
)
from .base.operator import kernel, operator
from .base.refusal import require, supported
from .base.taps import Taps
from .base.traits import Trait
from .linear import Layer
from .windows import Window, Windowed

_FLOAT_LAYER = Trait.WEIGHS | Trait.ADDS_BIAS | Trait.ROUNDS_FREELY


@operator("DeformConv", Trait.ROUNDS_FREELY)
class Convolution(Layer, Windowed):
    """The weights have the shape [outputs, inputs of one group, *kernel]."""

    channel_axis = 1
    output_axis = 0

    @property
    def window(self) -> Window:
        return Window.of(self.op, self.weight.shape)

    @property
    def plain_window(self) -> Window | None:
        weights = self.weight.shape
        return super().plain_window if weights is None or weights[2:] == self.window.kernel else None

    def result_shape(self, image: Shape | None) -> Shape | None:
        weights = self.weight.shape
        shape, filters = image or unknowns(len(weights or ())), weights or unknowns(len(image or ()))
        if not shape or not filters:
            return None
        if len(shape) != len(filters) or len(shape) < 3:
            raise RankError(f"an input of rank {len(shape)} does not fit weights of rank {len(filters)}")
        channels = filters[0], filters[1] * self.groups
        unify(shape[1], channels[self.input_axis])
        return shape[0], channels[self.output_axis], *self.spatial_sizes(shape[2:])

    def multiply_adds(self) -> Dim:
        """Each element of the result takes one filter, also where that covers padding."""
        return product([*known_shape(self.op.result), *known_shape(self.weight)[1:]])


@operator("CausalConvWithState")
class ConvolutionByInput(Convolution):
    def multiply_adds(self) -> Dim:
        """Each element of the input meets all weights of its channel."""
        return product([*known_shape(self.x), *known_shape(self.weight)[1:]])


@operator("ConvInteger QLinearConv")
class RegularConvolution(Convolution):
    equation = "n ... -> n ..."

    @property
    def _has_equal_ranks(self) -> bool:
        return self.weight.rank == self.op.result.rank == len(self.window.strides) + 2

    def axis_map(self) -> AxisMap | None:
        return super().axis_map() if self._has_equal_ranks else None

    def infer(self) -> Inferred:
        return TensorType(self.result_dtype, self.result_shape(self.x.shape))

    def faults(self) -> Iterator[str]:
        if self.op.kind != "ConvInteger":
            yield from channel_faults(self.op, 8 if self.has_scales else 2)
        if self.op.kind in ("ConvInteger", "QLinearConv") or not (weights := self.weight.shape):
            return
        if (kernel := self.window.kernel) and shapes_differ(kernel, weights[2:]):
            yield f"kernel_shape {list(kernel)} does not fit weights of the shape {list(weights)}"
        if self.groups < 1 or (isinstance(weights[0], int) and weights[0] % self.groups):
            yield f"weights of the shape {list(weights)} cannot form {self.groups} groups"


@operator("Conv", _FLOAT_LAYER | Trait.BOUNDS)
class Conv(RegularConvolution):
    def lower_bounds(self) -> Iterator[tuple[Dim | None, int]]:
        """The kernel fits at least once."""
        if (shape := self.op.result.shape) is not None and not self.window.pads_by_size:
            yield from ((size, 1) for size in shape[2:])

    def axis_map(self) -> AxisMap | None:
        """n * h w, o * * * -> n o h w, where h and w are independent under a kernel of one element"""
        if not self._has_equal_ranks:
            return None
        op, window, weights = self.op, self.window, known_shape(self.weight)
        steps, padded = enumerate(zip(weights[2:], window.strides, strict=True)), window.padded_axes
        space = " ".join(f"s{axis}" if step == (1, 1) and axis not in padded else "*" for axis, step in steps)
        if self.groups == 1:
            return by_equation(op, f"n * {space}, o ..., o -> n o {space}")
        if weights[:2] == (self.groups, 1):
            equation = f"n o {space}, o ..., o -> n o {space}"
            return by_equation(op, equation, lambda new: rebuilt(op, group=new.shape[1]))
        return by_equation(op, f"n * {space} -> n * {space}")


@operator("ConvTranspose", _FLOAT_LAYER)
class ConvTranspose(RegularConvolution, ConvolutionByInput):
    """The weights have the shape [inputs, outputs of one group, *kernel]."""

    output_axis = 1

    def spatial_sizes(self, sizes: Shape) -> list[Dim]:
        fixed = self.op.attr("output_shape")
        return list(fixed[-len(sizes) :]) if fixed else super().spatial_sizes(sizes)

    def _positions(self, window: Window, axis: int, size: Dim) -> Dim:
        if window.pads_by_size:  # runtimes disagree on the size that this gives
            return unknown()
        extra = (self.op.attr("output_padding") or (0,) * len(window.kernel))[axis]
        return sized(
            (size - 1) * window.strides[axis] + extra + window.extent(axis) - sum(window.padding(axis))
        )


def _taps(x: Array, w: Array, window: dict[str, Any]) -> Taps:
    taps = Taps(x.shape, **{"kernel_shape": w.shape[2:], **window})
    require(taps.kernel == w.shape[2:], "kernel_shape does not fit the weights")
    return taps


def _by_tap(w: Array, group: int) -> Array:
    """[groups * a, b, *kernel] -> [taps, groups, a, b]."""
    matrices = w.reshape(group, len(w) // group, w.shape[1], math.prod(w.shape[2:]))
    return np.ascontiguousarray(np.moveaxis(matrices, -1, 0))


def _mixed(matrices: Array, x: Array) -> Any:
    """[groups, outputs, inputs] and [n, groups * inputs, *image] -> [n, groups * outputs, *image]."""
    groups, outputs, inputs = matrices.shape
    columns = x.reshape(len(x), groups, inputs, math.prod(x.shape[2:]))
    y = matrices * columns if inputs == 1 else matrices @ np.ascontiguousarray(columns)
    return y.reshape(len(x), groups * outputs, *x.shape[2:])


def _biases(b: Array | None, shape: tuple[int, ...], dtype: Any) -> Array:
    return np.full(shape, 0 if b is None else b.reshape(shape[1], *[1] * (len(shape) - 2)), dtype)


@kernel("Conv", data=ALL)
def conv(x: Array, w: Array, b: Array | None = None, *, group: int = 1, **window: Any) -> Deferred:
    taps = _taps(x, w, window)
    require(x.shape[1] == w.shape[1] * group, "the weights do not fit the channels")
    shape = len(x), len(w), *taps.positions()

    def compute() -> Array:
        image = taps.padded(in_floats(x))
        y = _biases(b, shape, image.dtype)
        for matrices, view in zip(_by_tap(in_floats(w), group), taps.views(image, shape[2:]), strict=True):
            y += _mixed(matrices, view)
        return y

    return eager(shape, common_type(x, w), compute, taps.work(math.prod(shape) * w.shape[1]))


@kernel("ConvInteger")
def conv_integer(x: Array, w: Array, x_zero: Any = None, w_zero: Any = None, **attributes: Any) -> Deferred:
    """The sums are exact in float64."""
    w_zero = 0 if w_zero is None else w_zero.reshape(-1, *[1] * (w.ndim - 1))
    plan = conv(
        x.astype(float) - (0 if x_zero is None else x_zero.item()), w.astype(float) - w_zero, **attributes
    )
    return as_int32(plan)


@kernel("ConvTranspose", data=ALL)
def conv_transpose(
    x: Array,
    w: Array,
    b: Array | None = None,
    *,
    group: int = 1,
    output_padding: tuple[int, ...] = (),
    output_shape: tuple[int, ...] = (),
    **window: Any,
) -> Deferred:
    """Each tap adds to the elements that it would read in a convolution. The pads are then cut off."""
    taps, extras = _taps(x, w, window), output_padding or (0,) * (x.ndim - 2)
    require(x.shape[1] == len(w) and all(x.shape[2:]) and min(extras) >= 0, "the operands do not fit")
    axes = zip(x.shape[2:], taps.strides, taps.extents, extras, strict=True)
    full = [(size - 1) * stride + extent + extra for size, stride, extent, extra in axes]
    if output_shape or "SAME" in taps.auto_pad:
        wanted = output_shape[-len(full) :] or np.multiply(x.shape[2:], taps.strides).tolist()
        totals = [have - want for have, want in zip(full, wanted, strict=True)]
        supported(min(totals) >= 0 and not any(extras), "runtimes disagree on its automatic pads")
        taps.pads = list(map(taps.halves, totals))
    kept = [slice(before, size - after) for size, (before, after) in zip(full, taps.pads, strict=True)]
    shape = len(x), w.shape[1] * group, *(cut.stop - cut.start for cut in kept)
    require(min(shape[2:]) > 0, "the pads leave nothing")

    def compute() -> Array:
        image = np.ascontiguousarray(in_floats(x))
        y = _biases(b, (*shape[:2], *full), image.dtype)
        for matrices, view in zip(_by_tap(in_floats(w), group), taps.views(y, x.shape[2:]), strict=True):
            view += _mixed(matrices.swapaxes(1, 2), image)
        return y[(slice(None), slice(None), *kept)]

    taps.image = (*shape[:2], *full)  # what is allocated
    return eager(shape, common_type(x, w), compute, taps.work(x.size * w.shape[1]))
