"""Transposes that cancel once the ops between them are rewritten for another layout.

This runs after decomposed operators have been fused, because it moves their axes.
"""

from __future__ import annotations

import itertools
from collections import Counter, deque
from collections.abc import Hashable, Iterator
from typing import NamedTuple, TypeAlias

from ....ir.dims.expressions import Dim, at_least, product
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axes import inverse, moves_only_ones
from ....ir.ops.base.axis_map import AxisMap, Labels, Layout, map_key
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.operator import axis_map
from ....ir.ops.base.reshape_plan import reshape_plan
from ....ir.ops.kinds import MOVEMENT, QUANTIZERS, ROUNDING_ALIKE
from ....ir.ops.transpose import Transpose
from ....ir.tensors.weights import permuted
from ....ir.types.value_types import Shape, static
from ...rewrite.portability import introduces
from ...rewrite.rewriter import Rewriter
from ...rule import rule

_MAX_OPS = 48
# A value with more users is not followed, which keeps the search linear in the graph.
_MAX_USERS = 16
# An op with more operands and results is wide. All of its branches are searched together, and only once.
_MAX_NARROW = 16

# For each new axis, the old axis that it comes from, or None for an added axis of dimension 1.
Order: TypeAlias = tuple[int | None, ...]


class _Member(NamedTuple):
    """An op in its new layout."""

    layout: Layout
    operand_orders: list[Order]
    result_orders: list[Order]
    # The elements that the op newly transposes itself, as Softmax does to work along an inner axis.
    hidden_moves: Dim


class _Answers(dict[Hashable, _Member | None]):
    """A cache of layout queries. The layers of a model repeat, so the same queries recur."""


class _Searched(set[tuple[Op, Order]]):
    """The wide ops that a search has entered in a layout. One from another branch would repeat that work."""


def _hidden_moves(axes: AxisMap, layout: Layout) -> Dim:
    old, mixed = axes.layout, axes.mixed
    if axes.op.kind in MOVEMENT or not mixed or old.source != old.shape:
        return 0
    was_last, is_last = old.results[0][-1] in mixed, layout.results[0][-1] in mixed
    return product(old.shape) * 2 * (was_last - is_last)


def _order(old: Labels, new: Labels) -> Order:
    return tuple(old.index(label) if label in old else None for label in new)


def _identity(value: Value) -> Order:
    return tuple(range(value.rank or 0))


def _arranged(shape: Shape, order: Order) -> Shape:
    return tuple(1 if axis is None else shape[axis] for axis in order)


def _is_neutral(shape: Shape, order: Order) -> bool:
    if len(order) != len(shape):
        return False
    for position, axis in enumerate(order):
        if axis != position and (shape[position] != 1 or (axis is not None and shape[axis] != 1)):
            return False
    return True


def _is_permutation(shape: Shape, order: Order) -> bool:
    return len(order) == len(shape) and None not in order


def _takes_one_op(shape: Shape, order: Order, opset: int) -> bool:
    if _is_permutation(shape, order):
        return True
    return moves_only_ones(shape, order) and reshape_plan(shape, _arranged(shape, order), opset) is not None


def _perm_of(op: Op | None, seed: Op) -> tuple[int, ...] | None:
    """The permutation of a Transpose that a rewrite at the seed may merge."""
    if op is None or op.kind != "Transpose" or op.region is not seed.region or op.result.kept:
        return None
    perm = Transpose(op).perm
    return perm if perm is not None and op.operands[0].rank is not None else None


def _member(op: Op, value: Value, order: Order, seed: Op, build: Rewriter) -> _Member | None:
    """The op rewritten for the layout in which one of its operands or results has this axis order."""
    if op.region is not seed.region or op.kind in QUANTIZERS or any(result.kept for result in op.results):
        return None
    position, answers = [*op.operands, *op.results].index(value), build.table(_Answers)
    question = map_key(op), position, order
    if question not in answers:
        answers[question] = _laid_out(op, position, order, build.opset)
    return answers[question]


def _laid_out(op: Op, position: int, order: Order, opset: int) -> _Member | None:
    if (axes := axis_map(op)) is None:
        return None
    labels = [*axes.operands, *axes.results][position]
    if labels is None or (axes.broadcasts and len(labels) != op.result.rank):
        return None
    layout = axes.permuted(tuple(labels[axis] for axis in order if axis is not None))
    if layout is None or axes.plan(layout) is None:
        return None
    triples = zip(op.operands, axes.operands, layout.operands, strict=True)
    orders = [_identity(value) if old is None else _order(old, new or ()) for value, old, new in triples]
    for operand, wanted in zip(op.operands, orders, strict=True):
        if operand.tensor is None and not _takes_one_op(operand.shape or (), wanted, opset):
            return None
    result_orders = list(map(_order, axes.results, layout.results))
    return _Member(layout, orders, result_orders, _hidden_moves(axes, layout))


