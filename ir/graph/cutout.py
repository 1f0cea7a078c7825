"""Some ops of a region with the values at their boundary, and those ops as a module of their own."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from ..dims.expressions import Dim, dim_text, named, symbols
from ..types.encoding import is_complete
from ..types.value_types import Declaration, TensorType, Type, map_shapes, rank_only
from .captures import outside_reads, reads
from .closure import closure
from .copier import Cloner
from .module import Module, called_by, ir_version_for, opsets_of
from .op import Op
from .region import Port, Region
from .value import ABSENT, Value, store, stored_data


class Cutout(NamedTuple):
    """`ops` are in the order of their region. `outputs` may hold a value twice, or one that is read."""

    ops: list[Op]
    outputs: list[Value]

    @staticmethod
    def of(ops: Iterable[Op]) -> Cutout:
        """The outputs are the results that are needed outside, and those of the ops that nothing reads."""
        inside, outputs = dict.fromkeys(sorted(ops, key=lambda op: op.order)), []
        for op in inside:
            is_unread = not any(result.uses for result in op.results)
            for result in op.results:
                escapes = any(user.ancestor_in(op.region) not in inside for user, _ in result.uses)
                if escapes or result.kept or (is_unread and result.name != ""):
                    outputs.append(result)
        return Cutout(list(inside), outputs)

    @staticmethod
    def needed_for(outputs: Sequence[Value], is_given: Callable[[Value], bool] = lambda _: False) -> Cutout:
        """The ops that compute the outputs, without those that only compute values which are given."""

        def makers(values: Iterable[Value]) -> list[Op]:
            return [value.producer for value in values if value.producer and not is_given(value)]

        ops = closure(makers(outputs), lambda op: makers(reads(op)))
        return Cutout(sorted(ops, key=lambda op: op.order), list(outputs))

    @property
    def sources(self) -> list[Value]:
        """The values that come from outside: inputs and weights."""
        inside = set(self.ops)
        passed = (value for value in self.outputs if value.producer not in inside)
        return list(dict.fromkeys([*outside_reads(self.ops), *passed]))

    def module(
        self,
        source: Module,
        name_of: Callable[[Value], str],
        type_of: Callable[[Value], Type | None],
        ports: Sequence[str] | None = None,
        fed: Collection[Value] = (),
    ) -> Module:
        """A copy that takes its weights along, apart from those that are to be `fed`, and reads none.

        The inputs have the names and types of the two functions. So do the outputs, unless `ports` names
        them.
        """
        region = next((op.region for op in self.ops if op.region), source.graph)
        graph, cloner = Region(source.graph.name or "main"), Cloner()
        opsets = source.opsets | opsets_of(region)
        made = Module(graph, opsets, max(source.ir_version, 4), normalized=True, value_info_mode="static")
        for value in self.sources:
            is_weight = _is_weight(value) and value not in fed
            if not is_weight:
                type_ = type_of(value)
                cloner.values[value] = Value(name_of(value), type_, home=graph, declared=Declaration(type_))
                list.append(graph.params, cloner.values[value])
            if (data := stored_data(value)) is not None and value not in fed:
                cloner.initializer(value, data, graph)
            elif is_weight and value.producer is not None:
                cloner.op(value.producer, graph.terminator)
        for op in self.ops:
            for result, twin in zip(op.results, cloner.op(op, graph.terminator).results, strict=True):
                store(twin, "type", type_of(result))
        names = zip(map(name_of, self.outputs) if ports is None else ports, self.outputs, strict=True)
        graph.raw_set_outputs(cloner.mapped(self.outputs), [_port(name, type_of(v)) for name, v in names])
        for port, output in reversed(list(zip(graph.ports, graph.outputs, strict=True))):
            if output.producer is not None:
                store(output, "name", port.name)
        for function in called_by(graph.walk(), source.functions):
            made.functions[function.key] = copy.deepcopy(function)
        return made


def _is_weight(value: Value) -> bool:
    """An initializer that is no input's default, or the result of a Constant."""
    if value.home is None:
        return value.made_by("Constant") is not None
    return value in value.home.initializers and (value.is_constant or value not in value.home.params)


def _port(name: str, type_: Type | None) -> Port:
    return Port(name, Declaration(type_) if is_complete(type_) else None)


def interface_type(value: Value) -> Type | None:
    """ONNX needs a rank on each input and output, which a declaration may give where inference does not."""
    if value.rank is None and value.declared and isinstance(value.type, TensorType | None):
        return rank_only(value.declared.type)
    return value.type


class Interface:
    """Gives values names that differ, and types whose dimensions a file can state to be equal."""

    def __init__(self, module: Module) -> None:
        graph = module.graph
        pairs = reversed(list(zip(graph.outputs, graph.ports, strict=True)))
        self._names = {value: port.name for value, port in pairs if port.name and value.producer}
        self._names |= {param: param.name for param in graph.params if param.name}
        self._used = {port.name for port in graph.ports} | {*self._names.values()}
        self._hints = {value.name for region in module.regions() for value in region.values()}
        self._declared = {
            value: port.declared for value, port in zip(graph.outputs, graph.ports, strict=True)
        }
        self._sizes: dict[Dim, Dim] = {}
        self._numbers = itertools.count()

    def name(self, value: Value) -> str:
        if value not in self._names:
            name = value.name
            while not name or name in self._used or (name != value.name and name in self._hints):
                name = f"{value.name or 'value'}_{next(self._numbers)}"
            self._used.add(name)
            self._names[value] = name
        return self._names[value]

    def type(self, value: Value) -> Type | None:
        type_, declared = interface_type(value), self._declared.get(value)
        if (
            declared is not None
            and isinstance(type_, TensorType | None)
            and not (type_ and type_.shape is not None)
        ):
            type_ = rank_only(declared.type) or type_
        return map_shapes(type_, lambda shape: tuple(map(self._size, shape)))

    def _size(self, dim: Dim) -> Dim:
        if not isinstance(dim, int) and dim not in self._sizes:
            has_name = all(symbol.name for symbol in symbols(dim))
            self._sizes[dim] = named(dim_text(dim) if has_name else f"unk__part_{len(self._sizes)}")
        return self._sizes.get(dim, dim)


def alone(op: Op, types: Sequence[Type | None]) -> Module:
    """A module of just one op without regions, whose operand k is the input `i{k}` and result k `o{k}`."""
    opsets = {"": opsets_of(op.region).get("", 18) if op.region else 18} | {op.domain: op.version}
    made = Module(graph := Region("op"), opsets, max(ir_version_for(opsets[""]), 4))
    pairs = enumerate(zip(op.operands, types, strict=True))
    operands = [
        value if value is ABSENT else Value(f"i{at}", type_, home=graph) for at, (value, type_) in pairs
    ]
    graph.raw_set_params(operand for operand in operands if operand is not ABSENT)
    results = [Value("" if result.name == "" else f"o{at}") for at, result in enumerate(op.results)]
    Op(op.op_type, operands, results, op.attributes, op.domain, op.version).move_before(graph.terminator)
    returned = [result for result in results if result.name]
    graph.raw_set_outputs(returned, [Port(result.name) for result in returned])
    return made
