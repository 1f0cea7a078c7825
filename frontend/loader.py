"""`load` and `lower`."""

from __future__ import annotations

import contextlib
import os
import stat
from typing import TYPE_CHECKING

from google.protobuf.message import DecodeError, EncodeError

from ..ir.collector import collector_paused
from ..ir.errors import ModelError, OptionError
from ..ir.graph.module import MAX_NESTING, Module
from ..ir.tensors.storage import SourceFile
from ..ir.wire import codec
from .external import DataFiles
from .formats import HEAD, is_text, parse_text
from .importer import Importer
from .messages import new_model
from .scanner import Scanner
from .tensors import TensorReader

if TYPE_CHECKING:
    from onnx import ModelProto

# A file of up to this size is read whole, and is not kept open.
_READ_WHOLE = 1 << 20
_DAMAGED = "the file is truncated, damaged or not an ONNX model; fetch or export it again"


def lower(model: ModelProto) -> Module:
    """The module for a ModelProto, which is left as it is.

    Tensors with external data keep their reference and cannot be read: use `load` for those.
    """
    copy = new_model()
    if not isinstance(model, type(copy)):
        raise OptionError(f"expected a ModelProto and got {type(model).__name__}; for a file, use `load`")
    size = None
    with contextlib.suppress(EncodeError):  # above 2 GiB
        size = model.ByteSize()  # which serializes, so it comes before the copies
    copy.CopyFrom(model)
    with collector_paused():
        module = Importer(TensorReader()).module(copy)
    module.source_size = size
    return module


def load(path: str | os.PathLike[str], *, external_data: bool = True) -> Module:
    """Read a model in one of ONNX's forms or as the IR's text. Large weights stay on disk.

    With `external_data=False` the data files are not looked for, which is enough to inspect it.
    """
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"expected a path and got {type(path).__name__}; for a ModelProto, use `lower`")
    name = os.fsdecode(path)
    if "\0" in name:
        raise ModelError(
            f"{name}: a path cannot contain a NUL; to read bytes, parse them with onnx and use `lower`"
        )
    try:
        return load_beside(name, name if external_data else None)
    except ModelError as failure:
        raise ModelError(f"{name}: {failure}") from None
    except FileNotFoundError:
        raise ModelError(f"{name}: no such file; check the path") from None
    except OSError as failure:
        raise ModelError(f"{name}: {failure.strerror}; check the path and its permissions") from None


def read(model: str | os.PathLike[str] | ModelProto) -> Module:
    return load(model) if isinstance(model, str | os.PathLike) else lower(model)


@collector_paused()
def load_beside(path: str, neighbour: str | None) -> Module:
    """The model at `path`, whose data files are looked for as if it were at `neighbour`."""
    data_files = None if neighbour is None else DataFiles(neighbour)
    file = SourceFile(os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)))
    if not stat.S_ISREG(file.status.st_mode):
        what = "a folder" if stat.S_ISDIR(file.status.st_mode) else "not a regular file"
        raise ModelError(f"this is {what}; give the path of a model file")
    with open(file.path, "rb") as start:
        head = start.read(HEAD)
    if not is_text(head):
        size, module = file.size, _lower_binary(file, data_files)
    elif isinstance(parsed := parse_text(bytes(file.read(0, file.size))), str):
        from ..ir.text.parser import read_text

        size, module = file.size, read_text(parsed, data_files.span if data_files else None)
    else:
        size, module = parsed.ByteSize(), Importer(TensorReader(None, data_files)).module(parsed)
    data = list(data_files.files.values()) if data_files else []
    module.path, module.files = file.path, [file, *data]
    module.source_size = size + sum({part.path: part.size for part in data}.values())
    return module


def _lower_binary(file: SourceFile, data_files: DataFiles | None) -> Module:
    if file.size > _READ_WHOLE:
        file.hold()
        scanner = Scanner(file)
        # The scanner gives up on anything unusual, and protobuf's parser then has the last word.
        with contextlib.suppress(ValueError):
            module = Importer(TensorReader(scanner, data_files)).module(_parse(scanner.strip()))
            scanner.finish()
            return module
    if file.size > codec.MAX_MESSAGE:
        raise ModelError(_DAMAGED)
    return Importer(TensorReader(None, data_files)).module(_parse(bytes(file.read(0, file.size))))


def _parse(data: bytes) -> ModelProto:
    proto = new_model()
    try:
        proto.ParseFromString(data)
    except DecodeError as failure:
        if "depth" in str(failure).lower():
            raise ModelError(
                f"subgraphs nest more than {MAX_NESTING - 1} deep; flatten the control flow"
            ) from None
        raise ModelError(_DAMAGED) from None
    return proto
