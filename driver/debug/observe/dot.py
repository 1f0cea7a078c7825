"""The module in Graphviz's DOT language: regions are clusters, and captures are dashed edges."""

from __future__ import annotations

from ...ir.errors import printable
from ...ir.graph.attributes import named_regions
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.printer import Printer
from ...ir.graph.region import Region
from ...ir.graph.value import Value

_LABEL_LENGTH = 80


def dot(module: Module) -> str:
    """Constants are left out, since they would double the picture and say little."""
    drawing = _Drawing()
    drawing.region(module.graph)
    for function in module.functions.values():
        drawing.cluster(f"function {function.name}", function.body)
    head = [
        "digraph model {",
        "node [shape=box, fontname=Helvetica]; edge [fontname=Helvetica, fontsize=10];",
    ]
    return "\n".join([*head, *drawing.nodes, *drawing.edges, "}"])


def _label(*lines: str | None) -> str:
    """Graphviz acts on backslashes and HTML entities, even in a quoted string."""
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})
    shown = (printable(line[:_LABEL_LENGTH]).translate(escapes) for line in lines if line)
    return 'label="' + "\\n".join(shown) + '"'


class _Drawing:
    def __init__(self) -> None:
        self.nodes: list[str] = []
        self.edges: list[str] = []
        self._ids: dict[object, str] = {}
        self._printer = Printer()

    def _id(self, item: object) -> str:
        return self._ids.setdefault(item, f"n{len(self._ids)}")

    def cluster(self, title: str, region: Region) -> None:
        self.nodes.append(f"subgraph cluster_{self._id(region)} {{ {_label(title)}; fontname=Helvetica;")
        self.region(region)
        self.nodes.append("}")

    def region(self, region: Region) -> None:
        for param in region.params:
            self.nodes.append(f"{self._id(param)} [{_label(param.name)}, shape=ellipse];")
        for op in region.ops:
            if op.kind == "Constant":
                continue
            self.nodes.append(f"{self._id(op)} [{_label(op.op_type, op.name)}];")
            self._operands(op)
            for name, inner in named_regions(op.attributes):
                self.cluster(name, inner)
                self.edges.append(f"{self._id(inner.terminator)} -> {self._id(op)} [style=dotted];")
        names = [port.name for port in region.ports] if region.parent is None else []
        self.nodes.append(f"{self._id(region.terminator)} [{_label('return', *names)}, shape=ellipse];")
        self._operands(region.terminator)

    def _operands(self, op: Op) -> None:
        for value in dict.fromkeys(op.operands):
            source: Op | Value = value.producer or value
            if source in self._ids:
                style = "" if value.region is op.region else ", style=dashed, color=blue, fontcolor=blue"
                label = _label(self._printer.type(value.type) if value.type else None)
                self.edges.append(f"{self._ids[source]} -> {self._id(op)} [{label}{style}];")
