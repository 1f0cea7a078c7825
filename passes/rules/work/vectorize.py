"""Replacing a loop of independent iterations with its body, applied along a new leading axis."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ....ir.analysis.effects import is_deterministic
from ....ir.dims.expressions import Dim, total
from ....ir.dims.proofs import at_most
from ....ir.graph.control import Iteration, Rows, runs_once, scan_directions, trip_count
from ....ir.graph.op import Op
from ....ir.graph.raw_builder import RawBuilder
from ....ir.graph.region import Region
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axes import normal_axes
from ....ir.ops.base.axis_map import ADDED, AxisMap, Rebuild
from ....ir.ops.base.construction import reversed_along, transposed
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.history import SLICE_OPERANDS_SINCE
from ....ir.ops.base.operator import axis_map, op_axis
from ....ir.ops.base.reshape_plan import reshape_plan
from ....ir.ops.kinds import LAYERS
from ....ir.types.value_types import declared_shape, static
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .pointwise import varies

# No new tensor may exceed this many bytes plus this many times what the loop reads and writes.
FREE_BYTES, GROWTH = 16 << 20, 32


def _picked_rows(body: Region, trips: Dim) -> list[Rows]:
    """Each Gather(x, counter) of a Loop that visits all of an axis of an outer x."""
    counter, found = body.params[0], []
    if counter.shape != ():
        return []
    for user in counter.users:
        if user.kind != "Gather" or user.region is not body:
            continue
        whole, axis = user.operands[0], op_axis(user)
        if axis is not None and _is_outer(whole, body) and known_shape(whole)[axis] == trips:
            found.append(Rows(whole, user.result, axis))
    return found


def _is_outer(value: Value, body: Region) -> bool:
    return value is ABSENT or value.region is not body or value.tensor is not None


def _needed(loop: Iteration, rows: Collection[Value]) -> list[Op]:
    """The ops between the rows that an iteration reads and those that it writes, in order."""
    wanted, found = {output.row for output in loop.stacked}, []
    for op in reversed(loop.body.ops):
        if any(result in wanted and result not in rows and result.tensor is None for result in op.results):
            found.append(op)
            wanted.update(op.operands)
    return found[::-1]


def _with_axis(found: AxisMap, varying: Sequence[int], trips: Dim) -> Rebuild | None:
    """The op on operands that have an extra axis for the iterations."""
    layout = found.extended(varying, trips)
    rebuild = layout and found.plan(layout)
    if layout is None or rebuild is None:
        return None

    def aligned(build: RawBuilder, operands: Sequence[Value]) -> list[Value]:
        values = list(operands)
        for index in varying:
            own = (ADDED, *(found.operands[index] or ()))
            if axes := [at for at, label in enumerate(layout.operands[index] or ()) if label not in own]:
                values[index] = build.op("Unsqueeze", values[index], axes=axes)
        return rebuild(build, values)

    return aligned


def _in_batch(found: AxisMap, varying: Sequence[int], trips: Dim) -> Rebuild | None:
    """An op of fixed rank, such as Conv or Gemm, with the iterations merged into its batch axis."""
    op, source, shape = found.op, found.layout.source, found.layout.shape
    batch = (found.operands[0] or ())[:1]
    if list(varying) != [0] or found.mixed.issuperset(batch) or len(op.results) != 1:
        return None
    if found.results[0][:1] != batch or source[0] != shape[0]:
        return None
    for index, labels in enumerate(found.operands[1:], 1):
        if labels and batch[0] in labels and (not found.is_broadcast(index) or varies(found, index, [0])):
            return None
    merged, result = (trips * source[0], *source[1:]), (trips * shape[0], *shape[1:])
    merge = reshape_plan((trips, *source), merged, op.version)
    split = reshape_plan(result, (trips, *shape), op.version)
    rebuild = found.plan(found.resized(merged, result))
    if merge is None or split is None or rebuild is None:
        return None
    return lambda build, values: [split(build, rebuild(build, [merge(build, values[0]), *values[1:]])[0])]


def _plans(ops: Sequence[Op], loop: Iteration, rows: Collection[Value], trips: Dim) -> list[Rebuild] | None:
    """How to run each op for all iterations. It must read a row, and neither the state nor the counter."""
    known, plans = set(rows), []
    for op in ops:
        varying = [index for index, operand in enumerate(op.operands) if not _is_outer(operand, loop.body)]
        if not varying or any(op.operands[index] not in known for index in varying):
            return None
        if not is_deterministic(op) or (found := axis_map(op)) is None:
            return None
        plan = _with_axis(found, varying, trips) or _in_batch(found, varying, trips)
        if plan is None:
            return None
        plans.append(plan)
        known.update(op.results)
    return (
        plans if all(output.row in known and output.row.tensor is None for output in loop.stacked) else None
    )


def _agrees_without_trips(loop: Iteration, ops: Sequence[Op]) -> bool:
    """Whether a Loop that has no iterations gives what its ops give on empty tensors.

    Its results then take their shapes from the declarations. Fixed shapes keep the ops from failing, except
    that onnxruntime cannot broadcast the first factor of a product to an empty batch.
    """
    for port, output in zip(loop.body.ports[-len(loop.stacked) :], loop.stacked, strict=True):
        shape = static(declared_shape(port.declared))
        if shape is None or shape != output.row.shape:
            return False
    if any(op.kind in LAYERS and _is_outer(op.operands[0], loop.body) for op in ops):
        return False
    return all(static(value.shape) is not None for op in ops for value in op.operands if value is not ABSENT)


def _fits_memory(loop: Iteration, scanned: Sequence[Rows], ops: Sequence[Op], trips: Dim) -> bool:
    read = dict.fromkeys(source.whole for source in scanned)
    read |= dict.fromkeys(v for op in ops for v in op.operands if _is_outer(v, loop.body))
    written = (trips * (output.row.nbytes or 0) for output in loop.stacked)
    limit = FREE_BYTES + GROWTH * total([*(value.nbytes or 0 for value in read), *written])
    sizes = (result.nbytes for op in ops for result in op.results if result.name != "")
    return all(size is not None and at_most(trips * size, limit) for size in sizes)


def _directions(op: Op, reads: int, writes: int) -> tuple[list[bool], list[bool]] | None:
    """The inputs and outputs to reverse, if the iterations are ordered as in the first output."""
    inputs, outputs = scan_directions(op, "input", reads), scan_directions(op, "output", writes)
    if (len(inputs), len(outputs)) != (reads, writes) or not {*inputs, *outputs} <= {0, 1}:
        return None
    if op.version < SLICE_OPERANDS_SINCE and len({*inputs, *outputs}) > 1:
        return None
    return [direction != outputs[0] for direction in inputs], [
        direction != outputs[0] for direction in outputs
    ]


def _moved(x: Value, rank: int, source: int, target: int, build: Rewriter) -> Value:
    """x with one axis moved to another position."""
    perm = list(range(rank))
    perm.insert(target % rank, perm.pop(source))
    return transposed(build, x, perm)


def _has_axes(rows: Rows) -> bool:
    return rows.row.rank is not None and normal_axes([rows.axis], rows.row.rank + 1) is not None


@rule("Loop", "Scan", since=7)
def vectorize_loop(op: Op, build: Rewriter) -> list[Value] | None:
    """Replaces a loop of independent iterations with its body, applied to all of them along one more axis.

    The loop is a Scan, or a Loop over Gather(x, i). No new tensor may exceed 16 MiB plus 32 times what the
    loop reads and writes.
    """
    loop = Iteration.of(op)
    if loop is None or not loop.stacked or any(state.result.uses for state in loop.states):
        return None
    trips = trip_count(op) if op.kind == "Loop" else None
    scanned = loop.scanned if trips is None else _picked_rows(loop.body, trips)
    if not scanned or not all(map(_has_axes, [*scanned, *loop.stacked])):
        return None
    trips, rows = known_shape(scanned[0].whole)[scanned[0].axis], {source.row for source in scanned}
    ops, flips = _needed(loop, rows), _directions(op, len(scanned), len(loop.stacked))
    if flips is None or trips == 0 or (plans := _plans(ops, loop, rows, trips)) is None:
        return None
    if op.kind == "Loop" and not runs_once(op) and not _agrees_without_trips(loop, ops):
        build.refuse("the results may differ if the loop has no iterations")
        return None
    if not _fits_memory(loop, scanned, ops, trips):
        build.refuse("running all iterations at once may take too much memory")
        return None

    stacks: dict[Value, Value] = {}

    def outside(value: Value) -> Value:
        if value is not ABSENT and value.region is loop.body and value.tensor is not None:
            return build.constant(value.tensor)
        return stacks.get(value, value)

    build.change.dissolved = op
    for (whole, row, axis), flip in zip(scanned, flips[0], strict=True):
        stack = _moved(outside(whole), (row.rank or 0) + 1, axis, 0, build)
        stacks[row] = reversed_along(build, stack, 0) if flip else stack
    for inner, plan in zip(ops, plans, strict=True):
        stacks.update(zip(inner.results, plan(build, list(map(outside, inner.operands))), strict=True))
    results = [ABSENT] * len(loop.states)
    for (_, row, axis), flip in zip(loop.stacked, flips[1], strict=True):
        stack = reversed_along(build, stacks[row], 0) if flip else stacks[row]
        results.append(_moved(stack, (row.rank or 0) + 1, 0, axis, build))
    return results
