"""Small steps that many rewrites take when they build ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...dims.expressions import INT64_MAX
from ...graph.op import Op
from ...graph.raw_builder import RawBuilder
from ...graph.value import Value, store
from ...types.dtypes import DType
from ...types.value_types import TensorType
from .axes import normal_axes
from .refusal import known

_BROADCAST_EXTREMA_SINCE = 8


def rebuild(
    build: RawBuilder, op: Op, operands: Sequence[Value], kind: str | None = None, /, **attributes: Any
) -> list[Value]:
    """A copy of the op with other operands and some other attributes. None removes an attribute.

    It keeps the op's name, since recipes for quantization find layers by name.
    """
    results = build.multi(kind or op.kind, len(op.results), *operands, **op.attributes | attributes)
    if results[0].producer is not None:
        store(results[0].producer, "name", op.name)
    return results


def cast(build: RawBuilder, x: Value, dtype: DType) -> Value:
    return x if x.dtype == dtype else build.op("Cast", x, to=int(dtype))


def transposed(build: RawBuilder, x: Value, perm: Sequence[int]) -> Value:
    return x if list(perm) == sorted(perm) else build.op("Transpose", x, perm=list(perm))


def reversed_along(build: RawBuilder, x: Value, axis: int) -> Value:
    return build.op("Slice", x, starts=[-1], ends=[-INT64_MAX], axes=[axis], steps=[-1])


def rank_of(x: Value) -> int:
    return known(x.rank, "the rank of its operand")


def dtype_of(x: Value) -> DType:
    return known(x.dtype or None, "the type of its operand")


def known_axis(x: Value, axis: int) -> int:
    """An axis of x, counted from the front."""
    return known(normal_axes([axis], rank_of(x)), "its axis")[0]


def static_size(x: Value, axis: int) -> int | None:
    size = x.shape[known_axis(x, axis)] if x.shape else None
    return size if isinstance(size, int) else None


def size_of(build: RawBuilder, x: Value, axis: int | list[int]) -> Value:
    """The dimension of an axis as a scalar, or those of a list of axes as a vector."""
    return build.op("Gather", build.op("Shape", x), build.constant(axis, DType.INT64))


def extremum(build: RawBuilder, kind: str, x: Value, bound: float) -> Value:
    """The Max or Min of x and a number."""
    if build.opset >= _BROADCAST_EXTREMA_SINCE:
        return build.op(kind, x, bound)
    zeros = cast(build, build.op("Less", x, x), dtype_of(x))  # also where x is infinite or NaN
    return build.op(kind, x, build.op("Add", zeros, bound))


def widened(build: RawBuilder, x: Value) -> Value:
    """x in float32 if it is a 16-bit float, in which sums and squares soon overflow."""
    return cast(build, x, DType.FLOAT) if x.dtype in (DType.FLOAT16, DType.BFLOAT16) else x


def narrowed(build: RawBuilder, y: Value, like: Value) -> Value:
    """The inverse of `widened`."""
    return cast(build, y, like.dtype) if like.dtype else y


def scaled(build: RawBuilder, x: Value, factor: float) -> Value:
    return x if factor == 1 else build.op("Mul", x, factor)


def counted_trip(build: RawBuilder) -> tuple[RawBuilder, Value]:
    """A builder for the body of a Loop that only its count ends, and the number of the iteration."""
    trip = build.subgraph("trip")
    index = trip.input("index", TensorType(DType.INT64, ()))
    trip.output(trip.input("going", TensorType(DType.BOOL, ())))
    return trip, index
