"""Simplifying Loop and Scan."""

from __future__ import annotations

import numpy as np

from ....ir.analysis.effects import is_deterministic
from ....ir.graph.captures import reads
from ....ir.graph.control import Iteration, runs_once, scan_length, seals, state_offsets, trip_count
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.axes import broadcasts_into
from ....ir.ops.base.operator import has_trait
from ....ir.ops.base.traits import Trait
from ....ir.ops.kinds import BROADCASTING, MEASURING, UNARY
from ....ir.ops.transpose import Transpose
from ....ir.types.dtypes import FLOATS, NATIVE, DType
from ....ir.types.value_types import TensorType, declared_shape, static
from ...rewrite.portability import is_exotic
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .branches import must_fail, splice


@rule("Loop", "Scan", exact=True)
def constant_state(op: Op, build: Rewriter) -> bool:
    """Replaces loop state that no iteration changes with its initial value, which the body then captures."""
    if (loop := Iteration.of(op)) is None:
        return False
    states, end, changed = loop.states, loop.body.terminator, []
    _, skipped = state_offsets(op)
    pending = list(range(len(states)))
    while pending:
        position = pending.pop()
        initial, param, _, result = states[position]
        unchanged = end.operands[position + skipped] in (param, initial)
        if unchanged and (param.uses or result.uses) and isinstance(param.type, TensorType):
            # Another state that this one feeds may now be unchanged too.
            fed = (index - skipped for user, index in param.uses if user is end)
            pending += [other for other in fed if 0 <= other < len(states)]
            build.replace(param, initial)
            build.replace(result, initial)
            changed.append(result)
    build.release(changed)
    return bool(changed)


def _cannot_fail(op: Op) -> bool:
    """Whether the op succeeds on any operand values, and produces nothing larger than its operands."""
    if op.kind in UNARY:
        return op.operands[0].dtype in NATIVE
    if op.kind == "Transpose":
        return Transpose(op).perm is not None and op.operands[0].rank is not None
    if op.kind in BROADCASTING and (op.result.dtype in FLOATS or not has_trait(op, Trait.DIVIDES)):
        shapes = [operand.shape for operand in op.operands]
        return any(all(broadcasts_into(shape, largest) for shape in shapes) for largest in shapes)
    return op.kind in MEASURING


@rule("Loop", "Scan", exact=True)
def hoist_invariants(op: Op, build: Rewriter) -> bool:
    """Hoists a loop-invariant op out of its loop, if the loop runs at least once or the op cannot fail."""
    if (loop := Iteration.of(op)) is None:
        return False
    body, runs, moved = loop.body, runs_once(op), False
    returned = set(body.outputs)
    for inner in body.ops:
        values = reads(inner)
        if any(value.region is body and not value.is_constant for value in values):
            continue
        if any(result.kept for result in inner.results):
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


@rule("Loop", exact=True)
def no_trips(op: Op, build: Rewriter) -> list[Value] | None:
    """Replaces a Loop that never runs, or cannot run, with its initial state.

    Its scan outputs become empty tensors, which requires their shape to be declared.
    """
    loop = Iteration.of(op)
    if loop is None or not (trip_count(op) == 0 or must_fail(loop.body, build)):
        return None
    if not _keeps_kinds(loop, build):
        return None
    ports, rows = loop.body.ports, []
    for port, (_, output, _) in zip(ports[len(ports) - len(loop.stacked) :], loop.stacked, strict=True):
        shape = static(declared_shape(port.declared))
        if shape is None or shape != output.shape or output.dtype not in NATIVE:
            return None
        rows.append(np.empty((0, *shape), output.dtype.numpy))
    return [*(state.initial for state in loop.states), *map(build.constant, rows)]


def _keeps_kinds(loop: Iteration, build: Rewriter) -> bool:
    """Loop state may be a plain value on entry and an optional in the body."""
    return all(
        len({type(value.type) for value in state}) == 1 and build.can_forward(state.result)
        for state in loop.states
    )


def _first_trip(op: Op, loop: Iteration, build: Rewriter) -> list[Value] | None:
    """The arguments of the body, if it runs exactly once."""
    initial = [state.initial for state in loop.states]
    if op.kind == "Loop":
        shapes = [static(declared_shape(param.declared)) for param in loop.body.params[:2]]
        if trip_count(op) != 1 or any(shape not in ((), (1,)) for shape in shapes):
            return None
        counter, going = np.zeros(shapes[0] or (), np.int64), np.ones(shapes[1] or (), bool)
        return [build.constant(counter, DType.INT64), build.constant(going), *initial]
    if scan_length(op) != 1 or seals(loop.body):
        return None
    return [*initial, *(build.op("Squeeze", rows.whole, axes=[rows.axis]) for rows in loop.scanned)]


@rule("Loop", "Scan", exact=True)
def single_trip(op: Op, build: Rewriter) -> list[Value] | None:
    """Replaces a Loop or Scan that runs exactly once with its body."""
    loop = Iteration.of(op)
    if loop is None or not _keeps_kinds(loop, build):
        return None
    if any(is_exotic(value.dtype) for value in [*op.operands, *op.results]):
        return None
    if (arguments := _first_trip(op, loop, build)) is None:
        return None
    for param, argument in zip(loop.body.params, arguments, strict=True):
        build.replace(param, argument)
    # The body may return a parameter, so its outputs are read only now.
    outputs, count = splice(loop.body, op, build)[state_offsets(op)[1] :], len(loop.states)
    stacks = zip(outputs[count:], loop.stacked, strict=True)
    return [*outputs[:count], *(build.op("Unsqueeze", row, axes=[rows.axis]) for row, rows in stacks)]
