"""Chains of Slice, Concat, Split, Gather and Pad."""

from __future__ import annotations

from ....ir.dims.expressions import INT64_MAX, MAX_SIZE, Dim, at_least
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.axes import dimension
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.operator import op_axis, operator_of
from ....ir.ops.concat import Concat
from ....ir.ops.gather import Gather
from ....ir.ops.kinds import RESHAPES
from ....ir.ops.pad import Pad
from ....ir.ops.reshape import Squeeze
from ....ir.ops.slice import AxisSlice, Run, Slice, sliced
from ....ir.types.dtypes import DType
from ....ir.types.value_types import static, with_axis
from ...rewrite.patterns import P, rewrites
from ...rewrite.rewriter import Rewriter
from ...rule import rule

# Siblings are searched among this many users, so that a value with very many stays linear.
_MAX_SIBLINGS = 256
# Repeating doubles the parts at each link of a chain, and many small copies are slower than a few large ones.
_MAX_REPEATED = 8


def _from_end(index: Dim, size: Dim, is_end: bool) -> Dim:
    """A slice bound that depends on the dimension of its own axis, expressed as a constant."""
    if isinstance(index, int):
        return index
    if is_end and at_least(index, size):
        return INT64_MAX
    gap = index - size
    return gap if isinstance(gap, int) and gap < 0 and at_least(index, 0) else index


@rule("Slice", exact=True, since=10)
def constant_slice_bounds(op: Op, build: Rewriter) -> Value | None:
    """x[n - 2 : n] -> x[-2:], where n is the dimension of that axis."""
    found = Slice(op)
    x, cut = found.x, found.windows
    if cut is None or found.constant_windows or any(window.step < 0 for window in cut.values()):
        return None
    shape = known_shape(x)
    fixed = {
        axis: AxisSlice(_from_end(start, shape[axis], False), _from_end(end, shape[axis], True), step)
        for axis, (start, end, step) in cut.items()
    }
    return sliced(build, x, fixed) if fixed and all(static(window) for window in fixed.values()) else None


def _composed(first: AxisSlice, second: AxisSlice, size: Dim) -> AxisSlice | None:
    """The single window that is equivalent to applying `first` and then `second`."""
    if first.step < 0 or second.step < 0 or max(first.step, second.step) >= MAX_SIZE:
        return None
    step = first.step * second.step
    if isinstance(size, int) and (outer := first.span(size)) and (inner := second.span(outer[1])):
        start = outer[0] + inner[0] * first.step
        return AxisSlice(start, start + inner[1] * step, step) if inner[1] != 0 else AxisSlice(0, 0, 1)
    bounds = static((first.start, first.end, second.start, second.end))
    assert bounds is not None
    if first.step != 1 or min(bounds[0], bounds[2]) < 0:
        return None
    a, b, c, d = (max(min(bound, MAX_SIZE), -MAX_SIZE) for bound in bounds)
    if d == MAX_SIZE:
        return AxisSlice(a + c, first.end, step)
    if b >= 0 and d >= 0:
        return AxisSlice(a + c, min(b, a + d), step)
    if d < 0 and (b < 0 or b == MAX_SIZE):
        return AxisSlice(a + c, d if b == MAX_SIZE else b + d, step)
    return None


def _is_sliced_with_steps(value: Value) -> bool:
    """Whether every user is a Slice that skips elements, so that no Split can stand for them."""
    if value.kept or len(value.uses) > _MAX_SIBLINGS:
        return False
    cuts = (Slice(user).constant_windows if user.kind == "Slice" else None for user in value.users)
    return all(cut and any(window.step > 1 for window in cut.values()) for cut in cuts)


