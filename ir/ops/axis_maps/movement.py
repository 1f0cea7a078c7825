"""The axis maps of the ops that move elements."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from ...dims.expressions import Dim, exact_quotient, product
from ...graph.op import Op
from ...graph.raw_builder import RawBuilder
from ...graph.value import ABSENT, Value
from ...types.dtypes import FLOATS
from ...types.value_types import Shape, static, with_rank
from ..base.axes import normal_axes, op_axis, permutation, stated_axis
from ..base.axis_map import ADDED, AxisMap, Labels, Layout, Rebuild, every_axis, from_right, mapped, rebuilt
from ..base.reshape_plan import reshape_plan
from ..kinds import RESHAPES
from ..pad import Pad
from ..resize import RESIZES, Resize
from ..slice import Slice
from .maps import maps


@maps("Transpose")
def transpose(op: Op) -> AxisMap | None:
    """a b c -> c a b"""
    if (perm := permutation(op)) is None:
        return None

    def plan(new: Layout) -> Rebuild:
        return rebuilt(op, perm=list(map((new.operands[0] or ()).index, new.results[0])))

    return mapped(op, [every_axis(op.operands[0])], [perm], (), plan)


def _common_groups(a: Shape, b: Shape) -> Iterator[tuple[int, int]]:
    """From the front, the lengths of runs of axes that provably have as many elements in both shapes."""
    while a or b:
        i, j = int(a[:1] == (1,)), int(b[:1] == (1,))
        if not i and not j:
            i = j = 1
            while (left := product(a[:i])) != (right := product(b[:j])) and i <= len(a) and j <= len(b):
                i, j = (i + 1, j) if exact_quotient(right, left) is not None else (i, j + 1)
            if i > len(a) or j > len(b):
                return
        yield i, j
        a, b = a[i:], b[j:]


def _groups(a: Shape, b: Shape) -> list[tuple[int, int]]:
    """The runs that match from either end, with whatever lies between them as one more."""
    front = list(_common_groups(a, b))
    a, b = a[sum(i for i, _ in front) :], b[sum(j for _, j in front) :]
    back = list(_common_groups(a[::-1], b[::-1]))[::-1]
    rest = len(a) - sum(i for i, _ in back), len(b) - sum(j for _, j in back)
    return [*front, rest, *back] if any(rest) else front + back


@maps(*RESHAPES)
def reshape(op: Op) -> AxisMap | None:
    """b s d -> b s d *, where the outer axis of a split or merged run keeps its label"""
    source, shape = op.operands[0].shape or (), op.result.shape or ()
    if 0 in source or 0 in shape:
        return None
    fresh, before, after, runs, mixed = itertools.count(), list[int](), list[int](), [], []
    for i, j in _groups(source, shape):
        run = list(itertools.islice(fresh, i + j - bool(i and j)))
        before += run[:i]
        after += [run[0], *run[i:]] if i and j else run[i:]
        mixed += run[bool(i and j) :]
        runs.append(run)

    def plan(new: Layout) -> Rebuild | None:
        reshaped = reshape_plan(new.source, new.shape, op.version)
        return reshaped and (lambda build, operands: [reshaped(build, operands[0])])

    return mapped(op, [tuple(before)], [tuple(after)], mixed, plan, runs=runs)


@maps("Slice")
def slice_(op: Op) -> AxisMap | None:
    """b * d -> b * d"""
    labels, axes = every_axis(op.result), Slice.of(op).axes
    if not axes:
        return None
    return mapped(op, [labels], [labels], axes, lambda new: rebuilt(op, axes=_positions(new, axes)))


def _positions(new: Layout, labels: Labels) -> list[int]:
    return list(map(new.results[0].index, labels))


@maps("Pad")
def pad(op: Op) -> AxisMap | None:
    """b c * * -> b c * *"""
    labels, found = every_axis(op.result), Pad.of(op)
    if (widths := found.widths) is None or (axes := found.axes) is None:
        return None

    def plan(new: Layout) -> Rebuild | None:
        if new.results[0] == labels:
            return rebuilt(op)
        if op.has("axes"):
            return rebuilt(op, axes=_positions(new, axes))
        pads = static(tuple(0 if k == ADDED else widths[k][side] for side in (0, 1) for k in new.results[0]))
        return None if pads is None else rebuilt(op, pads=pads)

    return mapped(op, [labels], [labels], (k for k, width in enumerate(widths) if width != (0, 0)), plan)


@maps("Tile")
def tile(op: Op) -> AxisMap | None:
    """b * d -> b * d"""
    labels, repeats = every_axis(op.result), op.operand(1).elements()
    if repeats is None or len(repeats) != len(labels):
        return None

    def plan(new: Layout) -> Rebuild | None:
        if new.results[0] == labels:
            return rebuilt(op)
        counts = static(tuple(1 if label == ADDED else repeats[label] for label in new.results[0]))
        return None if counts is None else rebuilt(op, {1: list(counts)})

    return mapped(op, [labels], [labels], (k for k, count in enumerate(repeats) if count != 1), plan)


@maps("Expand")
def expand(op: Op) -> AxisMap | None:
    """s d -> b s d"""
    labels = every_axis(op.result)

    def plan(new: Layout) -> Rebuild | None:
        source = with_rank(new.source, len(new.shape))
        target = tuple(1 if a == b else b for a, b in zip(source, new.shape, strict=True))
        if (numbers := static(target)) is not None:
            return rebuilt(op, {1: list(numbers)})
        return _expanded_again(op, source, new.shape) if new.results[0] == labels else None

    return mapped(op, [from_right(labels, op.operands[0])], [labels], (), plan, broadcasts=True)


def _expanded_again(op: Op, source: Shape, shape: Shape) -> Rebuild | None:
    """The Expand to a computed shape, rebuilt for other dimensions of the axes that it does not change."""
    before, after, given = op.operands[0].shape or (), op.result.shape or (), op.operand(1).elements()
    before = with_rank(before, len(after))
    axes = [k for k in range(len(after)) if (source[k], shape[k]) != (before[k], after[k])]
    if given is None or any(source[axis] != shape[axis] for axis in axes):
        return None
    positions = (axis - len(after) + len(given) for axis in axes)
    changed: dict[int, Dim] = {at: 1 for at in positions if at >= 0 and given[at] != 1}

    def rebuild(build: RawBuilder, operands: Sequence[Value]) -> list[Value]:
        return rebuilt(op)(build, [operands[0], _patched(build, operands[1], changed, len(given))])

    return rebuild if changed else rebuilt(op)


@maps("Gather")
def gather(op: Op) -> AxisMap | None:
    """a * d, b s -> a b s d"""
    data, count = op.operands[0], op.operand(1).rank or 0
    if (axis := op_axis(op)) is None:
        return None
    indices = tuple(range(axis + 1, axis + 1 + count))
    labels = tuple(label for label in range((data.rank or 0) + count) if label not in indices)

    def plan(new: Layout) -> Rebuild | None:
        source, picks = (each or () for each in new.operands)
        at = source.index(axis)
        return rebuilt(op, axis=at) if new.results[0] == source[:at] + picks + source[at + 1 :] else None

    result = labels[:axis] + indices + labels[axis + 1 :]
    return mapped(op, [labels, indices], [result], [axis], plan, runs=[(axis, *indices)])


@maps("GatherElements")
def gather_elements(op: Op) -> AxisMap | None:
    """b * d, b k d -> b k d. The indices may be shorter than the data along any axis."""
    labels = every_axis(op.result)
    sizes = zip(op.operands[0].shape or (), op.result.shape or (), strict=False)
    if (axes := normal_axes([stated_axis(op)], len(labels))) is None:
        return None

    def plan(new: Layout) -> Rebuild | None:
        is_alike = new.operands[0] == new.operands[1]
        return rebuilt(op, axis=new.results[0].index(axes[0])) if is_alike else None

    mixed = [*axes, *(label for label, (a, b) in enumerate(sizes) if a != b)]
    return mapped(op, [labels, labels], [labels], mixed, plan)


@maps(*RESIZES)
def resize(op: Op) -> AxisMap | None:
    """n c * * -> n c * *. Runtimes are fastest with the channels first, so no layout changes that."""
    labels, found = every_axis(op.result), Resize.of(op)
    if (resampled := found.resampled_axes) is None or found.crops:
        return None
    mixed = {*resampled, *(axis for axis in found.interpolated_axes if axis > 1)}

    def plan(new: Layout) -> Rebuild | None:
        order = new.results[0]
        if order == labels:
            return _resized_again(found, new)
        if ADDED in order or "axes" in op.attributes or not set(order[:2]).isdisjoint(mixed):
            return None
        # For integers, each layout has its own kernel, which truncates its sums differently or lacks the
        # mode.
        if found.interpolated_axes and found.x.dtype not in FLOATS:
            return None
        if found.scales is not None:
            scales = [found.scales[label] for label in order]
            if found.scales_operand is ABSENT:
                return rebuilt(op, scales=scales)
            return rebuilt(op, {2 if len(op.operands) > 2 else 1: scales})  # after the `roi`, if there is one
        return _with_sizes(found, new.shape) if found.stretches else None

    return mapped(op, [labels], [labels], mixed, plan)


def _with_sizes(found: Resize, sizes: Shape) -> Rebuild | None:
    numbers = static(sizes)
    return None if numbers is None else rebuilt(found.op, {len(found.op.operands) - 1: list(numbers)})


def _resized_again(found: Resize, new: Layout) -> Rebuild | None:
    """The Resize, rebuilt for other dimensions of the axes that it copies. Computed sizes are updated too."""
    op, axes, old = found.op, found.axes or (), found.op.result.shape or ()
    changed = {axes.index(axis): new.shape[axis] for axis in axes if new.shape[axis] != old[axis]}
    if found.sizes_operand is ABSENT or not changed:
        return rebuilt(op)
    if static(tuple(changed.values())) is None:
        return None

    def rebuild(build: RawBuilder, operands: Sequence[Value]) -> list[Value]:
        return rebuilt(op)(build, [*operands[:-1], _patched(build, operands[-1], changed, len(axes))])

    return _with_sizes(found, tuple(new.shape[axis] for axis in axes)) or rebuild


def _patched(build: RawBuilder, sizes: Value, changed: dict[int, Dim], count: int) -> Value:
    """The sizes with numbers at some positions."""
    parts = []
    for is_new, group in itertools.groupby(range(count), changed.__contains__):
        run = list(group)
        if is_new:
            parts.append(build.constant([changed[position] for position in run], sizes.dtype))
        else:
            parts.append(build.op("Slice", sizes, starts=run[:1], ends=[run[-1] + 1], axes=[0]))
    return build.op("Concat", *parts, axis=0)
