"""Absorbing repeated heads, the cache, a causal mask and the splitting of heads into an Attention."""

from __future__ import annotations

from ....ir.dims.expressions import Dim, at_least
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.attention import SWAP_HEADS, Attention
from ....ir.ops.base.construction import cast
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.operator import axis_map, op_axis
from ....ir.ops.base.positive import is_filled
from ....ir.ops.kinds import RESHAPES
from ....ir.ops.transpose import Transpose
from ....ir.types.dtypes import DType
from ....ir.types.value_types import with_axis
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .assumptions import NO_EMPTY_TENSOR, NO_MASKED_NAN
from .attention_masks import causal_diagonal
from .formulas import replace_result
from .layouts import View, earliest, ordered, sizes_of

_MAX_STEPS = 8


def _has_heads(op: Op) -> bool:
    return all(x.rank == 4 for x in op.operands[:3])


def _is_plain(op: Op) -> bool:
    """Whether an Attention has separate heads, and neither takes nor returns a cache."""
    return len(op.results) == 1 and len(op.operands) <= 4 and _has_heads(op)


def _unrepeated(value: Value) -> Value | None:
    """The [batch, heads, 1, length, size] or [batch, 1, length, size] whose heads a value repeats."""
    views = ordered(value, range(4), scaling=False)
    wide = views[0].source if views else value
    repeat = wide.made_by("Expand", "Tile")
    if repeat is None or wide.shape is None or wide.rank not in (4, 5):
        return None
    batch, _, length, size = known_shape(value)
    narrow = repeat.operands[0]
    if (wide.shape[0], *wide.shape[-2:]) != (batch, length, size):
        return None
    return narrow if narrow.shape == (*wide.shape[:-3], 1, length, size) else None


@rule("Attention", since=23)
def attention_grouped_heads(op: Op, build: Rewriter) -> Value | None:
    """Attention(Q, repeat(K), repeat(V)) -> Attention(Q, K, V), if the copies of each head are adjacent."""
    if not _is_plain(op) or op.attr("kv_num_heads"):
        return None
    given = op.operands[1:3]
    k, v = (_unrepeated(inner.operands[0] if (inner := x.private_producer("Cast")) else x) for x in given)
    if k is None or v is None or known_shape(k)[:-1] != known_shape(v)[:-1]:
        return None
    if k.rank == 5:
        found = [earliest(narrow, [0], [1, 2], [3], [4], scaling=False) for narrow in (k, v)]
        k, v = (
            view.source if view else build.op("Squeeze", narrow, axes=[2])
            for view, narrow in zip(found, (k, v), strict=True)
        )
    k, v = (cast(build, new, old.dtype) for new, old in zip((k, v), given, strict=True))
    return build.op("Attention", op.operands[0], k, v, *op.operands[3:], **op.attributes)


def _appended(value: Value, op: Op) -> tuple[Value, Value] | None:
    """The past and the new part of a cache."""
    concat = value.made_by("Concat")
    if concat is None or concat.region is not op.region or len(concat.operands) != 2 or value.kept:
        return None
    if op_axis(concat) != 2 or any(part.rank != 4 for part in concat.operands):
        return None
    return concat.operands[0], concat.operands[1]


def _is_regular(past: Value, new: Value) -> bool:
    """Whether the parts of a cache differ in length only. onnxruntime's Concat ignores an empty part."""
    is_alike = with_axis(known_shape(past), 2) == with_axis(known_shape(new), 2)
    return is_alike or (at_least(_length(past), 1) and at_least(_length(new), 1))


def _assumes_filled(build: Rewriter, danger: str) -> bool:
    """A target opset allows the assumption that no dimension is 0. Without one, the rule refuses."""
    if build.options.target_opset is None:
        build.refuse(danger)
        return False
    build.change.assumptions.append(NO_EMPTY_TENSOR)
    return True


def _length(value: Value) -> Dim:
    return known_shape(value)[-2]


def _is_positionless(op: Op) -> bool:
    """Whether positions do not matter. With `is_causal` or a window, it matters which keys are past ones."""
    axes = axis_map(op) if op.result.rank in (3, 4) else None
    return axes is not None and axes.results[0][-2] not in axes.mixed


def _measure_parts(build: Rewriter, measure: Op, past: Value, new: Value) -> None:
    """Replace the Shape of a cache. The new length comes from before the ops that Attention may absorb."""
    length = _length(new)
    for _ in range(_MAX_STEPS):
        op = new.made_by("Transpose", "RotaryEmbedding", *RESHAPES)
        if op is None or op.operands[0].shape is None or length not in op.operands[0].shape:
            break
        new = op.operands[0]
    build.at(measure)
    weights = build.constant([0, 0, 1, 0][measure.attr("start") : measure.attr("end")], DType.INT64)
    growth = build.op("Mul", sizes_of(build, (new, known_shape(new).index(length))), weights)
    replace_result(
        build, measure.result, build.op("Add", build.op("Shape", past, **measure.attributes), growth)
    )


