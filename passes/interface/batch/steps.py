"""Batching one op: by its axis map, unless its operands hold dimensions or positions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axes import dimension
from ....ir.ops.base.axis_map import ADDED, AxisMap, Layout, rebuilt
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.operator import specified_map
from ....ir.ops.resize import RESIZES, Resize
from ....ir.types.value_types import Shape
from .builder import EXPAND_SINCE, BatchBuilder
from .places import FRONT, Batch, Blocked, Place, can_move

Rebuild: TypeAlias = Callable[[BatchBuilder, Sequence[Value]], list[Value]]
Places: TypeAlias = Mapping[int, Place]
# What it costs to bring an operand to a place, where a source batch of 1 leaves a choice.
_TO_FIRST_AXIS, _TO_FRONT, _RESHAPED, _REPEATED, _TRANSPOSED = 2, 3, 4, 5, 16


class Step(NamedTuple):
    """The places that an op needs its operands in, by position, and the places of its results.

    Without `rebuild`, the op is left unchanged. `broadcast` lists the operands that need only one copy.
    """

    operands: Places
    results: Sequence[Place | None]
    rebuild: Rebuild | None = None
    broadcast: frozenset[int] = frozenset()


def can_place(batch: Batch, value: Value, old: Place | None, new: Place) -> bool:
    """Whether a tensor can be brought from its place to another. Without one, it is repeated."""
    if old == new:
        return True
    if not can_move(value.shape, new):
        return False
    if old is None:
        return batch.opset >= EXPAND_SINCE and batch.is_shared(value, new)
    return batch.old == 1 and can_move(value.shape, old)


def mapped_step(batch: Batch, op: Op, given: Places) -> Step:
    """The cheapest way to run an op along a label that it does not mix."""
    found = specified_map(op)
    if found is None:
        raise Blocked(op, "is not known to keep samples apart")
    if any(found.operands[index] is None for index in given):
        reason = "takes an argument that all samples must share, but that depends on the samples here"
        raise Blocked(op, reason)
    costly: list[tuple[int, Step]] = []
    for step in _choices(batch, found, given):
        if all(can_place(batch, op.operands[i], given.get(i), new) for i, new in step.operands.items()):
            cost = sum(_cost(op.operands[i], given.get(i), new) for i, new in step.operands.items())
            if batch.old > 1 or cost == 0:
                return step
            costly.append((cost, step))
    if costly:
        return min(costly, key=lambda choice: choice[0])[1]
    is_mixed = any(
        (found.operands[index] or ())[at.axis] in found.mixed for index, at in given.items() if at != FRONT
    )
    raise Blocked(op) if is_mixed or len(given) > 1 else Blocked(op, "does not treat all samples alike")


def _cost(value: Value, old: Place | None, new: Place) -> int:
    shape = known_shape(value)
    if old is None:
        return 0 if new == FRONT or shape[new.axis] == 1 else _REPEATED
    if old == new:
        return _TO_FRONT if new == FRONT else 0
    reordering = _TRANSPOSED * (old.before(shape) != new.before(shape))
    if new == FRONT:
        return _TO_FRONT + reordering
    return (_TO_FIRST_AXIS if new.axis == 0 and shape[0] == 1 else _RESHAPED) + reordering


def _choices(batch: Batch, found: AxisMap, given: Places) -> Iterator[Step]:
    """First with the samples where an operand has them."""
    spots = [Place((found.operands[i] or ())[at.axis], at.outer) for i, at in given.items() if at != FRONT]
    if batch.old == 1:
        sizes = zip(found.results[0], found.layout.shape, strict=False)
        spots += [Place(label, outer) for label, size in sizes if size != 0 for outer in (1, size)]
    for spot in dict.fromkeys(spots):
        if spot.axis not in found.mixed and (step := _along(batch, found, given, spot)):
            yield step
    labelled = [index for index, labels in enumerate(found.operands) if labels is not None]
    if batch.old == 1 and (step := _in_front(batch, found, list(given)) or _in_front(batch, found, labelled)):
        yield step


def _along(batch: Batch, found: AxisMap, given: Places, spot: Place) -> Step | None:
    """The step with the samples along one label, which `spot` has for its axis."""
    op, label = found.op, spot.axis
    if not all(label in labels for labels in (*found.results, *(found.operands[i] or () for i in given))):
        return None
    results = [Place(labels.index(label), spot.outer) for labels in found.results]
    tensors = [(op.operands[i], found.operands[i] or ()) for i in given]
    tensors += zip(op.results, found.results, strict=True)
    size, *others = {value.shape[labels.index(label)] for value, labels in tensors if value.shape}
    if others:
        return None
    operands, broadcast = {}, set()
    for index, labels in enumerate(found.operands):
        if labels is None or label not in labels:
            continue
        own = (op.operands[index].shape or ())[labels.index(label)]
        if index not in given and own == 1 and (size != 1 or found.is_broadcast(index)):
            continue
        if own != size:
            return None
        operands[index] = Place(labels.index(label), spot.outer)
        # The plan is told that the first operand has all samples.
        broadcast |= {index} if index and found.is_broadcast(index) else set()
    layout = found.resized(
        batch.shape(found.layout.source, operands.get(0)),
        batch.shape(found.layout.shape, results[0]) if found.layout.shape else (),
    )
    rebuild = _with_new_size(op, results[0].axis) or found.plan(layout)
    return rebuild and Step(operands, results, rebuild, frozenset(broadcast))


def _with_new_size(op: Op, axis: int) -> Rebuild | None:
    """For an op that is told the sizes of its result, which may be computed."""
    axes: Sequence[int]
    if op.kind == "Expand":
        sizes, rank = op.operands[1], op.result.rank or 0
        count = dimension(sizes, 0)
        axes = range(rank - count, rank) if isinstance(count, int) else ()
    elif op.kind in RESIZES and (resize := Resize(op)).sizes_operand is not ABSENT:
        sizes, axes = resize.sizes_operand, resize.axes or ()
    else:
        return None

    def rebuild(build: BatchBuilder, operands: Sequence[Value]) -> list[Value]:
        entries = [build.entry(sizes, position) for position in range(len(axes))]
        if axis in axes:
            at = axes.index(axis)
            entries[at] = 1 if op.kind == "Expand" else build.scaled(entries[at])
        new = [build.vector(entries) if operand is sizes else operand for operand in operands]
        return [build.op(op.kind, *new, **op.attributes)]

    return rebuild if axes else None


def _in_front(batch: Batch, found: AxisMap, operands: Sequence[int]) -> Step | None:
    """The step with the samples along a new axis."""
    op, layout = found.op, found.extended(operands, batch.new)
    if layout is None:
        return None
    planned = rebuilt(op) if op.kind == "Expand" else found.plan(layout)
    if planned is None:
        return None
    shapes = [operand.shape or () for operand in op.operands]

    def rebuild(build: BatchBuilder, values: Sequence[Value]) -> list[Value]:
        return planned(build, [_aligned(build, x, shapes[i], layout, i) for i, x in enumerate(values)])

    return Step(dict.fromkeys(operands, FRONT), [FRONT] * len(op.results), rebuild)


def _aligned(build: BatchBuilder, x: Value, shape: Shape, layout: Layout, index: int) -> Value:
    """An operand that is broadcast gets the axes that it lacks behind the samples."""
    labels = layout.operands[index] or ()
    missing = len(labels) - 1 - len(shape) if ADDED in labels else 0
    return build.op("Unsqueeze", x, axes=list(range(1, missing + 1))) if missing else x
