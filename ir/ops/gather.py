"""The operators that read elements at positions that an operand gives."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..dims.expressions import Dim, unknown
from ..tensors import windows
from ..tensors.tensor import Tensor
from ..tensors.windows import Window
from ..types.dtypes import Array, DType
from ..types.value_types import TensorType, static, with_axis
from .base.axes import dimension
from .base.axis_map import AxisMap, Layout, Rebuild, along_axis, mapped, rebuilt
from .base.conversion import Earlier, loose_constant
from .base.facts import Inferred, ShapeError, as_array, axis_of, element_count, elements, moved
from .base.history import NEGATIVE_SINCE
from .base.kernels import Deferred, always, one_axis
from .base.marks import lowers_from
from .base.movement import SELECTION, moves
from .base.operator import Operator, Stated, kernel, op_axis, operator
from .base.refusal import require
from .base.traits import Trait


@operator("Gather", SELECTION | Trait.BOUNDS | Trait.READS_PART)
class Gather(Operator):
    default_axis = 0

    def infer(self) -> Inferred:
        x, indices = self.op.operands
        if x.shape is None or indices.shape is None:
            return moved(x, None)
        axis = axis_of(self.axis, len(x.shape))
        shape, size = with_axis(x.shape, axis, *indices.shape), x.shape[axis]
        positions = static(indices.elements())
        if positions is None or not isinstance(size, int):
            return moved(x, shape)
        if not all(-size <= position < size for position in positions):
            raise ShapeError(f"an index is out of range for dimension {size}")
        if element_count(shape) is None or (items := elements(x)) is None:
            return moved(x, shape)
        if len(x.shape) == 1:
            return moved(x, shape, [items[position] for position in positions])
        return moved(x, shape, list(as_array(x, items).take(np.array(positions, np.int64), axis).flat))

    def lower_bounds(self) -> Iterator[tuple[Dim | None, int]]:
        """Each index is in range, even if the result is empty."""
        if indices := static(self.op.operand(1).elements()):
            yield dimension(self.x, self.axis), max(max(indices) + 1, -min(indices))

    def axis_map(self) -> AxisMap | None:
        """a * d, b s -> a b s d"""
        op, count = self.op, self.op.operand(1).rank or 0
        if (axis := op_axis(op)) is None:
            return None
        indices = tuple(range(axis + 1, axis + 1 + count))
        labels = tuple(label for label in range((self.x.rank or 0) + count) if label not in indices)

        def plan(new: Layout) -> Rebuild | None:
            source, picks = (operand or () for operand in new.operands)
            at = source.index(axis)
            return rebuilt(op, axis=at) if new.results[0] == with_axis(source, at, *picks) else None

        result = with_axis(labels, axis, *indices)
        return mapped(op, [labels, indices], [result], [axis], plan, runs=[(axis, *indices)])

    @lowers_from(NEGATIVE_SINCE)
    def indices_from_front(self, form: Earlier) -> None:
        """Negative indices were not specified, though runtimes took them. Constant ones are rewritten."""
        tensor, size = self.op.operands[1].tensor, dimension(self.x, self.axis)
        if tensor is not None and isinstance(size, int) and (tensor.array() < 0).any():
            form.operands[1] = loose_constant(
                tensor.array() + (tensor.array() < 0).astype(tensor.dtype.numpy) * size
            )


@operator("GatherElements", Trait.ROUNDS_ALIKE | Trait.READS_PART)
class GatherElements(Operator):
    default_axis = 0

    def infer(self) -> Inferred:
        return moved(self.op.operands[0], self.op.operands[1].shape)

    def axis_map(self) -> AxisMap | None:
        """b * d, b k d -> b k d. The indices may be shorter than the data along any axis."""
        found = along_axis(self.op, self.axis, count=2)
        if found is None:
            return None
        sizes = enumerate(zip(found.layout.source, found.layout.shape, strict=True))
        return found._replace(mixed=found.mixed | {label for label, (a, b) in sizes if a != b})


@operator("GatherND", Trait.READS_PART)
class GatherND(Operator):
    # The number of axes in front that the data and the indices share.
    batch_dims = Stated("batch_dims", 0)

    def infer(self) -> Inferred:
        x, indices = self.op.operands
        if x.shape is None or not indices.shape or not isinstance(depth := indices.shape[-1], int):
            return moved(x, None)
        return moved(x, indices.shape[:-1] + x.shape[self.batch_dims + depth :])


@operator("NonZero", Trait.STEPS)
class NonZero(Operator):
    @property
    def is_miscounted(self) -> bool:
        return self.x.rank == 0

    def infer(self) -> Inferred:
        return TensorType(DType.INT64, (self.op.operands[0].rank or unknown(), unknown()))


operator("Compress")(Operator)


def from_front(indices: Array, sizes: Any) -> Array:
    """Indices counted from the front. `sizes` is one bound, or one for each position of the last axis."""
    require(indices.dtype.kind == "i", "the indices are not integers")
    sizes, indices = np.asarray(sizes, np.int64), indices.astype(np.int64, copy=False)
    require(((indices >= -sizes) & (indices < sizes)).all(), "an index is out of range")
    return np.where(indices < 0, indices + sizes, indices)


def flat_positions(x: Array, indices: Array, axis: int) -> Array:
    """The flat positions in `x` of indices along one axis."""
    axis = one_axis(axis, x.ndim)
    pairs = zip(with_axis(indices.shape, axis), with_axis(x.shape, axis), strict=True)
    require(all(a <= b for a, b in pairs), "the indices are larger than the data")
    positions = from_front(indices, x.shape[axis])
    if not positions.size:
        return positions
    grid: list[Array] = list(np.indices(indices.shape, sparse=True))
    grid[axis] = positions
    return np.asarray(np.ravel_multi_index(tuple(grid), x.shape))


def row_numbers(indices: Array, sizes: tuple[int, ...]) -> Array:
    """The row-major number of each tuple of coordinates in the last axis."""
    require(indices.shape[-1] == len(sizes), "the indices address more axes than the data has")
    strides = np.array(windows.strides_of(sizes), np.int64)
    return np.asarray(from_front(indices, sizes) @ strides)


@moves("Gather")
def gather(x: Array, indices: Array, *, axis: int = 0) -> Deferred:
    axis = one_axis(axis, x.ndim)
    positions = from_front(indices, x.shape[axis])

    def piece(window: Window, source: Tensor, given: Tensor) -> Array:
        end = axis + len(given.shape)
        chosen = given.window(window[axis:end]).astype(np.int64).ravel() % source.shape[axis]
        return source.window((*window[:axis], chosen, *window[end:])).reshape(windows.shape_of(window))

    shape = with_axis(x.shape, axis, *indices.shape)
    return Deferred(shape, x.dtype, lambda: np.take(x, positions, axis), piece=piece)


@moves("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Deferred:
    positions = flat_positions(x, indices, axis)
    return Deferred(indices.shape, x.dtype, lambda: x.reshape(-1)[positions])


@moves("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Deferred:
    batch, end = x.shape[:batch_dims], batch_dims + indices.shape[-1]
    shares_batch = 0 <= batch_dims < indices.ndim and indices.shape[:batch_dims] == batch
    require(shares_batch, "the batch dimensions differ")
    rows = row_numbers(indices, x.shape[batch_dims:end])
    if rows.size:
        offsets = np.arange(math.prod(batch)).reshape(batch + (1,) * (rows.ndim - batch_dims))
        rows = rows + offsets * math.prod(x.shape[batch_dims:end])
    rest = x.shape[end:]
    return Deferred(rows.shape + rest, x.dtype, lambda: x.reshape(math.prod(x.shape[:end]), *rest)[rows])


@kernel("NonZero", exact=always)
def non_zero(x: Array) -> Deferred:
    require(x.ndim and x.dtype.kind in "fiub", "runtimes disagree on scalars and strings")
    shape = x.ndim, int(np.count_nonzero(x))
    return Deferred(shape, np.dtype(np.int64), lambda: np.stack(np.nonzero(x)), lazy=False)


@kernel("Compress", exact=always)
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    return np.compress(condition, x, None if axis is None else one_axis(axis, x.ndim))
