"""Rewriting an op without the features that a later opset added to its operator."""

from __future__ import annotations

import numpy as np

from ....ir.dims.expressions import INT64_MAX
from ....ir.graph.attributes import REDUCTIONS
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axes import reduced_axes, stated_axis
from ....ir.ops.base.constants import number
from ....ir.ops.base.construction import (
    cast,
    dtype_of,
    known_axis,
    rank_of,
    rebuild,
    reversed_along,
    size_of,
    static_size,
)
from ....ir.ops.base.history import ONE_AXIS_SINCE, SOFTMAXES
from ....ir.ops.base.refusal import known, require
from ....ir.ops.base.reshape_plan import with_zeros_of
from ....ir.ops.clip import finite_range
from ....ir.ops.kinds import ARG_REDUCTIONS, RECURRENT
from ....ir.ops.pad import Pad
from ....ir.ops.reshape import Reshape
from ....ir.ops.resize import Resize
from ....ir.types.dtypes import FLOATS, INTEGERS, DType
from ...rewrite.rewriter import Rewriter
from ..opset.values import SATURATED_INFINITY_SINCE, may_saturate_infinity
from .movement import part_sizes
from .rule import decomposes


def _goes_below(op: Op, build: Rewriter, opset: int) -> bool:
    return (build.options.target_opset or opset) < opset <= op.version


@decomposes("Shape", exact=True)
def shape_without_range(op: Op, build: Rewriter) -> Value | None:
    """Shape(x, start, end) -> Shape(x)[start:end]."""
    if not op.attributes:
        return None
    whole = build.op("Shape", op.operands[0])
    return build.op("Slice", whole, starts=[op.attr("start", 0)], ends=[op.attr("end", INT64_MAX)])


@decomposes("Reshape", exact=True)
def reshape_without_allowzero(op: Op, build: Rewriter) -> Value | None:
    """Reshape(x, shape, allowzero) -> Reshape(x, shape).

    If a 0 might then copy a different dimension, x is first expanded to have a 0 wherever the shape has one.
    """
    reshape = Reshape.of(op)
    if not reshape.allow_zero:
        return None
    x, target = op.operands
    entries = reshape.target
    # With allowzero, no entry beside a -1 may be 0.
    if entries is None or not (-1 in entries or reshape.gives(x.shape, entries)):
        x = with_zeros_of(build, x, target, static_size(target, 0) if target.shape else None)
    return build.op("Reshape", x, target)


@decomposes(*SOFTMAXES)
def softmax_along_last_axis(op: Op, build: Rewriter) -> Value | None:
    """Softmax(x, axis) -> Transpose(Softmax(Transpose(x), -1)), below opset 13.

    The same holds for LogSoftmax and Hardmax.
    """
    x = op.operands[0]
    if not _goes_below(op, build, ONE_AXIS_SINCE) or x.rank is None:
        return None
    axis, perm = known_axis(x, stated_axis(op)), list(range(x.rank))
    if axis == perm[-1]:
        return None
    perm[axis], perm[-1] = perm[-1], axis
    return build.op("Transpose", build.op(op.kind, build.op("Transpose", x, perm=perm), axis=-1), perm=perm)


@decomposes("Split", exact=True)
def split_with_sizes(op: Op, build: Rewriter) -> list[Value] | None:
    """Split(x, num_outputs) -> Split(x, sizes), if the axis has a static dimension."""
    if "num_outputs" not in op.attributes or (sizes := part_sizes(op)) is None:
        return None
    return rebuild(build, op, op.operands[:1], num_outputs=None, split=list(sizes))


