"""onnxruntime's fused layers, activations and normalizations."""

from __future__ import annotations

from ...types.dtypes import DType
from ...types.value_types import Shape, TensorType
from ..base.axis_map import AxisMap, by_equation
from ..base.facts import Inferred, like
from ..base.operator import operator
from ..conv import Convolution, ConvolutionByInput
from ..matmul import MatrixProduct, product_shape
from .vendor import BY_ROW, Contrib, Vendor, microsoft

# Of these, only the cost is known.
microsoft("BiasAdd BiasSoftmax BiasSplitGelu GroupNorm SkipGroupNorm")(Vendor)
microsoft("FusedMatMulActivation GemmFastGelu GemmFloat8 MatMulInteger16 TransposeMatMul")(MatrixProduct)
microsoft("NhwcConv")(Convolution)
microsoft("ConvTransposeWithDynamicPads")(ConvolutionByInput)


@microsoft("QLinearSoftmax")
class AlongLastAxes(Contrib):
    def axis_map(self) -> AxisMap | None:
        return self.unless_along_first_axis([0])


@microsoft("RotaryEmbedding")
class RotaryEmbedding(Contrib):
    def axis_map(self) -> AxisMap | None:
        """A vector holds one first position for all samples."""
        return by_equation(self.op, "n ..., n * -> n ..." if self.op.operand(1).rank == 2 else BY_ROW)


@microsoft("BiasGelu FastGelu Gelu QLinearLeakyRelu QLinearSigmoid QuickGelu")
class Activation(Contrib):
    equation = BY_ROW


@microsoft("FusedGemm FusedMatMul")
class FusedProduct(MatrixProduct, Contrib):
    @property
    def result_shape(self) -> Shape | None:
        a, b = self.x.shape, self.weight.shape
        if a is None or b is None or min(len(a), len(b)) < 2:
            return None
        return product_shape(*self.as_multiplied(a, b))

    def result_types(self) -> Inferred:
        return like(self.x, self.result_shape)


@microsoft("FusedConv")
class FusedConv(Convolution, Contrib):
    equation = BY_ROW

    def result_types(self) -> Inferred:
        return like(self.x, self.result_shape(self.x.shape))


@operator("SimplifiedLayerNormalization")  # onnxruntime registers it in the standard domain
class SimplifiedLayerNormalization(AlongLastAxes):
    def result_types(self) -> Inferred:
        return like(self.op.operands[1], self.x.shape)


@microsoft("SkipLayerNormalization SkipSimplifiedLayerNormalization")
class SkipNormalization(Contrib):
    equation = "n ..., ~n * * -> n ..., n ..., n ..., n ..."

    def result_types(self) -> Inferred:
        """The statistics are for training, and their shapes differ between kernels."""
        same = super().result_types()
        return [same, None, None, same]


@microsoft("EmbedLayerNormalization")
class EmbedLayerNormalization(Contrib):
    equation = "n *, n *, -, -, -, -, -, n *, ~n * -> n ..., n, n ..."

    def result_types(self) -> Inferred:
        ids, table = self.x.shape, self.op.operands[2]
        if ids is None or table.shape is None:
            return like(table, None)
        embedded = like(table, (*ids, table.shape[1]))
        return [embedded, TensorType(DType.INT32, ids[:1]), embedded]
