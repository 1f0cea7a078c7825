"""Attention from MatMul, Softmax and MatMul, and the data movement that it then absorbs."""

from __future__ import annotations

import math

from ...ir.arithmetic import at_least
from ...ir.core import Op, Value
from ...ir.dtypes import DType
from ..matching import broadcasts_into, normal_axes, number, permutation
from ..operators import RESHAPES
from ..rewriter import Rewriter
from ..rule import rule
from .formulas import build_before, inner, is_moderate, outer, scaled, substitute
from .masks import Step, plan_mask
from .views import View, earliest

_MAX_MASKS, _MAX_FACTORS = 3, 3
_SWAP_HEADS = (0, 2, 1, 3)


def _scores(value: Value, depth: int = _MAX_MASKS) -> tuple[Op, list[float], list[Step]] | None:
    """The MatMul that a value comes from, and the factors and then the masks that are applied to it."""
    factors: list[float] = []
    while len(factors) < _MAX_FACTORS and (step := scaled(inner(value, "Mul", "Div"))):
        value = step[0]
        factors.append(step[1])
    if op := inner(value, "MatMul"):
        return op, factors, []
    op = inner(value, "Add", "Where")
    if op is None or factors or not depth:
        return None
    for index in (0, 1) if op.kind == "Add" else (1, 2):
        if found := _scores(op.operands[index], depth - 1):
            return found[0], found[1], [*found[2], Step(op, index)]
    return None


def _nan_guard(weights: Value) -> Value | None:
    """The result of Where(IsNaN(weights), 0, weights), if nothing else uses the weights."""
    test = (
        next((user for user in weights.users if user.kind == "IsNaN"), None)
        if len(weights.uses) == 2
        else None
    )
    choice = outer(test.result, "Where") if test and not weights.kept else None
    if choice is None or choice.operands[2] is not weights or choice.region is not weights.region:
        return None
    zero = choice.operands[1]
    return choice.result if number(zero) == 0 and broadcasts_into(zero.shape, weights.shape) else None


def _fit(q: Value, keys: Value, v: Value) -> bool:
    """Whether the batches agree, and keys and values have as many heads as the queries, or one."""
    if q.shape is None or keys.shape is None or v.shape is None or q.dtype != DType.FLOAT:
        return False
    if q.rank not in (3, 4) or not q.rank == keys.rank == v.rank or keys.shape[:-2] != v.shape[:-2]:
        return False
    if keys.shape[-1] != v.shape[-2]:
        return False
    return q.shape[0] == v.shape[0] and broadcasts_into(v.shape[:-2], q.shape[:-2])


def _unscaled(value: Value) -> View:
    return earliest(value, *([axis] for axis in range(value.rank or 0))) or View(value, (), 1)


@rule("Softmax", since=23)
def attention(op: Op, build: Rewriter) -> bool:
    """Softmax(Q @ Transpose(K) * c + mask) @ V -> Attention(Q, K, V, mask), for floats.

    onnxruntime's Attention rejects empty tensors, and passes on an infinite or NaN score that a Where
    would hide. Where either cannot be ruled out, this fires only if a target opset is given.
    """
    guard = _nan_guard(op.result)
    weights = guard or op.result
    mix, found = outer(weights, "MatMul"), _scores(op.operands[0])
    if mix is None or found is None or mix.operands[0] is not weights:
        return False
    (q, keys), v, (_, factors, steps) = found[0].operands, mix.operands[1], found
    rank = q.rank or 0
    if not _fit(q, keys, v) or normal_axes([op.attr("axis", -1)], rank) != (rank - 1,):
        return False
    swap = [*range(rank - 2), rank - 1, rank - 2]
    transposed = earliest(keys, *([axis] for axis in swap))
    queries, k = _unscaled(q), transposed or _unscaled(keys)
    scale = math.prod(factors) * queries.factor * k.factor
    mask = plan_mask(steps, queries.source, v, guarded=guard is not None) if steps else None
    if scale < 0 or not is_moderate(scale) or (steps and mask is None):
        return False
    saved = 2 + len(factors) + 2 * (guard is not None) + (keys.sole_user is not None and k.source is not keys)
    if (mask.extra_ops if mask else 0) + (transposed is None) > saved:
        build.refuse(op, "Attention would take more ops to prepare the mask than it saves")
        return False
    filled = all(at_least(size, 1) for value in (q, v) for size in value.shape or ())
    hides_nan = guard is not None or any(step.op.kind == "Where" for step in steps)
    if (hides_nan or not filled) and build.options.target_opset is None:
        build.refuse(
            op, "Attention differs on empty tensors and NaN scores; give a target opset to accept that"
        )
        return False
    build_before(build, mix.result)
    heads = 1 if rank == 3 else None
    fused = build.op(
        "Attention",
        queries.source,
        k.source if transposed else build.op("Transpose", k.source, perm=swap),
        v,
        mask.build(build, q.dtype) if mask else None,
        scale=scale,
        q_num_heads=heads,
        kv_num_heads=heads,
    )
    return substitute(build, mix.result, fused)


