"""`optimize` and `infer`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, overload

from .backend.emission import require_module
from .frontend.loader import load, lower
from .ir.collector import collector_paused
from .ir.graph.module import Module
from .output import emit
from .passes.infer.engine import Inference
from .passes.manager import PassManager
from .passes.observer import Observer
from .passes.options import Options
from .passes.rule import Kernel, Pass, Rule, ShapeFunction

if TYPE_CHECKING:
    from onnx import ModelProto
    from typing_extensions import Unpack


class OptimizeOptions(TypedDict, total=False):
    """The fields of `Options` as a caller may give them, for type checkers and editors."""

    passes: str | Iterable[str] | None
    skip: str | Iterable[str] | None
    enable: str | Iterable[str] | None
    exact: bool
    size_threshold: int | None
    target: str | os.PathLike[str] | None
    target_opset: int | None
    avoid_ops: str | Iterable[str] | None
    float16: bool
    keep_float32: str | Iterable[str] | None
    ranges: Mapping[str, tuple[float, float]] | None
    input_shapes: Mapping[str, Sequence[int | str | None]] | None
    inputs: str | Iterable[str] | None
    outputs: str | Iterable[str] | None
    keep: str | Iterable[str] | None
    batch: int | str | None
    batch_axes: Mapping[str, int | None] | None
    dims: Mapping[str, int | str] | None
    input_values: Mapping[str, Any] | None
    io_types: Mapping[str, Any] | None
    rename: Mapping[str, str] | None
    drop_unused_inputs: bool
    strip_metadata: bool
    freeze_initializers: bool
    keep_functions: bool
    value_info: Literal["static", "all", "none"]
    rules: Rule | Pass | Iterable[Rule | Pass] | None
    kernels: Kernel | Iterable[Kernel] | None
    shapes: ShapeFunction | Iterable[ShapeFunction] | None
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
    chosen = Options.of(options)
    given = load(model) if isinstance(model, str | os.PathLike) else model
    with collector_paused():
        module = given if isinstance(given, Module) else lower(given)
        PassManager(module, chosen).run(in_place=module is model)
        return module if module is given else emit(module)


def infer(module: Module, *, shapes: ShapeFunction | Iterable[ShapeFunction] | None = None) -> Module:
    """Give every value the type and shape that can be inferred, and return the module.

    No op changes, and `emit` writes the declarations that the source had. `shapes` are what `@shape` makes.
    """
    require_module(module)
    options = Options.of({"shapes": shapes})
    with collector_paused():
        for root in module.roots:
            Inference(module, root, options).run(forget_constants=True)
    return module
