"""Reading the arguments that `slim` and `simplify` share."""

from __future__ import annotations

import contextlib
import numbers
import os
from argparse import ArgumentTypeError
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from ..cli import values
from ..ir.dims.expressions import Dim, symbols
from ..ir.errors import OptionError
from ..ir.graph.module import Module
from ..ir.graph.region import required_inputs

Path: TypeAlias = "str | os.PathLike[str]"
Shapes: TypeAlias = dict[str, Any]

NEEDS_INFERENCE = "every rewrite depends on inferred shapes, so leave it out"


def refuse(argument: str, is_asked: object, remedy: str) -> None:
    if is_asked:
        raise OptionError(f"`{argument}` is not supported; {remedy}")


def refuse_unknown(function: str, arguments: Iterable[str]) -> None:
    for name in arguments:
        raise OptionError(f"`{function}` has no argument `{name}`; for more options, use onnxlathe.optimize")


def words(given: str | Iterable[str] | None, argument: str) -> list[str]:
    """One string stands for a list of one."""
    if not given:
        return []
    found = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(word, str) for word in found):
        raise OptionError(f"`{argument}` takes a list of strings, not {given!r:.60}")
    return found


@contextlib.contextmanager
def _parsing(argument: str) -> Iterator[None]:
    try:
        yield
    except ArgumentTypeError as failure:
        raise OptionError(f"`{argument}`: {failure}") from None


def size(given: int | str, argument: str) -> int:
    """Bytes from a number, or from text such as `10MB`."""
    with _parsing(argument):
        return values.size(str(given))


def shapes(given: Any, module: Module, argument: str, least: int = 0) -> Shapes:
    """Shapes by name, from `"x:1,3,8,8"`, a list of these, or a mapping whose key None is the only input.

    A dimension below `least` stays as the model declares it.
    """
    ranks = {str(param.name): param.rank for param in required_inputs(module.graph)}
    inputs = list(ranks)
    found: dict[Any, Any] = {}
    if isinstance(given, Mapping):
        found = dict(given)
    elif texts := words(given, argument):
        with _parsing(argument):
            found = values.shapes(texts, ranks)
    if None in found:
        if len(inputs) != 1:
            raise OptionError(f"`{argument}` has a shape without a name; give one of {', '.join(inputs)}")
        found[inputs[0]] = found.pop(None)
    declared = {param.name: param.shape for param in module.graph.params}
    return {name: _completed(dims, declared.get(name), least) for name, dims in found.items()}


def _completed(dims: Any, declared: tuple[Dim, ...] | None, least: int) -> Any:
    """`optimize` reports whatever is malformed."""
    if declared is None or not isinstance(dims, list | tuple) or len(dims) != len(declared):
        return dims
    return [_as_given(old) if _is_open(new, least) else new for old, new in zip(declared, dims, strict=True)]


def _as_given(dim: Dim) -> int | str | None:
    if isinstance(dim, int):
        return dim
    return str(dim) if all(symbol.name for symbol in symbols(dim)) else None


def _is_open(dim: object, least: int) -> bool:
    return dim is None or (isinstance(dim, numbers.Integral) and int(dim) < least)
