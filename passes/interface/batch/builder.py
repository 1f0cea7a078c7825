"""Building the ops that compute dimensions, move the samples to another place, and repeat shared values."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import TypeAlias

from ....ir.graph.op import Op
from ....ir.graph.raw_builder import RawBuilder
from ....ir.graph.value import Value
from ....ir.ops.base.reshape_plan import reshape_plan, reshaped_exactly
from ....ir.types.dtypes import DType
from ....ir.types.value_types import Shape, static
from .places import FRONT, Batch, Place

# A number, or a vector of one element that holds it at run time.
Size: TypeAlias = "int | Value"
EXPAND_SINCE = 8


class BatchBuilder(RawBuilder):
    """Builds in front of an op. A `shape` is always the one that the tensor has in the source."""

    def __init__(self, at: Op, batch: Batch, count: Size) -> None:
        super().__init__(at)
        self.batch, self.count = batch, count

    def entry(self, vector: Value, position: int) -> Size:
        known = vector.elements()
        if known is not None and isinstance(number := known[position], int):
            return number
        return self.op("Gather", vector, self.vector([position]))

    def vector(self, sizes: Sequence[Size]) -> Value:
        parts: list[Value] = []
        for is_known, run in itertools.groupby(sizes, lambda size: isinstance(size, int)):
            items = list(run)
            parts += [self.constant(items, DType.INT64)] if is_known else _values(items)
        if len(parts) > 1:
            return self.op("Concat", *parts, axis=0)
        return parts[0] if parts else self.constant([], DType.INT64)

    def times(self, *sizes: Size) -> Size:
        def multiply(a: Size, b: Size) -> Size:
            if isinstance(a, int) and isinstance(b, int):
                return a * b
            if 1 in (a, b):
                return b if a == 1 else a
            return self.op("Mul", self.vector([a]), self.vector([b]))

        return functools.reduce(multiply, [1, *sizes])

    def over(self, a: Size, b: Size) -> Size:
        if isinstance(a, int) and isinstance(b, int):
            return a // b
        return a if b == 1 else self.op("Div", self.vector([a]), self.vector([b]))

    def scaled(self, size: Size) -> Size:
        """The new value of a dimension that contains the samples."""
        return self.times(self.over(size, self.batch.old), self.count)

    def size(self, x: Value, shape: Shape, place: Place | None, axis: int) -> Size:
        """The dimension that an axis has in the source."""
        if isinstance(known := shape[axis], int):
            return known
        size = self.entry(self.op("Shape", x), axis + (place == FRONT))
        holds_samples = place is not None and place.axis == axis
        return self.times(self.over(size, self.count), self.batch.old) if holds_samples else size

    def sizes(self, x: Value, shape: Shape, place: Place | None) -> list[Size]:
        return [self.size(x, shape, place, axis) for axis in range(len(shape))]

    def placed(self, sizes: Sequence[Size], place: Place) -> list[Size]:
        if place == FRONT:
            return [self.count, *sizes]
        return [self.scaled(size) if axis == place.axis else size for axis, size in enumerate(sizes)]

    def reshape(self, x: Value, sizes: Sequence[Size]) -> Value:
        computed = _values(sizes)
        if len(computed) == 1 and 0 not in sizes:
            sizes, computed = [size if isinstance(size, int) else -1 for size in sizes], []
        may_be_empty = 0 in sizes or any(size is not self.count for size in computed)
        if may_be_empty and self.opset >= EXPAND_SINCE:
            return reshaped_exactly(self, x, self.vector(sizes), len(sizes), self.opset)
        return self.op("Reshape", x, self.vector(sizes))

    def _around(self, sizes: Sequence[Size], place: Place) -> tuple[Size, Size]:
        """The elements outside and inside of the samples."""
        axis = max(place.axis, 0)
        outer = place.outer if isinstance(place.outer, int) else sizes[axis]
        inside = self.over(self.times(*sizes[axis:]), self.times(outer, self.batch.old))
        return self.times(*sizes[:axis], outer), inside

    def move(self, x: Value, shape: Shape, old: Place, new: Place) -> Value:
        """The same samples at another place."""
        is_in_order = old.before(shape) == new.before(shape)
        before, after = self.batch.shape(shape, old), self.batch.shape(shape, new)
        if is_in_order and (plan := reshape_plan(before, after, self.opset)):
            return plan(self, x)
        if FRONT not in (old, new) and shape[old.axis] == shape[new.axis] == 1:
            swapped = {old.axis: new.axis, new.axis: old.axis}
            return self.op("Transpose", x, perm=[swapped.get(axis, axis) for axis in range(len(shape))])
        sizes = self.sizes(x, shape, old)
        if not is_in_order and old.before(shape) != 1:
            outside, inside = self._around(sizes, old)
            x = self.op("Transpose", self.reshape(x, [outside, self.count, inside]), perm=[1, 0, 2])
        if not is_in_order and new.before(shape) != 1:
            x = self.op("Transpose", self.reshape(x, [self.count, *self._around(sizes, new)]), perm=[1, 0, 2])
        return self.reshape(x, self.placed(sizes, new))

    def repeat(self, x: Value, shape: Shape, place: Place, *, broadcasts: bool = False) -> Value:
        """A copy of a shared value for each sample. An op that `broadcasts` may need only one."""
        if place == FRONT:
            return self._repeated(self.op("Unsqueeze", x, axes=[0]), 0, len(shape) + 1)
        if shape[place.axis] == self.batch.old:
            one = self._first(x, place.axis)
            return one if broadcasts else self._repeated(one, place.axis, len(shape))
        sizes = self.sizes(x, shape, None)
        outside, inside = self._around(sizes, place)
        one = self._first(self.reshape(x, [outside, self.batch.old, inside]), 1)
        return self.reshape(self._repeated(one, 1, 3), self.placed(sizes, place))

    def _first(self, x: Value, axis: int) -> Value:
        if self.batch.old == 1:
            return x
        # A constant is cut at once, since no fold may leave the copies for the old batch in the file.
        if x.is_constant and x.tensor is not None and static(x.shape):
            return self.constant(x.tensor.array().take([0], axis), x.dtype)
        return self.op("Slice", x, starts=[0], ends=[1], axes=[axis])

    def _repeated(self, x: Value, axis: int, rank: int) -> Value:
        return self.op("Expand", x, self.vector([self.count, *[1] * (rank - axis - 1)]))

    def numbers(self, rank: int) -> Value:
        """0, 1, 2 and so on along the first of this many axes."""
        if isinstance(self.count, int):
            numbers = self.vector(range(self.count))
        else:
            zero, one = (self.constant(number, DType.INT64) for number in (0, 1))
            numbers = self.op("Range", zero, self.op("Squeeze", self.count, axes=[0]), one)
        return self.reshape(numbers, [self.count, *[1] * (rank - 1)])


def _values(sizes: Sequence[Size]) -> list[Value]:
    return [size for size in sizes if isinstance(size, Value)]
