"""Fusing Attention from matrix products whose grouped heads an earlier run has folded into the rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.axes import last_two_swapped
from ....ir.ops.base.facts import known_shape
from ....ir.ops.kinds import BROADCASTING, RESHAPES
from ....ir.types.dtypes import DType
from ...rewrite.portability import introduces
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .attention import attention
from .formulas import replace_result, scaled
from .layouts import sizes_of

# How many masks and factors may lie between a product and its Softmax.
_DEPTH = 4
_SWAP = last_two_swapped(4)


class _Folded(NamedTuple):
    """unfold(fold(x) @ shared) * factor, where `times` heads of x share each head of `shared`."""

    fold: Op
    product: Value
    shared: Value
    unfold: Op
    times: int
    factor: float


def _unscaled(value: Value) -> tuple[Value, float]:
    return scaled(value.private_producer("Mul", "Div")) or (value, 1.0)


def _measures(value: Value) -> list[Op]:
    """The Shape ops that read this product, since a later fold may use its shape as a target."""
    return [user for user in value.users if user.kind == "Shape" and not user.attributes]


def _folded(unfold: Op) -> _Folded | None:
    last = unfold.operands[0]
    result, after = scaled(last.producer) or (last, 1.0)
    product = result.made_by("MatMul")
    if product is None or product.region is not unfold.region:
        return None
    if any(value.kept or len(value.uses) != 1 + len(_measures(value)) for value in (result, last)):
        return None
    (rows, before), (shared, own) = map(_unscaled, product.operands)
    fold = rows.private_producer(*RESHAPES)
    if fold is None or fold.operands[0].rank != 4 or shared.rank != 4:
        return None
    (batch, heads, length, size), (_, groups, _, columns) = known_shape(fold.operands[0]), known_shape(shared)
    if not isinstance(heads, int) or not isinstance(groups, int) or not 0 < groups < heads or heads % groups:
        return None
    times = heads // groups
    if rows.shape != (batch, groups, times * length, size):
        return None
    if unfold.result.shape != (batch, heads, length, columns) or result.shape != (*rows.shape[:3], columns):
        return None
    return _Folded(fold, result, shared, unfold, times, before * own * after)


def _products_before(value: Value, depth: int = _DEPTH) -> Iterator[_Folded]:
    if (unfold := value.private_producer(*RESHAPES)) and (found := _folded(unfold)):
        yield found
    elif depth and (op := value.private_producer(*BROADCASTING)):
        for operand in op.operands[:3]:
            yield from _products_before(operand, depth - 1)


def _product_after(weights: Value) -> _Folded | None:
    """The product that reads the weights, or a Where that clears those that are NaN."""
    if len(weights.uses) == 2:
        weights = next((user.result for user in weights.users if user.kind == "Where"), weights)
    fold = weights.private_user(*RESHAPES)
    product = fold.result.private_user("MatMul") if fold else None
    unfold = product.result.private_user(*RESHAPES) if product else None
    found = _folded(unfold) if unfold else None
    return found if found and found.fold is fold else None


def _repeated(x: Value, times: int, build: Rewriter) -> Value:
    wide = build.op("Expand", build.op("Unsqueeze", x, axes=[2]), build.constant([times, 1, 1], DType.INT64))
    target = build.op("Mul", build.op("Shape", x), build.constant([1, times, 1, 1], DType.INT64))
    return build.op("Reshape", wide, target, allowzero=1)


def _unfold(found: _Folded, build: Rewriter, *, transposed: bool) -> None:
    x = found.fold.operands[0]
    for measure in dict.fromkeys([*_measures(found.product), *_measures(found.unfold.operands[0])]):
        build.at(measure)
        sizes = sizes_of(build, (x, 0), (found.shared, 1), (x, 2), (found.shared, 3))
        factors = build.constant([1, 1, found.times, 1], DType.INT64)
        replace_result(build, measure.result, build.op("Mul", sizes, factors))
    build.at(found.unfold)
    shared = build.op("Transpose", found.shared, perm=_SWAP) if transposed else found.shared
    shared = _repeated(shared, found.times, build)
    shared = build.op("Transpose", shared, perm=_SWAP) if transposed else shared
    result = build.op("MatMul", x, shared)
    if found.factor != 1:
        result = build.op("Mul", result, build.constant(found.factor, result.dtype))
    replace_result(build, found.unfold.result, result)
    # The op is erased only once the rule returns, and until then it must not count as a user.
    build.set_operands(found.fold, [])


@introduces("Attention")
@rule("Softmax", since=23)
def attention_of_folded_heads(op: Op, build: Rewriter) -> bool:
    """Fuses a Softmax between two products that `grouped_product` has rewritten into Attention.

    The conditions are those of `attention`. The rule repeats the heads again, and `attention_grouped_heads`
    then removes the copies.
    """
    mix = _product_after(op.result)
    scores = next(_products_before(op.operands[0]), None) if mix else None
    if mix is None or scores is None or mix.times != scores.times or op.result.dtype != DType.FLOAT:
        return False
    _unfold(scores, build, transposed=True)
    _unfold(mix, build, transposed=False)
    return bool(attention.function(op, build))
