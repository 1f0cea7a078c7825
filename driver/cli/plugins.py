"""`--plugin FILE.py`."""

from __future__ import annotations

import os
import sys
import traceback
import types
from collections.abc import Iterable
from typing import Any

from ..ir.errors import OptionError
from ..passes.rule import Kernel, Pass, Rule, ShapeFunction


def load_plugins(paths: Iterable[str]) -> dict[str, Any]:
    """Run each file, and return what they define as the `rules`, `kernels` and `shapes` options."""
    found = [
        item for path in {os.path.realpath(path): path for path in paths}.values() for item in _load(path)
    ]
    found = list(dict.fromkeys(found))
    return {
        "rules": [item for item in found if isinstance(item, Rule | Pass)],
        "shapes": [item for item in found if isinstance(item, ShapeFunction)],
        "kernels": [item for item in found if isinstance(item, Kernel)],
    }


def _load(path: str) -> list[Rule | Pass | Kernel | ShapeFunction]:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as failure:
        raise OptionError(f"{path}: {failure.strerror}; check the plugin's path") from None
    module = types.ModuleType(f"plugin:{path}")
    module.__file__ = path
    # Dataclasses look their module up, and a plugin may import the files beside it.
    sys.modules[module.__name__] = module
    sys.path.append(os.path.dirname(os.path.abspath(path)))
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as failure:
        lines = [
            frame.lineno for frame in traceback.extract_tb(failure.__traceback__) if frame.filename == path
        ]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise OptionError(f"{where}: {type(failure).__name__}: {failure}; correct the plugin") from failure
    items = [
        item
        for item in vars(module).values()
        if isinstance(item, Rule | Pass | Kernel | ShapeFunction)
        and item.function is not None
        and not str(item.function.__module__).startswith("onnxlathe.")
    ]
    if not items:
        raise OptionError(
            f"{path}: the plugin defines nothing; use @rule, @module_pass, @kernel or @shape in it"
        )
    return items
