"""Pad, and Trilu, which fills a part of each matrix with zeros."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..dims.expressions import MAX_SIZE, Dim, at_least
from ..graph.raw_builder import RawBuilder
from ..graph.value import ABSENT, Value
from ..tensors import pieces, windows
from ..tensors.tensor import Tensor
from ..tensors.windows import Window
from ..types.dtypes import Array, DType
from ..types.value_types import static, with_axis
from .base.axes import normal_axes
from .base.axis_map import ADDED, AxisMap, Layout, Rebuild, along_last_axes, every_axis, mapped, rebuilt
from .base.constants import number
from .base.construction import dtype_of, rank_of, rebuild, size_of
from .base.conversion import Earlier
from .base.facts import Inferred, ShapeError, argument, check_axes, like, sized, unknowns
from .base.kernels import Deferred, distinct_axes, ints
from .base.marks import decomposition, lowers_from, retired
from .base.movement import moves, padding_origins, spread_pairs
from .base.operator import Operator, Stated, operator
from .base.positive import is_positive
from .base.refusal import known, require
from .base.traits import Trait


@operator("Pad", Trait.ROUNDS_ALIKE | Trait.PICKS | Trait.BOUNDS | Trait.WIDENS)
class Pad(Operator):
    """A part that is not known, or that does not fit the others, is None."""

    mode = Stated("mode", "constant")

    @property
    def is_irregular(self) -> bool:
        return self.op.operand(3).dtype == DType.INT32 or super().is_irregular

    @property
    def names_axes(self) -> bool:
        return self.op.has("axes")

    @property
    def axes(self) -> tuple[int, ...] | None:
        """The axes that the amounts are listed for."""
        if self.names_axes:
            return normal_axes(self.op.ints("axes"), self.x.rank)
        if self.x.rank is not None:
            return every_axis(self.x)
        return None if self.pads is None else tuple(range(len(self.pads) // 2))

    @property
    def pads(self) -> tuple[Dim, ...] | None:
        """The amounts as the op lists them: all before, then all after."""
        return self.op.dims("pads")

    @property
    def widths(self) -> tuple[tuple[Dim, Dim], ...] | None:
        """The amounts before and after, for every axis of x. A negative one crops."""
        axes, pads = self.axes, self.pads
        if axes is None or pads is None or len(pads) != 2 * len(axes):
            return None
        named = dict(zip(axes, zip(pads, pads[len(axes) :], strict=False), strict=True))
        return tuple(named.get(axis, (0, 0)) for axis in range(self.x.rank or len(axes)))

    @property
    def value(self) -> int | float | None:
        """The number that fills the new elements. Only the constant mode has one."""
        if self.mode != "constant":
            return None
        operand = self.op.argument("value")
        value: int | float | None = self.op.attr("value", 0) if operand is ABSENT else number(operand)
        return value

    @property
    def adds_zeros(self) -> bool:
        """Whether the new elements are 0, and not -0.0."""
        value = self.value
        return value is not None and value == 0 and math.copysign(1, value) > 0

    def implied(self) -> dict[str, Any]:
        return {} if self.value is None else {"value": self.value}

    def infer(self) -> Inferred:
        x, pads, axes = self.op.operands[0], argument(self.op, "pads"), self.axes
        if x.shape is None or pads is None or axes is None:
            check_axes(self.op.ints("axes"), x.rank)
            return like(x, unknowns(x.rank))
        if (widths := self.widths) is None:
            raise ShapeError(f"{len(pads)} pads do not fit {len(axes)} axes")
        pairs = zip(x.shape, widths, strict=True)
        return like(x, [sized(size + before + after) for size, (before, after) in pairs])

    def lower_bounds(self) -> Iterator[tuple[Dim | None, int]]:
        """It cannot crop more than there is."""
        return ((size, 0) for size in self.op.result.shape or ())

    def axis_map(self) -> AxisMap | None:
        """b c * * -> b c * *"""
        op, labels = self.op, every_axis(self.op.result)
        if (widths := self.widths) is None or (axes := self.axes) is None:
            return None

        def plan(new: Layout) -> Rebuild | None:
            if (order := new.results[0]) == labels:
                return rebuilt(op)
            if self.names_axes:
                return rebuilt(op, axes=new.positions(axes))
            pads = static(tuple(0 if k == ADDED else widths[k][side] for side in (0, 1) for k in order))
            return None if pads is None else rebuilt(op, pads=pads)

        return mapped(op, [labels], [labels], (k for k, width in enumerate(widths) if width != (0, 0)), plan)

    @decomposition(exact=True, keeps_operator=True)
    def pad_without_axes(self, build: RawBuilder) -> list[Value] | None:
        """Pad(x, pads, axes) -> Pad(x, pads), with zeros for the other axes."""
        if not self.names_axes:
            return None
        axes, rank = known(self.axes, "the list of its axes"), rank_of(self.x)
        pads = spread_pairs(
            build, self.op.operands[1], axes, build.constant([0] * 2 * rank, DType.INT64), rank
        )
        return rebuild(build, self.op, [self.x, pads, self.op.operand(2)])

    @decomposition(exact=True, keeps_operator=True)
    def wrapping_pad_as_gather(self, build: RawBuilder) -> Value | None:
        """Pad(x) in wrap mode -> Gather(x, Range(-before, n + after) mod n), along each padded axis."""
        if self.mode != "wrap":
            return None
        y = self.x
        for axis, (before, after) in enumerate(known(self.widths, "its padding")):
            only_adds = all(isinstance(amount, int) and amount >= 0 for amount in (before, after))
            require(only_adds, "its pads are not constant, or are negative")
            if before or after:
                size = size_of(build, self.x, axis)
                positions = build.op("Range", -before, build.op("Add", size, after), 1)
                y = build.op("Gather", y, build.op("Mod", positions, size), axis=axis)
        return y

    @decomposition(exact=True, needs="Concat")
    def pad_as_concat(self, build: RawBuilder) -> Value:
        """Pad(x) -> Concat(border, x, border) along each axis, where the pads are constant."""
        y, widths = (
            self.x,
            [known(static(width), "its padding") for width in known(self.widths, "its padding")],
        )
        require(self.mode in ("constant", "edge", "reflect"), f"its mode is {self.mode}")
        is_plain = self.mode == "constant" or min(map(min, widths), default=0) >= 0
        require(is_plain, "runtimes disagree on which elements it mirrors")
        for axis, (before, after) in enumerate(widths):
            parts = [self._border(build, y, axis, before, 0)] if before > 0 else []
            parts += [y, self._border(build, y, axis, after, -1)] if after > 0 else [y]
            y = build.op("Concat", *parts, axis=axis) if len(parts) > 1 else y
            if min(before, after) < 0:
                y = build.op(
                    "Slice", y, starts=[max(-before, 0)], ends=[min(after, 0) or MAX_SIZE], axes=[axis]
                )
        return y

    def _border(self, build: RawBuilder, x: Value, axis: int, count: int, edge: int) -> Value:
        """The new elements beside the first position of an axis, or with an `edge` of -1 the last."""
        if self.mode == "edge":
            return build.op("Gather", x, [edge] * count, axis=axis)
        if self.mode == "reflect":
            shape = known(x.shape, "its rank")
            size = shape[axis]
            require(not isinstance(size, int) or count < size, "its pads are longer than the data")
            places = build.constant(
                [edge - (k + 1) if edge else count - k for k in range(count)], DType.INT64
            )
            # onnxruntime does not check that the border fits an empty tensor, but checks a Gather's indices.
            if not at_least(size, count + 1) and not all(map(is_positive, with_axis(shape, axis))):
                places = build.op("Mod", places, size_of(build, x, axis))
            return build.op("Gather", x, places, axis=axis)
        sizes = [
            build.constant([count], DType.INT64) if k == axis else size_of(build, x, [k])
            for k in range(rank_of(x))
        ]
        if (value := self.op.argument("value")) is ABSENT:
            value = build.constant("" if x.dtype == DType.STRING else self.value, dtype_of(x))
        return build.op("Expand", value, build.op("Concat", *sizes, axis=0))

    first_form = retired(2)

    @lowers_from(19)
    def without_wrapping(self, form: Earlier) -> None:
        require(form.literal("mode") != "wrap", "with the mode wrap")


@moves("Pad", since=2)
def pad(x: Array, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant") -> Deferred:
    """Negative pads crop."""
    amounts, widths = ints(pads), [(0, 0)] * x.ndim
    axes = range(x.ndim) if axes is None else distinct_axes(axes, x.ndim)
    require(x.ndim and len(amounts) == 2 * len(axes), "pads has the wrong length")
    for position, axis in enumerate(axes):
        widths[axis] = amounts[position], amounts[position + len(axes)]
    cuts = [(max(-before, 0), max(-after, 0)) for before, after in widths]
    has_enough = all(sum(cut) <= size for cut, size in zip(cuts, x.shape, strict=True))
    require(has_enough, "the negative pads crop too much")
    kept = x[tuple(slice(low, size - high) for (low, high), size in zip(cuts, x.shape, strict=True))]
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    shape = tuple(size + sum(width) for size, width in zip(kept.shape, widths, strict=True))
    origins = {k: padding_origins(mode, widths[k][0], size, cuts[k][0]) for k, size in enumerate(kept.shape)}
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
        masks = [(at >= cut.start) & (at < cut.stop) for at, cut in zip(window, inside, strict=True)]
        result[np.ix_(*masks)] = moved(tuple(map(np.extract, masks, window)), source)
        return result

    return Deferred(shape, x.dtype, compute, piece=piece)


@operator("Trilu", Trait.KEEPS_TYPE | Trait.PICKS)
class Trilu(Operator):
    # Whether it keeps the elements on and above the diagonal, and not those on and below it.
    is_upper = Stated("upper", True)

    def axis_map(self) -> AxisMap | None:
        return along_last_axes(self.op, -2, names_axis=False)

    @decomposition(exact=True)
    def triangle_as_where(self, build: RawBuilder) -> Value:
        """Trilu(x, k) -> Where(column - row < k, 0, x), or with > for the lower triangle."""
        x, zero, one = self.x, build.constant(0, DType.INT64), build.constant(1, DType.INT64)
        rows, columns = (build.op("Range", zero, size_of(build, x, axis), one) for axis in (-2, -1))
        diagonals = build.op("Sub", columns, build.op("Unsqueeze", rows, axes=[1]))
        k = zero if self.op.operand(1) is ABSENT else self.op.operands[1]
        outside = build.op("Less" if self.is_upper else "Greater", diagonals, k)
        if dtype_of(x) == DType.BOOL:  # for which runtimes have no Where
            return build.op("And", x, build.op("Not", outside))
        return build.op("Where", outside, "" if x.dtype == DType.STRING else 0, x)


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
