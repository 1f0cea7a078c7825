"""Compare onnxlathe with other optimizers, renew the page's tables, and print the README's."""

import argparse
import contextlib
import functools
import importlib.util
import json
import os
import sys
import tempfile
from pathlib import Path

import onnx

from . import chart, tables
from .graphs import generate
from .parts import PARTS, Results
from .tools import EXACT, OPSET_23, OURS, PEERS, run_tool

_COMPARISONS = ("workloads", "corpus", "exports")


def parse_arguments():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "onnxlathe", "corpus")
    page = Path(__file__).parent.parent / "docs" / "benchmarks.md"
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    add("--cache", type=Path, default=cache, help="where the models and the results are kept (%(default)s)")
    add("--resume", action="store_true", help="measure only what has no result in the cache")
    add("--models", nargs="+", metavar="NAME", help="only these models, rules or graphs")
    add("--repeats", type=int, default=1, help="run each tool so often on the corpus, and take the median")
    add("--no-growth", action="store_true", help="leave out the part scaling")
    add("--page", type=Path, default=page, help="the page to update; the chart goes beside it")
    add("--json", type=Path, help="also write the figures to this file")
    arguments = parser.parse_args()
    if unknown := [part for part in arguments.parts if part not in PARTS]:
        parser.error(f"there is no part {', '.join(unknown)}; choose among {', '.join(PARTS)}")
    arguments.parts = [
        part for part in arguments.parts or PARTS if part != "scaling" or not arguments.no_growth
    ]
    known = dict.fromkeys(name for part in arguments.parts for name in PARTS[part].names)
    if unknown := [name for name in arguments.models or () if name not in known]:
        parser.error(f"these parts have no {', '.join(unknown)}; choose among {', '.join(known)}")
    if missing := [name for name in (*PEERS, "matplotlib") if not importlib.util.find_spec(name)]:
        parser.error(f'{", ".join(missing)} not installed; run pip install ".[benchmark]"')
    if sys.platform != "linux":
        parser.error("peak memory is read from /proc, so this needs Linux")
    if arguments.repeats < 1:
        parser.error("--repeats takes 1 or more")
    arguments.cache, arguments.models = arguments.cache.resolve(), arguments.models or known
    return arguments


def warm_up():
    """Give every tool cached bytecode, however it was installed."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(generate("shapes", 8), source := Path(scratch, "source.onnx"))
        for tool in (OURS, OPSET_23, *PEERS):
            with contextlib.suppress(RuntimeError):  # a tool that cannot run fails on each model, visibly
                run_tool(tool, source, source.with_stem(tool))


def measure(arguments):
    chosen = {
        part: [name for name in PARTS[part].names if name in arguments.models] for part in arguments.parts
    }
    # All old results go first, so that resuming this run cannot take one of them for new.
    for part, names in chosen.items():
        if not arguments.resume:
            Results(arguments.cache, part).forget(names)
    for part, names in chosen.items():
        results = Results(arguments.cache, part)
        if part == "corpus" and not results.figures.keys() >= set(names):
            warm_up()
        results.complete(names, functools.partial(PARTS[part].measure, arguments=arguments))


def kept_results(cache):
    found = {}
    for part, (names, *_) in PARTS.items():
        figures = Results(cache, part).figures
        found[part] = {name: figures[name] for name in names if name in figures}
        if len(found[part]) < len(names):
            print(f"{part}: {len(found[part])} of {len(names)} are measured")
    return found


def faults(parts):
    for part in _COMPARISONS:
        for name, rows in parts[part].items():
            for tool in (OURS, EXACT, OPSET_23):
                if "failed" in rows.get(tool, ()):
                    yield f"{tool} failed on {name}: {rows[tool]['failed']}"
            if not rows.get(EXACT, {}).get("identical", True):
                yield f"exact mode changed the outputs of {name}"
    for name, rows in parts["runtimes"].items():
        for shapes, row in rows.items():
            for runtime, (before, after) in row.items():
                if before != after and (before == "ok" or after == "wrong"):
                    yield f"{runtime} on {name} with {shapes} shapes went from {before} to {after}"


def main():
    arguments = parse_arguments()
    measure(arguments)
    parts, sections = kept_results(arguments.cache), {"machine": tables.machine()}
    for part, results in parts.items():
        if results:
            sections |= PARTS[part].render(results)
    tables.write_page(arguments.page, sections)
    if parts["workloads"]:
        chart.draw(parts["workloads"], arguments.page.with_suffix(".svg"))
    if arguments.json:
        arguments.json.write_text(json.dumps(parts, indent=1))
    print(f"\n{tables.headline(parts)}")
    return "\n".join(faults(parts)) or None


if __name__ == "__main__":
    sys.exit(main())
