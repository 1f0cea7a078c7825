"""Ops that select, join and reorder elements."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...ir.dims.expressions import Dim, ceildiv, floordiv, unknown
from ...ir.graph.op import Op
from ...ir.ops.base.axes import permutation, stated_axis
from ...ir.ops.base.constants import number
from ...ir.ops.base.facts import (
    Facts,
    Inferred,
    RankError,
    ShapeError,
    argument,
    as_array,
    axis_of,
    check_axes,
    element_count,
    elements,
    infers,
    like,
    moved,
    sized,
    unify,
    unknowns,
)
from ...ir.ops.base.positive import is_filled
from ...ir.ops.concat import joined
from ...ir.ops.pad import Pad
from ...ir.ops.resize import RESIZES, Resize
from ...ir.ops.slice import Slice
from ...ir.types.dtypes import DType
from ...ir.types.value_types import TensorType, static, with_axis


@infers("Transpose")
def _transpose(op: Op) -> Inferred:
    x, perm = op.operands[0], permutation(op)
    if perm is None or x.shape is None:
        return moved(x, None if perm is None else unknowns(len(perm)))
    if len(perm) != len(x.shape):
        raise RankError(f"perm {list(perm)} does not fit rank {len(x.shape)}")
    items = x.elements()
    return moved(x, [x.shape[axis] for axis in perm], items and list(as_array(x, items).transpose(perm).flat))


@infers("Concat")
def _concat(op: Op) -> Inferred:
    try:
        return _concatenated(op)
    except ShapeError as failure:
        # onnxruntime lets an empty operand have any shape.
        raise ShapeError(str(failure), is_certain=all(map(is_filled, op.operands))) from None


def _concatenated(op: Op) -> Inferred:
    parts, axis = op.operands, stated_axis(op)
    type_ = joined(parts, axis)
    if element_count(type_.shape) is None:
        return type_
    known = [items for part in parts if (items := elements(part)) is not None]
    if len(known) < len(parts):
        return type_
    if axis == 0:
        return Facts(type_, tuple(item for items in known for item in items))
    return Facts(type_, tuple(np.concatenate(list(map(as_array, parts, known)), axis).flat))


def split_sizes(op: Op, size: Dim) -> Sequence[Dim] | None:
    """The size of each part of a Split."""
    count = len(op.results)
    if op.has("split"):
        sizes = argument(op, "split")
        return sizes if sizes is not None and len(sizes) == count else None
    if "num_outputs" not in op.attributes:
        return [floordiv(size, count)] * count
    chunk = ceildiv(size, count)
    return [*[chunk] * (count - 1), size - chunk * (count - 1)]


@infers("Split")
def _split(op: Op) -> Inferred:
    x = op.operands[0]
    if x.shape is None:
        return [moved(x, None)] * len(op.results)
    axis = axis_of(stated_axis(op), len(x.shape))
    sizes = split_sizes(op, x.shape[axis]) or [unknown() for _ in op.results]
    lengths, items = static(tuple(sizes)), x.elements() if x.rank == 1 else None
    if lengths is not None and op.has("split"):
        unify(sum(lengths), x.shape[axis])
    found, start = [], 0
    for size in sizes:
        part = None
        if items is not None and lengths is not None and isinstance(size, int):
            part, start = items[start : start + size], start + size
        found.append(moved(x, with_axis(x.shape, axis, sized(size)), part))
    return found


@infers("Slice")
def _slice(op: Op) -> Inferred:
    x = op.operands[0]
    for name in ("starts", "ends"):
        argument(op, name)
    sliced = Slice.of(op)
    axes, cut = sliced.axes, sliced.windows
    if x.shape is None or cut is None:
        check_axes(op.ints("axes"), x.rank)
        lengths = {len(given) for name in ("starts", "ends", "axes", "steps") if (given := op.dims(name))}
        if len(lengths) > 1 or 0 in (op.ints("steps") or ()):
            raise ShapeError("a step is 0, or the bounds differ in length")
        return moved(
            x, x.shape and [d if axes and i not in axes else unknown() for i, d in enumerate(x.shape)]
        )
    shape, index = list(x.shape), {}
    for axis, window in cut.items():
        first, shape[axis] = window.span(x.shape[axis]) or (unknown(), unknown())
        if isinstance(first, int) and (count := element_count([shape[axis]])) is not None:
            index[axis] = [first + window.step * position for position in range(count)]
    if len(index) < len(cut) or (items := elements(x)) is None:
        return moved(x, shape)
    array = as_array(x, items)
    for axis, positions in index.items():
        array = array.take(np.array(positions, np.int64), axis)
    return moved(x, shape, list(array.flat))


@infers("Gather")
def _gather(op: Op) -> Inferred:
    x, indices = op.operands
    if x.shape is None or indices.shape is None:
        return moved(x, None)
    axis = axis_of(stated_axis(op), len(x.shape))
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


@infers("GatherElements")
def _gather_elements(op: Op) -> Inferred:
    return moved(op.operands[0], op.operands[1].shape)


@infers("GatherND")
def _gather_nd(op: Op) -> Inferred:
    x, indices = op.operands
    if x.shape is None or not indices.shape or not isinstance(depth := indices.shape[-1], int):
        return moved(x, None)
    return moved(x, indices.shape[:-1] + x.shape[op.attr("batch_dims", 0) + depth :])


@infers("OneHot")
def _one_hot(op: Op) -> Inferred:
    indices, depth, values = op.operands
    if indices.shape is None:
        return TensorType(values.dtype, None)
    axis, count = axis_of(stated_axis(op), len(indices.shape) + 1), number(depth)
    size = int(count) if count is not None and 1 <= count < 2**63 else unknown()
    return TensorType(values.dtype, (*indices.shape[:axis], size, *indices.shape[axis:]))


@infers("NonZero")
def _non_zero(op: Op) -> Inferred:
    return TensorType(DType.INT64, (op.operands[0].rank or unknown(), unknown()))


@infers("Tile")
def _tile(op: Op) -> Inferred:
    x, repeats = op.operands[0], elements(op.operands[1])
    if x.shape is None or repeats is None or op.version < 6:
        return moved(x, unknowns(x.rank))
    if len(repeats) != len(x.shape):
        raise ShapeError(f"{len(repeats)} repeats do not fit rank {len(x.shape)}")
    return moved(x, [size * sized(count) for size, count in zip(x.shape, repeats, strict=True)])


@infers("Pad")
def _pad(op: Op) -> Inferred:
    argument(op, "pads")
    x, pad = op.operands[0], Pad.of(op)
    if x.shape is None or pad.pads is None or pad.axes is None:
        check_axes(op.ints("axes"), x.rank)
        return like(x, unknowns(x.rank))
    if (widths := pad.widths) is None:
        raise ShapeError(f"{len(pad.pads)} pads do not fit {len(pad.axes)} axes")
    pairs = zip(x.shape, widths, strict=True)
    return like(x, [sized(size + before + after) for size, (before, after) in pairs])


def _scaled(size: Dim, scale: float) -> Dim:
    if isinstance(size, int) and math.isfinite(scale):
        # Runtimes multiply in different precisions, so the size is known only where they agree.
        wide = math.floor(size * scale)
        return wide if wide == np.floor(np.float32(size) * np.float32(scale)) else unknown()
    if scale >= 1 and scale.is_integer():
        return size * int(scale)
    return floordiv(size, int(1 / scale)) if scale in (0.5, 0.25, 0.125) else unknown()


@infers(*RESIZES)
def _resize(op: Op) -> Inferred:
    resize = Resize.of(op)
    x, axes = resize.x, resize.axes
    if x.shape is None or axes is None:
        return like(x, unknowns(x.rank))
    sizes = elements(resize.sizes_operand) if resize.stretches else None
    factors = resize.scales_operand.tensor
    listed = len(sizes or ()), factors.size if factors else len(op.attr("scales", ()))
    if any(count not in (0, len(axes)) for count in listed):
        raise ShapeError(f"the sizes or scales do not fit {len(axes)} axes")
    if (shape := resize.sizes) is not None:
        return like(x, shape)
    scales = None if resize.crops else resize.scales
    changed = {axis: _scaled(x.shape[axis], scales[axis]) if scales else unknown() for axis in axes}
    return like(x, [changed.get(axis, size) for axis, size in enumerate(x.shape)])


@infers("DepthToSpace", "SpaceToDepth")
def _blocks(op: Op) -> Inferred:
    x, block = op.operands[0], op.attr("blocksize")
    if x.shape is None or len(x.shape) != 4:
        return like(x, None)
    batch, channels, *sides = x.shape
    if op.kind == "DepthToSpace":
        return like(x, [batch, floordiv(channels, block * block), *(side * block for side in sides)])
    return like(x, [batch, channels * (block * block), *(floordiv(side, block) for side in sides)])


@infers("ai.onnx.ml::ArrayFeatureExtractor")
def _extract_features(op: Op) -> Inferred:
    """A vector gives one row, though onnx's own inference says that it gives a vector."""
    x = op.operands[0]
    return like(x, (*x.shape[:-1], unknown()) if x.shape and len(x.shape) > 1 else None)
