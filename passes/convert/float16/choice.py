"""Choosing, among the units that may be float16, those that leave few Casts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from ....ir.graph.value import Value
from ....ir.ops.kinds import MOVEMENT
from ....ir.tensors.tensor import SMALL
from ..retyping.units import Unit, plain_kind
from .operators import HALVING, HEAVY

# A Cast in a loop counts as this many outside it.
_TRIPS = 8
_SWEEPS = 2


def choose(units: Sequence[Unit], is_barred: Callable[[Unit], bool]) -> list[Unit]:
    """The units to convert.

    Layers and the readers of large constants are always converted. Any other op is converted unless that
    takes more Casts, which a few sweeps determine. The float16 region first shrinks as far as it can without
    adding Casts, so that its boundary reaches the points where Casts merge, and then it grows again.
    """
    makers = {value: unit for unit in units for value in unit.makes}
    readers = {use: unit for unit in units for use in unit.reads}

    def is_possible(unit: Unit) -> bool:
        """Cast does not accept a sequence, so a sequence that meets a fixed type keeps its type."""
        for value in unit.values:
            if not value.dtype and value not in fitting:
                fitting[value] = value in makers and all(use in readers for use in value.uses)
        return not is_barred(unit) and all(fitting.get(value, True) for value in unit.values)

    fitting: dict[Value, bool] = {}
    blocks = [
        block for block in _connected(units, lambda value: not value.dtype) if all(map(is_possible, block))
    ]
    casts = _Casts()
    possible = [unit for block in blocks for unit in block]
    for island in _connected(possible, lambda value: not value.is_constant):
        added = casts.flip(island)
        if not any(map(_is_rewarding, island)) and added > _work(island):
            casts.flip(island)
    free = [block for block in blocks if block[0] in casts.half and not any(map(_is_rewarding, block))]
    for retreating in (True, False):
        for block in [*free, *reversed(free)] * _SWEEPS:
            if (block[0] in casts.half) == retreating and casts.flip(block) > 0:
                casts.flip(block)
    return [unit for unit in units if unit in casts.half]


def _is_rewarding(unit: Unit) -> bool:
    if not unit.passes and plain_kind(unit.op) in HEAVY:
        return True
    return any(value.tensor is not None and value.tensor.nbytes > SMALL for value in unit.operands)


def _work(units: Iterable[Unit]) -> int:
    return sum(not unit.passes and unit.op.kind not in MOVEMENT and bool(unit.reads) for unit in units)


def _connected(units: Sequence[Unit], links: Callable[[Value], bool]) -> list[list[Unit]]:
    """The groups of units that share values of some kind, in the order of their first ones."""
    sharing: dict[Value, list[Unit]] = {}
    for unit in units:
        for value in filter(links, unit.values):
            sharing.setdefault(value, []).append(unit)
    seen: set[Unit] = set()
    groups = []
    for first in units:
        group, pending = [], [first]
        while pending:
            if (unit := pending.pop()) not in seen:
                seen.add(unit)
                group.append(unit)
                pending += [other for value in unit.values for other in sharing.pop(value, ())]
        if group:
            groups.append(group)
    return groups


class _Casts:
    """Counts the Casts that a choice takes: one for each value that is read in another type than its own."""

    def __init__(self) -> None:
        self.half: set[Unit] = set()
        self._made_half: set[Value] = set()
        self._half_reads = Counter[Value]()
        self._reads: dict[Value, int] = {}

    def flip(self, units: Sequence[Unit]) -> int:
        """Give the units the other type, and return how many Casts that adds."""
        values = {value for unit in units for value in unit.values}
        before = sum(map(self._cost, values))
        for unit in units:
            step = -1 if unit in self.half else 1
            self.half ^= {unit}
            self._made_half ^= set(unit.makes)
            for value in unit.operands:
                self._half_reads[value] += step
        return sum(map(self._cost, values)) - before

    def _cost(self, value: Value) -> int:
        if value.is_constant:
            return 0
        if value not in self._reads:
            self._reads[value] = sum(not HALVING.is_moot_for(user) for user, _ in value.uses)
            self._half_reads[value] += sum(HALVING.is_done_by(user) for user, _ in value.uses)
        if value in self._made_half or HALVING.source(value):
            is_cast = self._half_reads[value] < self._reads[value]
        else:
            is_cast = self._half_reads[value] > 0
        return _trips(value) if is_cast else 0


def _trips(value: Value) -> int:
    trips, region = 1, value.region
    while region is not None and (op := region.parent) is not None:
        trips, region = trips * (1 if op.kind == "If" else _TRIPS), op.region
    return trips
