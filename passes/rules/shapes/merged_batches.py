"""A Transpose of the last two axes that an exporter has written on three dimensions."""

from __future__ import annotations

from ....ir.arithmetic import at_least
from ....ir.core import Op, Value
from ...ops.reshape import Reshape
from ...rewrite.patterns import P, rewrites
from ...rewrite.rewriter import Rewriter


@rewrites(
    P("Reshape", P("Transpose", P("Reshape", "x", "_", name="merge"), perm=[0, 2, 1]), "_"),
    exact=True,
    since=5,
)
def transpose_of_merged_batches(op: Op, build: Rewriter, x: Value, merge: Op) -> Value | None:
    """Reshape(Transpose(Reshape(x, [-1, m, n])), [b, h, n, m]) -> Transpose(x), for x of shape [b, h, m, n].

    It reads the targets, since the shapes are unknown where b or m may be 0. A 0 for b copies a size
    that is 0 too, and one for m has no size to copy, so the model fails.
    """
    shape, split = x.shape or (), Reshape.of(op)
    if len(shape) < 4 or split.allow_zero or split.target != (*shape[:-2], shape[-1], shape[-2]):
        return None
    if Reshape.of(merge).target != (-1, *shape[-2:]):
        return None
    if not all(at_least(size, 1) for size in (*shape[1:-2], shape[-1])):
        return None
    rank = len(shape)
    return build.op("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])
