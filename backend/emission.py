"""`emit`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..ir.collector import collector_paused
from ..ir.errors import SaveError, VerifyError
from ..ir.graph.module import Module, require_module
from ..ir.graph.verifier import verify
from ..ir.wire.codec import MAX_MESSAGE
from .encoder import Encoder
from .message import Message

if TYPE_CHECKING:
    from onnx import ModelProto


class BrokenModuleError(SaveError, VerifyError):
    """A module cannot be written because it does not verify."""


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except VerifyError as failure:
        raise BrokenModuleError(f"the module cannot be written: {failure}") from None


def require_valid(module: Module) -> None:
    require_module(module)
    with collector_paused(), refusing():
        verify(module)


def encode_inline(module: Module) -> Message:
    """The model with its weights in it. Inferred types are left out if they would outgrow the budget."""
    with collector_paused():
        message = Encoder(module).model()
        if module.size_limit is not None and message.size > module.size_limit:
            message = Encoder(module, inferred=False).model()
    return message


def emit(module: Module) -> ModelProto:
    """The module as a ModelProto with its weights in it."""
    import onnx

    require_valid(module)
    message = encode_inline(module)
    if message.size > MAX_MESSAGE:
        raise SaveError(
            f"the model takes {message.size:,} bytes and a ModelProto holds 2 GiB; use `save`, "
            "which writes the weights as external data"
        )
    return onnx.ModelProto.FromString(message.to_bytes())
