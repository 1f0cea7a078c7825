"""Batching the ops that read or set a shape, or that take positions relative to the start of a sample."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....ir.dims.expressions import at_least
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.axis_map import every_axis
from ....ir.ops.base.construction import transposed
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.history import SLICE_OPERANDS_SINCE
from ....ir.ops.base.operator import op_axis, operator_of
from ....ir.ops.base.reshape_plan import reshape_plan
from ....ir.ops.creation import ShapeOf
from ....ir.ops.gather import GatherND
from ....ir.ops.kinds import MEASURING, RANDOM, RESHAPES
from ....ir.ops.reshape import Reshape, Squeeze, Unsqueeze
from ....ir.ops.slice import Slice
from ....ir.types.dtypes import DType
from ....ir.types.value_types import Shape
from .builder import BatchBuilder, Size
from .places import FRONT, Batch, Blocked, Place, can_move
from .steps import Places, Step, mapped_step

_RANGE_SINCE = 11


def step_of(batch: Batch, op: Op, given: Places) -> Step:
    """How an op without regions runs, given the places of the operands that have samples."""
    return _STEPS.get(op.kind, mapped_step)(batch, op, given)


def _shape_of(op: Op, value: Value) -> Shape:
    if value.shape is None:
        raise Blocked(op, "works on a tensor of unknown rank")
    return value.shape


def _measure(batch: Batch, op: Op, given: Places) -> Step:
    """Shape and Size return the same values as in the source."""
    shape = _shape_of(op, op.operands[0])

    def rebuild(build: BatchBuilder, operands: Sequence[Value]) -> list[Value]:
        sizes = build.sizes(operands[0], shape, given[0])
        if op.kind == "Size":
            return [build.op("Squeeze", build.vector([build.times(*sizes)]), axes=[0])]
        return [build.vector(sizes[ShapeOf(op).axes])]

    return Step({}, [None], rebuild)


def _like_first(batch: Batch, op: Op, given: Places) -> Step:
    """The results have the shape of the first operand. CastLike reads only the type of its second."""
    if op.kind != "CastLike" and set(given) != {0}:
        return mapped_step(batch, op, given)
    return Step({}, [given.get(0)] * len(op.results))


def _reshape(batch: Batch, op: Op, given: Places) -> Step:
    if set(given) != {0}:
        raise Blocked(op, "gets a shape that depends on the samples")
    source, shape, old = _shape_of(op, op.operands[0]), _shape_of(op, op.result), given[0]
    if (kept := _kept_axis(op, old)) is not None:
        return Step({}, [kept])
    places = [at for at in batch.places(shape, old.before(source)) if batch.old > 1 or can_move(shape, at)]
    choices = [(old, new) for new in _ranked(shape, places)]
    if batch.old == 1:
        start = old if old.before(source) == 1 else FRONT
        choices += [(start, Place(0)), (start, FRONT)] if shape else [(start, FRONT)]
    for before, after in choices:
        plan = reshape_plan(batch.shape(source, before), batch.shape(shape, after), op.version)
        if plan is not None:
            return Step({0: before}, [after], lambda build, xs, plan=plan: [plan(build, xs[0])])  # type: ignore[misc]
        if (target := _target(op, before, after)) is not None:
            return Step({0: before}, [after], target)
    raise Blocked(op, "mixes samples" if not choices else "has a shape that cannot be recomputed")


def _kept_axis(op: Op, old: Place) -> Place | None:
    """A Squeeze or Unsqueeze of other axes works unchanged, even if a dimension is not known."""
    reader = operator_of(op)
    if old == FRONT or not isinstance(reader, Squeeze | Unsqueeze) or not (axes := reader.axes):
        return None
    longer = op.result if op.kind == "Unsqueeze" else reader.x
    others = [axis for axis in every_axis(longer) if axis not in axes]
    if op.kind == "Unsqueeze":
        return Place(others[old.axis], old.outer)
    return Place(others.index(old.axis), old.outer) if old.axis in others else None


def _slice(batch: Batch, op: Op, given: Places) -> Step:
    """Exporters also list the axes that a Slice takes whole, with the old batch size for an end."""
    windows, place, shape = Slice(op).windows or {}, given.get(0, FRONT), _shape_of(op, op.operands[0])
    window = windows.get(place.axis)
    if len(given) > 1 or window is None or window.step != 1 or op.version < SLICE_OPERANDS_SINCE:
        return mapped_step(batch, op, given)
    if window.span(shape[place.axis]) != (0, shape[place.axis]):
        return mapped_step(batch, op, given)

    def rebuild(build: BatchBuilder, operands: Sequence[Value]) -> list[Value]:
        axes = list(windows)
        others = [position for position, axis in enumerate(axes) if axis != place.axis]
        if not others:
            return [operands[0]]
        picks = build.vector(others)
        starts, ends = (build.op("Gather", bound, picks) for bound in operands[1:3])
        lists = [[axes[at] for at in others], [windows[axes[at]].step for at in others]]
        constants = [build.constant(numbers, op.operands[1].dtype) for numbers in lists]
        return [build.op("Slice", operands[0], starts, ends, *constants)]

    return Step({}, [place], rebuild)


def _ranked(shape: Shape, places: list[Place]) -> list[Place]:
    """A batch of 1 fits in several places. All are correct, and the likeliest one avoids later moves."""

    def rank(place: Place) -> tuple[bool, ...]:
        is_features = place.axis == len(shape) - 1
        return shape[place.axis] != 1, is_features, place.outer != 1

    return sorted(places, key=rank)


def _target(op: Op, old: Place, new: Place) -> Callable[[BatchBuilder, Sequence[Value]], list[Value]] | None:
    """A Reshape whose sizes come from the operand's, from the op's own target, or from a -1."""
    source, shape = known_shape(op.operands[0]), known_shape(op.result)
    entries = Reshape(op).target if op.kind == "Reshape" and len(op.operands) > 1 else None
    open_ = [axis for axis, size in enumerate(shape) if not isinstance(size, int) and size not in source]
    if entries is None and len(open_) > 1:
        return None
    # A computed entry may be a -1, which must not be scaled.
    if entries and new.axis in open_ and entries[new.axis] != -1 and not at_least(entries[new.axis], 0):
        return None

    def rebuild(build: BatchBuilder, operands: Sequence[Value]) -> list[Value]:
        sizes: list[Size] = []
        for axis, dim in enumerate(shape):
            size: Size
            if axis in open_:
                size = build.entry(operands[1], axis) if entries else -1
            elif isinstance(dim, int):
                size = dim
            else:
                size = build.size(operands[0], source, old, source.index(dim))
            sizes.append(build.scaled(size) if axis == new.axis and size != -1 else size)
        if new == FRONT:
            sizes.insert(0, build.count)
        if not open_:
            return [build.reshape(operands[0], sizes)]
        return [build.op("Reshape", operands[0], build.vector(sizes), allowzero=op.attr("allowzero"))]

    return rebuild


def _gather(batch: Batch, op: Op, given: Places) -> Step:
    """If each sample looks up its own data, its indices are offset by the rows of the samples before it."""
    axis = op_axis(op)
    if len(given) == 1 or batch.old > 1 or axis is None or op.version < _RANGE_SINCE:
        return mapped_step(batch, op, given)
    data, indices = (_shape_of(op, operand) for operand in op.operands)

    def rebuild(build: BatchBuilder, operands: Sequence[Value]) -> list[Value]:
        rows = build.vector([build.size(operands[0], data, Place(axis), axis)])
        own = build.op("Mod", build.op("Cast", operands[1], to=int(DType.INT64)), rows)
        moved = build.op("Add", own, build.op("Mul", build.numbers(len(indices) + 1), rows))
        found = build.op("Gather", operands[0], moved, axis=axis)
        order = [axis, *range(axis), *range(axis + 1, len(data) + len(indices))]
        return [transposed(build, found, order)]

    return Step({0: Place(axis), 1: FRONT}, [FRONT], rebuild)


def _by_coordinates(batch: Batch, op: Op, given: Places) -> Step:
    """GatherND and ScatterND get the number of the sample as a first coordinate."""
    if batch.old > 1 or op.version < _RANGE_SINCE:
        return mapped_step(batch, op, given)
    indices, shared = _shape_of(op, op.operands[1]), GatherND(op).batch_dims

    def rebuild(build: BatchBuilder, operands: Sequence[Value]) -> list[Value]:
        if shared:
            return [build.op(op.kind, *operands, batch_dims=shared + 1)]
        sizes = build.vector([1, *build.sizes(operands[1], indices, FRONT)[:-1], 1])
        numbers = build.op("Expand", build.numbers(len(indices) + 1), sizes)
        coordinates = build.op("Concat", numbers, operands[1], axis=len(indices))
        return [build.op(op.kind, operands[0], coordinates, *operands[2:], **op.attributes)]

    if op.kind == "GatherND" and 0 not in given and not shared:
        return Step({1: FRONT}, [FRONT])
    return Step(dict.fromkeys(range(len(op.operands)), FRONT), [FRONT], rebuild)


_STEPS: dict[str, Callable[[Batch, Op, Places], Step]] = {
    **dict.fromkeys(MEASURING, _measure),
    **dict.fromkeys(("CastLike", *RANDOM - {"Multinomial"}), _like_first),
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(("GatherND", "ScatterND"), _by_coordinates),
    "Gather": _gather,
    "Slice": _slice,
}
