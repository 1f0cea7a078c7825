"""The IR as text. It is for reading, and is not a stored format."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..dims.expressions import Symbol, dim_text
from ..errors import printable
from ..tensors.tensor import SparseTensor, Tensor
from ..types.value_types import MapType, OpaqueType, OptionalType, SequenceType, TensorType, Type, static
from .attributes import ELEMENT_KINDS, REGION_KINDS, Attribute, Kind, named_regions
from .captures import captures
from .module import Module
from .op import Op
from .region import Region, required_inputs
from .value import ABSENT, Value

_PLAIN_NAME = re.compile(r"[\w./:-]+", re.ASCII)
_INLINE_ELEMENTS = 8
_INLINE_TEXT = 80
_WEIGHTS_LISTED = 4
_SHORT_NAME = 12
_SHORT_WEIGHT_NAME = 40


def _word(text: str) -> str:
    return text if _PLAIN_NAME.fullmatch(text) else _quoted(text)


def _quoted(text: str) -> str:
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


class Line(NamedTuple):
    """One line of IR. `code` is what `subject` does, and `facts` is what is known about it."""

    subject: object
    code: str
    facts: str = ""

    def __str__(self) -> str:
        return self.code + self.facts


class Printer:
    """Prints IR. One printer gives a value the same name each time, so its texts can be diffed.

    With `short_names`, a result with a long name is called after its operator, and any other value
    after the end of its name. The model's inputs and outputs keep theirs.
    """

    def __init__(self, *, short_names: bool = False) -> None:
        self._short_names = short_names
        self._aliases: dict[str, str] = {}
        self._alias_counts: Counter[str] = Counter()
        self._names: dict[Value, str] = {}
        self._taken: dict[str, int] = {}
        self._holders: dict[str, Value] = {}
        self._unknowns: dict[object, int] = {}
        self._captures: Mapping[Region, Any] = {}
        self._notes: Mapping[Value, str] = {}

    def name(self, value: Value) -> str:
        if value is ABSENT or value.name == "":
            return "_"
        if value not in self._names:
            base = _word(self._alias(value, value.name)) if value.name else ""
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

    def _symbol(self, symbol: Symbol) -> str:
        if symbol.name:
            return _word(symbol.name)
        if symbol.origin is None:
            return "?"
        return f"?{self._unknowns.setdefault(symbol.origin, len(self._unknowns) + 1)}"

    def type(self, type_: Type | None) -> str:
        match type_:
            case None:
                return "?"
            case SequenceType():
                return f"sequence<{self.type(type_.element)}>"
            case OptionalType():
                return f"optional<{self.type(type_.element)}>"
            case MapType():
                return f"map<{type_.key.short}, {self.type(type_.element)}>"
            case OpaqueType():
                return f"opaque<{_quoted(type_.domain)}, {_quoted(type_.name)}>"
        shape = type_.shape
        dims = "..." if shape is None else ", ".join(dim_text(dim, self._symbol) for dim in shape)
        text = f"{type_.dtype.short}[{dims}]"
        return text if isinstance(type_, TensorType) else f"sparse<{text}>"

    def tensor(self, tensor: Tensor | SparseTensor) -> str:
        if isinstance(tensor, SparseTensor):
            return f"<sparse {list(tensor.shape)}, {tensor.values.size if tensor.values else 0} entries>"
        type_ = self.type(TensorType(tensor.dtype, tensor.shape))
        if not _is_small(tensor):
            return f"{type_}<{tensor.nbytes:,} bytes>"
        items = ", ".join(self._item(item) for item in tensor.array().ravel())
        return f"{type_}{{{items}}}" if tensor.shape else f"{tensor.dtype.short}{{{items}}}"

    def _item(self, item: Any) -> str:
        if isinstance(item, bytes):
            item = item.decode(errors="surrogateescape")
        if isinstance(item, str):
            return _quoted(item[:_INLINE_TEXT]) + ("..." if len(item) > _INLINE_TEXT else "")
        if isinstance(item, Tensor | SparseTensor):
            return self.tensor(item)
        if isinstance(item, Type):
            return self.type(item)
        return str(np.float32(item) if isinstance(item, float) and type(item) is float else item)

    def _attribute(self, attribute: Attribute) -> str:
        if attribute.reference is not None:
            return f"@{_word(attribute.reference)}"
        if attribute.kind not in ELEMENT_KINDS:
            return self._item(attribute.value)
        items = attribute.items
        limit = 2 * _INLINE_ELEMENTS if attribute.kind == Kind.INTS else _INLINE_ELEMENTS
        if len(items) > limit:
            return f"<{len(items):,} {attribute.kind.name.lower()}>"
        return "[" + ", ".join(map(self._item, items)) + "]"

    def operand(self, value: Value) -> str:
        """Small constants are printed inline where they are used."""
        if value.is_constant and value.tensor and _is_small(value.tensor):
            return self.tensor(value.tensor)
        return self.name(value)

    def _definition(self, value: Value) -> str:
        return f"{self.name(value)}: {self.type(value.type)}"

    def line(self, op: Op, indent: str = "") -> Line:
        """One line for an op, without its regions."""
        kind = f"{_word(op.domain)}::{_word(op.op_type)}" if op.domain else _word(op.op_type)
        arguments = [self.operand(operand) for operand in op.operands]
        for name, attribute in op.attributes.items():
            if attribute.kind not in REGION_KINDS or attribute.reference:
                arguments.append(f"{_word(name)}={self._attribute(attribute)}")
        names = ", ".join(map(self.name, op.results))
        types = [result.type for result in op.results]
        facts = " : " + ", ".join(map(self.type, types)) if any(types) else ""
        contents = op.result.contents if len(op.results) == 1 else None
        if contents and static(contents) is None and len(contents) <= _INLINE_ELEMENTS:
            facts += " = {" + ", ".join(dim_text(dim, self._symbol) for dim in contents) + "}"
        return Line(op, f"{indent}{names} = {kind}({', '.join(arguments)})", facts + self._note(op.results))

    def op(self, op: Op) -> str:
        return str(self.line(op))

    def _note(self, values: list[Value]) -> str:
        notes = [self._notes[value] for value in values if value in self._notes]
        return f"  # {'; '.join(notes)}" if notes else ""

    def _captured(self, region: Region) -> list[str]:
        """Small constants are printed inline, and a long list of weights would hide the other captures."""
        values = [value for value in self._captures.get(region, ()) if self.operand(value)[0] == "%"]
        weights = sum(value.is_constant for value in values)
        if weights <= _WEIGHTS_LISTED:
            return sorted(map(self.name, values))
        return [
            *sorted(self.name(value) for value in values if not value.is_constant),
            f"{weights} constants",
        ]

    def _op(self, op: Op, indent: str = "") -> Iterator[Line]:
        yield self.line(op, indent)
        for name, nested in named_regions(op.attributes):
            yield from self._region(_word(name), nested, indent + "  ")

    def _region(self, head: str, region: Region, indent: str = "") -> Iterator[Line]:
        params = [
            self._definition(param)
            + (f" = {self.tensor(region.initializers[param])}" if param in region.initializers else "")
            for param in region.params
        ]
        captured = self._captured(region)
        clause = f" captures({', '.join(captured)})" if captured else ""
        opening = f"{indent}{head}({', '.join(params)}){clause} {{"
        yield Line(region, opening, self._note(region.params))
        inner, is_param = indent + "  ", set(region.params)
        for value, data in region.initializers.items():
            if value not in is_param and (not value.uses or self.operand(value)[0] == "%"):
                yield Line(data, f"{inner}{self.name(value)} = constant {self.tensor(data)}")
        for op in region.ops:
            yield from self._op(op, inner)
        outputs = [self.operand(value) for value in region.outputs]
        if isinstance(region.owner, Module):
            for index, (port, value) in enumerate(zip(region.ports, region.outputs, strict=True)):
                if port.name and outputs[index] != f"%{_word(port.name)}":
                    outputs[index] = f"{self.operand(value)} as {_word(port.name)}"
        yield Line(region.terminator, f"{inner}return {', '.join(outputs)}".rstrip())
        yield Line(region, f"{indent}}}")

    def _graph(self, region: Region) -> Iterator[Line]:
        return self._region(f"graph {_word(region.name or 'main')}", region)

    def lines(self, module: Module, notes: Mapping[Value, str] | None = None) -> list[Line]:
        """The whole module. `notes` are comments on the lines that define values."""
        self._captures, self._notes = captures(module), notes or {}
        graph = module.graph
        interface = [param.name for param in required_inputs(graph)]
        interface += [port.name for port in graph.ports]
        self._aliases.update((name, name) for name in interface if name)
        opsets = ", ".join(f"{_word(d) if d else 'opset'} {version}" for d, version in module.opsets.items())
        lines = [Line(module, f"# IR {module.ir_version}, {opsets}")]
        lines += self._graph(graph)
        for (domain, name, overload), function in module.functions.items():
            title = f"{_word(domain)}::{_word(name)}" + (f":{_word(overload)}" if overload else "")
            names = [*function.attribute_names, *function.defaults]
            title += f"<{', '.join(map(_word, names))}>" if names else ""
            lines += self._region(f"function {title}", function.body)
        return lines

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


def _is_small(tensor: Tensor) -> bool:
    return tensor.size <= _INLINE_ELEMENTS and tensor.readable
