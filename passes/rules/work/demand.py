"""Liveness within a tensor: which part of each value is read, found backwards over the axis maps."""

from __future__ import annotations

import heapq
import math
from typing import NamedTuple

import numpy as np

from ....ir.analysis.quantizers import is_quantized
from ....ir.dims.expressions import MAX_SIZE, Dim
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.attention import Attention
from ....ir.ops.base.axis_map import AxisMap, Rebuild
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.operator import axis_map, op_axis
from ....ir.ops.concat import Concat
from ....ir.ops.conv import Conv
from ....ir.ops.kinds import RESHAPES
from .parts import Cut, Merged, Part, Picked, Positions, Span
from .selectors import Selection, selection

# An op with more results, or with more uses of one, stays whole. This keeps the analysis linear in the graph.
_MAX_USES = 64
_MAX_REGROUPED = 1 << 20
# A larger set of ops is narrowed only to half of a static axis, or to a few positions of a symbolic one.
# Otherwise each Slice of a chain would rebuild everything before it.
_MAX_OPS_FOR_A_TRIM, _FEW = 128, 16
# onnxruntime's fast depthwise kernel takes the channels in blocks of up to this many.
_CHANNEL_BLOCK = 16


class Narrowed(NamedTuple):
    """An op that computes only a part of its results."""

    # For each operand that it still reads, by position, the part that it needs, or None for the whole.
    reads: dict[int, Cut | None]
    gives: list[Cut | None]
    rebuild: Rebuild


