"""Tensors to TensorProto."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeAlias

from ..ir import wire
from ..ir.storage import FileSpan, Unresolved
from ..ir.tensor import SparseTensor, Tensor
from ..ir.wire import bytes_field, int_field, text_field
from .message import Message

# Decides whether a tensor's bytes go to a data file, and gives its external_data entries if so.
Placement: TypeAlias = Callable[[Tensor], Mapping[str, str] | None]


def tensor_message(tensor: Tensor, name: str | None = None, place: Placement | None = None) -> Message:
    dims = [int_field(1, dim) for dim in tensor.shape]
    # A tensor that was an attribute may have a name in `extra`; of two names, the later counts.
    message = Message(*dims, int_field(2, tensor.dtype), tensor.extra, text_field(8, name))
    storage = tensor.storage
    if isinstance(storage, Unresolved):
        pass  # its reference is still in `extra`
    elif isinstance(storage, tuple):
        message.add(b"".join([bytes_field(6, item) for item in storage]))
    elif place is not None and (entries := place(tensor)) is not None:
        for key, value in entries.items():
            message.add(bytes_field(13, text_field(1, key) + text_field(2, value)))
        message.add(int_field(14, 1))
    elif tensor.typed is None:
        message.add_payload(wire.RAW_DATA, tensor)
    elif isinstance(payload := tensor.typed[1], FileSpan):
        message.add_payload(tensor.typed[0], tensor)
    elif payload:
        message.add(bytes_field(tensor.typed[0], payload))
    return message


def sparse_message(sparse: SparseTensor, name: str | None = None) -> Message:
    """Its parts stay inline, because `onnx.load` does not look for their external data."""
    message = Message(*[int_field(3, dim) for dim in sparse.shape], sparse.extra)
    if sparse.values is not None:
        message.nest(1, tensor_message(sparse.values, name))
    if sparse.indices is not None:
        message.nest(2, tensor_message(sparse.indices))
    return message
