"""Reshaping a tensor that may be empty, in the opsets where a 0 in the target always copies a dimension."""

from __future__ import annotations

from ...dims.expressions import INT64_MAX
from ...graph.raw_builder import RawBuilder
from ...graph.value import Value
from ...types.dtypes import DType
from .construction import cast
from .history import ALLOW_ZERO_SINCE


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
