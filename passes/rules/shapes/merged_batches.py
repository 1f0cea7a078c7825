"""A Transpose of the last two axes that an exporter has wrapped in reshapes to rank 3 and back."""

from __future__ import annotations

from ....ir.dims.expressions import at_least
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.axes import last_two_swapped
from ....ir.ops.reshape import Reshape
from ...rewrite.patterns import P, rewrites
from ...rewrite.rewriter import Rewriter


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
    shape, split = x.shape or (), Reshape(op)
    if len(shape) < 4 or split.allow_zero or split.target != (*shape[:-2], shape[-1], shape[-2]):
        return None
    if Reshape(merge).target != (-1, *shape[-2:]):
        return None
    if not all(at_least(size, 1) for size in (*shape[1:-2], shape[-1])):
        return None
    return build.op("Transpose", x, perm=last_two_swapped(len(shape)))
