"""GridSample and RoiAlign, which read an image at computed coordinates, and AffineGrid."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

from ..graph.raw_builder import RawBuilder
from ..graph.value import Value
from ..types.dtypes import FLOATS, DType
from .base.construction import cast, dtype_of, narrowed, rank_of, size_of, static_size, widened
from .base.conversion import Earlier, Editor, Steps
from .base.marks import decomposition, lowers_from, raises_to
from .base.operator import Operator, Stated, Uncounted, operator
from .base.refusal import Refusal, known, require
from .base.reshape_plan import reshaped_exactly

_NEW_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_OLD_COORDINATES = {"coordinate_transformation_mode": "output_half_pixel"}


@operator("AffineGrid")
class AffineGrid(Uncounted):
    aligns_corners = Stated("align_corners", False)

    @decomposition(needs="Range")
    def affine_grid_as_sum(self, build: RawBuilder) -> Value:
        """AffineGrid(theta, size) -> the last column of theta, plus each other one times its coordinates."""
        theta, sizes = widened(build, self.x), self.op.operands[1]
        length = static_size(sizes, 0)
        count = known(static_size(theta, 1) or (length and length - 2) or None, "its number of axes")
        fits = static_size(theta, 2) in (None, count + 1) and length in (None, count + 2) and count > 0
        require(fits, "its matrices do not fit its size")

        def column(index: int) -> Value:
            picked = build.op("Gather", theta, build.constant(index, DType.INT64), axis=2)
            return build.op("Unsqueeze", picked, axes=list(range(1, count + 1)))

        y = column(count)
        for index in range(count):
            size = build.op("Gather", sizes, build.constant(count + 1 - index, DType.INT64))
            at = self._coordinates(build, cast(build, size, theta.dtype))
            at = build.op("Unsqueeze", at, axes=list(range(1, index + 2)))
            y = build.op("Add", y, build.op("Mul", column(index), at))
        return narrowed(build, y, self.op.result)

    def specified_operands(self, build: RawBuilder) -> list[Value]:
        raise Refusal("its function fails on a batch of one")

    def _coordinates(self, build: RawBuilder, size: Value) -> Value:
        """From -1 to 1. One aligned position is at 1, as in onnxruntime."""
        zero, one = (build.constant(number, size.dtype) for number in (0, 1))
        doubled, last = build.op("Mul", build.op("Range", zero, size, one), 2), build.op("Sub", size, 1)
        if self.aligns_corners:
            left = build.op("Sub", build.op("Mul", last, 2), doubled)
            return build.op("Sub", one, build.op("Div", left, build.op("Max", last, 1)))
        return build.op("Div", build.op("Sub", doubled, last), size)


class _Tap(NamedTuple):
    place: Value
    is_inside: Value
    weight: Value | None


@operator("GridSample")
class GridSample(Operator):
    equation = "n c * *, n h w * -> n c h w"

    aligns_corners = Stated("align_corners", False)
    padding = Stated("padding_mode", "zeros")

    @decomposition(needs="GatherElements")
    def grid_sample_as_gather(self, build: RawBuilder) -> Value:
        """A nearest GridSample of images -> GatherElements, and a linear one -> a weighted sum of four."""
        mode = self.op.attr("mode", "linear")
        require(mode in ("linear", "bilinear", "nearest"), f"its mode is {mode}")
        require(rank_of(self.x) == 4 and dtype_of(self.x) in FLOATS, "it does not sample images of floats")
        x, grid = widened(build, self.x), self.op.operands[1]
        grid, planes = cast(build, grid, x.dtype), size_of(build, x, [0, 1])

        def flattened(image: Value) -> Value:
            count = build.op("Mul", size_of(build, image, [2]), size_of(build, image, [3]))
            return reshaped_exactly(build, image, build.op("Concat", planes, count, axis=0), 3, build.opset)

        pixels, shape = flattened(x), build.op("Concat", planes, size_of(build, grid, [1, 2]), axis=0)
        rows, columns = (self._taps(build, x, grid, axis, mode == "nearest") for axis in (2, 3))
        terms = []
        for row, column in itertools.product(rows, columns):
            index = build.op("Add", build.op("Mul", row.place, size_of(build, x, 3)), column.place)
            term = build.op("GatherElements", pixels, flattened(build.op("Expand", index, shape)), axis=2)
            term = reshaped_exactly(build, term, shape, 4, build.opset)
            if self.padding == "zeros":
                term = build.op("Where", build.op("And", row.is_inside, column.is_inside), term, 0)
            if row.weight is not None:
                term = build.op("Mul", term, build.op("Mul", row.weight, column.weight))
            terms.append(term)
        return narrowed(build, functools.reduce(lambda a, b: build.op("Add", a, b), terms), self.op.result)

    def _taps(self, build: RawBuilder, x: Value, grid: Value, axis: int, is_nearest: bool) -> list[_Tap]:
        """The positions that are read along one axis of x. Each tensor has the shape [n, 1, h, w]."""
        size = cast(build, size_of(build, x, axis), x.dtype)
        last = build.op("Sub", size, 1)
        given = build.op("Gather", grid, build.constant(3 - axis, DType.INT64), axis=3)
        at = build.op("Add", build.op("Unsqueeze", given, axes=[1]), 1)
        if self.aligns_corners:
            at = build.op("Mul", build.op("Mul", at, 0.5), last)
        else:
            at = build.op("Mul", build.op("Sub", build.op("Mul", at, size), 1), 0.5)
        # onnxruntime reads the near edge for a position that is NaN or too large for an index.
        is_index = build.op("Less", build.op("Abs", at), 2.0**62)
        at = build.op("Where", is_index, at, 0 if self.aligns_corners else -0.5)
        if is_nearest:
            return [self._tap(build, build.op("Round", at), last, None)]
        low = build.op("Floor", at)
        share = build.op("Sub", at, low)
        taps = (low, build.op("Sub", 1, share)), (build.op("Add", low, 1), share)
        return [self._tap(build, place, last, weight) for place, weight in taps]

    def _tap(self, build: RawBuilder, at: Value, last: Value, weight: Value | None) -> _Tap:
        if self.padding == "border":
            at = build.op("Min", build.op("Max", at, 0), last)
        elif self.padding == "reflection":
            # Without aligned corners, the pixel at each edge is repeated.
            repeat = int(not self.aligns_corners)
            period = build.op("Mul", build.op("Add", last, repeat), 2)
            at = build.op("Sub", at, build.op("Mul", build.op("Floor", build.op("Div", at, period)), period))
            at = build.op("Min", at, build.op("Sub", build.op("Sub", period, at), repeat))
        # This is false for the NaN that reflecting a single pixel gives.
        is_inside = build.op(
            "And", build.op("Greater", at, -1), build.op("Less", at, build.op("Add", last, 1))
        )
        return _Tap(cast(build, build.op("Where", is_inside, at, 0), DType.INT64), is_inside, weight)

    @raises_to(20)
    def new_mode(self, edit: Editor) -> Steps:
        mode = edit.literal("mode")
        yield
        edit.update(mode=_NEW_MODES.get(mode, mode))

    @lowers_from(20)
    def of_images(self, form: Earlier) -> None:
        mode = form.literal("mode")
        require(4 in (self.x.rank, self.op.operand(1).rank), "for a rank other than 4")
        form.update(mode={new: old for old, new in _NEW_MODES.items()}.get(mode, mode))


@operator("RoiAlign")
class RoiAlign(Operator):
    @raises_to(16)
    def state_old_coordinates(self, edit: Editor) -> Steps:
        return edit.pin(_OLD_COORDINATES)

    @lowers_from(16)
    def only_old_coordinates(self, form: Earlier) -> None:
        form.unpin(_OLD_COORDINATES)
