"""Copying ops with their regions, for inlining and for `build.clone`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from ..errors import OptionError
from ..tensors.tensor import SparseTensor, Tensor
from .attributes import Attribute, map_regions
from .builder import Builder
from .doubts import Doubt, Draft, doubt_between, outdate_results, outdate_uses, take_edits
from .edits import check_values
from .op import Op, is_opaque, ops_inside
from .region import Port, Region
from .value import ABSENT, Value


@attrs.define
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

    def mapped(self, values: list[Value]) -> list[Value]:
        return [self.values.get(value, value) for value in values]

    def initializer(self, value: Value, data: Tensor | SparseTensor, region: Region) -> None:
        region.add_initializer(self.values.get(value) or self._value(value), data)

    def op(self, op: Op, anchor: Op) -> Op:
        """Put a copy of `op` in front of `anchor`."""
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
            self.values.pop(value, None)
        copy = Region(region.name, extra=region.extra)
        copy.set_params(self._value(param, copy) for param in region.params)
        ports = [Port(self._name(port.name), port.declared) for port in region.ports]
        copy.set_outputs(self.body(region, copy.terminator), ports)
        return copy


def clone(build: Builder, op: Op, operands: Sequence[Any] | Mapping[Value, Value] | None) -> Op:
    """Check a user's request for a copy, and record the copy as an edit."""
    if not isinstance(op, Op) or op.region is None or op.is_terminator:
        raise OptionError(f"{op!r} is not an op of a module; clone an op before it is erased")
    if (version := build._opsets.get(op.domain, op.version)) != op.version:
        raise OptionError(
            f"{op.label} belongs to opset {op.version}, not {version}; use `inline`, which converts a model"
        )
    values = dict(operands) if isinstance(operands, Mapping) else {}
    check_values([*values, *values.values()])
    inputs = [values.get(each, each) for each in op.operands]
    if operands is not None:
        given = inputs if isinstance(operands, Mapping) else [ABSENT if v is None else v for v in operands]
        results = [Value() for _ in op.results]
        inputs = build._operands(Draft(op.kind, op.op_type, version, given, results, op.attributes), None)
    copy = Cloner(dict(values), prefix=None).op(op, build._anchor)
    copy.set_operands(inputs)
    pairs = [*zip(op.operands, inputs, strict=False), *values.items()]
    doubts = [max(doubt_between(old, new), Doubt.SHAPE) for old, new in pairs if old is not new]
    doubt = max(doubts, default=Doubt.CONTENTS) if len(inputs) == len(op.operands) else Doubt.TYPE
    inner = ops_inside(copy)
    for each in [copy, *inner]:
        build._opsets.setdefault(each.domain, each.version)
    if not is_opaque(copy) and not copy.domain:
        for result in copy.results:
            result.declared = None
    regions = [each for region in copy.regions for each in region.regions()]
    if build._in_rule and doubt is Doubt.TYPE:  # the rule's builder infers the op at once
        for region in regions:
            region.ports = [Port() for _ in region.ports]
    build._insert(copy)
    if operands is not None and build._checks:
        take_edits(copy)
        build._note_built([copy])
    if not build._in_rule:
        outdate_results(copy, doubt)
        readers = [copy, *inner, *(region.terminator for region in regions)]
        outdate_uses([(each, at) for each in readers for at in range(len(each.operands))], doubt)
    return copy
