"""The public `optimize`, whose options a type checker knows."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack, overload

from . import api
from .frontend.loading import load
from .ir.module import Module
from .passes.observer import Observer
from .passes.rule import Kernel, Pass, Rule

if TYPE_CHECKING:
    from onnx import ModelProto


class OptimizeOptions(TypedDict, total=False):
    """The fields of `Options` as a caller may give them, for type checkers and editors."""

    passes: str | Iterable[str] | None
    skip: str | Iterable[str] | None
    enable: str | Iterable[str] | None
    exact: bool
    size_threshold: int | None
    target_opset: int | None
    input_shapes: Mapping[str, Sequence[int | str | None]] | None
    inputs: str | Iterable[str] | None
    outputs: str | Iterable[str] | None
    keep: str | Iterable[str] | None
    freeze_initializers: bool
    keep_functions: bool
    value_info: Literal["static", "all", "none"]
    rules: Rule | Pass | Iterable[Rule | Pass] | None
    kernels: Kernel | Iterable[Kernel] | None
    observers: Observer | Iterable[Observer] | None
    verify_each: bool
    rewrite_limit: int | None


@overload
def optimize(model: Module | str | os.PathLike[str], **options: Unpack[OptimizeOptions]) -> Module: ...
@overload
def optimize(model: ModelProto, **options: Unpack[OptimizeOptions]) -> ModelProto: ...
def optimize(
    model: Module | str | os.PathLike[str] | ModelProto, **options: Unpack[OptimizeOptions]
) -> Module | ModelProto:
    """Optimize a module in place and return it, or return an optimized copy of a ModelProto.

    A path is loaded and gives a module; the file is not changed. docs/python.md describes the options.
    """
    return api.optimize(load(model) if isinstance(model, str | os.PathLike) else model, **options)
