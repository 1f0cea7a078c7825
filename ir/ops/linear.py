"""What convolutions and matrix products have in common: they are linear layers with a weight."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from ..graph.op import Op
from ..graph.value import Value
from ..tensors.tensor import Tensor
from ..types.dtypes import DType
from .base.operator import Operator, Stated, operator_of


class Layer(Operator, ABC):
    """`alpha * (the sums of products of x and the weight) + beta * bias`."""

    groups = Stated("group", 1)
    alpha = Stated("alpha", 1.0)
    beta = Stated("beta", 1.0)
    transposes_x = Stated("transA", False)
    # The axis of the result that holds the channels.
    channel_axis: ClassVar[int]

    @property
    def has_scales(self) -> bool:
        """Whether a scale and a zero point follow each factor."""
        return self.op.op_type.startswith(("QLinear", "QGemm"))

    @property
    def weight(self) -> Value:
        return self.op.operand(3 if self.has_scales else 1)

    @property
    def bias(self) -> Value:
        """Of a layer on floats. That of a Gemm may differ between the rows."""
        return self.op.operand(2)

    @property
    def result_dtype(self) -> DType:
        if self.has_scales:
            return self.op.operands[7].dtype
        x, weight = self.op.operands[:2]
        return DType.INT32 if self.op.op_type.endswith("Integer") else x.dtype or weight.dtype

    @property
    @abstractmethod
    def output_axis(self) -> int:
        """Which of the first two axes of a kernel or matrix of weights runs over the output channels."""

    @property
    def input_axis(self) -> int:
        return 1 - self.output_axis

    def channels(self, weight: Tensor, axis: int) -> int:
        """The channels that an axis of the weight stands for. Axis 1 holds those of one group."""
        return weight.shape[axis] * (self.groups if axis else 1)

    @property
    def constant_weight(self) -> Tensor | None:
        """The weight if it is known and not empty, has enough axes, and divides into the groups."""
        weight, least_rank = self.weight.tensor, 3 if self.channel_axis == 1 else 2
        if weight is None or not weight.size or len(weight.shape) < least_rank:
            return None
        return weight if self.groups > 0 and weight.shape[0] % self.groups == 0 else None


def as_layer(op: Op) -> Layer:
    """The reader of an op that is known to be a convolution or a matrix product."""
    layer = operator_of(op)
    assert isinstance(layer, Layer), f"{op.kind} is not a layer"
    return layer
