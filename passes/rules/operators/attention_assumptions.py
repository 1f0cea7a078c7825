"""Telling the user what was assumed in order to form Attention under a target opset."""

from __future__ import annotations

import logging

from ....ir.graph.module import Module
from ....ir.ops.attention import Attention
from ....ir.ops.base.positive import is_filled
from ...observer import Observer, Rewrite

NO_EMPTY_TENSOR, NO_MASKED_NAN = "no dimension is 0", "no masked score is NaN or infinite"
# The attribute that marks the log record, which the command shows in its summary.
MARK = "is_assumption"
_log = logging.getLogger("onnxlathe")


def assumed_at(module: Module, opset: int) -> list[str]:
    """What lowering the opset assumes, if it takes an Attention from its function body to the kernel."""
    found = (Attention(op) for op in module.walk() if op.kind == "Attention")
    moved = (each for each in found if each.has_kernel_at(opset) and not each.has_runtime_kernel)
    return [NO_EMPTY_TENSOR] * any(not (is_filled(each.query) and is_filled(each.value)) for each in moved)


class Assumptions(Observer):
    """Those of one run. An assumption counts only once the review has accepted the op that needs it."""

    def __init__(self) -> None:
        self._made: set[str] = set()

    def rewritten(self, rewrite: Rewrite, module: Module) -> None:
        self._made.update(rewrite.assumptions)

    def warn(self, module: Module) -> None:
        if self._made and any(op.kind == "Attention" for op in module.walk()):
            message = "Attention was formed on the assumption that %s; --skip attention avoids that"
            _log.warning(message, " and that ".join(sorted(self._made)), extra={MARK: True})
