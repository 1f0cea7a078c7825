"""Ways in which an operand may not fit the result, for the `faults` of operators."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

from ...dims.expressions import Dim, differ
from ...graph.op import Op
from ...types.value_types import Shape
from .history import NUMPY_BROADCASTING

Faults: TypeAlias = Iterator[str]


def shapes_differ(a: Shape, b: Shape) -> bool:
    return len(a) != len(b) or any(map(differ, a, b))


def channel_faults(op: Op, *positions: int) -> Faults:
    """For operands that need one element for each channel of the result."""
    shape = op.result.shape
    for operand in map(op.operand, positions):
        if shape is not None and operand.shape is not None and shapes_differ(operand.shape, shape[1:2]):
            yield f"{operand.label} has the shape {list(operand.shape)} and needs {list(shape[1:2])}"


def broadcast_faults(op: Op, *positions: int) -> Faults:
    """For operands that are broadcast to the result."""
    shape = op.result.shape
    if shape is None or op.version < NUMPY_BROADCASTING:
        return
    for operand in map(op.operand, positions):
        if operand.shape is not None and not _may_broadcast(operand.shape, shape):
            yield f"{operand.label} has the shape {list(operand.shape)}, which does not fit {list(shape)}"


def axis_faults(op: Op, axes: Sequence[Dim] | None) -> Faults:
    """For axes of the result, if they are known."""
    rank = op.result.rank
    for axis in axes or ():
        if rank is not None and isinstance(axis, int) and not -rank <= axis < rank:
            yield f"axis {axis} is out of range for rank {rank}"


def _may_broadcast(a: Shape, b: Shape) -> bool:
    pairs = zip(reversed(a), reversed(b), strict=False)
    return not any(differ(left, right) and differ(left, 1) and differ(right, 1) for left, right in pairs)
