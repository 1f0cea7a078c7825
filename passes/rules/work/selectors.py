"""Slice, Gather and Split, seen as readers of a part of their operand."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ....ir.dims.expressions import Dim, at_least
from ....ir.graph.op import Op
from ....ir.graph.raw_builder import RawBuilder
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.operator import op_axis
from ....ir.ops.concat import Split
from ....ir.ops.slice import Slice, sliced
from ....ir.types.dtypes import Array
from ....ir.types.value_types import static
from .parts import Picked, Plain, Positions, Span

SELECTORS = ("Slice", "Gather", "Split")
# Positions are listed one by one, so longer axes and index tensors are not tracked.
_MAX_PLACES = 1 << 20


class Selection(NamedTuple):
    """What an op reads of one axis, and how it gets its results from a tensor that holds a larger part."""

    part: Plain
    rebuild: Callable[[RawBuilder, Value, Plain], list[Value]]


def selected_axes(op: Op) -> tuple[int, ...]:
    if op.kind == "Slice":
        return Slice(op).axes or ()
    axis = op_axis(op)
    return () if axis is None else (axis,)


def selection(op: Op, axis: int) -> Selection | None:
    """None if the op may read all of this axis of its first operand, or nothing."""
    if op.kind not in SELECTORS or axis not in selected_axes(op) or any(result.kept for result in op.results):
        return None
    size = known_shape(op.operands[0])[axis]
    # An axis of one element has no smaller part, and an op would take it for one that is broadcast.
    if isinstance(size, int) and not 1 < size <= _MAX_PLACES:
        return None
    return {"Slice": _slice, "Gather": _gather, "Split": _split}[op.kind](op, axis, size)


def _part_of(build: RawBuilder, value: Value, axis: int, part: Plain, larger: Plain) -> Value:
    return value if part == larger else part.within(larger).take(build, value, axis)


def _slice(op: Op, axis: int, size: Dim) -> Selection | None:
    if (windows := Slice(op).constant_windows) is None:
        return None
    window = windows.pop(axis)
    if (span := window.span(size)) is None:
        return None
    part: Plain | None = Span.of(window)
    if isinstance(size, int):
        first, count = static(span) or (0, 0)
        part = Positions(first + np.arange(count) * window.step) if count else None
    elif isinstance(part, Span) and not part.touches_end and not at_least(span[1], 1):
        return None  # some kernels reject an empty tensor
    if (own := part) is None:
        return None

    def rebuild(build: RawBuilder, value: Value, larger: Plain) -> list[Value]:
        value = _part_of(build, value, axis, own, larger)
        return [sliced(build, value, windows) if windows else value]

    return Selection(own, rebuild)


def _constant_places(indices: Value, size: Dim) -> Array | None:
    """The indices as numbers. One that depends on the dimension of the axis is counted from the end."""
    if indices.tensor is not None:
        return indices.tensor.array().astype(np.int64) if indices.tensor.size <= _MAX_PLACES else None
    if (elements := indices.elements()) is None:
        return None
    places = static(tuple(index if isinstance(index, int) else index - size for index in elements))
    if places is None or any(new >= 0 for old, new in zip(elements, places, strict=True) if old != new):
        return None
    if not all(
        isinstance(index, int) or at_least(index, -1 if index == size - 1 else 0) for index in elements
    ):
        return None
    return np.array(places, np.int64).reshape(static(indices.shape) or ())


def _gather(op: Op, axis: int, size: Dim) -> Selection | None:
    indices = op.operand(1)
    places = _constant_places(indices, size)
    part: Plain
    if places is None:
        shape = static(indices.shape)
        if shape is None or len(shape) > 1 or not 0 < sum(shape or (1,)) <= _MAX_PLACES:
            return None
        part, places = Picked(indices), np.arange(sum(shape or (1,))).reshape(shape)
    elif not places.size:
        return None
    elif isinstance(size, int):
        if places.min() < -size or places.max() >= size:
            return None
        places = places % size
        part = Positions.among(places)
    elif (places.min() < 0) != (places.max() < 0):
        return None
    else:
        part = Span(int(places.min()), int(places.max()) + 1)

    def rebuild(build: RawBuilder, value: Value, larger: Plain) -> list[Value]:
        located = np.asarray(larger.locate(places))
        length = known_shape(value)[axis] if value.rank else None
        if located.shape == (length,) and (located % len(located) == np.arange(len(located))).all():
            return [value]
        return [build.op("Gather", value, build.constant(located, indices.dtype), axis=axis)]

    return Selection(part, rebuild)


def _split(op: Op, axis: int, size: Dim) -> Selection | None:
    if all(result.uses for result in op.results) or (found := Split(op).sections) is None:
        return None
    runs = np.split(np.arange(sum(found[1])), np.cumsum(found[1])[:-1])
    used = [run for run, result in zip(runs, op.results, strict=True) if result.uses]
    if not used or not isinstance(size, int):
        return None

    def rebuild(build: RawBuilder, value: Value, larger: Plain) -> list[Value]:
        return [
            _part_of(build, value, axis, Positions(run), larger) if result.uses else ABSENT
            for run, result in zip(runs, op.results, strict=True)
        ]

    return Selection(Positions(np.concatenate(used)), rebuild)
