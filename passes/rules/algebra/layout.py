"""Reshapes that cancel across elementwise ops and matrix products."""

from __future__ import annotations

from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.construction import rebuild
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.reshape_plan import reshape_plan
from ....ir.ops.kinds import RESHAPES, UNARY
from ...rewrite.patterns import P, rewrites
from ...rewrite.rewriter import Rewriter
from ...rule import rule

_MAX_OPS = 64


@rule(*RESHAPES, exact=True, since=5)
def reshape_across_unary(op: Op, build: Rewriter) -> Value | None:
    """Reshape(f(Reshape(x))) -> f(Reshape(x)) or f(x), where f is a unary elementwise op."""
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


_FACTORS = [P(RESHAPES, name, ..., shared=True) for name in "ab"]


@rewrites(P(RESHAPES, P("MatMul", *_FACTORS, name="product"), ...), exact=True)
def reshapes_around_matmul(op: Op, build: Rewriter, a: Value, b: Value, product: Op) -> list[Value] | None:
    """Reshape(Reshape(a) @ Reshape(b)) -> a @ b, if the reshapes only merge and split the batch axes."""
    split, merged = op.result.shape, product.result.shape
    if split is None or merged is None:
        return None
    for outer, inner in [(a, product.operands[0]), (b, product.operands[1]), (op.result, product.result)]:
        shape = known_shape(inner)
        if outer.shape is None or min(len(outer.shape), len(shape)) < 3:
            return None
        if outer.shape != split[:-2] + shape[-2:] or shape[:-2] != merged[:-2]:
            return None
    return rebuild(build, product, [a, b])
