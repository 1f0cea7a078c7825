"""What a Slice takes from each axis."""

from __future__ import annotations

from typing import NamedTuple

from ...ir.arithmetic import at_least, ceildiv, maximum, minimum
from ...ir.core import Op
from ...ir.dims import INT64_MAX, MAX_SIZE, Dim
from ...ir.types import Shape
from .axes import normal_axes


class Window(NamedTuple):
    """The start, end and step of one axis, as the op gives them."""

    start: Dim
    end: Dim
    step: int

    def span(self, size: Dim) -> tuple[Dim, Dim] | None:
        """The first index and the number of elements, if they can be told.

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


def _position(index: Dim, size: Dim) -> Dim | None:
    """The index counted from the front, where its sign is known."""
    if isinstance(index, int) and abs(index) >= MAX_SIZE:
        huge_axis = isinstance(size, int) and size > MAX_SIZE
        if not huge_axis:
            return size if index > 0 else 0
    if at_least(index, 0):
        return index
    return index + size if at_least(-index, 1) else None


def sliced_axes(op: Op, shape: Shape | None) -> tuple[int, ...] | None:
    starts = op.dims("starts")
    if op.has("axes"):
        return normal_axes(op.ints("axes"), None if shape is None else len(shape))
    return None if starts is None or shape is None else normal_axes(range(len(starts)), len(shape))


def windows(op: Op) -> dict[int, Window] | None:
    """The window of each axis that a Slice names, if its axes and steps are constant."""
    starts, ends, axes = op.dims("starts"), op.dims("ends"), sliced_axes(op, op.operands[0].shape)
    if starts is None or ends is None or axes is None:
        return None
    steps = op.ints("steps") if op.has("steps") else (1,) * len(axes)
    if steps is None or 0 in steps or not len(starts) == len(ends) == len(axes) == len(steps):
        return None
    return dict(zip(axes, map(Window, starts, ends, steps), strict=True))
