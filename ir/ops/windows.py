"""Which elements a convolution or pool reads for each position of its result."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..dims.expressions import Dim, at_least, ceildiv, floordiv, maximum, unknown
from ..graph.op import Op
from ..types.value_types import Shape, static
from .base.facts import ShapeError
from .base.operator import Operator

WINDOW_ATTRIBUTES = ("auto_pad", "kernel_shape", "pads", "strides", "dilations")


class Window(NamedTuple):
    """Along each spatial axis, tap t of position p reads element `p * stride + t * dilation - pad`."""

    # It is empty if it is not known.
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    # All amounts before, then all after.
    pads: tuple[int, ...]
    auto_pad: str = "NOTSET"
    ceil_mode: bool = False

    @staticmethod
    def of(op: Op, weights: Shape | None = None) -> Window:
        """The window that an op states, with the defaults filled in. It may be malformed."""
        kernel = op.attr("kernel_shape") or (weights[2:] if weights else ())
        ones = (1,) * len(kernel)
        return Window(
            static(kernel) or (),
            op.attr("strides") or ones,
            op.attr("dilations") or ones,
            op.attr("pads") or (0, 0) * len(kernel),
            op.attr("auto_pad") or "NOTSET",
            bool(op.attr("ceil_mode")),
        )

    @staticmethod
    def point(count: int) -> Window:
        """The window over so many axes that reads each element in its own place."""
        return Window((1,) * count, (1,) * count, (1,) * count, (0, 0) * count)

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes of an op with this plain window."""
        mode, pads = (self.auto_pad, None) if self.pads_by_size else (None, self.pads)
        steps = {"strides": self.strides, "dilations": self.dilations}
        return {"kernel_shape": self.kernel, "pads": pads, "auto_pad": mode, **steps}

    @property
    def pads_by_size(self) -> bool:
        """Whether the padding follows from the size of the image, as in the modes SAME_*."""
        return self.auto_pad not in ("NOTSET", "VALID")

    @property
    def padded_axes(self) -> set[int]:
        """The spatial axes, counted from 0, along which a tap may lie in the padding."""
        if self.pads_by_size:
            return {axis for axis, taps in enumerate(self.kernel) if taps != 1}
        return {index % max(len(self.pads) // 2, 1) for index, amount in enumerate(self.pads) if amount}

    @property
    def pads_input(self) -> bool:
        return self.pads_by_size or any(self.pads)

    @property
    def is_pointwise(self) -> bool:
        return not self.pads_input and all(n == 1 for n in self.kernel + self.strides)

    @property
    def is_dilated(self) -> bool:
        return any(dilation != 1 for dilation in self.dilations)

    @property
    def skips_elements(self) -> bool:
        return any(stride > taps for stride, taps in zip(self.strides, self.kernel, strict=False))

    def extent(self, axis: int) -> int:
        """The number of elements from the first tap to the last."""
        return (self.kernel[axis] - 1) * self.dilations[axis] + 1

    def padding(self, axis: int) -> tuple[int, int]:
        """The stated amounts before and after an axis. They do not count beside an `auto_pad`."""
        return (self.pads[axis], self.pads[axis + len(self.kernel)]) if self.auto_pad == "NOTSET" else (0, 0)

    def halves(self, totals: list[int]) -> tuple[int, ...]:
        """The pads that share out these amounts, with the odd element where `auto_pad` puts it."""
        less, more = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
        return less + more if self.auto_pad == "SAME_UPPER" else more + less

    def after(self, first: Window) -> Window | None:
        """The single plain window that is equivalent to both, if the first only pads."""
        if first.is_pointwise:
            return self
        if self.pads_by_size or first.pads_by_size or len(self.pads) != len(first.pads):
            return None
        if any(n != 1 for n in first.kernel + first.strides):
            return None
        return self._replace(pads=tuple(a + b for a, b in zip(self.pads, first.pads, strict=True)))

    def places_of(self, other: Window) -> list[list[int]] | None:
        """For each axis, the taps of this plain window that match the other's, if every tap has a match."""
        if self == other:
            return [list(range(taps)) for taps in self.kernel]
        if self.pads_by_size or other.pads_by_size or self.strides != other.strides:
            return None
        places = []
        for axis in range(len(other.kernel)):
            own, offsets = self._offsets(axis), other._offsets(axis)
            if not all(offset in own for offset in offsets):
                return None
            places.append(list(map(own.index, offsets)))
        return places

    def _offsets(self, axis: int) -> range:
        return range(-self.pads[axis], self.extent(axis) - self.pads[axis], self.dilations[axis])


class Windowed(Operator):
    """An op that slides a window over an image."""

    @property
    def window(self) -> Window:
        return Window.of(self.op)

    @property
    def plain_window(self) -> Window | None:
        """The window if it is well formed and has no `ceil_mode`, with `auto_pad` resolved if possible."""
        window, image = self.window, self.x.shape
        kernel, strides, dilations, pads, mode, ceil_mode = window
        count = len(kernel)
        if not kernel or image is None or ceil_mode:
            return None
        if (len(image) - 2, len(strides), len(dilations), len(pads)) != (count, count, count, 2 * count):
            return None
        if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0 or (mode != "NOTSET" and any(pads)):
            return None
        if not window.pads_by_size:
            return Window(kernel, strides, dilations, pads)
        totals = []
        for size, taps, stride in zip(image[2:], kernel, strides, strict=True):
            last = (size - 1) % stride if isinstance(size, int) else 0
            # Runtimes disagree on automatic padding that is dilated or negative.
            if (stride > 1 and not isinstance(size, int)) or window.is_dilated or taps - 1 < last:
                return window
            totals.append(taps - 1 - last)
        return Window(kernel, strides, dilations, window.halves(totals))

    def implied(self) -> dict[str, Any]:
        window = self.window
        if not window.kernel:
            return {}
        pads = window.pads if window.auto_pad == "NOTSET" else (0, 0) * len(window.kernel)
        if resolved := self.resolved_pads(window) if window.pads_by_size else pads:
            return window.attributes | {"pads": resolved, "auto_pad": "NOTSET"}
        return window.attributes

    def resolved_pads(self, window: Window) -> tuple[int, ...] | None:
        """The amounts that SAME_UPPER or SAME_LOWER stands for by the specification."""
        totals = []
        for axis, (size, stride) in enumerate(zip((self.x.shape or ())[2:], window.strides, strict=False)):
            if stride > 1 and not isinstance(size, int):
                return None
            totals.append(
                max(window.extent(axis) - 1 - ((size - 1) % stride if isinstance(size, int) else 0), 0)
            )
        return window.halves(totals) or None

    def spatial_sizes(self, sizes: Shape) -> list[Dim]:
        """The spatial dimensions of the result, for those of the image."""
        window = self.window
        if not window.kernel:
            return [unknown() for _ in sizes]
        if len(window.kernel) != len(sizes):
            raise ShapeError(f"a kernel of {len(window.kernel)} axes does not fit {len(sizes)} spatial axes")
        return [self._positions(window, axis, size) for axis, size in enumerate(sizes)]

    def _positions(self, window: Window, axis: int, size: Dim) -> Dim:
        """How many windows fit along an axis. An empty axis is an error."""
        stride, (before, after) = window.strides[axis], window.padding(axis)
        slack = before + after - window.extent(axis)
        if window.pads_by_size:
            return (
                ceildiv(size, stride) if window.dilations[axis] == 1 and not window.ceil_mode else unknown()
            )
        if stride == 1 and not isinstance(size, int):
            return size + (slack + 1)
        room, least_room = size + slack, 1 + slack
        if isinstance(room, int) and room < 0:
            if self.op.kind == "Conv":
                raise ShapeError("the kernel is larger than the padded input")
            return unknown()
        if self.op.kind.endswith("Pool") and stride > 1 and not at_least(room, 0):
            # onnxruntime pools a window that does not quite fit, as its division rounds toward zero.
            if least_room <= -stride:
                return unknown()
            room = maximum(room, 0)
        if not window.ceil_mode or stride == 1:
            return floordiv(room, stride) + 1
        # A last window that starts in the padding does not count, although onnx counts it below opset 22.
        steps, end = ceildiv(room, stride), size + before
        if not isinstance(steps, int) or not isinstance(end, int):
            return unknown()
        return steps + 1 if steps * stride < end else steps
