"""Pickling a module. Its parts refer to each other in long chains, so each is stored flat, under a number."""

from __future__ import annotations

import io
import itertools
import pickle
from typing import Any

import attrs

from ..collector import collector_paused
from ..dims.expressions import Call, Expr, Symbol, from_terms
from ..tensors.recipe import Recipe
from ..tensors.storage import FileSpan
from ..tensors.tensor import Tensor
from .members import Members, Part, members
from .module import Module, Opsets
from .region import Initializers
from .value import ABSENT, store


def _table(kind: type[dict[Any, Any]], entries: dict[Any, Any], slots: dict[str, Any]) -> object:
    made = kind(entries)
    for name, item in slots.items():
        store(made, name, item)
    return made


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.parts: list[Any] = [ABSENT]
        self._numbers: dict[Part | Module, int] = {ABSENT: 0}

    def persistent_id(self, item: object) -> tuple[type, int] | None:
        if not isinstance(item, Part | Module):
            return None
        if self._numbers.setdefault(item, len(self.parts)) == len(self.parts):
            self.parts.append(item)
        return type(item), self._numbers[item]

    def reducer_override(self, item: object) -> Any:
        """An unknown dimension is made anew, since another process has given its number to another one."""
        match item:
            case Members():
                return members, (list(item), item.owner, item.member)
            case Initializers() | Opsets():
                return _table, (
                    type(item),
                    dict(item),
                    {name: getattr(item, name) for name in item.__slots__},
                )
            case Symbol():
                return (
                    Symbol,
                    (item.name, item.low, item.high),
                    (None, {"is_size": item.is_size, "origin": item.origin}),
                )
            case Call():
                return Call, (item.function, *item.arguments, item.low, item.high)
            case Expr():
                return from_terms, (item.terms,)
            case Tensor() if isinstance(item.storage, Recipe):
                return Tensor, (item.dtype, item.shape, b"".join(item.chunks()))
            case FileSpan() if not item.file.is_at_its_path:
                return bytes, (item.file.read(item.offset, item.length),)
        return NotImplemented


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.parts: dict[int, Any] = {0: ABSENT}

    def persistent_load(self, reference: tuple[type, int]) -> object:
        kind, number = reference
        if number not in self.parts:
            self.parts[number] = object.__new__(kind)
        return self.parts[number]


@collector_paused()
def dumped(module: Module) -> bytes:
    """A weight on disk is stored as its place. One that a pass has derived must be computed."""
    writer = _Writer(file := io.BytesIO())
    writer.dump(module)
    for part in itertools.islice(writer.parts, 1, None):  # which grows
        writer.dump([getattr(part, field.name) for field in attrs.fields(type(part))])
    return file.getvalue()


@collector_paused()
def restored(data: bytes) -> Module:
    reader, number = _Reader(io.BytesIO(data)), 1
    module: Module = reader.load()
    while (part := reader.parts.get(number)) is not None:
        for field, item in zip(attrs.fields(type(part)), reader.load(), strict=True):
            store(part, field.name, item)
        number += 1
    return module
