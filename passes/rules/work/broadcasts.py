"""Letting a matrix product read a tensor directly instead of a repeated copy of it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ....ir.analysis.quantizers import is_quantized
from ....ir.analysis.repeats import Repeat
from ....ir.dims.expressions import at_least, product
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.axes import last_two_swapped
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.history import ALLOW_ZERO_SINCE
from ....ir.ops.base.reshape_plan import Reshaper, reshape_plan
from ....ir.ops.kinds import BROADCASTING, UNARY
from ....ir.ops.transpose import Transpose
from ....ir.types.dtypes import DType
from ....ir.types.value_types import Shape, with_rank
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from ..operators.formulas import build_before, replace_result, scaled
from ..operators.layouts import ordered
from .linear_maps import private_op

_MAX_STEPS = 6


class _Copying(NamedTuple):
    """An op that treats all copies of an element of the operand at `position` alike."""

    op: Op
    position: int


def _step(op: Op | None) -> _Copying | None:
    if op is None:
        return None
    if op.kind in UNARY or (op.kind == "Transpose" and Transpose(op).perm):
        return _Copying(op, 0)
    if op.kind not in BROADCASTING:
        return None
    data = [at for at, operand in enumerate(op.operands) if operand.shape not in ((), (1,))]
    return _Copying(op, data[0]) if len(data) == 1 else None


def _steps_to(value: Value) -> tuple[Value, list[_Copying]]:
    """An earlier value, and the steps from there to this one, which nothing else needs."""
    steps: list[_Copying] = []
    while len(steps) < _MAX_STEPS and (step := _step(private_op(value))) is not None:
        steps.insert(0, step)
        value = step.op.operands[step.position]
    return value, steps


def _replay(steps: Sequence[_Copying], value: Value, build: Rewriter) -> Value:
    for op, position in steps:
        operands = [value if at == position else operand for at, operand in enumerate(op.operands)]
        value = build.op(op.kind, *operands, **op.attributes)
    return value


def _order_after(steps: Sequence[_Copying], order: Sequence[int]) -> list[int]:
    for op, _ in steps:
        if op.kind == "Transpose":
            order = [order[axis] for axis in Transpose(op).perm or ()]
    return list(order)


class _Heads(NamedTuple):
    """A value in which each head, along the third axis from the end, is repeated `times` times in a row."""

    x: Value
    times: int
    reshape: Reshaper
    perm: list[int] | None
    steps: list[_Copying]

    def once(self, build: Rewriter) -> Value:
        """The same value with each head once."""
        value = self.reshape(build, self.x)
        if self.perm is not None:
            value = build.op("Transpose", value, perm=self.perm)
        return _replay(self.steps, value, build)


def _repeated_heads(value: Value, opset: int) -> _Heads | None:
    start, steps = _steps_to(value)
    rank = value.rank or 0
    # PyTorch's dynamo exporter hides the Transpose of the keys between two Reshapes.
    for perm in (None, last_two_swapped(rank)):
        order = perm or range(rank)
        views = ordered(start, order, scaling=False)
        copy = views[0].source.producer if views else None
        if copy is None or (repeat := Repeat.of(copy)) is None:
            continue
        shape, axis = [known_shape(start)[at] for at in order], _order_after(steps, order)[-3]
        heads = shape[axis]
        if not isinstance(heads, int) or heads % repeat.times or product(shape[axis + 1 :]) != repeat.block:
            continue
        shape[axis] = heads // repeat.times
        if reshape := reshape_plan(repeat.x.shape, tuple(shape), opset):
            return _Heads(repeat.x, repeat.times, reshape, perm, steps)
    return None


def _folded(x: Value, groups: int, times: int, build: Rewriter) -> Value:
    """[..., groups * times, rows, k] -> [..., groups, times * rows, k], even if a dimension is 0."""
    source = known_shape(x)
    if plan := reshape_plan(source, (*source[:-3], groups, times * source[-2], source[-1]), build.opset):
        return plan(build, x)
    # A 0 for the rows would copy a dimension that is also 0, but inference sees that only with `allowzero`.
    lead, kept = len(source) - 3, int(build.opset >= ALLOW_ZERO_SINCE)
    factors = build.constant([*[kept] * lead, 0, times, kept], DType.INT64)
    heads = build.constant([*[0] * lead, groups, 0, 0], DType.INT64)
    target = build.op("Add", build.op("Mul", build.op("Shape", x), factors), heads)
    return build.op("Reshape", x, target, allowzero=kept or None)


def _unfolded(folded: Value, like: Value, build: Rewriter) -> Value:
    """The product with the heads and rows of `like`. A 0 for the rows copies a multiple of them."""
    source, sizes = known_shape(folded), known_shape(like)
    if plan := reshape_plan(source, (*source[:-3], *sizes[-3:-1], source[-1]), build.opset):
        return plan(build, folded)
    kept = build.constant([*[0] * (len(sizes) - 3), 1, 1, 0], DType.INT64)
    return build.op("Reshape", folded, build.op("Mul", build.op("Shape", like), kept))


def _scaling(op: Op | None) -> list[_Copying]:
    """The op, if its factor is one element. A larger tensor of that number would not fit the folded rows."""
    if op is None or (found := scaled(op)) is None:
        return []
    position = op.operands.index(found[0])
    return [_Copying(op, position)] if product(known_shape(op.operands[1 - position])) == 1 else []


def _postponed() -> set[tuple[Op, str]]:
    return set()


def _waits(op: Op, rewrite: str, build: Rewriter) -> bool:
    """Let later ops be rewritten first, since a Slice of the queries cannot move through folded rows."""
    seen = build.table(_postponed, lasting=True)
    if (op, rewrite) in seen:
        return False
    seen.add((op, rewrite))
    build.revisit(op)
    return True


@rule("MatMul", since=7)
def grouped_product(op: Op, build: Rewriter) -> bool:
    """Q @ repeat(K) -> Reshape(Reshape(Q) @ K). The heads of Q that share a head of K become rows."""
    q, k = op.operands
    if q.shape is None or k.shape is None or not 3 <= len(k.shape) <= len(q.shape):
        return False
    heads = q.shape[-3]
    if not isinstance(heads, int) or heads != k.shape[-3] or 0 in q.shape:
        return False
    found = _repeated_heads(k, build.opset)
    if found is None or is_quantized(op) or _waits(op, "fold", build):
        return False
    # onnxruntime fuses a scalar factor into the product only if the two ops are adjacent.
    before, after = _scaling(q.private_producer("Mul", "Div")), _scaling(op.result.private_user("Mul", "Div"))
    q = before[0].op.operands[before[0].position] if before else q
    end = after[0].op.result if after else op.result
    build_before(build, end)
    rows = _replay(before, _folded(q, heads // found.times, found.times, build), build)
    folded = build.op("MatMul", rows, found.once(build), name=op.name)
    return replace_result(build, end, _unfolded(_replay(after, folded, build), q, build))


def _broadcasts_itself(narrow: Shape, wide: Shape, other: Shape, *, is_second: bool) -> bool:
    """Whether a product with `other` stretches a factor from `narrow` to `wide` anyway.

    onnxruntime cannot stretch 1 to 0 in a product, except where the second factor is one matrix.
    """
    if len(narrow) < 2 or narrow[-2:] != wide[-2:] or len(wide) > max(len(narrow), len(other)):
        return False
    is_matrix = is_second and product(narrow[:-2]) == 1 and len(narrow) <= len(other)
    batches = itertools.zip_longest(*(reversed(shape[:-2]) for shape in (narrow, wide, other)), fillvalue=1)
    return all(
        own == size or (size == theirs and (is_matrix or at_least(size, 1))) for own, size, theirs in batches
    )


@rule("MatMul")
def broadcast_product(op: Op, build: Rewriter) -> Value | None:
    """Expand(A) @ B -> A @ B, and likewise for B, if the product's own broadcasting gives the same shape."""
    for index in (1, 0):
        factor, other = op.operands[index], op.operands[1 - index]
        start, steps = _steps_to(factor)
        copy = start.made_by("Expand", "Tile")
        if copy is None or start.shape is None or factor.shape is None or other.shape is None:
            continue
        x = copy.operands[0]
        if x.shape is None or is_quantized(op):
            continue
        added = len(start.shape) - len(x.shape)
        sizes = with_rank(x.shape, len(start.shape))
        if any(own not in (1, size) for own, size in zip(sizes, start.shape, strict=True)):
            continue
        transposes = any(step.op.kind == "Transpose" for step in steps)
        narrow = tuple(sizes[at] for at in _order_after(steps, range(len(sizes)))) if transposes else x.shape
        if _broadcasts_itself(narrow, factor.shape, other.shape, is_second=index == 1):
            # Otherwise it would match products that are faster when folded.
            if _waits(op, "broadcast", build):
                return None
            x = build.op("Unsqueeze", x, axes=list(range(added))) if transposes and added else x
            x = _replay(steps, x, build)
            return build.op("MatMul", *((other, x) if index else (x, other)))
    return None
