"""Fusing MatMul, Softmax and MatMul into Attention."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.attention import SWAP_HEADS
from ....ir.ops.base.axes import broadcasts_into, last_two_swapped, normal_axes
from ....ir.ops.base.constants import number
from ....ir.ops.base.construction import cast
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.positive import is_filled
from ....ir.ops.softmax import Softmax
from ....ir.ops.transpose import Transpose
from ....ir.types.dtypes import DType
from ....ir.types.value_types import static
from ...rewrite.portability import introduces
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .assumptions import NO_EMPTY_TENSOR, NO_MASKED_NAN
from .attention_masks import Mask, Masking, plan_mask
from .formulas import build_before, is_safe_factor, position, replace_result, scaled
from .layouts import View, earliest

_MAX_MASKS, _MAX_FACTORS = 3, 3
# How many users of a mask are looked at, which keeps the search linear in the graph.
_MAX_SHARING = 256


class _Scores(NamedTuple):
    """A MatMul, followed by its scale factors and then its masks. A Cast in between may widen the type."""

    product: Op
    factors: list[float]
    steps: list[Masking]


def _scores(value: Value, depth: int = _MAX_MASKS) -> _Scores | None:
    factors: list[float] = []
    value = _before_widening(value)
    while len(factors) < _MAX_FACTORS and (step := scaled(value.private_producer("Mul", "Div"))):
        value = _before_widening(step[0])
        factors.append(step[1])
    if op := value.private_producer("MatMul"):
        return _Scores(op, factors, [])
    op = value.private_producer("Add", "Where")
    if op is None or factors or not depth:
        return None
    for index in (0, 1) if op.kind == "Add" else (1, 2):
        if found := _scores(op.operands[index], depth - 1):
            return found._replace(steps=[*found.steps, Masking(op, index)])
    return None


def _widens(narrow: Value, wide: Value) -> bool:
    return narrow.dtype in (DType.FLOAT16, DType.BFLOAT16) and wide.dtype == DType.FLOAT


def _before_widening(value: Value) -> Value:
    op = value.private_producer("Cast")
    return op.operands[0] if op and _widens(op.operands[0], value) else value


def _after_narrowing(value: Value) -> Value:
    op = value.private_user("Cast")
    return op.result if op and _widens(op.result, value) else value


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


def _misfit(q: Value, keys: Value, v: Value) -> str | None:
    """The reason why Attention cannot take these operands, if there is one."""
    for value in (q, v):
        if value.dtype not in (DType.FLOAT, DType.FLOAT16):
            return f"onnxruntime has no Attention for {value.dtype.short}"
    if q.shape is None or keys.shape is None or v.shape is None:
        return "the rank of the queries, keys or values is not known"
    if q.rank not in (3, 4) or not q.rank == keys.rank == v.rank:
        return "the queries, keys and values must all have rank 3 or all have rank 4"
    if 0 in q.shape + keys.shape + v.shape:
        return "Attention rejects empty tensors"
    if (*keys.shape[:-2], keys.shape[-1]) != v.shape[:-1]:
        return "the keys and values may differ in batch, heads or length"
    if q.shape[0] != v.shape[0] or not broadcasts_into(v.shape[:-2], q.shape[:-2]):
        return "the queries and keys may differ in batch or heads"
    return None


def _unscaled(value: Value) -> View:
    view = earliest(value, *([axis] for axis in range(value.rank or 0)))
    assert view is not None, "a value that is not empty is a view of itself"
    return view


def _will_pack(q: Value, keys: Value, v: Value, result: Value) -> bool:
    """Whether the four Transposes around an attention are removed once it takes operands of rank 3."""
    merge = result.private_user("Transpose")
    if merge is None or Transpose(merge).perm != SWAP_HEADS:
        return False
    layouts = (q, [2], [1, 3]), (keys, [3], [1, 2]), (v, [2], [1, 3])
    return all(
        x.private_producer("Transpose")
        and static(tuple(known_shape(x)[axis] for axis in hidden))
        and earliest(x, [0], length, hidden, scaling=False)
        for x, length, hidden in layouts
    )


class _Match(NamedTuple):
    """An attention that ends in `value`.

    Fusing it saves `saved` ops, not counting those that the mask adds.
    """

    value: Value
    q: Value
    k: Value
    v: Value
    # The permutation that the keys still need, if they are only available transposed.
    swap: list[int] | None
    scale: float
    mask: Mask | None
    dtype: DType
    softmax_dtype: DType
    saved: int
    # What the fused op needs of the inputs in order to equal the source.
    assumptions: list[str]


def _match(softmax: Op) -> _Match | str | None:
    """The attention around a Softmax, or the reason why a near match does not qualify."""
    guard = _nan_guard(softmax.result)
    weights = _after_narrowing(guard or softmax.result)
    if guard is None:
        guard = _nan_guard(weights)
        weights = guard or weights
    mix, found = weights.private_user("MatMul"), _scores(softmax.operands[0])
    if found is None:
        return None
    if mix is None or mix.operands[0] is not weights:
        is_shared = any(user.kind == "MatMul" and index == 0 for user, index in weights.uses)
        return "the attention weights have another use" if is_shared else None
    (q, keys), v, (_, factors, steps) = found.product.operands, mix.operands[1], found
    if reason := _misfit(q, keys, v):
        return reason
    rank = q.rank or 0
    if normal_axes([Softmax(softmax).axis], rank) != (rank - 1,):
        return "the Softmax is not over the keys"
    swap = last_two_swapped(rank)
    transposed = earliest(keys, *([axis] for axis in swap))
    queries, k = _unscaled(q), transposed or _unscaled(keys)
    scale = math.prod(factors) * queries.factor * k.factor
    if scale < 0 or not is_safe_factor(scale):
        return "the scale is negative or extreme"
    # Only the Softmax has a precision of its own. Nothing else becomes narrower than it was.
    types = {q.dtype, v.dtype, *(step.op.result.dtype for step in steps)}
    dtype = DType.FLOAT if DType.FLOAT in types else DType.FLOAT16
    mask = plan_mask(steps, queries.source, v, dtype, guarded=guard is not None) if steps else None
    if isinstance(mask, str):
        return mask
    saved = 2 + len(factors) + 2 * (guard is not None) - (transposed is None)
    saved += keys.private_producer("Transpose") is not None or (
        k.source is not keys and keys.sole_user is not None
    )
    saved += sum(x.dtype != softmax.result.dtype for x in (q, v))
    saved -= 2 * sum(x.dtype != dtype for x in (q, v))
    saved += 4 * (len(types) == 1 and _will_pack(q, keys, v, mix.result))
    filled = is_filled(q) and is_filled(v)
    hides_nan = guard is not None or any(step.op.kind == "Where" for step in steps)
    assumptions = [NO_EMPTY_TENSOR] * (not filled) + [NO_MASKED_NAN] * hides_nan
    pending = None if transposed else swap
    operands, precisions = (queries.source, k.source, v), (dtype, softmax.result.dtype)
    return _Match(mix.result, *operands, pending, scale, mask, *precisions, saved, assumptions)


def _sharing(found: _Match, mask: Mask) -> list[_Match]:
    """An attention and the others that use the same mask value, in order."""
    last = mask.steps[-1]
    users = (user for user, _ in itertools.islice(last.others[0].uses, _MAX_SHARING))
    alike = (u for u in users if u is not last.op and u.region is last.op.region)
    scores = ((user.result.private_user("Cast") or user).result for user in alike)
    matches = (_match(softmax) for masked in scores if (softmax := masked.private_user("Softmax")))
    same = [
        match for match in matches if isinstance(match, _Match) and match.mask and match.mask.key == mask.key
    ]
    return sorted([found, *same], key=lambda match: position(match.value))


@introduces("Attention")
@rule("Softmax", since=23)
def attention(op: Op, build: Rewriter) -> bool:
    """Softmax(Q @ Transpose(K) * c + mask) @ V -> Attention(Q, K, V, mask), in float32 and float16.

    onnxruntime's Attention rejects empty tensors, and it propagates an infinite or NaN score that a Where
    would have hidden. If either case is possible, the rule fires only when a target opset is given, and
    the run then says what it assumed.
    """
    found = _match(op)
    if not isinstance(found, _Match):
        if found is not None:
            build.refuse(found)
        return False
    trusting = build.options.target_opset is not None
    if found.assumptions and not trusting:
        build.refuse("Attention differs on empty tensors and NaN scores; give a target opset to accept that")
        return False
    group = [found]
    if found.mask and found.mask.extra_ops(1) > found.saved:
        group = [match for match in _sharing(found, found.mask) if trusting or not match.assumptions]
    if found.mask and found.mask.extra_ops(len(group)) > sum(match.saved for match in group):
        build.refuse("Attention would take more ops to prepare the mask than it saves")
        return False
    build_before(build, group[0].value)
    mask = group[0].mask.build(build) if group[0].mask else None
    # Backwards, since one attention's result may be the next one's operand.
    for match in reversed(group):
        build_before(build, match.value)
        k = match.k if match.swap is None else build.op("Transpose", match.k, perm=match.swap)
        heads = 1 if match.q.rank == 3 else None
        fused = build.op(
            "Attention",
            *(cast(build, operand, match.dtype) for operand in (match.q, k, match.v)),
            mask,
            scale=match.scale,
            q_num_heads=heads,
            kv_num_heads=heads,
            softmax_precision=None if match.softmax_dtype == match.dtype else int(match.softmax_dtype),
        )
        build.change.assumptions += match.assumptions
        replace_result(build, match.value, cast(build, fused, match.value.dtype))
    return True
