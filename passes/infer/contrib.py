"""onnxruntime's own operators, as its quantizer, optimizer and model builder write them."""

from __future__ import annotations

from collections.abc import Callable

from ...ir.analysis.products import factor_shape, positive_attr
from ...ir.dims.expressions import floordiv, unknown
from ...ir.graph.op import Op
from ...ir.graph.value import ABSENT, Value
from ...ir.ops.base.effects import contrib_kind
from ...ir.ops.base.facts import InferFunction, Inferred, ShapeError, axis_of, broadcast_shapes, infers, like
from ...ir.ops.concat import joined
from ...ir.types.dtypes import DType
from ...ir.types.value_types import Shape, TensorType, with_axis
from .networks import conv_shape, matmul_shape, pool_shape, recurrent


def _contrib(names: str) -> Callable[[InferFunction], InferFunction]:
    """These ops have no schema, so one whose operands do not fit is unknown, and is not assumed to fail."""

    def register(function: InferFunction) -> InferFunction:
        def cautious(op: Op) -> Inferred:
            try:
                return function(op) if op.version == 1 or not op.domain else None
            except (ShapeError, IndexError, TypeError, ValueError, ZeroDivisionError, AttributeError):
                return None

        return infers(*map(contrib_kind, names.split()))(cautious)

    return register


@_contrib(
    """BiasGelu FastGelu Gelu QLinearLeakyRelu QLinearSigmoid QLinearSoftmax QuickGelu RotaryEmbedding"""
)
def _same_type(op: Op) -> Inferred:
    return like(op.operands[0], op.operands[0].shape)


# Quantized operators


@_contrib("QuantizeLinear")
def _quantize(op: Op) -> Inferred:
    zero = op.operand(2)
    return TensorType(DType.UINT8 if zero is ABSENT else zero.dtype, op.operands[0].shape)


@_contrib("DequantizeLinear")
def _dequantize(op: Op) -> Inferred:
    return like(op.operands[1], op.operands[0].shape)


@_contrib("QLinearAdd QLinearMul")
def _binary(op: Op) -> Inferred:
    return like(op.operands[0], broadcast_shapes([op.operands[0].shape, op.operands[3].shape]))


@_contrib("QLinearWhere")
def _where(op: Op) -> Inferred:
    return like(op.operands[1], broadcast_shapes([op.operands[index].shape for index in (0, 1, 4)]))


@_contrib("QLinearConcat")
def _concat(op: Op) -> Inferred:
    return like(op.operands[1], joined(op.operands[2::3], op.attr("axis")).shape)


def _in_layout(op: Op, change: Callable[[Shape], Shape | None]) -> Shape | None:
    """Apply what an op does to an image with channels first, whatever its `channels_last` says."""
    shape = op.operands[0].shape
    if not shape or not op.attr("channels_last"):
        return shape and change(shape)
    changed = change((shape[0], shape[-1], *shape[1:-1]))
    return changed and (changed[0], *changed[2:], changed[1])


@_contrib("QLinearAveragePool")
def _pool(op: Op) -> Inferred:
    return like(op.operands[0], _in_layout(op, lambda shape: pool_shape(op, shape)))


@_contrib("QLinearGlobalAveragePool")
def _global_pool(op: Op) -> Inferred:
    return like(op.operands[0], _in_layout(op, lambda shape: shape[:2] + (1,) * (len(shape) - 2)))


@_contrib("QLinearConv")
def _conv(op: Op) -> Inferred:
    return like(op.operands[7], _in_layout(op, lambda shape: conv_shape(op, shape, op.operands[3].shape)))


@_contrib("GatherBlockQuantized")
def _gather(op: Op) -> Inferred:
    data, indices, scales = op.operands[:3]
    if data.shape is None or indices.shape is None or not data.dtype:
        return like(scales, None)
    shape, axis = list(data.shape), axis_of(op.attr("gather_axis", 0), len(data.shape))
    if data.dtype == DType.UINT8:  # each byte holds several elements
        shape[axis_of(op.attr("quantize_axis", 1), len(shape))] *= 8 // op.attr("bits", 4)
    return like(scales, with_axis(tuple(shape), axis, *indices.shape))


@_contrib("DynamicQuantizeLSTM")
def _lstm(op: Op) -> Inferred:
    return recurrent(op)


# Products


@_contrib("MatMulBnb4 MatMulNBits")
def _packed_matmul(op: Op) -> Inferred:
    x = op.operands[0]
    return like(x, (*x.shape[:-1], positive_attr(op, "N")) if x.shape and op.attr("transB", 1) else None)


