"""`optimize`, `infer`, `run` and `evaluate`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, cast, overload

from .frontend.loader import load, lower, read
from .ir.collector import collector_paused
from .ir.errors import OptionError
from .ir.graph.module import Module, require_module
from .ir.graph.op import Op
from .output import emit
from .passes.interface.calls import CallInference
from .passes.manager import PassManager
from .passes.option_table import as_tuple
from .passes.options import Options
from .passes.rule import Kernel, ShapeFunction

if TYPE_CHECKING:
    from onnx import ModelProto


P = ParamSpec("P")


class _Optimize(Protocol[P]):
    @overload
    def __call__(
        self, model: Module | str | os.PathLike[str], *args: P.args, **options: P.kwargs
    ) -> Module: ...
    @overload
    def __call__(self, model: ModelProto, *args: P.args, **options: P.kwargs) -> ModelProto: ...


def _taking(options: Callable[P, Options]) -> Callable[[Callable[..., object]], _Optimize[P]]:
    """Tell type checkers and editors that a function's keywords are the fields of `Options`."""
    return lambda function: cast("_Optimize[P]", function)


@_taking(Options)
def optimize(model: Module | str | os.PathLike[str] | ModelProto, **options: Any) -> Module | ModelProto:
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
        CallInference(module, module.graph, options).run_with_bodies()
    return module


def run(
    model: Module | str | os.PathLike[str] | ModelProto,
    feeds: Mapping[str, Any],
    *,
    kernels: Kernel | Iterable[Kernel] = (),
    keep: str | Iterable[str] = (),
) -> dict[str, Any]:
    """Compute a model's outputs with NumPy, and the inner values named in `keep`."""
    from .passes.interpret.interpreter import Interpreter

    if not isinstance(feeds, Mapping):
        raise OptionError("`feeds` must map the names of the inputs to arrays")
    module = model if isinstance(model, Module) else read(model)
    return Interpreter(module, Options.of({"kernels": kernels}).kernels).run(feeds, as_tuple(keep))


def evaluate(op: Op, *arrays: Any, kernels: Kernel | Iterable[Kernel] = ()) -> list[Any]:
    """Compute one op without regions, from an array for each operand or None for an absent one."""
    from .passes.interpret.data import decoded, fed
    from .passes.interpret.single_op import compute

    if not isinstance(op, Op) or op.regions:
        raise OptionError("`evaluate` takes an op without regions; use `run` for anything else")
    if len(arrays) != len(op.operands):
        raise OptionError(f"{op.label} has {len(op.operands)} operands, but {len(arrays)} arrays were given")
    operands = [fed(array, None) for array in arrays]
    return list(map(decoded, compute(op, operands, Options.of({"kernels": kernels}).kernels)))
