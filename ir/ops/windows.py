"""Which elements a convolution or pool reads for each position of its result."""

from __future__ import annotations

from typing import Any

import attrs

from ..graph.op import Op
from ..types.value_types import static


@attrs.frozen
class SlidingWindow:
    """Along each spatial axis, tap t of position p reads element `p * stride + t * dilation - pad`."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    # All amounts before, then all after. Where they depend on the image's size, the `auto_pad` mode.
    pads: tuple[int, ...] | str

    @staticmethod
    def point(count: int) -> SlidingWindow:
        """The window over so many axes that reads each element in its own place."""
        return SlidingWindow((1,) * count, (1,) * count, (1,) * count, (0, 0) * count)

    @staticmethod
    def of(op: Op) -> SlidingWindow | None:
        """The window of a Conv or a pool, if it is well formed and has no `ceil_mode`."""
        stated, weight, image = op.attr("kernel_shape"), op.operand(1).shape, op.operands[0].shape
        kernel = stated if weight is None else static(weight[2:])
        if not kernel or stated not in (None, kernel) or image is None or op.attr("ceil_mode", 0):
            return None
        count, mode = len(kernel), op.attr("auto_pad", "NOTSET")
        strides, dilations = (op.attr(name, (1,) * count) for name in ("strides", "dilations"))
        pads = op.attr("pads", (0, 0) * count)
        if (len(image) - 2, len(strides), len(dilations), len(pads)) != (count, count, count, 2 * count):
            return None
        if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0 or (mode != "NOTSET" and any(pads)):
            return None
        if mode in ("NOTSET", "VALID"):
            return SlidingWindow(kernel, strides, dilations, pads)
        totals = []
        for size, taps, stride, dilation in zip(image[2:], kernel, strides, dilations, strict=True):
            last = (size - 1) % stride if isinstance(size, int) else 0
            # Runtimes disagree on automatic padding that is dilated or negative.
            if (stride > 1 and not isinstance(size, int)) or dilation != 1 or taps - 1 < last:
                return SlidingWindow(kernel, strides, dilations, mode)
            totals.append(taps - 1 - last)
        less, more = tuple(n // 2 for n in totals), tuple(n - n // 2 for n in totals)
        return SlidingWindow(kernel, strides, dilations, less + more if mode == "SAME_UPPER" else more + less)

    @property
    def is_pointwise(self) -> bool:
        return not self.pads_input and all(n == 1 for n in self.kernel + self.strides)

    @property
    def pads_input(self) -> bool:
        """Whether a tap may lie outside the image."""
        return any(self.pads)

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes of an op with this window."""
        mode, pads = (self.pads, None) if isinstance(self.pads, str) else (None, self.pads)
        steps = {"strides": self.strides, "dilations": self.dilations}
        return {"kernel_shape": self.kernel, "pads": pads, "auto_pad": mode, **steps}

    def after(self, first: SlidingWindow) -> SlidingWindow | None:
        """The single window that is equivalent to both, if the first only pads."""
        if first.is_pointwise:
            return self
        if isinstance(self.pads, str) or isinstance(first.pads, str) or len(self.pads) != len(first.pads):
            return None
        if any(n != 1 for n in first.kernel + first.strides):
            return None
        return attrs.evolve(self, pads=tuple(a + b for a, b in zip(self.pads, first.pads, strict=True)))

    def places_of(self, other: SlidingWindow) -> list[list[int]] | None:
        """For each axis, the taps of this window that match those of the other, if every tap has a match."""
        if self == other:
            return [list(range(taps)) for taps in self.kernel]
        if isinstance(self.pads, str) or isinstance(other.pads, str) or self.strides != other.strides:
            return None
        places = []
        for axis, taps in enumerate(other.kernel):
            own = range(-self.pads[axis], self.kernel[axis] * self.dilations[axis] - self.pads[axis])
            own = own[:: self.dilations[axis]]
            offsets = [tap * other.dilations[axis] - other.pads[axis] for tap in range(taps)]
            if not all(offset in own for offset in offsets):
                return None
            places.append(list(map(own.index, offsets)))
        return places
