"""The values of generated inputs, at several levels of tameness."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...ir.errors import Error
from ...ir.graph.op import Op
from ...ir.graph.value import Value
from ...ir.ops.gather import Gather
from ...ir.ops.kinds import RESHAPES
from ...ir.types.dtypes import INTEGERS, Array, DType
from ...ir.types.value_types import OptionalType, SequenceType, TensorType, Type, innermost
from .sizes import Shapes

BINARY, ALL_ONES, TAMEST = 1, 3, 4
# An input with this few elements is often a length, a scale or a switch, which must not be near 0.
_FEW = 4
_MOST_ROWS = 100


class NoInputs(Error):
    """Inputs of this type or size cannot be generated, or the model runs on none of them."""


def generated(params: Sequence[Value], shapes: Shapes, seed: int, tameness: int) -> dict[str, Any]:
    random, feeds = np.random.default_rng(seed), {}
    for param, shape in zip(params, shapes, strict=True):
        level = max(tameness, ALL_ONES) if _is_counted(param) else tameness
        dtype = tensor_type(param).dtype
        # A mask or a token type that must be 0 or 1 is no reason to look up only two tokens.
        if level <= BINARY and (rows := min((rows for _, rows in lookups(param)), default=0)) > 0:
            values = np.asarray(random.integers(0, min(rows, _MOST_ROWS), shape), dtype.numpy)
        else:
            values = _values(dtype, shape, random, seed, level)
        feeds[str(param.name)] = _wrapped(param.type, values)
    return feeds


def lookups(value: Value, reach: int = 3) -> Iterator[tuple[Op, int]]:
    """Each Gather in which an integer input is the index, with the number of rows of its table."""
    if value.dtype not in INTEGERS or not reach:
        return
    for op in value.users:
        if op.kind == "Gather" and op.operands[0] is not value and (shape := op.operands[0].shape):
            if isinstance(rows := shape[Gather(op).axis % len(shape)], int):
                yield op, rows
        elif op.kind in (*RESHAPES, "Cast") and op.operands[0] is value:
            yield from lookups(op.result, reach - 1)


def _is_counted(value: Value, is_sum: bool = False, reach: int = 5) -> bool:
    """Whether this is a mask whose sum one of the runtime's own operators uses as a length, unchecked."""
    if value.dtype not in INTEGERS or not reach:
        return False
    return any(
        is_sum
        if op.domain
        else any(_is_counted(result, is_sum or op.kind == "ReduceSum", reach - 1) for result in op.results)
        for op in value.users
    )


def tensor_type(param: Value) -> TensorType:
    type_ = innermost(param.type)
    if not isinstance(type_, TensorType) or not type_.dtype.numpy_name:
        raise NoInputs(f"no values can be generated for the type of input '{param.name}'")
    return type_


def _wrapped(type_: Type | None, array: Array) -> Any:
    if isinstance(type_, OptionalType):
        return _wrapped(type_.element, array)
    return [_wrapped(type_.element, array)] * 2 if isinstance(type_, SequenceType) else array


def _values(
    dtype: DType, shape: tuple[int, ...], random: np.random.Generator, seed: int, tameness: int
) -> Array:
    """By level, integers are 0..7, then 0..1, all 1 and all 0. Floats become small, then positive."""
    count = math.prod(shape)
    alternating = (np.arange(min(count, _FEW)) + seed) % 2 == 0
    data: Array
    if dtype == DType.STRING:
        data = random.choice(["a", "b", "c d"], count)
    elif dtype == DType.BOOL:
        data = alternating if count <= _FEW else random.random(count) < 0.5
    elif "int" in dtype.numpy_name:
        least = int(count <= _FEW)
        low, high = ((least, 7), (least, 1), (least, 1), (1, 1), (0, 0))[tameness]
        data = random.integers(low, high, count, endpoint=True)
    elif tameness > 2:
        data = random.uniform(0.25, 1, count)
    elif count <= _FEW:
        data = random.uniform(0.5, 1.5, count) * np.where(alternating, 1, -1)
    else:
        data = random.standard_normal(count, np.float32) * (0.1 if tameness == 2 else 1)
    return data.astype(dtype.numpy).reshape(shape)
