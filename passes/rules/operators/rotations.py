"""Recognizing the decomposed forms of rotary position embeddings."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.axes import either_order
from ....ir.ops.base.construction import static_size
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.operator import op_axis
from ....ir.ops.concat import Split
from ....ir.ops.kinds import RESHAPES, UNARY
from ....ir.ops.slice import Slice
from ....ir.ops.transpose import Transpose
from ....ir.types.value_types import static
from .formulas import scaled

_MAX_STEPS = 12


class Rotation(NamedTuple):
    """`value` is x with the pairs along its last axis rotated. `ops` counts the ops that compute it.

    The pairs of x may still have an axis of their own. The tables have one element for each pair, or one for
    each element of x if they are `doubled`.
    """

    value: Value
    x: Value
    cos: Value
    sin: Value
    interleaved: bool
    doubled: bool
    ops: int


def width(value: Value) -> int | None:
    """The last dimension, if it is static."""
    return static_size(value, -1)


def _works_along_last(op: Op, data: Value) -> bool:
    return data.rank is not None and op_axis(op) == data.rank - 1


def joined(op: Op | None) -> tuple[Value, Value] | None:
    """The two operands of a Concat along the last axis."""
    if op is None or op.kind != "Concat" or len(op.operands) != 2 or not _works_along_last(op, op.result):
        return None
    return op.operands[0], op.operands[1]


def part(value: Value) -> tuple[Value, range] | None:
    """The value that this one is cut from along the last axis, and the positions that it takes."""
    op = value.made_by("Slice", "Split")
    if op is None or not (total := width(op.operands[0])):
        return None
    whole = op.operands[0]
    if op.kind == "Split":
        found = Split(op).section_of(value) if _works_along_last(op, whole) else None
        return None if found is None else (whole, range(found[1], found[1] + found[2]))
    cut = Slice(op).windows or {}
    window = static(cut.get((whole.rank or 0) - 1)) if len(cut) == 1 else None
    if window is None:
        return None
    start, end, step = window
    return (whole, range(total)[start:end:step]) if step > 0 else None


def _paired(first: Value, second: Value, interleaved: bool) -> Value | None:
    """The x whose pairs have these two values as their first and second elements."""
    a, b = part(first), part(second)
    if a is None or b is None or a[0] is not b[0] or (total := width(a[0]) or 1) % 2:
        return None
    every = range(total)
    expected = (every[::2], every[1::2]) if interleaved else (every[: total // 2], every[total // 2 :])
    return a[0] if (a[1], b[1]) == expected else None


def _column(value: Value) -> tuple[Value, int] | None:
    """The tensor of shape [..., 2] that a value is a column of, and the index of that column."""
    if (op := value.made_by("Gather")) and (index := static(op.operands[1].elements())):
        found = (op.operands[0], index[0] % 2) if _works_along_last(op, op.operands[0]) else None
    else:
        cut = part(op.operands[0]) if (op := value.made_by(*RESHAPES)) else None
        found = (cut[0], cut[1][0]) if cut and len(cut[1]) == 1 else None
    return found if found and (known_shape(found[0])[:-1], width(found[0])) == (value.shape, 2) else None


def _unbound(first: Value, second: Value) -> Value | None:
    """The tensor of shape [..., 2] that has these two values as its columns."""
    found = _column(first)
    return found[0] if found and found[1] == 0 and _column(second) == (found[0], 1) else None


def _stacked(value: Value) -> tuple[Value, Value] | None:
    """The a and b of a value that interleaves their elements along the last axis."""
    flatten = value.made_by(*RESHAPES)
    columns = joined(flatten.operands[0].private_producer("Concat")) if flatten else None
    if columns is None or value.shape is None or not (total := width(value)):
        return None
    shape = (*value.shape[:-1], total // 2)
    found = [
        op.operands[0]
        for column in columns
        if column.shape == (*shape, 1) and (op := column.private_producer(*RESHAPES))
    ]
    return (found[0], found[1]) if [half.shape for half in found] == [shape, shape] else None


def _pairs(value: Value) -> tuple[Value, Value, bool] | None:
    """The first and second elements of the pairs that make up a value, and whether they alternate."""
    if halves := joined(value.producer):
        return *halves, False
    columns = _stacked(value)
    return None if columns is None else (*columns, True)


def _is_doubled(table: Value, interleaved: bool) -> bool:
    """Whether both elements of each pair along the last axis are provably equal."""
    total = width(table) or 0
    for _ in range(_MAX_STEPS):
        op = table.producer
        if width(table) != total:
            return False
        if table.tensor is not None:
            pairs = table.tensor.array().reshape((-1, total // 2, 2) if interleaved else (-1, 2, total // 2))
            return np.array_equal(*np.moveaxis(pairs, 2 if interleaved else 1, 0))
        if op is None:
            return False
        if _repeats(op, interleaved):
            return True
        if step := scaled(op):
            table = step[0]
        elif _keeps_rows(op):
            table = op.operands[0]
        else:
            return False
    return False


def _repeats(op: Op, interleaved: bool) -> bool:
    if not interleaved:
        return (halves := joined(op)) is not None and halves[0] is halves[1]
    repeat = op.operands[0].made_by("Expand", "Tile", "Concat") if op.kind in RESHAPES else None
    if repeat is None or width(repeat.result) != 2 or width(repeat.operands[0]) != 1:
        return False
    return repeat.kind != "Concat" or len(set(repeat.operands)) == 1


def _keeps_rows(op: Op) -> bool:
    """Whether an op that keeps the size of the last axis treats all positions along it alike."""
    if op.kind in UNARY or op.kind in RESHAPES or op.kind == "Expand":
        return True
    if op.kind == "Transpose":
        return (perm := Transpose(op).perm) is not None and perm[-1] == len(perm) - 1
    if op.kind == "Gather":
        return op_axis(op) is not None and not _works_along_last(op, op.operands[0])
    axes = Slice(op).axes if op.kind == "Slice" else None
    return axes is not None and (op.operands[0].rank or 0) - 1 not in axes


def _quarter_turn(value: Value) -> tuple[Value, bool] | None:
    """The x of a value that has (-b, a) for each pair (a, b) of x, and whether the pairs are interleaved."""
    pairs = _pairs(value) if value.sole_user else None
    negation = pairs[0].private_producer("Neg") if pairs else None
    if pairs is None or negation is None or (x := _paired(pairs[1], negation.operands[0], pairs[2])) is None:
        return None
    return x, pairs[2]


def _other_factor(value: Value, factor: Value) -> Value | None:
    op = value.private_producer("Mul")
    return next((b for a, b in either_order(op) if a is factor), None)


def _by_whole_tables(op: Op) -> Rotation | None:
    """x * cos + quarter_turn(x) * sin"""
    for straight, turned in either_order(op):
        times = turned.private_producer("Mul")
        for candidate, sin in either_order(times):
            turn = _quarter_turn(candidate)
            cos = _other_factor(straight, turn[0]) if turn else None
            if turn and cos and turn[0].shape == op.result.shape:
                return Rotation(op.result, turn[0], cos, sin, turn[1], True, 9 if turn[1] else 6)
    return None


def _by_half_tables(op: Op) -> Rotation | None:
    """(a * cos - b * sin, a * sin + b * cos) for the pairs (a, b), found from its Sub"""
    left, right = (operand.private_producer("Mul") for operand in op.operands)
    column = op.result.private_user(*RESHAPES)
    whole = (column or op).result.private_user("Concat")
    whole = whole.result.private_user(*RESHAPES) if whole and column else whole
    if left is None or right is None or whole is None:
        return None
    pairs = _pairs(whole.result)
    total = pairs[1].private_producer("Add") if pairs else None
    if pairs is None or total is None:
        return None
    for a, cos in either_order(left):
        for b, sin in either_order(right):
            x = _paired(a, b, pairs[2]) or (_unbound(a, b) if pairs[2] else None)
            if x and any(
                _other_factor(p, a) is sin and _other_factor(q, b) is cos for p, q in either_order(total)
            ):
                ops = 11 if pairs[2] else 8
                fits = a.shape == op.result.shape
                return Rotation(whole.result, x, cos, sin, pairs[2], False, ops) if fits else None
    return None


def rotation(op: Op) -> Rotation | None:
    """The rotation that an Add ends or a Sub is part of. Its tables do not broadcast x."""
    if op.kind not in ("Add", "Sub"):
        return None
    found = _by_whole_tables(op) if op.kind == "Add" else _by_half_tables(op)
    if found is None or found.value.kept:
        return None
    total = width(found.value) or 0
    fits = width(found.cos) == width(found.sin) == (total if found.doubled else total // 2)
    return found if fits else None


def has_one_angle_per_pair(found: Rotation) -> bool:
    return not found.doubled or all(_is_doubled(t, found.interleaved) for t in (found.cos, found.sin))
