"""Folding a Loop or Scan of constants."""

from __future__ import annotations

from ....ir.graph.captures import reads
from ....ir.graph.control import Iteration
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.kinds import QUANTIZERS
from ...interpret.calls import is_used
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from ..fold.constants import commit


@rule("Loop", "Scan", exact=True)
def loop_of_constants(op: Op, build: Rewriter) -> list[Value] | None:
    """Replaces a Loop or Scan that reads only constants with its results.

    Every op in every iteration must be one that constant folding can evaluate.
    """
    if any(operand.tensor is None and operand is not ABSENT for operand in op.operands):
        return None
    if (loop := Iteration.of(op)) is None or not any(map(is_used, op.results)):
        return None
    for inner in loop.body.ops:
        if inner.regions or inner.kind in QUANTIZERS or any(result.kept for result in inner.results):
            return None
    tensors = [result.tensor if is_used(result) else None for result in op.results]
    is_known = all(result.tensor is not None for result in op.results if is_used(result))
    if is_known:
        return commit(op, tensors, build)
    if any(value.tensor is None for value in reads(op)):
        return None
    from .loop_evaluation import computed  # few models need the interpreter

    found = computed(op, loop, build)
    return commit(op, found, build) if found else None
