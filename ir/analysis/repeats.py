"""The ways to repeat the elements of a tensor along one axis."""

from __future__ import annotations

from typing import NamedTuple

from ..dims.expressions import Dim, product
from ..graph.op import Op
from ..graph.value import Value
from ..ops.base.facts import known_shape
from ..ops.base.operator import op_axis
from ..types.value_types import with_rank


class Repeat(NamedTuple):
    """In row-major order, the result holds each run of `block` elements of `x` `times` times in a row."""

    x: Value
    times: int
    block: Dim

    @staticmethod
    def of(op: Op) -> Repeat | None:
        """Read an Expand, a Tile, a Concat of one value or a Gather of 0, 0, 1, 1, ... as a repeat."""
        if op.kind not in ("Expand", "Tile", "Concat", "Gather"):
            return None
        x, shape = op.operands[0], op.result.shape
        if x.shape is None or shape is None or len(x.shape) > len(shape):
            return None
        source = with_rank(x.shape, len(shape))
        changed = [axis for axis, size in enumerate(source) if size != shape[axis]]
        if len(changed) != 1:
            return None
        (axis,) = changed
        if op.kind == "Gather":
            return _gathered(op, axis)
        times: Dim = shape[axis]
        if op.kind == "Tile":
            times = (op.operand(1).elements() or (0,) * len(shape))[axis]
        elif op.kind == "Concat":
            times = len(op.operands) if all(operand is x for operand in op.operands) else 0
        elif source[axis] != 1:
            return None
        return Repeat(x, times, product(source[axis:])) if isinstance(times, int) and times > 1 else None


def _gathered(op: Op, axis: int) -> Repeat | None:
    x, indices = op.operands
    shape, picks = known_shape(x), indices.elements()
    if not picks or indices.rank != 1 or op_axis(op) != axis:
        return None
    size, times = shape[axis], picks.count(0)
    if times < 2 or size * times != len(picks) or any(pick != at // times for at, pick in enumerate(picks)):
        return None
    return Repeat(x, times, product(shape[axis + 1 :]))
