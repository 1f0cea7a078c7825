"""Which outer values each region uses."""

from __future__ import annotations

from .module import Module
from .op import Op
from .region import Region
from .value import ABSENT, Value


def captures(module: Module | Region) -> dict[Region, frozenset[Value]]:
    """For every region, the values from outside it that it reads or returns, at any depth.

    A region that captures nothing, such as the main graph, maps to the empty set.
    """
    found: dict[Region, dict[Value, None]] = {}
    for root in module.roots if isinstance(module, Module) else [module]:
        ordered_captures(root, found)
    return {region: frozenset(values) for region, values in found.items()}


def ordered_captures(region: Region, found: dict[Region, dict[Value, None]]) -> dict[Value, None]:
    """A region's captures in order of first use. Those of nested regions are left in `found`."""
    outer = found[region] = {}
    for op in [*region.ops, region.terminator]:
        for value in reads(op, found):
            if value.region is not region:
                outer[value] = None
    return outer


def reads(op: Op, found: dict[Region, dict[Value, None]] | None = None) -> list[Value]:
    """The operands of an op and what its regions capture."""
    values = [operand for operand in op.operands if operand is not ABSENT]
    found = {} if found is None else found
    for region in op.regions:
        values += found[region] if region in found else ordered_captures(region, found)
    return values


def outside_reads(ops: list[Op]) -> list[Value]:
    """The values that some ops read and none of them defines, each once."""
    inside = set(ops)
    return list(dict.fromkeys(value for op in ops for value in reads(op) if value.producer not in inside))
