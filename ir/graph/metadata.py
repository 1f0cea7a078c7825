"""The fields of a model that no pass reads. They stay encoded, and are found and replaced in the bytes."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from typing import Generic, Protocol, TypeVar, cast

from ..errors import OptionError
from ..wire import codec, fields
from .members import View

T = TypeVar("T", str, int)


class Holder(Protocol):
    extra: bytes


def _payload(message: bytes, field: int) -> bytes:
    return {found.number: found.payload for found in codec.split(message)}.get(field, b"")


def _text(message: bytes, field: int) -> str:
    return _payload(message, field).decode(errors="surrogateescape")


def _text_field(field: int, text: object, what: str) -> bytes:
    if not isinstance(text, str):
        raise OptionError(f"{what} must be text, not {type(text).__name__}; convert it with `str`")
    return codec.text_field(field, text)


def entry_field(field: int, key: str, value: str) -> bytes:
    entry = _text_field(fields.StringStringEntry.KEY, key, "a key of `metadata`")
    entry += _text_field(fields.StringStringEntry.VALUE, value, f"metadata '{key}'")
    return codec.bytes_field(field, entry)


def entry_in(payload: bytes) -> tuple[str, str]:
    return _text(payload, fields.StringStringEntry.KEY), _text(payload, fields.StringStringEntry.VALUE)


class Field(Generic[T]):
    """A text or an integer in `extra`. It reads as `unset` where the model has none."""

    def __init__(self, number: int, unset: T) -> None:
        self._number = number
        self._unset: T = unset

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, holder: Holder | None, owner: type | None = None) -> T:
        if holder is None:
            return cast("T", self)
        if isinstance(self._unset, str):
            return _text(holder.extra, self._number)
        return codec.signed(_payload(holder.extra, self._number))

    def __set__(self, holder: Holder, value: T) -> None:
        if isinstance(self._unset, str):
            encoded = _text_field(self._number, value, f"`{self._name}`")
        elif hasattr(value, "__index__") and -(2**63) <= operator.index(value) < 2**63:
            encoded = codec.int_field(self._number, operator.index(value))
        else:
            raise OptionError(f"`{self._name}` must be an integer of 64 bits, not {value!r}")
        holder.extra = codec.without_fields(holder.extra, self._number) + encoded


class Metadata(View[str]):
    """The `metadata_props` of a model or a node, which are the field of this number."""

    def __init__(self, holder: Holder, number: int) -> None:
        self._holder, self._number = holder, number

    def _fields(self) -> Iterator[tuple[str | None, str, bytes]]:
        """All fields of the holder, with a key and a value for those that are entries."""
        for number, _, payload, whole in codec.split(self._holder.extra):
            yield (*entry_in(payload), whole) if number == self._number else (None, "", whole)

    def _entries(self) -> dict[str, str]:
        return {key: value for key, value, _ in self._fields() if key is not None}

    def assign(self, entries: Mapping[str, str]) -> None:
        """Replace all entries or, if one is refused, none."""
        encoded = b"".join(entry_field(self._number, key, value) for key, value in entries.items())
        self._holder.extra = codec.without_fields(self._holder.extra, self._number) + encoded

    def __setitem__(self, key: str, value: str) -> None:
        entry = entry_field(self._number, key, value)
        parts = [entry if found == key else whole for found, _, whole in self._fields()]
        self._holder.extra = b"".join(parts if entry in parts else [*parts, entry])

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._holder.extra = b"".join(whole for found, _, whole in self._fields() if found != key)
