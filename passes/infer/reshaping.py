"""Ops that make, read or change a shape and leave the elements alone."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ...ir.dims.expressions import Dim, ceildiv, differ, floordiv, maximum, product, unknown
from ...ir.graph.op import Op
from ...ir.graph.value import TRACKED_TYPES, Value
from ...ir.ops.base.axes import stated_axis
from ...ir.ops.base.facts import (
    Facts,
    Inferred,
    ShapeError,
    argument,
    as_array,
    axis_of,
    broadcast_shapes,
    check_axes,
    element_count,
    elements,
    fitted,
    infers,
    moved,
    sized,
    unify,
)
from ...ir.ops.base.positive import is_positive
from ...ir.ops.reshape import Reshape
from ...ir.tensors.tensor import Tensor
from ...ir.types.dtypes import DType
from ...ir.types.value_types import Shape, TensorType, static

_LITERAL_TYPES = {"int": DType.INT64, "float": DType.FLOAT, "string": DType.STRING}


@infers("Constant")
def _constant(op: Op) -> Inferred:
    ((name, attribute),) = op.attributes.items()
    data = attribute.value
    if name == "sparse_value":
        if data.values is None:
            raise ValueError("the sparse tensor has no values")
        return TensorType(data.values.dtype, data.shape)
    if name != "value":
        data = Tensor.of(data, _LITERAL_TYPES[name.removeprefix("value_").removesuffix("s")])
    return Facts(TensorType(data.dtype, data.shape), tensor=data if data.readable else None)


@infers("Shape")
def _shape(op: Op) -> Inferred:
    shape = op.operands[0].shape
    if shape is None:
        return TensorType(DType.INT64, (unknown(),))
    dims = shape[op.attr("start", 0) : op.attr("end")]
    return Facts(TensorType(DType.INT64, (len(dims),)), dims)


@infers("Size")
def _size(op: Op) -> Inferred:
    shape = op.operands[0].shape
    return Facts(
        TensorType(DType.INT64, ()), None if shape is None else (fitted(product(shape), DType.INT64),)
    )


def _same_elements(x: Value, shape: Sequence[Dim] | None) -> Facts:
    return moved(x, shape, None if element_count(shape) is None else elements(x))


@infers("Reshape")
def _reshape(op: Op) -> Inferred:
    x, target = op.operands[0], argument(op, "shape")
    if target is None:
        return moved(x, None)
    reshape = Reshape.of(op)
    copies = () if reshape.allow_zero or x.shape is None else target[len(x.shape) :]
    if target.count(-1) > 1 or 0 in copies or any(isinstance(entry, int) and entry < -1 for entry in target):
        raise ShapeError(f"{list(target)} is not a valid target")
    found = reshape.sizes(x.shape)
    known = [dim for dim in found if dim is not None]
    is_checkable = len(known) == len(target) and static(x.shape) is not None
    if x.shape is not None and (is_checkable or len(known) == len(target) - 1):
        total, rest = product(x.shape), product(known)
        if len(known) == len(target):
            if isinstance(total, int) and isinstance(rest, int) and total != rest:
                raise ShapeError(f"{list(x.shape)} cannot be reshaped to {known}")
        elif rest != 0 and (target[found.index(None)] == -1 or is_positive(rest)):
            if isinstance(total, int) and isinstance(rest, int) and total % rest:
                raise ShapeError(f"{list(x.shape)} cannot be reshaped to {list(target)}")
            found[found.index(None)] = floordiv(total, rest)
    return _same_elements(x, [unknown() if dim is None else dim for dim in found])


@infers("Flatten")
def _flatten(op: Op) -> Inferred:
    x, axis = op.operands[0], stated_axis(op)
    if x.shape is None:
        return moved(x, (1 if axis == 0 else unknown(), unknown()))
    axis = axis if axis == len(x.shape) else axis_of(axis, len(x.shape))
    return _same_elements(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@infers("Squeeze")
def _squeeze(op: Op) -> Inferred:
    x, axes = op.operands[0], op.ints("axes")
    # With an empty list of axes, onnxruntime squeezes every axis and the specification none.
    if x.shape is None or (op.has("axes") and not axes):
        return moved(x, None)
    if axes is None:
        decided = all(dim == 1 or differ(dim, 1) for dim in x.shape)
        return _same_elements(x, [dim for dim in x.shape if dim != 1] if decided else None)
    gone = {axis_of(axis, len(x.shape)) for axis in axes}
    for axis in gone:
        unify(x.shape[axis], 1)
    return _same_elements(x, [dim for axis, dim in enumerate(x.shape) if axis not in gone])


@infers("Unsqueeze")
def _unsqueeze(op: Op) -> Inferred:
    x, axes = op.operands[0], op.ints("axes")
    if x.shape is None or axes is None:
        return moved(x, None)
    check_axes(axes, len(x.shape) + len(axes))
    shape = list(x.shape)
    for axis in sorted(axis_of(axis, len(x.shape) + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return _same_elements(x, shape)


@infers("Expand")
def _expand(op: Op) -> Inferred:
    x = op.operands[0]
    shape = broadcast_shapes([x.shape, _sizes(op.operands[1])])
    if element_count(shape) is None or (items := x.elements()) is None:
        return moved(x, shape)
    return moved(x, shape, list(np.broadcast_to(as_array(x, items), static(shape) or ()).flat))


def _sizes(value: Value) -> Shape | None:
    items = elements(value)
    return None if items is None else tuple(map(sized, items))


@infers("ConstantOfShape")
def _constant_of_shape(op: Op) -> Inferred:
    tensor: Tensor = op.attr("value") or Tensor.of(0, DType.FLOAT)
    shape = _sizes(op.operands[0])
    type_, count = TensorType(tensor.dtype, shape), element_count(shape)
    if not tensor.readable:
        return type_
    fill = tensor.array().reshape(())
    return Facts(
        type_, (int(fill),) * count if count is not None and tensor.dtype in TRACKED_TYPES else None, fill
    )


@infers("Range")
def _range(op: Op) -> Inferred:
    dtype = op.operands[0].dtype or op.operands[1].dtype
    start, limit, delta = map(elements, op.operands)
    if start and limit and delta and isinstance(step := delta[0], int) and step:
        span = limit[0] - start[0]
        count = maximum(ceildiv(span if step > 0 else -span, abs(step)), 0)
        tracked = element_count([count])
        items = None if tracked is None else tuple(start[0] + index * step for index in range(tracked))
        return Facts(TensorType(dtype, (count,)), items)
    numbers = [v.tensor.array().reshape(()) for v in op.operands if v.tensor and v.tensor.size == 1]
    if len(numbers) == 3 and dtype in (DType.FLOAT, DType.DOUBLE):
        with np.errstate(all="ignore"):
            ratios = (
                float((numbers[1] - numbers[0]) / numbers[2]),
                float((numbers[1] - np.float64(numbers[0])) / numbers[2]),
            )
        # Runtimes divide in different precisions, so the count is known only where they agree.
        if all(map(math.isfinite, ratios)) and math.ceil(ratios[0]) == math.ceil(ratios[1]):
            return TensorType(dtype, (max(math.ceil(ratios[0]), 0),))
    return TensorType(dtype, (unknown(),))
