"""Finding a single op, without computed operands, that gives a tensor another shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from ...dims.expressions import INT64_MAX, at_least, product
from ...graph.raw_builder import RawBuilder
from ...graph.value import Value
from ...types.dtypes import DType
from ...types.value_types import Shape
from .construction import cast
from .history import ALLOW_ZERO_SINCE

# Builds the op that gives a value its new shape.
Reshaper: TypeAlias = Callable[[RawBuilder, Value], Value]


def constant_target(source: Shape | None, shape: Shape, solved: int | None = None) -> list[int] | None:
    """The target with 0 and -1 that reshapes `source` to `shape` in every run, if there is one.

    A -1 is ambiguous beside an empty axis. `solved` is a position where the model had one already.
    """
    target = []
    for position, size in enumerate(shape):
        others = shape[:position] + shape[position + 1 :]
        if isinstance(size, int) and size > 0:
            target.append(size)
        elif source is not None and position < len(source) and source[position] == size:
            target.append(0)
        elif -1 in target or size == 0:
            return None
        elif position == solved or all(at_least(other, 1) for other in others):
            target.append(-1)
        else:
            return None
    return target


def _extra_ones(short: Shape, long: Shape) -> list[int] | None:
    """The positions of the extra 1s that `long` has over `short`, if the shapes differ in nothing else."""
    extra, matched = [], 0
    for position, size in enumerate(long):
        if matched < len(short) and size == short[matched]:
            matched += 1
        elif size == 1:
            extra.append(position)
        else:
            return None
    return extra if matched == len(short) else None


def reshape_plan(
    source: Shape | None, shape: Shape | None, opset: int, solved: int | None = None
) -> Reshaper | None:
    """How to take a tensor from one shape to another with at most one op that has no dynamic operands."""
    if shape is None:
        return None
    if source == shape:
        return lambda _, x: x
    if source is not None and (added := _extra_ones(source, shape)):
        return lambda build, x: build.op("Unsqueeze", x, axes=added)
    if source is not None and (removed := _extra_ones(shape, source)):
        return lambda build, x: build.op("Squeeze", x, axes=removed)
    if (target := constant_target(source, shape, solved)) is not None:
        return lambda build, x: build.op("Reshape", x, shape=target)
    if source is None or len(shape) != 2 or opset < 9:
        return None
    for axis in range(len(source) + 1):
        if (product(source[:axis]), product(source[axis:])) == shape:
            return lambda build, x, axis=axis: build.op("Flatten", x, axis=axis)  # type: ignore[misc]
    return None


def with_zeros_of(build: RawBuilder, x: Value, target: Value, rank: int | None) -> Value:
    """The elements of x, with a dimension of 0 wherever the target of this length has one to copy."""
    is_filled = cast(build, cast(build, target, DType.BOOL), DType.INT64)
    if rank is not None:
        column = build.constant([-1, *[1] * (rank - 1)], DType.INT64)
    else:
        ones = cast(build, build.op("Equal", target, target), DType.INT64)
        rest = build.op("Slice", ones, starts=[1], ends=[INT64_MAX])
        column = build.op("Concat", build.constant([-1], DType.INT64), rest, axis=0)
    return build.op("Expand", build.op("Reshape", x, column), is_filled)


def reshaped_exactly(build: RawBuilder, x: Value, target: Value, rank: int | None, opset: int) -> Value:
    """A Reshape in which a 0 is a dimension like any other."""
    if opset >= ALLOW_ZERO_SINCE:
        return build.op("Reshape", x, target, allowzero=1)
    return build.op("Reshape", with_zeros_of(build, x, target, rank), target)
