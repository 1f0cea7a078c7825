"""Copying ops, as inlining does."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from .attributes import Attribute, map_regions
from .core import Op, Port, Region, Value
from .op import is_opaque
from .tensor import SparseTensor, Tensor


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