@_contrib("DynamicQuantizeMatMul MatMulIntegerToFloat")
def _scaled_matmul(op: Op) -> Inferred:
    return like(op.operands[2], matmul_shape(op.operands[0].shape, op.operands[1].shape))


def _product(op: Op, left: Value, right: Value) -> Shape | None:
    a, b = left.shape or (), right.shape or ()
    if min(len(a), len(b)) < 2:
        return None
    return matmul_shape(factor_shape(op, a, "A"), factor_shape(op, b, "B"))


@_contrib("FusedGemm FusedMatMul")
def _fused_matmul(op: Op) -> Inferred:
    return like(op.operands[0], _product(op, *op.operands[:2]))


@_contrib("QGemm")
def _quantized_gemm(op: Op) -> Inferred:
    zero = op.operand(8)
    if zero is ABSENT and op.operand(7) is not ABSENT:
        return None
    return TensorType(
        DType.FLOAT if zero is ABSENT else zero.dtype, _product(op, op.operands[0], op.operands[3])
    )


@_contrib("FusedConv")
def _fused_conv(op: Op) -> Inferred:
    return like(op.operands[0], conv_shape(op, op.operands[0].shape, op.operands[1].shape))


# Normalization. The statistics are for training, and their shapes differ between kernels.


@_contrib("SimplifiedLayerNormalization")
def _rms_norm(op: Op) -> Inferred:
    return like(op.operands[1], op.operands[0].shape)


@_contrib("SkipLayerNormalization SkipSimplifiedLayerNormalization")
def _skip_norm(op: Op) -> Inferred:
    same = like(op.operands[0], op.operands[0].shape)
    return [same, None, None, same]


@_contrib("EmbedLayerNormalization")
def _embed_norm(op: Op) -> Inferred:
    ids, table = op.operands[0].shape, op.operands[2]
    if ids is None or table.shape is None:
        return like(table, None)
    embedded = like(table, (*ids, table.shape[1]))
    return [embedded, TensorType(DType.INT32, ids[:1]), embedded]


# Attention. A cache may be a buffer that is longer than what it holds, so the present's length is unknown.


@_contrib("Attention QAttention")
def _projecting_attention(op: Op) -> Inferred:
    x, weights = op.operands[:2]
    typed = x if op.op_type == "Attention" else op.operands[2]
    if x.shape is None or weights.shape is None:
        return like(typed, None)
    (batch, length, _), heads = x.shape, positive_attr(op, "num_heads")
    widths = op.attr("qkv_hidden_sizes")
    width = widths[2] if widths else floordiv(weights.shape[1], 3)
    present = like(typed, (2, batch, heads, unknown(), unknown() if widths else floordiv(width, heads)))
    return [like(typed, (batch, length, width)), present]


@_contrib("MultiHeadAttention")
def _multi_head_attention(op: Op) -> Inferred:
    query, key, value = map(op.operand, range(3))
    if query.shape is None or (value is not ABSENT and value.shape is None):
        return like(query, None)
    heads = positive_attr(op, "num_heads")
    if value.shape is None:  # the values are packed with the keys or the queries
        width = query.shape[2] * query.shape[4] if query.rank == 5 else query.shape[2]
    else:
        width = value.shape[1] * value.shape[3] if value.rank == 4 else value.shape[2]
    presents = [
        like(query, (query.shape[0], heads, unknown(), floordiv(each.shape[2], heads)))
        if each.shape and each.rank == 3
        else None
        for each in (key, value)
    ]
    return [like(query, (*query.shape[:2], width)), *presents]


@_contrib("GroupQueryAttention")
def _group_query_attention(op: Op) -> Inferred:
    query, key = op.operand(0), op.operand(1)
    if query.shape is None:
        return like(query, None)
    heads, groups = positive_attr(op, "num_heads"), positive_attr(op, "kv_num_heads")
    batch, length, width = query.shape
    size = floordiv(width, heads + 2 * groups if key is ABSENT else heads)
    presents = [
        like(past, (batch, groups, unknown(), past.shape[3])) if past.shape else None
        for past in (op.operand(3), op.operand(4))
    ]
    if op.operand(3) is ABSENT and not op.attr("kv_cache_bit_width"):
        presents = [like(query, (batch, groups, unknown(), size)) for _ in presents]
    return [like(query, (batch, length, size * heads if key is ABSENT else width)), *presents]
