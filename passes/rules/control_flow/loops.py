"""Simplifying Loop and Scan."""

from __future__ import annotations

import numpy as np

from ....ir.analysis.capture import reads
from ....ir.analysis.dataflow import loop_states
from ....ir.core import Op, Value
from ....ir.dtypes import FLOATS, NATIVE, DType
from ....ir.types import TensorType, static
from ...inference.control import runs_once, trip_count
from ...ops.axes import broadcasts_into, permutation
from ...ops.effects import is_deterministic
from ...ops.portability import is_exotic
from ...ops.traits import BROADCASTING, UNARY
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .branches import must_fail, splice


@rule("Loop", "Scan", exact=True)
def constant_state(op: Op, build: Rewriter) -> bool:
    """State that each trip passes on unchanged -> its initial value, captured."""
    states, changed = loop_states(op) or [], []
    pending = list(range(len(states)))
    while pending:
        position = pending.pop()
        initial, param, _, result = states[position]
        end, skipped = op.regions[0].terminator, op.kind == "Loop"
        unchanged = end.operands[position + skipped] in (param, initial)
        if unchanged and (param.uses or result.uses) and isinstance(param.type, TensorType):
            # A state that this one is passed on to may now be unchanged too.
            pending += [
                i - skipped for user, i in param.uses if user is end and 0 <= i - skipped < len(states)
            ]
            build.replace(param, initial)
            build.replace(result, initial)
            changed.append(result)
    build.release(changed)
    return bool(changed)


def _cannot_fail(op: Op) -> bool:
    """Whether the op runs on whatever its operands hold, and makes nothing larger than they are."""
    if op.kind in UNARY:
        return op.operands[0].dtype in NATIVE
    if op.kind == "Transpose":
        return len(permutation(op) or ()) == op.operands[0].rank
    if op.kind in BROADCASTING and (op.result.dtype in FLOATS or op.kind not in ("Div", "Mod", "Pow")):
        shapes = [operand.shape for operand in op.operands]
        return any(all(broadcasts_into(shape, largest) for shape in shapes) for largest in shapes)
    return op.kind in ("Shape", "Size")


@rule("Loop", "Scan", exact=True)
def hoist_invariants(op: Op, build: Rewriter) -> bool:
    """An op that reads nothing of its loop moves in front of it, if the loop runs or the op cannot fail."""
    if loop_states(op) is None:
        return False
    body, runs, moved = op.regions[0], runs_once(op), False
    returned = set(body.outputs)
    for inner in body.ops:
        values = reads(inner)
        if any(value.region is body and not value.is_constant for value in values):
            continue
        # A result that the body returns would need an Identity in its place.
        if returned.isdisjoint(inner.results) and is_deterministic(inner) and (runs or _cannot_fail(inner)):
            for value in values:
                if value.region is body:
                    build.pool.share(value)
            inner.move_before(op)
            build.revisit(inner)
            moved = True
    return moved


def _declared_shape(value: Value) -> tuple[int, ...] | None:
    type_ = value.declared.type if value.declared else None
    return static(type_.shape) if isinstance(type_, TensorType) else None


@rule("Loop", exact=True)
def no_trips(op: Op, build: Rewriter) -> list[Value] | None:
    """A Loop that never runs, or cannot -> its initial state, and no rows where their shape is declared."""
    states = loop_states(op)
    if states is None or not (trip_count(op) == 0 or must_fail(op.regions[0], build)):
        return None
    if not _keeps_kinds(op, build):
        return None
    body, rows = op.regions[0], []
    for port, output in list(zip(body.ports, body.outputs, strict=True))[1 + len(states) :]:
        declared = port.declared.type if port.declared else None
        shape = static(declared.shape) if isinstance(declared, TensorType) else None
        if shape is None or shape != output.shape or output.dtype not in NATIVE:
            return None
        rows.append(np.empty((0, *shape), output.dtype.numpy))
    return [*(initial for initial, _, _, _ in states), *map(build.constant, rows)]


def _keeps_kinds(op: Op, build: Rewriter) -> bool:
    """State may enter plain and be optional in the body."""
    states = loop_states(op) or []
    return all(
        len({type(value.type) for value in state}) == 1 and build.can_forward(state[3]) for state in states
    )


def _first_trip(op: Op, count: int, build: Rewriter) -> list[Value] | None:
    """The body's arguments, where it runs exactly once."""
    params = op.regions[0].params
    if op.kind == "Loop":
        shapes = [_declared_shape(param) for param in params[:2]]
        if trip_count(op) != 1 or any(shape not in ((), (1,)) for shape in shapes):
            return None
        counter, going = np.zeros(shapes[0] or (), np.int64), np.ones(shapes[1] or (), bool)
        return [build.constant(counter, DType.INT64), build.constant(going), *op.operands[2:]]
    scanned = op.operands[count:]
    axes = op.attr("scan_input_axes") or (0,) * len(scanned)
    if not runs_once(op) or len(axes) != len(scanned) or (scanned[0].shape or ())[axes[0]] != 1:
        return None
    rows = [build.op("Squeeze", value, axes=[axis]) for value, axis in zip(scanned, axes, strict=True)]
    return [*op.operands[:count], *rows]


@rule("Loop", "Scan", exact=True)
def single_trip(op: Op, build: Rewriter) -> list[Value] | None:
    """A Loop or Scan that runs exactly once -> its body."""
    states = loop_states(op)
    if states is None or not _keeps_kinds(op, build):
        return None
    body, count = op.regions[0], len(states)
    if any(is_exotic(value.dtype) for value in [*op.operands, *op.results]):
        return None
    axes = op.attr("scan_output_axes") or (0,) * (len(op.results) - count)
    arguments = _first_trip(op, count, build) if len(axes) == len(op.results) - count else None
    if arguments is None:
        return None
    for param, argument in zip(body.params, arguments, strict=True):
        build.replace(param, argument)
    outputs = splice(body, op, build)[op.kind == "Loop" :]
    rows = (build.op("Unsqueeze", row, axes=[axis]) for row, axis in zip(outputs[count:], axes, strict=True))
    return [*outputs[:count], *rows]