@rewrites(P("Slice", P("Slice", "x", ..., name="inner", shared=True), ...), exact=True)
def slice_chain(op: Op, build: Rewriter, x: Value, inner: Op) -> Value | None:
    """Slice(Slice(x)) -> Slice(x), for constant bounds."""
    # The inner one may stand outside a loop, since the merged op copies no more than the outer one did.
    if not inner.result.sole_user and not _is_sliced_with_steps(inner.result):
        return None
    first, second = Slice(inner).constant_windows, Slice(op).constant_windows
    if not first or not second:
        return None
    for axis, window in second.items():
        merged = _composed(first[axis], window, known_shape(x)[axis]) if axis in first else window
        if merged is None:
            return None
        first[axis] = merged
    return sliced(build, x, first)


def _run(op: Op) -> Run | None:
    """The consecutive elements that a Slice takes, or a Gather of a vector with one index."""
    if op.kind == "Slice":
        return Slice(op).run
    x, indices = op.operands[0], op.operand(1)
    axis, places = op_axis(op), static(indices.elements())
    if axis is None or places is None or indices.shape != (1,):
        return None
    size = dimension(x, axis)
    return Run(axis, places[0] % size, 1) if isinstance(size, int) and -size <= places[0] < size else None


@rewrites(P("Slice", P("Concat", ..., name="concat", shared=True), ...), exact=True)
def slice_of_concat(op: Op, build: Rewriter, concat: Op) -> Value | None:
    """Slice(Concat(a, b, ...)) -> one operand of the Concat, if the Slice takes exactly that operand."""
    run = _run(op) if len(concat.operands) <= _MAX_SIBLINGS else None
    if run is None or op_axis(concat) != run.axis:
        return None
    offset: Dim = 0
    for part in concat.operands:
        if part.shape is None:
            break
        if (offset, part.shape[run.axis]) == (run.first, run.length):
            return part
        offset = offset + part.shape[run.axis]
    return None


@rule("Slice", "Gather", exact=True, since=2)
def slices_to_split(op: Op, build: Rewriter) -> bool:
    """Replaces Slices and single-index Gathers that partition one axis of a value with one Split.

    Shape values are left alone.
    """
    x = op.operands[0]
    kinds = ("Slice", "Gather") if x.contents is None else ("Slice",)
    run = _run(op) if 1 < len(x.uses) <= _MAX_SIBLINGS and op.kind in kinds else None
    if run is None or run.first != 0 or not isinstance(dimension(x, run.axis), int):
        return False
    by_start: dict[Dim, tuple[Op, Dim]] = {0: (op, run.length)}
    for user, index in x.uses:
        is_sibling = index == 0 and user.region is op.region and user is not op and user.kind in kinds
        other = _run(user) if is_sibling else None
        if other is not None and other.axis == run.axis and not user.result.kept:
            by_start.setdefault(other.first, (user, other.length))
    parts, sizes, offset = [], [], 0
    while offset in by_start and isinstance(size := by_start[offset][1], int) and size > 0:
        parts.append(by_start[offset][0])
        sizes.append(size)
        offset += size
    if len(parts) < 2 or offset != dimension(x, run.axis):
        return False
    build.at(min(parts, key=lambda part: part.order))
    values = build.multi("Split", len(parts), x, split=sizes, axis=run.axis)
    for part, value in zip(parts, values, strict=True):
        build.replace_op(part, [value])
    return True


@rewrites(P("Squeeze", P("Slice", "x", ..., name="inner"), ...), exact=True)
def squeezed_slice(op: Op, build: Rewriter, x: Value, inner: Op) -> Value | None:
    """Squeeze(x[i : i + 1]) -> Gather(x, i)."""
    run = _run(inner)
    if run is None or not isinstance(run.first, int) or run.length != 1 or Squeeze(op).axes != (run.axis,):
        return None
    return build.op("Gather", x, build.constant(run.first, DType.INT64), axis=run.axis)


