"""The standard operators that quantize and dequantize."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..dims.expressions import differ
from ..graph.raw_builder import RawBuilder
from ..graph.value import ABSENT, Value
from ..types import dtypes
from ..types.dtypes import INTEGERS, Array, DType
from ..types.value_types import TensorType
from .base.axes import normal_axes
from .base.axis_map import AxisMap, Layout, Rebuild, every_axis, mapped, rebuilt
from .base.construction import cast, dtype_of, known_axis, rank_of, rebuild
from .base.conversion import Earlier
from .base.facts import Inferred
from .base.faults import Faults, shapes_differ
from .base.kernels import (
    Deferred,
    eager,
    one_axis,
    widened,
)
from .base.marks import decomposition, lowers_from
from .base.operator import Operator, Stated, kernel, operator
from .base.refusal import Unspecified, require, supported
from .base.traits import Trait

operator("DequantizePacked", Trait.QUANTIZES)(Operator)
# The shapes of a scale or zero point that holds for the whole tensor.
_SINGLE = ((), (1,))


class LinearQuantizer(Operator):
    has_blocks = Stated("block_size", False)
    traits = Trait.QUANTIZES
    default_axis = 1

    @property
    def scale(self) -> Value:
        return self.op.operand(1)

    @property
    def zero_point(self) -> Value:
        return self.op.operand(2)

    @property
    def output_dtype(self) -> DType:
        """UNDEFINED if it follows from the operands."""
        return DType(self.op.attr("output_dtype") or 0)

    def faults(self) -> Faults:
        scale, shape, axis = self.scale.shape, self.op.result.shape, self.axis
        if shape is None or self.has_blocks or not scale or not differ(scale[0], 1):
            return
        if not -len(shape) <= axis < len(shape) or shapes_differ(scale, (shape[axis],)):
            yield f"scales of the shape {list(scale)} do not fit axis {axis} of {list(shape)}"

    def axis_map(self) -> AxisMap | None:
        """b c d, c, c -> b c d, or with one scale for the whole tensor"""
        op, labels = self.op, every_axis(self.op.result)
        if self.scale.shape in _SINGLE:
            return mapped(op, [labels], [labels], (), lambda _: rebuilt(op))
        axes = normal_axes([self.axis], len(labels))
        if axes is None or self.has_blocks:
            return None

        def plan(new: Layout) -> Rebuild | None:
            are_vectors = all(operand in (axes, None) for operand in new.operands[1:])
            return rebuilt(op, axis=new.results[0].index(axes[0])) if are_vectors else None

        return mapped(op, [labels, axes, axes], [labels], (), plan)

    @lowers_from(13)
    def one_scale(self, form: Earlier) -> None:
        require(self.scale.shape in _SINGLE, "with a scale for each channel")
        form.update(axis=None)


@operator("QuantizeLinear")
class QuantizeLinear(LinearQuantizer):
    def infer(self) -> Inferred:
        dtype = (self.output_dtype or DType.UINT8) if self.zero_point is ABSENT else self.zero_point.dtype
        return TensorType(dtype, self.op.operands[0].shape)

    @decomposition(exact=True, keeps_operator=True)
    def quantize_with_zero_point(self, build: RawBuilder) -> list[Value] | None:
        """QuantizeLinear(x, scale, output_dtype) -> QuantizeLinear(x, scale, zeros of that type)."""
        if self.zero_point is not ABSENT or self.output_dtype not in INTEGERS:
            return None
        zeros = build.op("Expand", build.constant(0, self.output_dtype), build.op("Shape", self.scale))
        return rebuild(build, self.op, [self.x, self.scale, zeros], output_dtype=None)

    @lowers_from(21)
    def type_of_zero_point(self, form: Earlier) -> None:
        if self.zero_point is not ABSENT or form.literal("output_dtype", 0) in (0, DType.UINT8):
            form.update(output_dtype=None)

    @lowers_from(19)
    def no_saturation(self, form: Earlier) -> None:
        """It concerns only the 8-bit floats, which came with it."""
        form.update(saturate=None)


@operator("DequantizeLinear")
class DequantizeLinear(LinearQuantizer):
    def infer(self) -> Inferred:
        return TensorType(self.output_dtype or self.op.operands[1].dtype, self.op.operands[0].shape)

    @decomposition(keeps_operator=True)
    def dequantize_as_product(self, build: RawBuilder) -> Value:
        """DequantizeLinear(x, scale, zero) -> (Cast(x) - Cast(zero)) * scale, unless it has blocks."""
        require(not self.has_blocks, "it uses blocked quantization")
        x = self.x

        def aligned(value: Value) -> Value:
            value = cast(build, value, DType.FLOAT)
            if value.shape in _SINGLE:
                return build.op("Reshape", value, build.constant([], DType.INT64))
            return build.op("Reshape", value, shape=[-1, *[1] * (rank_of(x) - 1 - known_axis(x, self.axis))])

        y = cast(build, x, DType.FLOAT)
        y = y if self.zero_point is ABSENT else build.op("Sub", y, aligned(self.zero_point))
        return cast(build, build.op("Mul", y, aligned(self.scale)), dtype_of(self.op.result))

    @lowers_from(23)
    def type_of_scale(self, form: Earlier) -> None:
        if form.literal("output_dtype", 0) in (0, self.scale.dtype):
            form.update(output_dtype=None)


@operator("DynamicQuantizeLinear", Trait.QUANTIZES)
class DynamicQuantizeLinear(Operator):
    def infer(self) -> Inferred:
        shape = self.op.operands[0].shape
        return [TensorType(DType.UINT8, shape), TensorType(DType.FLOAT, ()), TensorType(DType.UINT8, ())]


def _spread(numbers: Array | None, x: Array, axis: int, block_size: int) -> Array:
    """Scales or zero points as floats, in a shape that broadcasts against x."""
    if numbers is None:
        return np.zeros((), np.float32)
    numbers = numbers if numbers.dtype.char in "id" else numbers.astype(np.float32)
    if numbers.size == 1:
        return numbers.reshape(())
    axis = one_axis(axis, x.ndim)
    if block_size:
        return np.take(numbers, np.arange(x.shape[axis]) // block_size, axis)
    return numbers.reshape(x.shape[axis], *[1] * (x.ndim - 1 - axis))


def _saturated(y: Any, zero: Array, dtype: DType, saturate: int) -> Any:
    if "int" in dtype.numpy_name:
        require(not np.isnan(y).any(), "runtimes disagree on NaN")
        low = 0 if dtype.numpy_name.startswith("u") else -(1 << dtype.bits - 1)
        return np.clip(np.rint(y) + zero, low, low + (1 << dtype.bits) - 1).astype(np.int32)
    import ml_dtypes  # slow to import, and few models need it

    require(np.isfinite(y).all() and not zero.any(), "runtimes disagree on infinities and zero points")
    limits: Any = ml_dtypes.finfo
    largest = float(limits(dtype.numpy).max)
    return np.clip(y, -largest, largest) if saturate else y


@kernel("QuantizeLinear", data=1)
def quantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    precision: int = 0,
) -> Deferred:
    supported(precision in (0, DType.FLOAT), "it divides in another precision")
    dtype = DType(output_dtype or DType.UINT8) if zero is None else dtypes.dtype_of(zero.dtype)

    def compute() -> Any:
        divisor, offset = (_spread(numbers, x, axis, block_size) for numbers in (scale, zero))
        return np.asarray(_saturated(widened(x) / divisor, offset, dtype, saturate)).astype(dtype.numpy)

    return eager(x.shape, dtype.numpy, compute)


@kernel("DequantizeLinear", data=1)
def dequantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Deferred:
    def compute() -> Any:
        factor, offset = (_spread(numbers, x, axis, block_size) for numbers in (scale, zero))
        return (x.astype(factor.dtype) - offset.astype(factor.dtype)) * factor

    return eager(x.shape, DType(output_dtype).numpy if output_dtype else scale.dtype, compute)


@kernel("DynamicQuantizeLinear")
def quantize_dynamically(x: Array) -> list[Any]:
    require(np.isfinite(x).all(), "runtimes disagree on a range that is not finite")
    if not x.any():
        usual = np.zeros(x.shape, np.uint8), np.ones((), x.dtype), np.zeros((), np.uint8)
        raise Unspecified("runtimes disagree on the scale of zeros", *usual)
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.asarray((high - low) / x.dtype.type(255))
    zero = np.asarray(np.rint(-low / scale).clip(0, 255), np.uint8)
    return [quantize(x, scale, zero), scale, zero]
