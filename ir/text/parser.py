"""Reading regions, ops and functions."""

from __future__ import annotations

import re
from collections import ChainMap
from typing import Any

import attrs

from ..collector import collector_paused
from ..errors import ModelError, OptionError
from ..graph import notes
from ..graph.attributes import Attribute, Kind
from ..graph.doubts import Doubt, edits_of
from ..graph.module import MAX_NESTING, Function, Module
from ..graph.op import Op, domain_key, kind_of
from ..graph.printer import VERSION
from ..graph.region import Port, Region
from ..graph.schemas import schema_of
from ..graph.value import ABSENT, Value, store
from ..tensors.tensor import SparseTensor, Tensor
from ..types.value_types import Declaration
from .literals import LiteralReader, Locate

_NUMBERED = re.compile(r"#[0-9]+\Z")


def parse(text: str) -> Module:
    """The module that `print(module)` shows. A mistake raises a `ModelError` with its line and column."""
    if not isinstance(text, str):
        raise OptionError(f"expected text and got {type(text).__name__}; for a file, use `load`")
    return read_text(text, None)


def read_text(text: str, locate: Locate | None) -> Module:
    with collector_paused():
        return _Parser(text, locate).module()


class _Parser(LiteralReader):
    def __init__(self, text: str, locate: Locate | None) -> None:
        super().__init__(text, locate)
        self._scopes = ChainMap[str, Value]()
        # The regions that are being read, outermost first, their opsets, and the constants shown inline.
        self._open, self._opsets, self._constants = list[Region](), dict[str, int](), dict[object, Value]()
        self._names: set[str] = set()

    def module(self) -> Module:
        if not self.accept("lir"):
            self.wanted(f"a first line such as 'lir {VERSION}, IR 10, opset 18'")
        if (version := self.integer(1)) > VERSION:
            self.fail(f"this text has version {version}, and only {VERSION} is known; upgrade onnxlathe", 1)
        self.read_notes()
        self.seek(2)
        self.expect(",")
        self.expect("IR")
        ir_version = self.integer()
        opsets = dict(self.several(self._opset) if self.accept(",") else [])
        own, extra = self.note(notes.MODEL, optimized=int, external_data=int, pinned=str)
        module = Module(self._graph(opsets or {"": 1}), opsets, ir_version, extra=extra)
        for value in module.graph.outputs:
            if value.type is None:  # it is inferred before the module is written
                edits_of(module.graph).outputs[module.graph, value] = Doubt.CONTENTS
        while self.next == "function":
            start, function = self.position, self._function(opsets)
            if module.functions.setdefault(function.key, function) is not function:
                self.fail(f"function '{function.name}' is defined twice", start)
        if self.position != self.find_notes():
            self.wanted("a function, a note or the end of the text")
        try:
            module.mark_calls()
        except ModelError as failure:
            self.fail(str(failure), start)
        module.normalized, module.pinned = "optimized" in own, set(own.get("pinned", ()))
        module.external_data = "external_data" in own or self.has_references
        module.reserved = self._names | module.pinned
        return module

    def _opset(self) -> tuple[str, int]:
        return "" if self.accept("opset") else domain_key(self.word("a domain")), self.integer(-(2**63))

    def _operator(self) -> tuple[str, str, str | None]:
        domain, name = "", self.word("an operator")
        if self.accept("::"):
            domain, name = name, self.word("an operator")
        return domain_key(domain), name, self.word("an overload") if self.accept(":") else None

    def _begin_root(self, region: Region) -> Region:
        self._open, self._scopes = [region], ChainMap()
        return region

    def _graph(self, opsets: dict[str, int]) -> Region:
        self.expect("graph")
        region, self._opsets = self._begin_root(Region(self.word())), opsets
        self._params(region)
        region.extra = self.note(notes.GRAPH)[1]
        self._body(region)
        return region

    def _function(self, opsets: dict[str, int]) -> Function:
        self.expect("function")
        domain, name, overload = self._operator()
        formals = dict(self.listed(lambda: self._formal(opsets), "<", ">")) if self.next == "<" else {}
        body = self._begin_root(Region())
        self._params(body)
        self._opsets = dict(self.listed(self._opset, "(", ")")) if self.accept("opsets") else opsets
        extra = self.note(notes.FUNCTION)[1]
        self._body(body)
        # A function's types follow from each call.
        body.ports, body.value_info = [Port(port.name) for port in body.ports], []
        names = tuple(key for key, default in formals.items() if default is None)
        defaults = {key: default for key, default in formals.items() if default is not None}
        return Function(domain, name, body, self._opsets, overload, names, defaults, extra=extra)

    def _formal(self, opsets: dict[str, int]) -> tuple[str, Attribute | None]:
        def item() -> Any:
            return self._graph(opsets) if self.next == "graph" else self.item()

        return self.word(), self.attribute(None, item) if self.accept("=") else None

    def _subgraph(self, head: str) -> Region:
        if len(self._open) > MAX_NESTING:
            self.fail(f"regions nest more than {MAX_NESTING} deep; flatten the control flow")
        region, self._scopes = Region(), self._scopes.new_child()
        self._open.append(region)
        self._params(region)
        if self.accept("captures"):
            while self.take() != ")":
                pass
        own, region.extra = self.note(notes.GRAPH, name=str)
        store(region, "name", own.get("name", [head])[-1])
        self._body(region)
        self._scopes = self._scopes.parents
        return self._open.pop()

    # Values

    def _new(self) -> tuple[str, Value, int]:
        """The token of a value that is being defined, the value, and the place."""
        token, position = self.next, self.position
        if token[:1] != "%" or len(token) < 2:
            return (self.take(), Value(""), position) if token == "_" else self.wanted("a value such as %x")
        name = _NUMBERED.sub("", token[1:])
        value = Value(self.unquoted(name) if name[:1] == '"' else name or None)
        self.take()
        return token, value, position

    def _define(self, token: str, value: Value, position: int) -> Value:
        if token in self._scopes:
            self.fail(f"{token[:80]} is defined twice; give each value a name of its own", position)
        if token != "_":
            self._scopes[token] = value
            self._names.add(value.name or "")
        return value

    def _params(self, region: Region) -> None:
        def param() -> Value:
            value = self._define(*self._new())
            self.expect(":")
            store(value, "type", self.type())
            value.home, value.declared = region, (self.declaration() or Declaration)(value.type)
            if self.accept("="):
                region.add_initializer(value, self.tensor())
            return value

        region.raw_set_params(self.listed(param, "(", ")"))

    def _operand(self) -> Value:
        if self.accept("_"):
            return ABSENT
        if self.next[:1] == "%":
            found = self._scopes.get(self.next) or self.fail(
                f"{self.next[:80]} is not defined before this use"
            )
            self.take()
            return found
        tensor, own = self.dense()
        name, home = own.get("name", [None])[-1], self._open[: max(own.get("depth", [0])[-1], 0) + 1][-1]
        key = home, name, tensor.dtype, tensor.shape, tensor.storage, tensor.extra
        if key not in self._constants:
            self._constants[key] = _constant(Value(name), tensor, home)
            self._names.add(name or "")
        return self._constants[key]

    # Ops

    def _body(self, region: Region) -> None:
        self.expect("{")
        while not self.accept("return"):
            self._op(region)
        outputs = self.several(self._output) if self.next != "}" else []
        self.expect("}")
        region.raw_set_outputs([value for value, _ in outputs], [port for _, port in outputs])
        results = (result for op in region.ops for result in op.results)
        returned = set(region.outputs)
        region.value_info = [
            (value, value.declared) for value in results if value.declared and value not in returned
        ]

    def _output(self) -> tuple[Value, Port]:
        if (value := self._operand()) is ABSENT:
            self.fail("an output cannot be omitted", self.position - 1)
        name = self.word() if self.accept("as") else value.name
        declared = _from_a_file((self.declaration() or Declaration)(value.type))
        self._names.add(name or "")
        return value, Port(name, declared if declared.type or declared.extra or len(self._open) > 1 else None)

    def _op(self, region: Region) -> None:
        if self.next[:1] not in ("%", "=") and self.next != "_":
            self.wanted("an op or 'return'")
        defined = self.several(lambda: (self._new(), self.declaration())) if self.next != "=" else []
        results = [value for (_, value, _), _ in defined]
        self.expect("=")
        if len(defined) == 1 and self.second not in ("(", "::", ":") and self.accept("constant"):
            _constant(self._define(*defined[0][0]), self.tensor(), region)
            return
        domain, op_type, overload = self._operator()
        version = self._opsets.get(domain, 0)
        operands, attributes = self._arguments(kind_of(domain, op_type, version), version)
        self._facts(results)
        own, extra = self.note(notes.OP, name=str)
        while self.second == "(" and self.next != "return":
            self._add_region(attributes)
        name = own.get("name", [None])[-1]
        op = Op(op_type, operands, results, attributes, domain, version, name, overload, None, extra)
        op.move_before(region.terminator)
        for definition, declare in defined:
            value = self._define(*definition)
            if declare or (domain and value.type):  # nothing infers the type that a vendor op gives
                value.declared = _from_a_file((declare or Declaration)(value.type))

    def _arguments(self, kind: str, version: int) -> tuple[list[Value], dict[str, Attribute]]:
        operands, attributes, schema = list[Value](), dict[str, Attribute](), schema_of(kind, version)

        def argument() -> None:
            if self.second != "=":
                operands.append(self._operand())
                return
            if (name := self.word("an attribute")) in attributes:
                self.fail(f"the attribute '{name[:80]}' is given twice", self.position - 1)
            self.expect("=")
            attributes[name] = self.attribute(schema.attributes.get(name) if schema else None, self.item)

        self.listed(argument, "(", ")")
        return operands, attributes

    def _facts(self, results: list[Value]) -> None:
        start = self.position
        if self.accept(":"):
            if len(types := self.several(self.type)) != len(results):
                self.fail(f"the op has {len(results)} result(s), but {len(types)} type(s)", start)
            for result, type_ in zip(results, types, strict=True):
                store(result, "type", type_)
        if len(results) == 1 and self.second == "{" and self.accept("="):
            results[0].contents = tuple(self.listed(self.dim, "{", "}"))

    def _add_region(self, attributes: dict[str, Attribute]) -> None:
        name = self.word()
        if (given := attributes.get(name)) is not None and (given.kind != Kind.GRAPHS or given.reference):
            self.fail(f"the attribute '{name[:80]}' is given twice", self.position - 1)
        region = self._subgraph(name)
        attributes[name] = (
            attrs.evolve(given, value=(*given.items, region)) if given else Attribute(Kind.GRAPH, region)
        )


def _constant(value: Value, data: Tensor | SparseTensor, region: Region) -> Value:
    region.add_initializer(value, data)
    value.make_constant(data)
    return value


def _from_a_file(declared: Declaration) -> Declaration:
    """Such a declaration is written as it is, and inference knows that it may be stale."""
    return attrs.evolve(declared, encoded=declared.encoded or notes.plainly(declared.type) or None)
