"""Reshape, Flatten, Squeeze and Unsqueeze: the same elements in the same order, under another shape."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..dims.expressions import Dim, at_least, differ, floordiv, product, unknown
from ..graph.raw_builder import RawBuilder
from ..graph.value import Value
from ..types.dtypes import Array, DType
from ..types.value_types import Shape, static
from .base.axes import matching_runs, normal_axes
from .base.axis_map import AxisMap, Layout, Rebuild, mapped
from .base.construction import size_of, static_size
from .base.facts import (
    Facts,
    Inferred,
    ShapeError,
    argument,
    axis_of,
    check_axes,
    element_count,
    elements,
    moved,
    unify,
)
from .base.kernels import Deferred, distinct_axes, ints
from .base.marks import decomposition
from .base.movement import SELECTION, in_shape, moves
from .base.operator import Operator, Stated, operator
from .base.positive import is_filled, is_positive, vanishes_with
from .base.refusal import known, require
from .base.reshape_plan import constant_target, reshape_plan, reshaped_exactly, with_zeros_of
from .base.traits import Trait


class _Reshaping(Operator):
    traits = SELECTION | Trait.RESHAPES

    def axis_map(self) -> AxisMap | None:
        """b s d -> b s d *, where the outer axis of a split or merged run keeps its label"""
        op, source, shape = self.op, self.x.shape, self.op.result.shape
        if source is None or shape is None or 0 in source or 0 in shape:
            return None
        fresh, before, after, runs, mixed = itertools.count(), list[int](), list[int](), [], []
        for i, j in matching_runs(source, shape):
            run = list(itertools.islice(fresh, i + j - bool(i and j)))
            before += run[:i]
            after += [run[0], *run[i:]] if i and j else run[i:]
            mixed += run[bool(i and j) :]
            runs.append(run)

        def plan(new: Layout) -> Rebuild | None:
            reshaper = reshape_plan(new.source, new.shape, op.version)
            return reshaper and (lambda build, operands: [reshaper(build, operands[0])])

        return mapped(op, [tuple(before)], [tuple(after)], mixed, plan, runs=runs)

    @decomposition(exact=True, only="Flatten Squeeze Unsqueeze", needs="Reshape")
    def reshaping_as_reshape(self, build: RawBuilder) -> Value:
        """Flatten(x), Squeeze(x) and Unsqueeze(x) -> Reshape(x), to a constant shape where there is one."""
        source, shape = known(self.x.shape, "its rank"), known(self.op.result.shape, "its rank")
        if (target := constant_target(source, shape)) is not None:
            return build.op("Reshape", self.x, shape=target)
        sizes, axes = list[int | Value](), iter(range(len(source)))
        for inputs, outputs in self._runs(source, shape):
            factors = [size_of(build, self.x, [axis]) for axis in itertools.islice(axes, inputs)]
            sizes += [
                functools.reduce(lambda a, b: build.op("Mul", a, b), factors) if factors else 1
            ] * outputs
        return reshaped_to(build, self.x, *sizes)

    def _runs(self, source: Shape, shape: Shape) -> list[tuple[int, int]]:
        """How many axes of the operand give each axis of the result, or none."""
        if isinstance(self, Flatten):
            axis = self.axis + len(source) * (self.axis < 0)
            return [(axis, 1), (len(source) - axis, 1)]
        named = known(normal_axes(self.op.ints("axes"), max(len(source), len(shape))), "the list of its axes")
        change = (1, 0) if len(source) > len(shape) else (0, 1)
        return [change if axis in named else (1, 1) for axis in range(max(len(source), len(shape)))]


def _same_elements(x: Value, shape: Sequence[Dim] | None) -> Facts:
    return moved(x, shape, None if element_count(shape) is None else elements(x))


@operator("Reshape", Trait.BOUNDS)
class Reshape(_Reshaping):
    """In the target, -1 is inferred, and 0 copies a dimension unless `allow_zero`."""

    allow_zero = Stated("allowzero", False)

    @property
    def target(self) -> Shape | None:
        return self.op.dims("shape")

    @property
    def solved(self) -> int | None:
        """The position of a -1, which implies that no other dimension is 0 in a run that succeeds."""
        if self.target is None or self.allow_zero or -1 not in self.target:
            return None
        return self.target.index(-1)

    @property
    def _may_hold_zero(self) -> bool:
        return self.target is None or not all(entry == -1 or is_positive(entry) for entry in self.target)

    @property
    def _may_solve(self) -> bool:
        return self.target is None or not all(at_least(entry, 0) for entry in self.target)

    @property
    def may_copy(self) -> bool:
        """Whether an entry may be a 0 that copies a dimension of the operand."""
        return not self.allow_zero and self._may_hold_zero

    def solves_alike(self, source: Shape | None) -> bool:
        """Whether a -1 beside a 0, if there may be one, gives the same for an operand of this other shape."""
        if not (self._may_solve and self._may_hold_zero):
            return True
        own = self.x.shape
        if source is None or own is None or _maybe_zero(source) != _maybe_zero(own):
            return False
        # Two empty tensors have as many elements, whatever their other dimensions are.
        first, second = (product(list(filter(is_positive, shape))) for shape in (source, own))
        return first == second or not _maybe_zero(own)

    def sizes(self, source: Shape | None) -> list[Dim | None]:
        """The dimension that each entry gives for an operand of this shape, in the runs that succeed.

        It is None where the entry is inferred or not known.
        """
        target, allow_zero = self.target or (), self.allow_zero
        return [_entry_size(target, position, source, allow_zero) for position in range(len(target))]

    def gives(self, source: Shape | None, shape: Shape) -> bool:
        """Whether the target, without `allow_zero`, takes `source` to `shape` and never fails on a 0.

        The two shapes must have the same number of elements. A rewrite needs this and not `sizes`, which
        assumes that the op succeeds.
        """
        return self.target is not None and _gives(self.target, source, shape)

    def infer(self) -> Inferred:
        x, target = self.op.operands[0], argument(self.op, "shape")
        if target is None:
            return moved(x, None)
        copies = () if self.allow_zero or x.shape is None else target[len(x.shape) :]
        if target.count(-1) > 1 or 0 in copies or any(isinstance(n, int) and n < -1 for n in target):
            raise ShapeError(f"{list(target)} is not a valid target")
        found = self.sizes(x.shape)
        sizes = [dim for dim in found if dim is not None]
        if x.shape is not None and len(sizes) == len(target) and static(x.shape) is not None:
            if isinstance(count := product(sizes), int) and count != product(x.shape):
                raise ShapeError(f"{list(x.shape)} cannot be reshaped to {sizes}")
        elif x.shape is not None and len(sizes) == len(target) - 1:
            total, rest, position = product(x.shape), product(sizes), found.index(None)
            is_solved = target[position] == -1 and (not self.allow_zero or _zeros_cancel(x.shape, sizes))
            if rest != 0 and (is_solved or is_positive(rest)):
                if isinstance(total, int) and isinstance(rest, int) and total % rest:
                    raise ShapeError(f"{list(x.shape)} cannot be reshaped to {list(target)}")
                found[position] = floordiv(total, rest)
        return _same_elements(x, [unknown() if dim is None else dim for dim in found])

    def lower_bounds(self) -> Iterator[tuple[Dim | None, int]]:
        """Next to a -1 no dimension is 0, and beyond the operand's rank a 0 has nothing to copy."""
        if is_filled(self.op.result) or not (target := self.target) or self.allow_zero:
            return
        source = self.x.shape
        first = 0 if -1 in target else len(target if source is None else source)
        if first < len(target):
            yield from ((size, 1) for size in self.sizes(source)[first:])

    @decomposition(exact=True, keeps_operator=True)
    def reshape_without_allowzero(self, build: RawBuilder) -> Value | None:
        """Reshape(x, shape, allowzero) -> Reshape(x, shape).

        If a 0 might then copy a different dimension, x is first expanded to have a 0 wherever the shape has
        one.
        """
        if not self.allow_zero:
            return None
        x, target = self.op.operands
        if self._may_hold_zero and self._may_solve:
            target = _solved_beside_zeros(build, x, target)
        if self._may_hold_zero and (self._may_solve or not self.gives(x.shape, self.target or ())):
            x = with_zeros_of(build, x, target, static_size(self.op.operands[1], 0))
        return build.op("Reshape", x, target)


