"""The normalizations. Their decompositions compute 16-bit floats in float32."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..graph.module import Module
from ..graph.raw_builder import RawBuilder
from ..graph.value import ABSENT, Value
from ..types.dtypes import FLOATS, Array, DType
from ..types.value_types import TensorType
from .base.axes import normal_axes
from .base.axis_map import AxisMap, along_last_axes, by_equation, every_axis, mapped, rebuilt
from .base.construction import cast, narrowed, rank_of, widened
from .base.conversion import Earlier, Editor, Steps
from .base.facts import Inferred, axis_of, like, unify
from .base.faults import Faults, axis_faults, broadcast_faults, channel_faults
from .base.kernels import (
    ALL,
    Deferred,
    distinct_axes,
    eager,
    in_floats,
    one_axis,
    together,
)
from .base.marks import decomposition, lowers_from, raises_to, retired
from .base.operator import Operator, Stated, kernel, operator
from .base.positive import has_pixels
from .base.refusal import Refusal, require, supported
from .base.traits import Trait
from .randomness import Trainable

_NORMALIZES = Trait.NORMALIZES | Trait.MAGNIFIES | Trait.ROUNDS_FREELY
# Before this opset, the scale and bias of a GroupNormalization had one element for each group.
_SCALE_BY_CHANNEL_SINCE = 21
# From this opset on, MeanVarianceNormalization has an epsilon, which onnxruntime omits before.
_MEAN_VARIANCE_EPSILON_SINCE = 29
_MEAN_VARIANCE_AXES = (0, 2, 3)


def is_model_input(x: Value) -> bool:
    """InstanceNormalization crashes on an image without pixels, unless that is an input of the model."""
    return x.home is not None and isinstance(x.home.owner, Module)


def _by_channel(build: RawBuilder, vector: Value, rank: int) -> Value:
    return build.op("Unsqueeze", vector, axes=list(range(1, rank - 1))) if rank > 2 else vector


class Normalization(Operator):
    """One that divides by Sqrt(variance + epsilon), and then applies a scale."""

    epsilon = Stated("epsilon", 1e-5)
    traits = _NORMALIZES

    @property
    def stash_type(self) -> int:
        dtype: int = self.op.attr("stash_type", DType.FLOAT)
        return dtype

    def _stashed(self, build: RawBuilder) -> Value:
        is_double = self.stash_type == DType.DOUBLE
        return cast(build, self.x, DType.DOUBLE) if is_double else widened(build, self.x)

    def _root_mean_square(self, build: RawBuilder, x: Value, axes: Iterable[int]) -> Value:
        mean = build.op("ReduceMean", build.op("Mul", x, x), axes=list(axes))
        return build.op("Sqrt", build.op("Add", mean, self.epsilon))

    def _standardized(self, build: RawBuilder, x: Value, axes: range) -> tuple[Value, Value, Value]:
        """(x - mean) / deviation, with the mean and the deviation."""
        mean = build.op("ReduceMean", x, axes=list(axes))
        centered = build.op("Sub", x, mean)
        deviation = self._root_mean_square(build, centered, axes)
        return build.op("Div", centered, deviation), mean, deviation

    def _affine_by_channel(self, build: RawBuilder, y: Value) -> Value:
        scale, bias = (_by_channel(build, operand, rank_of(y)) for operand in self.op.operands[1:3])
        return build.op("Add", build.op("Mul", narrowed(build, y, self.op.result), scale), bias)


class OverLastAxes(Normalization):
    @property
    def _last_axes(self) -> range:
        return range(self.axis if self.axis < 0 else self.axis - rank_of(self.x), 0)

    def axis_map(self) -> AxisMap | None:
        return along_last_axes(self.op, self.axis, count=len(self.op.operands))


@operator("LayerNormalization", Trait.ADDS_BIAS)
class LayerNormalization(OverLastAxes):
    def infer(self) -> Inferred:
        x = self.op.operands[0]
        axis = axis_of(self.axis, len(x.shape)) if x.shape else 0
        statistics = x.shape and x.shape[:axis] + (1,) * (len(x.shape) - axis)
        return [like(x, x.shape), *[TensorType(DType(self.stash_type), statistics)] * 2]

    def faults(self) -> Faults:
        return broadcast_faults(self.op, 1, 2)

    @decomposition()
    def layer_norm_as_moments(self, build: RawBuilder) -> list[Value]:
        """LayerNormalization(x, s, b) -> d / Sqrt(mean(d²) + epsilon) * s + b, for d = x - mean(x)."""
        op = self.op
        y, mean, deviation = self._standardized(build, self._stashed(build), self._last_axes)
        y = build.op("Mul", narrowed(build, y, op.result), op.operands[1])
        y = y if op.operand(2) is ABSENT else build.op("Add", y, op.operands[2])
        statistics = zip((mean, build.op("Reciprocal", deviation)), op.results[1:], strict=False)
        return [y, *(narrowed(build, value, result) for value, result in statistics)]


@operator("RMSNormalization")
class RMSNormalization(OverLastAxes):
    def infer(self) -> Inferred:
        return like(self.op.operands[1], self.x.shape)

    def faults(self) -> Faults:
        return broadcast_faults(self.op, 1)

    @decomposition()
    def rms_norm_as_moments(self, build: RawBuilder) -> Value:
        """RMSNormalization(x, s) -> x / Sqrt(mean(x²) + epsilon) * s."""
        x, scale = self._stashed(build), self.op.operands[1]
        y = build.op("Div", x, self._root_mean_square(build, x, self._last_axes))
        return build.op("Mul", narrowed(build, y, scale), scale)


@operator("InstanceNormalization", Trait.KEEPS_TYPE | Trait.ADDS_BIAS)
class InstanceNormalization(Normalization):
    equation = "n c ..., c, c -> n c ..."

    @property
    def keeps_layout(self) -> bool:
        return is_model_input(self.x) and not has_pixels(self.x)

    def faults(self) -> Faults:
        return channel_faults(self.op, 1, 2)

    @decomposition()
    def instance_norm_as_moments(self, build: RawBuilder) -> Value:
        """InstanceNormalization(x, s, b) -> d / Sqrt(mean(d²) + epsilon) * s + b, for each channel."""
        x = widened(build, self.x)
        require(rank_of(x) > 2, "its operand is not an image")
        return self._affine_by_channel(build, self._standardized(build, x, range(2, rank_of(x)))[0])


@operator("GroupNormalization", Trait.KEEPS_TYPE)
class GroupNormalization(Normalization):
    equation = "n ... -> n ..."
    is_irregular = True  # its function broadcasts the scale and the bias

    @decomposition()
    def group_norm_as_instance_norm(self, build: RawBuilder) -> Value:
        """GroupNormalization(x, s, b) -> InstanceNormalization(x) * s + b, with x as [n, groups, -1]."""
        x, count = self._stashed(build), self.op.attr("num_groups")
        groups = build.op("Reshape", x, shape=[0, count, -1])
        if x.dtype == DType.FLOAT:
            unit = np.ones(count, np.float32), np.zeros(count, np.float32)
            y = build.op("InstanceNormalization", groups, *unit, epsilon=self.op.attr("epsilon"))
        else:
            y = self._standardized(build, groups, range(2, 3))[0]
        if self.op.version < _SCALE_BY_CHANNEL_SINCE:
            return build.op("Reshape", self._affine_by_channel(build, y), build.op("Shape", x))
        return self._affine_by_channel(build, build.op("Reshape", y, build.op("Shape", x)))

    @raises_to(_SCALE_BY_CHANNEL_SINCE, needs_facts=True)
    def scale_by_channel(self, edit: Editor) -> Steps:
        yield
        channels, one = edit.op("Shape", self.x, start=1, end=2), edit.constant([1], DType.INT64)
        width = edit.op("Div", channels, edit.op("Shape", self.op.operand(1)))
        shape = edit.op("Concat", one, width, axis=0)
        for position in (1, 2):
            column = edit.op("Unsqueeze", self.op.operand(position), axes=[1])
            edit.put(position, edit.op("Reshape", edit.op("Expand", column, shape), channels))
        edit.update(stash_type=DType.DOUBLE if self.x.dtype == DType.DOUBLE else None)

    @lowers_from(_SCALE_BY_CHANNEL_SINCE)
    def scale_by_group(self, form: Earlier) -> None:
        raise Refusal("with a scale for each channel")


@operator("BatchNormalization")
class BatchNormalization(Normalization, Trainable):
    traits = Trait.ROUNDS_FREELY | Trait.OVERWRITES

    @property
    def is_training(self) -> bool:
        return len(self.op.results) != 1 or bool(self.op.attr("training_mode"))

    @property
    def overwritten(self) -> list[Value]:
        return self.op.operands[3:5] if self.is_training else []

    @property
    def is_affine(self) -> bool:
        """Whether it uses its stored statistics, one for each channel."""
        return not self.is_training and all(operand.rank == 1 for operand in self.op.operands[1:])

    def infer(self) -> Inferred:
        x, _, _, mean, _ = self.op.operands
        if x.shape and mean.shape and len(x.shape) > 1:
            unify(x.shape[1], mean.shape[0])
        return [like(x, x.shape), *[like(mean, mean.shape)] * 4]

    def axis_map(self) -> AxisMap | None:
        image = "n c " + " ".join(f"s{axis}" for axis in every_axis(self.op.result)[2:])
        return by_equation(self.op, f"{image}, c, c, c, c -> {image}") if self.is_affine else None

    @decomposition()
    def batch_norm_as_affine(self, build: RawBuilder) -> Value:
        """BatchNormalization(x, s, b, mean, var) -> x * k + (b - mean * k); k = s / Sqrt(var + epsilon)."""
        require(not self.is_training, "it is in training mode")
        require(self.op.attr("spatial", 1), "it has statistics for each position")
        x = widened(build, self.x)
        scale, bias, mean, variance = (narrowed(build, operand, x) for operand in self.op.operands[1:])
        factor = build.op("Div", scale, build.op("Sqrt", build.op("Add", variance, self.epsilon)))
        shift = build.op("Sub", bias, build.op("Mul", mean, factor))
        factor, shift = (_by_channel(build, vector, rank_of(x)) for vector in (factor, shift))
        return narrowed(build, build.op("Add", build.op("Mul", x, factor), shift), self.op.result)

    @raises_to(9, needs_facts=True)
    def always_spatial(self, edit: Editor) -> Steps:
        is_spatial = edit.literal("spatial", 1) or self.op.operand(1).rank == 1
        require(is_spatial, "it has statistics for each position")
        yield
        edit.update(spatial=None)

    @raises_to(14)
    def explicit_training(self, edit: Editor) -> Steps:
        """More than one result used to mean training."""
        op = self.op
        trains = any(result.name != "" for result in op.results[1:]) and not edit.literal("is_test")
        require(not self.uses_results_from(3 if trains else 1), "its saved statistics are used")
        yield
        op.raw_set_results(op.results[: 3 if trains else 1])
        if trains:
            op.raw_set_results([*op.results, *(Value() for _ in range(3 - len(op.results)))])
            edit.update(training_mode=1)

    @lowers_from(14)
    def one_result(self, form: Earlier) -> None:
        require(not form.literal("training_mode"), "in this training mode")
        del form.results[1:]


@operator("MeanVarianceNormalization", Trait.KEEPS_TYPE | _NORMALIZES)
class MeanVarianceNormalization(Operator):
    keeps_layout = True

    def axis_map(self) -> AxisMap | None:
        """n * d -> n * d"""
        labels = every_axis(self.x)
        if not (axes := normal_axes(self.op.attr("axes", _MEAN_VARIANCE_AXES), len(labels))):
            return None
        return mapped(
            self.op, [labels], [labels], axes, lambda new: rebuilt(self.op, axes=new.positions(axes))
        )

    @decomposition()
    def mean_variance_norm_as_moments(self, build: RawBuilder) -> Value:
        """MeanVarianceNormalization(x) -> d / (Sqrt(mean(d²)) + epsilon), for d = x - mean(x).

        Before opset 29 there is no epsilon, as in onnxruntime. The function body would lose the variance of
        numbers far from 0, since it squares them first.
        """
        x, axes = widened(build, self.x), list(self.op.attr("axes", _MEAN_VARIANCE_AXES)) or None
        centered = build.op("Sub", x, build.op("ReduceMean", x, axes=axes))
        deviation = build.op("Sqrt", build.op("ReduceMean", build.op("Mul", centered, centered), axes=axes))
        if self.op.version >= _MEAN_VARIANCE_EPSILON_SINCE:
            deviation = build.op("Add", deviation, self.op.attr("epsilon", 1e-9))
        return narrowed(build, build.op("Div", centered, deviation), self.op.result)

    experimental = retired(9)

    @raises_to(13)
    def stated_axes(self, edit: Editor) -> Steps:
        """The default stayed, but onnx's checker no longer finds it when it expands the function body."""
        return edit.pin({"axes": _MEAN_VARIANCE_AXES})

    @lowers_from(_MEAN_VARIANCE_EPSILON_SINCE)
    def no_epsilon(self, form: Earlier) -> None:
        """onnxruntime's kernel for the earlier versions adds none, so the op is decomposed."""
        raise Refusal("with an epsilon")


