"""Attention from MatMul, Softmax and MatMul, and the data movement that it then absorbs."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from ....ir.arithmetic import at_least
from ....ir.core import Op, Value
from ....ir.dtypes import DType
from ....ir.types import static
from ...ops.axes import broadcasts_into, normal_axes, permutation
from ...ops.constants import number
from ...ops.portability import introduces
from ...ops.traits import RESHAPES
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .attention_masks import Mask, Step, plan_mask
from .formulas import build_before, is_safe_factor, position, scaled, substitute
from .layouts import View, earliest, ordered

_MAX_MASKS, _MAX_FACTORS = 3, 3
# How many users of a mask are looked at, which keeps the search linear in the graph.
_MAX_SHARING = 256
_SWAP_HEADS = (0, 2, 1, 3)


def _scores(value: Value, depth: int = _MAX_MASKS) -> tuple[Op, list[float], list[Step]] | None:
    """The MatMul that a value comes from, and the factors and then the masks that are applied to it."""
    factors: list[float] = []
    while len(factors) < _MAX_FACTORS and (step := scaled(value.private_producer("Mul", "Div"))):
        value = step[0]
        factors.append(step[1])
    if op := value.private_producer("MatMul"):
        return op, factors, []
    op = value.private_producer("Add", "Where")
    if op is None or factors or not depth:
        return None
    for index in (0, 1) if op.kind == "Add" else (1, 2):
        if found := _scores(op.operands[index], depth - 1):
            return found[0], found[1], [*found[2], Step(op, index)]
    return None


def _nan_guard(weights: Value) -> Value | None:
    """The result of Where(IsNaN(weights), 0, weights), if nothing else uses the weights."""
    if len(weights.uses) != 2:
        return None
    test = next((user for user in weights.users if user.kind == "IsNaN"), None)
    choice = test.result.private_user("Where") if test else None
    if choice is None or choice.operands[2] is not weights or choice.region is not weights.region:
        return None
    zero = choice.operands[1]
    return choice.result if number(zero) == 0 and broadcasts_into(zero.shape, weights.shape) else None


def _fit(q: Value, keys: Value, v: Value) -> bool:
    """Whether none is empty, the batches agree, and keys and values have the queries' heads or one."""
    if q.shape is None or keys.shape is None or v.shape is None or q.dtype != DType.FLOAT:
        return False
    if q.rank not in (3, 4) or not q.rank == keys.rank == v.rank or keys.shape[:-2] != v.shape[:-2]:
        return False
    if keys.shape[-1] != v.shape[-2] or 0 in q.shape + keys.shape + v.shape:
        return False
    return q.shape[0] == v.shape[0] and broadcasts_into(v.shape[:-2], q.shape[:-2])


def _unscaled(value: Value) -> View:
    view = earliest(value, *([axis] for axis in range(value.rank or 0)))
    assert view is not None, "a value that is not empty is a view of itself"
    return view


def _will_pack(q: Value, keys: Value, v: Value, result: Value) -> bool:
    """Whether the four Transposes around an attention go when it takes three dimensions."""
    merge = result.private_user("Transpose")
    if merge is None or permutation(merge) != _SWAP_HEADS:
        return False
    layouts = (q, [2], [1, 3]), (keys, [3], [1, 2]), (v, [2], [1, 3])
    return all(
        x.private_producer("Transpose")
        and static(tuple((x.shape or ())[axis] for axis in hidden))
        and earliest(x, [0], length, hidden, scaling=False)
        for x, length, hidden in layouts
    )


class _Match(NamedTuple):
    """An attention that ends in `value`. Fusing it saves `saved` ops, before those that the mask takes."""

    value: Value
    q: Value
    k: Value
    v: Value
    # The permutation that the keys still need, if they are only at hand transposed.
    swap: list[int] | None
    scale: float
    mask: Mask | None
    saved: int
    # Whether the two are the same on all inputs, empty tensors and NaN scores included.
    is_proven: bool


