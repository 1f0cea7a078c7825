"""Fusing the reshapes or slices of a decomposed DepthToSpace or SpaceToDepth."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from ....ir.dims.expressions import Dim, exact_quotient, product
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.operator import op_axis
from ....ir.ops.base.positive import is_positive
from ....ir.ops.reshape import Reshape
from ....ir.ops.slice import Slice
from ....ir.ops.transpose import BLOCK_PERMS, Transpose
from ....ir.types.dtypes import DType
from ....ir.types.value_types import Shape
from ...rewrite.patterns import P, rewrites
from ...rewrite.rewriter import Rewriter
from ...rule import rule

_SHUFFLE = P("Reshape", P("Transpose", P("Reshape", "x", "_", name="split", shared=True), name="move"), "_")
# The opset that gave DepthToSpace its mode.
_CRD_OPSET = 11


def _is_image(x: Value) -> bool:
    """onnxruntime has these operators for few types, and computes float16 through Casts."""
    return x.dtype == DType.FLOAT and x.rank == 4


def _essence(shape: Shape, perm: Sequence[int]) -> tuple[list[Dim], list[int]]:
    """The result's shape and the permutation, with axes of dimension 1 dropped and adjacent axes merged."""
    axes = [axis for axis in range(len(shape)) if shape[axis] != 1]
    runs: list[list[int]] = []
    for place in (axes.index(axis) for axis in perm if axis in axes):
        if runs and runs[-1][-1] + 1 == place:
            runs[-1].append(place)
        else:
            runs.append([place])
    return [product(shape[axes[place]] for place in run) for run in runs], list(map(sorted(runs).index, runs))


def _moves_as(move: Op, shape: Shape, perm: Sequence[int]) -> bool:
    """Whether a Transpose orders the elements as the given permutation of the given shape would."""
    own, order = move.operands[0].shape, Transpose(move).perm
    if own is None or order is None:
        return False
    return _essence(own, order) == _essence(shape, perm)


def _block(deep: Dim, shallow: Dim) -> int | None:
    """The block size that turns one number of channels into the other."""
    if not isinstance(deep, int) or not isinstance(shallow, int) or not 0 < shallow < deep:
        return None
    side = math.isqrt(deep // shallow)
    return side if side * side * shallow == deep else None


@rewrites(_SHUFFLE, exact=True, since=5)
def depth_to_space(op: Op, build: Rewriter, x: Value, split: Op, move: Op) -> Value | None:
    """Reshape, Transpose and Reshape that spread channels over blocks of pixels -> DepthToSpace."""
    if not _is_image(x) or op.result.rank != 4:
        return None
    (n, deep, h, w), shape = known_shape(x), known_shape(op.result)
    if (side := _block(deep, c := shape[1])) is None:
        return None
    # Inference cannot rule out that a width of 0 copies a dimension, but the first Reshape would fail on it.
    first = Reshape(split)
    has_width = not first.allow_zero and (first.target or ())[5:] == (w,) and move.result.rank == 6
    is_spelled = has_width and known_shape(move.result)[:3] == (n, c, h)
    if (n, c, h * side, w * side) not in (shape, Reshape(op).target if is_spelled else None):
        return None
    if _moves_as(move, (n, side, side, c, h, w), BLOCK_PERMS["DepthToSpace", "DCR"]):
        return build.op("DepthToSpace", x, blocksize=side)
    has_mode = build.opset >= _CRD_OPSET
    if has_mode and _moves_as(move, (n, c, side, side, h, w), BLOCK_PERMS["DepthToSpace", "CRD"]):
        return build.op("DepthToSpace", x, blocksize=side, mode="CRD")
    return None


@rewrites(_SHUFFLE, exact=True, since=5)
def space_to_depth(op: Op, build: Rewriter, x: Value, split: Op, move: Op) -> Value | None:
    """Reshape, Transpose and Reshape that gather blocks of pixels into channels -> SpaceToDepth."""
    if not _is_image(x) or op.result.rank != 4:
        return None
    (n, c, height, width), (batch, deep, h, w) = known_shape(x), known_shape(op.result)
    if batch != n or (side := _block(deep, c)) is None:
        return None
    if not _moves_as(move, (n, c, h, side, w, side), BLOCK_PERMS["SpaceToDepth", "DCR"]):
        return None
    # A Reshape preserves the number of elements, which proves that the blocks are whole unless it is 0.
    is_filled = all(map(is_positive, (n, height, width))) and (h, w) == (height // side, width // side)
    if (height, width) != (h * side, w * side) and not is_filled:
        build.refuse(
            "SpaceToDepth would reject an empty tensor whose height or width is not a multiple of the "
            "block size"
        )
        return None
    return build.op("SpaceToDepth", x, blocksize=side)


def _phase(part: Value, side: int) -> tuple[Value, tuple[int, int]] | None:
    """The x, i and j of x[:, :, i::side, j::side], written as one Slice or two."""
    starts: dict[int, int] = {}
    while len(starts) < 2:
        cut = Slice(op) if (op := part.made_by("Slice")) else None
        if cut is None or not (windows := cut.windows) or not _is_image(cut.x):
            return None
        for axis, window in windows.items():
            size, start = known_shape(cut.x)[axis], window.start
            if window.step == 1 and window.span(size) == (0, size):
                continue
            if axis < 2 or axis in starts or window.step != side or not isinstance(start, int):
                return None
            if not 0 <= start < side or window._replace(start=0, step=1).span(size) != (0, size):
                return None
            starts[axis] = start
        part = cut.x
    return part, (starts[2], starts[3])


def _splits_evenly(x: Value, side: int) -> bool:
    """Whether the height and width are provably multiples of `side`.

    That the Concat succeeds does not show it, because onnxruntime ignores the shape of an empty part.
    """
    return all(exact_quotient(size, side) is not None for size in known_shape(x)[2:])


@rule("Concat", exact=True, since=10)
def space_to_depth_of_slices(op: Op, build: Rewriter) -> Value | None:
    """Concat of x[:, :, i::k, j::k] for all i and j -> SpaceToDepth(x).

    If the parts are in another order, a Gather is added, which a convolution can then absorb. The height
    and width must be known to be multiples of k.
    """
    side = math.isqrt(len(op.operands))
    if side < 2 or op_axis(op) != 1:
        return None
    phases = [found for part in op.operands if part.sole_user and (found := _phase(part, side))]
    if len(phases) != len(op.operands) or any(source is not phases[0][0] for source, _ in phases):
        return None
    x, starts = phases[0][0], [start for _, start in phases]
    channels, ordered = known_shape(x)[1], list(itertools.product(range(side), repeat=2))
    if sorted(starts) != ordered or not _splits_evenly(x, side):
        return None
    if starts == ordered:
        return build.op("SpaceToDepth", x, blocksize=side)
    if not isinstance(channels, int) or not build.affords(8 * len(starts) * channels, [op]):
        return None
    order = [(i * side + j) * channels + channel for i, j in starts for channel in range(channels)]
    blocks = build.op("SpaceToDepth", x, blocksize=side)
    return build.op("Gather", blocks, build.constant(order, DType.INT64), axis=1)
