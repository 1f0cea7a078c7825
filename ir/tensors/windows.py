"""Windows: parts of a tensor, given by a vector of positions for each axis."""

from __future__ import annotations

import io
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..types.dtypes import Array
from .storage import FileSpan

# The elements at every combination of the positions, which may repeat and come in any order.
Window: TypeAlias = tuple[Array, ...]
Box: TypeAlias = tuple[slice, ...]

# The bytes that one read takes at most, and the unwanted ones that cost less than another read.
_BLOCK = 1 << 20
_GAP = 1 << 13
# A transposed copy stays within the cache for this many columns.
_STRIP = 128


def shape_of(window: Window) -> tuple[int, ...]:
    return tuple(map(len, window))


def whole(shape: Sequence[int]) -> Window:
    return tuple(map(np.arange, shape))


def broadcast(window: Window, shape: Sequence[int]) -> Window:
    """The window of an operand of this shape that broadcasts to a window of the result."""
    trailing = window[len(window) - len(shape) :]
    return tuple(np.arange(1) if size == 1 else places for places, size in zip(trailing, shape, strict=True))


def offsets(window: Window, strides: Sequence[int]) -> Array:
    """The offset of each element, in row-major order."""
    total = np.zeros(1, np.int64)
    for positions, stride in zip(window, strides, strict=True):
        total = np.add.outer(total, positions if stride == 1 else positions * stride).ravel()
    return total


def strides_of(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def as_slice(positions: Array) -> slice | Array:
    """A slice if the positions are consecutive, since NumPy then needs no copy."""
    count = len(positions)
    first = int(positions[0]) if count else 0
    if count > 1 and (positions[-1] != first + count - 1 or not (positions[1:] > positions[:-1]).all()):
        return positions
    return slice(first, first + count)


def select(array: Array, window: Sequence[slice | Array]) -> Array:
    """A window of an array, at a cost that follows the window's size."""
    index = [positions if isinstance(positions, slice) else as_slice(positions) for positions in window]
    cuts: list[Any] = [positions if isinstance(positions, slice) else slice(None) for positions in index]
    view: Array = array[(*cuts, ...)]
    scattered = {axis: positions for axis, positions in enumerate(index) if not isinstance(positions, slice)}
    if not scattered:
        return view
    first, last = min(scattered), max(scattered)
    grid = [scattered[k] if k in scattered else np.arange(view.shape[k]) for k in range(first, last + 1)]
    return np.asarray(view[(slice(None),) * first + np.ix_(*grid)])


def slabs(shape: Sequence[int], limit: int) -> Iterator[Box]:
    """Boxes of at most `limit` elements that follow each other in row-major order."""
    steps = [max(limit // stride, 1) for stride in strides_of(shape)]
    return _grid(shape, steps)


def tiles(shape: Sequence[int], limit: int) -> Iterator[Box]:
    """Boxes of at most `limit` elements that are long on every axis, so that any order of axes suits them."""
    steps = list(shape)
    while math.prod(steps) > limit:
        longest = steps.index(max(steps))
        steps[longest] = (steps[longest] + 1) // 2
    return _grid(shape, steps)


def _grid(shape: Sequence[int], steps: Sequence[int]) -> Iterator[Box]:
    cuts = [
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(shape, steps, strict=True)
    ]
    return itertools.product(*cuts)


def assign(target: Array, source: Array) -> None:
    """`target[...] = source`. For a transposed source, NumPy's own copy misses the cache on every element."""
    if source.ndim < 2 or abs(source.strides[-1]) <= source.itemsize or source.size < _STRIP**2:
        target[...] = source
        return
    step = max(_STRIP, _STRIP**2 * source.shape[-1] // source.size)
    for column in range(0, source.shape[-1], step):
        target[..., column : column + step] = source[..., column : column + step]


def read(span: FileSpan, dtype: np.dtype[Any], shape: tuple[int, ...], window: Window) -> Array:
    """A window of a tensor in a file, with at least one axis and one element.

    The axes after `axis` are read whole, `axis` in runs, and those before it position by position.
    """
    sizes, strides = shape_of(window), [stride * dtype.itemsize for stride in strides_of(shape)]
    wanted = [stride * dtype.itemsize for stride in strides_of(sizes)]
    axis = next(k for k, row in enumerate(strides) if row <= min(wanted[k] + _GAP, max(_BLOCK, wanted[k])))
    starts, row = span.offset + offsets(window[:axis], strides[:axis]), strides[axis]
    result = np.empty((len(starts), *sizes[axis:]), dtype)
    inner = [as_slice(positions) for positions in window[axis + 1 :]]

    def copy(file: io.FileIO) -> None:
        for places, positions in _runs(window[axis], _GAP // row + 1, max(_BLOCK // row, 1)):
            first, count = int(positions[0]), int(positions[-1] - positions[0]) + 1
            step, index = max(_BLOCK // (count * row), 1), (slice(None), as_slice(positions - first), *inner)
            for k in range(0, len(starts), step):
                block = _read_each(file, span, (starts[k : k + step] + first * row).tolist(), count * row)
                rows = block.view(dtype).reshape(-1, count, *shape[axis + 1 :])
                result[k : k + step, places] = select(rows, index)

    span.file.use(copy)
    return result.reshape(sizes)


def _runs(positions: Array, gap: int, length: int) -> Iterator[tuple[slice | Array, Array]]:
    """Sorted groups of positions, with their places. A group is shorter than `length` and skips no `gap`."""
    order = np.argsort(positions, kind="stable")
    ordered, start = positions[order], 0
    for end in [*(np.flatnonzero(ordered[1:] - ordered[:-1] > gap) + 1).tolist(), len(ordered)]:
        while start < end:
            stop = min(end, int(ordered.searchsorted(ordered[start] + length)))
            yield as_slice(order[start:stop]), ordered[start:stop]
            start = stop


def _read_each(file: io.FileIO, span: FileSpan, starts: list[int], length: int) -> Array:
    block = np.empty(len(starts) * length, np.uint8)
    view = block.data
    for index, start in enumerate(starts):
        span.file.fill(view[index * length : (index + 1) * length], file, start)
    return block
