"""The SSA IR: values, ops and nested regions, with their types and tensors."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

from .collector import age_all, collector_paused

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


def importer(
    package: str, homes: Mapping[str, Collection[str]], submodules: Collection[str]
) -> Callable[[str], object]:
    """A package's `__getattr__`. It imports a name on first use, so that `--help` needs no NumPy."""

    def imported(module: str) -> object:
        with collector_paused():
            found = importlib.import_module(f"{package}.{module}")
            age_all()
            return found

    def attribute(name: str) -> object:
        if name in submodules:
            return imported(name)
        for home, names in homes.items():
            if name in names:
                vars(sys.modules[package])[name] = found = getattr(imported(home), name)
                return found
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return attribute


# A type checker that saw this would accept any name, a misspelled one too.
if not TYPE_CHECKING:
    __getattr__ = importer(__name__, _HOMES, ("analysis",))


def __dir__() -> list[str]:
    return __all__
