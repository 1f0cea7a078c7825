"""An encoded message whose large payloads are not in memory yet."""

from __future__ import annotations

import io
from typing import TypeAlias

from ..ir.tensors.tensor import Tensor
from ..ir.wire import codec

Part: TypeAlias = bytes | Tensor


class Message:
    """Wire bytes with tensors between them, each standing for its raw bytes."""

    __slots__ = ("parts", "size")

    def __init__(self, *start: bytes) -> None:
        self.parts: list[Part] = [b"".join(start)]
        self.size = sum(map(len, start))

    def add(self, data: bytes) -> None:
        self.parts.append(data)
        self.size += len(data)

    def add_raw(self, tensor: Tensor) -> None:
        self.parts.append(tensor)
        self.size += tensor.nbytes

    def add_payload(self, field: int, tensor: Tensor) -> None:
        self.add(codec.header(field, tensor.nbytes))
        self.add_raw(tensor)

    def nest(self, field: int, inner: Message) -> None:
        self.add(codec.header(field, inner.size))
        self.parts += inner.parts
        self.size += inner.size

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        for part in self.parts:
            if isinstance(part, bytes):
                buffer.write(part)
            else:
                buffer.writelines(part.chunks())
        return buffer.getvalue()