@rule("Attention", since=23)
def attention_cache(op: Op, build: Rewriter) -> bool:
    """Attention(Q, Concat(past K, K), Concat(past V, V)) -> Attention with past and present operands."""
    if not _is_plain(op) or not _is_positionless(op):
        return False
    q, keys, values = op.operands[:3]
    first, second = _appended(keys, op), _appended(values, op)
    if first is None or second is None or len({q, keys, values, op.operand(3)}) < 4:
        return False
    (past_k, k), (past_v, v) = first, second
    if _length(past_k) != _length(past_v) and _length(k) != _length(v):
        build.refuse("the past keys and values may differ in length")
        return False
    if _length(k) != _length(q) and not at_least(_length(k), 1):
        build.refuse("there may be no new keys, which Attention rejects")
        return False
    is_regular = _is_regular(past_k, k) and _is_regular(past_v, v)
    if not is_regular and not _assumes_filled(build, "an empty part of the cache may not fit the other part"):
        return False
    early = [user for x in (keys, values) for user, _ in x.uses if not (user is op or user.sees(op.result))]
    if any(user.kind != "Shape" or user.result.kept for user in early):
        build.refuse("the cache is read before the Attention that would return it")
        return False
    # Given a past, onnxruntime needs the present outputs, but other tools remove outputs that are unused.
    if any(all(user is op or user in early for user, _ in x.uses) for x in (keys, values)):
        return False
    for measure in early:
        _measure_parts(build, measure, *(first if measure.operands[0] is keys else second))
    build.at(op)
    results = build.multi("Attention", 3, q, k, v, op.operand(3), past_k, past_v, **op.attributes)
    for old, new in zip((op.result, keys, values), results, strict=True):
        replace_result(build, old, new)
    return True


@rule("Attention", since=23)
def causal_attention(op: Op, build: Rewriter) -> list[Value] | None:
    """Attention(Q, K, V, mask) -> Attention(Q, K, V) with is_causal, if the mask hides only future keys."""
    q, k, mask, past = (op.operand(index) for index in (0, 1, 3, 4))
    if mask is ABSENT or len(op.results) > 3 or len(op.operands) > 6 or not _is_positionless(op):
        return None
    if any((x.rank or 0) < 2 for x in (q, k, mask, *op.operands[4:5]) if x is not ABSENT):
        return None
    trusting = build.options.target_opset is not None
    if (diagonal := causal_diagonal(mask, trusting=trusting)) is None:
        return None
    if past is not ABSENT and not trusting:
        build.refuse("tract computes is_causal with a past wrongly; give a target opset to accept that")
        return None
    before = 0 if past is ABSENT else _length(past)
    # Runtimes disagree about the alignment unless each query has one new key.
    is_aligned = diagonal == before and _length(q) == _length(k)
    if not is_aligned or known_shape(mask)[-2:] != (_length(q), before + _length(k)):
        build.refuse("the diagonal of the mask may not start at the first new key, as that of is_causal does")
        return None
    if mask.dtype != DType.BOOL and Attention(op).has_runtime_kernel:
        if not trusting:
            build.refuse(
                "an infinite score under the mask gives NaN, and not under is_causal; give a target opset"
            )
            return None
        build.change.assumptions.append(NO_MASKED_NAN)
    operands = [*op.operands[:3], ABSENT, *op.operands[4:]]
    return build.multi("Attention", len(op.results), *operands, **{**op.attributes, "is_causal": 1})


def _before_split(value: Value, scaling: bool) -> tuple[View, Op | None] | None:
    """The [batch, length, heads * size] that a value was split from, and a rotation in between."""
    rotation = value.private_producer("RotaryEmbedding")
    view = earliest(rotation.operands[0] if rotation else value, [0], [2], [1, 3], scaling=scaling)
    return None if view is None else (view, rotation)


@rule("Attention", since=23)
def attention_packed_heads(op: Op, build: Rewriter) -> bool:
    """merge(Attention(split(Q), split(K), split(V))) -> Attention(Q, K, V) on tensors of rank 3.

    A RotaryEmbedding after the split is converted to rank 3 too, and scalar factors on Q and K are merged
    into the scale. The cache keeps rank 4.
    """
    if not _has_heads(op) or len(op.operands) > 6 or len(op.results) != (1 if op.operand(4) is ABSENT else 3):
        return False
    (_, q_heads, length, size), (_, kv_heads, _, v_size) = (known_shape(op.operands[i]) for i in (0, 2))
    if not (isinstance(q_heads, int) and isinstance(kv_heads, int)):
        return False
    if not (isinstance(size, int) and isinstance(v_size, int)):
        return False
    merge = op.result.private_user("Transpose")
    # With one query there is nothing to transpose, and only a reshape is left of the merge.
    merge = merge if merge and Transpose(merge).perm == SWAP_HEADS else None
    if merge is None and (length != 1 or op.result.private_user(*RESHAPES) is None):
        return False
    # A factor on the new keys does not apply to the past keys, and it is stored in the cache.
    scaling = True, len(op.results) == 1, False
    sources = [found for i in range(3) if (found := _before_split(op.operands[i], scaling[i]))]
    if len(sources) < 3:
        return False
    # The operator's function body splits the heads with a -1.
    is_safe = (op.result.dtype and Attention(op).has_runtime_kernel) or all(map(is_filled, op.operands[:3]))
    if not is_safe and not _assumes_filled(build, "only with separate heads may this op have empty operands"):
        return False
    attributes: dict[str, object] = {**op.attributes, "q_num_heads": q_heads, "kv_num_heads": kv_heads}
    if (factor := sources[0][0].factor * sources[1][0].factor) != 1:
        attributes["scale"] = op.attr("scale", size**-0.5) * factor
    packed = []
    for (view, rotation), heads in zip(sources, (q_heads, kv_heads, kv_heads), strict=True):
        x = view.source
        if rotation is not None:
            x = build.op(
                rotation.kind, x, *rotation.operands[1:], **{**rotation.attributes, "num_heads": heads}
            )
        packed.append(x)
    fused, *cache = build.multi("Attention", len(op.results), *packed, *op.operands[3:], **attributes)
    for old, new in zip(op.results[1:], cache, strict=True):
        build.replace(old, new)
    shape = [0, 0, q_heads, v_size] if merge else [0, q_heads, 1, v_size]
    build.replace((merge or op).result, build.op("Reshape", fused, shape=shape))
    build.release((merge or op).results)
    return True
