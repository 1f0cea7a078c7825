"""Kernels that make tensors or rearrange their elements. They all keep every bit."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir.ops.base.kernels import (
    ALL,
    Deferred,
    always,
    common_type,
    distinct_axes,
    folds,
    ieee,
    ints,
    is_float,
    one_axis,
    widened,
)
from ....ir.ops.base.refusal import require
from ....ir.tensors import pieces, windows
from ....ir.tensors.pieces import Piece
from ....ir.tensors.tensor import Tensor
from ....ir.tensors.windows import Window
from ....ir.types.dtypes import Array, DType
from ....ir.types.value_types import with_axis

moves = functools.partial(folds, exact=always, data=1)
_UNBOUNDED = (2**31 - 1, 2**63 - 1)


def _reshaped(x: Array, shape: Any) -> Deferred:
    require(math.prod(shape) == x.size, "the target shape has a different number of elements")
    return Deferred(tuple(shape), x.dtype, None)


def _view(view: Array, piece: Piece) -> Deferred:
    return Deferred(view.shape, view.dtype, lambda: view, piece=piece)


def _filled(element: Array, shape: Any) -> Deferred:
    return _view(np.broadcast_to(element, shape), lambda *_: element)


def _stepping(start: int, step: int = 1) -> Callable[[Array], Array]:
    return lambda positions: start + positions * step


@moves("Identity")
def identity(x: Array) -> Deferred:
    return _reshaped(x, x.shape)


@moves("Dropout")
def dropout(x: Array, *_: Array | None, ratio: float = 0.5, is_test: int = 0, seed: int = 0) -> Deferred:
    """Only inference mode gets here. The mask is not computed, since runtimes disagree on it."""
    return _reshaped(x, x.shape)


@moves("Dropout", since=12)
def dropout_with_mask(x: Array, *_: Array | None, seed: int = 0) -> list[Deferred]:
    return [_reshaped(x, x.shape), _filled(np.array(True), x.shape)]


@moves("Reshape")
def reshape(x: Array, shape: Any, *, allowzero: int = 0) -> Deferred:
    sizes = [x.shape[k] if size == 0 and not allowzero else size for k, size in enumerate(ints(shape))]
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
    return _reshaped(x, sizes)


@moves("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Deferred:
    require(-x.ndim <= axis <= x.ndim, f"axis {axis} is out of range")
    return _reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@moves("Squeeze")
def squeeze(x: Array, axes: Any = None) -> Deferred:
    if axes is not None and not ints(axes):
        require(1 not in x.shape, "runtimes disagree on an empty list of axes")
    return _reshaped(x, np.squeeze(x, None if axes is None else distinct_axes(axes, x.ndim)).shape)


@moves("Unsqueeze")
def unsqueeze(x: Array, axes: Any) -> Deferred:
    shape = list(x.shape)
    for axis in sorted(distinct_axes(axes, x.ndim + len(ints(axes)))):
        shape.insert(axis, 1)
    return _reshaped(x, shape)


@moves("Shape")
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@moves("Size")
def size_of(x: Array) -> Array:
    return np.array(x.size, np.int64)


@moves("Transpose")
def transpose(x: Array, *, perm: tuple[int, ...] | None = None) -> Deferred:
    order = tuple(reversed(range(x.ndim))) if perm is None else perm
    require(sorted(order) == list(range(x.ndim)), "perm is not a permutation of the axes")
    view, moved = x.transpose(order), [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return _reshaped(x, view.shape)
    return _view(view, pieces.Transposition(tuple(order)))


@moves("Expand")
def expand(x: Array, shape: Array) -> Deferred:
    def piece(window: Window, source: Tensor, _: Tensor) -> Array:
        return source.window(windows.broadcast(window, source.shape))

    return _view(np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(ints(shape)))), piece)


@moves("ConstantOfShape", data=0)
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Deferred:
    element = np.zeros((), np.float32) if value is None else value.reshape(())
    return _filled(element, ints(shape))


@moves("Tile", since=6)
def tile(x: Array, repeats: Array) -> Deferred:
    counts = ints(repeats)
    require(min(counts, default=0) >= 0, "a count is negative")
    shape = tuple(size * count for size, count in zip(x.shape, counts, strict=True))
    piece = pieces.remapped({axis: _padding("wrap", 0, size) for axis, size in enumerate(x.shape)})
    return Deferred(
        shape, x.dtype, lambda: np.tile(x, counts) if all(shape) else np.empty(shape, x.dtype), piece=piece
    )


@moves("Concat", since=4, data=ALL)
def concat(*parts: Array, axis: int) -> Deferred:
    axis = one_axis(axis, parts[0].ndim)
    others = {(part.ndim, with_axis(part.shape, axis)) for part in parts}
    require(len(others) == 1, "the operands differ in shape")
    shape = with_axis(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    piece = pieces.concatenation([part.shape[axis] for part in parts], axis)
    return Deferred(shape, common_type(*parts), lambda: np.concatenate(parts, axis), piece=piece)


@moves("Concat", data=ALL)
def concat_channels(*parts: Array, axis: int = 1) -> Deferred:
    return concat(*parts, axis=axis)


@moves("Split", counted=True)
def split_parts(
    x: Array, split: Any = None, *, outputs: int, axis: int = 0, num_outputs: int | None = None
) -> list[Deferred]:
    axis = one_axis(axis, x.ndim)
    total, sizes = x.shape[axis], [] if split is None else ints(split)
    if not sizes:
        require(
            num_outputs == outputs or (num_outputs is None and total % outputs == 0),
            "the axis cannot be split evenly",
        )
        each = -(-total // outputs)
        sizes = [each] * (outputs - 1) + [total - each * (outputs - 1)]
    require(len(sizes) == outputs and sum(sizes) == total and min(sizes) >= 0, "the sizes do not add up")
    starts = [0, *itertools.accumulate(sizes[:-1])]
    parts = zip(np.split(x, starts[1:], axis), starts, strict=True)
    return [_view(part, pieces.remapped({axis: _stepping(start)})) for part, start in parts]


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
    maps = {axis: _stepping(each.start, each.step) for axis, each in kept.items()}
    return _view(x[(*index, ...)], pieces.remapped(maps))


def _padding(mode: str, before: int, size: int, cut: int = 0) -> Callable[[Array], Array]:
    """From a padded axis to the source's, of which `size` positions from `cut` on are kept."""

    def origin(positions: Array) -> Any:
        positions = positions - before
        if mode == "wrap":
            return cut + positions % size
        if mode == "reflect":
            return cut + size - 1 - np.abs(size - 1 - np.abs(positions))
        return cut + positions.clip(0, size - 1)

    return origin


