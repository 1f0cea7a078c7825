"""A record of the module that no rewrite can change, from which the state before a rewrite is rebuilt."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from ...ir.graph.attributes import Attribute, regions_in
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.region import Port, Region
from ...ir.graph.value import ABSENT, Value, stored_data
from ...ir.tensors.tensor import SparseTensor, Tensor


class Node(NamedTuple):
    """An op as it was at one time."""

    op: Op
    region: Region | None
    op_type: str
    version: int
    operands: tuple[Value, ...]
    results: tuple[Value, ...]
    attributes: dict[str, Attribute]


class Body(NamedTuple):
    """A region as it was at one time. Its ops are those that its outputs need."""

    params: tuple[Value, ...]
    outputs: tuple[Value, ...]
    ports: tuple[Port, ...]


Record: TypeAlias = "Node | Body | Tensor | SparseTensor | None"
# What defines each value and region. A parameter has None.
Records: TypeAlias = "Mapping[Value | Region, Record]"


def body_of(records: Records, region: Region) -> Body:
    body = records[region]
    assert isinstance(body, Body)
    return body


class Shadow:
    """Records are never removed, so an erased value can still be computed."""

    def __init__(self, module: Module) -> None:
        self.records: dict[Value | Region, Record] = {}
        self._earlier: dict[Value | Region, Record] = {}
        # The ops that were new to the last update.
        self.added: list[Op] = []
        self.update([root.terminator for root in module.roots] + module.walk())

    def update(self, ops: Iterable[Op]) -> dict[Value | Region, Record]:
        """Record these ops as they are now, and return the earlier records of all that changed."""
        self._earlier, self.added = {}, []
        for op in ops:
            if op.region is None:
                continue
            for region in [op.region] if op.is_terminator else op.regions:
                self._set(region, Body(tuple(region.params), tuple(region.outputs), tuple(region.ports)))
                self._leaves([*region.params, *region.outputs])
            self._leaves(op.operands)
            parts = op.op_type, op.version, tuple(op.operands), tuple(op.results), dict(op.attributes)
            is_literal = op.kind == "Constant" and isinstance(op.attr("value"), Tensor)
            record = op.attr("value") if is_literal else Node(op, op.region, *parts)
            self.added += [op] if op.results and op.result not in self.records else []
            for result in op.results:
                self._set(result, record)
        return self._earlier

    def _leaves(self, values: Iterable[Value]) -> None:
        for value in values:
            if value.producer is None and value is not ABSENT and value.home is not None:
                is_fed = value.tensor is None and value in value.home.params
                self._set(value, None if is_fed else value.tensor or stored_data(value))

    def _set(self, key: Value | Region, record: Record) -> None:
        if (earlier := self.records.setdefault(key, record)) != record:
            self._earlier.setdefault(key, earlier)
            self.records[key] = record


class Walk(NamedTuple):
    """The nodes that some values need, each after those that it needs, and the values that are left."""

    nodes: list[Node]
    inputs: list[Value]
    constants: dict[Value, Tensor | SparseTensor]


def walk(records: Records, roots: Iterable[Value], is_inside: Callable[[Node], bool]) -> Walk:
    """An op brings all that is in its regions. A stack is used, since a chain may be deep."""
    found = Walk([], [], {})
    seen, regions = {ABSENT}, set[Region | None]()
    stack: list[Value | Node] = [*reversed(list(roots))]
    while stack:
        if isinstance(item := stack.pop(), Node):
            found.nodes.append(item)
        elif item not in seen:
            seen.add(item)
            record = records.get(item)
            if isinstance(record, Tensor | SparseTensor):
                found.constants[item] = record
            elif isinstance(record, Node) and (record.region in regions or is_inside(record)):
                seen.update(record.results)
                stack.append(record)
                for region in regions_in(record.attributes):
                    regions.add(region)
                    seen.update(body_of(records, region).params)
                    stack += body_of(records, region).outputs[::-1]
                stack += record.operands[::-1]
            else:
                found.inputs.append(item)
    return found
