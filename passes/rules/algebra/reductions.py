"""Merging a reduction with the op that follows it."""

from __future__ import annotations

import math

from ....ir.graph.attributes import REDUCTIONS
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.construction import rebuild
from ....ir.ops.base.facts import known_shape
from ....ir.ops.kinds import ARG_REDUCTIONS, RESHAPES
from ....ir.ops.reductions import ArgReduce, Reduce, reduced
from ....ir.types.dtypes import FLOATS, WIDE_FLOATS
from ....ir.types.value_types import static
from ...rewrite.patterns import P, rewrites
from ...rewrite.rewriter import Rewriter

_REPEATABLE = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
# onnxruntime sums scattered axes quickly only within a block of up to this many elements.
_SMALL_BLOCK = 64


@rewrites(P(RESHAPES, P((*REDUCTIONS, *ARG_REDUCTIONS), "x", ..., name="reduction"), ...), exact=True)
def reduction_keepdims(op: Op, build: Rewriter, x: Value, reduction: Op) -> list[Value] | None:
    """Unsqueeze(Reduce(x, axes, keepdims=0), axes) -> Reduce(x, axes, keepdims=1).

    A Squeeze turns keepdims off in the same way. ArgMax and ArgMin count as reductions, and any reshape to
    the same shape matches.
    """
    read = Reduce(reduction) if reduction.kind in REDUCTIONS else ArgReduce(reduction)
    keeps, axes = read.keeps_dims, read.stated_axes if x.shape is None else read.axes
    if not axes:
        return None
    if x.shape is None:
        fits = op.kind == ("Squeeze" if keeps else "Unsqueeze") and sorted(axes) == sorted(
            op.ints("axes") or ()
        )
    else:
        fits = op.result.shape == reduced(x.shape, axes, not keeps)
    return rebuild(build, reduction, reduction.operands, keepdims=int(not keeps)) if fits else None


@rewrites(P(_REPEATABLE, P(_REPEATABLE, "x", ..., name="first"), ...))
def reduction_chain(op: Op, build: Rewriter, x: Value, first: Op) -> Value | None:
    """Reduce(Reduce(x, a), b) -> Reduce(x, a + b), for two sums or means, or extremes of integers.

    The axes must be adjacent and exclude the first, or lie within a small block. Otherwise the merged op
    would be slower in onnxruntime.
    """
    inner, outer, keeps = Reduce(first).axes, Reduce(op).axes, Reduce(op).keeps_dims
    if op.kind != first.kind or not inner or not outer or keeps != Reduce(first).keeps_dims:
        return None
    if Reduce(first).keeps_layout:
        return None
    # A mean of integers is rounded at each step, and so is a sum of narrow floats.
    is_sum = op.kind in ("ReduceSum", "ReduceMean")
    if is_sum and x.dtype not in WIDE_FLOATS and (x.dtype in FLOATS or op.kind == "ReduceMean"):
        return None
    left = [axis for axis in range(len(known_shape(x))) if keeps or axis not in inner]
    axes = sorted({*inner, *(left[axis] for axis in outer)})
    block = static(known_shape(x)[axes[0] :])
    is_small = is_sum and block is not None and math.prod(block) <= _SMALL_BLOCK
    if axes[0] == 0 or (axes[-1] - axes[0] >= len(axes) and not is_small):
        return None
    return build.op(op.kind, x, axes=axes, keepdims=int(keeps))
