"""Liveness: which values are needed, for how long, and how much memory they take together."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from ..graph.module import Module
from ..graph.op import Op
from ..graph.region import Region
from ..graph.value import ABSENT, Value, stored_data
from .dataflow import dependencies
from .memory import Lifetime, lifetimes, peak_of, with_sizes


@attrs.frozen
class Liveness:
    """The result of `liveness`."""

    live: frozenset[Value]
    """The values that can reach an output."""
    ops: frozenset[Op]
    """The ops with a live result."""
    ranges: dict[Value, tuple[int, int]]
    """For each live value, the positions in its region's `ops` of its definition and last use.

    Parameters and initializers start at -1, and outputs end at `len(region.ops)`.
    """
    peak_bytes: int
    """The most bytes that the main graph holds at once, initializers aside. An unread result counts too."""
    unsized: frozenset[Value]
    """The values that `peak_bytes` leaves out, because their shape is not a known constant."""
    _lifetimes: dict[Value, Lifetime] = attrs.field(repr=False, eq=False)

    def evaluate(self, sizes: Mapping[str, int] | None = None, /, **more: int) -> Liveness:
        """The same with `peak_bytes` and `unsized` for these values of the named dimensions."""
        sized = with_sizes(self._lifetimes, {**(sizes or {}), **more})
        return Liveness(self.live, self.ops, self.ranges, *peak_of(sized), sized)


def liveness(module: Module) -> Liveness:
    """Trace the outputs back through operands, captures and loop-carried edges.

    A captured value lives until the last op that captures it ends. Sizes come from the types
    that values have now: `onnxlathe.infer` fills them in.
    """
    import networkx as nx

    graph: nx.DiGraph[object] = nx.DiGraph()
    graph.add_node("outputs")
    graph.add_edges_from(edge for op in module.walk() for edge in dependencies(op))
    graph.add_edges_from(("outputs", output) for root in module.roots for output in root.outputs)
    needed = nx.descendants(graph, "outputs") - {ABSENT}
    live = frozenset(item for item in needed if isinstance(item, Value))
    ops = frozenset(item for item in needed if isinstance(item, Op))
    ranges: dict[Value, tuple[int, int]] = {}
    for root in module.roots:
        _measure(root, live, ops, ranges)
    held = {
        value: lifetime
        for value, lifetime in lifetimes(module.graph, ops.__contains__).items()
        if value.producer is not None or (value in live and stored_data(value) is None)
    }
    return Liveness(live, ops, ranges, *peak_of(held), held)


def _measure(
    region: Region, live: frozenset[Value], ops: frozenset[Op], ranges: dict[Value, tuple[int, int]]
) -> list[Value]:
    """Fill in the ranges of a region's values, and return what its live ops capture."""
    ranges.update((value, (-1, -1)) for value in [*region.params, *region.initializers] if value in live)
    captured = []
    for position, op in enumerate([*region.ops, region.terminator]):
        if op not in ops and not op.is_terminator:
            continue
        inner = [value for nested in op.regions for value in _measure(nested, live, ops, ranges)]
        for value in [*op.operands, *inner]:
            if value in ranges and value.region is region:
                ranges[value] = ranges[value][0], position
            elif value in ranges:
                captured.append(value)
        ranges.update((result, (position, position)) for result in op.results if result in live)
    return captured
