"""onnxlathe: lower ONNX models to an SSA IR, analyse and optimize them, and write them again."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .ir.lazy import importer
from .version import __version__

if TYPE_CHECKING:
    from . import compat as compat
    from . import debug as debug
    from . import ir as ir
    from . import testing as testing
    from .api import evaluate, infer, optimize, run
    from .debug.tuning.search import tune
    from .frontend.loader import load, lower
    from .ir.errors import Error, ModelError, OptionError, RuleError, SaveError, VerifyError
    from .output import emit, save
    from .passes.compose.parts import extract, partition
    from .passes.observer import Observer
    from .passes.rewrite.patterns import P, rewrites
    from .passes.rule import RuleBuilder, kernel, module_pass, rule, shape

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
    "evaluate",
    "extract",
    "infer",
    "kernel",
    "load",
    "lower",
    "module_pass",
    "optimize",
    "partition",
    "rewrites",
    "rule",
    "run",
    "save",
    "shape",
    "tune",
]

_HOMES = {
    "api": ("evaluate", "infer", "optimize", "run"),
    "debug.tuning.search": ("tune",),
    "frontend.loader": ("load", "lower"),
    "ir.errors": ("Error", "ModelError", "OptionError", "RuleError", "SaveError", "VerifyError"),
    "passes.compose.parts": ("extract", "partition"),
    "passes.observer": ("Observer",),
    "passes.rewrite.patterns": ("P", "rewrites"),
    "passes.rule": ("RuleBuilder", "kernel", "module_pass", "rule", "shape"),
    "output": ("emit", "save"),
}
_SUBMODULES = ("compat", "debug", "ir", "testing")


# A type checker that saw this would accept any name, a misspelled one too.
if not TYPE_CHECKING:
    __getattr__ = importer(__name__, _HOMES, _SUBMODULES)


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
