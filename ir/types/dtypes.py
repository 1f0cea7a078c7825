"""ONNX's element types and their NumPy counterparts."""

from __future__ import annotations

import enum
import functools
from typing import Any, TypeAlias

import numpy as np

from ..errors import ModelError

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"


class DType(enum.IntEnum):
    """An element type, numbered as in `TensorProto.DataType`."""

    short: str
    bits: int
    numpy_name: str

    def __new__(cls, number: int, short: str = "", bits: int = 0, numpy_name: str = "") -> DType:
        member = int.__new__(cls, number)
        member._value_ = number
        member.short, member.bits, member.numpy_name = short, bits, numpy_name
        return member

    UNDEFINED = 0, "?"
    FLOAT = 1, "f32", 32, "float32"
    UINT8 = 2, "u8", 8, "uint8"
    INT8 = 3, "i8", 8, "int8"
    UINT16 = 4, "u16", 16, "uint16"
    INT16 = 5, "i16", 16, "int16"
    INT32 = 6, "i32", 32, "int32"
    INT64 = 7, "i64", 64, "int64"
    STRING = 8, "str", 0, "object"
    BOOL = 9, "bool", 8, "bool"
    FLOAT16 = 10, "f16", 16, "float16"
    DOUBLE = 11, "f64", 64, "float64"
    UINT32 = 12, "u32", 32, "uint32"
    UINT64 = 13, "u64", 64, "uint64"
    COMPLEX64 = 14, "c64", 64, "complex64"
    COMPLEX128 = 15, "c128", 128, "complex128"
    BFLOAT16 = 16, "bf16", 16, "bfloat16"
    FLOAT8E4M3FN = 17, "f8e4m3fn", 8, "float8_e4m3fn"
    FLOAT8E4M3FNUZ = 18, "f8e4m3fnuz", 8, "float8_e4m3fnuz"
    FLOAT8E5M2 = 19, "f8e5m2", 8, "float8_e5m2"
    FLOAT8E5M2FNUZ = 20, "f8e5m2fnuz", 8, "float8_e5m2fnuz"
    UINT4 = 21, "u4", 4, "uint4"
    INT4 = 22, "i4", 4, "int4"
    FLOAT4E2M1 = 23, "f4e2m1", 4, "float4_e2m1fn"
    FLOAT8E8M0 = 24, "f8e8m0", 8, "float8_e8m0fnu"
    UINT2 = 25, "u2", 2, "uint2"
    INT2 = 26, "i2", 2, "int2"
    FLOAT6E2M3 = 27, "f6e2m3", 6, "float6_e2m3fn"
    FLOAT6E3M2 = 28, "f6e3m2", 6, "float6_e3m2fn"

    @classmethod
    def _missing_(cls, value: object) -> DType | None:
        """A type from a later ONNX has no width here: its tensors are carried, never read."""
        if not isinstance(value, int):
            return None
        member = int.__new__(cls, value)
        member._value_, member._name_ = value, f"TYPE{value}"
        member.short, member.bits, member.numpy_name = f"type{value}", 0, ""
        return member

    @property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype. Strings are object arrays of `bytes`."""
        if (found := _numpy_dtype(self.numpy_name)) is None:
            raise ModelError(f"the installed ml_dtypes has no type for {self.short}; upgrade it")
        return found

    @property
    def has_numpy(self) -> bool:
        """False for a type from a later ONNX, and for one that the installed ml_dtypes lacks."""
        # Every supported ml_dtypes has the types up to INT4, so those do not make us import it.
        return bool(self.numpy_name) and (self <= DType.INT4 or _numpy_dtype(self.numpy_name) is not None)


@functools.cache
def _numpy_dtype(name: str) -> np.dtype[Any] | None:
    if name in ("object", "bool") or hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes  # slow to import, and few models need it

    return np.dtype(getattr(ml_dtypes, name)) if hasattr(ml_dtypes, name) else None


@functools.cache
def dtype_of(numpy_dtype: np.dtype[Any]) -> DType:
    """The element type that stores a NumPy dtype."""
    if numpy_dtype.kind in "OUS":
        return DType.STRING
    for member in DType:
        if member.numpy_name == numpy_dtype.name:
            return member
    raise TypeError(f"ONNX has no element type for {numpy_dtype}")


IEEE_FLOATS = frozenset({DType.FLOAT16, DType.FLOAT, DType.DOUBLE})
FLOATS = IEEE_FLOATS | {DType.BFLOAT16}
# Rounding in a 16-bit type is too coarse to count as noise, so only these are reassociated.
WIDE_FLOATS = frozenset({DType.FLOAT, DType.DOUBLE})
INTEGER_RANGES = {
    **{t: (-(1 << t.bits - 1), (1 << t.bits - 1) - 1) for t in map(DType, (3, 5, 6, 7))},
    **{t: (0, (1 << t.bits) - 1) for t in map(DType, (2, 4, 12, 13))},
}
INTEGERS = frozenset(INTEGER_RANGES)
NATIVE = IEEE_FLOATS | INTEGERS | {DType.BOOL}