class Demand:
    """The ops before a value that can compute less, since all their users read only a part of one axis.

    An op with a result that some user needs whole stays as it is, and the search ends there.
    """

    def __init__(self, start: Value, axis: int, *, merges: bool) -> None:
        """`merges` lets a part pass into an axis that a reshape has merged with others."""
        self._merges = merges
        self.narrowed: dict[Op, Narrowed] = {}
        # The Slices, Gathers and Splits that read the results of those ops.
        self.selections: dict[Op, Selection] = {}
        self._axes = {start: axis}
        # The last op comes first, so that all its users are decided.
        pending = [(-op.order, op) for op in [start.producer] if op is not None]
        seen = {op for _, op in pending}
        while pending:
            op = heapq.heappop(pending)[1]
            if not self._narrow(op):
                continue
            if len(self.narrowed) == _MAX_OPS_FOR_A_TRIM and not self._is_deep_cut(start):
                self.narrowed, self.selections = {}, {}
                return
            for index, cut in self.narrowed[op].reads.items():
                value = op.operands[index]
                if cut is not None and (producer := value.producer) and producer.region is op.region:
                    self._axes.setdefault(value, cut.axis)
                    if producer not in seen:
                        seen.add(producer)
                        heapq.heappush(pending, (-producer.order, producer))

    def _is_deep_cut(self, start: Value) -> bool:
        cut, size = self._read(start, self._axes[start], {}), known_shape(start)[self._axes[start]]
        length = None if cut is None else cut.part.length(size if isinstance(size, int) else MAX_SIZE)
        return isinstance(length, int) and length <= (size // 2 if isinstance(size, int) else _FEW)

    def _narrow(self, op: Op) -> bool:
        if len(op.results) > _MAX_USES or any(
            len(result.uses) > _MAX_USES or result.kept for result in op.results
        ):
            return False
        if is_quantized(op):
            return False
        value = next(result for result in op.results if result in self._axes)
        selections: dict[Op, Selection] = {}
        cut = self._read(value, self._axes[value], selections)
        if cut is None or cut.shape(value) in (None, value.shape):
            return False
        if (narrowed := _concatenated(op, cut) or _by_axis_map(op, value, cut, self._merges)) is None:
            return False
        for other, given in zip(op.results, narrowed.gives, strict=True):
            if given is None or other is value or not other.uses:
                continue
            if given.joined(self._read(other, given.axis, selections)) != given:
                return False
        self.narrowed[op] = narrowed
        self.selections |= selections
        return True

    def _read(self, value: Value, axis: int, selections: dict[Op, Selection]) -> Cut | None:
        """The part that all users read together, or None if that may be all of the value."""
        joined = None
        for user, index in value.uses:
            if user in self.narrowed:
                if index not in self.narrowed[user].reads and user.kind == "Concat":
                    continue
                cut = self.narrowed[user].reads.get(index)
            elif index == 0 and user.region is value.region and (found := selection(user, axis)):
                cut, selections[user] = Cut(axis, found.part), found
            else:
                return None
            if cut is None or cut.axis != axis or (joined := cut.joined(joined or cut)) is None:
                return None
        return joined


def _concatenated(op: Op, cut: Cut) -> Narrowed | None:
    """A Concat along the cut axis reads a part of each operand, and drops those that give it nothing."""
    if op.kind != "Concat" or op_axis(op) != cut.axis:
        return None
    if (found := Concat(op).sections) is None or not isinstance(cut.part, Positions):
        return None
    reads: dict[int, Cut | None] = {}
    offset, places = 0, cut.part.places
    for index, size in enumerate(found[1]):
        own = places[(offset <= places) & (places < offset + size)] - offset
        if len(own):
            reads[index] = Cut(cut.axis, Positions(own)) if len(own) < size else None
        offset += size
    return Narrowed(reads, [cut], lambda build, parts: [build.op("Concat", *parts, axis=cut.axis)])


def _by_axis_map(op: Op, value: Value, cut: Cut, merges: bool) -> Narrowed | None:
    axes = Attention(op).axis_map(sees_all=True) if _is_last_query(op, value, cut) else axis_map(op)
    if axes is None:
        return None
    labels, shape = axes.results[op.results.index(value)], known_shape(value)
    label, size = labels[cut.axis], shape[cut.axis]
    if op.kind in RESHAPES:
        return _reshaped(axes, cut, merges)
    if label in axes.mixed or _leaves_fast_kernel(op, cut):
        return None
    reads: dict[int, Cut | None] = {}
    for index, (operand, own) in enumerate(zip(op.operands, axes.operands, strict=True)):
        reads[index] = None
        if own is None or label not in own:
            continue
        axis = own.index(label)
        if (own_size := known_shape(operand)[axis]) == 1:
            continue
        part = _aligned(cut.part, size, own_size)
        if part is None:
            return None
        reads[index] = Cut(axis, part)
    gives = [Cut(own.index(label), cut.part) if label in own else None for own in axes.results]
    if isinstance(cut.part, Picked) and None in gives:  # it would be built too late for its other users
        return None
    source = op.operands[0].shape if reads[0] is None else reads[0].shape(op.operands[0])
    result = op.result.shape if gives[0] is None else gives[0].shape(op.result)
    rebuild = None if source is None or result is None else axes.plan(axes.resized(source, result))
    return rebuild and Narrowed(reads, gives, rebuild)


def _reshaped(axes: AxisMap, cut: Cut, merges: bool) -> Narrowed | None:
    label = axes.results[0][cut.axis]
    leader = axes.leaders.get(label, label)
    before, after = (
        [axis for axis, own in enumerate(labels) if axes.leaders.get(own, own) == leader]
        for labels in (axes.operands[0] or (), axes.results[0])
    )
    source, shape, part = axes.layout.source, axes.layout.shape, cut.part
    if isinstance(part, Merged) and len(after) == 1 and tuple(source[axis] for axis in before) == part.sizes:
        read = Cut(before[part.inner.axis], part.inner.part)
    elif label not in axes.mixed and (outer := _regrouped(axes, label, part)) is not None:
        read = Cut(before[0], outer)
    elif merges and len(before) == 1 < len(after) and isinstance(part, Positions | Span):
        read = Cut(before[0], Merged(tuple(shape[axis] for axis in after), Cut(after.index(cut.axis), part)))
    else:
        return None
    smaller, result = read.applied(source), cut.applied(shape)
    rebuild = None if smaller is None or result is None else axes.plan(axes.resized(smaller, result))
    return rebuild and Narrowed({0: read}, [cut], rebuild)


def _aligned(part: Part, size: Dim, own_size: Dim) -> Part | None:
    """The part of an operand's axis that is either as long as the result's, or broadcast."""
    if own_size == size:
        return part
    return part if isinstance(part, Span) and part.touches_end else None


def _regrouped(axes: AxisMap, label: int, part: Part) -> Part | None:
    """The same elements on the outer axis of a reshape's operand."""
    sides = [(axes.operands[0] or (), axes.layout.source), (axes.results[0], axes.layout.shape)]
    before, after = (axes.unit(labels, shape, label) for labels, shape in sides)
    outer, size = (shape[labels.index(label)] for labels, shape in sides)
    if before == after:
        return part if outer == size else None
    if not isinstance(part, Positions) or not isinstance(before, int) or not isinstance(after, int):
        return None
    common = math.gcd(before, after)
    before, after = before // common, after // common
    if len(part.places) * after > _MAX_REGROUPED:
        return None
    elements = (part.places[:, None] * after + np.arange(after)).ravel()
    found = Positions.among(elements // before)
    return found if len(found.places) * before == len(elements) else None


def _is_last_query(op: Op, value: Value, cut: Cut) -> bool:
    """With as many queries as new keys, causal attention hides no key from the last query."""
    if op.kind != "Attention" or not Attention(op).is_causal or value is not op.result:
        return False
    if any(x.rank != value.rank for x in op.operands[:3]) or cut.axis + 2 != value.rank:
        return False
    queries, keys = (known_shape(x)[-2] for x in op.operands[:2])
    last = Positions(np.array([queries - 1])) if isinstance(queries, int) else Span(-1, 0)
    return queries == keys and cut.part == last


def _leaves_fast_kernel(op: Op, cut: Cut) -> bool:
    if op.kind != "Conv" or cut.axis != 1 or (groups := Conv(op).groups) % _CHANNEL_BLOCK:
        return False
    left = cut.part.length(groups)
    return not isinstance(left, int) or (left % _CHANNEL_BLOCK != 0 and 4 * left > groups)
