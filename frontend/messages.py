"""onnx's protobuf classes, without the cost of importing onnx."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from onnx import ModelProto


def _is_upb() -> bool:
    """Only an internal module of protobuf tells, and a later release may move or change that."""
    try:
        return bool(importlib.import_module("google.protobuf.internal.api_implementation").Type() == "upb")
    except (ImportError, AttributeError):
        return False


@functools.cache
def _generated_module() -> Any:
    """`import onnx` takes longer than optimizing most models, and only its messages are needed.

    So its generated file runs alone. upb keeps one class for each message, which makes these the
    very classes that a later `import onnx` gets. Other protobuf builds take the ordinary import.
    """
    if "onnx" not in sys.modules and _is_upb():
        package = importlib.util.find_spec("onnx")
        path = os.path.join(os.path.dirname(package.origin or "") if package else "", "onnx_ml_pb2.py")
        spec = importlib.util.spec_from_file_location("onnx.onnx_ml_pb2", path)
        if package and spec and spec.loader and os.path.isfile(path):
            module = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    return importlib.import_module("onnx")


def new_model() -> ModelProto:
    model: ModelProto = _generated_module().ModelProto()
    return model


def text(field: str | bytes) -> str:
    """A string field. Protobuf gives bytes where it is not UTF-8; surrogates keep those."""
    return field if isinstance(field, str) else field.decode(errors="surrogateescape")


def take_text(message: Any, field: str) -> str | None:
    """Read an optional string field and clear it. None if it is unset."""
    if not message.HasField(field):
        return None
    value = text(getattr(message, field))
    message.ClearField(field)
    return value


def rest(message: Any, *taken: str) -> bytes:
    """What is left of a message without the fields that the IR models, unknown fields included."""
    for field in taken:
        message.ClearField(field)
    encoded: bytes = message.SerializeToString()
    return encoded
