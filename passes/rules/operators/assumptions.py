"""Telling the user what was assumed in order to form Attention, or to convert an op, under a target."""

from __future__ import annotations

from ....ir.errors import warn
from ....ir.graph.control import SCAN_WITHOUT_BATCH
from ....ir.graph.module import Module
from ....ir.ops.attention import Attention
from ....ir.ops.base.positive import is_filled
from ...observer import Observer, Rewrite

NO_EMPTY_TENSOR, NO_MASKED_NAN = "no dimension is 0", "no masked score is NaN or infinite"
_NO_HIDDEN_NAN = "nothing that it hides is NaN or infinite"
# The attribute that marks the log record, which the command shows in its summary.
MARK = "is_assumption"


class Assumptions(Observer):
    """Those of one run. An assumption counts only once the review has accepted the op that needs it."""

    def __init__(self) -> None:
        self._made: set[str] = set()
        self._converted: dict[str, list[str]] = {}

    def rewritten(self, rewrite: Rewrite, module: Module) -> None:
        if rewrite.op is None or not rewrite.assumptions:
            return
        if any(op.kind == "Attention" for op in [*rewrite.created, *rewrite.edited]):
            self._made.update(rewrite.assumptions)
        else:
            self._converted.setdefault(rewrite.op.op_type, []).extend(rewrite.assumptions)

    def converting(self, module: Module, opset: int) -> list[str]:
        """Note what the conversion assumes, where onnxruntime runs an op differently at the other opset."""
        made = {"Attention": _for_attention(module, opset), "Scan": _for_scan(module, opset)}
        self._converted |= {kind: found for kind, found in made.items() if found}
        return [assumption for found in made.values() for assumption in found]

    def warn(self, module: Module) -> None:
        if self._made and any(op.kind == "Attention" for op in module.walk()):
            _announce("Attention was formed", self._made, "; --skip attention avoids that")
        for kind, made in self._converted.items():
            if unsaid := set(made) - self._made:
                _announce(f"{kind} was converted", unsaid)


def _announce(event: str, made: set[str], remedy: str = "") -> None:
    warn(f"{event} on the assumption that {' and that '.join(sorted(made))}{remedy}", extra={MARK: True})


def _for_attention(module: Module, opset: int) -> list[str]:
    """An Attention may go from onnxruntime's kernel to its function, or back."""
    found = (Attention(op) for op in module.walk() if op.kind == "Attention")
    moved = [each for each in found if each.has_kernel_at(opset) != each.has_runtime_kernel]
    made = [_NO_HIDDEN_NAN] * any(each.may_hide_keys for each in moved)
    to_kernel = (each for each in moved if each.has_kernel_at(opset))
    made += [NO_EMPTY_TENSOR] * any(
        not (is_filled(each.query) and is_filled(each.value)) for each in to_kernel
    )
    return made


def _for_scan(module: Module, opset: int) -> list[str]:
    """Only the Scan of opset 8 takes an empty sequence."""
    old = (op for op in module.walk() if op.kind == "Scan" and op.version < SCAN_WITHOUT_BATCH <= opset)
    return [NO_EMPTY_TENSOR] * any(not is_filled(op.operands[-1]) for op in old)
