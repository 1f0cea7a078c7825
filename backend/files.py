"""`save`, which is atomic: at every moment the destination holds the complete old model or the new one."""

from __future__ import annotations

import errno
import gc
import itertools
import os
import re

from ..ir.collector import collector_paused
from ..ir.errors import OptionError, SaveError, warn
from ..ir.graph.module import Module, stored_tensors
from ..ir.tensors.storage import FileSpan, SourceFile, Unresolved, link_chain
from ..ir.tensors.tensor import Tensor
from ..ir.types.dtypes import DType
from ..ir.wire.codec import MAX_MESSAGE
from .emission import emit, encode_inline, require_valid
from .identity import same_entry, same_file
from .layout import ExternalEncoding, Layout, as_ir_text, plan_external
from .lock import folder_locked
from .message import Message
from .staged_file import Progress, discard, staged

# onnx.load goes by the extension, so a file with one of these must be text.
_TEXT_FORMS = {
    **dict.fromkeys((".json", ".onnxjson"), "json"),
    **dict.fromkeys((".txtpb", ".textproto", ".prototxt", ".pbtxt"), "textproto"),
    **dict.fromkeys((".onnxtxt", ".onnxtext"), "onnxtxt"),
    ".lir": "lir",
}
_DESCRIPTOR_FOLDER = r"/dev/fd|/proc/\d+(/task/\d+)?/fd"
_REMEDIES: dict[int | None, str] = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "free some space"),
    errno.EACCES: "check the permissions, and close any program that has the file open",
}


def write_files(
    module: Module,
    path: str | os.PathLike[str],
    external_data: bool | None,
    progress: Progress | None = None,
    data_file: str | os.PathLike[str] | None = None,
) -> list[str]:
    """Write the model's files and return their paths. `progress` is told the bytes of each weight."""
    require_valid(module)
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"expected a path and got {type(path).__name__}; for a ModelProto, use `emit`")
    path = os.fsdecode(path)
    try:
        check_destination(path)
        if data_file is not None and external_data is False:
            raise OptionError("`data_file` and `external_data=False` are mutually exclusive; give only one")
        data_path = None if data_file is None else chosen_data_path(module, path, data_file)
        _check_sources(module, path, external_data is False, data_path)
        with collector_paused():
            return _write(module, path, True if data_path else external_data, progress, data_path)
    except OSError as failure:
        remedy = _REMEDIES.get(failure.errno, "check the destination")
        raise SaveError(f"{path}: cannot write ({failure.strerror or failure}); {remedy}") from None


def check_destination(path: str) -> None:
    """Raise for a destination that cannot become a model file."""
    if "\0" in path:
        raise SaveError(f"{path}: a path cannot contain a NUL; choose another destination")
    if not os.path.basename(path) or _is_special(path):
        raise SaveError(f"{path}: this is a folder, a device or a stream; give the path of a file")
    if path.lower().endswith(".ort"):
        raise SaveError(
            f"{path}: onnxruntime reads a .ort file as its own format; write a .onnx file and convert "
            "it with `python -m onnxruntime.tools.convert_onnx_models_to_ort`"
        )
    if not os.path.isdir(os.path.dirname(path) or os.curdir):
        raise SaveError(f"{path}: its folder does not exist; create it first")


def _is_special(path: str) -> bool:
    """Whether the path leads to no regular file, or to a descriptor, whatever that is redirected to."""
    if os.path.exists(path) and not os.path.isfile(path):
        return True
    return any(re.fullmatch(_DESCRIPTOR_FOLDER, os.path.dirname(name)) for name in link_chain(path))


def _holds(file: SourceFile, path: str) -> bool:
    """Whether replacing `path` takes the file away from the name that it was read under."""
    return any(same_entry(path, name) for name in link_chain(file.path))


def _check_sources(module: Module, path: str, inline: bool, data_path: str | None) -> None:
    if any(_holds(file, path) for file in [*module.files[1:], *module.borrowed]):
        raise SaveError(f"{path}: this is the source's data file; choose another destination")
    if not module.external_data or len(module.files) > 1:
        return
    for tensor in stored_tensors(module):
        if isinstance(tensor.storage, Unresolved) and tensor.storage.entries:
            location = dict(tensor.storage.entries).get("location", "")
            data = os.path.join(os.path.dirname(path), location)
            if (
                inline
                or not os.path.isfile(data)
                or same_entry(data, path)
                or same_entry(data, data_path or f"{path}.data")
            ):
                raise SaveError(
                    f"{path}: the weights in '{location}' were not read; use `load` on the model's file"
                )


def _write(
    module: Module, path: str, external_data: bool | None, progress: Progress | None, data_path: str | None
) -> list[str]:
    message, form = None, _TEXT_FORMS.get(os.path.splitext(path)[1].lower())
    if form == "lir":
        message = as_ir_text(module) if external_data is False else None
    elif form:
        if external_data:
            raise SaveError(f"{path}: a text format cannot use external data; write a .onnx file instead")
        message = _as_text(module, form, path)
    elif external_data is False or (external_data is None and not module.external_data):
        message = encode_inline(module)
        if message.size > MAX_MESSAGE and external_data is False:
            raise SaveError(
                f"{path}: {message.size:,} bytes do not fit in one file of 2 GiB; use external data"
            )
    if message is None or (message.size > MAX_MESSAGE and not form):
        data_path = data_path or _data_path(module, path)
        plan, message, layout = plan_external(module, os.path.basename(data_path), form == "lir")
        if message.size > MAX_MESSAGE and not form:
            raise SaveError(f"{path}: the model exceeds 2 GiB even without its weights; split it")
        if layout.offsets:
            _write_pair(plan, message, layout, path, data_path, progress)
            return [path, data_path]
    with staged(path, message, progress) as model, folder_locked(path):
        _replace(module, model, path)
    return [path]


