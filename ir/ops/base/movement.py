"""What the operators that move elements share."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ...dims.expressions import Dim
from ...graph.raw_builder import RawBuilder
from ...graph.value import Value
from ...tensors.pieces import Piece
from ...types.dtypes import Array, DType
from .kernels import Deferred, always
from .operator import kernel
from .refusal import require
from .traits import Trait

# The traits of an operator that takes elements of its first operand to other places, where inference follows.
SELECTION = Trait.MOVES | Trait.SELECTS | Trait.TRACKED
# For a kernel that keeps every bit, and whose plan does not look at the elements of its first operand.
moves = functools.partial(kernel, exact=always, data=1)


def in_shape(x: Array, shape: Any) -> Deferred:
    require(math.prod(shape) == x.size, "the target shape has a different number of elements")
    return Deferred(tuple(shape), x.dtype, None)


def view_of(view: Array, piece: Piece) -> Deferred:
    return Deferred(view.shape, view.dtype, lambda: view, piece=piece)


def stepping(start: int, step: int = 1) -> Callable[[Array], Array]:
    return lambda positions: start + positions * step


def padding_origins(mode: str, before: int, size: int, cut: int = 0) -> Callable[[Array], Array]:
    """From a padded axis to the source's, of which `size` positions from `cut` on are kept."""

    def origin(positions: Array) -> Any:
        positions = positions - before
        if mode == "wrap":
            return cut + positions % size
        if mode == "reflect":
            return cut + size - 1 - np.abs(size - 1 - np.abs(positions))
        return cut + positions.clip(0, size - 1)

    return origin


def spread(build: RawBuilder, listed: Value, axes: Sequence[int], others: Value, length: int) -> Value:
    """The vector `others`, with the elements of `listed` at the positions `axes`."""
    require(listed.rank in (1, None), "a list of its arguments is not a vector")
    picks = [length + axes.index(axis) if axis in axes else axis for axis in range(length)]
    return build.op("Gather", build.op("Concat", others, listed, axis=0), build.constant(picks, DType.INT64))


def spread_pairs(build: RawBuilder, listed: Value, axes: Sequence[int], others: Value, rank: int) -> Value:
    """Like `spread`, for vectors that list a start for each axis and then an end for each."""
    return spread(build, listed, [*axes, *(rank + axis for axis in axes)], others, 2 * rank)


def patched(build: RawBuilder, sizes: Value, changed: Mapping[int, Dim], count: int) -> Value:
    """The sizes with numbers at some positions."""
    parts = []
    for is_new, group in itertools.groupby(range(count), changed.__contains__):
        run = list(group)
        if is_new:
            parts.append(build.constant([changed[position] for position in run], sizes.dtype))
        else:
            parts.append(build.op("Slice", sizes, starts=run[:1], ends=[run[-1] + 1], axes=[0]))
    return build.op("Concat", *parts, axis=0)
