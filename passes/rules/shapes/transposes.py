"""Chains of Transposes."""

from __future__ import annotations

from ....ir.dims.expressions import at_least
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.axes import inverse, last_two_swapped
from ....ir.ops.base.construction import transposed
from ....ir.ops.base.reshape_plan import reshape_plan
from ....ir.ops.kinds import RESHAPES
from ....ir.ops.reshape import Reshape
from ....ir.ops.transpose import Transpose
from ...rewrite.patterns import P, rewrites
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .reshapes import keeps_order

# Batch, heads, rows and columns.
_HEADS_RANK = 4


@rewrites(
    P("Reshape", P("Transpose", P("Reshape", "x", "_", name="merge"), perm=[0, 2, 1]), "_"),
    exact=True,
    since=5,
)
def transpose_of_merged_batches(op: Op, build: Rewriter, x: Value, merge: Op) -> Value | None:
    """Reshape(Transpose(Reshape(x, [-1, m, n])), [b, h, n, m]) -> Transpose(x), for x of shape [b, h, m, n].

    The rule compares the Reshape targets, because the shapes are unknown if b or m may be 0. It holds then
    too: a 0 for b copies a dimension that is also 0, and a 0 for m has no dimension to copy, so the source
    fails.
    """
    shape, split = x.shape, Reshape(op)
    if shape is None or len(shape) < _HEADS_RANK or split.allow_zero:
        return None
    if split.target != (*shape[:-2], shape[-1], shape[-2]) or Reshape(merge).target != (-1, *shape[-2:]):
        return None
    if not all(at_least(size, 1) for size in (*shape[1:-2], shape[-1])):
        return None
    return build.op("Transpose", x, perm=last_two_swapped(len(shape)))


@rule("Transpose", exact=True)
def neutral_transpose(op: Op, build: Rewriter) -> Value | None:
    """Transpose(x) -> x, if it moves no axis or only swaps axes of dimension 1."""
    x, perm = op.operands[0], Transpose(op).perm
    stays = perm is not None and list(perm) == sorted(perm)
    return x if stays or (keeps_order(op) and x.shape == op.result.shape) else None


@rewrites(P("Transpose", P("Transpose", "x", name="inner", shared=True)), exact=True)
def transpose_chain(op: Op, build: Rewriter, x: Value, inner: Op) -> Value | None:
    """Transpose(Transpose(x, p), q) -> Transpose(x, p[q]), or x if the two cancel."""
    first, second = Transpose(inner).perm, Transpose(op).perm
    if first is None or second is None:
        return None
    return transposed(build, x, [first[axis] for axis in second])


@rewrites(
    P(RESHAPES, P("Transpose", P(RESHAPES, "x", ..., name="first", shared=True), name="middle"), ...),
    exact=True,
)
def transpose_of_merged_axes(op: Op, build: Rewriter, x: Value, first: Op, middle: Op) -> Value | None:
    """Reshape(Transpose(Reshape(x))) -> Transpose(Reshape(x)) or Transpose(x).

    The outer Reshape must only split axes.
    """
    fine = op.result.shape
    if fine is None or (axes := Transpose(middle).undone(fine)) is None or len(axes) < len(fine):
        return None
    shape = tuple(fine[axis] for axis in axes)
    plan = reshape_plan(x.shape, shape, build.opset)
    if plan is None or (x.shape != shape and not first.result.sole_user):
        return None
    return transposed(build, plan(build, x), inverse(axes))


@rewrites(
    P("Reshape", P("Transpose", P(RESHAPES, "x", ..., name="first"), name="middle"), "_"), exact=True, since=5
)
def factor_without_unit_axes(op: Op, build: Rewriter, x: Value, first: Op, middle: Op) -> Value | None:
    """Drops inner axes of dimension 1, down to rank 4, from a Reshape(Transpose(Reshape(x))) before a MatMul.

    Exporters write an einsum in this form. The reshapes around the product can then cancel.
    """
    shape, perm = first.result.shape, Transpose(middle).perm
    if shape is None or perm is None or not op.result.private_user("MatMul"):
        return None
    ones = [axis for axis in range(1, len(shape)) if shape[axis] == 1][: max(len(shape) - _HEADS_RANK, 0)]
    axes = [axis for axis in range(len(shape)) if axis not in ones]
    moved = [axis for axis in perm if axis in axes]
    before = reshape_plan(x.shape, tuple(shape[axis] for axis in axes), build.opset)
    after = reshape_plan(tuple(shape[axis] for axis in moved), op.result.shape, build.opset)
    if not ones or before is None or after is None:
        return None
    return after(build, transposed(build, before(build, x), list(map(axes.index, moved))))
