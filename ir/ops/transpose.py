"""Transpose, and DepthToSpace and SpaceToDepth, which transpose blocks of pixels."""

from __future__ import annotations

from typing import Any

from ..dims.expressions import floordiv
from ..graph.raw_builder import RawBuilder
from ..graph.value import Value
from ..tensors import pieces
from ..types.dtypes import Array
from ..types.value_types import Shape
from .base.axes import merged_runs, moves_only_ones
from .base.axis_map import AxisMap, Layout, Rebuild, every_axis, mapped, rebuilt
from .base.construction import size_of
from .base.facts import Inferred, RankError, as_array, like, moved, unknowns
from .base.kernels import Deferred
from .base.marks import decomposition
from .base.movement import SELECTION, in_shape, moves, view_of
from .base.operator import Operator, operator
from .base.refusal import known, require
from .reshape import reshaped_to


@operator("Transpose", SELECTION)
class Transpose(Operator):
    @property
    def perm(self) -> tuple[int, ...] | None:
        """The order of the axes, which is the reverse one by default. None if it is unknown or invalid."""
        perm: tuple[int, ...] | None = self.op.attr("perm")
        rank = self.x.rank
        if perm is None:
            return None if rank is None else tuple(reversed(range(rank)))
        return perm if sorted(perm) == list(range(len(perm) if rank is None else rank)) else None

    def implied(self) -> dict[str, Any]:
        return {"perm": self.perm} if self.perm is not None else {}

    def undone(self, fine: Shape) -> list[int] | None:
        """The axes of a shape that splits those of the result, in the order that they have in the operand."""
        perm, shape = self.perm, self.op.result.shape
        runs = None if shape is None else merged_runs(fine, shape)
        if perm is None or runs is None or len(perm) != len(runs):
            return None
        return [axis for _, run in sorted(zip(perm, runs, strict=True)) for axis in run]

    def infer(self) -> Inferred:
        x, perm = self.op.operands[0], self.perm
        stated = self.op.attr("perm") if perm is None else None
        if stated is not None and x.rank not in (None, len(stated)):
            raise RankError(f"perm {list(stated)} does not fit rank {x.rank}")
        if perm is None or (given := x.shape) is None:
            return moved(x, None if perm is None else unknowns(len(perm)))
        shape, items = [given[axis] for axis in perm], x.elements()
        return moved(x, shape, items and list(as_array(x, items).transpose(perm).flat))

    def axis_map(self) -> AxisMap | None:
        """a b c -> c a b"""
        if (perm := self.perm) is None:
            return None

        def plan(new: Layout) -> Rebuild:
            return rebuilt(self.op, perm=list(map((new.operands[0] or ()).index, new.results[0])))

        return mapped(self.op, [every_axis(self.x)], [perm], (), plan)


@moves("Transpose")
def transpose(x: Array, *, perm: tuple[int, ...] | None = None) -> Deferred:
    order = tuple(reversed(range(x.ndim))) if perm is None else perm
    require(sorted(order) == list(range(x.ndim)), "perm is not a permutation of the axes")
    view = x.transpose(order)
    if moves_only_ones(x.shape, order):
        return in_shape(x, view.shape)
    return view_of(view, pieces.Transposition(tuple(order)))


# For each operator and mode, how it permutes the tensor of rank 6 in which the blocks have their own axes.
BLOCK_PERMS = {
    ("DepthToSpace", "DCR"): (0, 3, 4, 1, 5, 2),
    ("DepthToSpace", "CRD"): (0, 1, 4, 2, 5, 3),
    ("SpaceToDepth", "DCR"): (0, 3, 5, 1, 2, 4),
    ("SpaceToDepth", "CRD"): (0, 1, 3, 5, 2, 4),
}


@operator("DepthToSpace SpaceToDepth")
class Blocks(Operator):
    equation = "n ... -> n ..."

    def infer(self) -> Inferred:
        x, block = self.op.operands[0], self.op.attr("blocksize")
        if x.shape is None or len(x.shape) != 4:
            return like(x, None)
        batch, channels, *sides = x.shape
        if self.op.kind == "DepthToSpace":
            return like(x, [batch, floordiv(channels, block * block), *(side * block for side in sides)])
        return like(x, [batch, channels * (block * block), *(floordiv(side, block) for side in sides)])

    @decomposition(exact=True)
    def blocks_as_transpose(self, build: RawBuilder) -> Value:
        """DepthToSpace(x) and SpaceToDepth(x) -> Reshape(Transpose(Reshape(x))), through rank 6."""
        op, x, block = self.op, self.x, known(self.op.attr("blocksize"), "its blocksize")
        batch, channels, height, width = (size_of(build, x, [axis]) for axis in range(4))
        blocks_first = op.attr("mode", "DCR") == "DCR"
        perm = BLOCK_PERMS[op.kind, "DCR" if blocks_first else "CRD"]
        if op.kind == "DepthToSpace":
            channels = build.op("Div", channels, block * block)
            depth = (block, block, channels) if blocks_first else (channels, block, block)
            y = reshaped_to(build, x, batch, *depth, height, width)
            height, width = (build.op("Mul", size, block) for size in (height, width))
        else:
            height, width = (build.op("Div", size, block) for size in (height, width))
            y = reshaped_to(build, x, batch, channels, height, block, width, block)
            channels = build.op("Mul", channels, block * block)
        return reshaped_to(build, build.op("Transpose", y, perm=perm), batch, channels, height, width)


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
