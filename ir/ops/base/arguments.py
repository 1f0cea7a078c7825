"""`ir.arguments`: what an op is set to, whatever its opset and however much of that it leaves out."""

from __future__ import annotations

from typing import Any

from ...graph.attributes import MOVED, TYPED_LIKE_DATA
from ...graph.op import Op
from ...graph.schemas import defaults_of
from ...graph.value import Value
from ...tensors.tensor import Tensor
from .operator import operator_of


def arguments(op: Op) -> dict[str, Any]:
    """Each attribute, and each constant operand that was one in an earlier opset, with defaults filled in.

    Lists are tuples. An argument that is computed at run time is left out. `auto_pad` is resolved to `pads`
    where the dimensions are known, so call `infer` first.
    """
    found = defaults_of(op.kind, op.version) | {name: op.attr(name) for name in op.attributes}
    computed = set()
    for kind, name in MOVED:
        if kind == op.kind and name not in op.attributes and op.has(name):
            value = op.argument(name)
            if (tensor := _constant_of(value)) is None:
                computed.add(name)
            else:
                items = tuple(tensor.array().ravel().tolist())
                found[name] = items[0] if (kind, name) in TYPED_LIKE_DATA or name == "k" else items
    found |= operator_of(op).implied()
    return {name: value for name, value in found.items() if value is not None and name not in computed}


def _constant_of(value: Value) -> Tensor | None:
    """The result of a Constant has its contents only after inference."""
    op = value.made_by("Constant")
    return value.tensor if op is None else getattr(operator_of(op).infer(), "tensor", None)
