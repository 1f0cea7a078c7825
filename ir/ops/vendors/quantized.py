"""onnxruntime's operators on quantized tensors."""

from __future__ import annotations

from collections.abc import Callable

from ...dims.expressions import Dim, product
from ...graph.op import Op
from ...graph.value import ABSENT
from ...types.dtypes import DType
from ...types.value_types import Shape, TensorType, with_axis
from ..base.facts import Inferred, axis_of, broadcast_shapes, known_shape, like
from ..base.operator import Uncounted
from ..concat import joined
from ..conv import Convolution
from ..matmul import MatrixProduct, product_shape
from ..pool import Pool
from ..recurrent import Recurrent
from .layers import FusedProduct
from .vendor import BY_ROW, Contrib, microsoft


@microsoft("QuantizeLinear")
class QuantizeLinear(Contrib):
    def result_types(self) -> Inferred:
        zero = self.op.operand(2)
        return TensorType(DType.UINT8 if zero is ABSENT else zero.dtype, self.x.shape)


@microsoft("DequantizeLinear")
class DequantizeLinear(Contrib):
    def result_types(self) -> Inferred:
        return like(self.op.operands[1], self.x.shape)


@microsoft("QLinearAdd QLinearMul")
class QLinearBinary(Contrib):
    def result_types(self) -> Inferred:
        return like(self.x, broadcast_shapes([self.x.shape, self.op.operands[3].shape]))


@microsoft("QLinearWhere")
class QLinearWhere(Uncounted, Contrib):
    def result_types(self) -> Inferred:
        operands = self.op.operands
        return like(operands[1], broadcast_shapes([operands[index].shape for index in (0, 1, 4)]))


@microsoft("QLinearConcat")
class QLinearConcat(Contrib):
    def result_types(self) -> Inferred:
        return like(self.op.operands[1], joined(self.op.operands[2::3], self.op.attr("axis")).shape)


def _in_layout(op: Op, change: Callable[[Shape], Shape | None]) -> Shape | None:
    """Apply what an op does to an image with channels first, whatever its `channels_last` says."""
    shape = op.operands[0].shape
    if not shape or not op.attr("channels_last"):
        return shape and change(shape)
    changed = change((shape[0], shape[-1], *shape[1:-1]))
    return changed and (changed[0], *changed[2:], changed[1])


@microsoft("QLinearAveragePool QLinearGlobalAveragePool")
class QLinearPool(Contrib):
    equation = BY_ROW

    def result_types(self) -> Inferred:
        return like(self.x, _in_layout(self.op, Pool(self.op).result_shape))


@microsoft("QLinearConv")
class QLinearConv(Convolution, Contrib):
    def result_types(self) -> Inferred:
        return TensorType(self.result_dtype, _in_layout(self.op, self.result_shape))


@microsoft("GatherBlockQuantized")
class GatherBlockQuantized(Contrib):
    def result_types(self) -> Inferred:
        op, (data, indices, scales) = self.op, self.op.operands[:3]
        if data.shape is None or indices.shape is None or not data.dtype:
            return like(scales, None)
        shape, axis = list(data.shape), axis_of(op.attr("gather_axis", 0), len(data.shape))
        if data.dtype == DType.UINT8:  # each byte holds several elements
            shape[axis_of(op.attr("quantize_axis", 1), len(shape))] *= 8 // op.attr("bits", 4)
        return like(scales, with_axis(tuple(shape), axis, *indices.shape))


@microsoft("DynamicQuantizeLSTM")
class DynamicQuantizeLSTM(Contrib):
    def result_types(self) -> Inferred:
        return Recurrent(self.op).infer()

    def multiply_adds(self) -> Dim:
        return Recurrent(self.op).multiply_adds()


@microsoft("MatMulBnb4 MatMulNBits")
class PackedMatMul(Contrib):
    equation = BY_ROW

    def result_types(self) -> Inferred:
        x = self.x
        return like(
            x, (*x.shape[:-1], self.positive_attr("N")) if x.shape and self.op.attr("transB", 1) else None
        )

    def multiply_adds(self) -> Dim:
        return product([*known_shape(self.x)[:-1], self.positive_attr("K"), self.positive_attr("N")])


@microsoft("DynamicQuantizeMatMul MatMulIntegerToFloat")
class ScaledMatMul(MatrixProduct, Contrib):
    def result_types(self) -> Inferred:
        return like(self.op.operands[2], product_shape(self.x.shape, self.weight.shape))


@microsoft("QGemm")
class QGemm(FusedProduct):
    def result_types(self) -> Inferred:
        scale, zero = self.op.operand(7), self.op.operand(8)
        if self.weight is ABSENT or (zero is ABSENT and scale is not ABSENT):
            return None
        return TensorType(DType.FLOAT if zero is ABSENT else zero.dtype, self.result_shape)