@rewrites(P(RESHAPES, P("Gather", "x", "indices", name="inner"), ...), exact=True)
def reshaped_gather(op: Op, build: Rewriter, x: Value, indices: Value, inner: Op) -> Value | None:
    """Unsqueeze(Gather(x, i)) -> Gather(x, [i]). Other reshapes also fold into constant indices."""
    shape = op.result.shape
    if not x.shape or shape is None or indices.tensor is None or indices.tensor.size != 1:
        return None
    axis = Gather(inner).axis % len(x.shape)
    ones = (1,) * (len(shape) - len(x.shape) + 1)
    if shape != with_axis(x.shape, axis, *ones):
        return None
    return build.op("Gather", x, build.constant(indices.tensor.reshaped(ones)), axis=axis)


def _same_axis(a: Op, b: Op) -> bool:
    first, second, rank = operator_of(a).axis, operator_of(b).axis, a.result.rank
    return first == second or bool(rank and first % rank == second % rank)


def _can_splice(inner: Op, outer: Op) -> bool:
    return _same_axis(inner, outer) and not Concat(inner).may_leave_gap


def _is_absorbed(value: Value, outer: Op) -> bool:
    """A wide Concat is not absorbed, or each link of a growing chain would copy all operands before it."""
    inner = value.private_producer("Concat")
    return inner is not None and len(inner.operands) <= _MAX_SIBLINGS and _can_splice(inner, outer)


@rule("Concat", exact=True, since=4)
def concat_chain(op: Op, build: Rewriter) -> Value | None:
    """Concat(a, Concat(b, c)) -> Concat(a, b, c), if both use the same axis."""
    user = op.result.private_user("Concat")
    # The last Concat of a chain absorbs the whole chain at once.
    if user is not None and _is_absorbed(op.result, user):
        return None
    parts, pending = [], [(operand, op) for operand in reversed(op.operands)]
    while pending:
        value, outer = pending.pop()
        if value.producer is not None and _is_absorbed(value, outer):
            pending += [(operand, value.producer) for operand in reversed(value.producer.operands)]
        else:
            parts.append(value)
    return build.op("Concat", *parts, **op.attributes) if parts != op.operands else None


@rule("Concat", exact=True, since=4)
def repeated_concat(op: Op, build: Rewriter) -> Value | None:
    """Concat(c, c) -> Concat(a, b, a, b), where c = Concat(a, b) has few operands and uses the same axis."""
    if len(op.operands) > _MAX_REPEATED:
        return None
    for value in op.operands:
        inner = value.made_by("Concat")
        if inner is None or value.kept or inner.region is not op.region or not _can_splice(inner, op):
            continue
        parts = [part for x in op.operands for part in (inner.operands if x is value else [x])]
        if len(value.uses) == op.operands.count(value) > 1 and len(parts) <= _MAX_REPEATED:
            return build.op("Concat", *parts, **op.attributes)
    return None


@rule("Concat", exact=True, since=4)
def concat_of_split(op: Op, build: Rewriter) -> Value | None:
    """Concat(Split(x)) -> x, if it joins all the parts in order along the same axis."""
    split = op.operands[0].made_by("Split")
    return split.operands[0] if split and split.results == op.operands and _same_axis(op, split) else None


def _zero_pads(op: Op) -> tuple[int, ...] | None:
    """The amounts of a Pad with zeros, for all axes and in their order."""
    pad = Pad(op)
    return static(pad.pads) if pad.adds_zeros and not pad.names_axes else None


@rewrites(P("Pad", P("Pad", "x", ..., name="inner", shared=True), ...), exact=True, since=11)
def pad_chain(op: Op, build: Rewriter, x: Value, inner: Op) -> Value | None:
    """Pad(Pad(x, a), b) -> Pad(x, a + b), if both pad with zeros and neither crops."""
    first, second = _zero_pads(inner) if inner.result.sole_user else None, _zero_pads(op)
    if not first or not second or len(first) != len(second) or min(first + second) < 0:
        return None
    return build.op("Pad", x, pads=[a + b for a, b in zip(first, second, strict=True)])
