"""How large the elements of a tensor are, and whether float16 holds them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....ir.tensors.tensor import Tensor

LARGEST, SMALLEST = 65504.0, 2.0**-14
# A tensor without bounds may have elements that are 256 times its scale.
LARGE_SCALE = LARGEST / 256
# Other inputs may give larger values than the measured ones did.
_HEADROOM = 4
# A constant of this size may be a mask, and float16 would round away what is added to it. Test data may
# well mask nothing, so no measurement outweighs it.
_MASK = 8192


class Range(NamedTuple):
    """Guaranteed bounds, and an estimate for where they are too loose. The default describes an activation.

    After a few layers the bounds always exceed float16. The estimate therefore assumes that inputs are of
    order 1, and tracks how constants and powers scale them.
    """

    low: float = -math.inf
    high: float = math.inf
    # The order of magnitude.
    scale: float = 1.0
    # It grows with this power of the activations: 0 for a constant, 2 for a variance, infinity for Exp.
    power: float = 1.0
    # It comes from integers such as positions, which float16 tells apart only up to 2,048.
    counts: bool = False

    @property
    def bound(self) -> float:
        return max(-self.low, self.high)

    @property
    def least(self) -> float:
        """No element is nearer to zero than this."""
        return max(self.low, -self.high, 0.0)

    @property
    def is_linear(self) -> bool:
        return 0 <= self.power <= 1

    @property
    def fits(self) -> bool:
        if self.counts or 0 < self.scale < SMALLEST or self.scale >= _MASK:
            return False
        return self.bound <= LARGEST or (self.is_linear and self.scale <= LARGE_SCALE)

    def within(self, low: float, high: float) -> Range:
        """The estimate with these bounds, which also limit its scale. NaN is no bound."""
        low, high = -math.inf if math.isnan(low) else low, math.inf if math.isnan(high) else high
        scale = math.inf if math.isnan(self.scale) else self.scale
        return self._replace(low=low, high=high, scale=min(scale, max(-low, high, 0.0)))

    def unbounded(self) -> Range:
        return self.within(-math.inf, math.inf)

    def measured(self, low: float, high: float) -> Range:
        """The range of a tensor whose elements were seen to lie between two numbers."""
        size = max(-low, high)
        if size <= 0 or (self.scale >= _MASK and size < self.scale / _HEADROOM):
            return self
        low, high = max(min(low * _HEADROOM, 0), self.low), min(max(high * _HEADROOM, 0), self.high)
        return self._replace(low=low, high=high, scale=size)

    def sampled(self, size: float) -> Range:
        """The range of a tensor that reached this size on generated inputs, which prove no bound."""
        scale = size / _HEADROOM
        return self._replace(scale=size if 0 < size < SMALLEST else max(self.scale, min(scale, self.bound)))


def joined(ranges: Sequence[Range]) -> Range:
    """The range of a tensor that has elements of each."""
    if not ranges:
        return Range()
    powers = [part.power for part in ranges]
    return Range(
        min(part.low for part in ranges),
        max(part.high for part in ranges),
        max(part.scale for part in ranges),
        min(powers) if min(powers) < 0 and max(powers) <= 1 else max(powers),
        any(part.counts for part in ranges),
    )


class Summary(NamedTuple):
    """A summary of a constant: its range, its smallest nonzero magnitude, and its root mean square."""

    range: Range
    smallest: float
    rms: float

    @staticmethod
    def of(tensor: Tensor) -> Summary:
        """Reads a float32 tensor once, in pieces. An infinity is a bound, but has no part in the scale."""
        low, high, scale, smallest, squares = math.inf, -math.inf, 0.0, math.inf, 0.0
        for chunk in tensor.chunks():
            part = np.frombuffer(chunk, np.float32)
            low, high = min(low, float(np.fmin.reduce(part))), max(high, float(np.fmax.reduce(part)))
            sizes = np.abs(part)
            if not np.isfinite(sizes.max()):
                sizes = sizes[np.isfinite(sizes)]
            largest, least = float(sizes.max(initial=0)), float(sizes.min(initial=math.inf))
            smallest = min(smallest, least or float(sizes.min(initial=math.inf, where=sizes > 0)))
            if largest:
                sizes /= np.float32(largest)
                scale, squares = max(scale, largest), squares + float(np.square(sizes).sum()) * largest**2
        if low > high:
            low = high = 0.0
        return Summary(Range(low, high, scale, 0), smallest, math.sqrt(squares / max(tensor.size, 1)))
