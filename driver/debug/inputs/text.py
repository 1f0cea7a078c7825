"""Reading the small models that tests write in ONNX's text syntax."""

from __future__ import annotations

import re

import onnx
from onnx import ModelProto

from ...ir.errors import ModelError


def parse(text: str, opset: int = 18, ir_version: int = 10, **domains: int) -> ModelProto:
    """A model from ONNX's text syntax. If the text has no header, the other arguments make one."""
    if not re.sub(r"#.*", "", text).lstrip().startswith("<"):
        imports = ", ".join(f'"{domain}": {version}' for domain, version in {"": opset, **domains}.items())
        text = f"<ir_version: {ir_version}, opset_import: [{imports}]> {text}"
    try:
        return onnx.parser.parse_model(text)
    except onnx.parser.ParseError as failure:
        (cause,) = failure.args
        cause = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
        raise ModelError(f"{' '.join(cause.split()).rstrip('.')}; correct the model's text") from None
