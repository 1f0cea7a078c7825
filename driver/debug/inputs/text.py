"""Reading the small models that tests write in ONNX's text syntax."""

from __future__ import annotations

import re
from collections.abc import Iterator

import onnx
from onnx import ModelProto

from ...ir.errors import ModelError, OptionError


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


def as_model(model: str | ModelProto, opset: int) -> ModelProto:
    source = parse(model, opset) if isinstance(model, str) else model
    if not isinstance(source, ModelProto):
        raise OptionError(f"expected text or a ModelProto and got {type(model).__name__}; use `emit`")
    return source


def nodes(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    """Each node, followed by those of its subgraphs."""
    for node in body.node:
        yield node
        for attribute in node.attribute:
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from nodes(graph)
