"""ModelProto to Module.

Importer consumes its message: each field that the IR models is read and cleared, and what is left
is kept as bytes. So unknown fields and the presence of empty ones come back on emission.
Repeated fields are read as `field[:]`, which takes half as long as iterating over them.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, MutableSequence
from typing import TYPE_CHECKING, Any

from ..ir.analysis.dataflow import sort_region
from ..ir.errors import ModelError, warn
from ..ir.graph.attributes import ELEMENT_KINDS, FIELDS, REGION_KINDS, STRUCTURED_KINDS, Attribute, Kind
from ..ir.graph.module import MAX_NESTING, Function, Import, Module
from ..ir.graph.op import NEWEST_OPSET, Op, domain_key
from ..ir.graph.region import Port, Region
from ..ir.graph.value import ABSENT, Value, store
from ..ir.tensors.tensor import SMALL, SparseTensor, Tensor
from ..ir.types.value_types import Declaration, Type
from ..ir.wire import codec, fields
from .declarations import TypeReader
from .messages import rest, take_text, text
from .tensors import TensorReader

if TYPE_CHECKING:
    from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto

_REMEDY = "export the model again"
_KINDS = {int(kind): kind for kind in Kind}


class Importer:
    """Lowers one model."""

    def __init__(self, tensors: TensorReader) -> None:
        self._tensors, self._types = tensors, TypeReader()
        self._scopes: list[dict[str, Value]] = []
        self._opsets: dict[str, int] = {}
        self._attributes: dict[bytes, tuple[str, Attribute]] = {}
        self._ir_version = 0
        self._unsorted = False
        self._names: set[str] = set()
        self._pinned: set[str] = set()

    def module(self, proto: ModelProto) -> Module:
        if not proto.HasField("graph"):
            raise ModelError("the file has no graph, so it is truncated or not an ONNX model; fetch it again")
        self._ir_version = proto.ir_version
        opsets, imports = _imports(proto.opset_import)
        needs_imports = proto.ir_version not in (1, 2)
        if needs_imports and not imports and any(not node.domain for node in proto.graph.node):
            raise ModelError(
                "the model imports no opset; add the import or, if the file is cut off, fetch it again"
            )
        self._opsets = opsets if imports else {"": 1}
        if opsets.get("", 0) > NEWEST_OPSET:
            warn(f"opset {opsets['']} is newer than {NEWEST_OPSET}, so its ops are left unchanged")
        module = Module(self._graph(proto.graph), opsets, proto.ir_version, imports=imports)
        for function in map(self._function, proto.functions):
            if module.functions.setdefault(function.key, function) is not function:
                raise ModelError(f"function '{function.name}' is defined twice; {_REMEDY}")
        module.mark_calls()
        if self._unsorted:
            for region in list(module.regions()):
                sort_region(region)
        for training in proto.training_info:
            self._pinned.update(_strings(training))
        if proto.ir_version:  # a 0 that the file states is not written from the module
            proto.ClearField("ir_version")
        module.extra = rest(proto, "graph", "functions", "opset_import")
        module.external_data = self._tensors.saw_external
        module.reserved, module.pinned = self._names | self._pinned, self._pinned
        return module

    def _define(self, name: str | None, home: Region | None = None) -> Value:
        value, scope = Value(name, home=home), self._scopes[-1]
        if name:
            # Inputs and initializers may hide an outer name; results may not.
            outer = self._find(name) if home is None and len(self._scopes) > 1 else None
            if name in scope or (outer is not None and outer.region is not None):
                raise ModelError(f"'{name}' is defined twice; give each tensor a name of its own")
            scope[name] = value
        return value

    def _find(self, name: str) -> Value | None:
        for scope in reversed(self._scopes):
            if name in scope:
                return scope[name]
        return None

    def _read(self, name: str, reader: str) -> Value:
        value = self._scopes[-1].get(name) or self._find(text(name))
        if value is None:
            raise ModelError(f"{reader} reads '{text(name)}', which nothing defines; {_REMEDY}")
        if value.producer is None and value.home is None:
            self._unsorted = True
        return value

    def _graph(self, proto: GraphProto) -> Region:
        # A slice of a repeated field is quicker to walk than the field, even when it is empty.
        if len(self._scopes) > MAX_NESTING:
            raise ModelError(f"subgraphs nest more than {MAX_NESTING} deep; flatten the control flow")
        region = Region(take_text(proto, "name"))
        self._scopes.append({})
        params = []
        for info in proto.input[:]:
            name, declared = self._types.declaration(info)
            param = self._define(name, region)
            _declare(param, declared.type, declared)
            params.append(param)
        region.raw_set_params(params)
        inputs = dict(self._scopes[-1])
        stored: list[tuple[str | None, Tensor | SparseTensor]] = [
            *map(self._tensors.initializer, proto.initializer[:])
        ]
        stored += map(self._tensors.sparse_initializer, proto.sparse_initializer[:])
        for name, data in stored:
            param_with_default = inputs.pop(name or "", None)
            value = param_with_default or self._define(name, region)
            region.add_initializer(value, data)
            if param_with_default is None or self._ir_version < 4:
                value.make_constant(data)
        if self._ir_version < 4:
            region.listed = params
            region.raw_set_params(value for value in params if value not in region.initializers)
        outputs = [Port(*self._types.declaration(info)) for info in proto.output[:]]
        for annotation in proto.quantization_annotation[:]:
            self._pinned.update(_strings(annotation))
        self._body(region, proto, outputs)
        region.extra = rest(
            proto, "node", "input", "output", "value_info", "initializer", "sparse_initializer"
        )
        return region

    def _function(self, proto: FunctionProto) -> Function:
        self._opsets, imports = _imports(proto.opset_import)
        body = Region()
        self._scopes.append({})
        defaults = dict(map(self._attribute, proto.attribute_proto))
        body.raw_set_params(self._define(text(name), body) for name in proto.input)
        self._body(body, proto, [Port(text(name)) for name in proto.output])
        domain, name, overload = (take_text(proto, field) for field in ("domain", "name", "overload"))
        names = tuple(map(text, proto.attribute))
        extra = rest(
            proto, "node", "input", "output", "value_info", "attribute", "attribute_proto", "opset_import"
        )
        return Function(domain, name or "", body, self._opsets, overload, names, defaults, imports, extra)

    def _body(self, region: Region, proto: GraphProto | FunctionProto, ports: list[Port]) -> None:
        """Lower the nodes, outputs and value_info of the innermost scope, and close it."""
        nodes, scope = proto.node[:], self._scopes[-1]
        # All results exist before the first op does, so that unsorted nodes resolve too.
        results = [[self._define(text(name)) for name in node.output[:]] for node in nodes]
        for node, made in zip(nodes, results, strict=True):
            self._op(node, made).move_before(region.terminator)
        region.value_info = []
        for info in proto.value_info[:]:
            name, declared = self._types.declaration(info)
            value = scope.get(name or "")
            region.value_info.append((value or name, declared))
            if value is not None and value.declared is None:
                _declare(value, value.type or declared.type, declared)
        region.raw_set_outputs([self._read(port.name or "", "an output") for port in ports], ports)
        for port, value in zip(ports, region.outputs, strict=True):
            if port.declared and value.producer and value.region is region and value.declared is None:
                _declare(value, port.declared.type, port.declared)
        self._names.update(self._scopes.pop())

    def _op(self, proto: NodeProto, results: list[Value]) -> Op:
        op_type = sys.intern(text(proto.op_type))  # each pass looks it up
        operands = [self._read(name, op_type) if name else ABSENT for name in proto.input[:]]
        attributes = {}
        if given := proto.attribute[:]:
            attributes = dict(map(self._attribute, given))
            if len(attributes) != len(given):
                raise ModelError(
                    f"{op_type} '{text(proto.name)}' has two attributes with the same name; {_REMEDY}"
                )
            proto.ClearField("attribute")
        written = take_text(proto, "domain")
        domain = domain_key(written)
        name, overload = take_text(proto, "name"), take_text(proto, "overload")
        extra = rest(proto, "op_type", "input", "output")
        version = self._opsets.get(domain, 0)
        op = Op(op_type, operands, results, attributes, domain, version, name, overload, written, extra)
        # The classes of an onnx before 1.18 lack the field, so it is looked for on the wire.
        may_be_sharded = extra and getattr(proto, "device_configurations", True)
        if may_be_sharded and codec.has_field(extra, fields.Node.DEVICE_CONFIGURATIONS):
            self._pinned.update(value.name for value in [*operands, *results] if value.name)
        return op

    def _attribute(self, proto: AttributeProto) -> tuple[str, Attribute]:
        # Most attributes repeat, and attributes are immutable, so equal bytes share one.
        kind = _KINDS.get(proto.type, Kind.UNDEFINED)
        key = None if kind in REGION_KINDS or not kind else proto.SerializeToString()
        if key is not None and (found := self._attributes.get(key)):
            return found
        name = sys.intern(take_text(proto, "name") or "")
        if not kind:
            present = {field.name for field, _ in proto.ListFields()}
            kind = next((kind for kind, (field, _) in FIELDS.items() if field in present), kind)
        reference, value = text(proto.ref_attr_name) or None, None
        if kind and reference is None:
            field = FIELDS[kind][0]
            if kind in ELEMENT_KINDS:
                value = self._items(ELEMENT_KINDS[kind], getattr(proto, field)[:])
            elif kind not in STRUCTURED_KINDS or proto.HasField(field):
                value = self._item(kind, getattr(proto, field))
            if kind in STRUCTURED_KINDS:
                proto.ClearField(field)
        made = name, Attribute(kind, value, reference, rest(proto))
        if key is not None and len(key) <= SMALL:
            self._attributes[key] = made
        return made

    def _items(self, kind: Kind, items: list[Any]) -> tuple[Any, ...]:
        """A tree ensemble has lists of millions, so numbers and repeated strings take no call each."""
        if kind in (Kind.INT, Kind.FLOAT):
            return tuple(items)
        if kind == Kind.STRING:
            decoded = {item: text(item) for item in set(items)}
            return tuple([decoded[item] for item in items])
        return tuple([self._item(kind, item) for item in items])

    def _item(self, kind: Kind, item: Any) -> Any:
        match kind:
            case Kind.INT | Kind.FLOAT:
                return item
            case Kind.STRING:
                return text(item)
            case Kind.TENSOR:
                return self._tensors.dense(item, None)
            case Kind.SPARSE_TENSOR:
                return self._tensors.sparse(item, None)
            case Kind.GRAPH:
                return self._graph(item)
        return self._types.type(item)


def _declare(value: Value, type_: Type | None, declared: Declaration) -> None:
    store(value, "type", type_)
    store(value, "declared", declared)


def _imports(entries: Iterable[OperatorSetIdProto]) -> tuple[dict[str, int], list[Import]]:
    written = [(text(entry.domain), entry.version, entry.SerializeToString()) for entry in entries]
    opsets = {domain_key(domain): version for domain, version, _ in written}
    opsets.update((domain, version) for domain, version, _ in written if not domain)
    standard = [(domain_key(domain), encoded) for domain, _, encoded in written]
    return opsets, [(domain, opsets[domain], encoded) for domain, encoded in standard]


def _strings(message: Any) -> Iterator[str]:
    """Every string in a message: a superset of the tensor names that it refers to."""
    for field, value in message.ListFields():
        items = value if isinstance(value, MutableSequence) else [value]
        if field.type == field.TYPE_STRING:
            yield from map(text, items)
        elif field.type == field.TYPE_MESSAGE:
            for item in items:
                if getattr(item, "external_data", None):
                    raise ModelError(
                        "a training graph has external data; save the model with that data inline"
                    )
                yield from _strings(item)
