"""Layers that map the channels of each position independently, and so can move past changes of position."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from ....ir.graph.op import Op
from ....ir.ops.base.axis_map import AxisMap
from ....ir.ops.base.operator import axis_map
from ....ir.ops.linear import as_layer
from ....ir.tensors.tensor import Tensor
from ....ir.types.dtypes import DType
from ....ir.types.value_types import Shape, with_axis

QUANTIZED = "runtimes expect the quantizers to stay next to these ops"


class Pointwise(NamedTuple):
    """A layer with constant weights, in a type that is wide enough to reorder its sums."""

    op: Op
    weight: Tensor
    # The axis of the channels, in the operand and in the result.
    axis: int
    inputs: int
    outputs: int
    # The axis of the weight that runs over the input channels. A grouped convolution has none.
    weight_axis: int | None

    @staticmethod
    def of(op: Op | None) -> Pointwise | None:
        if op is None or op.result.dtype not in (DType.FLOAT, DType.DOUBLE):
            return None
        weight = as_layer(op).constant_weight
        if weight is None or (found := axis_map(op)) is None:
            return None
        before, after = found.operands[0] or (), found.results[0]
        mixed = [axis for axis, label in enumerate(before) if label in found.mixed]
        if len(mixed) != 1 or len(before) != len(after):
            return None
        (axis,) = mixed
        positions = [k for k in range(len(after)) if k != axis]
        if any(before[k] != after[k] for k in positions):
            return None
        if any(varies(found, index, positions) for index in range(1, len(op.operands))):
            return None
        inputs, outputs = found.layout.source[axis], found.layout.shape[axis]
        if not isinstance(inputs, int):
            return None
        assert isinstance(outputs, int), "the weight is constant"
        summed = (k for k, label in enumerate(found.operands[1] or ()) if label in found.mixed)
        return Pointwise(op, weight, axis, inputs, outputs, next(summed, None))

    def shape_for(self, shape: Shape) -> Shape:
        """The shape of the result for an operand of this shape."""
        return with_axis(shape, self.axis, self.outputs)


def varies(found: AxisMap, index: int, axes: Collection[int]) -> bool:
    """Whether an operand may differ along these axes of the op's result."""
    labels = {found.results[0][axis] for axis in axes}
    sizes = zip(found.operands[index] or (), found.op.operands[index].shape or (), strict=False)
    return any(label in labels and size != 1 for label, size in sizes)
