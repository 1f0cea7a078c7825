"""The IR as text. docs/text.md describes the syntax, and `ir/text/` reads it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from ..dims.expressions import dim_text
from ..tensors.tensor import Placement
from ..types.value_types import static
from . import notes
from .attributes import REGION_KINDS, Attribute, Kind, named_regions
from .captures import captures
from .literals import INLINE_ELEMENTS, Literals, quoted, word
from .module import Function, Module
from .op import Op
from .region import Region, required_inputs
from .value import ABSENT, Value

VERSION = 1
NAME = r"[\w./:-]*\w"
_PLAIN_NAME = re.compile(NAME, re.ASCII)
_WEIGHTS_LISTED = 4
_SHORT_NAME = 12
_SHORT_WEIGHT_NAME = 40


def _name(text: str) -> str:
    return text if _PLAIN_NAME.fullmatch(text) else quoted(text)


def _operator(domain: str, name: str, overload: str | None) -> str:
    return f"{word(domain)}::" * bool(domain) + word(name) + (f":{word(overload)}" if overload else "")


def _opsets(opsets: Mapping[str, int]) -> list[str]:
    return [f"{word(domain) if domain else 'opset'} {version}" for domain, version in opsets.items()]


class Line(NamedTuple):
    """One line of IR. `code` is what `subject` does, and `facts` is what is known about it."""

    subject: object
    code: str
    facts: str = ""

    def __str__(self) -> str:
        return self.code + self.facts


class Printer(Literals):
    """Prints IR. One printer gives a value the same name each time, so its texts can be diffed.

    With `short_names`, a result with a long name is called after its operator, and any other value
    after the end of its name. The model's inputs and outputs keep theirs.
    """

    def __init__(
        self, *, short_names: bool = False, whole: bool = False, place: Placement | None = None
    ) -> None:
        super().__init__(whole=whole, place=place)
        self._short_names = short_names
        self._aliases: dict[str, str] = {}
        self._alias_counts: Counter[str] = Counter()
        self._names: dict[Value, str] = {}
        self._taken: dict[str, int] = {}
        self._holders: dict[str, Value] = {}
        self._captures: Mapping[Region, Any] = {}
        self._comments: Mapping[Value, str] = {}

    def name(self, value: Value) -> str:
        if value is ABSENT or value.name == "":
            return "_"
        if value not in self._names:
            base = _name(self._alias(value, value.name)) if value.name else ""
            holder = self._holders.get(base)
            # A replacement inherits the name of the value that it replaces.
            if base and (holder is None or holder.region is None):
                self._holders[base], self._names[value] = value, f"%{base}"
            else:
                count = self._taken[base] = self._taken.get(base, 1 if base else 0) + 1
                self._names[value] = f"%{base}#{count}"
        return self._names[value]

    def _alias(self, value: Value, name: str) -> str:
        """An alias belongs to the name, so that it passes to a replacement as the name does."""
        if not self._short_names or len(name) <= _SHORT_NAME:
            return name
        if name not in self._aliases:
            stem = _tail(name) if value.producer is None else value.producer.op_type.lower()
            self._alias_counts[stem] += 1
            count = self._alias_counts[stem]
            self._aliases[name] = stem if value.producer is None and count == 1 else f"{stem}.{count}"
        return self._aliases[name]

    def operand(self, value: Value) -> str:
        """Small constants are printed inline where they are used."""
        if value.tensor is None or not _is_inline(value):
            return self.name(value)
        depth, region = 0, value.home
        while region is not None and region.parent is not None:
            depth, region = depth + 1, region.parent.region
        return self.tensor(
            value.tensor, [entry for entry in [("name", value.name), ("depth", depth)] if entry[1]]
        )

    def _result(self, value: Value, op: Op) -> str:
        """Inference gives a standard op's results their types, so few of their declarations matter."""
        declared = value.declared
        matters = declared and (op.domain or declared.is_binding or declared.extra)
        return self.name(value) + self._mark(
            lambda: notes.of_declaration(declared, value.type) if matters else []
        )

    def _param(self, value: Value, region: Region) -> str:
        text = f"{self.name(value)}: {self.type(value.type)}"
        text += self._mark(lambda: notes.of_declaration(value.declared, value.type))
        return f"{text} = {self.tensor(region.initializers[value])}" if value in region.initializers else text

    def _output(self, value: Value, region: Region, index: int) -> str:
        text, port = self.operand(value), region.ports[index]
        is_renamed = port.name != value.name or _is_inline(value) or self._short_names
        if port.name and is_renamed and text != f"%{port.name}" and (self._whole or region.parent is None):
            text += f" as {word(port.name)}"
        return text + self._mark(lambda: notes.of_declaration(port.declared, value.type))

    def line(self, op: Op, indent: str = "") -> Line:
        """One line for an op, without its regions."""
        arguments = [self.operand(operand) for operand in op.operands]
        for name, attribute in op.attributes.items():
            if attribute.kind != Kind.GRAPH or attribute.value is None:
                arguments.append(f"{word(name)}={self._attribute(attribute)}")
        names = ", ".join(self._result(result, op) for result in op.results)
        types = [result.type for result in op.results]
        facts = " : " + ", ".join(map(self.type, types)) if any(types) else ""
        contents = op.result.contents if len(op.results) == 1 else None
        if contents and static(contents) is None and len(contents) <= INLINE_ELEMENTS:
            facts += " = {" + ", ".join(dim_text(dim, self._symbol) for dim in contents) + "}"
        facts += self._mark(lambda: [("name", op.name)] * bool(op.name) + notes.of_fields(op.extra, notes.OP))
        code = f"{indent}{names} = {_operator(op.domain, op.op_type, op.overload)}({', '.join(arguments)})"
        return Line(op, code, facts + self._comment(op.results))

    def op(self, op: Op) -> str:
        return str(self.line(op))

    def _comment(self, values: list[Value]) -> str:
        comments = [self._comments[value] for value in values if value in self._comments]
        return f"  # {'; '.join(comments)}" if comments else ""

    def _captured(self, region: Region) -> list[str]:
        """Small constants are printed inline, and a long list of weights would hide the other captures."""
        values = [value for value in self._captures.get(region, ()) if not _is_inline(value)]
        weights = sum(value.is_constant for value in values)
        if weights <= _WEIGHTS_LISTED:
            return sorted(map(self.name, values))
        return [
            *sorted(self.name(value) for value in values if not value.is_constant),
            f"{weights} constants",
        ]

    def _op(self, op: Op, indent: str = "") -> Iterator[Line]:
        yield self.line(op, indent)
        # A list of regions has its place among the arguments, and so comes first when the text is read.
        held = sorted(
            named_regions(op.attributes), key=lambda entry: op.attributes[entry[0]].kind == Kind.GRAPH
        )
        for name, nested in held:
            yield from self._subgraph(name, nested, indent + "  ")

    def _subgraph(self, head: str, region: Region, indent: str = "") -> Iterator[Line]:
        captured = self._captured(region)
        named: notes.Note = [("name", region.name)] if region.name and region.name != head else []
        clause = f" captures({', '.join(captured)})" if captured else ""
        clause += self._mark(lambda: named + notes.of_fields(region.extra, notes.GRAPH))
        return self._region(word(head), region, clause, indent)

    def _region(self, head: str, region: Region, clause: str, indent: str = "") -> Iterator[Line]:
        params = ", ".join(self._param(param, region) for param in region.params)
        yield Line(region, f"{indent}{head}({params}){clause} {{", self._comment(region.params))
        inner, is_param = indent + "  ", set(region.params)
        for value, data in region.initializers.items():
            if value not in is_param and not (value.uses and _is_inline(value)):
                yield Line(data, f"{inner}{self.name(value)} = constant {self.tensor(data)}")
        for op in region.ops:
            yield from self._op(op, inner)
        outputs = (self._output(value, region, index) for index, value in enumerate(region.outputs))
        yield Line(region.terminator, f"{inner}return {', '.join(outputs)}".rstrip())
        yield Line(region, f"{indent}}}")

    def _graph(self, region: Region) -> Iterator[Line]:
        mark = self._mark(lambda: notes.of_fields(region.extra, notes.GRAPH))
        return self._region(f"graph {word(region.name or 'main')}", region, mark)

    def _default(self, attribute: Attribute) -> str:
        if attribute.kind not in REGION_KINDS or not attribute.items:
            return self._attribute(attribute)
        graphs = ", ".join(
            " ".join(line.code.strip() for line in self._graph(item)) for item in attribute.items
        )
        return graphs if attribute.kind == Kind.GRAPH else f"[{graphs}]"

    def _function(self, function: Function, module: Module) -> Iterator[Line]:
        names = [*map(word, function.attribute_names)]
        names += [f"{word(name)}={self._default(default)}" for name, default in function.defaults.items()]
        head = f"function {_operator(*function.key)}" + f"<{', '.join(names)}>" * bool(names)
        clause = f" opsets({', '.join(_opsets(function.opsets))})" * (function.opsets != module.opsets)
        clause += self._mark(lambda: notes.of_fields(function.extra, notes.FUNCTION))
        return self._region(head, function.body, clause)

    def lines(self, module: Module, comments: Mapping[Value, str] | None = None) -> list[Line]:
        """The whole module. `comments` go on the lines that define values."""
        self._captures, self._comments = captures(module), comments or {}
        graph = module.graph
        interface = [param.name for param in required_inputs(graph)]
        interface += [port.name for port in graph.ports]
        self._aliases.update((name, name) for name in interface if name)
        header = ", ".join([f"lir {VERSION}", f"IR {module.ir_version}", *_opsets(module.opsets)])
        lines = [Line(module, header + self._mark(lambda: _note_of(module))), *self._graph(graph)]
        for function in module.functions.values():
            lines += self._function(function, module)
        return lines + [Line(text, f"!{number} = {{{text}}}") for text, number in self._notes.items()]

    def whole_op(self, op: Op) -> str:
        """An op with its regions."""
        return "\n".join(map(str, self._op(op)))

    def region(self, region: Region) -> str:
        return "\n".join(map(str, self._graph(region)))

    def module(self, module: Module) -> str:
        return "\n".join(map(str, self.lines(module)))


def _tail(name: str) -> str:
    """`model.layers.3.self_attn.q_proj.weight` becomes `3.q_proj.weight`."""
    parts = [part for part in re.split(r"[./:]", name.removeprefix("onnx::")) if part] or [name]
    layer = [part for part in parts[:-2] if part.isdigit()][:1]
    return ".".join(layer + parts[-2:])[-_SHORT_WEIGHT_NAME:]


def _is_inline(value: Value) -> bool:
    tensor = value.tensor
    return tensor is not None and value.is_constant and tensor.size <= INLINE_ELEMENTS


def _note_of(module: Module) -> notes.Note:
    note: notes.Note = [("optimized", 1)] * module.normalized + [("external_data", 1)] * module.external_data
    return (
        note
        + [("pinned", name) for name in sorted(module.pinned)]
        + notes.of_fields(module.extra, notes.MODEL)
    )
