"""Planning how to rewrite every op before the graph is changed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ....ir.dims.expressions import unknown
from ....ir.graph.control import Iteration, Rows, is_branch, state_offsets
from ....ir.graph.op import Op
from ....ir.graph.region import Port, Region
from ....ir.graph.value import Value, store
from ....ir.types.value_types import Declaration, Shape, TensorType, retyped
from .builder import BatchBuilder, Size
from .places import FRONT, Batch, Blocked, Place
from .positions import step_of
from .steps import Places, Step, can_place

# A recurrent state of this rank keeps its samples second, even behind an axis of one layer.
_STATE_RANK = 3


class Plan:
    """The step of each op that depends on the samples. Making it changes nothing, and may raise `Blocked`."""

    def __init__(self, graph: Region, batch: Batch, axes: Mapping[Value, int]) -> None:
        self._graph, self._batch, self._axes = graph, batch, axes
        self._places = {param: Place(axis) for param, axis in axes.items()}
        self._steps: dict[Op, Step] = {}
        self._region(graph)
        self._record(graph.terminator, Step(_numbered(map(self._output_place, graph.outputs), 0), []))

    def _given(self, op: Op) -> Places:
        return {index: self._places[x] for index, x in enumerate(op.operands) if x in self._places}

    def _region(self, region: Region) -> None:
        for op in region.ops:
            if (loop := Iteration.of(op)) is not None:
                self._loop(op, loop)
            elif op.regions:
                self._branches(op)
            elif given := self._given(op):
                self._record(op, step_of(self._batch, op, given))

    def _record(self, op: Op, step: Step) -> None:
        for index, place in step.operands.items():
            value = op.operands[index]
            if not can_place(self._batch, value, self._places.get(value), place):
                owner = op.region.parent if op.is_terminator and op.region else op
                raise Blocked(owner or value.producer or op, "does not treat all samples alike")
        self._steps[op] = step
        for result, at in zip(op.results, step.results, strict=True):
            if at is not None:
                self._places[result] = at

    def _output_place(self, value: Value) -> Place | None:
        """An axis that has just the samples keeps them. Otherwise they follow each other along the first."""
        shape, place, old = value.shape, self._places.get(value), self._batch.old
        if place is None:
            has_batch = shape is not None and len(shape) > 1 and shape[0] == old
            return Place(0) if has_batch and self._batch.is_shared(value, Place(0)) else None
        if old > 1 or not shape:
            return place
        is_own_axis = place != FRONT and shape[place.axis] == 1
        return place if is_own_axis and (shape[0] != 1 or len(shape) == _STATE_RANK) else Place(0)

    def _branches(self, op: Op) -> None:
        for region in op.regions:
            self._region(region)
        found = [self._given(region.terminator) for region in op.regions]
        if self._given(op):
            raise Blocked(op, "makes one decision for all samples")
        if any(found) and not is_branch(op):
            raise Blocked(op, "is not known to keep samples apart")
        places = {index: place for given in found for index, place in given.items()}
        for region in op.regions:
            self._record(region.terminator, Step(places, []))
        self._record(op, Step({}, [places.get(index) for index in range(len(op.results))]))

    def _loop(self, op: Op, loop: Iteration) -> None:
        """A state that starts without samples may get them in the body, which is then planned again."""
        places, (first_operand, first_output) = self._places, state_offsets(op)
        scanned = {}
        for index, rows in enumerate(loop.scanned, first_operand + len(loop.states)):
            if rows.whole in places:
                scanned[index], places[rows.row] = self._scanned(op, rows)
        found = {state.param: places[state.initial] for state in loop.states if state.initial in places}
        batch, self._batch = self._batch, self._batch._replace(is_trial=True)
        while True:
            places.update(found)
            self._region(loop.body)
            grown = (state for state in loop.states if state.param not in places)
            found = {state.param: places[state.following] for state in grown if state.following in places}
            if not found:
                break
        self._batch = batch
        if batch.old > 1 and not batch.is_trial:
            self._region(loop.body)
        if any(x in places for x in [*op.operands[:first_operand], *loop.body.outputs[:first_output]]):
            raise Blocked(op, "makes one decision for all samples on when to stop")
        states = [places.get(state.param) for state in loop.states]
        rows_ = [self._row_place(op, rows) for rows in loop.stacked]
        self._record(loop.body.terminator, Step(_numbered([*states, *rows_], first_output), []))
        stacks = [at and _stacked(rows, at) for rows, at in zip(loop.stacked, rows_, strict=True)]
        self._record(op, Step({**_numbered(states, first_operand), **scanned}, [*states, *stacks]))

    def _scanned(self, op: Op, rows: Rows) -> tuple[Place, Place]:
        """The places of a scanned tensor and of its row."""
        place, rank = self._places[rows.whole], rows.whole.rank or 0
        if rank < 2 or (self._batch.old > 1 and place.axis == rows.axis % rank):
            raise Blocked(op)
        axis = rows.axis % rank
        if place == FRONT or place.axis == axis:
            place = Place(int(axis == 0))
        return place, Place(place.axis - (place.axis > axis), place.outer)

    def _row_place(self, op: Op, rows: Rows) -> Place | None:
        place = self._places.get(rows.row)
        if place is not None and not rows.row.rank:
            raise Blocked(op, "stacks scalars, which have no axis for the samples")
        return Place(0) if place == FRONT else place

    def apply(self) -> None:
        """Change the graph. Its facts stay those of the source until it is inferred again."""
        graph, batch = self._graph, self._batch
        count: Size
        if isinstance(batch.new, int):
            count = batch.new
        else:
            param, axis = next(iter(self._axes.items()))
            build = BatchBuilder(graph.terminator.next, batch, 1)
            count = build.entry(build.op("Shape", param), axis)
        replaced: dict[Value, Value] = {}
        for op, step in self._steps.items():
            self._apply(BatchBuilder(op, batch, count), op, step, replaced)
        for value, place in self._places.items():
            if value.declared is not None:
                value.declared = self._declared(value.declared, value, place, is_named=value in self._axes)
        for old, new in replaced.items():
            while new in replaced:
                new = replaced[new]
            _hand_on(old, new)
        for op in dict.fromkeys(old.producer for old in replaced if old.producer is not None):
            op.raw_erase()

    def _apply(self, build: BatchBuilder, op: Op, step: Step, replaced: dict[Value, Value]) -> None:
        sources, operands = list(op.operands), list(op.operands)
        for index, new in step.operands.items():
            x, old = sources[index], self._places.get(sources[index])
            if old is None:
                operands[index] = build.repeat(x, x.shape or (), new, broadcasts=index in step.broadcast)
            elif old != new:
                operands[index] = build.move(x, x.shape or (), old, new)
            if op.is_terminator and (port := build.region.ports[index]).declared is not None:
                declared = self._declared(port.declared, x, new, is_named=build.region is self._graph)
                build.region.ports[index] = Port(port.name, declared)
                if operands[index] is not x and x.name == port.name:
                    store(x, "name", None)
        if step.rebuild is None:
            op.raw_set_operands(operands)
            return
        last, results = op.prev, step.rebuild(build, operands)
        made = results[0].producer
        if made is not None and made is op.prev and made is not last and made.kind == op.kind:
            # The op keeps its identity, by which observers follow it.
            op.raw_set_operands(made.operands)
            store(op, "attributes", made.attributes)
            made.raw_erase()
        else:
            replaced.update(zip(op.results, results, strict=True))

    def _declared(self, declared: Declaration, value: Value, place: Place, *, is_named: bool) -> Declaration:
        """The declaration for the new batch. Only the interface `is_named`, and keeps its dimension names."""
        said, shape = declared.type, value.shape
        if not isinstance(said, TensorType):
            return declared
        if shape is None and said.shape is not None and place.axis < len(said.shape):
            shape = said.shape  # an output must still declare its rank
        if shape is not None:
            names: Shape = said.shape if said.shape and len(said.shape) == len(shape) else shape
            pairs = enumerate(zip(shape, names, strict=True))
            shape = tuple(
                a if axis == place.axis or isinstance(a, int) or isinstance(b, int) else b
                for axis, (a, b) in pairs
            )
            shape = self._batch.shape(shape, place)
            shape = tuple(size if is_named or isinstance(size, int) else unknown() for size in shape)
        return retyped(declared, TensorType(said.dtype, shape))


def _numbered(places: Iterable[Place | None], start: int) -> dict[int, Place]:
    return {index: place for index, place in enumerate(places, start) if place is not None}


def _stacked(rows: Rows, place: Place) -> Place:
    axis = rows.axis % ((rows.row.rank or 0) + 1)
    return Place(place.axis + (place.axis >= axis), place.outer)


def _hand_on(old: Value, new: Value) -> None:
    """A new value takes the name of the one that it replaces."""
    for user, index in list(old.uses):
        user.raw_set_operand(index, new)
    if new.name is None and old.name:
        store(new, "name", old.name)
        new.kept = old.kept
        if new.producer is not None and old.producer is not None:
            store(new.producer, "name", new.producer.name or old.producer.name)
