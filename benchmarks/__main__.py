"""Compare onnxlathe with other optimizers on real models, and write the tables and the chart."""

import argparse
import contextlib
import importlib.util
import json
import os
import sys
import tempfile
from pathlib import Path

import onnx

from . import chart, corpus, tables
from .graphs import FAMILIES, generate
from .measure import measure_growth, measure_model
from .tools import EXACT, OPSET_23, OURS, PEERS, PROGRAMS, run_tool


def parse_arguments():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "onnxlathe", "corpus")
    page = Path(__file__).parent.parent / "docs" / "benchmarks.md"
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--cache", type=Path, default=cache, help="where the models are built and kept (%(default)s)")
    add("--models", nargs="+", choices=sorted(corpus.BUILDERS), default=sorted(corpus.BUILDERS))
    add("--repeats", type=int, default=1, help="run each tool so often, and take the median")
    add("--no-growth", action="store_true", help="leave out the generated graphs")
    add("--page", type=Path, default=page, help="the page to update; the chart goes beside it")
    add("--json", type=Path, help="also write the figures to this file")
    arguments = parser.parse_args()
    if missing := [name for name in (*PEERS, "matplotlib") if not importlib.util.find_spec(name)]:
        parser.error(f'{", ".join(missing)} not installed; run pip install ".[benchmark]"')
    if sys.platform != "linux":
        parser.error("peak memory is read from /proc, so this needs Linux")
    if arguments.repeats < 1:
        parser.error("--repeats takes 1 or more")
    return arguments


def warm_up(scratch):
    """Give every tool cached bytecode, however it was installed."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    onnx.save(generate("shapes", 8), scratch / "source.onnx")
    for tool in (OURS, OPSET_23, *PEERS):
        with contextlib.suppress(RuntimeError):  # a tool that cannot run fails on each model, visibly
            run_tool(tool, scratch / "source.onnx", scratch / f"{tool}.onnx")


def main():
    arguments = parse_arguments()
    sources = {name: corpus.build(arguments.cache.resolve(), name) for name in arguments.models}
    with tempfile.TemporaryDirectory() as scratch:
        warm_up(Path(scratch))
    results, growth = {name: {} for name in sources}, {}
    for name, source in sources.items():
        tools = [tool for tool in PROGRAMS if tool != OPSET_23 or name in corpus.TRANSFORMERS]
        for tool, row in measure_model(source, tools, arguments.repeats):
            results[name][tool] = row
            shown = (f"{key}={tables.number(row[key])}" for key in tables.METRICS if key in row)
            print(f"{name:20} {tool:12}", *shown, row.get("failed", ""), flush=True)
    for family in () if arguments.no_growth else FAMILIES:
        growth[family] = measure_growth(family)
        print(f"{family:20}", *map(tables.number, growth[family]), flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps({"models": results, "growth": growth}, indent=1))
    picture = arguments.page.with_suffix(".svg")
    tables.write_page(arguments.page, tables.render(results, growth, picture.name))
    chart.draw(results, picture)
    ours = [rows[tool] for rows in results.values() for tool in (OURS, EXACT, OPSET_23) if tool in rows]
    inexact = any(not rows[EXACT].get("identical") for rows in results.values())
    return int(inexact or any("failed" in row for row in ours))


if __name__ == "__main__":
    sys.exit(main())
