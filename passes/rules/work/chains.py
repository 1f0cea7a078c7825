"""Merging two consecutive linear layers into one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ....ir.dims.expressions import at_least
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value, store
from ....ir.ops.base.construction import rebuild
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.history import NUMPY_BROADCASTING
from ....ir.ops.base.operator import axis_map
from ....ir.ops.kinds import RESHAPES
from ....ir.types.value_types import TensorType, with_axis
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .linear_maps import (
    LINEAR_KINDS,
    LinearMap,
    addend_of,
    affine_of,
    build_layer,
    layer_of,
    needs_its_nans,
    private_op,
)

_LAYOUTS = (*RESHAPES, "Transpose")
_MAX_BETWEEN = 8


class _Move(NamedTuple):
    """A layout op, with the axes of its operand and of its result that hold the channels."""

    op: Op
    before: int
    after: int


def _moves(ops: Sequence[Op], axis: int, channels: int) -> list[_Move] | None:
    """The path of the channel axis through the ops, if each keeps it as one whole axis."""
    moves = []
    for op in ops:
        if (found := axis_map(op)) is None:
            return None
        label = (found.operands[0] or ())[axis]
        if label in found.mixed:
            return None
        moves.append(_Move(op, axis, found.results[0].index(label)))
        axis = moves[-1].after
        if found.layout.shape[axis] != channels:
            return None
    return moves


def _moved(build: Rewriter, move: _Move, x: Value, channels: int) -> Value | None:
    """The layout op on a tensor with this many channels."""
    op, before, after = move
    source = with_axis(known_shape(op.operands[0]), before, channels)
    shape = with_axis(known_shape(op.result), after, channels)
    found, target = axis_map(op), op.operand(1).elements()
    if shape == op.result.shape:
        (result,) = rebuild(build, op, [x, *op.operands[1:]])
    elif found is not None and (plan := found.plan(found.resized(source, shape))):
        (result,) = plan(build, [x, *op.operands[1:]])
    else:
        assert op.kind == "Reshape" and target is not None, "the other moves always have a plan"
        # A 0 where the channels were would copy their new number.
        vacated = target[before : before + 1]
        if before != after and not all(size == -1 or at_least(size, 1) for size in vacated):
            return None
        sizes = op.operands[1]
        if target[after] != -1:
            front = build.op("Slice", sizes, starts=[0], ends=[after], axes=[0])
            back = build.op("Slice", sizes, starts=[after + 1], ends=[len(target)], axes=[0])
            sizes = build.op("Concat", front, build.constant([channels], sizes.dtype), back, axis=0)
        (result,) = rebuild(build, op, [x, sizes])
    if result is not x:
        store(result, "type", TensorType(x.dtype, shape))
    return result


def _all_moved(build: Rewriter, moves: Sequence[_Move], x: Value | None, channels: int) -> Value | None:
    for move in moves:
        x = x and _moved(build, move, x, channels)
    return x


def _behind(x: Value) -> tuple[Op, list[Op]] | None:
    """The layer that produces x, and the scales, shifts and layout ops in between."""
    between: list[Op] = []
    while (op := private_op(x)) is not None and len(between) <= _MAX_BETWEEN:
        if op.kind in LINEAR_KINDS:
            return (op, between[::-1]) if addend_of(op) is ABSENT else None
        between.append(op)
        if op.kind in _LAYOUTS:
            x = op.operands[0]
        elif (found := affine_of(op)) is not None:
            x = found[0]
        else:
            break
    return None


def _with_affine_maps(made: LinearMap, ops: Sequence[Op]) -> tuple[LinearMap, Sequence[Op]]:
    """The map with the scales and shifts that directly follow it, and the ops that are left."""
    while ops and (found := affine_of(ops[0])) and (more := made.mapped(found[1], ops[0].result.rank)):
        made, ops = more, ops[1:]
    return made, ops


@rule(*LINEAR_KINDS, since=NUMPY_BROADCASTING)
def layer_chain(op: Op, build: Rewriter) -> Value | None:
    """(x @ a + b) @ w -> x @ (a @ w) + b @ w.

    The same holds for Gemm, and for two Convs if one of them is 1x1. Transposes and reshapes that keep the
    channel axis intact may lie between the layers.
    """
    if (found := _behind(op.operands[0])) is None:
        return None
    (start, between), x = found, found[0].operands[0]
    first, second = layer_of(start), layer_of(op)
    if first is None or second is None:
        return None
    rank, last_rank = len(known_shape(start.result)), len(known_shape(op.operands[0]))
    first, layouts = _with_affine_maps(first, between)
    if any(layout.kind not in _LAYOUTS for layout in layouts):
        return None
    moves = _moves(layouts, first.axis % rank, first.kernel.outputs)
    if moves is None or (moves[-1].after if moves else first.axis % rank) != second.axis % last_rank:
        return None
    if moves and not first.window.is_pointwise and not second.window.is_pointwise:
        return None
    made = first.then(second, limit=first.kernel.size + second.kernel.size)
    if made is None or needs_its_nans(op, build):
        return None
    # The layer with a window stays in its place. Otherwise the layout ops get the narrower tensor.
    going, inputs, outputs = [start, *between, op], made.kernel.inputs, made.kernel.outputs
    if not second.window.is_pointwise or (first.window.is_pointwise and inputs <= outputs):
        window = second.window if first.window.is_pointwise else made.window
        moved = _all_moved(build, moves, x, inputs)
        result = moved and build_layer(build, made._replace(window=window, layer=op), moved, going)
    else:
        result = _all_moved(build, moves, build_layer(build, made, x, going), outputs)
    addend = addend_of(op)
    return result if result is None or addend is ABSENT else build.op("Add", result, addend)
