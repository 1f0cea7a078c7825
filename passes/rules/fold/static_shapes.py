"""Folding results whose elements are known from inference."""

from __future__ import annotations

from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.constants import known_tensor
from ....ir.ops.kinds import SHAPE_ARITHMETIC
from ....ir.types.value_types import static
from ...rewrite.rewriter import Rewriter
from ...rule import rule


@rule(*SHAPE_ARITHMETIC, exact=True)
def known_elements(op: Op, build: Rewriter) -> list[Value] | None:
    """Folds a static part of a Shape or Size to a constant, and any arithmetic or comparison on it."""
    if len(op.results) == 1 and static(op.results[0].contents) is None:
        return None
    tensors = [known_tensor(result) if result.uses else None for result in op.results]
    if not any(tensors) or not build.affords(sum(tensor.nbytes for tensor in tensors if tensor), [op]):
        return None
    return [ABSENT if tensor is None else build.constant(tensor) for tensor in tensors]