def _zeros_cancel(source: Shape, others: Sequence[Dim]) -> bool:
    """Whether a -1 beside these dimensions is the quotient of the sizes, even if one of them is 0.

    With `allowzero`, onnxruntime then solves it from the dimensions that are not 0.
    """
    return not (taken := _maybe_zero(others)) or _maybe_zero(source) == taken


def _maybe_zero(dims: Sequence[Dim]) -> Counter[Dim]:
    return Counter(dim for dim in dims if not is_positive(dim))


def _solved_beside_zeros(build: RawBuilder, x: Value, target: Value) -> Value:
    """The target with onnxruntime's number in place of a -1 that stands beside a 0."""

    def without_zeros(sizes: Value) -> Value:
        return build.op("ReduceProd", build.op("Where", build.op("Equal", sizes, 0), 1, sizes))

    has_zero = build.op("Equal", build.op("ReduceProd", target), 0)
    solved = build.op("Div", without_zeros(build.op("Shape", x)), build.op("Abs", without_zeros(target)))
    return build.op("Where", build.op("And", build.op("Equal", target, -1), has_zero), solved, target)


def _entry_size(target: Shape, position: int, source: Shape | None, allow_zero: bool) -> Dim | None:
    entry = target[position]
    if entry == 0 and not allow_zero:
        return source[position] if source is not None and position < len(source) else None
    # If there is a -1, no other entry can be -1.
    if is_positive(entry) or (allow_zero and (at_least(entry, 0) or (entry != -1 and -1 in target))):
        return entry
    if source is None or not at_least(entry, 0):
        return None
    # If the entry is 0, it has nothing to copy and the op fails, or it copies a dimension that is also 0.
    if position >= len(source) or vanishes_with(source[position], entry):
        return entry
    # If the entry is 0, the source is empty. With the other dimensions positive, no copy can make it fit.
    others = [source[i] if e == 0 and i < len(source) else e for i, e in enumerate(target) if i != position]
    return entry if vanishes_with(product(source), entry) and all(map(is_positive, others)) else None