def _regions(seed: Op, start: Value, order: Order, build: Rewriter) -> Iterator[dict[Op, _Member]]:
    """Growing sets of ops that adopt the new layout, for as long as a larger set may need fewer Transposes.

    The search moves away from the seed first, and turns back only for side branches that it has found. It
    gives up once the values that would need a new Transpose are as many as the Transposes it has met.
    Past a wide op, each set is twice as large as the last, so that judging them all takes linear time.
    """
    members: dict[Op, _Member] = {}
    pending = deque[tuple[Op, Value, Order]]()
    seen, upward, yielded = {seed}, start is not seed.result, 0
    transposes, stuck = {seed}, set[Value]()
    limit, searched = _MAX_OPS, build.table(_Searched)

    def follow(value: Value, order: Order) -> bool:
        """Queue the ops on both sides of a value. Returns whether the new layout may end there for free."""
        if value.tensor is not None or len(value.uses) > _MAX_USERS:
            return False
        if _is_neutral(value.shape or (), order):
            return True
        neighbours = [(value.producer, upward), *((user, not upward) for user in value.users)]
        count = len(transposes)
        for op, is_ahead in neighbours:
            if op is not None and op.kind == "Transpose":
                transposes.add(op)
            elif op is not None and _is_permutation(value.shape or (), order):
                (pending.appendleft if is_ahead else pending.append)((op, value, order))
        return len(transposes) > count

    follow(start, order)
    while pending and len(members) < limit:
        op, value, order = pending.popleft()
        if op in seen:
            continue
        seen.add(op)
        member = None if (op, order) in searched else _member(op, value, order, seed, build)
        width = len(op.operands) + len(op.results)
        if width > _MAX_NARROW:
            searched.add((op, order))
        if member is None:
            stuck.add(value)
            if len(stuck) >= len(transposes):
                return
            continue
        members[op] = member
        if width > _MAX_NARROW:
            limit += _MAX_OPS * width
        tensors = zip([*op.operands, *op.results], member.operand_orders + member.result_orders, strict=True)
        ends = [follow(tensor, its_order) for tensor, its_order in tensors if tensor is not value]
        if any(ends) and (limit == _MAX_OPS or len(members) >= 2 * yielded):
            yielded = len(members)
            yield dict(members)
    if yielded < len(members):
        yield members


