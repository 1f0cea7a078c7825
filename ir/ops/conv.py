"""The convolutions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..dims.expressions import MAX_SIZE, Dim, product, unknown
from ..graph.raw_builder import RawBuilder
from ..graph.value import ABSENT, Value
from ..types.dtypes import Array
from ..types.value_types import Shape, TensorType, static
from .base.axis_map import AxisMap, by_equation, rebuilt
from .base.construction import narrowed, rank_of, reversed_along, size_of, widened
from .base.conversion import Earlier
from .base.facts import Inferred, RankError, known_shape, sized, unify, unknowns
from .base.faults import channel_faults, shapes_differ
from .base.kernels import ALL, Deferred, as_int32, common_type, eager, in_floats
from .base.marks import decomposition, lowers_from
from .base.operator import kernel, operator
from .base.positive import is_positive
from .base.refusal import known, require, supported
from .base.taps import Taps
from .base.traits import Trait
from .linear import Layer
from .reshape import reshaped_to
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

    @property
    def is_irregular(self) -> bool:
        crops = min(self.op.attr("pads") or [0]) < 0
        return crops or "output_shape" in self.op.attributes or super().is_irregular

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

    @property
    def output_padding(self) -> tuple[int, ...]:
        return tuple(self.op.attr("output_padding") or (0,) * len(self.window.kernel))

    def implied(self) -> dict[str, Any]:
        found = super().implied() | {"output_padding": self.output_padding or None}
        return found | {"pads": self.resolved_pads(self.window)} if self.op.attr("output_shape") else found

    def resolved_pads(self, window: Window) -> tuple[int, ...] | None:
        """What is cut off to reach the `output_shape`, or the image's dimensions times the strides."""
        image, totals = (self.x.shape or ())[2:], []
        fixed = (self.op.attr("output_shape") or ())[-len(image) :]
        for axis, (size, stride, extra) in enumerate(
            zip(image, window.strides, self.output_padding, strict=False)
        ):
            totals.append(
                (size - 1) * stride + extra + window.extent(axis) - (fixed[axis] if fixed else size * stride)
            )
        numbers = static(tuple(totals))
        return window.halves(list(numbers)) if numbers and min(numbers) >= 0 else None

    def spatial_sizes(self, sizes: Shape) -> list[Dim]:
        fixed = self.op.attr("output_shape")
        if not fixed:
            return super().spatial_sizes(sizes)
        return [size if size >= 0 else unknown() for size in fixed[-len(sizes) :]]

    def _positions(self, window: Window, axis: int, size: Dim) -> Dim:
        if window.pads_by_size:  # runtimes disagree on the size that this gives
            return unknown()
        full = (size - 1) * window.strides[axis] + self.output_padding[axis] + window.extent(axis)
        return sized(full - sum(window.padding(axis)))

    @property
    def explicit_window(self) -> Window:
        """Raises a `Refusal` if the op does not state its pads, since runtimes disagree on automatic ones."""
        is_stated = not self.window.pads_by_size and not self.op.attr("output_shape")
        require(is_stated, "runtimes disagree on its automatic pads")
        return known(self.plain_window, "its window")

    @lowers_from(11)
    def with_stated_pads(self, form: Earlier) -> None:
        """The automatic ones changed sides."""
        require(not self.window.pads_by_size and not form.literal("output_shape"), "with automatic pads")

    def grouped_weight(self, build: RawBuilder) -> Value:
        """The weights in the shape [groups, outputs, inputs, *kernel]."""
        inputs, outputs, *taps = known(static(self.weight.shape), "the shape of its weights")
        require(inputs and outputs, "it has no channels")
        grouped = build.op("Reshape", self.weight, shape=[self.groups, inputs // self.groups, outputs, *taps])
        return build.op("Transpose", grouped, perm=[0, 2, 1, *range(3, len(taps) + 3)])

    @decomposition(needs="Conv")
    def transposed_conv_as_conv(self, build: RawBuilder) -> Value:
        """ConvTranspose(x, w) -> Conv(x with zeros between its elements, w reversed).

        A weight that may not be finite must meet no such zero, so each of its taps gets a Conv of its own.
        """
        window, x, count = self.explicit_window, self.x, len(self.window.kernel)
        weight = self.grouped_weight(build)
        weight = build.op("Reshape", weight, shape=[-1, *known_shape(weight)[2:]])
        if (constant := self.weight.tensor) is None or not constant.is_finite():
            return self._sum_of_taps(build, weight, window)
        pads = [0] * 2 * count
        for axis, stride in enumerate(window.strides):
            weight, x = reversed_along(build, weight, axis + 2), _spread(build, x, axis + 2, stride)
            before, after = (window.extent(axis) - 1 - amount for amount in window.padding(axis))
            after += self.output_padding[axis] - (stride - 1)
            if min(before, after) < 0:
                ends = [after if after < 0 else MAX_SIZE]
                x = build.op("Slice", x, starts=[max(-before, 0)], ends=ends, axes=[axis + 2])
            pads[axis::count] = max(before, 0), max(after, 0)
        form = {"kernel_shape": window.kernel, "dilations": window.dilations, "pads": pads}
        return build.op("Conv", x, weight, self.op.operand(2), group=self.groups, name=self.op.name, **form)

    def _sum_of_taps(self, build: RawBuilder, weight: Value, window: Window) -> Value:
        axes, terms = [2 + axis for axis in range(len(window.kernel))], []
        x, weight = widened(build, self.x), widened(build, weight)
        # A Conv refuses an empty image, so it pads an axis that may be empty by one element.
        extra = [int(not is_positive(size)) for size in known_shape(self.x)[2:]]
        form = {"kernel_shape": [1] * len(axes), "pads": [0] * len(axes) + extra if any(extra) else None}
        for tap in np.ndindex(window.kernel):
            own = build.op("Slice", weight, starts=list(tap), ends=[at + 1 for at in tap], axes=axes)
            y = build.op("Conv", x, own, group=self.groups, **form)
            if any(extra):
                limits = [-count or MAX_SIZE for count in extra]
                y = build.op("Slice", y, starts=[0] * len(axes), ends=limits, axes=axes)
            for axis, stride in zip(axes, window.strides, strict=True):
                y = _spread(build, y, axis, stride)
            before = np.multiply(tap, window.dilations)
            after = np.subtract(window.kernel, 1) * window.dilations - before + self.output_padding
            terms.append(build.op("Pad", y, pads=[0, 0, *before.tolist(), 0, 0, *after.tolist()]))
        starts, ends = window.pads[: len(axes)], np.add(window.pads[len(axes) :], window.strides) - 1
        y = build.op("Sum", *terms)
        y = build.op("Slice", y, starts=starts, ends=[-end or MAX_SIZE for end in ends.tolist()], axes=axes)
        if self.bias is not ABSENT:
            bias = build.op("Reshape", widened(build, self.bias), shape=[-1, *[1] * len(axes)])
            y = build.op("Add", y, bias)
        return narrowed(build, y, self.op.result)


def _spread(build: RawBuilder, x: Value, axis: int, stride: int) -> Value:
    """x with `stride - 1` zeros after each element of an axis."""
    if stride == 1:
        return x
    rank = rank_of(x)
    sizes = [size_of(build, x, [k]) for k in range(rank)]
    sizes[axis] = build.op("Mul", sizes[axis], stride)
    pads = [(stride - 1) * (k == rank + axis + 2) for k in range(2 * rank + 2)]
    return reshaped_to(build, build.op("Pad", build.op("Unsqueeze", x, axes=[axis + 1]), pads=pads), *sizes)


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
