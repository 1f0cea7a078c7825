"""Transposes and reshapes that cancel across elementwise ops.

This runs after the spelled-out operators are matched, since it moves their axes.
"""

from __future__ import annotations

import heapq

from ....ir.core import ABSENT, Op, Value
from ....ir.tensor import SMALL
from ...ops.axes import permutation
from ...ops.traits import BROADCASTING, COMPARISONS, RESHAPES, UNARY
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from ..shapes.reshapes import reshape_plan
from ..shapes.transposes import transposed

_ELEMENTWISE = UNARY | BROADCASTING | {"Clip"}
# The vector and scalar code of any other op may round differently, or differ in the sign of a zero.
_BASIC = COMPARISONS | frozenset("Abs Add And Cast Ceil Div Floor Mul Neg Not Or Relu Sqrt Sub Xor".split())
_MAX_OPS = 64


def _cluster(op: Op, rank: int) -> tuple[list[Op], list[Value]]:
    """The elementwise ops, last first, that only `op` needs; and the values that they read."""
    members: list[Op] = []
    inside, leaves, seen = {op}, [], set[Value]()
    pending = [(0, 0, op.operands[0])]
    while pending:
        value = heapq.heappop(pending)[2]  # latest first, so that all its users are decided
        producer = value.producer
        movable = producer is not None and producer.kind in _ELEMENTWISE and producer.region is op.region
        private = movable and not value.kept and all(user in inside for user, _ in value.uses)
        if producer is None or not private or value.rank != rank or len(members) == _MAX_OPS:
            leaves.append(value)
            continue
        members.append(producer)
        inside.add(producer)
        for operand in producer.operands:
            if operand is not ABSENT and operand not in seen:
                seen.add(operand)
                heapq.heappush(
                    pending, (-operand.producer.order if operand.producer else 0, len(seen), operand)
                )
    return members, leaves


def _is_scalar(value: Value) -> bool:
    return value.shape is not None and all(size == 1 for size in value.shape)


def _extra_transposes(leaf: Value, perm: tuple[int, ...], inside: set[Op]) -> int | None:
    """How many more Transposes there are once the leaf is read in the new layout. None if it cannot be."""
    if _is_scalar(leaf) or (leaf.tensor is not None and leaf.tensor.nbytes <= SMALL):
        return 0
    if leaf.rank != len(perm):
        return None
    producer = leaf.made_by("Transpose")
    first = permutation(producer) if producer else None
    if first is None:
        return 1
    stays = [first[axis] for axis in perm] != sorted(perm)
    return stays - (not leaf.kept and all(user in inside for user, _ in leaf.uses))


def _in_layout(leaf: Value, perm: tuple[int, ...], build: Rewriter) -> Value:
    if _is_scalar(leaf):
        return leaf
    if leaf.tensor is not None and leaf.tensor.nbytes <= SMALL:
        padded = (1,) * (len(perm) - len(leaf.tensor.shape)) + leaf.tensor.shape
        return build.constant(leaf.tensor.array().reshape(padded).transpose(perm), leaf.dtype)
    producer = leaf.made_by("Transpose")
    first = permutation(producer) if producer else None
    if producer is None or first is None:
        return transposed(build, leaf, perm)
    return transposed(build, producer.operands[0], [first[axis] for axis in perm])


@rule("Transpose", exact=True, since=7)
def transpose_across_elementwise(op: Op, build: Rewriter) -> Value | None:
    """Transpose(f(Transpose(x), c)) -> f(x, transposed c), for elementwise f, if fewer Transposes remain."""
    perm = permutation(op)
    members, leaves = _cluster(op, len(perm)) if perm else ([], [])
    if perm is None or not members:
        return None
    inside = set(members)
    costs = [_extra_transposes(leaf, perm, inside) for leaf in leaves]
    if None in costs or sum(cost or 0 for cost in costs) > 0:
        return None
    if not build.affords(sum(leaf.tensor.nbytes for leaf in leaves if leaf.tensor), members):
        return None
    if any(member.kind not in _BASIC for member in members):
        build.approximates()
    moved = {leaf: _in_layout(leaf, perm, build) for leaf in leaves} | {ABSENT: ABSENT}
    for member in reversed(members):
        operands = [moved[operand] for operand in member.operands]
        moved[member.result] = build.op(member.kind, *operands, **member.attributes)
    return moved[op.operands[0]]


@rule(*sorted(BROADCASTING), exact=True, since=7)
def elementwise_of_transposes(op: Op, build: Rewriter) -> Value | None:
    """f(Transpose(x, p), Transpose(y, p)) -> Transpose(f(x, y), p), for elementwise f."""
    first = op.operand(0).made_by("Transpose") or op.operand(1).made_by("Transpose")
    perm = permutation(first) if first else None
    if perm is None or op.result.rank != len(perm):
        return None
    sources = {}
    for operand in op.operands:
        inner = operand.made_by("Transpose") if operand.sole_user and operand.region is op.region else None
        if inner is not None and permutation(inner) == perm:
            sources[operand] = inner.operands[0]
        elif not _is_scalar(operand):
            return None
    if len(sources) < 2:
        return None
    if op.kind not in _BASIC:
        build.approximates()
    operands = [sources.get(operand, operand) for operand in op.operands]
    return transposed(build, build.op(op.kind, *operands, **op.attributes), perm)


@rule(*RESHAPES, exact=True, since=5)
def reshape_across_unary(op: Op, build: Rewriter) -> Value | None:
    """Reshape(f(Reshape(x))) -> f(Reshape(x)) or f(x), for elementwise f of one operand."""
    chain: list[Op] = []
    value = op.operands[0]
    while (
        value.sole_user
        and (inner := value.made_by(*UNARY))
        and inner.region is op.region
        and len(chain) < _MAX_OPS
    ):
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
