"""How much arithmetic ops do, and how many bytes they move."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import attrs

from ..dims.expressions import Dim, evaluate, maximum, symbols, total
from ..dims.proofs import at_most
from ..graph.control import is_branch, loop_states, scan_length, taken_branch, trip_count
from ..graph.module import Function, Module
from ..graph.op import Op
from ..graph.region import Region, input_symbols
from ..graph.value import ABSENT
from ..ops.base.operator import has_trait, multiply_adds
from ..ops.base.traits import Trait
from ..ops.kinds import MEASURING


@attrs.frozen
class OpCost:
    """The cost of one run of an op. None stands for a figure that is unknown."""

    multiply_adds: Dim | None
    bytes: Dim | None
    """What the op reads plus what it writes."""


@attrs.frozen
class Cost:
    """The result of `cost`."""

    ops: dict[Op, OpCost] = attrs.field(repr=False)
    """One run of each op. A branch, loop or call includes what is inside it."""
    multiply_adds: Dim
    """One run of the model, without the ops in `uncounted`."""
    bytes: Dim
    """One run of the model, without the ops in `unsized`."""
    uncounted: frozenset[Op]
    unsized: frozenset[Op]
    _names: frozenset[str] = attrs.field(repr=False)

    def evaluate(self, sizes: Mapping[str, int] | None = None, /, **more: int) -> Cost:
        """The same costs with numbers substituted for these names."""
        given = {**(sizes or {}), **more}
        # The totals come first, because they contain the names to suggest for a misspelled one.
        count, moved = (evaluate(size, given, self._names) for size in (self.multiply_adds, self.bytes))

        def at(size: Dim | None) -> Dim | None:
            return None if size is None else evaluate(size, given, given)

        ops = {op: OpCost(at(own.multiply_adds), at(own.bytes)) for op, own in self.ops.items()}
        return attrs.evolve(self, ops=ops, multiply_adds=count, bytes=moved)


def op_cost(op: Op) -> OpCost:
    """The cost of one run of an op, from the types that its values have now.

    The figures may hold unnamed symbols. Those of an op with regions are unknown here; `cost` has them.
    """
    return OpCost(None, None) if op.regions else OpCost(multiply_adds(op), _bytes_moved(op))


def cost(module: Module) -> Cost:
    """The multiply-adds and bytes of each op and of the model. `onnxlathe.infer` fills in the shapes.

    An If counts as its larger branch, and a loop as its body times its number of iterations.
    """
    counts, moved = _Tally(module, multiply_adds), _Tally(module, _bytes_moved)
    ops = {op: OpCost(counts.ops[op], moved.ops[op]) for op in module.walk()}
    names = frozenset(symbol.name for symbol in input_symbols(module.graph) if symbol.name)
    return Cost(ops, counts.total, moved.total, frozenset(counts.missing), frozenset(moved.missing), names)


def total_multiply_adds(module: Module) -> Dim | None:
    """The model's multiply-adds, if all of them are known."""
    counts = _Tally(module, multiply_adds)
    return None if counts.missing else counts.total


class _Tally:
    """One figure, summed over a module. The ops in `missing` are left out of the total."""

    def __init__(self, module: Module, measure: Callable[[Op], Dim | None]) -> None:
        self._module, self._measure = module, measure
        self._inputs = input_symbols(module.graph)
        self._calls: dict[Function, Dim | None] = {}
        self.ops: dict[Op, Dim | None] = {}
        for function in module.call_order():
            known, missing = self._region(function.body)
            self._calls[function] = None if missing else known
        self.total, self.missing = self._region(module.graph)

    def _follows_from_inputs(self, size: Dim) -> bool:
        """Any other symbol depends on data, so in a loop it may differ in each iteration."""
        return all(symbol.name or symbol in self._inputs for symbol in symbols(size))

    def _region(self, region: Region) -> tuple[Dim, list[Op]]:
        parts, missing = [], []
        for op in region.ops:
            known, inside = self._nested(op) if op.regions else self._plain(op)
            if known is None or not self._follows_from_inputs(known):
                missing.append(op)
            else:
                parts.append(known)
                missing += inside
            self.ops[op] = None if inside else known
        return total(parts), missing

    def _plain(self, op: Op) -> tuple[Dim | None, list[Op]]:
        function = self._module.callee(op)
        return self._measure(op) if function is None else self._calls[function], []

    def _nested(self, op: Op) -> tuple[Dim | None, list[Op]]:
        found = {region: self._region(region) for region in op.regions}
        if is_branch(op):
            if (taken := taken_branch(op)) is not None and taken in found:
                return found[taken]
            (a, first), (b, second) = found.values()
            return _larger(a, b), first + second
        if loop_states(op) is None:
            return None, []
        body, missing = found[op.regions[0]]
        trips = scan_length(op) if op.kind == "Scan" else trip_count(op)
        if trips == 0 or (body == 0 and not missing):
            return 0, []
        if trips is None or not self._follows_from_inputs(trips):
            return None, []
        return trips * body, missing


def _larger(a: Dim, b: Dim) -> Dim:
    """`at_most` proves more than `maximum` does, at a price that is too high for inference."""
    if at_most(a, b):
        return b
    return a if at_most(b, a) else maximum(a, b)


def _bytes_moved(op: Op) -> Dim | None:
    if op.kind == "Constant":
        return 0
    written = [result for result in op.results if result.name != ""]
    read = op.operands
    if op.kind in MEASURING:
        read = []
    elif has_trait(op, Trait.READS_PART):
        read = [*written, *read[1:]]
    sizes = []
    for value in [*dict.fromkeys(read), *written]:
        if value is not ABSENT:
            if (size := value.nbytes) is None:
                return None
            sizes.append(size)
    return total(sizes)
