"""Module to wire format."""

from __future__ import annotations

import functools
import struct
from typing import Any

import attrs

from ..ir.errors import SaveError
from ..ir.graph.attributes import ELEMENT_KINDS, FIELDS, STRUCTURED_KINDS, Attribute, Kind
from ..ir.graph.coercion import make_attribute
from ..ir.graph.module import MAX_NESTING, Function, Import, Module
from ..ir.graph.op import Op
from ..ir.graph.region import Region, input_symbols
from ..ir.graph.value import Value
from ..ir.tensors.tensor import Placement, SparseTensor, Tensor
from ..ir.types.encoding import TypeWriter, is_complete
from ..ir.types.value_types import Declaration, retyped
from ..ir.wire import fields
from ..ir.wire.codec import FIXED32, MAX_MESSAGE, bytes_field, int_field, repeated, text_field, varint
from .message import Message
from .names import Names
from .tensors import sparse_message, tensor_message

# From this depth on, whether protobuf can read a model depends on the types in its innermost regions.
_NEAR_LIMIT = MAX_NESTING - 4
_TOO_DEEP = f"regions nest deeper than protobuf can read, which is about {MAX_NESTING - 1}; flatten them"


class Encoder:
    """Encodes one module. `inferred` has inferred types written as value_info."""

    def __init__(self, module: Module, place: Placement | None = None, *, inferred: bool = True) -> None:
        self._module, self._place = module, place
        self._inferred = inferred and module.value_info_mode != "none"
        self._types = TypeWriter({symbol.name for symbol in input_symbols(module.graph) if symbol.name})
        self._inner_types = self._types if module.value_info_mode == "all" else TypeWriter(None)
        self._names = Names(module, module.graph, module.opsets.get("", 0))
        self._attributes: dict[tuple[str, Attribute], bytes] = {}
        self._depth = self._deepest = 0
        self._in_function = False

    def model(self) -> Message:
        module = self._module
        message = Message(
            int_field(fields.Model.IR_VERSION, module.ir_version) if module.ir_version else b"", module.extra
        )
        message.nest(fields.Model.GRAPH, self._graph(module.graph))
        message.add(_imports(fields.Model.OPSET_IMPORT, module.opsets, module.imports))
        self._in_function = True
        for function in module.functions.values():
            self._names = Names(module, function.body, function.opsets.get("", 0))
            message.nest(fields.Model.FUNCTIONS, self._function(function))
        if self._deepest >= _NEAR_LIMIT and message.size <= MAX_MESSAGE:
            _check_readable(message)
        return message

    def _graph(self, region: Region) -> Message:
        if self._depth > MAX_NESTING:
            raise SaveError(_TOO_DEEP)
        self._deepest = max(self._deepest, self._depth)
        names, message = self._names, Message()
        self._nodes(fields.Graph.NODE, region, message)
        is_from_source = region.value_info is not None
        message.add(text_field(fields.Graph.NAME, region.name if region.name or is_from_source else "graph"))
        stored = {value: data for value, data in region.initializers.items() if value not in names.inlined}
        for value, data in stored.items():
            if isinstance(data, SparseTensor):
                message.nest(fields.Graph.SPARSE_INITIALIZER, sparse_message(data, names.of[value]))
            else:  # onnx.load does not look for external initializers inside functions
                place = None if self._in_function else self._place
                message.nest(fields.Graph.INITIALIZER, tensor_message(data, names.of[value], place))
        inputs = region.params
        if self._module.ir_version < 4:
            present = {*inputs, *stored}
            listed = [value for value in region.listed if value in present]
            inputs = list(dict.fromkeys([*listed, *inputs, *stored]))
        for value in inputs:
            declared = value.declared or Declaration(value.type)
            message.add(bytes_field(fields.Graph.INPUT, self._types.value_info(names.of[value], declared)))
        for name, port, value in zip(names.outputs[region], region.ports, region.outputs, strict=True):
            declared = port.declared or Declaration(value.type if is_complete(value.type) else None)
            message.add(bytes_field(fields.Graph.OUTPUT, self._types.value_info(name, declared)))
        message.add(self._value_info(fields.Graph.VALUE_INFO, region) + region.extra)
        return message

    def _function(self, function: Function) -> Message:
        names, body = self._names, function.body
        message = Message(text_field(fields.Function.NAME, function.name))
        message.add(repeated(text_field, fields.Function.INPUT, [names.of[param] for param in body.params]))
        message.add(repeated(text_field, fields.Function.OUTPUT, names.outputs[body]))
        message.add(repeated(text_field, fields.Function.ATTRIBUTE, function.attribute_names))
        for value, data in body.initializers.items():
            if value not in names.inlined:
                message.nest(fields.Function.NODE, self._constant(data, names.of[value]))
        self._nodes(fields.Function.NODE, body, message)
        message.add(
            _imports(fields.Function.OPSET_IMPORT, function.opsets, function.imports)
            + text_field(fields.Function.DOMAIN, function.domain)
        )
        place, self._place = self._place, None  # nor for external defaults
        for name, attribute in function.defaults.items():
            message.nest(fields.Function.ATTRIBUTE_PROTO, self._attribute(name, attribute))
        self._place = place
        message.add(
            self._value_info(fields.Function.VALUE_INFO, body)
            + text_field(fields.Function.OVERLOAD, function.overload)
            + function.extra
        )
        return message

    def _value_info(self, field: int, region: Region) -> bytes:
        of, entries = self._names.of, []
        if region.value_info is not None:
            for value, declared in region.value_info:
                if not isinstance(value, Value):
                    entries.append(self._types.value_info(value, declared))
                elif value in of:
                    entries.append(self._types.value_info(of[value], declared))
        elif self._depth < MAX_NESTING and not self._in_function:
            returned = {"", *self._names.outputs[region]}
            for result in (result for op in region.ops for result in op.results):
                if of[result] in returned:
                    continue
                # No runtime can work out the type that an op of an unknown domain gives.
                needed = result.declared is not None and result.producer and result.producer.domain
                if result.declared is not None and result.declared.is_binding:
                    entries.append(self._types.value_info(of[result], result.declared))
                elif (self._inferred or needed) and is_complete(result.type):
                    declared = retyped(result.declared, result.type)
                    entries.append(self._inner_types.value_info(of[result], declared))
        return repeated(bytes_field, field, entries)

    def _nodes(self, field: int, region: Region, message: Message) -> None:
        for op in region.ops:
            self._node(field, op, message)
        for value, name in self._names.copies[region]:
            if value not in self._names.of:
                raise SaveError(f"output '{name}' is {value}, which the module does not define; run `verify`")
            if value.tensor is not None and self._names.is_copied(value):
                # Without the name that the tensor may have had as an attribute.
                message.nest(field, self._constant(attrs.evolve(value.tensor, extra=b""), name))
            else:
                node = (
                    text_field(fields.Node.INPUT, self._names.of[value])
                    + text_field(fields.Node.OUTPUT, name)
                    + text_field(fields.Node.OP_TYPE, "Identity")
                )
                message.add(bytes_field(field, node))

    def _constant(self, data: Tensor | SparseTensor, name: str) -> Message:
        node = Message(text_field(fields.Node.OUTPUT, name), text_field(fields.Node.OP_TYPE, "Constant"))
        attribute = "value" if isinstance(data, Tensor) else "sparse_value"
        node.nest(fields.Node.ATTRIBUTE, self._attribute(attribute, make_attribute(data)))
        return node

    def _node(self, field: int, op: Op, parent: Message) -> None:
        of, parts = self._names.of, []
        for operand in op.operands:
            if operand not in of:
                raise SaveError(f"{op.label} reads {operand}, which the module does not define; run `verify`")
            parts.append(text_field(fields.Node.INPUT, of[operand]))
        for result in op.results:
            parts.append(text_field(fields.Node.OUTPUT, of[result]))
        domain = op.domain or (None if self._module.normalized else op.spelling)
        parts += (
            text_field(fields.Node.NAME, self._names.node(op)),
            _operator(op.op_type, domain, op.overload),
            op.extra,
        )
        if op.attributes and any(attribute.kind in STRUCTURED_KINDS for attribute in op.attributes.values()):
            message = Message(*parts)
            for name, attribute in op.attributes.items():
                message.nest(fields.Node.ATTRIBUTE, self._attribute(name, attribute))
            parent.nest(field, message)
        else:
            parts += map(self._plain_attribute, op.attributes.items())
            parent.add(bytes_field(field, b"".join(parts)))

    def _plain_attribute(self, entry: tuple[str, Attribute]) -> bytes:
        """Ops share equal attributes, so each is encoded once."""
        if entry not in self._attributes:
            self._attributes[entry] = bytes_field(fields.Node.ATTRIBUTE, self._attribute(*entry).to_bytes())
        return self._attributes[entry]

    def _attribute(self, name: str, attribute: Attribute) -> Message:
        kind, encoded = attribute.kind, attribute.encoded
        message = Message(text_field(fields.Attribute.NAME, name))
        if encoded is None or kind in STRUCTURED_KINDS:
            for item in attribute.items:
                self._item(ELEMENT_KINDS.get(kind, kind), FIELDS[kind][1], item, message)
        if encoded is None:
            encoded = int_field(fields.Attribute.TYPE, kind)
            encoded += text_field(fields.Attribute.REF_ATTR_NAME, attribute.reference) + attribute.extra
        message.add(encoded)
        return message

    def _item(self, kind: Kind, field: int, item: Any, message: Message) -> None:
        match kind:
            case Kind.INT:
                message.add(int_field(field, item))
            case Kind.FLOAT:
                message.add(varint(field << 3 | FIXED32) + struct.pack("<f", item))
            case Kind.STRING:
                message.add(text_field(field, item))
            case Kind.TENSOR:
                message.nest(field, tensor_message(item, None, self._place))
            case Kind.SPARSE_TENSOR:
                message.nest(field, sparse_message(item))
            case Kind.TYPE_PROTO:
                message.add(bytes_field(field, self._types.type(item)))
            case Kind.GRAPH:
                names = self._names
                if item.owner is None:  # the default of a function's attribute, which is a scope of its own
                    self._names = Names(self._module, item, names.opset)
                self._depth += 1
                message.nest(field, self._graph(item))
                self._depth -= 1
                self._names = names


@functools.lru_cache(maxsize=1024)
def _operator(op_type: str, domain: str | None, overload: str | None) -> bytes:
    return (
        text_field(fields.Node.OP_TYPE, op_type)
        + text_field(fields.Node.DOMAIN, domain)
        + text_field(fields.Node.OVERLOAD, overload)
    )


def _check_readable(message: Message) -> None:
    import onnx
    from google.protobuf.message import DecodeError

    try:
        onnx.ModelProto.FromString(message.to_bytes())
    except DecodeError:
        raise SaveError(_TOO_DEEP) from None


def _imports(field: int, opsets: dict[str, int], written: list[Import]) -> bytes:
    """Imports that did not change go back as the source wrote them."""
    entries, done = [], set()
    for domain, version, encoded in [*written, *((domain, None, b"") for domain in opsets)]:
        if domain in opsets and opsets[domain] == version:
            entries.append(encoded)
        elif domain in opsets and domain not in done:
            entries.append(
                text_field(fields.OperatorSetId.DOMAIN, domain)
                + int_field(fields.OperatorSetId.VERSION, opsets[domain])
            )
        done.add(domain)
    return repeated(bytes_field, field, entries)
