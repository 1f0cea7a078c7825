"""Decompositions of reductions, softmaxes and normalizations. They compute 16-bit floats in float32."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axes import reduced_axes, stated_axis
from ....ir.ops.base.construction import cast, dtype_of, known_axis, narrowed, rank_of, size_of, widened
from ....ir.ops.base.history import ONE_AXIS_SINCE, SCALE_BY_CHANNEL_SINCE
from ....ir.ops.base.layers import epsilon_of
from ....ir.ops.base.refusal import known, require
from ....ir.types.dtypes import FLOATS, DType
from ...rewrite.rewriter import Rewriter
from ..opset.values import MEAN_VARIANCE_AXES, MEAN_VARIANCE_EPSILON_SINCE
from .rule import decomposes


def _reduced_like(op: Op, build: Rewriter, kind: str, x: Value, keepdims: int | None = None) -> Value:
    """Another reduction over the axes of `op`."""
    axes = op.argument("axes") if op.argument("axes") is not ABSENT else list(op.attr("axes", ())) or None
    keepdims = op.attr("keepdims") if keepdims is None else keepdims
    return build.op(
        kind, x, axes=axes, keepdims=keepdims, noop_with_empty_axes=op.attr("noop_with_empty_axes")
    )


@decomposes("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
def reduction_as_sum(op: Op, build: Rewriter) -> Value:
    """ReduceL1, ReduceSumSquare, ReduceL2, ReduceLogSum -> sum(|x|), sum(x²), Sqrt(sum(x²)), Log(sum(x))."""
    x = widened(build, op.operands[0])
    if op.kind != "ReduceLogSum":
        x = build.op("Abs", x) if op.kind == "ReduceL1" else build.op("Mul", x, x)
    y = _reduced_like(op, build, "ReduceSum", x)
    if op.kind in ("ReduceL2", "ReduceLogSum"):
        y = y if dtype_of(y) in FLOATS else cast(build, y, DType.DOUBLE)
        y = build.op("Sqrt" if op.kind == "ReduceL2" else "Log", y)
    return narrowed(build, y, op.result)


@decomposes("ReduceMean")
def mean_as_sum(op: Op, build: Rewriter) -> Value:
    """ReduceMean(x) -> ReduceSum(x) / n, for floats. As in onnxruntime, the mean of no elements is 0."""
    x = widened(build, op.operands[0])
    require(dtype_of(x) in FLOATS, "its sum of integers could overflow")
    axes = list(known(reduced_axes(op), "the list of its axes"))
    count = build.op("ReduceProd", size_of(build, x, axes), keepdims=0)
    count = cast(build, count, x.dtype)
    divisor = build.op("Add", count, cast(build, build.op("Less", count, 1), x.dtype))
    return narrowed(build, build.op("Div", _reduced_like(op, build, "ReduceSum", x), divisor), op.result)


@decomposes("ReduceLogSumExp")
def log_sum_exp_as_sum(op: Op, build: Rewriter) -> Value:
    """ReduceLogSumExp(x) -> Log(sum(Exp(x - m))) + m, where m is max(x), or 0 if that is infinite.

    For signed integers, each Exp is truncated, as in onnxruntime.
    """
    x = widened(build, op.operands[0])
    x = x if dtype_of(x) in FLOATS else cast(build, x, DType.DOUBLE)
    top = _reduced_like(op, build, "ReduceMax", x, keepdims=1)
    top = build.op("Where", build.op("Less", build.op("Abs", top), math.inf), top, 0)
    powers = build.op("Exp", build.op("Sub", x, top))
    powers = build.op("Floor", powers) if op.result.dtype in (DType.INT32, DType.INT64) else powers
    total = _reduced_like(op, build, "ReduceSum", powers)
    shift = top if op.attr("keepdims", 1) else _reduced_like(op, build, "ReduceSum", top)
    return narrowed(build, build.op("Add", build.op("Log", total), shift), op.result)


@decomposes("GlobalAveragePool", "GlobalMaxPool")
def global_pool_as_reduction(op: Op, build: Rewriter) -> Value:
    """GlobalAveragePool and GlobalMaxPool -> ReduceMean and ReduceMax over the spatial axes."""
    x = op.operands[0]
    require(rank_of(x) > 2, "its operand is not an image")
    kind = "ReduceMax" if op.kind == "GlobalMaxPool" else "ReduceMean"
    return build.op(kind, x, axes=list(range(2, rank_of(x))))


@decomposes("Softmax", "LogSoftmax")
def softmax_as_exp(op: Op, build: Rewriter) -> Value:
    """Softmax(x) -> Exp(d) / sum(Exp(d)), and LogSoftmax(x) -> d - Log(sum(Exp(d))), for d = x - max(x)."""
    x = widened(build, op.operands[0])
    if op.version >= ONE_AXIS_SINCE or op.attr("axis") == -1:
        axes = [stated_axis(op)]
    else:
        axes = list(range(known_axis(x, stated_axis(op)), rank_of(x)))
    shifted = build.op("Sub", x, build.op("ReduceMax", x, axes=axes))
    powers = build.op("Exp", shifted)
    total = build.op("ReduceSum", powers, axes=axes)
    if op.kind == "Softmax":
        return narrowed(build, build.op("Div", powers, total), op.result)
    return narrowed(build, build.op("Sub", shifted, build.op("Log", total)), op.result)


def _root_mean_square(op: Op, build: Rewriter, x: Value, axes: Iterable[int]) -> Value:
    mean = build.op("ReduceMean", build.op("Mul", x, x), axes=list(axes))
    return build.op("Sqrt", build.op("Add", mean, epsilon_of(op)))


def _standardized(op: Op, build: Rewriter, x: Value, axes: range) -> tuple[Value, Value, Value]:
    """(x - mean) / deviation, with the mean and the deviation."""
    mean = build.op("ReduceMean", x, axes=list(axes))
    centered = build.op("Sub", x, mean)
    deviation = _root_mean_square(op, build, centered, axes)
    return build.op("Div", centered, deviation), mean, deviation


def _last_axes(op: Op) -> range:
    axis = stated_axis(op)
    return range(axis if axis < 0 else axis - rank_of(op.operands[0]), 0)


def _stashed(op: Op, build: Rewriter) -> Value:
    x = op.operands[0]
    return cast(build, x, DType.DOUBLE) if op.attr("stash_type") == DType.DOUBLE else widened(build, x)


def _by_channel(build: Rewriter, vector: Value, rank: int) -> Value:
    return build.op("Unsqueeze", vector, axes=list(range(1, rank - 1))) if rank > 2 else vector


def _affine_by_channel(op: Op, build: Rewriter, y: Value) -> Value:
    scale, bias = (_by_channel(build, each, rank_of(y)) for each in op.operands[1:3])
    return build.op("Add", build.op("Mul", narrowed(build, y, op.result), scale), bias)


@decomposes("LayerNormalization")
def layer_norm_as_moments(op: Op, build: Rewriter) -> list[Value]:
    """LayerNormalization(x, s, b) -> d / Sqrt(mean(d²) + epsilon) * s + b, for d = x - mean(x)."""
    y, mean, deviation = _standardized(op, build, _stashed(op, build), _last_axes(op))
    y = build.op("Mul", narrowed(build, y, op.result), op.operands[1])
    y = y if op.operand(2) is ABSENT else build.op("Add", y, op.operands[2])
    statistics = zip((mean, build.op("Reciprocal", deviation)), op.results[1:], strict=False)
    return [y, *(narrowed(build, value, result) for value, result in statistics)]


@decomposes("RMSNormalization")
def rms_norm_as_moments(op: Op, build: Rewriter) -> Value:
    """RMSNormalization(x, s) -> x / Sqrt(mean(x²) + epsilon) * s."""
    x, scale = _stashed(op, build), op.operands[1]
    y = build.op("Div", x, _root_mean_square(op, build, x, _last_axes(op)))
    return build.op("Mul", narrowed(build, y, scale), scale)


@decomposes("InstanceNormalization")
def instance_norm_as_moments(op: Op, build: Rewriter) -> Value:
    """InstanceNormalization(x, s, b) -> d / Sqrt(mean(d²) + epsilon) * s + b, for each channel."""
    x = widened(build, op.operands[0])
    require(rank_of(x) > 2, "its operand is not an image")
    return _affine_by_channel(op, build, _standardized(op, build, x, range(2, rank_of(x)))[0])


@decomposes("GroupNormalization")
def group_norm_as_instance_norm(op: Op, build: Rewriter) -> Value:
    """GroupNormalization(x, s, b) -> Reshape(InstanceNormalization(Reshape(x, [n, groups, -1]))) * s + b."""
    x, count = _stashed(op, build), op.attr("num_groups")
    groups = build.op("Reshape", x, shape=[0, count, -1])
    if x.dtype == DType.FLOAT:
        unit = np.ones(count, np.float32), np.zeros(count, np.float32)
        y = build.op("InstanceNormalization", groups, *unit, epsilon=op.attr("epsilon"))
    else:
        y = _standardized(op, build, groups, range(2, 3))[0]
    if op.version < SCALE_BY_CHANNEL_SINCE:
        return build.op("Reshape", _affine_by_channel(op, build, y), build.op("Shape", x))
    return _affine_by_channel(op, build, build.op("Reshape", y, build.op("Shape", x)))


@decomposes("BatchNormalization")
def batch_norm_as_affine(op: Op, build: Rewriter) -> Value:
    """BatchNormalization(x, s, b, mean, var) -> x * k + (b - mean * k), for k = s / Sqrt(var + epsilon)."""
    require(len(op.results) == 1 and not op.attr("training_mode"), "it is in training mode")
    require(op.attr("spatial", 1), "it has statistics for each position")
    x = widened(build, op.operands[0])
    scale, bias, mean, variance = (narrowed(build, each, x) for each in op.operands[1:])
    factor = build.op("Div", scale, build.op("Sqrt", build.op("Add", variance, epsilon_of(op))))
    shift = build.op("Sub", bias, build.op("Mul", mean, factor))
    factor, shift = (_by_channel(build, each, rank_of(x)) for each in (factor, shift))
    return narrowed(build, build.op("Add", build.op("Mul", x, factor), shift), op.result)


@decomposes("MeanVarianceNormalization")
def mean_variance_norm_as_moments(op: Op, build: Rewriter) -> Value:
    """MeanVarianceNormalization(x) -> d / (Sqrt(mean(d²)) + epsilon), for d = x - mean(x).

    Before opset 29 there is no epsilon, as in onnxruntime. The function body would lose the variance of
    numbers far from 0, since it squares them first.
    """
    x, axes = widened(build, op.operands[0]), list(op.attr("axes", MEAN_VARIANCE_AXES)) or None
    centered = build.op("Sub", x, build.op("ReduceMean", x, axes=axes))
    deviation = build.op("Sqrt", build.op("ReduceMean", build.op("Mul", centered, centered), axes=axes))
    if op.version >= MEAN_VARIANCE_EPSILON_SINCE:
        deviation = build.op("Add", deviation, op.attr("epsilon", 1e-9))
    return narrowed(build, build.op("Div", centered, deviation), op.result)


@decomposes("LpNormalization")
def lp_norm_as_quotient(op: Op, build: Rewriter) -> Value:
    """LpNormalization(x) -> x / norm(x), and 0 where the norm is 0."""
    x = widened(build, op.operands[0])
    norm = build.op("ReduceL1" if op.attr("p", 2) == 1 else "ReduceL2", x, axes=[stated_axis(op)])
    divisor = build.op("Where", build.op("Greater", norm, 0), norm, build.op("Add", norm, math.inf))  # or NaN
    return narrowed(build, build.op("Div", x, divisor), op.result)
