"""Which ops always give the same results for the same operands, down to the bit."""

from __future__ import annotations

from ...graph.op import Op
from ...graph.value import ABSENT


def contrib_kind(name: str) -> str:
    """The kind of one of onnxruntime's own operators, one of which is registered in the standard domain."""
    return name if name == "SimplifiedLayerNormalization" else f"com.microsoft::{name}"


def is_inference_dropout(op: Op) -> bool:
    """Before opset 7 Dropout trains unless `is_test` is set; since 12 an operand decides."""
    if op.version < 7:
        return bool(op.attr("is_test", 0))
    return op.operand(2) is ABSENT or op.operand(2).elements() == (0,)
