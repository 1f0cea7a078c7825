"""`onnxlathe inspect IN`."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Iterator
from typing import Any

from ...ir.analysis import captures, liveness
from ...ir.errors import printable
from ...ir.graph.attributes import named_regions
from ...ir.graph.module import Module
from ...ir.graph.region import Region
from ...ir.graph.value import Value
from ...ir.types.value_types import static
from ...passes.rewrite.budget import literal_bytes, stored_bytes
from ...tables import operators, plural, size_text, table
from ..costs import cost_facts, costliest_table, costliest_title, total_lines
from ..settings import load_to_view
from ..summary import interface
from ..terminal import print_json

_CAPTURES_SHOWN = 6


def run(args: argparse.Namespace) -> int:
    module = load_to_view(args)
    if args.dot:
        from ...debug.observe.dot import dot

        print(dot(module))
    elif args.json:
        print_json({"input": args.input} | _facts(module))
    else:
        dynamic = any(static(param.shape) is None for param in module.graph.params)
        print(_text(args.input, _facts(module), dynamic))
    return 0


def _facts(module: Module) -> dict[str, Any]:
    live, ops, captured = liveness(module), module.walk(), captures(module)
    stored = sum(stored_bytes(data) for region in module.regions() for data in region.initializers.values())
    regions = list(_nested(module.graph, 1, captured))
    for function in module.functions.values():
        regions.append(_region(f"function {function.name}", "body", function.body, 0, captured))
        regions += _nested(function.body, 1, captured)
    return interface(module) | {
        "ops": len(ops),
        "dead_ops": len(ops) - len(live.ops),
        "operators": operators(module),
        "weight_bytes": stored + sum(map(literal_bytes, ops)),
        "regions": regions,
        "peak_live_bytes": live.peak_bytes,
        "unsized_values": len(live.unsized),
        "cost": cost_facts(module),
    }


def _region(
    owner: str, name: str, region: Region, depth: int, captured: dict[Region, frozenset[Value]]
) -> dict[str, Any]:
    names = sorted(value.name or "" for value in captured[region])
    return {"owner": owner, "name": name, "depth": depth, "ops": len(region.ops), "captures": names}


def _nested(region: Region, depth: int, captured: dict[Region, frozenset[Value]]) -> Iterator[dict[str, Any]]:
    for op in region.ops:
        for name, inner in named_regions(op.attributes):
            yield _region(op.label, name, inner, depth, captured)
            yield from _nested(inner, depth + 1, captured)


def _region_text(region: dict[str, Any]) -> str:
    names, indent = region["captures"], "  " * max(region["depth"] - 1, 0)
    head = f"{indent}{region['owner']} {region['name']}: {plural(region['ops'], 'op')}"
    rest = f" and {len(names) - _CAPTURES_SHOWN:,} more" * (len(names) > _CAPTURES_SHOWN)
    return f"{head}, captures {', '.join(names[:_CAPTURES_SHOWN]) or 'nothing'}{rest}"


def _text(path: str, facts: dict[str, Any], dynamic: bool) -> str:
    opsets = ", ".join(f"{domain} {version}" for domain, version in facts["opsets"].items())
    dead = f", {facts['dead_ops']:,} of them dead" if facts["dead_ops"] else ""
    ports = {
        side: [
            (port["name"] or "", port["type"], "has a default" * port.get("has_default", 0))
            for port in facts[side]
        ]
        for side in ("inputs", "outputs")
    }
    sections = {
        "Inputs": table("<<<", ports["inputs"]),
        "Outputs": table("<<<", ports["outputs"]),
        f"Operators ({plural(facts['ops'], 'op')}{dead})": table("<>", facts["operators"].items()),
        "Regions": table("<", [[_region_text(region)] for region in facts["regions"]]),
        costliest_title(facts["cost"]): costliest_table(facts["cost"]),
    }
    peak = size_text(facts["peak_live_bytes"])
    if unsized := facts["unsized_values"]:
        peak = f"at least {peak}, without {plural(unsized, 'value')} of unknown size"
        peak += " (try --input-shapes)" * dynamic
    totals = [f"Weights: {size_text(facts['weight_bytes'])}", f"Peak live memory: {peak}"]
    totals += total_lines(facts["cost"], dynamic)
    return "\n\n".join(
        [
            printable(f"{path}: IR {facts['ir_version']}, {opsets}"),
            *(f"{title}\n{textwrap.indent(body, '  ')}" for title, body in sections.items() if body),
            "\n".join(map(printable, totals)),
        ]
    )
