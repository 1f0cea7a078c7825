"""The masks that are applied to attention scores, as the one operand that Attention takes.

Attention differs from Softmax on a row in which every key is masked. It gives zeros where Softmax
gives NaN for a row of -inf, and onnxruntime does so for the lowest float too, where Softmax gives
the mean of the values. Left-padded batches have such rows, so the mask is adjusted to keep both.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

import attrs
import numpy as np

from ....ir.core import Op, Value
from ....ir.dtypes import INTEGER_RANGES, DType
from ...ops.constants import number
from ...ops.traits import SELECTIONS
from ...rewrite.rewriter import Rewriter
from .layouts import size_ops, sizes_of

_DEPTH = 8
_ANY = -math.inf, math.inf
_LARGEST = float(np.finfo(np.float32).max)
# Adding a score to a float this low does not change it, so adding it is as good as selecting it.
_ABSORBING = -1e30
# No score that a model means to be seen comes near this.
_HIDING = -1e9


def _interval(value: Value, depth: int = _DEPTH) -> tuple[float, float]:
    """Bounds on the elements that are not NaN."""
    op, dtype = value.producer, value.dtype
    if dtype == DType.BOOL:
        return 0, 1
    if dtype in INTEGER_RANGES:
        return INTEGER_RANGES[dtype]
    if dtype != DType.FLOAT:
        return _ANY
    if (constant := number(value)) is not None:
        return _hull([constant])
    if value.tensor is not None and value.tensor.size:
        array = value.tensor.array()
        return _hull([float(array.min()), float(array.max())])
    if op is None or not depth:
        return _ANY
    if op.kind in SELECTIONS or op.kind == "Cast":
        return _interval(op.operands[0], depth - 1)
    if op.kind not in ("Where", "Add", "Sub", "Mul"):
        return _ANY
    a, b = (_interval(operand, depth - 1) for operand in op.operands[-2:])
    low, high = _combined(op.kind, a, b)
    return low if low >= -_LARGEST else -math.inf, high if high <= _LARGEST else math.inf


def _combined(kind: str, a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
    if kind == "Where":
        return _hull([*a, *b])
    return _hull([p * q if kind == "Mul" else p + q if kind == "Add" else p - q for p in a for q in b])


def _hull(numbers: Sequence[float]) -> tuple[float, float]:
    return _ANY if any(map(math.isnan, numbers)) else (min(numbers), max(numbers))


@attrs.frozen
class Step:
    """An Add or Where with the scores as its operand `index`."""

    op: Op
    index: int

    @property
    def others(self) -> list[Value]:
        return [operand for index, operand in enumerate(self.op.operands) if index != self.index]


@attrs.frozen
class Mask:
    """The steps that mask the scores of queries and keys, and what Attention needs done beyond them."""

    steps: Sequence[Step]
    extent: tuple[tuple[Value, int], tuple[Value, int]]
    raises_lowest: bool
    keeps_nan: bool
    expands: bool
    adds_heads: bool

    @property
    def key(self) -> Hashable:
        """What the masks that build the same operand have in common."""
        steps = tuple((step.index if step.op.kind == "Where" else None, *step.others) for step in self.steps)
        sizes = tuple((axis, (value.shape or ())[axis]) for value, axis in self.extent)
        return steps, sizes, self.keeps_nan

    def extra_ops(self, users: int) -> int:
        """The ops that `build` takes, less the steps of so many attentions, which go."""
        joining = len(self.steps) - (self.steps[0].op.kind == "Add")
        adjusting = self.raises_lowest + 3 * self.keeps_nan + self.adds_heads
        return joining + adjusting + self.expands * (1 + size_ops(*self.extent)) - users * len(self.steps)

    def build(self, build: Rewriter) -> Value:
        mask, dtype = None, DType.FLOAT
        for step in self.steps:
            other = step.others[-1]
            if step.op.kind == "Add":
                mask = other if mask is None else build.op("Add", mask, other)
                continue
            fill = build.constant(min(number(other) or 0, _ABSORBING), dtype)
            branches = [mask or build.constant(0, dtype), fill]
            mask = build.op("Where", step.others[0], *(branches if step.index == 1 else branches[::-1]))
        if self.raises_lowest:
            # This moves each number one step toward zero, and leaves 0 and -inf.
            mask = build.op("Mul", mask, build.constant(1 - np.finfo(dtype.numpy).epsneg, dtype))
        if self.keeps_nan:
            peak = build.op("ReduceMax", mask, axes=[-1])
            mask = build.op("Add", mask, build.op("Sub", peak, peak))
        if self.expands:
            mask = build.op("Expand", mask, sizes_of(build, *self.extent))
        if self.adds_heads:
            mask = build.op("Unsqueeze", mask, axes=[1])
        assert mask is not None
        return mask


def plan_mask(steps: Sequence[Step], q: Value, v: Value, *, guarded: bool) -> Mask | None:
    """How to make one mask of the steps, innermost first. `guarded` says that NaN rows become zeros."""
    assert q.shape is not None and v.shape is not None
    # The product with the values leaves the masks' last size no choice but their length or 1.
    if (steps[-1].op.result.shape or ())[:-1] != q.shape[:-1]:
        return None
    # A Where's fill becomes a scalar, so only its condition gives the mask a shape.
    shapes = [step.others[0].shape or () for step in steps]
    bounds = 0.0, 0.0
    for step in steps:
        if step.op.kind == "Where" and not _can_be_added(step.others[-1], alone=len(steps) == 1):
            return None
        bounds = _combined(step.op.kind, bounds, _interval(step.others[-1]))
    rank, lowest = max(map(len, shapes)), -_LARGEST
    has_lowest, has_void_row = bounds[0] <= lowest, bounds[0] < lowest
    if has_lowest and len(steps) == 1 and steps[0].op.kind == "Add" and (known := steps[0].others[0].tensor):
        array = np.atleast_1d(known.array())
        has_lowest, has_void_row = bool((array == lowest).any()), bool(np.isneginf(array).all(-1).any())
    if not rank:
        return None
    # onnxruntime broadcasts a mask over batches and heads, but not over queries or keys.
    covered = all(
        any(len(shape) >= -axis and shape[axis] == size for shape in shapes)
        for axis, size in ((-2, q.shape[-2]), (-1, v.shape[-2]))
    )
    extent = (q, len(q.shape) - 2), (v, len(v.shape) - 2)
    return Mask(
        steps, extent, has_lowest, has_void_row and not guarded, not covered, rank == len(q.shape) == 3
    )


def _can_be_added(fill: Value, *, alone: bool) -> bool:
    constant = number(fill)
    return constant is not None and constant <= (_HIDING if alone else _ABSORBING)
