"""The results as Markdown. `results` maps model to tool to figures."""

import importlib.metadata
import os
import platform
import re
import statistics
from pathlib import Path

from .measure import GROWTH_SIZES, SOURCE
from .tools import COPY, EXACT, OPSET_23, OURS, PEERS

START, END = "<!-- results -->", "<!-- /results -->"
METRICS = {
    "ops": "Ops left",
    "seconds": "Time (s)",
    "peak_mib": "Peak memory (MiB)",
    "file_mib": "File size (MiB)",
    "latency_off": "Latency, runtime optimizations off (ms)",
    "latency_on": "Latency, runtime optimizations on (ms)",
    "session_off": "Session creation, runtime optimizations off (s)",
    "session_on": "Session creation, runtime optimizations on (s)",
}
_PACKAGES = (OURS, *PEERS, "onnx", "onnxruntime", "numpy", "protobuf")


def number(value):
    return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:#.3g}".rstrip(".")


def table(head, rows):
    lines = [head, ["---", *["--:"] * (len(head) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def cell(row, key):
    text = number(row[key]) if key in row else ""
    return f"{text} (failed)".strip() if "failed" in row else text


def ratios(results, key, rivals=PEERS):
    """For each model, onnxlathe's figure over the best among the rivals whose result is correct."""
    found = {}
    for name, rows in results.items():
        correct = {tool: row[key] for tool, row in rows.items() if "failed" not in row and key in row}
        if OURS in correct and (others := [correct[tool] for tool in rivals if tool in correct]):
            found[name] = correct[OURS] / min(others)
    return found


def summary(results):
    def mean(by_model):
        return f"{statistics.geometric_mean(by_model.values()):.2f}" if by_model else ""

    rows = []
    for key, title in METRICS.items():
        if by_model := ratios(results, key):
            worst = max(by_model, key=by_model.get)
            losses = f"{sum(round(ratio, 2) > 1 for ratio in by_model.values())} of {len(by_model)}"
            to_source = mean(ratios(results, key, [SOURCE]))
            label = re.sub(r" \(.*", "", title)
            rows.append([label, mean(by_model), f"{by_model[worst]:.2f} ({worst})", losses, to_source])
    return table(["", "To the best peer", "At worst", "Behind it on", "To the source"], rows)


def metric(results, key):
    tools = [OURS, *PEERS, COPY] if key in ("seconds", "peak_mib") else [SOURCE, OURS, *PEERS]
    by_model = {name: f"{ratio:.2f}" for name, ratio in ratios(results, key).items()}
    rows = [
        [name, *(cell(rows[tool], key) for tool in tools), by_model.get(name, "")]
        for name, rows in results.items()
    ]
    return table(["Model", *tools, "To the best peer"], rows)


def difference(row):
    if "failed" in row:
        return "failed"
    return "identical" if row["identical"] else f"{row['error']:.1e}"


def correctness(results):
    tools = [OURS, *PEERS]
    rows = [[name, *(difference(rows[tool]) for tool in tools)] for name, rows in results.items()]
    failures = [
        f"- {tool} on {name}: `{row['failed'].replace('`', '')}`"
        for name, rows in results.items()
        for tool, row in rows.items()
        if "failed" in row
    ]
    return "\n\n".join([table(["Model", *tools], rows), "\n".join(failures) or "No result failed."])


def variant(results, tool):
    keys = ["ops", "seconds", "peak_mib", "latency_off", "latency_on", "session_off", "session_on"]
    head = ["Ops", "Time (s)", "Memory (MiB)", "Latency off (ms)", "on (ms)", "Session off (s)", "on (s)"]
    rows = [
        [name, *(cell(rows[tool], key) for key in keys), difference(rows[tool])]
        for name, rows in results.items()
        if tool in rows
    ]
    return table(["Model", *head, "Outputs"], rows)


def growth_table(growth):
    rows = [
        [name, number(small), number(large), f"{large / small:.1f}"]
        for name, (small, large) in growth.items()
    ]
    return table(["Graph", *(f"{size:,} ops (s)" for size in GROWTH_SIZES), "Factor"], rows)


def machine():
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in _PACKAGES)
    return (
        f"Measured on {named[1] if named else platform.machine()}, {len(os.sched_getaffinity(0))} cores and "
        f"{memory:.0f} GiB, under Linux and Python {platform.python_version()}, with {versions}."
    )


def render(results, growth, chart):
    sections = {
        "Summary": summary(results),
        **{title: metric(results, key) for key, title in METRICS.items()},
        "Difference from the source's outputs": correctness(results),
        "With `exact=True`": variant(results, EXACT),
    }
    if any(OPSET_23 in rows for rows in results.values()):
        sections["With `target_opset=23`"] = variant(results, OPSET_23)
    if growth:
        sections["Growth"] = growth_table(growth)
    opening = [machine(), f"![Ops left, time and peak memory of each tool on each model]({chart})"]
    return "\n\n".join([*opening, *(f"### {title}\n\n{body}" for title, body in sections.items())])


def write_page(page, text):
    """Put the text between the page's markers, or after a page that has none."""
    old = page.read_text("utf-8") if page.exists() else ""
    before, after = old.partition(START)[0], old.partition(END)[2]
    page.write_text(f"{before}{START}\n\n{text}\n\n{END}" + (after or "\n"), "utf-8")
