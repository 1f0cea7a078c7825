"""Ops that a runtime may run in integers, because it finds quantizers beside them."""

from __future__ import annotations

from collections.abc import Iterable

from ...ir.core import Op, Value
from .traits import QUANTIZERS


def touches_quantizer(operands: Iterable[Value], results: Iterable[Value]) -> bool:
    """Whether a quantizer produces one of the operands, or reads one of the results."""
    is_fed = any(operand.made_by(*QUANTIZERS) for operand in operands)
    return is_fed or any(user.kind in QUANTIZERS for result in results for user, _ in result.uses)


def is_quantized(op: Op) -> bool:
    """Whether the op is a quantizer or is next to one. Separating them would make the op run in floats."""
    return op.kind in QUANTIZERS or touches_quantizer(op.operands, op.results)
