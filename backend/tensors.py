"""Tensors to TensorProto."""

from __future__ import annotations

from ..ir.errors import SaveError
from ..ir.tensors.storage import FileSpan, Unresolved
from ..ir.tensors.tensor import Placement, SparseTensor, Tensor
from ..ir.wire import fields
from ..ir.wire.codec import bytes_field, int_field, repeated, text_field
from .message import Message


def tensor_message(tensor: Tensor, name: str | None = None, place: Placement | None = None) -> Message:
    message = Message(repeated(int_field, fields.Tensor.DIMS, tensor.shape))
    message.add(int_field(fields.Tensor.DATA_TYPE, tensor.dtype))
    # A tensor that was an attribute may have a name in `extra`; of two names, the later counts.
    message.add(tensor.extra + text_field(fields.Tensor.NAME, name))
    storage = tensor.storage
    if isinstance(storage, Unresolved):
        if not storage.entries:  # otherwise its reference is still in `extra`
            raise SaveError(
                f"the text left out the data of {name or tensor!r}; load a .lir file that `save` wrote"
            )
    elif isinstance(storage, tuple):
        message.add(repeated(bytes_field, fields.Tensor.STRING_DATA, storage))
    elif place is not None and (entries := place(tensor)) is not None:
        for key, value in entries.items():
            entry = text_field(fields.StringStringEntry.KEY, key)
            entry += text_field(fields.StringStringEntry.VALUE, value)
            message.add(bytes_field(fields.Tensor.EXTERNAL_DATA, entry))
        message.add(int_field(fields.Tensor.DATA_LOCATION, fields.EXTERNAL))
    elif tensor.typed is None:
        message.add_payload(fields.Tensor.RAW_DATA, tensor)
    elif isinstance(payload := tensor.typed[1], FileSpan):
        message.add_payload(tensor.typed[0], tensor)
    elif payload:
        message.add(bytes_field(tensor.typed[0], payload))
    return message


def sparse_message(sparse: SparseTensor, name: str | None = None) -> Message:
    """Its parts stay inline, because `onnx.load` does not look for their external data."""
    message = Message(repeated(int_field, fields.SparseTensor.DIMS, sparse.shape), sparse.extra)
    if sparse.values is not None:
        message.nest(fields.SparseTensor.VALUES, tensor_message(sparse.values, name))
    if sparse.indices is not None:
        message.nest(fields.SparseTensor.INDICES, tensor_message(sparse.indices))
    return message
