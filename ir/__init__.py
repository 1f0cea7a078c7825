"""The SSA IR: values, ops and nested regions, with their types and tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .lazy import importer

if TYPE_CHECKING:
    from . import analysis
    from .dims.expressions import Dim, Expr
    from .graph.builder import Builder, tensor_type
    from .graph.module import Function, Module
    from .graph.op import Op
    from .graph.region import Region
    from .graph.value import ABSENT, Value
    from .graph.verifier import verify
    from .ops.base.arguments import arguments
    from .tensors.tensor import Tensor
    from .text.parser import parse
    from .types.dtypes import DType
    from .types.value_types import (
        MapType,
        OpaqueType,
        OptionalType,
        SequenceType,
        SparseTensorType,
        TensorType,
    )

__all__ = [
    "ABSENT",
    "Builder",
    "DType",
    "Dim",
    "Expr",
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
    "arguments",
    "parse",
    "tensor_type",
    "verify",
]

_HOMES = {
    "dims.expressions": ("Dim", "Expr"),
    "ops.base.arguments": ("arguments",),
    "graph.builder": ("Builder", "tensor_type"),
    "types.dtypes": ("DType",),
    "graph.module": ("Function", "Module"),
    "graph.op": ("Op",),
    "text.parser": ("parse",),
    "graph.region": ("Region",),
    "tensors.tensor": ("Tensor",),
    "types.value_types": (
        "MapType",
        "OpaqueType",
        "OptionalType",
        "SequenceType",
        "SparseTensorType",
        "TensorType",
    ),
    "graph.value": ("ABSENT", "Value"),
    "graph.verifier": ("verify",),
}


# A type checker that saw this would accept any name, a misspelled one too.
if not TYPE_CHECKING:
    __getattr__ = importer(__name__, _HOMES, ("analysis",))


def __dir__() -> list[str]:
    return __all__