def _match(softmax: Op) -> _Match | None:
    guard = _nan_guard(softmax.result)
    weights = guard or softmax.result
    mix, found = weights.private_user("MatMul"), _scores(softmax.operands[0])
    if mix is None or found is None or mix.operands[0] is not weights:
        return None
    (q, keys), v, (_, factors, steps) = found[0].operands, mix.operands[1], found
    rank = q.rank or 0
    if not _fit(q, keys, v) or normal_axes([softmax.attr("axis", -1)], rank) != (rank - 1,):
        return None
    swap = [*range(rank - 2), rank - 1, rank - 2]
    transposed = earliest(keys, *([axis] for axis in swap))
    queries, k = _unscaled(q), transposed or _unscaled(keys)
    scale = math.prod(factors) * queries.factor * k.factor
    mask = plan_mask(steps, queries.source, v, guarded=guard is not None) if steps else None
    if scale < 0 or not is_safe_factor(scale) or (steps and mask is None):
        return None
    saved = 2 + len(factors) + 2 * (guard is not None) - (transposed is None)
    saved += keys.private_producer("Transpose") is not None or (
        k.source is not keys and keys.sole_user is not None
    )
    saved += 4 * _will_pack(q, keys, v, mix.result)
    filled = all(at_least(size, 1) for value in (q, v) for size in value.shape or ())
    hides_nan = guard is not None or any(step.op.kind == "Where" for step in steps)
    pending = None if transposed else swap
    return _Match(
        mix.result, queries.source, k.source, v, pending, scale, mask, saved, filled and not hides_nan
    )


def _sharing(found: _Match, mask: Mask) -> list[_Match]:
    """An attention and the others that its very mask serves, in order."""
    last = mask.steps[-1]
    users = (user for user, _ in itertools.islice(last.others[0].uses, _MAX_SHARING))
    alike = (u for u in users if u is not last.op and u.region is last.op.region)
    matches = (_match(softmax) for user in alike if (softmax := user.result.private_user("Softmax")))
    same = [each for each in matches if each and each.mask and each.mask.key == mask.key]
    return sorted([found, *same], key=lambda each: position(each.value))


@introduces("Attention")
@rule("Softmax", since=23)
def attention(op: Op, build: Rewriter) -> bool:
    """Softmax(Q @ Transpose(K) * c + mask) @ V -> Attention(Q, K, V, mask), for floats.

    onnxruntime's Attention rejects empty tensors, and passes on an infinite or NaN score that a Where
    would hide. Where either cannot be ruled out, this fires only if a target opset is given.
    """
    found = _match(op)
    if found is None:
        return False
    trusting = build.options.target_opset is not None
    if not (found.is_proven or trusting):
        build.refuse("Attention differs on empty tensors and NaN scores; give a target opset to accept that")
        return False
    group = [found]
    if found.mask and found.mask.extra_ops(1) > found.saved:
        group = [each for each in _sharing(found, found.mask) if each.is_proven or trusting]
    if found.mask and found.mask.extra_ops(len(group)) > sum(each.saved for each in group):
        build.refuse("Attention would take more ops to prepare the mask than it saves")
        return False
    build_before(build, group[0].value)
    mask = group[0].mask.build(build) if group[0].mask else None
    # Backwards, since one attention's result may be the next one's operand.
    for each in reversed(group):
        build_before(build, each.value)
        k = each.k if each.swap is None else build.op("Transpose", each.k, perm=each.swap)
        heads = 1 if each.q.rank == 3 else None
        fused = build.op(
            "Attention", each.q, k, each.v, mask, scale=each.scale, q_num_heads=heads, kv_num_heads=heads
        )
        substitute(build, each.value, fused)
    return True


def _is_plain(op: Op) -> bool:
    """Whether an Attention has separate heads, and neither takes nor returns a cache."""
    return len(op.results) == 1 and len(op.operands) <= 4 and all(x.rank == 4 for x in op.operands[:3])


def _unrepeated(value: Value) -> Value | None:
    """The [batch, heads, 1, length, size] or [batch, 1, length, size] whose heads a value repeats."""
    views = ordered(value, range(4), scaling=False)
    wide = views[0].source if views else value
    repeat = wide.made_by("Expand", "Tile")
    if repeat is None or wide.shape is None or wide.rank not in (4, 5):
        return None
    batch, _, length, size = value.shape or ()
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
    rotation = value.private_producer("RotaryEmbedding")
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
    merge = op.result.private_user("Transpose")
    # With one query there is nothing to transpose, and only a reshape is left of the merge.
    merge = merge if merge and permutation(merge) == _SWAP_HEADS else None
    if merge is None and (length != 1 or op.result.private_user(*RESHAPES) is None):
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