@operator("LpNormalization", Trait.KEEPS_TYPE | Trait.ALONG_AXIS | _NORMALIZES)
class LpNormalization(Operator):
    def faults(self) -> Faults:
        return axis_faults(self.op, self.op.ints("axis"))

    @decomposition()
    def lp_norm_as_quotient(self, build: RawBuilder) -> Value:
        """LpNormalization(x) -> x / norm(x), and 0 where the norm is 0."""
        x = widened(build, self.x)
        norm = build.op("ReduceL1" if self.op.attr("p", 2) == 1 else "ReduceL2", x, axes=[self.axis])
        is_positive, infinite = build.op("Greater", norm, 0), build.op("Add", norm, math.inf)  # or NaN
        divisor = build.op("Where", is_positive, norm, infinite)
        return narrowed(build, build.op("Div", x, divisor), self.op.result)


@operator("LRN", Trait.KEEPS_TYPE | Trait.ROUNDS_FREELY)
class LRN(Operator):
    equation = "n ... -> n ..."


def _moments(x: Array, axes: Iterable[int], epsilon: float) -> tuple[Any, Any, Any]:
    """(x - mean) / deviation, with the mean and the deviation."""
    x, axes = in_floats(x), tuple(axes)
    mean = x.mean(axes, np.float64, keepdims=True).astype(x.dtype)
    centered = x - mean
    deviation = np.sqrt(np.square(centered).mean(axes, keepdims=True) + x.dtype.type(epsilon))
    return centered / deviation, mean, deviation


