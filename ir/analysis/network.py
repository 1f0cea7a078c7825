"""The ops of a module as a NetworkX graph, for users' own questions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypeAlias

from ..graph.control import loop_states
from ..graph.module import Module
from ..graph.op import Op
from ..graph.value import Value

if TYPE_CHECKING:
    import networkx as nx

# For a parameter of a nested region, the values it takes, and whether they come from the last iteration.
_Feeds: TypeAlias = dict[Value, list[tuple[Value, bool]]]


def to_networkx(module: Module) -> nx.MultiDiGraph[Op]:
    """Every op as a node, with an edge from a value's producer for each use of it.

    An edge has the attributes `value`, `capture` and `loop`. What a region returns leads to the op that
    holds the region. The graph is acyclic without the edges marked `loop`.
    """
    import networkx as nx

    graph: nx.MultiDiGraph[Op] = nx.MultiDiGraph()
    ops = module.walk()
    feeds: _Feeds = {}
    for op in ops:
        graph.add_node(op, op_type=op.op_type, domain=op.domain, region=op.region)
        feeds.update(_feeds(op))
    for op in ops:
        for reader in [op, *(region.terminator for region in op.regions)]:
            for value in reader.operands:
                capture = value.region is not reader.region
                for producer, loop in _producers(value, feeds):
                    graph.add_edge(producer, op, value=value, capture=capture, loop=loop)
    return graph


def _feeds(op: Op) -> _Feeds:
    feeds: _Feeds = {}
    for region in op.regions:
        by_position = len(region.params) == len(op.operands)
        for index, param in enumerate(region.params):
            feeds[param] = [
                (value, False) for value in ([op.operands[index]] if by_position else op.operands)
            ]
    if (states := loop_states(op)) is not None:
        for _, param, following, _ in states:
            feeds[param].append((following, True))
        if op.kind == "Loop":
            body = op.regions[0]
            feeds[body.params[1]].append((body.outputs[0], True))
    return feeds


def _producers(value: Value, feeds: _Feeds) -> Iterator[tuple[Op, bool]]:
    """The ops that may produce a value, each with whether its result arrives only in a later iteration."""
    pending = [(value, False)]
    seen = set(pending)
    while pending:
        value, loop = pending.pop()
        if value.producer is not None:
            yield value.producer, loop
        for source, carried in feeds.get(value, ()):
            step = source, loop or carried
            if step not in seen and (source, False) not in seen:
                seen.add(step)
                pending.append(step)
