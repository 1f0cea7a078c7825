"""When each value of a run needs memory, and where in one arena it can lie."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import attrs

from ..dims.expressions import Dim, evaluate, symbols
from ..errors import OptionError
from ..graph.captures import reads
from ..graph.module import Module
from ..graph.op import Op
from ..graph.region import Region
from ..graph.value import Value

# The largest values are placed first. Until a plan is this close to the peak, those that lie above the peak
# move forward for another try.
_GOOD_ENOUGH, _TRIES = 1.03, 32
# The first step, the last step and the bytes.
_Block = tuple[int, int, int]


class Lifetime(NamedTuple):
    """The first and the last step of a run at which a value is held, and its bytes."""

    first: int
    last: int
    nbytes: Dim | None


def lifetimes(
    graph: Region, runs: Callable[[Op], bool], *, holds_state: bool = False
) -> dict[Value, Lifetime]:
    """Those of the parameters and results. The ops of a region take their steps within that of its op.

    With `holds_state`, a subgraph's parameters last until its end, where a loop's next state is copied to
    them.
    """
    steps, spans = itertools.count(), dict[Value, list[int]]()

    def read(values: Iterable[Value], region: Region, step: int) -> None:
        for value in values:
            if value in spans and value.region is region:
                spans[value][1] = step

    def visit(region: Region) -> None:
        spans.update({param: [step] * 2 for step in [next(steps)] for param in region.params})
        for op in filter(runs, region.ops):
            first = next(steps)
            for inner in op.regions:
                visit(inner)
            last = next(steps) if op.regions else first
            read(reads(op), region, last)
            # An op that runs produces all of its results, and holds those that nothing reads until it ends.
            if op.kind != "Constant":
                spans.update(
                    {result: [first, last] for result in op.results if result.name != "" or result.uses}
                )
        read(
            [*region.outputs, *(region.params if holds_state and region.parent else ())], region, next(steps)
        )

    visit(graph)
    return {value: Lifetime(first, last, value.nbytes) for value, (first, last) in spans.items()}


def with_sizes(held: dict[Value, Lifetime], sizes: Mapping[str, int]) -> dict[Value, Lifetime]:
    counts = {lifetime.nbytes for lifetime in held.values()}
    names = {symbol.name for count in counts for symbol in symbols(count or 0) if symbol.name}
    numbers = {count: count and evaluate(count, sizes, names) for count in counts}
    return {value: lifetime._replace(nbytes=numbers[lifetime.nbytes]) for value, lifetime in held.items()}


def peak_of(held: dict[Value, Lifetime]) -> tuple[int, frozenset[Value]]:
    """The most bytes that are held at once, and the values that this leaves out."""
    changes = defaultdict[int, int](int)
    for first, last, nbytes in held.values():
        if isinstance(nbytes, int):
            changes[first] += nbytes
            changes[last + 1] -= nbytes
    unsized = (value for value, lifetime in held.items() if not isinstance(lifetime.nbytes, int))
    return max(itertools.accumulate(changes[step] for step in sorted(changes)), default=0), frozenset(unsized)


@attrs.frozen
class MemoryPlan:
    """The result of `plan_memory`."""

    offsets: dict[Value, int]
    """Where each input and each computed value starts. Those that are held at once do not overlap."""
    size: int
    """The bytes of the arena."""


def plan_memory(module: Module, align: int = 64, *, dims: Mapping[str, int] | None = None) -> MemoryPlan:
    """Place the inputs and the results of all ops in one arena, for a run in the order of the ops.

    An op's results never overlap its operands. Sizes come from the types that values have now, and from
    `dims` for the named dimensions.
    """
    if not isinstance(align, int) or align < 1:
        raise OptionError(f"`align` takes a positive integer, not {align!r:.60}")
    held = with_sizes(lifetimes(module.graph, lambda op: True, holds_state=True), dims or {})
    blocks: dict[Value, _Block] = {}
    for value, (first, last, nbytes) in held.items():
        if not isinstance(nbytes, int):
            size = "is not known; call `infer` first" if nbytes is None else f"is {nbytes} bytes; give `dims`"
            raise OptionError(f"the size of {value.label} {size}, or fix the input shapes")
        blocks[value] = first, last, -(-nbytes // align) * align
    peak = peak_of({value: Lifetime(*block) for value, block in blocks.items()})[0]
    urgency, best = {value: float(block[2]) for value, block in blocks.items()}, None
    for _ in range(_TRIES):
        plan = _placed({value: blocks[value] for value in sorted(blocks, key=lambda value: -urgency[value])})
        best = plan if best is None or plan.size < best.size else best
        if best.size <= _GOOD_ENOUGH * peak:
            break
        for value, block in blocks.items():
            urgency[value] *= 1.4 if plan.offsets[value] + block[2] > peak else 1
    assert best is not None
    return best


def _placed(blocks: dict[Value, _Block]) -> MemoryPlan:
    """Each block in turn takes the lowest free place.

    A segment tree over the steps keeps the merged ranges that are taken, so a wide graph is not quadratic.
    """
    leaves = 1 << max((last for _, last, _ in blocks.values()), default=0).bit_length()
    # What is taken during all steps of a node, and during any of them.
    always, ever = defaultdict[int, list[int]](list), defaultdict[int, list[int]](list)
    offsets: dict[Value, int] = {}
    for value, (first, last, size) in blocks.items():
        covering, low, high = [], first + leaves, last + leaves + 1
        while low < high:
            covering += [low] * (low & 1) + [high - 1] * (high & 1)
            low, high = (low + 1) >> 1, high >> 1
        above = {(step + leaves) >> up for step in (first, last) for up in range(1, leaves.bit_length())}
        taken = [*(ever[node] for node in covering), *(always[node] for node in above if node in always)]
        offsets[value] = offset = _lowest_gap(taken, size)
        for edges in (
            [*(always[node] for node in covering), *(ever[node] for node in {*covering, *above})]
            if size
            else ()
        ):
            _take(edges, offset, offset + size)
    return MemoryPlan(offsets, max((offsets[value] + block[2] for value, block in blocks.items()), default=0))


def _lowest_gap(taken: list[list[int]], size: int) -> int:
    """Each list has the starts and ends of ranges that are taken, in turn and in order."""
    offset, before = 0, -1
    while offset != before:
        before = offset
        for edges in taken:
            while (at := bisect.bisect_right(edges, offset)) < len(edges) and (
                at & 1 or edges[at] < offset + size
            ):
                offset = edges[at | 1]
    return offset


def _take(edges: list[int], start: int, end: int) -> None:
    low, high = bisect.bisect_left(edges, start), bisect.bisect_right(edges, end)
    edges[low:high] = [start] * (~low & 1) + [end] * (~high & 1)
