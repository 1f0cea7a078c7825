"""onnxlathe: lower ONNX models to an SSA IR, analyse and optimize them, and write them again."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from . import collector, services

if TYPE_CHECKING:
    from . import compat as compat
    from . import debug as debug
    from . import ir as ir
    from . import testing as testing
    from .api import infer, optimize
    from .frontend.loading import load, lower
    from .ir.errors import Error, ModelError, OptionError, RuleError, SaveError, VerifyError
    from .passes.observer import Observer
    from .passes.rewrite.patterns import P, rewrites
    from .passes.rule import RuleBuilder, kernel, module_pass, rule, shape
    from .writing import emit, save

__version__ = "0.1.0"

__all__ = [
    "Error",
    "ModelError",
    "Observer",
    "OptionError",
    "P",
    "RuleBuilder",
    "RuleError",
    "SaveError",
    "VerifyError",
    "__version__",
    "emit",
    "infer",
    "kernel",
    "load",
    "lower",
    "module_pass",
    "optimize",
    "rewrites",
    "rule",
    "save",
    "shape",
]

# Each name is imported on first use, so that `--help` does not wait for NumPy.
_HOMES = {
    "api": ("infer", "optimize"),
    "frontend.loading": ("load", "lower"),
    "ir.errors": ("Error", "ModelError", "OptionError", "RuleError", "SaveError", "VerifyError"),
    "passes.observer": ("Observer",),
    "passes.rewrite.patterns": ("P", "rewrites"),
    "passes.rule": ("RuleBuilder", "kernel", "module_pass", "rule", "shape"),
    "writing": ("emit", "save"),
}
_SUBMODULES = ("compat", "debug", "ir", "testing")


def _provider() -> services.Services:
    from . import providing

    return providing


services.provider = _provider


def _imported(module: str) -> object:
    with collector.collector_paused():
        found = importlib.import_module(f"{__name__}.{module}")
        collector.age_all()
        return found


def _import_on_use(name: str) -> Any:
    if name in _SUBMODULES:
        return _imported(name)
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = found = getattr(_imported(home), name)
            return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# A type checker that saw this would accept any name, a misspelled one too.
if not TYPE_CHECKING:
    __getattr__ = _import_on_use


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
