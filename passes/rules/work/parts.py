"""The part of one axis that is read."""

from __future__ import annotations

from typing import TypeAlias

import attrs
import numpy as np

from ....ir.dims.expressions import INT64_MAX, MAX_SIZE, Dim, product
from ....ir.graph.raw_builder import RawBuilder
from ....ir.graph.value import Value
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.history import SLICE_OPERANDS_SINCE
from ....ir.ops.slice import AxisSlice
from ....ir.types.dtypes import Array, DType
from ....ir.types.value_types import with_axis


@attrs.frozen
class Positions:
    """Positions on a static axis, counted from the front."""

    places: Array = attrs.field(eq=attrs.cmp_using(np.array_equal), hash=False)

    @staticmethod
    def among(places: Array) -> Positions:
        """Each of these once, in order. `np.unique` would import `numpy.ma`, which is slow."""
        ordered = np.sort(places, axis=None)
        is_first = np.ones(len(ordered), bool)
        is_first[1:] = ordered[1:] != ordered[:-1]
        return Positions(ordered[is_first])

    def length(self, size: Dim) -> Dim | None:
        return len(self.places)

    def joined(self, other: Part) -> Part | None:
        """The union of both sets of positions, in order."""
        if not isinstance(other, Positions):
            return None
        if self == other and (self.places[1:] > self.places[:-1]).all():
            return self
        return Positions.among(np.concatenate([self.places, other.places]))

    def locate(self, places: Array) -> Array:
        """Where positions of the whole axis lie within this part, which must be sorted."""
        return self.places.searchsorted(places)

    def within(self, larger: Plain) -> Plain:
        return Positions(larger.locate(self.places))

    def take(self, build: RawBuilder, value: Value, axis: int) -> Value:
        first, last = int(self.places[0]), int(self.places[-1])
        steps = set(np.diff(self.places).tolist()) or {1}
        if len(steps) > 1 or min(steps) < 1 or (steps != {1} and build.opset < SLICE_OPERANDS_SINCE):
            return build.op("Gather", value, build.constant(self.places, DType.INT64), axis=axis)
        step = None if steps == {1} else list(steps)
        return build.op("Slice", value, starts=[first], ends=[last + 1], axes=[axis], steps=step)


@attrs.frozen
class Span:
    """`x[start:end]` on an axis of symbolic size. Both count from the front, or both from the back."""

    start: int
    # 0 stands for the end of the axis.
    end: int

    @staticmethod
    def of(window: AxisSlice) -> Span | None:
        """The window must be constant."""
        start, end, step = window
        assert isinstance(start, int) and isinstance(end, int)
        if step != 1:
            return None
        if -MAX_SIZE < start < 0 and end >= MAX_SIZE:
            return Span(start, 0)
        return Span(start, end) if 0 <= start < end < MAX_SIZE or -MAX_SIZE < start < end < 0 else None

    @property
    def touches_end(self) -> bool:
        """Such a part is empty only if the axis is, and it leaves an axis of dimension 1 unchanged."""
        return 0 in (self.start, self.end)

    def length(self, size: Dim) -> Dim | None:
        span = AxisSlice(self.start, self.end or INT64_MAX, 1).span(size)
        return span and span[1]

    def joined(self, other: Part) -> Part | None:
        if not isinstance(other, Span) or (self.start < 0) != (other.start < 0):
            return None
        return Span(min(self.start, other.start), max(self.end, other.end))

    def locate(self, places: Array) -> Array:
        return places - (self.end if self.start < 0 else self.start)

    def within(self, larger: Plain) -> Plain:
        return Span(*larger.locate(np.array([self.start, self.end])).tolist())

    def take(self, build: RawBuilder, value: Value, axis: int) -> Value:
        return build.op("Slice", value, starts=[self.start], ends=[self.end or INT64_MAX], axes=[axis])


@attrs.frozen
class Picked:
    """The positions that are listed in a scalar or vector computed at run time."""

    indices: Value

    def length(self, size: Dim) -> Dim | None:
        return product(known_shape(self.indices))

    def joined(self, other: Part) -> Part | None:
        return self if self == other else None

    def locate(self, places: Array) -> Array:
        return places

    def within(self, larger: Plain) -> Plain:
        return self

    def take(self, build: RawBuilder, value: Value, axis: int) -> Value:
        vector = self.indices if self.indices.rank else build.op("Unsqueeze", self.indices, axes=[0])
        return build.op("Gather", value, vector, axis=axis)


@attrs.frozen
class Merged:
    """A part of one of several axes that a reshape has merged, as in the rows `[batch * seq]` of a Gemm.

    It is only tracked until the axes are separate again, and is never extracted from a tensor.
    """

    sizes: tuple[Dim, ...]
    inner: Cut

    def length(self, size: Dim) -> Dim | None:
        shape = self.inner.applied(self.sizes)
        return None if shape is None else product(shape)

    def joined(self, other: Part) -> Part | None:
        return self if self == other else None


Part: TypeAlias = Positions | Span | Picked | Merged
# The kinds of part that can be extracted from a tensor.
Plain: TypeAlias = Positions | Span | Picked


@attrs.frozen
class Cut:
    """A part of one axis of a tensor."""

    axis: int
    part: Part

    def joined(self, other: Cut | None) -> Cut | None:
        part = self.part.joined(other.part) if other is not None and other.axis == self.axis else None
        return None if part is None else Cut(self.axis, part)

    @property
    def plain(self) -> Plain:
        assert not isinstance(self.part, Merged)
        return self.part

    def shape(self, value: Value) -> tuple[Dim, ...] | None:
        """The shape of the part, if it is known."""
        return self.applied(known_shape(value))

    def applied(self, shape: tuple[Dim, ...]) -> tuple[Dim, ...] | None:
        length = self.part.length(shape[self.axis])
        return None if length is None else with_axis(shape, self.axis, length)
