"""Merging parts of one tensor that are extracted separately and then concatenated."""

from __future__ import annotations

import math

import numpy as np

from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.operator import op_axis
from ....ir.ops.concat import Split
from ....ir.ops.reshape import Unsqueeze
from ....ir.ops.slice import Slice
from ....ir.types.value_types import static, with_axis
from ...rewrite.rewriter import Rewriter
from ...rule import off_by_default, rule

# Gather copies one index at a time. It is as fast as Slice once each index selects this many elements.
_BLOCK = 8
_MAX_PARTS = 256


@rule("Concat", exact=True, since=4)
def concat_of_gathers(op: Op, build: Rewriter) -> Value | None:
    """Concat(Gather(x, i), Gather(x, j)) -> Gather(x, Concat(i, j)), along an axis of the indices."""
    gathers = [gather for operand in op.operands if (gather := operand.private_producer("Gather"))]
    if len(gathers) != len(op.operands):
        return None
    x, first = gathers[0].operands
    axis, joined = op_axis(gathers[0]), op_axis(op)
    if axis is None or joined is None or not 0 <= joined - axis < (first.rank or 0):
        return None
    for gather in gathers:
        if gather.operands[0] is not x or gather.operands[1].dtype != first.dtype or op_axis(gather) != axis:
            return None
    # onnxruntime leaves room unwritten for an empty part that does not fit, and those would be indices.
    shapes = [gather.operands[1].shape for gather in gathers]
    if len({shape and with_axis(shape, joined - axis) for shape in shapes}) > 1:
        return None
    indices = build.op("Concat", *(gather.operands[1] for gather in gathers), axis=joined - axis)
    return build.op("Gather", x, indices, axis=axis)


def _run_of(op: Op, part: Value) -> tuple[int, ...] | None:
    """The axis, start and length of a Slice, or of one part of a Split."""
    if op.kind == "Slice":
        return static(Slice(op).run)
    return Split(op).section_of(part) if len(op.results) <= _MAX_PARTS else None


def _windows_as_gather(op: Op, build: Rewriter, *, is_fine: bool) -> Value | None:
    if (axis := op_axis(op)) is None:
        return None
    windows, starts = set[tuple[Value, int]](), []
    for operand in op.operands:
        stack = operand.private_producer("Unsqueeze")
        if stack is None or Unsqueeze(stack).axes != (axis,):
            return None
        window = stack.operands[0].private_producer("Slice", "Split")
        run = None if window is None else _run_of(window, stack.operands[0])
        if window is None or run is None or run[0] != axis or not run[2]:
            return None
        windows.add((window.operands[0], run[2]))
        starts.append(run[1])
    if len(windows) != 1:
        return None
    ((x, length),) = windows
    block = static(known_shape(x)[axis + 1 :])
    if (block is None or math.prod(block) < _BLOCK) != is_fine:
        return None
    if not build.affords(8 * len(starts) * length, [op]):
        return None
    return build.op("Gather", x, build.constant(np.add.outer(starts, np.arange(length))), axis=axis)


@rule("Concat", exact=True, since=4)
def stacked_windows(op: Op, build: Rewriter) -> Value | None:
    """Replaces windows that are sliced from one axis and then stacked with one Gather.

    Each index must select a block of at least 8 elements.
    """
    return _windows_as_gather(op, build, is_fine=False)


@off_by_default("a Gather of single elements is several times slower in onnxruntime than the Slices")
@rule("Concat", exact=True, since=4)
def stacked_fine_windows(op: Op, build: Rewriter) -> Value | None:
    """Like `stacked_windows`, but where each index selects fewer than 8 elements, as on the last axis."""
    return _windows_as_gather(op, build, is_fine=True)