def _as_text(module: Module, form: str, path: str) -> Message:
    import onnx.parser
    import onnx.serialization

    if form == "onnxtxt":
        warn("ONNX's text syntax drops some metadata and may round numbers; keep a .onnx file too")
    model, serializer = emit(module), onnx.serialization.registry.get(form)
    try:
        text = serializer.serialize_proto(model)
        # The printers write some things that their parsers reject, such as complex numbers and stray bytes.
        if form == "onnxtxt":
            onnx.parser.parse_model(text.decode())
        else:
            serializer.deserialize_proto(text, onnx.ModelProto())
        return Message(text)
    except Exception as failure:  # each printer and parser has errors of its own
        raise SaveError(
            f"{path}: this text form cannot hold the model ({type(failure).__name__}); write a .onnx file"
        ) from failure


def _is_free(module: Module, path: str, name: str) -> bool:
    """Whether the data of the model at `path` may replace the file `name`."""
    in_place = module.path is not None and same_entry(module.path, path)
    if _is_special(name) or any(_holds(file, name) for file in module.borrowed):
        return False
    # Where the source is a link, the model that it points to stays, and may need the same data.
    if in_place and (os.path.islink(name) or not os.path.islink(path)):
        return True
    return not any(_holds(file, name) for file in module.files)


def _data_path(module: Module, path: str) -> str:
    """`path.data`, unless a source that stays needs that file."""
    names = itertools.chain([f"{path}.data"], (f"{path}.{count}.data" for count in itertools.count(1)))
    return next(name for name in names if _is_free(module, path, name))


def chosen_data_path(module: Module, path: str, data_file: object) -> str:
    """The path of a data file that the user named. It lies beside the model, where runtimes look for it."""
    if not isinstance(data_file, str | os.PathLike):
        raise OptionError(f"`data_file` takes the name of a file, not {type(data_file).__name__}")
    given, home = os.fsdecode(data_file), os.path.dirname(path)
    folder, name = os.path.split(given)
    is_elsewhere = folder and os.path.abspath(folder) != os.path.abspath(home)
    if name in ("", os.curdir, os.pardir) or "\0" in given or is_elsewhere:
        raise SaveError(f"{given}: a data file is written beside its model; give a name without a folder")
    data_path = os.path.join(home, name)
    if same_entry(data_path, path) or os.path.abspath(data_path) == os.path.abspath(path):
        raise SaveError(f"{given}: this is the model itself; give the data file another name")
    if not _is_free(module, path, data_path):
        raise SaveError(
            f"{data_path}: this is not a regular file, or the source needs it; choose another name"
        )
    return data_path


def _replace(module: Module, new: str, path: str) -> None:
    """Rename `new` onto `path`. Windows refuses while that file is open, as a source of the module is."""
    try:
        os.replace(new, path)
    except PermissionError:
        gc.collect()  # a module that was dropped holds its files until it is collected
        for file in module.files:
            if same_file(file.path, path):
                file.detach(os.path.dirname(path) or os.curdir)
        os.replace(new, path)


def _write_pair(
    plan: ExternalEncoding,
    model: Message,
    layout: Layout,
    path: str,
    data_path: str,
    progress: Progress | None,
) -> None:
    """Put a model and its data in place."""
    for file in plan.module.files[1:]:
        if _holds(file, data_path):
            file.hold()
    with (
        staged(data_path, layout.contents(), progress, replaces=path) as data,
        staged(path, model) as final,
        folder_locked(path),
    ):
        if os.path.lexists(path) and os.path.lexists(data_path):
            _replace_pair(plan, data, final, path, data_path)
            return
        try:
            _replace(plan.module, data, data_path)
            _replace(plan.module, final, path)
        finally:
            if os.path.exists(final) and not os.path.exists(data):
                discard(data_path)


def _replace_pair(plan: ExternalEncoding, data: str, final: str, path: str, data_path: str) -> None:
    """The old model may need the old data, and two renames are not atomic.

    So the new model is first installed with its data under another name, which frees the old name. That
    second copy is not a hard link, since onnx.load rejects a file that has two names.
    """
    bridge, written, copy = f"{path}.{os.urandom(4).hex()}.data", SourceFile(data), Message()
    copy.add_raw(Tensor(DType.UINT8, (written.size,), FileSpan(written, 0, written.size)))
    with (
        staged(data_path, copy, replaces=path) as spare,
        staged(path, plan.encode(os.path.basename(bridge))[0]) as first,
    ):
        try:
            os.replace(spare, bridge)
            _replace(plan.module, first, path)
            _replace(plan.module, data, data_path)
            _replace(plan.module, final, path)
        finally:
            if os.path.exists(first) or not os.path.exists(final):
                discard(bridge)
