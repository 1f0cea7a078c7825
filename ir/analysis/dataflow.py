"""The dependencies between values, and the queries that use them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from ..errors import ModelError
from ..graph.captures import reads
from ..graph.closure import closure
from ..graph.control import is_branch, loop_states, state_offsets
from ..graph.op import Op
from ..graph.region import Region
from ..graph.value import ABSENT

if TYPE_CHECKING:
    import networkx as nx

_CYCLE_SHOWN = 10


def dependencies(op: Op) -> Iterator[tuple[object, object]]:
    """Edges from an op or value to everything that it depends on."""
    for result in op.results:
        yield result, op
    inputs = op.operands
    if is_branch(op):
        for region in op.regions:
            yield from zip(op.results, region.outputs, strict=True)
    elif (states := loop_states(op)) is not None:
        body = op.regions[0]
        for initial, param, following, result in states:
            yield from ((result, param), (param, initial), (param, following))
        inputs = [*op.operands[:2], body.outputs[0]] if op.kind == "Loop" else op.operands[len(states) :]
        yield from zip(op.results, body.outputs[state_offsets(op)[1] :], strict=True)
    else:
        inputs = [*inputs, *(output for region in op.regions for output in region.outputs)]
    for value in inputs:
        yield op, value


def needed_by(roots: Iterable[object], ops: Iterable[Op]) -> set[Any]:
    """The ops and values that the roots need. Rules ask this, so it must not import NetworkX."""
    needs = defaultdict[object, list[object]](list)
    for item, needed in (edge for op in ops for edge in dependencies(op)):
        needs[item].append(needed)
    return set(closure(roots, needs.__getitem__)) - {ABSENT}


def sort_region(region: Region) -> None:
    """Put each op after those that it reads from, moving as little as possible."""
    import networkx as nx

    ops = region.ops
    graph: nx.DiGraph[Op] = nx.DiGraph()
    graph.add_nodes_from(ops)
    graph.add_edges_from(
        (v.producer, op) for op in ops for v in reads(op) if v.producer and v.region is region
    )
    try:
        ordered = list(nx.lexicographical_topological_sort(graph, key=lambda op: op.order))
    except nx.NetworkXUnfeasible:
        cycle = [edge[0].label for edge in nx.find_cycle(graph)]
        shown = " -> ".join(cycle[:_CYCLE_SHOWN]) + (" -> ..." if len(cycle) > _CYCLE_SHOWN else "")
        raise ModelError(f"nodes form a cycle ({shown}); export the model again") from None
    for op in ordered:
        op.move_before(region.terminator)
