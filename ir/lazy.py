"""Packages that import their names when they are first used."""

import importlib
import sys
from collections.abc import Callable, Collection, Mapping

from .collector import age_all, collector_paused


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
