"""Copying ops, regions and modules. Tensors, types and plain attributes are frozen, and shared."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

import attrs

from ..collector import collector_paused
from ..tensors.tensor import SparseTensor, Tensor
from .attributes import Attribute, map_regions
from .doubts import Edits, Original
from .members import Part
from .module import Function, Module
from .op import Op, is_opaque
from .region import Port, Region
from .value import ABSENT, Value, store


@attrs.define(slots=False)
class Cloner:
    """Copies ops. A value that is not in `values` is read as it is.

    `arguments` resolves reference attributes; without it they are copied. A `prefix` of None drops the names.
    """

    values: dict[Value, Value] = attrs.Factory(dict)
    prefix: str | None = ""
    arguments: Mapping[str, Attribute] | None = None

    def _name(self, name: str | None) -> str | None:
        if not name:
            return name
        return None if self.prefix is None else self.prefix + name

    def _value(self, value: Value, home: Region | None = None) -> Value:
        tensor = value.tensor if value.producer is None else None
        copy = Value(self._name(value.name), value.type, tensor=tensor, home=home, declared=value.declared)
        self.values[value] = copy
        return copy

    def mapped(self, values: Iterable[Value]) -> list[Value]:
        return [self.values.get(value, value) for value in values]

    def initializer(self, value: Value, data: Tensor | SparseTensor, region: Region) -> None:
        region.add_initializer(self.values.get(value) or self._value(value), data)

    def op(self, op: Op, anchor: Op | None = None) -> Op:
        """A copy of `op`, in front of `anchor` if there is one."""
        attributes = {}
        for name, attribute in op.attributes.items():
            if attribute.reference is not None and self.arguments is not None:
                if attribute.reference not in self.arguments:
                    continue
                attribute = self.arguments[attribute.reference]
            attributes[name] = map_regions(attribute, self.region)
        operands, results = self.mapped(op.operands), [self._value(result) for result in op.results]
        copy = Op(op.op_type, operands, results, attributes, op.domain, op.version, self._name(op.name))
        copy.overload, copy.extra = op.overload, op.extra
        if self.arguments is None and is_opaque(op):
            copy.make_opaque()
        if anchor is not None:
            copy.move_before(anchor)
        return copy

    def body(self, region: Region, anchor: Op) -> list[Value]:
        """Copy a region's initializers and ops in front of `anchor`, and return its outputs."""
        assert anchor.region is not None
        for value, data in region.initializers.items():
            self.initializer(value, data, anchor.region)
        for op in region.ops:
            self.op(op, anchor)
        return self.mapped(region.outputs)

    def region(self, region: Region) -> Region:
        for value in region.initializers:
            self._value(value)
        copy = Region(region.name, extra=region.extra)
        copy.raw_set_params(self._value(param, copy) for param in region.params)
        ports = [Port(self._name(port.name), port.declared) for port in region.ports]
        copy.raw_set_outputs(self.body(region, copy.terminator), ports)
        return copy


def copy_module(module: Module, memo: dict[int, Any] | None = None) -> Module:
    """`memo` is that of `copy.deepcopy`."""
    with collector_paused():
        copier = _copier({} if memo is None else memo)
        copy = attrs.evolve(
            module,
            graph=copier.region(module.graph),
            functions={key: copier.function(function) for key, function in module.functions.items()},
            imports=list(module.imports),
            files=list(module.files),
            borrowed=list(module.borrowed),
            reserved=set(module.reserved),
            pinned=set(module.pinned),
        )
        copier.link()
    return copy


def copy_part(part: Part, memo: dict[int, Any]) -> Any:
    """A part's counterpart in the one copy that `copy.deepcopy` makes of its module or function."""
    copier = _copier(memo)
    if isinstance(part, Function):
        twin = copier.function(part)
        copier.link()
        return twin
    assert isinstance(part, Value | Op | Region)
    region = part if isinstance(part, Region) else part.region
    if region is not None and isinstance(owner := region.root.owner, Module | Function):
        deepcopy(owner, memo)
    elif region is not None:
        copier.region(region.root)
        copier.link()
    return copier.part(part)


