"""Slice: a window of each of some axes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..dims.expressions import INT64_MAX, MAX_SIZE, Dim, at_least, ceildiv, maximum, minimum, unknown
from ..graph.raw_builder import RawBuilder
from ..graph.value import Value
from ..tensors import pieces
from ..types.dtypes import Array, DType
from ..types.value_types import static
from .base.axes import normal_axes
from .base.axis_map import AxisMap, every_axis, mapped, rebuilt
from .base.construction import static_size
from .base.conversion import Earlier, loose_constant
from .base.facts import Inferred, ShapeError, argument, as_array, check_axes, element_count, elements, moved
from .base.history import NEGATIVE_SINCE
from .base.kernels import Deferred, distinct_axes, ints
from .base.marks import decomposition, lowers_from
from .base.movement import SELECTION, moves, stepping, view_of
from .base.operator import Operator, operator
from .base.positive import is_positive, vanishes_with
from .base.refusal import known, require
from .base.traits import Trait

_UNBOUNDED = (2**31 - 1, 2**63 - 1)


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


@operator("Slice", SELECTION | Trait.READS_PART)
class Slice(Operator):
    """A part that is not known, or that does not fit the others, is None."""

    @property
    def axes(self) -> tuple[int, ...] | None:
        """The axes that the op names, counted from the front."""
        if self.op.has("axes"):
            return normal_axes(self.op.ints("axes"), self.x.rank)
        starts = self.op.dims("starts")
        return None if starts is None else normal_axes(range(len(starts)), self.x.rank)

    @property
    def windows(self) -> dict[int, AxisSlice] | None:
        """The window of each of those axes. The steps must be constant for it."""
        op, axes = self.op, self.axes
        starts, ends = op.dims("starts"), op.dims("ends")
        if starts is None or ends is None or axes is None:
            return None
        steps = op.ints("steps") if op.has("steps") else (1,) * len(axes)
        if steps is None or 0 in steps or not len(starts) == len(ends) == len(axes) == len(steps):
            return None
        return dict(zip(axes, map(AxisSlice, starts, ends, steps), strict=True))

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

    @lowers_from(NEGATIVE_SINCE)
    def axes_from_front(self, form: Earlier) -> None:
        if len(form.operands) > 3 and min(self.op.ints("axes") or [0]) < 0:
            form.operands[3] = loose_constant(
                np.array(known(self.axes, "its rank"), form.operands[3].dtype.numpy)
            )

    @decomposition(exact=True, needs="Gather")
    def slice_as_gather(self, build: RawBuilder) -> Value:
        """Slice(x) -> a Gather along each axis, where the bounds and the dimensions are static."""
        y = self.x
        for axis, window in known(self.constant_windows, "its window").items():
            span = window.span(known(static_size(self.x, axis), "its shape"))
            first, count = known(static(span), "its window")
            y = build.op(
                "Gather", y, build.constant(first + window.step * np.arange(count), DType.INT64), axis=axis
            )
        return y

    def implied(self) -> dict[str, Any]:
        count = len(self.op.dims("starts") or ())
        defaults = {"axes": tuple(range(count)), "steps": (1,) * count}
        return {name: value for name, value in defaults.items() if count and not self.op.has(name)}

    def infer(self) -> Inferred:
        op, x = self.op, self.op.operands[0]
        for name in ("starts", "ends"):
            argument(op, name)
        if x.shape is None or (cut := self.windows) is None:
            check_axes(op.ints("axes"), x.rank)
            given = map(op.dims, ("starts", "ends", "axes", "steps"))
            if len({len(items) for items in given if items}) > 1 or 0 in (op.ints("steps") or ()):
                raise ShapeError("a step is 0, or the bounds differ in length")
            axes = self.axes or every_axis(x)
            return moved(x, x.shape and [unknown() if k in axes else size for k, size in enumerate(x.shape)])
        shape, index = list(x.shape), {}
        for axis, window in cut.items():
            first, shape[axis] = window.span(x.shape[axis]) or (unknown(), unknown())
            if isinstance(first, int) and (count := element_count([shape[axis]])) is not None:
                index[axis] = [first + window.step * position for position in range(count)]
        if len(index) < len(cut) or (items := elements(x)) is None:
            return moved(x, shape)
        array = as_array(x, items)
        for axis, positions in index.items():
            array = array.take(np.array(positions, np.int64), axis)
        return moved(x, shape, list(array.flat))

    def axis_map(self) -> AxisMap | None:
        """b * d -> b * d"""
        op, labels, axes = self.op, every_axis(self.op.result), self.axes
        if not axes:
            return None
        return mapped(op, [labels], [labels], axes, lambda new: rebuilt(op, axes=new.positions(axes)))


def sliced(build: RawBuilder, x: Value, windows: Mapping[int, AxisSlice]) -> Value:
    starts, ends, steps = zip(*windows.values(), strict=True)
    given = None if set(steps) == {1} else steps
    return build.op("Slice", x, starts=starts, ends=ends, axes=list(windows), steps=given)


@moves("Slice")
def slice_of(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Deferred:
    count = len(ints(starts))
    index: list[Any] = [slice(None)] * x.ndim
    axes = distinct_axes(list(range(count)) if axes is None else axes, x.ndim)
    steps = [1] * count if steps is None else ints(steps)
    for axis, start, end, step in zip(axes, ints(starts), ints(ends), steps, strict=True):
        if step < 0:
            # onnxruntime reads the largest integer as "to the end", whichever way the slice goes.
            require(end not in _UNBOUNDED, "runtimes disagree on a backward slice to the largest integer")
            start = max(start, -x.shape[axis])
        index[axis] = slice(start, end, step)
    kept = {axis: range(x.shape[axis])[index[axis]] for axis in axes}
    maps = {axis: stepping(span.start, span.step) for axis, span in kept.items()}
    return view_of(x[(*index, ...)], pieces.remapped(maps))
