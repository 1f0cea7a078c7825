"""The two sides of a rewrite, as small models over the same inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from ...ir.graph.attributes import map_regions, regions_in
from ...ir.graph.captures import reads
from ...ir.graph.module import Function, FunctionKey, Module, called_by, ir_version_for
from ...ir.graph.op import Op
from ...ir.graph.region import Port, Region
from ...ir.graph.value import ABSENT, Value
from ...ir.ops.base.operator import operator_of
from ...ir.tensors.tensor import SMALL, Tensor
from ...ir.types.value_types import TensorType, Type, shapeless
from .shadow import Node, Records, Walk, body_of, walk

_MAX_FOLLOWERS = 96


class Side(NamedTuple):
    """The module on one side of a rewrite, and the values there that are compared."""

    records: Records
    roots: list[Value]
    # The standard opset, for a side that has no standard op.
    opset: int
    functions: Mapping[FunctionKey, Function]


class Fragment:
    """The ops in `inside`. An op whose result is a known constant is always taken along."""

    def __init__(self, sides: Sequence[Side], inside: set[Op]) -> None:
        self.sides, self.inside = sides, inside
        self.walks = [walk(side.records, side.roots, self._is_inside) for side in sides]
        self.inputs = list(dict.fromkeys(value for found in self.walks for value in found.inputs))
        self.nodes = [node for found in self.walks for node in found.nodes]

    def _is_inside(self, node: Node) -> bool:
        return node.op in self.inside or any(result.tensor is not None for result in node.results)

    def frozen(self) -> Fragment:
        """The same fragment without the records around it, which later rewrites change."""
        sides = []
        for side, found in zip(self.sides, self.walks, strict=True):
            keys: list[Value | Region] = [*found.constants]
            keys += [result for node in found.nodes for result in node.results]
            keys += [region for node in found.nodes for region in regions_in(node.attributes)]
            sides.append(side._replace(records={key: side.records[key] for key in keys}))
        return Fragment(sides, {node.op for node in self.nodes})

    def with_users(self) -> Fragment:
        """The old side also runs the ops that follow, since a rule may assume that those do not fail."""
        (old, new), reached = self.sides, set(self.sides[1].roots)
        region = getattr(old.records.get(old.roots[0]), "region", None)
        holders = (user.ancestor_in(region) for value in new.roots for user in value.users)
        users = [user for user in holders if user is not None and not user.is_terminator]
        followers: list[Op] = []
        op = min(users, key=lambda user: user.order, default=None)
        while op is not None and not op.is_terminator and len(followers) < _MAX_FOLLOWERS:
            if op.results and op.result in old.records and not reached.isdisjoint(reads(op)):
                followers.append(op)
                reached.update(op.results)
            op = op.next
        roots = [*old.roots, *(op.result for op in followers if op.result.name != "")]
        return Fragment([old._replace(roots=roots), new], self.inside | set(followers))

    def producers(self) -> list[Node]:
        """The ops that compute the inputs."""
        records = (side.records.get(value) for side in self.sides for value in self.inputs)
        return [record for record in records if isinstance(record, Node)]

    def module(self, index: int, types: Sequence[Type | None]) -> Module:
        """One side as a model, with inputs `in0`, `in1` and so on of these types."""
        side, found, graph = self.sides[index], self.walks[index], Region("fragment")
        opsets = {"": side.opset} | {node.op.domain: node.version for node in found.nodes}
        model = Module(graph, opsets, max(ir_version_for(opsets[""]), 8), normalized=True)
        model.value_info_mode = "none"
        named = enumerate(zip(self.inputs, types, strict=True))
        values = {value: Value(f"in{at}", type_, home=graph) for at, (value, type_) in named}
        graph.raw_set_params(values.values())
        for value, data in found.constants.items():
            values[value] = Value()
            values[value].make_constant(data)
            graph.add_initializer(values[value], data)
        _copy(side.records, found, values, graph)
        graph.raw_set_outputs([values[root] for root in side.roots], _ports(len(side.roots)))
        for function in called_by(graph.walk(), side.functions):
            model.functions[function.key] = function
            for domain, version in function.opsets.items():
                model.opsets.setdefault(domain, version)
        return model

    @functools.cached_property
    def is_trivial(self) -> bool:
        """Whether both sides are the very same computation, as where a duplicate is removed."""
        before, after = self.terms({}, lambda tensor: tensor)
        return before == after

    def terms(self, table: dict[Hashable, int], large: Callable[[Tensor], Hashable]) -> list[list[int]]:
        """A number for each compared value, which only the same computation from the inputs has."""
        found = []
        for side, walked in zip(self.sides, self.walks, strict=True):
            terms = _Terms(side.records, table, large)
            terms.of |= {value: terms.number(("input", at)) for at, value in enumerate(self.inputs)}
            terms.of |= {value: terms.number(terms.item(data)) for value, data in walked.constants.items()}
            regions = (region for node in walked.nodes for region in regions_in(node.attributes))
            for at, region in enumerate(regions):
                for index, param in enumerate(body_of(side.records, region).params):
                    terms.of[param] = terms.number(("param", at, index))
            for node in walked.nodes:
                terms.add(node)
            found.append([terms.of[root] for root in side.roots])
        return found


def _ports(count: int) -> list[Port]:
    return [Port(f"out{index}") for index in range(count)]


def _copy(records: Records, found: Walk, values: dict[Value, Value], graph: Region) -> None:
    """Make the ops. Shapes are left out, so that the runtime takes any and infers nothing wrong."""
    regions: dict[Region | None, Region] = {}
    values[ABSENT] = ABSENT
    for region in (region for node in found.nodes for region in regions_in(node.attributes)):
        copy = regions[region] = Region("body")
        for param in body_of(records, region).params:
            values[param] = Value(None, param.type, home=copy, declared=param.declared)
        copy.raw_set_params(values[param] for param in body_of(records, region).params)

    def finished(region: Region) -> Region:
        body = body_of(records, region)
        ports = [Port(None, port.declared) for port in body.ports]
        regions[region].raw_set_outputs([values[output] for output in body.outputs], ports)
        return regions[region]

    for node in found.nodes:
        attributes = {name: map_regions(given, finished) for name, given in node.attributes.items()}
        for result in node.results:
            values[result] = Value("" if result.name == "" else None, _plain(result.type))
        operands, results = ([values[value] for value in group] for group in (node.operands, node.results))
        op = Op(node.op_type, operands, results, attributes, node.op.domain, node.version)
        op.overload = node.op.overload
        op.move_before(regions.get(node.region, graph).terminator)


def _plain(type_: Type | None) -> Type | None:
    return None if isinstance(type_, TensorType) and not type_.dtype else shapeless(type_)


class _Terms:
    """Numbers the values of one side. `large` gives what stands for a tensor that is too large to read."""

    def __init__(self, records: Records, table: dict[Hashable, int], large: Callable[[Tensor], Hashable]):
        self._records, self._table, self._large = records, table, large
        self.of = {ABSENT: -1}

    def number(self, key: Hashable) -> int:
        return self._table.setdefault(key, len(self._table))

    def item(self, item: object) -> Hashable:
        if isinstance(item, Tensor):
            is_small = item.nbytes <= SMALL and item.is_at_hand and not isinstance(item.storage, tuple)
            return item.dtype, item.shape, bytes(item.read(0, item.nbytes)) if is_small else self._large(item)
        if isinstance(item, Region):
            return tuple(self.of[output] for output in body_of(self._records, item).outputs)
        return repr(item) if isinstance(item, float) else item

    def add(self, node: Node) -> None:
        op, operands = node.op, tuple(self.of[operand] for operand in node.operands)
        if op.kind == "Identity" and len(operands) == len(node.results) == 1:
            self.of[node.results[0]] = operands[0]
            return
        attributes = [(name, *map(self.item, given.items)) for name, given in sorted(node.attributes.items())]
        # Two random ops are never the same computation.
        identity = None if operator_of(op).is_deterministic else op
        key = op.domain, node.op_type, node.version, identity, operands, len(node.results), *attributes
        term = self.number(key)
        self.of |= {result: self.number((term, index)) for index, result in enumerate(node.results)}
