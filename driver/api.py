"""`optimize` and `infer`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, overload

from .backend.emission import require_module
from .frontend.loading import lower
from .ir.collector import collector_paused
from .ir.module import Module
from .passes.inference.engine import Inference
from .passes.manager import PassManager
from .passes.options import Options
from .writing import emit

if TYPE_CHECKING:
    from onnx import ModelProto


@overload
def optimize(model: Module, **options: Any) -> Module: ...
@overload
def optimize(model: ModelProto, **options: Any) -> ModelProto: ...
def optimize(model: Module | ModelProto, **options: Any) -> Module | ModelProto:
    """Optimize a module in place and return it, or return an optimized copy of a ModelProto.

    The options are checked as it runs, for callers that put them together in a dict.
    """
    chosen = Options.of(options)
    with collector_paused():
        module = model if isinstance(model, Module) else lower(model)
        PassManager(module, chosen).run()
        return module if module is model else emit(module)


def infer(module: Module) -> Module:
    """Give every value the type and shape that can be inferred, and return the module.

    No op changes, and `emit` writes the declarations that the source had.
    """
    require_module(module)
    with collector_paused():
        for root in module.roots:
            Inference(module, root, Options()).run(forget_constants=True)
    return module