@moves("Pad", since=2)
def pad(x: Array, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant") -> Deferred:
    """Negative pads crop."""
    amounts, widths = ints(pads), [(0, 0)] * x.ndim
    axes = range(x.ndim) if axes is None else distinct_axes(axes, x.ndim)
    require(x.ndim and len(amounts) == 2 * len(axes), "pads has the wrong length")
    for position, axis in enumerate(axes):
        widths[axis] = amounts[position], amounts[position + len(axes)]
    cuts = [(max(-before, 0), max(-after, 0)) for before, after in widths]
    require(
        all(sum(cut) <= size for cut, size in zip(cuts, x.shape, strict=True)),
        "the negative pads crop too much",
    )
    kept = x[tuple(slice(low, size - high) for (low, high), size in zip(cuts, x.shape, strict=True))]
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    shape = tuple(size + sum(width) for size, width in zip(kept.shape, widths, strict=True))
    origins = {k: _padding(mode, widths[k][0], size, cuts[k][0]) for k, size in enumerate(kept.shape)}
    moved = pieces.remapped(origins)
    if mode != "constant":
        require(mode in ("edge", "reflect", "wrap") and kept.size, "there is nothing to repeat")
        within = all(max(width) < size for width, size in zip(widths, kept.shape, strict=True))
        require(mode == "edge" or within, "runtimes disagree on pads that are longer than the data")
        return Deferred(shape, x.dtype, lambda: np.pad(kept, widths, mode), piece=moved)  # type: ignore[call-overload]
    zero = b"" if x.dtype == object else 0
    fill = np.asarray(zero if value is None else value, x.dtype).reshape(())
    inside = tuple(slice(low, low + size) for (low, _), size in zip(widths, kept.shape, strict=True))

    def compute() -> Array:
        result = np.full(shape, fill, x.dtype)
        result[inside] = kept
        return result

    def piece(window: Window, source: Tensor, *_: Tensor) -> Array:
        result = np.full(windows.shape_of(window), fill, fill.dtype)
        masks = [(each >= cut.start) & (each < cut.stop) for each, cut in zip(window, inside, strict=True)]
        result[np.ix_(*masks)] = moved(tuple(map(np.extract, masks, window)), source)
        return result

    return Deferred(shape, x.dtype, compute, piece=piece)


@moves("Trilu")
def trilu(x: Array, k: Array | None = None, *, upper: int = 1) -> Deferred:
    rows, columns = x.shape[-2:]
    offset = 0 if k is None else max(-rows - 1, min(ints(k)[0], columns + 1))
    require(x.dtype != object, "strings have no zero")

    def piece(window: Window, source: Tensor, *_: Tensor) -> Array:
        kept = (np.less_equal if upper else np.greater_equal).outer(window[-2] + offset, window[-1])
        return np.where(kept, source.window(window), np.zeros((), source.dtype.numpy))

    compute = (lambda: (np.triu if upper else np.tril)(x, offset)) if x.size else None
    return Deferred(x.shape, x.dtype, compute, piece=piece)


@moves("EyeLike")
def eye_like(x: Array, *, dtype: int | None = None, k: int = 0) -> Deferred:
    rows, columns = x.shape
    element = x.dtype if dtype is None else DType(dtype).numpy
    return Deferred(x.shape, element, lambda: np.eye(rows, columns, max(-rows, min(k, columns)), element))


@folds("Range", exact=ieee)
def arange(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Deferred:
    """Floats are summed step by step, as the operator's function body and onnxruntime do."""
    dtype = common_type(start, limit, delta)
    first, last, step = (widened(operand).item() for operand in (start, limit, delta))
    require(step != 0 and stash_type == 1, "the step is zero, or the sum has an unusual type")
    if not is_float(dtype):
        count = max(-((first - last) // step), 0)
        return Deferred((count,), dtype, lambda: first + np.arange(count, dtype=np.int64) * step)
    count = max(math.ceil((last - first) / step), 0)

    def compute() -> Array:
        terms = np.full(count, step, widened(start).dtype)
        terms[:1] = first
        return np.cumsum(terms)

    return Deferred((count,), dtype, compute)


@moves("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Deferred:
    (n, c, h, w), b = x.shape, blocksize
    depth = c // (b * b)
    if mode == "DCR":
        view = x.reshape(n, b, b, depth, h, w).transpose(0, 3, 4, 1, 5, 2)
    else:
        require(mode == "CRD", "the mode is unknown")
        view = x.reshape(n, depth, b, b, h, w).transpose(0, 1, 4, 2, 5, 3)
    shape = n, depth, h * b, w * b
    return Deferred(shape, x.dtype, lambda: view.reshape(shape))


@moves("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Deferred:
    (n, c, h, w), b = x.shape, blocksize
    order = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}[mode]
    view, shape = x.reshape(n, c, h // b, b, w // b, b).transpose(order), (n, c * b * b, h // b, w // b)
    return Deferred(shape, x.dtype, lambda: view.reshape(shape))
