"""The ops that treat all channels alike, and only spread or pool the positions."""

from __future__ import annotations

from typing import NamedTuple

from ..dims.expressions import product
from ..dims.proofs import at_most
from ..graph.op import Op
from ..graph.value import Value
from ..ops.base.axis_map import AxisMap
from ..ops.base.operator import axis_map
from ..ops.pool import Pool
from ..ops.resize import RESIZES, Resize
from ..types.value_types import Shape, with_rank

ENLARGEMENTS = (*RESIZES, "Expand", "Tile")


class Enlargement(NamedTuple):
    """An op that enlarges its operand. Each result element is a weighted average of operand elements."""

    op: Op
    map: AxisMap
    # The shape of the operand, with ones in front up to the rank of the result.
    source: Shape
    # The axes along which the result may differ from the operand.
    axes: frozenset[int]

    @staticmethod
    def of(op: Op | None) -> Enlargement | None:
        """A Resize that crops has no axis map. With `antialias`, runtimes differ at the edges."""
        if op is None or op.kind not in ENLARGEMENTS or op.attr("antialias"):
            return None
        if (found := axis_map(op)) is None:
            return None
        source, shape = found.layout.source, found.layout.shape
        source = with_rank(source, len(shape))
        before, after = product(source), product(shape)
        if before == after or not at_most(before, after, sizes_from=1):
            return None
        grown = {axis for axis, size in enumerate(shape) if size != source[axis]}
        return Enlargement(op, found, source, found.mixed | grown)

    @property
    def x(self) -> Value:
        return self.op.operands[0]

    @property
    def copies(self) -> bool:
        """Whether each element of the result is an element of the operand."""
        return self.op.kind not in RESIZES or Resize(self.op).mode == "nearest"

    @property
    def is_broadcast(self) -> bool:
        return all(self.source[axis] == 1 for axis in self.axes)


def keeps_constants(pool: Op) -> bool:
    """Whether an op that adds up positions maps a tensor filled with one number to that same number."""
    return Pool(pool).keeps_constants if pool.kind == "AveragePool" else pool.kind != "ReduceSum"