@decomposes("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "Unsqueeze", exact=True)
def over_no_axes(op: Op, build: Rewriter) -> Value | None:
    """Removes a reduction or Unsqueeze over an empty list of axes."""
    is_empty = op.argument("axes").shape == (0,)
    if op.kind in REDUCTIONS:
        if not op.attr("noop_with_empty_axes"):
            return None
        is_empty = is_empty or not op.has("axes") or reduced_axes(op) == ()
    return op.operands[0] if is_empty else None


def _for_all_axes(build: Rewriter, listed: Value, axes: tuple[int, ...], others: Value, rank: int) -> Value:
    """The vector `others`, with the elements of `listed` at `axes`."""
    picks = [rank + axes.index(axis) if axis in axes else axis for axis in range(rank)]
    return build.op("Gather", build.op("Concat", others, listed, axis=0), build.constant(picks, DType.INT64))


def _both_ends(axes: tuple[int, ...], rank: int) -> tuple[int, ...]:
    return (*axes, *(rank + axis for axis in axes))


@decomposes("Pad", exact=True)
def pad_without_axes(op: Op, build: Rewriter) -> list[Value] | None:
    """Pad(x, pads, axes) -> Pad(x, pads), with zeros for the other axes."""
    if not op.has("axes"):
        return None
    x, axes = op.operands[0], known(Pad.of(op).axes, "the list of its axes")
    zeros = build.constant([0] * 2 * rank_of(x), DType.INT64)
    pads = _for_all_axes(build, op.operands[1], _both_ends(axes, rank_of(x)), zeros, 2 * rank_of(x))
    return rebuild(build, op, [x, pads, op.operand(2)])


@decomposes("Pad", exact=True)
def wrapping_pad_as_gather(op: Op, build: Rewriter) -> Value | None:
    """Pad(x) in wrap mode -> Gather(x, Range(-before, n + after) mod n), along each padded axis."""
    pad = Pad.of(op)
    if pad.mode != "wrap":
        return None
    y = pad.x
    for axis, (before, after) in enumerate(known(pad.widths, "its padding")):
        require(
            all(isinstance(n, int) and n >= 0 for n in (before, after)),
            "its pads are not constant, or are negative",
        )
        if before or after:
            size = size_of(build, pad.x, axis)
            positions = build.op("Range", -before, build.op("Add", size, after), 1)
            y = build.op("Gather", y, build.op("Mod", positions, size), axis=axis)
    return y


@decomposes("Resize", exact=True)
def resize_without_axes(op: Op, build: Rewriter) -> list[Value] | None:
    """Resize(x, axes) -> Resize(x), with a scale of 1 or an unchanged dimension for the other axes."""
    resize = Resize.of(op)
    if not op.attr("axes") or not resize.stretches:
        return None
    x, rank, axes = resize.x, rank_of(resize.x), known(resize.axes, "the list of its axes")
    roi, scales, sizes = ABSENT, resize.scales_operand, resize.sizes_operand
    if resize.crops:
        whole = build.constant([0] * rank + [1] * rank, dtype_of(op.operand(1)))
        roi = _for_all_axes(build, op.operands[1], _both_ends(axes, rank), whole, 2 * rank)
    if sizes is ABSENT:
        scales = _for_all_axes(build, scales, axes, build.constant(np.ones(rank, np.float32)), rank)
    else:
        sizes = _for_all_axes(build, sizes, axes, build.op("Shape", x), rank)
    return rebuild(build, op, [x, roi, scales, sizes], axes=None)


@decomposes(*ARG_REDUCTIONS, exact=True)
def last_index_by_reversal(op: Op, build: Rewriter) -> Value | None:
    """ArgMax(x, select_last_index) -> n - 1 - ArgMax(x reversed), and likewise ArgMin."""
    if not op.attr("select_last_index"):
        return None
    x, axis = op.operands[0], stated_axis(op)
    (first,) = rebuild(build, op, [reversed_along(build, x, axis)], select_last_index=None)
    return build.op("Sub", build.op("Sub", size_of(build, x, axis), 1), first)


@decomposes(*RECURRENT, exact=True)
def recurrence_by_time(op: Op, build: Rewriter) -> list[Value] | None:
    """Replaces a batch-first recurrent layer with a time-first one between Transposes."""
    if not op.attr("layout"):
        return None
    operands = [
        build.op("Transpose", x, perm=[1, 0, 2]) if index in (0, 5, 6) and x is not ABSENT else x
        for index, x in enumerate(op.operands)
    ]
    results = enumerate(rebuild(build, op, operands, layout=None))
    return [build.op("Transpose", y, perm=[1, 0, 2] if index else [2, 0, 1, 3]) for index, y in results]


@decomposes("Cast")
def saturate_before_cast(op: Op, build: Rewriter) -> list[Value] | None:
    """Cast(x) -> Cast(Clip(x)) to an FNUZ float below opset 24, where an infinity would become NaN."""
    if not _goes_below(op, build, SATURATED_INFINITY_SINCE) or not may_saturate_infinity(op):
        return None
    x = op.operands[0]
    x = x if dtype_of(x) == DType.DOUBLE else cast(build, x, DType.FLOAT)
    least, most = finite_range(DType.FLOAT16)  # beyond the range of every 8-bit float
    return rebuild(build, op, [build.op("Clip", x, min=least, max=most)])


@decomposes("QuantizeLinear", exact=True)
def quantize_with_zero_point(op: Op, build: Rewriter) -> list[Value] | None:
    """QuantizeLinear(x, scale, output_dtype) -> QuantizeLinear(x, scale, zeros of that type)."""
    dtype = DType(op.attr("output_dtype", 0))
    if dtype not in INTEGERS or op.operand(2) is not ABSENT:
        return None
    zeros = build.op("Expand", build.constant(0, dtype), build.op("Shape", op.operands[1]))
    return rebuild(build, op, [*op.operands[:2], zeros], output_dtype=None)


@decomposes("DequantizeLinear")
def dequantize_as_product(op: Op, build: Rewriter) -> Value:
    """DequantizeLinear(x, scale, zero) -> (Cast(x) - Cast(zero)) * scale, unless it has blocks."""
    require(not op.attr("block_size"), "it uses blocked quantization")

    def aligned(value: Value) -> Value:
        value = cast(build, value, DType.FLOAT)
        if value.shape in ((), (1,)):
            return build.op("Reshape", value, build.constant([], DType.INT64))
        x = op.operands[0]
        return build.op(
            "Reshape", value, shape=[-1, *[1] * (rank_of(x) - 1 - known_axis(x, stated_axis(op)))]
        )

    y = cast(build, op.operands[0], DType.FLOAT)
    y = y if op.operand(2) is ABSENT else build.op("Sub", y, aligned(op.operands[2]))
    return cast(build, build.op("Mul", y, aligned(op.operands[1])), dtype_of(op.result))


def _is_float32(constant: float | None) -> bool:
    return constant is not None and abs(constant) <= 2**24 and float(np.float32(constant)) == constant


@decomposes("Pow")
def power_of_one_type(op: Op, build: Rewriter) -> Value | None:
    """Pow(x, y) -> Pow(x, Cast(y)) below opset 12, in float64 unless float32 holds both operands."""
    x, y = op.operands
    if not _goes_below(op, build, 12) or (x.dtype == y.dtype and x.dtype in FLOATS):
        return None
    require(dtype_of(x) in FLOATS or x.dtype.bits <= 32, "float64 cannot hold its results")
    # A rounded exponent may change from odd to even, or from fractional to whole.
    holds_exponent = dtype_of(y) == DType.FLOAT or y.dtype.bits <= 16 or _is_float32(number(y))
    dtype = DType.FLOAT if holds_exponent and x.dtype in FLOATS and x.dtype.bits <= 32 else DType.DOUBLE
    return cast(build, build.op("Pow", cast(build, x, dtype), cast(build, y, dtype)), x.dtype)
