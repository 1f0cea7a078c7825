"""The SSA IR: values, ops and nested regions, with their types and tensors."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

from .collector import age_all, collector_paused

if TYPE_CHECKING:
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

_HOMES = {
    "builder": ("Builder", "tensor_type"),
    "dtypes": ("DType",),
    "module": ("Function", "Module"),
    "op": ("Op",),
    "region": ("Region",),
    "tensor": ("Tensor",),
    "types": ("MapType", "OpaqueType", "OptionalType", "SequenceType", "SparseTensorType", "TensorType"),
    "value": ("ABSENT", "Value"),
    "verifier": ("verify",),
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
