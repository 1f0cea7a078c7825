"""Liveness: which values are needed, for how long, and how much memory they take together."""

from __future__ import annotations

import math

import attrs

from ..graph.module import Module
from ..graph.op import Op
from ..graph.region import Region
from ..graph.value import Value
from ..tensors.tensor import packed_size
from ..types.value_types import static
from .dataflow import needed_by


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


def liveness(module: Module) -> Liveness:
    """Trace the outputs back through operands, captures and loop-carried edges.

    A captured value lives until the last op that captures it ends. Sizes come from the types
    that values have now: `onnxlathe.infer` fills them in.
    """
    needed = needed_by((output for root in module.roots for output in root.outputs), module.walk())
    live = frozenset(item for item in needed if isinstance(item, Value))
    ops = frozenset(item for item in needed if isinstance(item, Op))
    ranges: dict[Value, tuple[int, int]] = {}
    for root in module.roots:
        _measure(root, live, ops, ranges)
    unsized: set[Value] = set()
    peak = _peak(module.graph, ops, ranges, unsized)
    return Liveness(live, ops, ranges, peak, frozenset(unsized))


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


def _peak(
    region: Region, ops: frozenset[Op], ranges: dict[Value, tuple[int, int]], unsized: set[Value]
) -> int:
    listed = region.ops
    changes = [0] * (len(listed) + 3)
    # An op that runs produces all of its results, and holds those that nothing reads until it ends.
    spans = {value: ranges[value] for value in region.params if value in ranges}
    for position, op in enumerate(listed):
        if op in ops and op.kind != "Constant":
            produced = (result for result in op.results if result.name != "" or result.uses)
            spans.update((result, ranges.get(result, (position, position))) for result in produced)
    for value, (first, last) in spans.items():
        if value in region.initializers:
            continue
        if (shape := static(value.shape)) is None or not value.dtype.bits:
            unsized.add(value)
            continue
        size = packed_size(value.dtype, math.prod(shape))
        changes[first + 1] += size
        changes[last + 2] -= size
    held = peak = changes[0]
    for op, change in zip(listed, changes[1:], strict=False):
        held += change
        inside = (_peak(nested, ops, ranges, unsized) for nested in op.regions if op in ops)
        peak = max(peak, held + max(inside, default=0))
    return peak
