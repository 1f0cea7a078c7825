"""The SSA IR: values, ops and nested regions, with their types and tensors."""

from . import analysis
from .builder import Builder, tensor_type
from .core import ABSENT, Op, Region, Value
from .dtypes import DType
from .module import Function, Module
from .tensor import Tensor
from .types import MapType, OpaqueType, OptionalType, SequenceType, SparseTensorType, TensorType
from .verifier import verify

__all__ = [
    "ABSENT",
    "Builder",
    "DType",
    "Function",
    "MapType",
    "Module",
    "Op",
    "OpaqueType",
    "OptionalType",
    "Region",
    "SequenceType",
    "SparseTensorType",
    "Tensor",
    "TensorType",
    "Value",
    "analysis",
    "tensor_type",
    "verify",
]