def _gives(target: Shape, source: Shape | None, shape: Shape) -> bool:
    return all(
        entry == -1 or _entry_gives(entry, size, () if source is None else source[position : position + 1])
        for position, (entry, size) in enumerate(zip(target, shape, strict=True))
    )


def _entry_gives(entry: Dim, size: Dim, copied: Shape) -> bool:
    """`copied` holds the dimension that a 0 would copy, if the operand has one."""
    if entry == 0:
        return size in copied
    return entry == size and (is_positive(entry) or any(vanishes_with(dim, entry) for dim in copied))


def reshaped(build: RawBuilder, x: Value, target: Value) -> Value:
    """A Reshape to computed dimensions, any of which may be 0."""
    sizes = target.elements()
    if sizes is not None and _gives(sizes, x.shape, sizes):
        return build.op("Reshape", x, target)
    return reshaped_exactly(build, x, target, static_size(target, 0), build.opset)


def reshaped_to(build: RawBuilder, x: Value, *sizes: int | Value) -> Value:
    """The same for dimensions that are numbers, or vectors of one element."""
    parts = [size if isinstance(size, Value) else build.constant([size], DType.INT64) for size in sizes]
    return reshaped(build, x, build.op("Concat", *parts, axis=0))


@moves("Reshape")
def reshape(x: Array, shape: Any, *, allowzero: int = 0) -> Deferred:
    sizes = [x.shape[k] if size == 0 and not allowzero else size for k, size in enumerate(ints(shape))]
    if sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = x.size // -math.prod(sizes)
    return in_shape(x, sizes)


@operator("Flatten")
class Flatten(_Reshaping):
    default_axis = 1

    def infer(self) -> Inferred:
        x, axis = self.op.operands[0], self.axis
        if x.shape is None:
            return moved(x, (1 if axis == 0 else unknown(), unknown()))
        axis = axis if axis == len(x.shape) else axis_of(axis, len(x.shape))
        return _same_elements(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@moves("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Deferred:
    require(-x.ndim <= axis <= x.ndim, f"axis {axis} is out of range")
    return in_shape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze", Trait.BOUNDS)
class Squeeze(_Reshaping):
    @property
    def axes(self) -> tuple[int, ...] | None:
        """The axes of the operand that the op names, counted from the front."""
        return normal_axes(self.op.ints("axes"), self.x.rank)

    @property
    def is_miscounted(self) -> bool:
        return self.op.operand(1).shape == (0,) and 1 in (self.x.shape or ())

    def infer(self) -> Inferred:
        x, axes = self.op.operands[0], self.op.ints("axes")
        # With an empty list of axes, onnxruntime squeezes every axis and the specification none.
        if x.shape is None or (self.op.has("axes") and not axes):
            return moved(x, None)
        if axes is None:
            decided = all(dim == 1 or differ(dim, 1) for dim in x.shape)
            return _same_elements(x, [dim for dim in x.shape if dim != 1] if decided else None)
        gone = {axis_of(axis, len(x.shape)) for axis in axes}
        for axis in gone:
            unify(x.shape[axis], 1)
        return _same_elements(x, [dim for axis, dim in enumerate(x.shape) if axis not in gone])

    def lower_bounds(self) -> Iterator[tuple[Dim | None, int]]:
        """Each axis that it names has one element."""
        if (shape := self.x.shape) is not None:
            yield from ((shape[axis], 1) for axis in self.axes or ())


@moves("Squeeze")
def squeeze(x: Array, axes: Any = None) -> Deferred:
    if axes is not None and not ints(axes):
        require(1 not in x.shape, "runtimes disagree on an empty list of axes")
    return in_shape(x, np.squeeze(x, None if axes is None else distinct_axes(axes, x.ndim)).shape)


@operator("Unsqueeze")
class Unsqueeze(_Reshaping):
    @property
    def axes(self) -> tuple[int, ...] | None:
        """The axes of the result that the op adds, counted from the front."""
        return normal_axes(self.op.ints("axes"), self.op.result.rank)

    def infer(self) -> Inferred:
        x, axes = self.op.operands[0], self.op.ints("axes")
        if x.shape is None or axes is None:
            return moved(x, None)
        shape, rank = list(x.shape), len(x.shape) + len(axes)
        check_axes(axes, rank)
        for axis in sorted(axis % rank for axis in axes):
            shape.insert(axis, 1)
        return _same_elements(x, shape)

    @decomposition(exact=True, keeps_operator=True)
    def over_no_axes(self, build: RawBuilder) -> Value | None:
        """Removes a reduction or Unsqueeze over an empty list of axes."""
        return self.x if self.op.argument("axes").shape == (0,) else None


@moves("Unsqueeze")
def unsqueeze(x: Array, axes: Any) -> Deferred:
    shape = list(x.shape)
    for axis in sorted(distinct_axes(axes, x.ndim + len(ints(axes)))):
        shape.insert(axis, 1)
    return in_shape(x, shape)