class _Relayout:
    """The edits that put a set of ops into their new layouts."""

    def __init__(self, members: dict[Op, _Member], seed: Op, opset: int) -> None:
        self._members, self._seed, self._opset = members, seed, opset
        self._orders = {
            result: order
            for op, member in members.items()
            for result, order in zip(op.results, member.result_orders, strict=True)
        }
        self._merged = Counter[Op]()
        self._reads = {
            op: [self._source(*read) for read in zip(op.operands, member.operand_orders, strict=True)]
            for op, member in members.items()
        }
        # The results that other ops read, also through a Transpose, with the result that each comes from.
        self._exits: dict[Value, tuple[Value, Order]] = {}
        self.removed = {op: None for op, count in self._merged.items() if count == len(op.result.uses)}
        for result in self._orders:
            for user in result.users:
                if (perm := _perm_of(user, seed)) is None:
                    self._exits.update({} if user in members else {result: (result, _identity(result))})
                elif user not in self.removed:
                    self.removed[user] = None
                    self._exits[user.result] = result, perm
        wanted = dict.fromkeys(itertools.chain(*self._reads.values(), self._exits.values()))
        self._conversions = [read for read in wanted if not _is_neutral(*self._from_new(*read))]

    def _source(self, value: Value, order: Order) -> tuple[Value, Order]:
        """Where an operand comes from, once a Transpose before it is merged."""
        producer, shape = value.producer, value.shape or ()
        perm = _perm_of(producer, self._seed)
        if producer is None or perm is None or not _is_permutation(shape, order):
            return value, order
        source = producer.operands[0]
        if source not in self._orders and _is_neutral(shape, order):
            return value, order
        self._merged[producer] += 1
        return source, tuple(perm[axis] for axis in order if axis is not None)

    def _from_new(self, value: Value, order: Order) -> tuple[Shape, Order]:
        """The shape of a value once it is rebuilt, and the axis order relative to that shape."""
        shape, own = value.shape or (), self._orders.get(value)
        if own is None:
            return shape, order
        return _arranged(shape, own), tuple(None if axis is None else own.index(axis) for axis in order)

    def _is_folded(self, value: Value) -> bool:
        return value.tensor is not None and value not in self._orders

    @property
    def gain(self) -> int:
        """How many ops are saved, provided that no more elements are moved."""
        added = [self._from_new(*read) for read in self._conversions if not self._is_folded(read[0])]
        if len(added) >= len(self.removed) or not all(_takes_one_op(*move, self._opset) for move in added):
            return 0
        before = sum(product(known_shape(op.result)) for op in self.removed)
        after = sum(product(shape) for shape, order in added if not moves_only_ones(shape, order))
        hidden = sum(member.hidden_moves for member in self._members.values())
        return len(self.removed) - len(added) if at_least(before, after + hidden) else 0

    def carry_out(self, build: Rewriter) -> bool:
        folded = [value.tensor for value, _ in self._conversions if self._is_folded(value)]
        if not build.affords(sum(tensor.nbytes for tensor in folded if tensor), self._members):
            build.refuse("the transposed constants would exceed the size budget")
            return False
        if any(op.kind not in ROUNDING_ALIKE for op in self._members):
            build.approximates()
        new: dict[Value, Value] = {}
        converted: dict[tuple[Value, Order], Value] = {}

        def read(value: Value, order: Order) -> Value:
            if (value, order) not in converted:
                source, move = new.get(value, value), self._from_new(value, order)
                converted[value, order] = _converted(build, source, *move, self._is_folded(value))
            return converted[value, order]

        exits: dict[Op | None, list[tuple[Value, Order]]] = {}
        for value, order in self._exits.values():
            exits.setdefault(value.producer, []).append((value, order))
        for op in sorted(self._members, key=lambda op: op.order):
            build.at(op)
            operands = [ABSENT if value is ABSENT else read(value, order) for value, order in self._reads[op]]
            axes = axis_map(op)
            rebuild = None if axes is None else axes.plan(self._members[op].layout)
            assert rebuild is not None
            new.update(zip(op.results, rebuild(build, operands), strict=True))
            for value, order in exits.get(op, ()):
                read(value, order)
        for old, source in self._exits.items():
            build.replace(old, converted[source])
        build.release([*self._exits, *self._orders])
        return True


def _converted(build: Rewriter, value: Value, shape: Shape, order: Order, is_folded: bool) -> Value:
    if _is_neutral(shape, order):
        return value
    axes, target = [axis for axis in order if axis is not None], _arranged(shape, order)
    if is_folded and value.tensor is not None:
        ones = [axis for axis in range(len(shape)) if axis not in axes]
        return build.constant(permuted(value.tensor, axes + ones).reshaped(static(target) or ()))
    if _is_permutation(shape, order):
        return build.op("Transpose", value, perm=axes)
    reshape = reshape_plan(shape, target, build.opset)
    assert reshape is not None
    return reshape(build, value)


def _cancel(seed: Op, start: Value, order: Order, build: Rewriter) -> bool:
    changes = (_Relayout(members, seed, build.opset) for members in _regions(seed, start, order, build))
    best = max(changes, key=lambda change: change.gain, default=None)
    return best is not None and best.gain > 0 and best.carry_out(build)


@introduces("mirrored channels")
@rule("Transpose", exact=True, since=7)
def transpose_across_elementwise(op: Op, build: Rewriter) -> bool:
    """Transpose(f(Transpose(x), c)) -> f(x, transposed c).

    Here f is any chain of elementwise ops, Pad, Concat, Slice, Gather, Softmax, Split, reductions and
    reshapes. The rule fires if fewer Transposes remain and they move no more data than before.
    """
    perm = _perm_of(op, op)
    return perm is not None and _cancel(op, op.operands[0], perm, build)


@introduces("mirrored channels")
@rule("Transpose", exact=True, since=7)
def elementwise_of_transposes(op: Op, build: Rewriter) -> bool:
    """f(Transpose(x, p), Transpose(y, p)) -> Transpose(f(x, y), p).

    The ops f and the conditions are those of `transpose_across_elementwise`.
    """
    perm = _perm_of(op, op)
    return perm is not None and _cancel(op, op.result, tuple(inverse(perm)), build)
