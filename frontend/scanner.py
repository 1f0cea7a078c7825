"""Reading a model's file without its weights.

The wire format is walked just far enough to find large payloads. Each is replaced by a short marker
that holds its place in the file, and protobuf's parser gets the rest.
"""

from __future__ import annotations

import os
import struct

from ..ir.tensors.storage import FileSpan, SourceFile
from ..ir.tensors.tensor import SMALL
from ..ir.wire import codec, fields

# For each message that can lead to a tensor: field number -> the message in that field.
_LEADS_TO = {
    "model": {fields.Model.GRAPH: "graph", fields.Model.FUNCTIONS: "function"},
    "function": {fields.Function.NODE: "node", fields.Function.ATTRIBUTE_PROTO: "attribute"},
    "graph": {
        fields.Graph.NODE: "node",
        fields.Graph.INITIALIZER: "tensor",
        fields.Graph.SPARSE_INITIALIZER: "sparse",
    },
    "node": {fields.Node.ATTRIBUTE: "attribute"},
    "attribute": {
        fields.Attribute.T: "tensor",
        fields.Attribute.TENSORS: "tensor",
        fields.Attribute.G: "graph",
        fields.Attribute.GRAPHS: "graph",
        fields.Attribute.SPARSE_TENSOR: "sparse",
        fields.Attribute.SPARSE_TENSORS: "sparse",
    },
    "sparse": {fields.SparseTensor.VALUES: "tensor", fields.SparseTensor.INDICES: "tensor"},
    "tensor": {},
}
# Packed floats are the same bytes as raw_data. The value is the size of one.
_PAYLOADS = {fields.Tensor.RAW_DATA: 1, fields.Tensor.FLOAT_DATA: 4, fields.Tensor.DOUBLE_DATA: 8}
# Lists that take a field for each element: floats, ints, strings and string_data. A message that has one
# holds no payload, and stepping through the list would take far longer than parsing it.
_LISTS = {
    "attribute": (fields.Attribute.FLOATS, fields.Attribute.INTS, fields.Attribute.STRINGS),
    "tensor": (fields.Tensor.STRING_DATA,),
}
_WINDOW = 1 << 16
_MAX_DEPTH = 110
_PLACE = struct.Struct("<QQ")


class Scanner:
    """Strips one file, and later resolves the markers that it left."""

    def __init__(self, file: SourceFile, threshold: int = SMALL) -> None:
        self._file, self._threshold = file, threshold
        self._token = os.urandom(16)
        self._window, self._window_start = bytearray(), 0
        self._unresolved: set[int] = set()

    def strip(self) -> bytes:
        """The model without its large payloads. Raises ValueError on anything unusual."""
        try:
            return self._message("model", 0, self._file.size, 0)
        except IndexError:
            raise ValueError("a field is cut off") from None

    def resolve(self, payload: bytes) -> bytes | FileSpan:
        """The span that a marker stands for; any other payload as it is."""
        if len(payload) == len(self._token) + _PLACE.size and payload.startswith(self._token):
            offset, length = _PLACE.unpack_from(payload, len(self._token))
            self._unresolved.discard(offset)
            return FileSpan(self._file, offset, length)
        if self._token in payload:
            raise ValueError("a packed field comes in several pieces")
        return payload

    def finish(self) -> None:
        """Raise ValueError if a marker went where no tensor read it, as in a field it does not use."""
        if self._unresolved:
            raise ValueError("a payload belongs to no tensor")

    def _field(self, at: int) -> tuple[int, int, int, int]:
        base = self._window_start
        if not base <= at <= base + len(self._window) - codec.MAX_HEADER:
            base = self._window_start = at
            self._window = self._file.read(at, min(_WINDOW, self._file.size - at))
        number, wire_type, start, end = codec.read_field(self._window, at - base)
        return number, wire_type, start + base, end + base

    def _message(self, kind: str, at: int, limit: int, depth: int) -> bytes:
        if depth > _MAX_DEPTH:
            raise ValueError("messages nest too deeply")
        parts: list[bytes | bytearray] = []
        copied, leads_to, lists = at, _LEADS_TO[kind], _LISTS.get(kind, ())
        while at < limit:
            number, wire_type, start, end = self._field(at)
            if end > limit:
                raise ValueError("a field is longer than its message")
            if number in lists:
                break
            if wire_type == codec.LENGTH and end - start > self._threshold:
                inner = None
                if number in leads_to:
                    inner = self._message(leads_to[number], start, end, depth + 1)
                elif kind == "tensor" and number in _PAYLOADS and (end - start) % _PAYLOADS[number] == 0:
                    inner = self._token + _PLACE.pack(start, end - start)
                    self._unresolved.add(start)
                if inner is not None:
                    parts += self._file.read(copied, at - copied), codec.bytes_field(number, inner)
                    copied = end
            at = end
        parts.append(self._file.read(copied, limit - copied))
        return b"".join(parts)
