"""Telling what a file is by its contents, and parsing ONNX's three text forms."""

from __future__ import annotations

import codecs
import re
from typing import TYPE_CHECKING

from ..ir.errors import ModelError
from ..ir.graph.module import MAX_NESTING
from .external import LFS_POINTER
from .messages import new_model

if TYPE_CHECKING:
    from onnx import ModelProto

HEAD = 512
_NOT_MODELS = {
    LFS_POINTER: "this is a Git LFS pointer, not the model; run `git lfs pull`",
    b"PK\x03\x04": "this is a zip archive or PyTorch checkpoint; unpack it, or use torch.onnx.export",
    b"\x80\x02": "this is a pickle or PyTorch checkpoint; export it with torch.onnx.export",
    b"\x80\x04\x95": "this is a pickle or PyTorch checkpoint; export it with torch.onnx.export",
    b"\x1f\x8b": "this is a gzip archive; unpack it first",
    b"\x89HDF": "this is an HDF5 or Keras file; convert it to ONNX first",
    b"GGUF": "this is a GGUF file; export the model to ONNX instead",
}
_HTML = re.compile(r"\s*<(!doctype|html|head|body|\?xml|!--)", re.IGNORECASE)
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1f]")
# No field of a binary model starts like this. ONNX's text syntax has no escapes for control characters.
_ONNX_TEXT = re.compile(rb"(\xef\xbb\xbf)?(\s|#.*\n)*<")
_COMMENT = re.compile(r"(?:^|(?<=\r))[ \t]*#[^\r\n]*", re.MULTILINE)
_IR_TEXT = re.compile(r"lir\b|graph\s+[\w\"]")
_TEXTPROTO = re.compile(r"\s*\w+\s*[:{]")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*"|#.*|[(){}]')
_CAUSE_SHOWN = 200


def is_text(head: bytes) -> bool:
    """Whether a file with this start is text. Raises if it is clearly not a model."""
    if not head:
        raise ModelError("the file is empty; fetch or export it again")
    for magic, cause in _NOT_MODELS.items():
        if head.startswith(magic):
            raise ModelError(cause)
    if head[0] == 0x08:  # ir_version, which every writer puts first
        return False
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or _ONNX_TEXT.match(head):
        return True
    return not _CONTROL.search(head)


def parse_text(data: bytes) -> ModelProto | str:
    """Parse JSON, textproto or ONNX's own syntax. The IR's text is only decoded."""
    import json

    from google.protobuf import json_format, text_format

    form = "text"
    try:
        source = data.decode(json.detect_encoding(data))
        if _HTML.match(source):
            raise ModelError("this is an HTML page, not a model; download the raw file")
        code = _COMMENT.sub("", source).lstrip()
        if _IR_TEXT.match(code):
            return source
        if code.startswith("{"):
            form = "JSON"
            return json_format.Parse(source, new_model())
        _check_nesting(source)
        if _TEXTPROTO.match(code):
            form = "textproto"
            return text_format.Parse(source, new_model())
        import onnx.parser

        form = "ONNX text"
        return onnx.parser.parse_model(source)
    except ModelError:
        raise
    except Exception as failure:  # each parser has errors of its own, the one in C++ several
        reason = failure.args[0] if failure.args and isinstance(failure.args[0], bytes) else str(failure)
        reason = " ".join((reason.decode(errors="replace") if isinstance(reason, bytes) else reason).split())
        reason = re.sub(r"Failed to parse \w+ field: ", "", reason)  # once for each level; the path follows
        raise ModelError(f"not a valid model in {form} ({reason[:_CAUSE_SHOWN]}); correct the file") from None


def _check_nesting(source: str) -> None:
    """The parsers recurse without a limit of their own."""
    depth = 0
    for token in _STRING_OR_BRACKET.findall(source):
        depth += (token in ("(", "{")) - (token in (")", "}"))
        if depth > 4 * MAX_NESTING:
            raise ModelError(f"subgraphs or types nest more than {MAX_NESTING} deep; flatten them")
