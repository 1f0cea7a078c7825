"""Integer tensors whose elements are a linear function of their position, as indices often are."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..dims.expressions import MAX_SIZE, Dim, product, total
from ..graph.op import Op
from ..graph.value import Value
from ..ops.base.constants import number
from ..ops.base.history import NUMPY_BROADCASTING
from ..ops.kinds import RESHAPES
from ..types.dtypes import Array, DType
from ..types.value_types import Shape

_DEPTH = 8
# Larger constants are not read.
_MAX_ELEMENTS = 1 << 20


class Ramp(NamedTuple):
    """x[i, j, ...] = offset + strides[0] * i + strides[1] * j + ... An axis of size 1 has the stride 0."""

    offset: Dim
    strides: Shape

    def times(self, factor: Dim) -> Ramp:
        return Ramp(self.offset * factor, tuple(stride * factor for stride in self.strides))


def summed(ramps: Sequence[Ramp]) -> Ramp:
    strides = zip(*(term.strides for term in ramps), strict=True)
    return Ramp(total(term.offset for term in ramps), tuple(map(total, strides)))


def counting(shape: Shape) -> Ramp:
    """0, 1, 2 and so on through all elements of a tensor."""
    return Ramp(0, tuple(0 if size == 1 else product(shape[axis + 1 :]) for axis, size in enumerate(shape)))


def ramp(value: Value, depth: int = _DEPTH) -> Ramp | None:
    op, shape = value.producer, value.shape
    if shape is None or value.dtype not in (DType.INT64, DType.INT32):
        return None
    if value.tensor is not None:
        return _of_array(value.tensor.array()) if value.tensor.size <= _MAX_ELEMENTS else None
    if (element := _element(value)) is not None:
        return Ramp(element, (0,) * len(shape))
    if op is None or not depth:
        return None
    if op.kind == "Range":
        start, step = _element(op.operands[0]), _element(op.operands[2])
        return None if start is None or step is None else Ramp(start, (0 if shape == (1,) else step,))
    if op.kind in RESHAPES:
        return _reshaped(op.operands[0], shape, depth - 1)
    if op.kind == "Expand":
        return broadcast_ramp(op.operands[0], shape, depth - 1)
    # Arithmetic on 32 bits may wrap around.
    is_arithmetic = op.kind in ("Add", "Sub", "Mul") and value.dtype == DType.INT64
    return _arithmetic(op, shape, depth - 1) if is_arithmetic and op.version >= NUMPY_BROADCASTING else None


def broadcast_ramp(value: Value, shape: Shape, depth: int = _DEPTH) -> Ramp | None:
    """The ramp of a value once it is broadcast to a shape."""
    found, own = ramp(value, depth), value.shape
    if found is None or own is None or (added := len(shape) - len(own)) < 0:
        return None
    if any(stride != 0 and a != b for stride, a, b in zip(found.strides, own, shape[added:], strict=True)):
        return None
    return Ramp(found.offset, (0,) * added + found.strides)


def coordinates(indices: Value) -> list[Ramp] | None:
    """The ramp of each column of the indices of a GatherND or ScatterND, without that last axis."""
    if not indices.shape or indices.shape[-1] == 0:
        return None
    if indices.tensor is not None and indices.tensor.size <= _MAX_ELEMENTS:
        found = [_of_array(column) for column in np.moveaxis(indices.tensor.array(), -1, 0)]
    else:
        concat = indices.made_by("Concat")
        columns = concat.operands if concat and indices.shape[-1] != 1 else [indices]
        if any(column.shape != (*indices.shape[:-1], 1) for column in columns):
            return None
        found = [column and Ramp(column.offset, column.strides[:-1]) for column in map(ramp, columns)]
    return None if None in found else [column for column in found if column]


def _element(value: Value) -> Dim | None:
    if isinstance(fill := number(value), int):
        return fill
    elements = value.elements()
    return elements[0] if elements and len(elements) == 1 else None


def _of_array(array: Array) -> Ramp | None:
    if not array.size or array.min() < -MAX_SIZE or array.max() > MAX_SIZE:
        return None
    steps: list[Array] = [np.diff(array.astype(np.int64), axis=axis) for axis in range(array.ndim)]
    strides = tuple(int(step.flat[0]) if step.size else 0 for step in steps)
    is_linear = all((step == stride).all() for step, stride in zip(steps, strides, strict=True))
    return Ramp(int(array.flat[0]), strides) if is_linear else None


def _reshaped(x: Value, shape: Shape, depth: int) -> Ramp | None:
    found, own = ramp(x, depth), x.shape
    if found is None or own is None:
        return None
    if found.strides == counting(own).strides:
        return Ramp(found.offset, counting(shape).strides)
    if [size for size in own if size != 1] != [size for size in shape if size != 1]:
        return None
    strides = (stride for stride, size in zip(found.strides, own, strict=True) if size != 1)
    return Ramp(found.offset, tuple(0 if size == 1 else next(strides) for size in shape))


def _arithmetic(op: Op, shape: Shape, depth: int) -> Ramp | None:
    a, b = (broadcast_ramp(operand, shape, depth) for operand in op.operands)
    if a is None or b is None:
        return None
    if op.kind != "Mul":
        return summed([a, b if op.kind == "Add" else b.times(-1)])
    for x, factor in ((a, b), (b, a)):
        if all(stride == 0 for stride in factor.strides):
            return x.times(factor.offset)
    return None
