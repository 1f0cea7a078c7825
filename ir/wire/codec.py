"""Protobuf's wire format, as far as is needed to step over weights and to splice them back in."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

T = TypeVar("T")

VARINT, FIXED64, LENGTH, GROUP, GROUP_END, FIXED32 = 0, 1, 2, 3, 4, 5
# A tag and a length or value take at most this many bytes.
MAX_HEADER = 20
MAX_MESSAGE = 2**31 - 1

_ONE_BYTE = [bytes([number]) for number in range(128)]


def varint(number: int) -> bytes:
    if 0 <= number < 128:
        return _ONE_BYTE[number]
    number &= 2**64 - 1
    encoded = bytearray()
    while number >= 128:
        encoded.append(number & 127 | 128)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def int_field(field: int, number: int) -> bytes:
    return varint(field << 3) + varint(number)


@functools.lru_cache(maxsize=4096)
def header(field: int, length: int) -> bytes:
    return varint(field << 3 | LENGTH) + varint(length)


def bytes_field(field: int, data: bytes) -> bytes:
    return header(field, len(data)) + data


def text_field(field: int, text: str | None) -> bytes:
    """Nothing for None. Bytes that were not UTF-8 go back as they came."""
    if text is None:
        return b""
    data = text.encode("utf-8", "surrogateescape")
    return header(field, len(data)) + data


def repeated(encode: Callable[[int, T], bytes], field: int, items: Iterable[T]) -> bytes:
    return b"".join([encode(field, item) for item in items])


def _read_varint(data: bytes | bytearray, at: int, bits: int) -> tuple[int, int]:
    if data[at] < 128:
        return data[at], at + 1
    number = shift = 0
    while shift < bits:
        byte = data[at]
        at += 1
        number |= (byte & 127) << shift
        if byte < 128:
            return number, at
        shift += 7
    raise ValueError("a number is too long")


def signed(payload: bytes) -> int:
    """The int64 in the payload of a varint field, or 0 for none."""
    number = _read_varint(payload, 0, 64)[0] if payload else 0
    return number - (number >> 63 << 64)


def read_field(data: bytes | bytearray, at: int) -> tuple[int, int, int, int]:
    """The field at a position: its number, wire type, and where its payload starts and ends.

    Raises ValueError or IndexError on bytes that are not a field.
    """
    tag, start = (data[at], at + 1) if data[at] < 128 else _read_varint(data, at, 32)
    wire_type = tag & 7
    if wire_type == LENGTH:
        length, start = _read_varint(data, start, 64)
        return tag >> 3, wire_type, start, start + length
    if wire_type == VARINT:
        return tag >> 3, wire_type, start, _read_varint(data, start, 64)[1]
    if wire_type in (FIXED32, FIXED64):
        return tag >> 3, wire_type, start, start + (4 if wire_type == FIXED32 else 8)
    if wire_type == GROUP:
        return tag >> 3, wire_type, start, _skip_group(data, start)
    raise ValueError(f"no field starts with wire type {wire_type}")


class EncodedField(NamedTuple):
    number: int
    wire_type: int
    payload: bytes
    # All of its bytes, with the tag and the length.
    whole: bytes


def split(message: bytes) -> Iterator[EncodedField]:
    """The fields of a message, in order."""
    at = 0
    while at < len(message):
        number, wire_type, start, end = read_field(message, at)
        yield EncodedField(number, wire_type, message[start:end], message[at:end])
        at = end


def is_message(data: bytes) -> bool:
    at = 0
    try:
        while at < len(data):
            at = read_field(data, at)[3]
    except (ValueError, IndexError):
        return False
    return at == len(data)


def has_field(message: bytes, number: int) -> bool:
    return any(field.number == number for field in split(message))


def without_fields(message: bytes, *numbers: int) -> bytes:
    return b"".join(field.whole for field in split(message) if field.number not in numbers)


def _skip_group(data: bytes | bytearray, at: int) -> int:
    """The position after the tag that closes a group. ONNX has no groups, but unknown fields may."""
    depth = 1
    while depth:
        tag, after = _read_varint(data, at, 32)
        if tag & 7 in (GROUP, GROUP_END):
            depth += 1 if tag & 7 == GROUP else -1
            at = after
        else:
            at = read_field(data, at)[3]
    return at