def original_of(root: Region) -> Original:
    with collector_paused():
        copier = _Copier()
        copy = copier.region(root)
        copier.link()
    return Original(copy, copier.ops)


def _copier(memo: dict[int, Any]) -> _Copier:
    copier: _Copier = memo.setdefault(id(_Copier), _Copier())
    return copier


class _Copier(Cloner):
    """Makes an equal copy, with all facts and encodings.

    A value is copied where it is first met, so a module may be copied halfway through an edit.
    """

    def __init__(self) -> None:
        super().__init__()
        self.ops: dict[Op, Op] = {}
        self._regions: dict[Region, Region] = {}
        self._functions: dict[Function, Function] = {}

    def part(self, part: Value | Op | Region) -> Value | Op | Region:
        if isinstance(part, Op):
            return self.ops.get(part) or self.op(part)
        return self._value(part) if isinstance(part, Value) else self.region(part)

    def _value(self, value: Value, home: Region | None = None) -> Value:
        if value is ABSENT:
            return value
        if (copy := self.values.get(value)) is None:
            copy = super()._value(value)
            store(copy, "tensor", value.tensor)
            copy.contents, copy.fill, copy.kept = value.contents, value.fill, value.kept
        if home is not None:
            copy.home = home
        return copy

    def mapped(self, values: Iterable[Value]) -> list[Value]:
        return [self._value(value) for value in values]

    def op(self, op: Op, anchor: Op | None = None) -> Op:
        copy = self.ops[op] = super().op(op, anchor)
        copy.spelling = op.spelling
        store(copy, "kind", op.kind)
        return copy

    def region(self, region: Region) -> Region:
        if region in self._regions:  # it was moved, and the op that gave it is not erased yet
            return self._regions[region]
        copy = self._regions[region] = super().region(region)
        self.ops[region.terminator] = copy.terminator
        copy.listed = self.mapped(region.listed)
        if region.value_info is not None:
            copy.value_info = [
                (self._value(value) if isinstance(value, Value) else value, declared)
                for value, declared in region.value_info
            ]
        return copy

    def function(self, function: Function) -> Function:
        if function not in self._functions:
            body = self.region(function.body)
            defaults = {
                name: map_regions(default, self.region) for name, default in function.defaults.items()
            }
            copy = attrs.evolve(function, body=body, defaults=defaults, imports=list(function.imports))
            self._functions[function] = copy
        return self._functions[function]

    def link(self) -> None:
        """Copy what may point anywhere in the module. The order of uses decides that of rewrites."""
        ops = self.ops
        for value, twin in self.values.items():
            if len(twin.uses) > 1:
                twin.uses = {(ops[user], index): None for user, index in value.uses if user in ops}
        for region, copy in self._regions.items():
            if region.parent in ops:
                copy.owner, copy.lender = ops[region.parent], region.lender and ops.get(region.lender)
            if region.edits is not None:
                copy.edits = self._edits(region.edits)

    def _edits(self, edits: Edits) -> Edits:
        """The record without what was erased since."""
        values, ops, regions = self.values, self.ops, self._regions
        original = edits.original
        if original is not None:  # no edit reaches it, so the copies share it
            original = Original(
                original.root, {ops[op]: twin for op, twin in original.twins.items() if op in ops}
            )
        return Edits(
            {values[value]: doubt for value, doubt in edits.values.items() if value in values},
            {
                (regions[region], values[value]): doubt
                for (region, value), doubt in edits.outputs.items()
                if region in regions and value in values
            },
            {ops[op]: fault for op, fault in edits.ops.items() if op in ops},
            {ops[op]: None for op in edits.retyped if op in ops},
            built={ops[op] for op in edits.built if op in ops},
            original=original,
        )