def _is_plain(op: Op) -> bool:
    """Whether an Attention has separate heads, and neither takes nor returns a cache."""
    return len(op.results) == 1 and 3 <= len(op.operands) <= 4 and all(x.rank == 4 for x in op.operands[:3])


def _unrepeated(value: Value) -> Value | None:
    """The [batch, heads, 1, length, size] or [batch, 1, length, size] whose heads a value repeats."""
    reshape = value.made_by(*RESHAPES)
    wide = value if reshape is None else reshape.operands[0]
    repeat = wide.made_by("Expand", "Tile")
    if repeat is None or value.shape is None or wide.shape is None or wide.rank not in (4, 5):
        return None
    batch, _, length, size = value.shape
    narrow = repeat.operands[0]
    if (wide.shape[0], *wide.shape[-2:]) != (batch, length, size):
        return None
    return narrow if narrow.shape == (*wide.shape[:-3], 1, length, size) else None


@rule("Attention", since=23)
def attention_grouped_heads(op: Op, build: Rewriter) -> Value | None:
    """Attention(Q, repeat(K), repeat(V)) -> Attention(Q, K, V), where each head is repeated in place."""
    if not _is_plain(op) or op.attr("kv_num_heads"):
        return None
    k, v = (_unrepeated(operand) for operand in op.operands[1:3])
    if k is None or v is None or (k.shape or ())[:-1] != (v.shape or ())[:-1]:
        return None
    if k.rank == 5:
        found = [earliest(each, [0], [1, 2], [3], [4], scaling=False) for each in (k, v)]
        k, v = (
            view.source if view else build.op("Squeeze", each, axes=[2])
            for view, each in zip(found, (k, v), strict=True)
        )
    return build.op("Attention", op.operands[0], k, v, *op.operands[3:], **op.attributes)


def _before_split(value: Value, scaling: bool) -> tuple[View, Op | None] | None:
    """The [batch, length, heads * size] that a value was split from, and a rotation in between."""
    rotation = inner(value, "RotaryEmbedding")
    view = earliest(rotation.operands[0] if rotation else value, [0], [2], [1, 3], scaling=scaling)
    return None if view is None else (view, rotation)


@rule("Attention", since=23)
def attention_packed_heads(op: Op, build: Rewriter) -> bool:
    """merge(Attention(split(Q), split(K), split(V))) -> Attention(Q, K, V) on three dimensions.

    A RotaryEmbedding after the split takes that form too, and factors on Q and K join the scale.
    """
    if not _is_plain(op):
        return False
    (_, q_heads, length, size), (_, kv_heads, _, v_size) = (op.operands[i].shape or () for i in (0, 2))
    if not (isinstance(q_heads, int) and isinstance(kv_heads, int)):
        return False
    if not (isinstance(size, int) and isinstance(v_size, int)):
        return False
    merge = outer(op.result, "Transpose")
    # With one query there is nothing to transpose, and only a reshape is left of the merge.
    merge = merge if merge and permutation(merge) == _SWAP_HEADS else None
    if merge is None and (length != 1 or outer(op.result, *RESHAPES) is None):
        return False
    sources = [found for i in range(3) if (found := _before_split(op.operands[i], scaling=i < 2))]
    if len(sources) < 3:
        return False
    attributes: dict[str, object] = {**op.attributes, "q_num_heads": q_heads, "kv_num_heads": kv_heads}
    if (factor := sources[0][0].factor * sources[1][0].factor) != 1:
        attributes["scale"] = op.attr("scale", size**-0.5) * factor
    packed = [
        view.source
        if rotation is None
        else build.op(
            "RotaryEmbedding",
            view.source,
            *rotation.operands[1:],
            **{**rotation.attributes, "num_heads": heads},
        )
        for (view, rotation), heads in zip(sources, (q_heads, kv_heads, kv_heads), strict=True)
    ]
    fused = build.op("Attention", *packed, *op.operands[3:], **attributes)
    shape = [0, 0, q_heads, v_size] if merge else [0, q_heads, 1, v_size]
    return substitute(build, (merge or op).result, build.op("Reshape", fused, shape=shape))
