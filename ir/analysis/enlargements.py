"""The ops that treat all channels alike, and only spread or pool the positions."""

from __future__ import annotations

from typing import NamedTuple

from ..dims.expressions import at_least, product
from ..dims.proofs import at_most
from ..graph.op import Op
from ..graph.value import Value
from ..ops.base.axis_map import AxisMap
from ..ops.base.layers import padded_axes
from ..ops.base.operator import axis_map
from ..ops.resize import RESIZES, Resize
from ..types.value_types import Shape, with_rank

ENLARGEMENTS = (*RESIZES, "Expand", "Tile")
LINEAR_POOLS = ("AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum")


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
        return self.op.kind not in RESIZES or Resize.of(self.op).mode == "nearest"

    @property
    def is_broadcast(self) -> bool:
        return all(self.source[axis] == 1 for axis in self.axes)


def _fits(pool: Op) -> bool:
    """With a stride, onnxruntime also pools an image that is smaller than the window, as if padded."""
    sizes, kernel = (pool.operands[0].shape or ())[2:], pool.attr("kernel_shape", ())
    if len(sizes) != len(kernel):
        return False
    axes = zip(sizes, kernel, pool.attr("strides", ()), strict=False)
    return all(stride == 1 or at_least(size, taps) for size, taps, stride in axes)


def keeps_constants(pool: Op) -> bool:
    """Whether one of the `LINEAR_POOLS` maps a tensor filled with one number to that same number.

    A window does not if it counts padding, or if it may contain only padding.
    """
    if pool.kind != "AveragePool":
        return pool.kind != "ReduceSum"
    is_padded, overhangs = bool(padded_axes(pool)), bool(pool.attr("ceil_mode"))
    if not is_padded and not overhangs:
        return not pool.attr("count_include_pad") or _fits(pool)
    if pool.attr("count_include_pad") or any(step != 1 for step in pool.attr("dilations", ())):
        return False
    steps = zip(pool.attr("strides", ()), pool.attr("kernel_shape", ()), strict=False)
    return not overhangs or not (is_padded or any(stride > size for stride, size in steps))
