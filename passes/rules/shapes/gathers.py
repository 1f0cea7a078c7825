"""Merging parts of one tensor that are extracted separately and then concatenated."""

from __future__ import annotations

import math

import numpy as np

from ....ir.core import Op, Value
from ....ir.types import static
from ...ops.axes import normal_axes, sections
from ...ops.slice import Slice
from ...rewrite.rewriter import Rewriter
from ...rule import off_by_default, rule

# Gather copies one index at a time. It is as fast as Slice once each index selects this many elements.
_BLOCK = 8
_MAX_PARTS = 256


@rule("Concat", exact=True, since=4)
def concat_of_gathers(op: Op, build: Rewriter) -> Value | None:
    """Concat(Gather(x, i), Gather(x, j)) -> Gather(x, Concat(i, j)), along an axis of the indices."""
    gathers = [gather for operand in op.operands if (gather := operand.private_producer("Gather"))]
    if len(gathers) != len(op.operands) or len(gathers) < 2:
        return None
    x, first = gathers[0].operands
    axes, joined = (
        normal_axes([gathers[0].attr("axis", 0)], x.rank),
        normal_axes([op.attr("axis")], op.result.rank),
    )
    if axes is None or joined is None or not 0 <= joined[0] - axes[0] < (first.rank or 0):
        return None
    for gather in gathers:
        if gather.operands[0] is not x or gather.operands[1].dtype != first.dtype:
            return None
        if normal_axes([gather.attr("axis", 0)], x.rank) != axes:
            return None
    indices = build.op("Concat", *(gather.operands[1] for gather in gathers), axis=joined[0] - axes[0])
    return build.op("Gather", x, indices, axis=axes[0])


def _run_of(op: Op, part: Value) -> tuple[int, ...] | None:
    """The axis, start and length of a Slice, or of one part of a Split."""
    if op.kind == "Slice":
        return static(Slice.of(op).run)
    found = sections(op, op.results, op.operands[0]) if len(op.results) <= _MAX_PARTS else None
    index = op.results.index(part) if found else 0
    return found and (found[0], sum(found[1][:index]), found[1][index])


def _windows_as_gather(op: Op, build: Rewriter, *, is_fine: bool) -> Value | None:
    axes, windows, starts = normal_axes([op.attr("axis")], op.result.rank), set[tuple[Value, int]](), []
    for operand in op.operands:
        stack = operand.private_producer("Unsqueeze")
        if stack is None or axes is None or normal_axes(stack.ints("axes"), operand.rank) != axes:
            return None
        window = stack.operands[0].private_producer("Slice", "Split")
        run = None if window is None else _run_of(window, stack.operands[0])
        if window is None or run is None or run[:1] != axes or not run[2]:
            return None
        windows.add((window.operands[0], run[2]))
        starts.append(run[1])
    if len(windows) != 1 or axes is None:
        return None
    ((x, length),) = windows
    block = static((x.shape or ())[axes[0] + 1 :])
    if (block is None or math.prod(block) < _BLOCK) != is_fine:
        return None
    if not build.affords(8 * len(starts) * length, [op]):
        return None
    return build.op("Gather", x, build.constant(np.add.outer(starts, np.arange(length))), axis=axes[0])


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
