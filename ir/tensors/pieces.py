"""Pieces: functions that compute a window of a result from windows of its sources."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

import attrs
import numpy as np

from ..types.dtypes import Array, DType
from . import windows
from .windows import Window


class Source(Protocol):
    """A tensor, as far as a piece needs it."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> DType: ...

    def window(self, window: Window) -> Array: ...


# `piece(window, *sources)`. The window is not empty, and the result need only broadcast to it.
Piece: TypeAlias = Callable[..., Any]

# The elements that a reshape may ask of its source at once.
_MAX_COVER = 1 << 20


def elementwise(function: Callable[..., Any]) -> Piece:
    """`function(*arrays)` over sources that broadcast against each other."""

    def piece(window: Window, *sources: Source) -> Any:
        return function(*(source.window(windows.broadcast(window, source.shape)) for source in sources))

    return piece


def remapped(maps: Mapping[int, Callable[[Array], Array]]) -> Piece:
    """Position p on an axis of the result is position `maps[axis](p)` of the first source."""

    def piece(window: Window, source: Source, *_: Source) -> Array:
        return source.window(
            tuple(maps[k](places) if k in maps else places for k, places in enumerate(window))
        )

    return piece


@attrs.frozen
class Transposition:
    """Axis k of the result is axis `order[k]` of the source."""

    order: tuple[int, ...]

    def __call__(self, window: Window, source: Source) -> Array:
        inverse = map(self.order.index, range(len(window)))
        return source.window(tuple(window[axis] for axis in inverse)).transpose(self.order)


def concatenation(sizes: Sequence[int], axis: int) -> Piece:
    """Sources of these sizes along an axis, end to end."""
    bounds = np.cumsum([0, *sizes])

    def piece(window: Window, *sources: Source) -> Array:
        owners = bounds.searchsorted(window[axis], "right") - 1
        order = np.argsort(owners, kind="stable")
        result = np.empty(windows.shape_of(window), sources[0].dtype.numpy)
        for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            owner = owners[places[0]]
            inner = (*window[:axis], window[axis][places] - bounds[owner], *window[axis + 1 :])
            result[(*[slice(None)] * axis, windows.as_slice(places))] = sources[owner].window(inner)
        return result

    return piece


@attrs.frozen
class Reshaping:
    """The source's elements under this shape. They are picked from a window that covers them."""

    shape: tuple[int, ...]

    def __call__(self, window: Window, source: Source) -> Array:
        sizes = windows.shape_of(window)
        cover: list[Array] = []
        picks, counts = [], []
        for new, old in _groups(self.shape, source.shape):
            flat = windows.offsets(window[new], windows.strides_of(self.shape[new]))
            needed, pick = _cover(flat, source.shape[old])
            cover += needed
            picks.append(pick)
            counts.append(math.prod(map(len, needed)))
        if math.prod(counts) > max(_MAX_COVER, 3 * math.prod(sizes)):
            axis = sizes.index(max(sizes))
            halves = [(*window[:axis], half, *window[axis + 1 :]) for half in np.array_split(window[axis], 2)]
            return np.concatenate([self(half, source) for half in halves], axis)
        return windows.select(source.window(tuple(cover)).reshape(counts), picks).reshape(sizes)


def _groups(new: tuple[int, ...], old: tuple[int, ...]) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that have as many elements in one shape as in the other."""
    ends = {math.prod(old[:k]): k for k in range(len(old) + 1)}
    start = first = 0
    for count, stop in {math.prod(new[:k]): k for k in range(len(new) + 1)}.items():
        if count in ends:
            yield slice(start, stop), slice(first, ends[count])
            start, first = stop, ends[count]


def _cover(flat: Array, shape: tuple[int, ...]) -> tuple[Window, slice | Array]:
    """A window that holds these row-major offsets, and their offsets within it."""
    if len(shape) < 2:
        return ((flat,), slice(None)) if shape else ((), flat)
    run, row = windows.as_slice(flat), math.prod(shape[1:])
    if isinstance(run, slice) and len(flat) >= row:
        rows, skipped = np.arange(run.start // row, -(-run.stop // row)), run.start % row
        return (rows, *windows.whole(shape[1:])), slice(skipped, skipped + len(flat))
    axes = np.unravel_index(flat, shape)
    needed, places = zip(*(np.unique(positions, return_inverse=True) for positions in axes), strict=True)
    return needed, np.asarray(np.ravel_multi_index(places, windows.shape_of(needed)))
