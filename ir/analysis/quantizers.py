"""Ops that a runtime may run in integers, because it finds quantizers beside them."""

from __future__ import annotations

from collections.abc import Iterable

from ..graph.op import Op
from ..graph.value import Value
from ..ops.kinds import QUANTIZERS


def is_quantizer(op: Op | None) -> bool:
    """Whether the op quantizes or dequantizes. onnxruntime has its own such ops, under the same names."""
    return op is not None and op.op_type in QUANTIZERS


def touches_quantizer(operands: Iterable[Value], results: Iterable[Value]) -> bool:
    """Whether a quantizer produces one of the operands, or reads one of the results."""
    is_fed = any(is_quantizer(operand.producer) for operand in operands)
    return is_fed or any(is_quantizer(user) for result in results for user, _ in result.uses)


def is_quantized(op: Op) -> bool:
    """Whether the op is a quantizer or is next to one. Separating them would make the op run in floats."""
    return is_quantizer(op) or touches_quantizer(op.operands, op.results)
