"""Kernels that read or write at positions that an operand gives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....ir.graph.op import Op
from ....ir.ops.base.kernels import Deferred, always, common_type, folds, integral, ints, one_axis, ordered
from ....ir.ops.base.refusal import require
from ....ir.tensors import windows
from ....ir.tensors.tensor import Tensor
from ....ir.tensors.windows import Window
from ....ir.types.dtypes import Array
from ....ir.types.value_types import with_axis

_INT64 = np.dtype(np.int64)
_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _positions(indices: Array, sizes: Any) -> Array:
    """Indices counted from the front. `sizes` is one bound, or one for each position of the last axis."""
    require(indices.dtype.kind == "i", "the indices are not integers")
    sizes, indices = np.asarray(sizes, np.int64), indices.astype(np.int64, copy=False)
    require(((indices >= -sizes) & (indices < sizes)).all(), "an index is out of range")
    return np.where(indices < 0, indices + sizes, indices)


def _along(x: Array, indices: Array, axis: int) -> Array:
    """The flat positions in `x` of indices along one axis."""
    axis = one_axis(axis, x.ndim)
    pairs = zip(with_axis(indices.shape, axis), with_axis(x.shape, axis), strict=True)
    require(all(a <= b for a, b in pairs), "the indices are larger than the data")
    positions = _positions(indices, x.shape[axis])
    if not positions.size:
        return positions
    grid: list[Array] = list(np.indices(indices.shape, sparse=True))
    grid[axis] = positions
    return np.asarray(np.ravel_multi_index(tuple(grid), x.shape))


def _rows(indices: Array, sizes: tuple[int, ...]) -> Array:
    """The row-major number of each tuple of coordinates in the last axis."""
    require(indices.shape[-1] == len(sizes), "the indices address more axes than the data has")
    strides = np.array(windows.strides_of(sizes), np.int64)
    return np.asarray(_positions(indices, sizes) @ strides)


@folds("Gather", exact=always, data=1)
def gather(x: Array, indices: Array, *, axis: int = 0) -> Deferred:
    axis = one_axis(axis, x.ndim)
    positions = _positions(indices, x.shape[axis])

    def piece(window: Window, source: Tensor, given: Tensor) -> Array:
        end = axis + len(given.shape)
        chosen = given.window(window[axis:end]).astype(np.int64).ravel() % source.shape[axis]
        return source.window((*window[:axis], chosen, *window[end:])).reshape(windows.shape_of(window))

    shape = with_axis(x.shape, axis, *indices.shape)
    return Deferred(shape, x.dtype, lambda: np.take(x, positions, axis), piece=piece)


@folds("GatherElements", exact=always, data=1)
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Deferred:
    positions = _along(x, indices, axis)
    return Deferred(indices.shape, x.dtype, lambda: x.reshape(-1)[positions])


@folds("GatherND", exact=always, data=1)
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Deferred:
    batch, end = x.shape[:batch_dims], batch_dims + indices.shape[-1]
    require(
        0 <= batch_dims < indices.ndim and indices.shape[:batch_dims] == batch, "the batch dimensions differ"
    )
    rows = _rows(indices, x.shape[batch_dims:end])
    if rows.size:
        offsets = np.arange(math.prod(batch)).reshape(batch + (1,) * (rows.ndim - batch_dims))
        rows = rows + offsets * math.prod(x.shape[batch_dims:end])
    rest = x.shape[end:]
    return Deferred(rows.shape + rest, x.dtype, lambda: x.reshape(math.prod(x.shape[:end]), *rest)[rows])


def _scattered(x: Array, depth: int, rows: Array, updates: Array, reduction: str) -> Deferred:
    """`x` with its first `depth` axes taken as one, and `updates` written at `rows` of that."""
    rest, flat = x.shape[depth:], rows.reshape(-1)
    require(updates.shape == rows.shape + rest, "the updates have the wrong shape")
    if reduction == "none":
        require(len(set(flat.tolist())) == flat.size, "an index is repeated, so the result is not defined")
    else:
        require(reduction in _COMBINE and x.dtype.kind in "fiub", "the reduction is not defined")

    def compute() -> Array:
        result = x.copy().reshape(math.prod(x.shape[:depth]), *rest)
        if reduction == "none":
            result[flat] = updates.reshape(flat.size, *rest)
        else:
            _COMBINE[reduction].at(result, flat, updates.reshape(flat.size, *rest))
        return result.reshape(x.shape)

    return Deferred(x.shape, common_type(x, updates), compute)


def _keeps_bits(op: Op) -> bool:
    return op.attr("reduction", "none") == "none" or integral(op)


@folds("Scatter", "ScatterElements", exact=_keeps_bits, data=1)
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Deferred:
    return _scattered(x, x.ndim, _along(x, indices, axis), updates, reduction)


@folds("ScatterND", exact=_keeps_bits, data=1)
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Deferred:
    depth = indices.shape[-1]
    return _scattered(x, depth, _rows(indices, x.shape[:depth]), updates, reduction)


@folds("NonZero", exact=always)
def non_zero(x: Array) -> Deferred:
    require(x.ndim and x.dtype.kind in "fiub", "runtimes disagree on scalars and strings")
    return Deferred((x.ndim, int(np.count_nonzero(x))), _INT64, lambda: np.stack(np.nonzero(x)), lazy=False)


@folds("Compress", exact=always)
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    return np.compress(condition, x, None if axis is None else one_axis(axis, x.ndim))


@folds("OneHot", since=11, exact=always)
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Deferred:
    """An index out of range gives a row without a hot element."""
    count, axis = int(depth.item()), one_axis(axis, indices.ndim + 1)
    require(count > 0 and values.shape == (2,), "the depth or the values are malformed")
    positions = indices.astype(np.int64)
    require((positions == indices).all(), "an index is not a whole number")
    positions = np.expand_dims(np.where(positions < 0, positions + count, positions), axis)
    shape = with_axis(positions.shape, axis, count)

    def compute() -> Array:
        places = np.arange(count if indices.size else 1).reshape(-1, *[1] * (indices.ndim - axis))
        return np.broadcast_to(np.where(positions == places, values[1:], values[:1]), shape)

    return Deferred(shape, values.dtype, compute)


@folds("TopK", exact=ordered)
def top_k(x: Array, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Array]:
    """Of equal elements, the first comes first."""
    (count,), axis = ints(k), one_axis(axis, x.ndim)
    require(sorted and x.dtype.kind in "fiu" and not np.isnan(x).any(), "the order is not defined")
    require(0 <= count <= x.shape[axis], "k is out of range")
    reverse = np.negative if x.dtype.kind == "f" else np.invert
    keys = reverse(x) if largest else x
    order = np.take(np.argsort(keys, axis, kind="stable"), np.arange(count), axis).astype(np.int64)
    return [np.take_along_axis(x, order, axis), order]
