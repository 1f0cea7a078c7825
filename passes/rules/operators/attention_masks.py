"""Combining the masks that are applied to attention scores into the one mask operand of Attention.

Attention differs from Softmax on a row in which every key is masked. It gives zeros where Softmax gives NaN
for a row of -inf, and onnxruntime does so for the lowest float too, where Softmax gives the mean of the
values. Left-padded batches have such rows, so the mask is adjusted to keep both.

In float16, Attention rounds the sum of a score and a large mask, which onnxruntime's Add does not. The mask
is therefore centred: the largest element of each row is subtracted, which changes no Softmax.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from ....ir.dims.expressions import Dim, at_least
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.constants import number
from ....ir.ops.base.facts import known_shape
from ....ir.ops.kinds import SELECTIONS
from ....ir.types.dtypes import INTEGER_RANGES, DType
from ...rewrite.rewriter import Rewriter
from .layouts import size_ops, sizes_of
from .triangles import triangle

_DEPTH = 8
_ANY = -math.inf, math.inf
_LARGEST = {dtype: float(np.finfo(dtype.numpy).max) for dtype in (DType.FLOAT, DType.FLOAT16)}
# Adding a score to a float this low does not change that float, so an Add acts like a Where.
_ABSORBING = {DType.FLOAT: -1e30, DType.FLOAT16: -math.inf}
# No score that a model intends to be visible comes near this.
_HIDING = {DType.FLOAT: -1e9, DType.FLOAT16: -6e4}
# A float16 mask up to this magnitude costs the scores no more precision than their own magnitude does.
_MILD = 4


def _interval(value: Value, depth: int = _DEPTH) -> tuple[float, float]:
    """Bounds on the elements that are not NaN."""
    op, dtype = value.producer, value.dtype
    if dtype == DType.BOOL:
        return 0, 1
    if dtype in INTEGER_RANGES:
        return INTEGER_RANGES[dtype]
    if dtype not in _LARGEST:
        return _ANY
    if (constant := number(value)) is not None:
        return _hull([constant])
    if value.tensor is not None and value.tensor.size:
        array = value.tensor.array()
        return _hull([float(array.min()), float(array.max())])
    if op is None or not depth:
        return _ANY
    if op.kind in SELECTIONS or op.kind == "Cast":
        low, high = _interval(op.operands[0], depth - 1)
    elif op.kind in ("Where", "Add", "Sub", "Mul"):
        low, high = _combined(op.kind, *(_interval(operand, depth - 1) for operand in op.operands[-2:]))
    else:
        return _ANY
    return low if low >= -_LARGEST[dtype] else -math.inf, high if high <= _LARGEST[dtype] else math.inf


def _combined(kind: str, a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    if kind == "Where":
        return _hull([*a, *b])
    function = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}[kind]
    return _hull([function(p, q) for p in a for q in b])


def _hull(numbers: Sequence[float]) -> tuple[float, float]:
    return _ANY if any(map(math.isnan, numbers)) else (min(numbers), max(numbers))


@attrs.frozen
class Masking:
    """An Add or Where with the scores as its operand `index`."""

    op: Op
    index: int

    @property
    def others(self) -> list[Value]:
        return [operand for index, operand in enumerate(self.op.operands) if index != self.index]


class _Repair(NamedTuple):
    """The adjustment that preserves the values of fully masked rows."""

    raises_lowest: bool = False
    keeps_nan: bool = False
    centres: bool = False
    # Whether a row of -inf stays -inf when it is centred, instead of becoming NaN.
    keeps_void: bool = False

    @property
    def ops(self) -> int:
        return self.raises_lowest + 3 * self.keeps_nan + 2 * self.centres + self.keeps_void

    def build(self, build: Rewriter, mask: Value) -> Value:
        dtype = mask.dtype
        if self.raises_lowest:
            # This moves each number one step toward zero, and leaves 0 and -inf.
            mask = build.op("Mul", mask, build.constant(1 - np.finfo(dtype.numpy).epsneg, dtype))
        if not (self.keeps_nan or self.centres):
            return mask
        peak = build.op("ReduceMax", mask, axes=[-1])
        if self.keeps_nan:
            return build.op("Add", mask, build.op("Sub", peak, peak))
        if self.keeps_void:
            peak = build.op("Max", peak, build.constant(-_LARGEST[dtype], dtype))
        return build.op("Sub", mask, peak)


class Mask(NamedTuple):
    """The steps that mask the attention scores, and the adjustments that Attention needs in addition."""

    steps: Sequence[Masking]
    extent: tuple[tuple[Value, int], tuple[Value, int]]
    # The boolean masks that together are equivalent to the steps.
    condition: Value | None
    repair: _Repair
    expands: bool
    adds_heads: bool

    @property
    def key(self) -> Hashable:
        """A key that is equal for masks that build the same operand."""
        steps = tuple((step.index if step.op.kind == "Where" else None, *step.others) for step in self.steps)
        sizes = tuple((axis, known_shape(value)[axis]) for value, axis in self.extent)
        return steps, sizes, self.condition, self.repair

    def extra_ops(self, users: int) -> int:
        """The number of ops that `build` adds, minus the steps that it removes from this many attentions."""
        joining = 0 if self.condition else len(self.steps) - (self.steps[0].op.kind == "Add")
        shaping = self.adds_heads + self.expands * (1 + size_ops(*self.extent))
        return joining + self.repair.ops + shaping - users * len(self.steps)

    def build(self, build: Rewriter) -> Value:
        mask = self.condition or self.repair.build(build, self._joined(build))
        if self.expands:
            mask = build.op("Expand", mask, sizes_of(build, *self.extent))
        return build.op("Unsqueeze", mask, axes=[1]) if self.adds_heads else mask

    def _joined(self, build: Rewriter) -> Value:
        mask, dtype = None, self.steps[0].op.result.dtype
        for step in self.steps:
            other = step.others[-1]
            if step.op.kind == "Add":
                mask = other if mask is None else build.op("Add", mask, other)
                continue
            fill = build.constant(min(number(other) or 0, _ABSORBING[dtype]), dtype)
            branches = [mask or build.constant(0, dtype), fill]
            mask = build.op("Where", step.others[0], *(branches if step.index == 1 else branches[::-1]))
        assert mask is not None
        return mask


def plan_mask(steps: Sequence[Masking], q: Value, v: Value, dtype: DType, *, guarded: bool) -> Mask | str:
    """A plan that combines the steps, innermost first, into one mask, or the reason why there is none.

    `guarded` says that the source turns NaN rows into zeros.
    """
    assert q.shape is not None and v.shape is not None
    # The product with the values forces the masks' last dimension to be the values' length or 1.
    if (masked := steps[-1].op.result.shape) is None or masked[:-1] != q.shape[:-1]:
        return "the mask may broadcast the scores to a larger shape"
    if any(step.op.result.dtype != dtype for step in steps):
        return "the mask is applied in a narrower type than the values have"
    shows_a_key = len(steps) == 1 and _shows_first_key(steps[0])
    limit = _HIDING[dtype] if shows_a_key or (len(steps) == 1 and dtype == DType.FLOAT) else _ABSORBING[dtype]
    if not all(_is_at_most(step.others[-1], limit) for step in steps if step.op.kind == "Where"):
        return "the mask's fill value is not a constant low enough to hide every score when added"
    constants = (step.others[0].tensor for step in steps if step.op.kind == "Add")
    if guarded and any(mask is not None and not (mask.array() < math.inf).all() for mask in constants):
        return "the mask makes a score NaN or infinite, which only the source turns into zeros"
    switch = _switch(steps[0]) if len(steps) == 1 else None
    # onnxruntime adds the lowest float for False, which in float16 is not low enough to absorb a score.
    condition = switch[0] if switch and switch[1] and guarded and dtype == DType.FLOAT else None
    # A Where's fill becomes a scalar, so only its condition gives the mask a shape.
    shapes = [condition.shape or ()] if condition else [step.others[0].shape or () for step in steps]
    if not (rank := max(map(len, shapes))):
        return "the mask is a scalar"
    if shows_a_key:
        repair = _Repair()
    else:
        repair = _Repair(keeps_nan=not guarded) if switch else _plan_repair(steps, dtype, guarded)
    # onnxruntime broadcasts a mask over batches and heads, but not over queries or keys.
    covered = all(
        any(len(shape) >= -axis and shape[axis] == size for shape in shapes)
        for axis, size in ((-2, q.shape[-2]), (-1, v.shape[-2]))
    )
    extent = (q, len(q.shape) - 2), (v, len(v.shape) - 2)
    return Mask(steps, extent, condition, repair, not covered, rank == len(q.shape) == 3)


def _plan_repair(steps: Sequence[Masking], dtype: DType, guarded: bool) -> _Repair:
    bounds = 0.0, 0.0
    for step in steps:
        bounds = _combined(step.op.kind, bounds, _interval(step.others[-1]))
    lowest = -_LARGEST[dtype]
    has_lowest, has_void_row = bounds[0] <= lowest, bounds[0] < lowest
    peak = max(map(abs, bounds))
    if len(steps) == 1 and steps[0].op.kind == "Add" and (known := steps[0].others[0].tensor):
        array = np.atleast_1d(known.array())
        has_lowest, has_void_row = bool((array == lowest).any()), bool(np.isneginf(array).all(-1).any())
        peak = float(np.abs(array.max(-1)).max())
    if dtype == DType.FLOAT16:
        centres = not peak <= _MILD
        return _Repair(centres=centres, keeps_void=centres and has_void_row and guarded)
    return _Repair(raises_lowest=has_lowest, keeps_nan=has_void_row and not guarded)


def _is_at_most(fill: Value, limit: float) -> bool:
    constant = number(fill)
    return constant is not None and constant <= limit


def _switch(step: Masking) -> tuple[Value, bool] | None:
    """The condition of a step that keeps a score or makes it -inf, and the truth value that keeps it."""
    if step.op.kind == "Where":
        return (step.others[0], step.index == 1) if number(step.others[1]) == -math.inf else None
    choice = step.others[0].made_by("Where")
    levels = [number(branch) for branch in choice.operands[1:]] if choice else []
    return (choice.operands[0], levels[0] == 0) if choice and set(levels) == {0, -math.inf} else None


def _shows_first_key(step: Masking) -> bool:
    """Whether a step leaves the first score of each row unchanged, so that no row is fully masked."""
    found = triangle(step.others[0])
    if found is None or found.diagonal is None or not at_least(found.diagonal, 0):
        return False
    if step.op.kind == "Where":
        return bool(found.levels[0]) == (step.index == 1)
    return bool(found.levels[1] <= found.levels[0] == 0)


def causal_diagonal(mask: Value, *, trusting: bool) -> Dim | None:
    """The d for which an Attention's mask hides key j from query i exactly where j > i + d.

    With `trusting`, a fill value counts as hiding a key if no ordinary score outweighs it.
    """
    found = triangle(mask)
    if found is None:
        return None
    seen, hidden = found.levels.tolist()
    if mask.dtype == DType.BOOL:
        return found.diagonal if seen and not hidden else None
    limit = (_HIDING if trusting else _ABSORBING).get(mask.dtype, -math.inf)
    return found.diagonal if seen == 0 and hidden <= limit else None
