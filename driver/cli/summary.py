"""The facts about a model that several commands show."""

from __future__ import annotations

from typing import Any

from ..ir.graph.module import Module
from ..ir.graph.printer import Printer
from ..tables import change, operators, percent, side_by_side, size_text, table
from .costs import figure_text, is_readable


def figures(module: Module, nbytes: int | None) -> dict[str, Any]:
    counts = operators(module)
    return {"ops": sum(counts.values()), "bytes": nbytes, "operators": counts}


def interface(module: Module) -> dict[str, Any]:
    """The inputs and outputs as declared, or as inferred where a declaration gives no shape."""
    graph, printer = module.graph, Printer()
    inputs = [
        {"name": param.name, "type": printer.type(param.type), "has_default": param in graph.initializers}
        for param in graph.params
    ]
    outputs = []
    for port, value in zip(graph.ports, graph.outputs, strict=True):
        type_ = value.type if getattr(port.type, "shape", None) is None and value.type else port.type
        outputs.append({"name": port.name, "type": printer.type(type_)})
    opsets = {domain or "ai.onnx": version for domain, version in module.opsets.items()}
    return {"ir_version": module.ir_version, "opsets": opsets, "inputs": inputs, "outputs": outputs}


def comparison(titles: tuple[str, str], first: dict[str, Any], second: dict[str, Any]) -> str:
    """The `figures` of two models as a table."""
    counts = side_by_side(first["operators"], second["operators"])
    totals = [("All ops", first["ops"], second["ops"])]
    for name, a, b in counts:
        if name == "Constant":
            totals.append(("Without Constant", first["ops"] - a, second["ops"] - b))
    rows: list[tuple[str | int, ...]] = [("Operator", *titles, "Change")]
    rows += [(*row, change(*row[1:])) for row in counts]
    rows += [("",) * 4, *((*row, percent(*row[1:])) for row in totals)]
    if None not in (sizes := (first["bytes"], second["bytes"])):
        rows.append(("Size", *map(size_text, sizes), percent(*sizes)))
    work = first.get("multiply_adds"), second.get("multiply_adds")
    if isinstance(work[0], int) and isinstance(work[1], int):
        if any(work):
            rows.append(("Multiply-adds", work[0], work[1], percent(work[0], work[1])))
        return table("<>>>", rows)
    return "\n\n".join(filter(None, [table("<>>>", rows), _formulas(titles, work)]))


def _formulas(titles: tuple[str, str], work: tuple[Any, Any]) -> str:
    """Symbolic counts are too wide for the table."""
    sides = zip(titles, work, strict=True)
    known = {f" {title.lower()}": count for title, count in sides if is_readable(count)}
    if known and work[0] == work[1]:
        known = {", unchanged": work[0]}
    rows = [(f"Multiply-adds{when}:", figure_text(count)) for when, count in known.items()]
    return table("<<", rows) if any(work) else ""
