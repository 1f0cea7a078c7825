"""Handing back a result as the callers of onnxsim and onnxslim expect it."""

from __future__ import annotations

import os
import tempfile
from typing import TYPE_CHECKING

from ..backend.emission import encode_inline
from ..ir.errors import SaveError
from ..ir.graph.module import Module
from ..ir.wire.codec import MAX_MESSAGE
from ..output import emit, save
from .arguments import Path

if TYPE_CHECKING:
    from onnx import ModelProto


def as_proto(module: Module) -> ModelProto:
    """The model with all its weights. Above 2 GiB protobuf cannot parse one, but onnx can fill one."""
    import onnx

    try:
        return emit(module)
    except SaveError:
        if encode_inline(module).size <= MAX_MESSAGE:
            raise
    with tempfile.TemporaryDirectory(prefix="onnxlathe-") as folder:
        save(module, path := os.path.join(folder, "model.onnx"), external_data=True)
        return onnx.load(path)


def write(module: Module, path: Path, inline_up_to: int = MAX_MESSAGE) -> bool:
    """Save, and tell whether the weights are external. Only size decides that, not the form of the source."""
    is_external = encode_inline(module).size > min(inline_up_to, MAX_MESSAGE)
    save(module, path, external_data=is_external)
    return is_external
