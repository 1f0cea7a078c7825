"""An equal and independent copy of a module. Tensors, types and plain attributes are frozen, and shared."""

from __future__ import annotations

from collections.abc import Iterable
from copy import deepcopy
from typing import Any

import attrs

from ..collector import collector_paused
from .attributes import Attribute, map_regions
from .doubts import Edits, Original
from .members import Part
from .module import Function, Module
from .op import Op
from .region import Region
from .value import ABSENT, Value, store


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


class _Copier:
    """A value is copied where it is first met, so a module may be copied halfway through an edit."""

    def __init__(self) -> None:
        self._values: dict[Value, Value] = {}
        self.ops: dict[Op, Op] = {}
        self._regions: dict[Region, Region] = {}
        self._functions: dict[Function, Function] = {}

    def part(self, part: Value | Op | Region) -> Value | Op | Region:
        if isinstance(part, Op):
            return self.ops.get(part) or self._op(part)
        return self._value(part) if isinstance(part, Value) else self.region(part)

    def _value(self, value: Value) -> Value:
        if value is ABSENT:
            return value
        if value not in self._values:
            self._values[value] = Value(
                value.name,
                value.type,
                tensor=value.tensor,
                contents=value.contents,
                fill=value.fill,
                declared=value.declared,
                kept=value.kept,
            )
        return self._values[value]

    def _all(self, values: Iterable[Value]) -> list[Value]:
        return [self._value(value) for value in values]

    def _attributes(self, attributes: dict[str, Attribute]) -> dict[str, Attribute]:
        return {name: map_regions(each, self.region) for name, each in attributes.items()}

    def _op(self, op: Op) -> Op:
        parts = self._all(op.operands), self._all(op.results), self._attributes(op.attributes)
        copy = Op(op.op_type, *parts, op.domain, op.version, op.name, op.overload, op.spelling, op.extra)
        store(copy, "kind", op.kind)
        self.ops[op] = copy
        return copy

    def region(self, region: Region) -> Region:
        if region in self._regions:  # it was moved, and the op that gave it is not erased yet
            return self._regions[region]
        copy = self._regions[region] = Region(region.name, extra=region.extra)
        self.ops[region.terminator] = copy.terminator
        copy.set_params(self._all(region.params))
        for param in copy.params:
            param.home = copy
        for value, data in region.initializers.items():
            copy.add_initializer(self._value(value), data)
        for op in region.ops:
            self._op(op).move_before(copy.terminator)
        copy.set_outputs(self._all(region.outputs), region.ports)
        copy.listed = self._all(region.listed)
        if region.value_info is not None:
            copy.value_info = [
                (self._value(value) if isinstance(value, Value) else value, declared)
                for value, declared in region.value_info
            ]
        return copy

    def function(self, function: Function) -> Function:
        if function not in self._functions:
            body, defaults = self.region(function.body), self._attributes(function.defaults)
            copy = attrs.evolve(function, body=body, defaults=defaults, imports=list(function.imports))
            self._functions[function] = copy
        return self._functions[function]

    def link(self) -> None:
        """Copy what may point anywhere in the module. The order of uses decides that of rewrites."""
        ops = self.ops
        for value, twin in self._values.items():
            if len(twin.uses) > 1:
                twin.uses = {(ops[user], index): None for user, index in value.uses if user in ops}
        for region, copy in self._regions.items():
            if region.parent in ops:
                copy.owner, copy.lender = ops[region.parent], region.lender and ops.get(region.lender)
            if region.edits is not None:
                copy.edits = self._edits(region.edits)

    def _edits(self, edits: Edits) -> Edits:
        """The record without what was erased since."""
        values, ops, regions = self._values, self.ops, self._regions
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
