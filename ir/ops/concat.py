"""Concat and Split: a whole, and its parts along one axis."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dims.expressions import Dim, ceildiv, exact_quotient, floordiv, unknown
from ..graph.raw_builder import RawBuilder
from ..graph.value import ABSENT, Value
from ..tensors import pieces
from ..types.dtypes import Array
from ..types.value_types import TensorType, static, with_axis
from .base.axes import dimension
from .base.axis_map import AxisMap, along_axis
from .base.construction import known_axis, rebuild, size_of, static_size
from .base.conversion import Earlier, Editor, Steps
from .base.facts import (
    Facts,
    Inferred,
    ShapeError,
    argument,
    as_array,
    axis_of,
    element_count,
    elements,
    like,
    moved,
    sized,
    unify,
)
from .base.history import SLICE_OPERANDS_SINCE
from .base.kernels import ALL, Deferred, common_type, ints, one_axis
from .base.marks import decomposition, lowers_from, raises_to
from .base.movement import moves, stepping, view_of
from .base.operator import Operator, op_axis, operator
from .base.positive import is_filled, is_positive
from .base.refusal import require
from .base.traits import Trait

# From this opset on, a Split without sizes states the number of its parts, and the last may be smaller.
_COUNTED_PARTS_SINCE = 18
# From this opset on, a Concat must state its axis.
_STATED_AXIS_SINCE = 4


def _sections(axis: int | None, whole: Value, parts: Sequence[Value]) -> tuple[int, tuple[int, ...]] | None:
    if axis is None or any(part.rank != whole.rank for part in parts):
        return None
    sizes = static(tuple(part.shape[axis] for part in parts if part.shape is not None))
    return None if sizes is None or 0 in sizes else (axis, sizes)


@operator("Concat", Trait.MOVES | Trait.ALONG_AXIS | Trait.TRACKED)
class Concat(Operator):
    default_axis = 1

    @property
    def data_rank(self) -> int | None:
        return self.op.result.rank

    @property
    def sections(self) -> tuple[int, tuple[int, ...]] | None:
        """The axis, and the sizes of the operands along it, if none is empty."""
        return _sections(op_axis(self.op), self.op.result, self.op.operands)

    @property
    def may_leave_gap(self) -> bool:
        """Whether an operand may be empty and yet be given room along the axis, which nothing then fills.

        onnxruntime allows that, since it does not compare the other dimensions of an empty operand.
        """
        if self.op.result.rank == 1:
            return False
        axis, shapes = op_axis(self.op), {part.shape for part in self.op.operands}
        if axis is None or None in shapes:
            return True
        columns = zip(*(with_axis(shape or (), axis) for shape in shapes), strict=False)
        return any(len(set(sizes)) > 1 and not all(map(is_positive, sizes)) for sizes in columns)

    def infer(self) -> Inferred:
        parts, axis = self.op.operands, self.axis
        try:
            type_ = joined(parts, axis)
        except ShapeError as failure:
            # onnxruntime lets an empty operand have any shape.
            raise ShapeError(str(failure), is_certain=all(map(is_filled, parts))) from None
        if element_count(type_.shape) is None:
            return type_
        contents = [items for part in parts if (items := elements(part)) is not None]
        if len(contents) < len(parts):
            return type_
        if axis == 0:
            return Facts(type_, tuple(item for items in contents for item in items))
        return Facts(type_, tuple(np.concatenate(list(map(as_array, parts, contents)), axis).flat))

    def axis_map(self) -> AxisMap | None:
        return along_axis(self.op, self.axis, count=len(self.op.operands))

    @raises_to(_STATED_AXIS_SINCE)
    def old_default(self, edit: Editor) -> Steps:
        return edit.pin({"axis": self.default_axis})


def joined(parts: Sequence[Value], axis: int) -> TensorType:
    """The type of these tensors concatenated along an axis."""
    first = next((part for part in parts if part.dtype), parts[0])
    shapes = [part.shape for part in parts if part.shape is not None]
    if not shapes:
        return like(first, None)
    if len(set(map(len, shapes))) > 1:
        raise ShapeError("the operands differ in rank")
    axis = axis_of(axis, len(shapes[0]))
    counts = Counter(shapes)
    columns = list(zip(*counts, strict=True))
    length = (
        sum(shape[axis] * count for shape, count in counts.items())
        if len(shapes) == len(parts)
        else unknown()
    )
    is_complete = len(shapes) == len(parts)

    def common(index: int) -> Dim:
        sizes: tuple[Dim, ...] = columns[index]
        if is_complete and len(set(sizes)) == 1:
            return sizes[0]
        functools.reduce(unify, sizes)  # a runtime refuses to load operands that it sees to differ
        # An operand that adds nothing along the axis may have any other dimensions, as a dummy cache does.
        adding = [shape[index] for shape in counts if is_positive(shape[axis]) and 0 not in shape]
        return functools.reduce(unify, adding) if adding else unknown()

    return like(first, [length if index == axis else common(index) for index in range(len(columns))])


@moves("Concat", since=_STATED_AXIS_SINCE, data=ALL)
def concat(*parts: Array, axis: int) -> Deferred:
    axis = one_axis(axis, parts[0].ndim)
    others = {(part.ndim, with_axis(part.shape, axis)) for part in parts}
    require(len(others) == 1, "the operands differ in shape")
    sizes = [part.shape[axis] for part in parts]
    shape, piece = with_axis(parts[0].shape, axis, sum(sizes)), pieces.concatenation(sizes, axis)
    return Deferred(shape, common_type(*parts), lambda: np.concatenate(parts, axis), piece=piece)


@moves("Concat", data=ALL)
def concat_channels(*parts: Array, axis: int = 1) -> Deferred:
    return concat(*parts, axis=axis)


@operator("Split", Trait.MOVES | Trait.ALONG_AXIS | Trait.TRACKED)
class Split(Operator):
    default_axis = 0

    @property
    def is_counted(self) -> bool:
        """Whether it states the number of its parts, of which the last may be smaller."""
        return "num_outputs" in self.op.attributes

    @property
    def sections(self) -> tuple[int, tuple[int, ...]] | None:
        """The axis, and the sizes of the results along it, if none is empty."""
        return _sections(op_axis(self.op), self.x, self.op.results)

    @property
    def is_irregular(self) -> bool:
        sizes = self.op.operand(1)
        is_unstated = sizes is ABSENT and self.op.version >= _COUNTED_PARTS_SINCE and not self.is_counted
        return is_unstated or sizes.shape == (0,) or super().is_irregular

    def section_of(self, part: Value) -> tuple[int, int, int] | None:
        """The axis, start and length of one result."""
        if (found := self.sections) is None:
            return None
        (axis, sizes), index = found, self.op.results.index(part)
        return axis, sum(sizes[:index]), sizes[index]

    def _sizes(self, size: Dim) -> Sequence[Dim] | None:
        count = len(self.op.results)
        if self.op.has("split"):
            sizes = argument(self.op, "split")
            return sizes if sizes is not None and len(sizes) == count else None
        if not self.is_counted:
            return [floordiv(size, count)] * count
        chunk = ceildiv(size, count)
        return [*[chunk] * (count - 1), size - chunk * (count - 1)]

    def _static_sizes(self) -> tuple[int, ...] | None:
        """Unlike `_sizes`, these never reach beyond the axis."""
        if self.op.has("split"):
            return self.op.ints("split")
        size, count = static_size(self.x, self.axis), len(self.op.results)
        if size is None:
            return None
        width = -(-size // count)
        return tuple(max(0, min(width, size - index * width)) for index in range(count))

    def infer(self) -> Inferred:
        op, x = self.op, self.op.operands[0]
        if x.shape is None:
            return [moved(x, None)] * len(op.results)
        axis = axis_of(self.axis, len(x.shape))
        sizes = self._sizes(x.shape[axis]) or [unknown() for _ in op.results]
        lengths, items = static(tuple(sizes)), x.elements() if x.rank == 1 else None
        if lengths is not None and op.has("split"):
            unify(sum(lengths), x.shape[axis])
        found, start = [], 0
        for size in sizes:
            part = None
            if items is not None and lengths is not None and isinstance(size, int):
                part, start = items[start : start + size], start + size
            found.append(moved(x, with_axis(x.shape, axis, sized(size)), part))
        return found

    @decomposition(exact=True, keeps_operator=True)
    def split_with_sizes(self, build: RawBuilder) -> list[Value] | None:
        """Split(x, num_outputs) -> Split(x, sizes), if the axis has a static dimension."""
        if not self.is_counted or (sizes := self._static_sizes()) is None:
            return None
        return rebuild(build, self.op, [self.x], num_outputs=None, split=list(sizes))

    @decomposition(exact=True)
    def split_as_slices(self, build: RawBuilder) -> list[Value]:
        """Split(x) -> a Slice for each part."""
        x, axis, count = self.x, self.axis, len(self.op.results)
        bounds: list[list[int] | Value]
        if (sizes := self._static_sizes()) is not None:
            bounds = [[end] for end in itertools.accumulate(sizes, initial=0)]
        else:
            require(build.opset >= SLICE_OPERANDS_SINCE, "its sizes are not known")
            given = self.op.argument("split")
            if is_filled(given):
                widths = [build.op("Gather", given, [index]) for index in range(count)]
            else:
                size = size_of(build, x, [known_axis(x, axis) if x.shape else axis])
                widths = [build.op("Div", build.op("Add", size, count - 1), count)] * count
                if given is not ABSENT:  # onnxruntime takes an empty list of sizes for none
                    both = build.op("Concat", given, *widths, axis=0)
                    widths = [build.op("Gather", both, [index]) for index in range(count)]
            bounds = [[0], *itertools.accumulate(widths, lambda a, b: build.op("Add", a, b))]
        require(len(bounds) == count + 1, "its sizes do not fit its results")
        return [build.op("Slice", x, starts=a, ends=b, axes=[axis]) for a, b in itertools.pairwise(bounds)]

    @raises_to(2)
    def without_operand(self, edit: Editor) -> Steps:
        require(len(self.op.operands) == 1, "its sizes are an operand of the data's type")
        yield

    @raises_to(_COUNTED_PARTS_SINCE)
    def counted_parts(self, edit: Editor) -> Steps:
        yield
        if self.op.operand(1) is ABSENT:
            edit.update(num_outputs=len(self.op.results))

    @lowers_from(_COUNTED_PARTS_SINCE)
    def equal_parts(self, form: Earlier) -> None:
        if form.literal("num_outputs") is not None:
            size = dimension(self.x, form.literal("axis", self.default_axis))
            is_even = size is not None and exact_quotient(size, len(form.results)) is not None
            require(is_even, "into parts that may be unequal")
            form.update(num_outputs=None)


@moves("Split", counted=True)
def split_parts(
    x: Array, split: Any = None, *, outputs: int, axis: int = 0, num_outputs: int | None = None
) -> list[Deferred]:
    axis = one_axis(axis, x.ndim)
    total, sizes = x.shape[axis], [] if split is None else ints(split)
    if not sizes:
        is_even = num_outputs is None and total % outputs == 0
        require(num_outputs == outputs or is_even, "the axis cannot be split evenly")
        width = -(-total // outputs)
        sizes = [width] * (outputs - 1) + [total - width * (outputs - 1)]
    require(len(sizes) == outputs and sum(sizes) == total and min(sizes) >= 0, "the sizes do not add up")
    starts = [0, *itertools.accumulate(sizes[:-1])]
    parts = zip(np.split(x, starts[1:], axis), starts, strict=True)
    return [view_of(part, pieces.remapped({axis: stepping(start)})) for part, start in parts]
