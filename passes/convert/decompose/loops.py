"""Unrolling Loop and Scan, and writing SequenceMap as a Loop."""

from __future__ import annotations

import contextlib
import math

import numpy as np

from ....ir.graph.control import Iteration, Rows, seals
from ....ir.graph.copier import Cloner
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, MAX_ELEMENTS, Value
from ....ir.ops.base.constants import known_tensor
from ....ir.ops.base.construction import counted_trip, dtype_of, static_size
from ....ir.ops.base.refusal import Refusal, known, require
from ....ir.types.dtypes import NATIVE, DType
from ....ir.types.value_types import SequenceType, TensorType, static
from ...rewrite.rewriter import Rewriter
from ...rewrite.trips import Trips
from ...rules.fold.constants import entry_for
from ...rules.fold.evaluation import Evaluation
from .rule import decomposes

# For one loop, and for all loops of a run together.
MAX_TRIPS, MAX_UNROLLED_OPS = 1024, 100_000


class _Total:
    """The ops that unrolling has added."""

    ops = 0


class _Trips(Trips):
    """Copies a body in front of its loop, once for each iteration."""

    def __init__(self, op: Op, build: Rewriter) -> None:
        loop = known(Iteration.of(op), "the layout of its body")
        super().__init__(loop, op, build)
        for state in loop.states:
            same = type(state.initial.type) is type(state.param.type) is type(state.following.type)
            require(same and build.can_forward(state.result), "its state cannot be passed on unchanged")
        self._size = len(loop.body.walk()) + len(loop.scanned) + len(loop.stacked)
        self._total = build.table(_Total, lasting=True)

    def require_room(self, trips: int) -> None:
        require(trips <= MAX_TRIPS, f"it runs more than {MAX_TRIPS:,} times")
        fits = self._total.ops + trips * self._size <= MAX_UNROLLED_OPS
        require(fits, f"unrolling would add more than {MAX_UNROLLED_OPS:,} ops")

    def run(self, arguments: list[Value]) -> None:
        self.require_room(self.count + 1)
        for constant in list(self.loop.body.initializers):  # all trips read the one copy
            self._build.pool.share(constant)
        self.add(arguments, {})

    def results(self) -> list[Value]:
        has_shapes = self.count or not self.loop.stacked
        require(has_shapes, "it never runs, so the shape of its scan outputs is not known")
        build, stacks = self._build, []
        for rows, axis in self.stacks():
            parts = [build.op("Unsqueeze", row, axes=[axis]) for row in rows]
            stacks.append(build.op("Concat", *parts, axis=axis))
        self._total.ops += self.count * self._size
        return [*self.states, *stacks]


def _compute_if_small(op: Op, build: Rewriter) -> None:
    """A condition may follow from counters by arithmetic that inference does not track."""
    shapes = [static(result.shape) for result in op.results]
    if op.regions or any(shape is None or math.prod(shape) > MAX_ELEMENTS for shape in shapes):
        return
    for operand in op.operands:
        if operand is not ABSENT and operand.tensor is None:
            if (contents := known_tensor(operand)) is None:
                return
            build.record_contents(operand, contents)
    if (entry := entry_for(op, build)) is None or not entry.exact(op):
        return
    # An op that cannot be computed stays, as it does in folding.
    with contextlib.suppress(Refusal, ValueError, IndexError), np.errstate(all="ignore"):
        Evaluation(op, entry, build).record()


def _number(value: Value) -> int:
    numbers = static(value.elements()) if value.tensor is None else value.tensor.array().ravel().tolist()
    return int(known(numbers[0] if numbers else None, "its number of trips"))


@decomposes("Loop", exact=True)
def unroll_loop(op: Op, build: Rewriter) -> list[Value]:
    """Replaces a Loop with a copy of its body for each iteration, and a Concat for each scan output.

    The number of iterations must follow from constants.
    """
    trips = _Trips(op, build)
    count, body = op.operands[0], trips.loop.body
    if body.outputs[0] is body.params[1] or body.outputs[0].elements() == (1,):
        trips.require_room(MAX_TRIPS + 1 if count is ABSENT else _number(count))
    for arguments in trips.of_loop(_number):
        last = op.prev
        trips.run(arguments)
        # Only results with a use are computed. These copies are unused, so the rewrite erases them.
        for value in [trips.going, *trips.states]:
            if value.dtype in NATIVE:
                build.op("Identity", value)
        while (last := last.next) is not op:
            _compute_if_small(last, build)
    return trips.results()


@decomposes("Scan", exact=True)
def unroll_scan(op: Op, build: Rewriter) -> list[Value]:
    """Replaces a Scan of static length with a copy of its body per row, and a Concat per scan output."""
    trips = _Trips(op, build)
    require(not seals(trips.loop.body), "runtimes disagree about the shape of its rows")
    lengths = (static_size(rows.whole, rows.axis) for rows in trips.loop.scanned)
    length = known(next((size for size in lengths if size is not None), None), "its number of trips")
    trips.require_room(length)

    def row(rows: Rows, index: int) -> Value:
        return build.op("Gather", rows.whole, build.constant(index, DType.INT64), axis=rows.axis)

    for arguments in trips.of_scan(length, row):
        trips.run(arguments)
    return trips.results()


@decomposes("SequenceMap", exact=True)
def sequence_map_as_loop(op: Op, build: Rewriter) -> list[Value]:
    """SequenceMap(sequence, ...) -> a Loop that runs the body on each element and appends its results."""
    body = op.regions[0]
    require(all(operand.type for operand in op.operands), "the types of its operands are not known")
    fits = (len(body.params), len(body.outputs)) == (len(op.operands), len(op.results))
    require(fits, "its body does not fit its operands and results")
    trip, index = counted_trip(build)
    dtypes = [dtype_of(output) for output in body.outputs]
    lists = [trip.input(f"list{k}", SequenceType(TensorType(dtype))) for k, dtype in enumerate(dtypes)]
    items = [trip.op("SequenceAt", x, index) if isinstance(x.type, SequenceType) else x for x in op.operands]
    outputs = Cloner(dict(zip(body.params, items, strict=True))).body(body, trip.region.terminator)
    for so_far, output in zip(lists, outputs, strict=True):
        trip.output(trip.op("SequenceInsert", so_far, output))
    empty = [build.op("SequenceEmpty", dtype=int(dtype)) for dtype in dtypes]
    count = build.op("SequenceLength", op.operands[0])
    return build.multi("Loop", len(empty), count, build.constant(True), *empty, body=trip.region)
