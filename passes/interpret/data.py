"""The data of a run: an array for a tensor, a list for a sequence and None for an empty optional.

Strings are `bytes` inside a run, as kernels expect them, and `str` towards the user.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.graph.value import Value
from ...ir.ops.base.refusal import known, require
from ...ir.ops.gather import row_numbers
from ...ir.tensors.tensor import SparseTensor
from ...ir.types.dtypes import Array, dtype_of
from ...ir.types.value_types import OptionalType, SequenceType, TensorType, Type


def _converted(data: Any, old: type, convert: Callable[..., Any]) -> Any:
    if isinstance(data, list):
        return [_converted(item, old, convert) for item in data]
    if not isinstance(data, np.ndarray) or data.dtype.kind not in "OUS":
        return data
    items = [
        convert(item, "utf-8", "surrogateescape") if isinstance(item, old) else item for item in data.flat
    ]
    return np.array(items, object).reshape(data.shape)


def encoded(data: Any) -> Any:
    return _converted(data, str, str.encode)


def decoded(data: Any) -> Any:
    return _converted(data, bytes, bytes.decode)


def dense(sparse: SparseTensor) -> Array:
    values, indices = (
        known(part, "a sparse tensor's data").array() for part in (sparse.values, sparse.indices)
    )
    flat = np.zeros(math.prod(sparse.shape), values.dtype)
    flat[indices if indices.ndim == 1 else row_numbers(indices, sparse.shape)] = values
    return flat.reshape(sparse.shape)


def fed(data: Any, type_: Type | None) -> Any:
    """A user's data for a value of this type. An array must fit it, and Python's numbers are converted."""
    if isinstance(type_, OptionalType):
        return None if data is None else fed(data, type_.element)
    if isinstance(type_, SequenceType):
        require(isinstance(data, list | tuple), "it is not a list")
        return [fed(item, None) for item in data]
    if not isinstance(type_, TensorType):
        return encoded(data if data is None or isinstance(data, list | dict) else np.asarray(data))
    require(data is not None, "it is None")
    is_typed = isinstance(data, np.ndarray | np.generic) or not type_.dtype
    array = np.asarray(data, None if is_typed else type_.dtype.numpy)
    dtype, shape = dtype_of(array.dtype), array.shape if type_.shape is None else type_.shape
    require(
        not type_.dtype or dtype == type_.dtype, f"it has the type {dtype.short}, not {type_.dtype.short}"
    )
    sizes = zip(array.shape, shape, strict=False)
    if len(shape) != array.ndim or any(isinstance(dim, int) and dim != size for size, dim in sizes):
        require(False, f"it has the shape {list(array.shape)}, not [{', '.join(map(str, shape))}]")
    return encoded(array)


def no_rows(row: Value, axis: int) -> Array:
    """The stacked output of a loop without iterations, whose shape a runtime can only guess."""
    sizes = [dim if isinstance(dim, int) else 0 for dim in row.shape or ()]
    empty = np.zeros([0, *sizes], known(row.dtype or None, "the type of a scan output").numpy)
    return np.moveaxis(empty, 0, axis)
