"""`onnxlathe diff A B`."""

from __future__ import annotations

import argparse
from typing import Any

import attrs

from ...frontend.loader import load
from ...ir.errors import ModelError, OptionError
from ...tables import table
from ..summary import comparison, figures, interface
from ..terminal import Bar, print_json


def run(args: argparse.Namespace) -> int:
    args.check |= args.layers
    a, b = (_facts(path, args.check) for path in (args.input, args.other))
    verdict, trace, differences = None, None, _differences(a, b)
    if args.check:
        from ...debug.compare.divergence import Trace
        from ...debug.compare.reference import Reference
        from .. import layers

        with Bar(True) as bar:
            bar.begin("checking")
            reference = Reference(
                args.input, args.test_data, args.rtol, args.atol, custom_ops=args.custom_ops, guesses=True
            )
            verdict = reference.judge(args.other)
            if args.layers:
                bar.begin("comparing tensors")
                trace = Trace({}, reference.obstacle)
                if reference.cases:
                    trace = reference.trace(args.other, reference.failing or reference.cases[0][0])
            bar.begin("timing")
            for side in (a, b):
                side["latency_seconds"] = reference.latency(side["path"])
    if args.json:
        check = None if verdict is None else attrs.asdict(verdict)
        data = {"a": a, "b": b, "interface_differences": differences, "check": check}
        print_json(data | (layers.as_data(trace) if trace else {}))
    else:
        rows = [
            ("Interface", "A", "B"),
            *((d["what"], d["a"] or "absent", d["b"] or "absent") for d in differences),
        ]
        print(table("<<", [("A:", args.input), ("B:", args.other)]), end="\n\n")
        print(table("<<<", rows) if differences else "The interfaces are the same.", end="\n\n")
        print(comparison(("A", "B"), a, b))
        if trace is not None:
            print(f"\n{layers.as_text(trace)}")
        if verdict is not None:
            print(f"\nCheck: {verdict}")
        if a["latency_seconds"] and b["latency_seconds"]:
            print(
                f"Latency: A {a['latency_seconds'] * 1000:,.3f} ms, B {b['latency_seconds'] * 1000:,.3f} ms"
            )
    if verdict is not None and verdict.status == "not checked" and args.require_check:
        raise OptionError(f"--require-check is not met: {verdict.detail}")
    return int(verdict is not None and verdict.status == "failed")


def _facts(path: str, needs_data: bool) -> dict[str, Any]:
    """Without its data files a model can still be compared, though not by size."""
    try:
        module = load(path)
        nbytes = module.source_size
    except ModelError:
        if needs_data:
            raise
        module, nbytes = load(path, external_data=False), None
    return {"path": path} | interface(module) | figures(module, nbytes) | {"latency_seconds": None}


def _differences(a: dict[str, Any], b: dict[str, Any]) -> list[dict[str, Any]]:
    first, second = _entries(a), _entries(b)
    for side in ("input", "output"):
        orders = [[str(port["name"]) for port in facts[f"{side}s"]] for facts in (a, b)]
        if sorted(orders[0]) == sorted(orders[1]):
            first[f"{side} order"], second[f"{side} order"] = (", ".join(order) for order in orders)
    pairs = ((what, first.get(what), second.get(what)) for what in first | second)
    return [{"what": what, "a": x, "b": y} for what, x, y in pairs if x != y]


def _entries(facts: dict[str, Any]) -> dict[str, str]:
    entries = {"IR version": str(facts["ir_version"])}
    entries |= {f"opset {domain}": str(version) for domain, version in facts["opsets"].items()}
    entries |= {
        f"input {port['name']}": port["type"] + " with a default" * port["has_default"]
        for port in facts["inputs"]
    }
    return entries | {f"output {port['name']}": port["type"] for port in facts["outputs"]}
