"""How many multiply-adds each operator's sums of products take.

The counts use the shapes of operands, because the results of most vendor ops cannot be inferred.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from ..dims.expressions import Dim, broadcast, floordiv, product
from ..graph.op import Op, is_opaque
from ..graph.value import ABSENT, Value
from ..types.value_types import Shape, with_rank

_Count: TypeAlias = "Callable[[Op], Dim]"
_COUNTS: dict[str, _Count] = {}


def _microsoft(names: str) -> list[str]:
    return [f"com.microsoft::{name}" for name in names.split()]


# Standard operators that sum products and have no count here. For most, it depends on the algorithm.
_UNCOUNTED = frozenset(
    """AffineGrid Det DFT GroupedMatMul LinearAttention STFT ai.onnx.ml::SVMClassifier
    ai.onnx.ml::SVMRegressor""".split()
)
_VENDOR_OPS_WITHOUT_PRODUCTS = frozenset(
    _microsoft(
        """BiasAdd BiasGelu BiasSoftmax BiasSplitGelu DequantizeLinear EmbedLayerNormalization FastGelu
        GatherBlockQuantized Gelu GroupNorm QLinearAdd QLinearAveragePool QLinearConcat
        QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul QLinearSigmoid QLinearSoftmax QuantizeLinear
        QuickGelu RotaryEmbedding SkipGroupNorm SkipLayerNormalization SkipSimplifiedLayerNormalization"""
    )
)


def multiply_adds(op: Op) -> Dim | None:
    """For one run of an op without regions. None for an unknown operator or rank, or a malformed op."""
    count = _COUNTS.get(op.kind)
    if count is None:
        if op.domain in ("", "ai.onnx.ml"):
            return None if is_opaque(op) or op.kind in _UNCOUNTED else 0
        return 0 if op.kind in _VENDOR_OPS_WITHOUT_PRODUCTS else None
    try:
        return count(op)
    except (IndexError, ValueError):
        return None


def _counts(*kinds: str) -> Callable[[_Count], _Count]:
    """A count raises ValueError or IndexError where it lacks a fact."""

    def register(count: _Count) -> _Count:
        _COUNTS.update(dict.fromkeys(kinds, count))
        return count

    return register


def _shape(value: Value) -> Shape:
    if value.shape is None:
        raise ValueError("the rank is unknown")
    return value.shape


def positive_attr(op: Op, name: str) -> int:
    """An attribute that counts something. Raises ValueError if it is not a positive int."""
    number = op.attr(name)
    if not isinstance(number, int) or number < 1:
        raise ValueError(f"{name} is not a positive int")
    return number


def _second_factor(op: Op) -> Shape:
    """In the quantized forms, a scale and a zero point come between the two factors."""
    return _shape(op.operand(3 if op.op_type in ("QLinearMatMul", "QLinearConv", "QGemm") else 1))


def factor_shape(op: Op, shape: Shape, side: str) -> Shape:
    """The shape of a product's factor "A" or "B", after the transpositions that the attributes ask for."""
    if op.attr(f"transBatch{side}"):
        shape = (*shape[1:-1], shape[0], shape[-1])
    return shape[:-2] + shape[-2:][::-1] if op.attr(f"trans{side}") else shape


@_counts(
    *"Gemm MatMul MatMulInteger QLinearMatMul".split(),
    *_microsoft(
        """DynamicQuantizeMatMul FusedGemm FusedMatMul FusedMatMulActivation GemmFastGelu GemmFloat8
        MatMulInteger16 MatMulIntegerToFloat QGemm TransposeMatMul"""
    ),
)
def _matmul(op: Op) -> Dim:
    a, b = factor_shape(op, _shape(op.operand(0)), "A"), factor_shape(op, _second_factor(op), "B")
    inner = a[-1] if isinstance(a[-1], int) else b[-2:][0]
    rank = max(len(a), len(b), 2) - 2
    left, right = (with_rank(shape[:-2], rank) for shape in (a, b))
    return product([*map(broadcast, left, right), *a[-2:-1], inner, b[-1] if len(b) > 1 else 1])


@_counts(*_microsoft("MatMulBnb4 MatMulNBits"))
def _packed_matmul(op: Op) -> Dim:
    return product([*_shape(op.operand(0))[:-1], positive_attr(op, "K"), positive_attr(op, "N")])


@_counts("ai.onnx.ml::LinearClassifier", "ai.onnx.ml::LinearRegressor")
def _linear_model(op: Op) -> Dim:
    if "coefficients" not in op.attributes:
        raise ValueError("there are no coefficients")
    return product([*_shape(op.operand(0))[:-1], len(op.attributes["coefficients"].items)])


