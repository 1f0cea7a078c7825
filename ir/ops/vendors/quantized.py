"""onnxruntime's operators on quantized tensors."""

from __future__ import annotations

from collections.abc import Callable

from ...dims.expressions import Dim, product
from ...graph.op import Op
from ...graph.value import ABSENT
from ...types.dtypes import DType
from ...types.value_types import Shape, TensorType, with_axis
from ..base.axis_map import AxisMap, by_first_axis
from ..base.facts import Inferred, axis_of, broadcast_shapes, known_shape, like
from ..base.operator import Uncounted
from ..concat import joined
from ..conv import Convolution
from ..matmul import MatrixProduct, product_shape
from ..pool import Pool
from ..recurrent import Recurrent
from .layers import FusedProduct
from .vendor import BY_ROW, Contrib, microsoft


class _Quantizer(Contrib):
    def axis_map(self) -> AxisMap | None:
        is_single = self.op.operand(1).shape in ((), (1,))
        return by_first_axis(self.op, [0]) if is_single or self.op.attr("axis", 0) > 0 else None


@microsoft("QuantizeLinear")
class QuantizeLinear(_Quantizer):
    def result_types(self) -> Inferred:
        zero = self.op.operand(2)
        return TensorType(DType.UINT8 if zero is ABSENT else zero.dtype, self.x.shape)


@microsoft("DequantizeLinear")
class DequantizeLinear(_Quantizer):
    def result_types(self) -> Inferred:
        return like(self.op.operands[1], self.x.shape)


@microsoft("QLinearAdd QLinearMul")
class QLinearBinary(Contrib):
    broadcast = (0, 3)

    def result_types(self) -> Inferred:
        return like(self.x, broadcast_shapes([self.op.operands[at].shape for at in self.broadcast]))


@microsoft("QLinearWhere")
class QLinearWhere(Uncounted, Contrib):
    broadcast = (0, 1, 4)

    def result_types(self) -> Inferred:
        operands = self.op.operands
        return like(operands[1], broadcast_shapes([operands[index].shape for index in self.broadcast]))


@microsoft("QLinearConcat")
class QLinearConcat(Contrib):
    def axis_map(self) -> AxisMap | None:
        return self.unless_along_first_axis(range(2, len(self.op.operands), 3))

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
    equation = BY_ROW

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
    def axis_map(self) -> AxisMap | None:
        """DynamicQuantizeMatMul finds one scale for all samples."""
        return self.by_rows() if self.op.op_type == "MatMulIntegerToFloat" else None

    def result_types(self) -> Inferred:
        return like(self.op.operands[2], product_shape(self.x.shape, self.weight.shape))


@microsoft("QGemm")
class QGemm(FusedProduct):
    def axis_map(self) -> AxisMap | None:
        return self.by_rows()

    def result_types(self) -> Inferred:
        scale, zero = self.op.operand(7), self.op.operand(8)
        if self.weight is ABSENT or (zero is ABSENT and scale is not ABSENT):
            return None
        return TensorType(DType.FLOAT if zero is ABSENT else zero.dtype, self.result_shape)
