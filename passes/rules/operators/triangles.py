"""Tensors that hold one number up to a diagonal and another above it, as causal masks do."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ....ir.analysis.ramps import broadcast_ramp, summed
from ....ir.dims.expressions import MAX_SIZE, Dim, bounds
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.constants import uniform
from ....ir.ops.base.facts import known_shape
from ....ir.ops.kinds import RESHAPES
from ....ir.ops.pad import Trilu
from ....ir.types.dtypes import NATIVE, Array, DType

_DEPTH = 16
# Larger constants are not read.
_MAX_ELEMENTS = 1 << 24
_ORDERINGS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Not": np.logical_not,
    "Equal": np.equal,
    "Where": np.where,
}


class Triangle(NamedTuple):
    """x[..., i, j] is levels[0] where j <= i + diagonal, and levels[1] elsewhere.

    A tensor that is filled with one number has no diagonal.
    """

    diagonal: Dim | None
    levels: Array


def triangle(value: Value) -> Triangle | None:
    with np.errstate(all="ignore"):
        return _Search().of(value, _DEPTH)


class _Search:
    def __init__(self) -> None:
        self._seen: dict[Value, Triangle | None] = {}

    def of(self, value: Value, depth: int) -> Triangle | None:
        if value not in self._seen:
            self._seen[value] = self._find(value, depth) if value.dtype in NATIVE else None
        return self._seen[value]

    def _find(self, value: Value, depth: int) -> Triangle | None:
        if (fill := uniform(value)) is not None:
            return Triangle(None, np.stack([fill, fill]))
        if value.tensor is not None:
            return _of_array(value.tensor.array()) if 0 < value.tensor.size <= _MAX_ELEMENTS else None
        op = value.producer
        if op is None or not depth or (value.rank or 0) < 2:
            return None
        if op.kind in _ORDERINGS:
            return _ordering(op)
        if op.kind in _FUNCTIONS:
            return _combined(_FUNCTIONS[op.kind], [self._operand(op, x, depth) for x in op.operands])
        if op.kind not in (*RESHAPES, "Expand", "Cast", "Trilu"):
            return None
        found = self._operand(op, op.operands[0], depth)
        if op.kind == "Trilu":
            return _combined(lambda kept, x: np.where(kept, x, np.zeros_like(x)), [_kept_part(op), found])
        if found is None or op.kind != "Cast":
            return found
        is_defined = found.levels.dtype == bool or value.dtype in (DType.BOOL, DType.FLOAT, DType.FLOAT16)
        return Triangle(found.diagonal, found.levels.astype(value.dtype.numpy)) if is_defined else None

    def _operand(self, op: Op, operand: Value, depth: int) -> Triangle | None:
        """A diagonal is lost if the op stretches or regroups the last two axes."""
        found = self.of(operand, depth - 1)
        is_aligned = (operand.shape or ())[-2:] == (op.result.shape or ())[-2:]
        return found if found and (found.diagonal is None or is_aligned) else None


def _combined(function: Callable[..., Array], operands: list[Triangle | None]) -> Triangle | None:
    found = [operand for operand in operands if operand is not None]
    diagonals = {operand.diagonal for operand in found} - {None}
    if len(found) < len(operands) or len(diagonals) > 1:
        return None
    levels = function(*(operand.levels for operand in found))
    return Triangle(diagonals.pop() if diagonals and levels[0] != levels[1] else None, levels)


def _of_array(array: Array) -> Triangle | None:
    if array.ndim < 2:
        return None
    rows, columns = array.shape[-2:]
    first = array[(0,) * (array.ndim - 1)]
    diagonal = int((first == first[0]).sum()) - 1
    expected = np.where(np.tri(rows, columns, diagonal, bool), first[0], first[-1])
    return Triangle(diagonal, first[[0, -1]]) if (array == expected).all() else None


def _kept_part(op: Op) -> Triangle | None:
    """Where a Trilu keeps its operand."""
    shift = (0,) if op.operand(1) is ABSENT else op.operands[1].elements()
    if not shift:
        return None
    is_upper = Trilu(op).is_upper
    return Triangle(shift[0] - int(is_upper), np.array([not is_upper, is_upper]))


def _ordering(op: Op) -> Triangle | None:
    """A comparison of column numbers with row numbers."""
    shape = known_shape(op.result)
    a, b = (broadcast_ramp(operand, shape) for operand in op.operands)
    if a is None or b is None or any(abs(end) > MAX_SIZE**2 for x in (a, b) for end in bounds(x.offset)):
        return None
    if op.kind.startswith("Greater"):
        a, b = b, a
    # The comparison holds where `gap + strides . position <= 0`.
    gap, strides = summed([a, b.times(-1)])
    gap += int(not op.kind.endswith("Equal"))
    leading = (0,) * (len(shape) - 2)
    if strides == (*leading, -1, 1):
        return Triangle(-gap, np.array([True, False]))
    return Triangle(gap - 1, np.array([False, True])) if strides == (*leading, 1, -1) else None
