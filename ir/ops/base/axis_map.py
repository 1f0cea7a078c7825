"""Axis maps: a label for each axis of an op's tensors, as in an einsum equation."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from ...dims.expressions import Dim, product
from ...graph.op import Op
from ...graph.raw_builder import RawBuilder
from ...graph.value import ABSENT, Value, store
from ...types.dtypes import FLOATS
from ...types.value_types import MAX_RANK, Shape
from . import construction
from .axes import normal_axes

Labels: TypeAlias = tuple[int, ...]
# The label of an axis that is added in front.
ADDED = -1


class Layout(NamedTuple):
    """The labels of an op's tensors, and the shapes of its first operand and first result.

    An operand without labels is an argument, such as `axes`, or is read in full. It is passed on unchanged.
    """

    operands: tuple[Labels | None, ...]
    results: tuple[Labels, ...]
    source: Shape
    shape: Shape

    def positions(self, labels: Labels) -> list[int]:
        """The axes of the first result that have these labels."""
        return list(map(self.results[0].index, labels))


# Rebuilds the op from operands that are laid out as planned.
Rebuild: TypeAlias = Callable[[RawBuilder, Sequence[Value]], list[Value]]
# How to rebuild the op in a layout, or None if the operator cannot work in that one.
Planner: TypeAlias = Callable[[Layout], Rebuild | None]


class AxisMap(NamedTuple):
    """Axes with the same label correspond to each other.

    Along any label that is not `mixed`, slicing the operands and running the op equals running it and slicing
    the results. An operand axis of dimension 1 is broadcast, and is not sliced.
    """

    op: Op
    layout: Layout
    mixed: frozenset[int]
    plan: Planner
    # Whether the operands are aligned with the result from the right.
    broadcasts: bool = False
    # For a label that always directly follows others, the first of that run.
    leaders: Mapping[int, int] = {}
    # The operands that the op broadcasts, although it does not align them all with the result.
    stretched: frozenset[int] = frozenset()

    def is_broadcast(self, index: int) -> bool:
        """Whether an axis of dimension 1 in this operand is broadcast to any dimension along its label."""
        return self.broadcasts or index in self.stretched

    @property
    def operands(self) -> tuple[Labels | None, ...]:
        return self.layout.operands

    @property
    def results(self) -> tuple[Labels, ...]:
        return self.layout.results

    def unit(self, labels: Labels, shape: Shape, label: int) -> Dim:
        """The elements that one step along a label covers. It is not 1 where a reshape splits the axis."""
        sizes = zip(labels, shape, strict=True)
        return product(size for each, size in sizes if self.leaders.get(each) == label and each in self.mixed)

    def resized(self, source: Shape, shape: Shape) -> Layout:
        """The layout in which independent axes have other dimensions."""
        return self.layout._replace(source=source, shape=shape)

    def permuted(self, wanted: Labels) -> Layout | None:
        """The layout in which one of the tensors has its labels in this order, and the others follow it."""
        leader = self.leaders.get
        order = list(dict.fromkeys(leader(label, label) for label in wanted))
        every = sorted({leader(k, k) for labels in (*self.operands, *self.results) for k in labels or ()})
        for position, label in enumerate(every):
            if label not in order:
                order.insert(order.index(every[position - 1]) + 1 if position else 0, label)

        def arranged(labels: Labels) -> Labels:
            return tuple(sorted(labels, key=lambda label: (order.index(leader(label, label)), label)))

        if arranged(wanted) != wanted:
            return None
        operands = [labels and arranged(labels) for labels in self.operands]
        return self._relabelled(operands, [arranged(labels) for labels in self.results], 1)

    def extended(self, operands: Collection[int], size: Dim) -> Layout | None:
        """The layout in which these operands and all results have one more axis in front."""
        if any(self.operands[index] is None for index in operands):
            return None
        new = [(ADDED, *(old or ())) if index in operands else old for index, old in enumerate(self.operands)]
        return self._relabelled(new, [(ADDED, *labels) for labels in self.results], size)

    def _relabelled(self, operands: list[Labels | None], results: list[Labels], added: Dim) -> Layout:
        old = self.layout
        for index, labels in enumerate(operands):
            if labels and self.broadcasts:
                operands[index] = _aligned(labels, self._sizes(index), results[0])
        source, shape = (
            tuple((sizes | {ADDED: added} if ADDED in labels else sizes).get(label, 1) for label in labels)
            for labels, sizes in [
                (operands[0] or (), self._sizes(0)),
                (results[0], dict(zip(old.results[0], old.shape, strict=True))),
            ]
        )
        return Layout(tuple(operands), tuple(results), source, shape)

    def _sizes(self, index: int) -> dict[int, Dim]:
        return dict(zip(self.operands[index] or (), self.op.operands[index].shape or (), strict=False))


def _aligned(labels: Labels, sizes: Mapping[int, Dim], result: Labels) -> Labels:
    """The shortest suffix of the result's labels with the operand's rank and all its axes that are not 1."""
    starts = [result.index(label) for label in labels if sizes.get(label) != 1]
    return result[min([len(result) - len(labels), *starts]) :]


def map_key(op: Op) -> Hashable:
    """All that a map and its plans depend on: the attributes, the types, and the contents of arguments."""
    operands = []
    for value in op.operands:
        tensor = value.tensor
        # A float argument, such as the scales of a Resize, has one number for each axis.
        numbers = (
            tensor if tensor is not None and tensor.dtype in FLOATS and tensor.size <= MAX_RANK else None
        )
        operands.append((value.type, tensor is None, value.elements(), numbers))
    attributes = [(name, attribute.value) for name, attribute in op.attributes.items()]
    return op.kind, op.version, *attributes, *operands, *[result.shape for result in op.results]


def mapped(
    op: Op,
    operands: Sequence[Labels | None],
    results: Sequence[Labels],
    mixed: Iterable[int],
    plan: Planner,
    *,
    broadcasts: bool = False,
    runs: Iterable[Sequence[int]] = (),
) -> AxisMap | None:
    """A map, or None if the labels do not fit the ranks. Labels are numbered in the order of the axes.

    Operands beyond those given have no labels. Each of the `runs` stays together in every layout.
    """
    given = zip(op.operands, [*operands, *[None] * len(op.operands)], strict=False)
    labelled = tuple(None if value is ABSENT else labels for value, labels in given)
    if len(results) < len(op.results):
        return None
    tensors = [*zip(op.operands, labelled, strict=True), *zip(op.results, results, strict=False)]
    if any(
        labels is not None and value.name != "" and len(labels) != value.rank for value, labels in tensors
    ):
        return None
    layout = Layout(
        labelled, tuple(results[: len(op.results)]), op.operands[0].shape or (), op.result.shape or ()
    )
    leaders = {label: run[0] for run in runs for label in run[1:]}
    return AxisMap(op, layout, frozenset(mixed), plan, broadcasts, leaders)


def rebuilt(op: Op, operands: Mapping[int, Any] | None = None, **attributes: Any) -> Rebuild:
    """The same op, with other attributes, and with other constant operands at some positions."""

    def rebuild(build: RawBuilder, given: Sequence[Value]) -> list[Value]:
        values = list(given)
        for index, data in (operands or {}).items():
            values[index] = build.constant(data, values[index].dtype)
        results = construction.rebuild(build, op, values, **attributes)
        if (made := results[0].producer) is not None:
            made.extra = op.extra
        for old, new in zip(op.results, results, strict=True):
            if old.name == "":
                store(new, "name", "")
        return results

    return rebuild


def every_axis(value: Value) -> Labels:
    return tuple(range(value.rank or 0))


def from_right(labels: Labels, value: Value) -> Labels:
    """The labels of an operand that is broadcast against a tensor with these labels."""
    return labels[max(len(labels) - (value.rank or 0), 0) :]


def is_end(part: Labels | None, whole: Labels) -> bool:
    return not part or whole[-len(part) :] == part


def by_equation(op: Op, equation: str, plan: Callable[[Layout], Rebuild] | None = None) -> AxisMap | None:
    """The map of an op whose axes may change their dimensions, but not their positions.

    In the equation, each word is an independent axis, `*` a mixed one, and `...` any number of mixed ones. An
    operand that is `-` or left out is read whole, and one that starts with `~` may lack axes in front.
    """
    names: dict[str, int] = {}
    fresh = itertools.count()

    def labels(text: str, value: Value) -> Labels:
        words = text.removeprefix("~").split()
        if "..." in words:
            words[-1:] = ["*"] * ((value.rank or 0) - len(words) + 1)
        found = tuple(next(fresh) if word == "*" else names.setdefault(word, next(fresh)) for word in words)
        return from_right(found, value) if text.startswith("~") else found

    left, right = ([part.strip() for part in side.split(",")] for side in equation.split("->"))
    operands = [None if text == "-" else labels(text, v) for text, v in zip(left, op.operands, strict=False)]
    results = [labels(text, value) for text, value in zip(right, op.results, strict=False)]

    def in_place(new: Layout) -> Rebuild | None:
        if found is None or new[:2] != found.layout[:2]:
            return None
        return rebuilt(op) if plan is None else plan(new)

    found = mapped(op, operands, results, set(range(next(fresh))) - set(names.values()), in_place)
    stretched = frozenset(index for index, text in enumerate(left) if text.startswith("~"))
    return found and found._replace(stretched=stretched)


def by_first_axis(op: Op, data: Collection[int], *, broadcasts: bool = True) -> AxisMap | None:
    """n * -> n *, for the operands at these positions. One of a lower rank is read whole."""
    text = "~n ..." if broadcasts else "n ..."
    texts = (text if at in data and x.rank == op.result.rank else "-" for at, x in enumerate(op.operands))
    return by_equation(op, f"{', '.join(texts)} -> n ...") if op.result.rank else None


def along_axis(op: Op, axis: int, *, count: int = 1) -> AxisMap | None:
    """b * d -> b * d, for the first `count` operands of an op that works along its `axis`"""
    labels = every_axis(op.operands[0])
    axes = normal_axes([axis], len(labels))
    if axes is None:
        return None

    def plan(new: Layout) -> Rebuild | None:
        if any(operand != new.results[0] for operand in new.operands[:count]):
            return None
        return rebuilt(op, axis=new.results[0].index(axes[0]))

    return mapped(op, [labels] * count, [labels] * len(op.results), axes, plan)


def along_last_axes(op: Op, first: int, *, names_axis: bool = True, count: int = 1) -> AxisMap | None:
    """b s * -> b s *, where the axes from `first` on are mixed and must stay last."""
    labels = every_axis(op.result)
    axes = normal_axes([first], len(labels))
    if axes is None:
        return None
    mixed = labels[axes[0] :]

    def plan(new: Layout) -> Rebuild | None:
        result = new.results[0]
        if new.operands[0] != result or not all(is_end(part, result) for part in (mixed, *new.operands)):
            return None
        moved = names_axis and first >= 0 and len(result) != len(labels)
        return rebuilt(op, axis=len(result) - len(mixed)) if moved else rebuilt(op)

    operands = [from_right(labels, operand) for operand in op.operands[:count]]
    return mapped(op, operands, [labels] * len(op.results), mixed, plan)
