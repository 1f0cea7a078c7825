"""What a Slice takes from each axis."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..dims.expressions import INT64_MAX, MAX_SIZE, Dim, at_least, ceildiv, maximum, minimum
from ..graph.op import Op
from ..graph.raw_builder import RawBuilder
from ..graph.value import Value
from ..types.value_types import static
from .base.axes import normal_axes
from .base.positive import is_positive, vanishes_with


class AxisSlice(NamedTuple):
    """The start, end and step of one axis, as the op gives them."""

    start: Dim
    end: Dim
    step: int

    def span(self, size: Dim) -> tuple[Dim, Dim] | None:
        """The first index and the number of elements, if they are known.

        The first index of an empty span may lie outside the axis.
        """
        if self.step < 0:
            return self._backward(size)
        start, end = _position(self.start, size), _position(self.end, size)
        if start is None or end is None:
            return None
        start, end = maximum(start, 0), minimum(end, size)
        return start, ceildiv(size if end - start == size else maximum(end - start, 0), self.step)

    def _backward(self, size: Dim) -> tuple[Dim, Dim] | None:
        start, end, step = self
        # onnxruntime takes the largest integer for "as far as it goes", against the specification.
        if not isinstance(start, int) or not isinstance(end, int) or end in (MAX_SIZE, INT64_MAX):
            return None
        if isinstance(size, int):
            first = min(max(start + size if start < 0 else start, 0), size - 1)
            stop = min(max(end + size if end < 0 else end, -1), size - 1)
            return first, len(range(first, stop, step))
        if (start == -1 or start >= MAX_SIZE) and end < -MAX_SIZE:
            return size - 1, ceildiv(size, -step)
        return None


class Run(NamedTuple):
    """Consecutive elements of one axis."""

    axis: int
    first: Dim
    length: Dim


def _position(index: Dim, size: Dim) -> Dim | None:
    """The index counted from the front, where its sign is known."""
    if isinstance(index, int) and abs(index) >= MAX_SIZE:
        huge_axis = isinstance(size, int) and size > MAX_SIZE
        if not huge_axis:
            return size if index > 0 else 0
    if at_least(index, 0):
        return index
    # -n counts from the end unless n is 0, which makes no difference if the axis is then empty.
    is_from_back = is_positive(-index) or (at_least(0, index) and vanishes_with(size, -index))
    return index + size if is_from_back else None


class Slice(NamedTuple):
    """A Slice of any opset. A part that is not known, or that does not fit the others, is None."""

    x: Value
    # The axes that the op names, counted from the front.
    axes: tuple[int, ...] | None
    # The window of each of them. The steps must be constant for it.
    windows: dict[int, AxisSlice] | None

    @staticmethod
    def of(op: Op) -> Slice:
        x, starts, ends = op.operand(0), op.dims("starts"), op.dims("ends")
        implied = None if starts is None else range(len(starts))
        axes = normal_axes(op.ints("axes") if op.has("axes") else implied, x.rank)
        if starts is None or ends is None or axes is None:
            return Slice(x, axes, None)
        steps = op.ints("steps") if op.has("steps") else (1,) * len(axes)
        if steps is None or 0 in steps or not len(starts) == len(ends) == len(axes) == len(steps):
            return Slice(x, axes, None)
        return Slice(x, axes, dict(zip(axes, map(AxisSlice, starts, ends, steps), strict=True)))

    @property
    def constant_windows(self) -> dict[int, AxisSlice] | None:
        """The windows, if there are any and all their bounds are numbers."""
        cut = self.windows
        return cut if cut and all(static(window) is not None for window in cut.values()) else None

    @property
    def run(self) -> Run | None:
        """What the op takes, if that is one unbroken run of one axis and the whole of the others."""
        cut, shape = self.windows, self.x.shape
        if cut is None or shape is None or any(window.step != 1 for window in cut.values()):
            return None
        spans = {axis: window.span(shape[axis]) for axis, window in cut.items()}
        partial = [(axis, span) for axis, span in spans.items() if span != (0, shape[axis])]
        return Run(partial[0][0], *partial[0][1]) if len(partial) == 1 and partial[0][1] is not None else None


def sliced(build: RawBuilder, x: Value, windows: Mapping[int, AxisSlice]) -> Value:
    starts, ends, steps = zip(*windows.values(), strict=True)
    given = None if set(steps) == {1} else steps
    return build.op("Slice", x, starts=starts, ends=ends, axes=list(windows), steps=given)
