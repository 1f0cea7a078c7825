"""Small steps that many rewrites take when they build ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...dims.expressions import INT64_MAX
from ...graph.op import Op
from ...graph.raw_builder import RawBuilder
from ...graph.value import Value, store
from ...types.dtypes import DType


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
