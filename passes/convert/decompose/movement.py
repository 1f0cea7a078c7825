"""Decompositions of operators that move elements."""

from __future__ import annotations

import itertools

from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axes import stated_axis
from ....ir.ops.base.construction import dtype_of, known_axis, size_of, static_size
from ....ir.ops.base.history import SLICE_OPERANDS_SINCE
from ....ir.ops.base.layers import BLOCK_PERMS
from ....ir.ops.base.refusal import known, require
from ....ir.ops.reshape import reshaped
from ....ir.types.dtypes import DType
from ...rewrite.rewriter import Rewriter
from .rule import decomposes


def part_sizes(op: Op) -> tuple[int, ...] | None:
    """The sizes of a Split's parts, if they are static."""
    if op.has("split"):
        return op.ints("split")
    size, count = static_size(op.operands[0], stated_axis(op)), len(op.results)
    if size is None:
        return None
    width = -(-size // count)
    return tuple(max(0, min(width, size - index * width)) for index in range(count))


@decomposes("Split", exact=True)
def split_as_slices(op: Op, build: Rewriter) -> list[Value]:
    """Split(x) -> a Slice for each part."""
    x, axis, count = op.operands[0], stated_axis(op), len(op.results)
    bounds: list[list[int] | Value]
    if (sizes := part_sizes(op)) is not None:
        bounds = [[end] for end in itertools.accumulate(sizes, initial=0)]
    else:
        require(build.opset >= SLICE_OPERANDS_SINCE, "its sizes are not known")
        if op.argument("split") is ABSENT:
            size = size_of(build, x, [known_axis(x, axis) if x.shape else axis])
            widths = [build.op("Div", build.op("Add", size, count - 1), count)] * count
        else:
            widths = [build.op("Gather", op.argument("split"), [index]) for index in range(count)]
        bounds = [[0], *itertools.accumulate(widths, lambda a, b: build.op("Add", a, b))]
    require(len(bounds) == count + 1, "its sizes do not fit its results")
    return [build.op("Slice", x, starts=a, ends=b, axes=[axis]) for a, b in itertools.pairwise(bounds)]


def _reshaped(build: Rewriter, x: Value, *sizes: int | Value) -> Value:
    parts = [each if isinstance(each, Value) else build.constant([each], DType.INT64) for each in sizes]
    return reshaped(build, x, build.op("Concat", *parts, axis=0))


@decomposes("DepthToSpace", "SpaceToDepth", exact=True)
def blocks_as_transpose(op: Op, build: Rewriter) -> Value:
    """DepthToSpace(x) and SpaceToDepth(x) -> Reshape(Transpose(Reshape(x))), through a tensor of rank 6."""
    x, block = op.operands[0], known(op.attr("blocksize"), "its blocksize")
    batch, channels, height, width = (size_of(build, x, [axis]) for axis in range(4))
    blocks_first = op.attr("mode", "DCR") == "DCR"
    perm = BLOCK_PERMS[op.kind, "DCR" if blocks_first else "CRD"]
    if op.kind == "DepthToSpace":
        channels = build.op("Div", channels, block * block)
        depth = (block, block, channels) if blocks_first else (channels, block, block)
        y = _reshaped(build, x, batch, *depth, height, width)
        height, width = (build.op("Mul", size, block) for size in (height, width))
    else:
        height, width = (build.op("Div", size, block) for size in (height, width))
        y = _reshaped(build, x, batch, channels, height, block, width, block)
        channels = build.op("Mul", channels, block * block)
    return _reshaped(build, build.op("Transpose", y, perm=perm), batch, channels, height, width)


@decomposes("Trilu", exact=True)
def triangle_as_where(op: Op, build: Rewriter) -> Value:
    """Trilu(x, k) -> Where(column - row < k, 0, x), or with > for the lower triangle."""
    x, zero, one = op.operands[0], build.constant(0, DType.INT64), build.constant(1, DType.INT64)
    rows, columns = (build.op("Range", zero, size_of(build, x, axis), one) for axis in (-2, -1))
    diagonals = build.op("Sub", columns, build.op("Unsqueeze", rows, axes=[1]))
    k = zero if op.operand(1) is ABSENT else op.operands[1]
    outside = build.op("Less" if op.attr("upper", 1) else "Greater", diagonals, k)
    if dtype_of(x) == DType.BOOL:  # for which runtimes have no Where
        return build.op("And", x, build.op("Not", outside))
    return build.op("Where", outside, "" if x.dtype == DType.STRING else 0, x)
