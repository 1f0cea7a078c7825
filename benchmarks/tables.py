"""The results as Markdown. For a part that compares tools, `results` maps model to tool to figures."""

import importlib.metadata
import itertools
import os
import platform
import re
import statistics
from pathlib import Path

import onnxlathe

from .measure import AGAIN, BY_HAND, GROWTH_SIZES, SOURCE
from .tools import EXACT, OPSET_23, OURS, PEERS

_COSTS = {"ops": "Ops left", "seconds": "Time", "peak_mib": "Peak memory", "file_mib": "File size"}
_PACKAGES = (*PEERS, "onnx", "onnxruntime", "numpy", "protobuf")


def number(value):
    return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:#.3g}".rstrip(".")


def table(head, rows):
    lines = [head, ["---", *["--:"] * (len(head) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def cell(row, key):
    if "failed" in row:
        return "failed"
    if key not in row:
        return ""
    return f"{row[key]:.2f}" if key == "latency" else number(row[key])


def mean(values):
    return f"{statistics.geometric_mean(values):.2f}" if values else ""


def ratios(results, key, rivals=PEERS):
    """For each model, onnxlathe's figure over the best among the rivals whose result is correct."""
    found = {}
    for name, rows in results.items():
        correct = {tool: row[key] for tool, row in rows.items() if "failed" not in row and key in row}
        if OURS in correct and (others := [correct[tool] for tool in rivals if tool in correct]):
            found[name] = correct[OURS] / min(others)
    return found


def by_tool(results, key, tools):
    rows = [[name, *(cell(rows.get(tool, {}), key) for tool in tools)] for name, rows in results.items()]
    return table(["Model", *tools], rows)


def shares(results, tool):
    """A model whose result failed counts as unchanged, since a user would keep the source."""
    return {name: rows[tool].get("latency", 1.0) for name, rows in results.items() if tool in rows}


def latency(results, tools):
    tools = [*tools, AGAIN]
    rows = [
        [name, number(rows[SOURCE]["milliseconds"]), *(cell(rows.get(tool, {}), "latency") for tool in tools)]
        for name, rows in results.items()
    ]
    columns = [shares(results, tool).values() for tool in tools]
    means = [mean(column) if len(column) == len(results) else "" for column in columns]
    return table(["Model", "Source (ms)", *tools], [*rows, ["Geometric mean", "", *means]])


def summary(results):
    rows = []
    for key, title in _COSTS.items():
        if by_model := ratios(results, key):
            worst = max(by_model, key=by_model.get)
            losses = f"{sum(round(ratio, 2) > 1 for ratio in by_model.values())} of {len(by_model)}"
            rows.append([title, mean(by_model.values()), f"{by_model[worst]:.2f} ({worst})", losses])
    return table(["", "Geometric mean", "Worst model", "Behind the best peer on"], rows)


def differences(results):
    def difference(row):
        if "failed" in row:
            return "failed"
        return "identical" if row["identical"] else f"{row['error']:.1e}"

    tools = [OURS, EXACT, *PEERS]
    rows = [[name, *(difference(rows[tool]) for tool in tools)] for name, rows in results.items()]
    return table(["Model", *tools], rows)


def failures(results):
    lines = [
        f"- {tool} failed on {name}: `{row['failed'].replace('`', '')}`"
        for name, rows in results.items()
        for tool, row in rows.items()
        if "failed" in row
    ]
    return "\n".join(lines) or "No result failed."


def workloads(results):
    return {"workloads": f"{latency(results, [OURS, BY_HAND, *PEERS])}\n\n{failures(results)}"}


def corpus(results):
    return {
        "corpus latency": latency(results, [OURS, OPSET_23, *PEERS]),
        "corpus summary": summary(results),
        "corpus ops": by_tool(results, "ops", [SOURCE, OURS, EXACT, OPSET_23, *PEERS]),
        "corpus time": by_tool(results, "seconds", [OURS, *PEERS]),
        "corpus memory": by_tool(results, "peak_mib", [OURS, *PEERS]),
        "corpus outputs": f"{differences(results)}\n\n{failures(results)}",
    }


def tuning(results):
    rows = [
        [
            name,
            f"{row['default']:.2f}",
            f"{row['tuned']:.2f}",
            ", ".join(f"`{rule}`" for rule in row["rules"]),
        ]
        for name, row in results.items()
    ]
    return {"tuning": table(["Model", "Default", "Tuned", "Rules that won"], rows)}


def startup(results):
    rows = [[name, *(f"{share:.2f}" for share in shares)] for name, shares in results.items()]
    means = ["Geometric mean", *map(mean, zip(*results.values(), strict=True))]
    head = ["Model", "Time", "Memory", "Time with a data file", "Memory with a data file"]
    return {"startup": table(head, [*rows, means])}


def exports(results):
    counts = by_tool(results, "ops", [SOURCE, OURS, OPSET_23, *PEERS])
    return {"exports": f"{counts}\n\n{failures(results)}"}


def runtimes(results):
    trials = {f"{name}, {shapes}": row for name, rows in results.items() for shapes, row in rows.items()}
    names = list(dict.fromkeys(name for row in trials.values() for name in row))
    rows = [
        [trial, *(" → ".join(dict.fromkeys(row.get(name, ()))) for name in names)]
        for trial, row in trials.items()
    ]
    return {"runtimes": table(["Model and shapes", *names], rows)}


def rules(results):
    """Two rules to a line."""
    cells = [[f"`{name}`", *(f"{share:.2f}" for share in both)] for name, both in results.items()]
    half = (len(cells) + 1) // 2
    rows = [
        left + right for left, right in itertools.zip_longest(cells[:half], cells[half:], fillvalue=[""] * 3)
    ]
    return {"rules": table(["Rule", "Small", "Large"] * 2, rows)}


def scaling(results):
    rows = [
        [name, number(small), number(large), f"{large / small:.1f}", f"{row['left']:.0%}"]
        for name, row in results.items()
        for small, large in [row["seconds"]]
    ]
    head = ["Graph", *(f"Size {size:,} (s)" for size in GROWTH_SIZES), "Factor", "Ops left"]
    return {"scaling": table(head, rows)}


def headline(parts):
    """The README's table, with a row for each figure that has been measured."""
    rows = []
    for part in ("workloads", "corpus"):
        if results := parts[part]:
            ours, *peers = (mean(shares(results, tool).values()) for tool in (OURS, *PEERS))
            title = f"Latency on {len(results)} {'workloads' if part == 'workloads' else 'real models'}"
            rows.append([f"{title}, as a share of the source's", ours, min(peers, key=float)])
    trials = [pair for rows in parts["runtimes"].values() for row in rows.values() for pair in row.values()]
    if trials:
        kept = [after == "ok" for before, after in trials if before == "ok"]
        gained = sum(before != "ok" and after == "ok" for before, after in trials)
        title = "Trials in other runtimes that the source passes, and the result too"
        rows.append([title, f"{sum(kept)} of {len(kept)}, and {gained} more", "not measured"])
    for key in ("ops", "seconds", "peak_mib"):
        if by_model := ratios(parts["corpus"], key):
            rows.append([f"{_COSTS[key]}, as a share of the best peer's", mean(by_model.values()), "1.00"])
    return table(["", OURS, "Best peer"], rows)


def machine():
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in _PACKAGES)
    return (
        f"Measured on {named[1] if named else platform.machine()}, {len(os.sched_getaffinity(0))} cores and "
        f"{memory:.0f} GiB, under Linux and Python {platform.python_version()}, with "
        f"{OURS} {onnxlathe.__version__}, {versions}."
    )


def write_page(page, sections):
    """Put each text between the markers of its name, or after a page that has none."""
    text = page.read_text("utf-8") if page.exists() else ""
    for name, body in sections.items():
        start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
        text = f"{text.partition(start)[0]}{start}\n\n{body}\n\n{end}" + (text.partition(end)[2] or "\n")
    page.write_text(text, "utf-8")
