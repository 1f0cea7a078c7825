"""Reshapes that cancel across elementwise ops."""

from __future__ import annotations

from ....ir.core import Op, Value
from ...ops.reshaping import reshape_plan
from ...ops.traits import RESHAPES, UNARY
from ...rewrite.rewriter import Rewriter
from ...rule import rule

_MAX_OPS = 64


@rule(*RESHAPES, exact=True, since=5)
def reshape_across_unary(op: Op, build: Rewriter) -> Value | None:
    """Reshape(f(Reshape(x))) -> f(Reshape(x)) or f(x), for elementwise f of one operand."""
    chain: list[Op] = []
    value = op.operands[0]
    while len(chain) < _MAX_OPS and (inner := value.private_producer(*UNARY)):
        chain.append(inner)
        value = inner.operands[0]
    first = value.made_by(*RESHAPES)
    if not chain or first is None:
        return None
    x = first.operands[0]
    plan = reshape_plan(x.shape, op.result.shape, build.opset)
    if plan is None or (x.shape != op.result.shape and not value.sole_user):
        return None
    value = plan(build, x)
    for inner in reversed(chain):
        value = build.op(inner.kind, value, **inner.attributes)
    return value