@_counts(*"Conv ConvInteger DeformConv QLinearConv".split(), *_microsoft("FusedConv NhwcConv QLinearConv"))
def _conv(op: Op) -> Dim:
    """Each element of the result takes one filter, also where that covers padding."""
    return product([*_shape(op.result), *_second_factor(op)[1:]])


@_counts("ConvTranspose", "CausalConvWithState", *_microsoft("ConvTransposeWithDynamicPads"))
def _conv_by_input(op: Op) -> Dim:
    """Each element of the input meets all weights of its channel."""
    return product([*_shape(op.operand(0)), *_second_factor(op)[1:]])


@_counts("GRU", "LSTM", "RNN", *_microsoft("DynamicQuantizeLSTM"))
def _recurrent(op: Op) -> Dim:
    """Each step of each sequence uses every element of W and R once."""
    x, w, r = map(_shape, op.operands[:3])
    return product(x[:2]) * (product(w) + product(r))


@_counts("Einsum")
def _einsum(op: Op) -> Dim:
    """Operands are multiplied from left to right, and an index is summed as soon as nothing else has it."""
    equation = op.attr("equation")
    if not isinstance(equation, str):
        raise ValueError("there is no equation")
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    terms = [_indices(term, _shape(x)) for term, x in zip(inputs.split(","), op.operands, strict=True)]
    last_use = {index: position for position, term in enumerate(terms) for index in term}
    for index in last_use:
        in_ellipsis = isinstance(index, int)
        if arrow:
            is_kept = ("..." if in_ellipsis else str(index)) in output
        else:
            is_kept = in_ellipsis or inputs.count(str(index)) == 1
        if is_kept:
            last_use[index] = len(terms)
    held = terms[0]
    count: Dim = 0
    for position, term in enumerate(terms[1:], 1):
        shared = {index: broadcast(held[index], size) for index, size in term.items() if index in held}
        held = {index: size for index, size in (held | term).items() if last_use[index] > position} | shared
        count += product(held.values())
    return count


def _indices(term: str, shape: Shape) -> dict[str | int, Dim]:
    """The size of each letter. The axes of an ellipsis are numbered from its end."""
    before, ellipsis, after = term.partition("...")
    hidden = range(len(before) + len(after) - len(shape), 0) if ellipsis else ()
    indices: list[str | int] = [*before, *hidden, *after]
    return dict(zip(indices, shape, strict=True))


def _past(cache: Value) -> Dim:
    return 0 if cache is ABSENT else _shape(cache)[-2]


@_counts("Attention")
def _attention(op: Op) -> Dim:
    """Every query meets every key and every value, masked or not."""
    query, key, value = map(_shape, op.operands[:3])
    keys = key[-2] + _past(op.operand(4))
    if len(query) == 4:
        return product([*query[:3], keys, query[3] + value[3]])
    values = floordiv(value[2], positive_attr(op, "kv_num_heads")) * positive_attr(op, "q_num_heads")
    return product([*query[:2], keys, query[2] + values])


@_counts(*_microsoft("MultiHeadAttention"))
def _multi_head_attention(op: Op) -> Dim:
    query, key, value = map(_shape, op.operands[:3])
    if op.operand(8) is not ABSENT:
        raise ValueError("the cache is a buffer, of which only a part is in use")
    values = value[2] if len(value) == 3 else value[1] * value[3]
    return product([*query[:2], key[-2] + _past(op.operand(6)), query[2] + values])


@_counts(*_microsoft("GroupQueryAttention"))
def _group_query_attention(op: Op) -> Dim:
    batch, length, width = _shape(op.operand(0))
    (keys,) = op.operand(6).elements() or ()
    if op.operand(1) is ABSENT:
        heads = positive_attr(op, "num_heads")
        width = floordiv(width, heads + 2 * positive_attr(op, "kv_num_heads")) * heads
    return product([batch, length, keys, width, 2])


@_counts(*_microsoft("Attention QAttention"))
def _projected_attention(op: Op) -> Dim:
    """One matrix makes the queries, keys and values."""
    (batch, length, _), (rows, columns) = map(_shape, op.operands[:2])
    if op.attr("past_present_share_buffer"):
        raise ValueError("the cache is a buffer, of which only a part is in use")
    widths = op.attr("qkv_hidden_sizes")
    key_width = (
        widths[1] if isinstance(widths, tuple) and isinstance(widths[1], int) else floordiv(columns, 3)
    )
    keys = length + _past(op.operand(8 if op.op_type == "QAttention" else 4))
    return batch * length * (rows * columns + keys * (columns - key_width))
