"""The pools: each reduces a window, or the whole, of each channel of an image."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..dims.expressions import at_least
from ..graph.raw_builder import RawBuilder
from ..graph.value import Value
from ..types.dtypes import Array, DType
from ..types.value_types import Shape, TensorType
from .base.construction import dtype_of, rank_of, static_size
from .base.conversion import Earlier, Editor, Steps
from .base.facts import Inferred, like
from .base.kernels import (
    Deferred,
    eager,
    in_floats,
    is_float,
    widened,
)
from .base.marks import decomposition, lowers_from, raises_to
from .base.operator import kernel, operator
from .base.refusal import Unspecified, known, require, supported
from .base.taps import Taps
from .base.traits import Trait
from .windows import WINDOW_ATTRIBUTES, Window, Windowed

# From this opset on, the specification leaves out a last window that starts behind the image.
_NO_WINDOW_IN_PADDING_SINCE = 22


@operator("AveragePool GlobalAveragePool", Trait.AVERAGES | Trait.ROUNDS_FREELY | Trait.SUMS)
@operator("LpPool GlobalLpPool", Trait.ROUNDS_FREELY)
@operator("MaxPool", Trait.IGNORES_NAN | Trait.WIDENS)
@operator("GlobalMaxPool", Trait.IGNORES_NAN)
class Pool(Windowed):
    traits = Trait.POOLS
    equation = "n c ... -> n c ..."

    @property
    def is_global(self) -> bool:
        return "Global" in self.op.op_type

    @property
    def caps_infinity(self) -> bool:
        """A window without a number gives the lowest finite float."""
        return "Max" in self.op.op_type

    @property
    def counts_padding(self) -> bool:
        """Whether an average counts the padding, as zeros."""
        return bool(self.op.attr("count_include_pad"))

    @property
    def keeps_constants(self) -> bool:
        """Whether the average of a tensor that is filled with one number is that same number.

        It is not if a window counts padding, or may contain only padding.
        """
        window = self.window
        if not window.padded_axes and not window.ceil_mode:
            return not self.counts_padding or self._fits(window)
        if self.counts_padding or window.is_dilated:
            return False
        return not window.ceil_mode or not (window.padded_axes or window.skips_elements)

    @property
    def is_irregular(self) -> bool:
        window = self.window
        return window.ceil_mode or (window.auto_pad != "NOTSET" and any(window.pads)) or super().is_irregular

    @property
    def is_miscounted(self) -> bool:
        """onnxruntime leaves out a last window in the padding, and the dilation when it pads by itself."""
        window, image, result = self.window, self.x.shape, self.op.result.shape
        if window.pads_by_size and window.is_dilated:
            return image is not None
        if self.op.version >= _NO_WINDOW_IN_PADDING_SINCE or not window.ceil_mode or not image or not result:
            return False
        return any(
            isinstance(size, int)
            and isinstance(count, int)
            and (count - 1) * stride + window.extent(axis) < size + sum(window.padding(axis))
            for axis, (size, count, stride) in enumerate(
                zip(image[2:], result[2:], window.strides, strict=False)
            )
        )

    def _fits(self, window: Window) -> bool:
        """With a stride, onnxruntime also pools an image that is smaller than the window, as if padded."""
        if self.x.shape is None or len(sizes := self.x.shape[2:]) != len(window.kernel):
            return False
        axes = zip(sizes, window.kernel, window.strides, strict=False)
        return all(stride == 1 or at_least(size, taps) for size, taps, stride in axes)

    def result_shape(self, image: Shape) -> Shape:
        return *image[:2], *([1] * len(image[2:]) if self.is_global else self.spatial_sizes(image[2:]))

    def infer(self) -> Inferred:
        x = self.op.operands[0]
        shape = x.shape and self.result_shape(x.shape)
        return [like(x, shape), TensorType(DType.INT64, shape)]

    @decomposition(only="GlobalAveragePool GlobalMaxPool")
    def global_pool_as_reduction(self, build: RawBuilder) -> Value:
        """GlobalAveragePool and GlobalMaxPool -> ReduceMean and ReduceMax over the spatial axes."""
        require(rank_of(self.x) > 2, "its operand is not an image")
        kind = "ReduceMax" if self.op.kind == "GlobalMaxPool" else "ReduceMean"
        return build.op(kind, self.x, axes=list(range(2, rank_of(self.x))))

    @decomposition(only="AveragePool", needs="Conv")
    def average_pool_as_conv(self, build: RawBuilder) -> Value:
        """AveragePool(x) -> a depthwise Conv, scaled where a window holds padding that does not count."""
        x, stated = self.x, self.window
        window = known(
            self.plain_window or (Window(*stated[:4]) if stated.auto_pad == "NOTSET" else None), "its window"
        )
        channels, count = known(static_size(x, 1) or None, "the number of its channels"), len(window.kernel)
        require(not window.pads_by_size and min(window.pads) >= 0, "its padding is not known")
        pads, factors, spare = list(window.pads), [], []
        for axis, (taps, stride) in enumerate(zip(window.kernel, window.strides, strict=True)):
            before, after = window.padding(axis)
            size = known(x.shape, "its rank")[axis + 2]
            if not at_least(size + before + after, window.extent(axis)):
                # A pool gives no positions for an image that is one too short, and a Conv fails.
                require(stride == 1, "its window may not fit")
                spare.append(axis + 2)
            if stated.ceil_mode or (before + after and not self.counts_padding):
                size, positions = (known(static_size(v, axis + 2), "its shape") for v in (x, self.op.result))
                places = (
                    np.add.outer(np.arange(positions) * stride, np.arange(taps) * window.dilations[axis])
                    - before
                )
                pads[axis + count] = max(after, int(places.max()) + 1 - size)
                counts = ((places >= 0) & (places < size)).sum(1)
                require(counts.all(), "a window holds only padding")
                require(
                    not self.counts_padding or pads[axis + count] == after,
                    "a window reaches beyond its padding",
                )
                if not self.counts_padding and counts.min() < taps:
                    factors.append((taps / counts).reshape(-1, *[1] * (count - 1 - axis)))
        weight = build.constant(
            np.full((channels, 1, *window.kernel), 1 / math.prod(window.kernel)), dtype_of(x)
        )
        for axis in spare:
            pads[axis - 2 + count] += 1
        y = build.op("Conv", x, weight, group=channels, **window._replace(pads=tuple(pads)).attributes)
        if spare:
            y = build.op("Slice", y, starts=[0] * len(spare), ends=[-1] * len(spare), axes=spare)
        return functools.reduce(
            lambda y, factor: build.op("Mul", y, build.constant(factor, x.dtype)), factors, y
        )

    @raises_to(2, only="GlobalLpPool LpPool")
    def whole_exponent(self, edit: Editor) -> Steps:
        p = edit.literal("p", 2.0)
        require(float(p).is_integer(), "its p is not a whole number")
        yield
        edit.update(p=int(p))

    @lowers_from(_NO_WINDOW_IN_PADDING_SINCE, only="AveragePool LpPool MaxPool")
    def no_window_in_padding(self, form: Earlier) -> None:
        """With ceil_mode, a last window that starts behind the input is now left out."""
        window, shape = self.window, self.x.shape
        form.literal("ceil_mode")  # refuses an attribute that a caller sets
        if not window.ceil_mode or window.pads_by_size:
            return
        for name in WINDOW_ATTRIBUTES:
            form.literal(name)
        rank = len(window.kernel)
        sizes = shape[2:] if shape else (None,) * rank
        for size, width, stride, dilation, low, high in zip(
            sizes,
            window.kernel,
            window.strides,
            window.dilations,
            window.pads,
            window.pads[rank:],
            strict=False,
        ):
            span = (width - 1) * dilation + 1
            overhang = (span - size - low - high) % stride if isinstance(size, int) else stride - 1
            require(high + overhang < span, "that leaves out a last window in the padding")


def _pooled(taps: Taps, padded: Array, counts: tuple[int, ...], combine: np.ufunc, neutral: Any = 0) -> Any:
    """With `ceil_mode`, a last window may hang over the end of the padding."""
    axes = zip(counts, taps.strides, taps.extents, padded.shape[2:], strict=True)
    beyond = [(0, max((count - 1) * stride + extent - size, 0)) for count, stride, extent, size in axes]
    if np.any(beyond):
        padded = np.pad(padded, [(0, 0), (0, 0), *beyond], constant_values=neutral)
    return functools.reduce(combine, taps.views(padded, counts))


def _maximum(taps: Taps, x: Array, counts: tuple[int, ...], storage_order: int = 0) -> Any:
    """The indices are not computed."""
    x = widened(x)
    lowest = -np.inf if is_float(x.dtype) else np.iinfo(x.dtype).min
    y = _pooled(taps, taps.padded(x, lowest), counts, np.maximum, lowest)
    require((y > -np.inf).all(), "runtimes disagree on NaN, and on a window without a finite element")
    return y


def _average(taps: Taps, x: Array, counts: tuple[int, ...], count_include_pad: int = 0) -> Any:
    dtype, x = x.dtype, in_floats(x)
    counted = taps.padded(np.ones((1, 1, *x.shape[2:]), x.dtype), bool(count_include_pad))
    sizes = _pooled(taps, counted, counts, np.add)
    require(sizes.all(), "a window holds only padding")
    y = _pooled(taps, taps.padded(x), counts, np.add) / sizes
    if count_include_pad and (sizes < math.prod(taps.kernel)).any():
        raise Unspecified("runtimes disagree on whether taps beyond the padding count", y.astype(dtype))
    return y


def _norm(taps: Taps, x: Array, counts: tuple[int, ...], p: float = 2) -> Any:
    return _pooled(taps, taps.padded(np.abs(in_floats(x)) ** p), counts, np.add) ** (1 / p)


def _pool_kernel(kind: str, function: Callable[..., Any]) -> None:
    @kernel(kind, data=1)
    def pool(x: Array, *, ceil_mode: int = 0, **attributes: Any) -> Deferred:
        window = {name: attributes.pop(name) for name in WINDOW_ATTRIBUTES if name in attributes}
        taps = Taps(x.shape, **window)
        is_plain = not ceil_mode and np.less_equal(taps.strides, taps.kernel).all()
        supported(is_plain or taps.auto_pad == "NOTSET", "runtimes disagree on its automatic pads")
        shape = *x.shape[:2], *taps.positions(ceil_mode)
        return eager(
            shape, x.dtype, lambda: function(taps, x, shape[2:], **attributes), taps.work(math.prod(shape))
        )


def _global_kernel(kind: str, function: Callable[..., Any]) -> None:
    @kernel(kind, data=1)
    def pool(x: Array, **attributes: Any) -> Deferred:
        require(x.ndim > 2 and all(x.shape[2:]), "its operand is not an image with pixels")
        shape, rows = x.shape[:2] + (1,) * (x.ndim - 2), (*x.shape[:2], math.prod(x.shape[2:]))
        return eager(
            shape, x.dtype, lambda: function(in_floats(x).reshape(rows), **attributes).reshape(shape)
        )


def _global_maximum(rows: Array) -> Any:
    y = rows.max(-1)
    require((y > -np.inf).all(), "runtimes disagree on NaN, and on an image without a finite element")
    return y


_pool_kernel("AveragePool", _average)
_pool_kernel("LpPool", _norm)
_pool_kernel("MaxPool", _maximum)
_global_kernel("GlobalAveragePool", lambda rows: rows.mean(-1))
_global_kernel("GlobalLpPool", lambda rows, p=2: (np.abs(rows) ** p).sum(-1) ** (1 / p))
_global_kernel("GlobalMaxPool", _global_maximum)
