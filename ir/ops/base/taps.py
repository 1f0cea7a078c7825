"""Sliding a window over arrays one tap at a time, so that no copy grows with the size of the window."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...types.dtypes import Array
from .refusal import require, supported

# In multiplications, what one step in Python costs, and one element of a padded copy.
PYTHON_STEP, _COPY = 4096, 32


class Taps:
    """A window, given by an op's attributes, over an image of this shape."""

    def __init__(
        self,
        image: Sequence[int],
        *,
        kernel_shape: Sequence[int],
        strides: Sequence[int] = (),
        dilations: Sequence[int] = (),
        pads: Sequence[int] = (),
        auto_pad: str = "NOTSET",
    ) -> None:
        rank = len(kernel_shape)
        self.image, self.kernel, self.auto_pad = tuple(image), tuple(kernel_shape), auto_pad or "NOTSET"
        self.strides, self.dilations = strides or (1,) * rank, dilations or (1,) * rank
        pads = pads or (0, 0) * rank
        lengths = {len(image) - 2, len(self.strides), len(self.dilations), len(pads) / 2}
        require(rank and lengths == {rank}, "the window does not fit the rank of the image")
        require(
            min(*kernel_shape, *self.strides, *self.dilations) > 0 <= min(pads), "the window is malformed"
        )
        require(self.auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), "auto_pad is unknown")
        supported(self.auto_pad == "NOTSET" or not any(pads), "it has both pads and auto_pad")
        self.pads = list(zip(pads[:rank], pads[rank:], strict=True))
        self.extents = [
            (taps - 1) * step + 1 for taps, step in zip(kernel_shape, self.dilations, strict=True)
        ]

    def halves(self, total: int) -> tuple[int, int]:
        """Automatic padding, before and after an axis."""
        less, more = total // 2, total - total // 2
        return (less, more) if self.auto_pad == "SAME_UPPER" else (more, less)

    def positions(self, ceil_mode: int = 0) -> tuple[int, ...]:
        """How often the window fits along each axis. This also settles automatic padding."""
        counts = []
        for axis, (size, extent, stride) in enumerate(
            zip(self.image[2:], self.extents, self.strides, strict=True)
        ):
            if "SAME" in self.auto_pad:
                total = extent - 1 - (size - 1) % stride
                supported(
                    total >= -1 and self.dilations[axis] == 1, "runtimes disagree on its automatic pads"
                )
                self.pads[axis] = self.halves(max(total, 0))
            room = size + sum(self.pads[axis]) - extent
            require(size and room >= 0, "the window is larger than the padded image")
            steps = -(-room // stride) if ceil_mode else room // stride
            # A last window that starts behind the image is left out.
            counts.append(steps if ceil_mode and steps * stride >= size + self.pads[axis][0] else steps + 1)
        return tuple(counts)

    def work(self, per_tap: int) -> int:
        padded = [
            size + sum(pads) + step
            for size, pads, step in zip(self.image[2:], self.pads, self.strides, strict=True)
        ]
        return (
            math.prod(self.kernel) * (per_tap + PYTHON_STEP) + math.prod([*self.image[:2], *padded]) * _COPY
        )

    def padded(self, x: Array, fill: Any = 0) -> Array:
        return np.pad(x, [(0, 0), (0, 0), *self.pads], constant_values=fill) if np.any(self.pads) else x

    def views(self, padded: Array, counts: Sequence[int]) -> Iterator[Array]:
        """For each tap in row-major order, the elements that it meets at all positions."""
        for tap in np.ndindex(self.kernel):
            axes = zip(tap, self.dilations, self.strides, counts, strict=True)
            yield padded[
                (slice(None), slice(None), *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes))
            ]
