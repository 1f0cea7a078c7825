"""The operators that make a tensor from attributes, numbers or a shape."""

from __future__ import annotations

import math

import numpy as np

from ..dims.expressions import INT64_MAX, ceildiv, maximum, product, unknown
from ..graph.coercion import make_attribute
from ..graph.raw_builder import RawBuilder
from ..graph.value import TRACKED_TYPES, Value
from ..tensors.tensor import Tensor
from ..types.dtypes import Array, DType
from ..types.value_types import TensorType
from .base.construction import cast, counted_trip
from .base.conversion import Earlier
from .base.facts import Facts, Inferred, element_count, elements, fitted, given_shape
from .base.kernels import Deferred, common_type, ieee, ints, is_float, widened
from .base.marks import decomposition, lowers_from
from .base.movement import moves, view_of
from .base.operator import OnScalars, Operator, kernel, operator
from .base.refusal import require
from .base.traits import Trait

_LITERAL_TYPES = {"int": DType.INT64, "float": DType.FLOAT, "string": DType.STRING}


@operator("Constant")
class Constant(Operator):
    def infer(self) -> Inferred:
        ((name, attribute),) = self.op.attributes.items()
        data = attribute.value
        if name == "sparse_value":
            if data.values is None:
                raise ValueError("the sparse tensor has no values")
            return TensorType(data.values.dtype, data.shape)
        if name != "value":
            data = Tensor.of(data, _LITERAL_TYPES[name.removeprefix("value_").removesuffix("s")])
        return Facts(TensorType(data.dtype, data.shape), tensor=data if data.readable else None)

    @lowers_from(12)
    def as_tensor(self, form: Earlier) -> None:
        if any(name.startswith("value_") for name in form.attributes) and self.op.result.tensor is not None:
            form.attributes = {"value": make_attribute(self.op.result.tensor)}


@operator("Shape", Trait.TRACKED | Trait.MEASURES)
class ShapeOf(Operator):
    @property
    def axes(self) -> slice:
        """The axes whose dimensions it gives."""
        return slice(self.op.attr("start", 0), self.op.attr("end", INT64_MAX))

    def infer(self) -> Inferred:
        if (shape := self.op.operands[0].shape) is None:
            return TensorType(DType.INT64, (unknown(),))
        dims = shape[self.axes]
        return Facts(TensorType(DType.INT64, (len(dims),)), dims)

    @decomposition(exact=True, keeps_operator=True)
    def shape_without_range(self, build: RawBuilder) -> Value | None:
        """Shape(x, start, end) -> Shape(x)[start:end]."""
        if not self.op.attributes:
            return None
        return build.op("Slice", build.op("Shape", self.x), starts=[self.axes.start], ends=[self.axes.stop])


@moves("Shape")
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@operator("Size", Trait.TRACKED | Trait.MEASURES)
class ElementCount(Operator):
    def infer(self) -> Inferred:
        shape = self.op.operands[0].shape
        count = None if shape is None else (fitted(product(shape), DType.INT64),)
        return Facts(TensorType(DType.INT64, ()), count)


@moves("Size")
def size(x: Array) -> Array:
    return np.array(x.size, np.int64)


@operator("ConstantOfShape", Trait.TRACKED)
class ConstantOfShape(Operator):
    def infer(self) -> Inferred:
        tensor: Tensor = self.op.attr("value") or Tensor.of(0, DType.FLOAT)
        shape = given_shape(self.op.operands[0])
        type_, count = TensorType(tensor.dtype, shape), element_count(shape)
        if not tensor.readable:
            return type_
        fill = tensor.array().reshape(())
        if count is None or tensor.dtype not in TRACKED_TYPES:
            return Facts(type_, fill=fill)
        return Facts(type_, (int(fill),) * count, fill)


@moves("ConstantOfShape", data=0)
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Deferred:
    element = np.zeros((), np.float32) if value is None else value.reshape(())
    return view_of(np.broadcast_to(element, ints(shape)), lambda *_: element)


@operator("EyeLike", Trait.ROUNDS_FREELY)
class ShapedLike(Operator):
    def infer(self) -> Inferred:
        x = self.op.operands[0]
        return TensorType(DType(self.op.attr("dtype", x.dtype)), x.shape)


@moves("EyeLike")
def eye_like(x: Array, *, dtype: int | None = None, k: int = 0) -> Deferred:
    rows, columns = x.shape
    element = x.dtype if dtype is None else DType(dtype).numpy
    return Deferred(x.shape, element, lambda: np.eye(rows, columns, max(-rows, min(k, columns)), element))


@operator("Range", Trait.TRACKED | Trait.STEPS | Trait.WIDENS)
class Range(OnScalars):
    def infer(self) -> Inferred:
        operands = self.op.operands
        dtype = operands[0].dtype or operands[1].dtype
        start, limit, delta = map(elements, operands)
        if start and limit and delta and isinstance(step := delta[0], int) and step:
            span = limit[0] - start[0]
            count = maximum(ceildiv(span if step > 0 else -span, abs(step)), 0)
            tracked = element_count([count])
            items = None if tracked is None else tuple(start[0] + index * step for index in range(tracked))
            return Facts(TensorType(dtype, (count,)), items)
        numbers = [x.tensor.array().reshape(()) for x in operands if x.tensor and x.tensor.size == 1]
        if len(numbers) == 3 and dtype in (DType.FLOAT, DType.DOUBLE):
            first, last, stride = numbers
            with np.errstate(all="ignore"):
                narrow, wide = float((last - first) / stride), float((last - np.float64(first)) / stride)
            # Runtimes divide in different precisions, so the count is known only where they agree.
            if math.isfinite(narrow) and math.isfinite(wide) and math.ceil(narrow) == math.ceil(wide):
                return TensorType(dtype, (max(math.ceil(wide), 0),))
        return TensorType(dtype, (unknown(),))

    @decomposition(needs="Loop", exact=True)
    def range_as_loop(self, build: RawBuilder) -> Value | None:
        """A Range of floats -> a Loop that adds the step, as often as float64 says.

        onnx's function counts in float32, where 0.3 / 0.1 is 3, and onnxruntime makes 4 elements.
        """
        if (dtype := self.op.result.dtype) not in (DType.FLOAT, DType.DOUBLE):
            return None
        start, _, step = operands = self.specified_operands(build)
        first, last, stride = (cast(build, x, DType.DOUBLE) for x in operands)
        count = cast(
            build, build.op("Ceil", build.op("Div", build.op("Sub", last, first), stride)), DType.INT64
        )
        trip, _ = counted_trip(build)
        current = trip.input("current", TensorType(dtype, ()))
        trip.output(trip.op("Add", current, step))
        trip.output(current)
        return build.multi("Loop", 2, count, build.constant(True), start, body=trip.region)[1]


@kernel("Range", exact=ieee)
def arange(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Deferred:
    """Floats are summed step by step, as the operator's function body and onnxruntime do."""
    dtype = common_type(start, limit, delta)
    first, last, step = (widened(operand).item() for operand in (start, limit, delta))
    require(step != 0 and stash_type == 1, "the step is zero, or the sum has an unusual type")
    if not is_float(dtype):
        count = max(-((first - last) // step), 0)
        return Deferred((count,), dtype, lambda: first + np.arange(count, dtype=np.int64) * step)
    count = max(math.ceil((last - first) / step), 0)

    def compute() -> Array:
        terms = np.full(count, step, widened(start).dtype)
        terms[:1] = first
        return np.cumsum(terms)

    return Deferred((count,), dtype, compute)
