"""`emit` and `save`. After edits, the types that they write have to be inferred first."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from .backend import emission, files
from .ir.collector import collector_paused
from .ir.graph.module import Module, has_pending_edits, require_module

if TYPE_CHECKING:
    from onnx import ModelProto


def _redeclare(module: Module) -> None:
    require_module(module)
    if has_pending_edits(module):
        from .passes.interface.declarations import redeclare

        with collector_paused(), emission.refusing():
            redeclare(module)


def emit(module: Module) -> ModelProto:
    """The module as a ModelProto with its weights in it."""
    _redeclare(module)
    return emission.emit(module)


def save(
    module: Module,
    path: str | os.PathLike[str],
    *,
    external_data: bool | None = None,
    data_file: str | os.PathLike[str] | None = None,
) -> None:
    """Write the module, streaming its weights, and replace `path` atomically.

    Weights go to `path + ".data"` if `external_data` is True or, by default, if the source had
    external data or the model takes more than 2 GiB. `data_file` asks for external data under
    another name, beside the model.
    """
    _redeclare(module)
    files.write_files(module, path, external_data, None, data_file)
