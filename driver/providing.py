"""The passes' side of `services`."""

from __future__ import annotations

from .api import infer, optimize
from .ir.core import Op
from .ir.module import Module
from .passes.opset.changes import CHANGES
from .passes.opset.raising import raise_opset
from .passes.pipeline import INLINE
from .passes.prepare.redeclaring import redeclare

__all__ = ["infer", "inline_calls", "needs_conversion", "raise_opset", "redeclare", "same_schema"]


def inline_calls(module: Module) -> None:
    optimize(module, passes=INLINE)


def same_schema(op: Op, version: int) -> bool:
    from .passes.ops import bridge

    return bridge.same_schema(op, version)


def needs_conversion(op: Op, version: int) -> bool:
    low, high = sorted((op.version, version))
    return not op.domain and any(low < change.at <= high for change in CHANGES.get(op.op_type, ()))
