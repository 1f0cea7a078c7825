"""Expand and Tile, which repeat a tensor."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..dims.expressions import Dim
from ..graph.op import Op
from ..graph.raw_builder import RawBuilder
from ..graph.value import Value
from ..tensors import pieces, windows
from ..tensors.tensor import Tensor
from ..tensors.windows import Window
from ..types.dtypes import FLOATS, Array, DType
from ..types.value_types import Shape, static, with_rank
from .base.axis_map import ADDED, AxisMap, Layout, Rebuild, every_axis, from_right, mapped, rebuilt
from .base.construction import dtype_of, rank_of, static_size
from .base.conversion import Earlier
from .base.facts import (
    Inferred,
    ShapeError,
    as_array,
    broadcast_shapes,
    element_count,
    elements,
    given_shape,
    moved,
    sized,
    unknowns,
)
from .base.kernels import Deferred, ints
from .base.marks import decomposition, lowers_from, retired
from .base.movement import SELECTION, moves, padding_origins, patched, view_of
from .base.operator import Operator, operator
from .base.refusal import known, require
from .base.traits import Trait

# From this opset on, a Tile has a count for each axis.
_REPEATS_SINCE = 6
_MOST_PARTS = 16


@operator("Expand", SELECTION)
class Expand(Operator):
    def infer(self) -> Inferred:
        x = self.op.operands[0]
        shape = broadcast_shapes([x.shape, given_shape(self.op.operands[1])])
        if element_count(shape) is None or (items := x.elements()) is None:
            return moved(x, shape)
        return moved(x, shape, list(np.broadcast_to(as_array(x, items), static(shape) or ()).flat))

    def axis_map(self) -> AxisMap | None:
        """s d -> b s d"""
        labels = every_axis(self.op.result)

        def plan(new: Layout) -> Rebuild | None:
            source = with_rank(new.source, len(new.shape))
            if (numbers := constant_expansion(source, new.shape)) is not None:
                return rebuilt(self.op, {1: list(numbers)})
            return _expanded_again(self.op, source, new.shape) if new.results[0] == labels else None

        return mapped(self.op, [from_right(labels, self.x)], [labels], (), plan, broadcasts=True)

    @decomposition(exact=True, needs="Mul")
    def expand_as_product(self, build: RawBuilder) -> Value | None:
        """Expand(x, shape) -> x * ones, with a vector of ones for each axis that grows by a known amount."""
        x, shape = self.x, self.op.result.shape
        if dtype_of(x) not in (*FLOATS, DType.INT32, DType.INT64):
            return None
        if x.shape is None or shape is None or (sizes := constant_expansion(x.shape, shape)) is None:
            require(self.op.operands[1].rank in (1, None), "its shape is not a vector")
            return build.op(
                "Mul", x, build.op("ConstantOfShape", self.op.operands[1], value=Tensor.of([1], x.dtype))
            )
        for axis, size in reversed(list(enumerate(sizes))):
            if size != 1 or (axis == 0 and rank_of(x) < len(sizes)):
                x = build.op(
                    "Mul", x, build.constant(np.ones([size] + [1] * (len(sizes) - axis - 1)), x.dtype)
                )
        return x

    @lowers_from(13)
    def vector_of_sizes(self, form: Earlier) -> None:
        require(self.op.operand(1).rank in (1, None), "whose shape is not a vector")

    @decomposition(exact=True, needs="Tile")
    def expand_as_tile(self, build: RawBuilder) -> Value:
        """Expand(x, shape) -> Tile(x), if it is known by how much each axis grows."""
        x, shape = self.x, known(self.op.result.shape, "its shape")
        sizes = known(constant_expansion(known(x.shape, "its rank"), shape), "its shape")
        pairs = zip(with_rank(x.shape or (), len(sizes)), sizes, strict=True)
        require(all(1 in pair for pair in pairs), "it is not known whether an axis grows")
        if added := len(sizes) - rank_of(x):
            x = build.op("Unsqueeze", x, axes=list(range(added)))
        return build.op("Tile", x, build.constant(sizes, DType.INT64)) if sizes else x


def constant_expansion(source: Shape, shape: Shape) -> tuple[int, ...] | None:
    """The target that expands one shape to another, with 1 for each dimension that stays, if it is static."""
    pairs = zip(with_rank(source, len(shape)), shape, strict=True)
    return static(tuple(1 if old == new else new for old, new in pairs))


def _expanded_again(op: Op, source: Shape, shape: Shape) -> Rebuild | None:
    """The Expand to a computed shape, rebuilt for other dimensions of the axes that it does not change."""
    before, after, given = op.operands[0].shape or (), op.result.shape or (), op.operand(1).elements()
    before = with_rank(before, len(after))
    axes = [k for k in range(len(after)) if (source[k], shape[k]) != (before[k], after[k])]
    if given is None or any(source[axis] != shape[axis] for axis in axes):
        return None
    positions = (axis - len(after) + len(given) for axis in axes)
    changed: dict[int, Dim] = {at: 1 for at in positions if at >= 0 and given[at] != 1}

    def rebuild(build: RawBuilder, operands: Sequence[Value]) -> list[Value]:
        return rebuilt(op)(build, [operands[0], patched(build, operands[1], changed, len(given))])

    return rebuild if changed else rebuilt(op)


@moves("Expand")
def expand(x: Array, shape: Array) -> Deferred:
    def piece(window: Window, source: Tensor, _: Tensor) -> Array:
        return source.window(windows.broadcast(window, source.shape))

    return view_of(np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(ints(shape)))), piece)


@operator("Tile", Trait.MOVES | Trait.SELECTS)
class Tile(Operator):
    def infer(self) -> Inferred:
        x, repeats = self.op.operands[0], elements(self.op.operands[1])
        if x.shape is None or repeats is None or self.op.version < _REPEATS_SINCE:
            return moved(x, unknowns(x.rank))
        if len(repeats) != len(x.shape):
            raise ShapeError(f"{len(repeats)} repeats do not fit rank {len(x.shape)}")
        return moved(x, [size * sized(count) for size, count in zip(x.shape, repeats, strict=True)])

    def axis_map(self) -> AxisMap | None:
        """b * d -> b * d"""
        op, labels, repeats = self.op, every_axis(self.op.result), self.op.operand(1).elements()
        if repeats is None or len(repeats) != len(labels):
            return None

        def plan(new: Layout) -> Rebuild | None:
            if new.results[0] == labels:
                return rebuilt(op)
            counts = static(tuple(1 if label == ADDED else repeats[label] for label in new.results[0]))
            return None if counts is None else rebuilt(op, {1: list(counts)})

        return mapped(op, [labels], [labels], (axis for axis in labels if repeats[axis] != 1), plan)

    @property
    def _counts(self) -> tuple[int, ...]:
        return known(static(self.op.operand(1).elements()), "the number of its repeats")

    @decomposition(exact=True, needs="Concat")
    def tile_as_concat(self, build: RawBuilder) -> Value:
        """Tile(x, repeats) -> Concat(x, ..., x) along each axis, by doubling for a large count."""
        x = self.x
        for axis, count in enumerate(self._counts):
            require(count > 0, "its result is empty")
            rest: list[Value] = []
            while count > _MOST_PARTS:
                rest, x, count = [*rest, *[x] * (count % 2)], build.op("Concat", x, x, axis=axis), count // 2
            x = build.op("Concat", *[x] * count, *rest, axis=axis) if count > 1 else x
        return x

    @decomposition(exact=True, needs="Gather")
    def tile_as_gather(self, build: RawBuilder) -> Value:
        """Tile(x, repeats) -> a Gather of repeated positions along each axis of a static dimension."""
        x = self.x
        for axis, count in enumerate(self._counts):
            if count != 1:
                positions = np.tile(np.arange(known(static_size(x, axis), "its shape")), count)
                x = build.op("Gather", x, build.constant(positions, DType.INT64), axis=axis)
        return x

    first_form = retired(_REPEATS_SINCE)


@moves("Tile", since=_REPEATS_SINCE)
def tile(x: Array, repeats: Array) -> Deferred:
    counts = ints(repeats)
    require(min(counts, default=0) >= 0, "a count is negative")
    shape = tuple(size * count for size, count in zip(x.shape, counts, strict=True))
    piece = pieces.remapped({axis: padding_origins("wrap", 0, size) for axis, size in enumerate(x.shape)})
    return Deferred(
        shape, x.dtype, lambda: np.tile(x, counts) if all(shape) else np.empty(shape, x.dtype), piece=piece
    )
