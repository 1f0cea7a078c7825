"""The decomposition of Attention, in the form that exporters write."""

from __future__ import annotations

import math

from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axes import last_two_swapped
from ....ir.ops.base.construction import cast, dtype_of, rank_of, scaled, size_of, static_size
from ....ir.ops.base.layers import SWAP_HEADS
from ....ir.ops.base.refusal import known
from ....ir.types.dtypes import DType
from ...rewrite.rewriter import Rewriter
from ..opset.values import ATTENTION_BODY_SINCE, PADDED_MASK_SINCE, covers_keys, hiding_limit
from .rule import decomposes


def _by_head(build: Rewriter, x: Value, heads: int | None) -> Value:
    """[batch, position, heads * size] -> [batch, heads, position, size]."""
    if rank_of(x) == 4:
        return x
    heads, width = known(heads or None, "its number of heads"), static_size(x, 2)
    split = build.op("Reshape", x, shape=[0, 0, heads, width // heads if width else -1])
    return build.op("Transpose", split, perm=SWAP_HEADS)


def _repeated(build: Rewriter, x: Value, q: Value) -> Value:
    """The keys or values for each head of the query. A single head broadcasts."""
    if x.shape and q.shape and x.shape[1] in (1, q.shape[1]):
        return x
    heads, groups = (known(static_size(each, 1) or None, "its number of heads") for each in (q, x))
    owners = [head * groups // heads for head in range(heads)]
    return build.op("Gather", x, build.constant(owners, DType.INT64), axis=1)


def _positions(build: Rewriter, x: Value) -> Value:
    zero, one = build.constant(0, DType.INT64), build.constant(1, DType.INT64)
    return build.op("Range", zero, size_of(build, x, 2), one)


def _hiding(build: Rewriter, visible: Value, bias: Value | None, dtype: DType) -> Value:
    return build.op("Where", visible, bias or build.constant(0, dtype), -math.inf)


def _mask_bias(op: Op, build: Rewriter, k: Value) -> Value:
    """From opset 24 on, a mask that is shorter than the keys hides the rest of them."""
    mask, dtype = op.operands[3], dtype_of(op.operands[0])
    bias = _hiding(build, mask, None, dtype) if dtype_of(mask) == DType.BOOL else cast(build, mask, dtype)
    if op.version < PADDED_MASK_SINCE or covers_keys(op):
        return bias
    missing = build.op("Sub", size_of(build, k, [2]), size_of(build, mask, [-1]))
    pads = build.op("Concat", [0] * (2 * rank_of(mask) - 1), missing, axis=0)
    return build.op("Pad", bias, pads, -math.inf)


def _bias(op: Op, build: Rewriter, q: Value, k: Value) -> Value | None:
    """What is added to the scores, which is -inf where a query does not see a key."""
    bias = None if op.operand(3) is ABSENT else _mask_bias(op, build, k)
    keys, queries = _positions(build, k), build.op("Unsqueeze", _positions(build, q), axes=[1])
    if op.operand(4) is not ABSENT:
        queries = build.op("Add", queries, size_of(build, op.operands[4], 2))
    if op.operand(6) is not ABSENT:
        lengths = build.op("Unsqueeze", op.operands[6], axes=[1, 2, 3])
        bias = _hiding(build, build.op("Less", keys, lengths), bias, q.dtype)
        if op.operand(4) is ABSENT:
            queries = build.op("Add", queries, build.op("Sub", lengths, size_of(build, q, 2)))
    behind, ahead = op.attr("left_window_size", -1), op.attr("right_window_size", -1)
    ahead = 0 if op.attr("is_causal") else ahead
    if ahead >= 0:
        bias = _hiding(build, build.op("Less", keys, build.op("Add", queries, ahead + 1)), bias, q.dtype)
    if behind >= 0:
        bias = _hiding(build, build.op("Greater", keys, build.op("Sub", queries, behind + 1)), bias, q.dtype)
    return bias


def _weights(op: Op, build: Rewriter, scores: Value, bias: Value | None) -> Value:
    wide = cast(build, scores, DType(op.attr("softmax_precision", scores.dtype)))
    weights = cast(build, build.op("Softmax", wide, axis=-1), scores.dtype)
    sees_first_key = op.operand(3) is op.operand(6) is ABSENT and op.attr("left_window_size", -1) < 0
    if bias is None or sees_first_key:
        return weights
    peak = build.op("ReduceMax", bias, axes=[-1])
    if op.version < ATTENTION_BODY_SINCE and (limit := hiding_limit(op.operand(3))) is not None:
        blind = build.op("Less", peak, limit)
    else:
        blind = build.op("Equal", peak, -math.inf)
    return build.op("Where", blind, 0, weights)


@decomposes("Attention")
def attention_as_products(op: Op, build: Rewriter) -> list[Value]:
    """Attention(Q, K, V, mask) -> Softmax(Q * scale @ Transpose(K) + mask) @ V.

    A fully masked row gives 0. A cache is joined to K and V by Concat, and grouped heads are repeated by
    Gather.
    """
    q = _by_head(build, op.operands[0], op.attr("q_num_heads"))
    k, v = (_by_head(build, x, op.attr("kv_num_heads")) for x in op.operands[1:3])
    if op.operand(4) is not ABSENT:
        k, v = build.op("Concat", op.operands[4], k, axis=2), build.op("Concat", op.operand(5), v, axis=2)
    scale = op.attr("scale") or known(static_size(q, 3) or None, "the size of its heads") ** -0.5
    keys = build.op("Transpose", _repeated(build, k, q), perm=last_two_swapped(4))
    raw = capped = build.op("MatMul", scaled(build, q, scale), keys)
    if (cap := op.attr("softcap", 0)) > 0:
        capped = scaled(build, build.op("Tanh", build.op("Div", raw, cap)), cap)
    bias = _bias(op, build, q, k)
    biased = capped if bias is None else build.op("Add", capped, bias)
    weights = _weights(op, build, biased, bias)
    y = build.op("MatMul", cast(build, weights, dtype_of(v)), _repeated(build, v, q))
    if op.operands[0].rank == 3:
        width = (static_size(y, 1) or 0) * (static_size(y, 3) or 0)
        y = build.op("Reshape", build.op("Transpose", y, perm=SWAP_HEADS), shape=[0, 0, width or -1])
    stages = dict(enumerate([raw, capped, biased, weights]))
    scores = known(stages.get(op.attr("qk_matmul_output_mode", 0)), "its qk_matmul_output_mode")
    return [y, k, v, scores][: len(op.results)]


@decomposes("RotaryEmbedding")
def rotary_as_halves(op: Op, build: Rewriter) -> Value | None:
    """RotaryEmbedding(x, cos, sin) -> Concat(a * cos - b * sin, a * sin + b * cos).

    Here a and b are the halves of a head. Unlike the operator's function body, this has no empty tensor, on
    which OpenCV and MNN fail.
    """
    x, cos, sin = op.operands[:3]
    width, is_packed = static_size(x, -1), x.rank == 3
    heads = op.attr("num_heads", 0) if is_packed else 1
    if not (width and heads):
        return None
    size = width // heads
    turned = op.attr("rotary_embedding_dim", 0) or size
    if any(2 * (static_size(each, -1) or 0) != turned for each in (cos, sin)):
        return None
    if op.operand(3) is not ABSENT:
        cos, sin = (build.op("Gather", each, op.operands[3], axis=0) for each in (cos, sin))
    cos, sin = (build.op("Unsqueeze", each, axes=[2 if is_packed else 1]) for each in (cos, sin))
    if is_packed:
        x = build.op("Reshape", x, shape=[0, 0, heads, size])

    def part(start: int, end: int, step: int = 1) -> Value:
        return build.op("Slice", x, starts=[start], ends=[end], axes=[3], steps=[step])

    half, is_interleaved = turned // 2, op.attr("interleaved", 0)
    a, b = (part(0, turned, 2), part(1, turned, 2)) if is_interleaved else (part(0, half), part(half, turned))
    parts = [
        build.op("Sub", build.op("Mul", a, cos), build.op("Mul", b, sin)),
        build.op("Add", build.op("Mul", a, sin), build.op("Mul", b, cos)),
    ]
    if is_interleaved:
        pairs = build.op("Concat", *(build.op("Unsqueeze", each, axes=[4]) for each in parts), axis=4)
        parts = [build.op("Reshape", pairs, shape=[0, 0, 0, turned])]
    if turned < size:
        parts.append(part(turned, size))
    y = build.op("Concat", *parts, axis=3) if len(parts) > 1 else parts[0]
    return build.op("Reshape", y, shape=[0, 0, width]) if is_packed else y
