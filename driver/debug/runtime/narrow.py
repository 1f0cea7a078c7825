"""The element types that NumPy lacks, such as bfloat16, float8 and int4, on their way through onnxruntime."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from ...ir.tensors.tensor import Tensor, pack
from ...ir.types.dtypes import NATIVE, Array, DType, dtype_of

_NARROW = frozenset(dtype for dtype in DType if 0 < dtype.bits <= 16) - NATIVE
_NAMES = frozenset(dtype.numpy_name for dtype in _NARROW)
_TOO_OLD = "this onnxruntime cannot exchange bfloat16, 8-bit floats or narrower types; upgrade it"


def is_narrow(dtype: DType | None) -> bool:
    return dtype in _NARROW


def is_narrow_array(array: object) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.name in _NAMES


def widened(array: Array) -> Array:
    """The same numbers in one of NumPy's own types."""
    if not is_narrow_array(array):
        return array
    return array.astype(np.float32 if "float" in array.dtype.name else np.int8)


def to_runtime(runtime: Any, array: Array) -> Any:
    """An OrtValue with a copy of a numeric array."""
    dtype = dtype_of(array.dtype)
    if not hasattr(runtime.OrtValue, "tensor_size_in_bytes"):
        raise TypeError(_TOO_OLD)
    value = runtime.OrtValue.ortvalue_from_shape_and_type(array.shape, int(dtype))
    if array.size:
        data = bytes(pack(array, dtype))
        if len(data) != value.tensor_size_in_bytes():
            raise TypeError(f"onnxruntime stores {array.dtype} differently from ONNX")
        ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def from_runtime(value: Any) -> Array:
    """An array with a copy of an OrtValue."""
    if not hasattr(value, "tensor_size_in_bytes"):
        raise TypeError(_TOO_OLD)
    dtype, shape = DType(value.element_type()), tuple(value.shape())
    size = value.tensor_size_in_bytes()
    return Tensor(dtype, shape, ctypes.string_at(value.data_ptr(), size) if size else b"").array()