def _along_channels(x: Array, *vectors: Array) -> list[Array]:
    require(all(vector.shape == x.shape[1:2] for vector in vectors), "an operand does not fit the channels")
    return [in_floats(vector).reshape(-1, *[1] * (x.ndim - 2)) for vector in vectors]


@kernel("LayerNormalization", data=ALL)
def layer_norm(
    x: Array, scale: Array, bias: Any = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Deferred]:
    axis = one_axis(axis, x.ndim)
    supported(stash_type in FLOATS, "its stash_type is no type of floats")
    statistics = x.shape[:axis] + (1,) * (x.ndim - axis), DType(stash_type).numpy

    def compute() -> list[Any]:
        y, mean, deviation = _moments(x, range(axis, x.ndim), epsilon)
        return [y * in_floats(scale) + (0 if bias is None else in_floats(bias)), mean, 1 / deviation]

    return together([(x.shape, x.dtype), statistics, statistics], compute)


@kernel("RMSNormalization", data=ALL)
def rms_norm(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Deferred:
    def compute() -> Any:
        mean = np.square(in_floats(x)).mean(tuple(range(one_axis(axis, x.ndim), x.ndim)), keepdims=True)
        return in_floats(x) / np.sqrt(mean + epsilon) * in_floats(scale)

    return eager(x.shape, scale.dtype, compute)


@kernel("GroupNormalization", since=_SCALE_BY_CHANNEL_SINCE, data=1)
def group_norm(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Deferred:
    scale, bias = _along_channels(x, scale, bias)
    require(x.shape[1] % num_groups == 0, "the channels cannot form that many groups")
    groups = x.reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    return eager(x.shape, x.dtype, lambda: _moments(groups, [2], epsilon)[0].reshape(x.shape) * scale + bias)


@kernel("GroupNormalization", data=1)
def group_norm_by_group(x: Array, scale: Array, bias: Array, *, num_groups: int, **rest: Any) -> Deferred:
    scale, bias = (vector.repeat(x.shape[1] // num_groups) for vector in (scale, bias))
    return group_norm(x, scale, bias, num_groups=num_groups, **rest)


@kernel("InstanceNormalization", data=1)
def instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Deferred:
    return group_norm(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


@kernel("BatchNormalization", since=7, data=1, counted=True)
def batch_norm(x: Array, *vectors: Array, outputs: int, epsilon: float = 1e-5, **mode: Any) -> Deferred:
    supported(outputs == 1 and not mode.get("training_mode"), "it is in training mode")
    supported(mode.get("spatial", 1) and x.ndim > 1, "its statistics are not those of channels")
    scale, bias, mean, variance = _along_channels(x, *vectors)
    return eager(
        x.shape, x.dtype, lambda: (in_floats(x) - mean) * (scale / np.sqrt(variance + epsilon)) + bias
    )


@kernel("LpNormalization", data=1)
def lp_norm(x: Array, *, axis: int = -1, p: int = 2) -> Deferred:
    def compute() -> Any:
        norm = np.linalg.norm(in_floats(x), p, one_axis(axis, x.ndim), keepdims=True)
        require(p in (1, 2) and not np.isnan(norm).any(), "runtimes disagree on NaN, and on other norms")
        return in_floats(x) / np.where(norm == 0, np.inf, norm)

    return eager(x.shape, x.dtype, compute)


@kernel("MeanVarianceNormalization", data=1)
def mean_variance_norm(x: Array, *, axes: Any = _MEAN_VARIANCE_AXES, epsilon: float = 0) -> Deferred:
    def compute() -> Any:
        y, _, deviation = _moments(x, distinct_axes(axes or tuple(range(x.ndim)), x.ndim), 0)
        require(epsilon or deviation.all(), "runtimes disagree on a variance of zero")
        return np.where(deviation == 0, 0, y * (deviation / (deviation + epsilon)))

    return eager(x.shape, x.dtype, compute)


kernel("MeanVarianceNormalization", since=_MEAN_VARIANCE_EPSILON_SINCE, data=1)(
    functools.partial(mean_variance_norm, epsilon=1e-9)
)


@kernel("LRN", data=1)
def local_response_norm(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1
) -> Deferred:
    supported(size % 2, "runtimes disagree on an even size")
    reach = min(size // 2, x.shape[1])

    def compute() -> Any:
        squares = np.pad(np.square(in_floats(x)), [(0, 0), (reach, reach), *[(0, 0)] * (x.ndim - 2)])
        sums = np.lib.stride_tricks.sliding_window_view(squares, 2 * reach + 1, 1).sum(-1)
        return in_floats(x) / (bias + alpha / size * sums) ** beta

    return eager(x.shape, x.dtype, compute, x.size * 2 * reach)
