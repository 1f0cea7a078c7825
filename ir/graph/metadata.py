"""The fields of a model that no pass reads. They stay encoded, and are found and replaced in the bytes."""

from __future__ import annotations

import operator
from collections.abc import Iterator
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
    """A model's `metadata_props`."""

    def __init__(self, holder: Holder) -> None:
        self._holder = holder

    def _fields(self) -> Iterator[tuple[str | None, bytes, bytes]]:
        """All fields of the model, with a key for those that are entries."""
        for number, _, payload, whole in codec.split(self._holder.extra):
            is_entry = number == fields.Model.METADATA_PROPS
            yield _text(payload, fields.StringStringEntry.KEY) if is_entry else None, payload, whole

    def _entries(self) -> dict[str, str]:
        value = fields.StringStringEntry.VALUE
        return {key: _text(payload, value) for key, payload, _ in self._fields() if key is not None}

    def __setitem__(self, key: str, value: str) -> None:
        entry = _text_field(fields.StringStringEntry.KEY, key, "a key of `metadata`")
        entry += _text_field(fields.StringStringEntry.VALUE, value, f"metadata '{key}'")
        entry = codec.bytes_field(fields.Model.METADATA_PROPS, entry)
        parts = [entry if found == key else whole for found, _, whole in self._fields()]
        self._holder.extra = b"".join(parts if entry in parts else [*parts, entry])

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        self._holder.extra = b"".join(whole for found, _, whole in self._fields() if found != key)
