"""One offline HTML page about a run."""

from __future__ import annotations

import html
import os
import time
from collections.abc import Callable, Iterable, Sequence

from ...backend.emission import encode_inline
from ...backend.message import Message
from ...backend.staged_file import staged
from ...ir.errors import OptionError, SaveError, printable
from ...ir.graph.module import Module
from ...tables import change, operators, percent, plural, side_by_side, size_text
from ..runtime.runner import shapes_text
from ..validate.validator import Validate
from .changes import History
from .stats import Stats, timing_cells
from .workload import Shapes, Workload, example_shapes, workload

# These keep the page of a large model to a few megabytes.
_DIFF_LINES, _LINE_LENGTH, _TABLE_ROWS = 8000, 400, 200
_OPEN_UP_TO, _TEXT_LENGTH = 40, 300
_TAGS = {"+": "ins", "-": "del", "@": "i"}
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --rule: #8884; --before: #9aa3ad; --after: #2678d8 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 76rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin-bottom: 0 } h1, p, summary, td { overflow-wrap: anywhere }
h2 { font-size: 1.1rem; margin: 1.8rem 0 .5rem }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(28rem, 100%), 1fr)); gap: 0 3rem }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .5rem; border-bottom: 1px solid var(--rule); text-align: right; white-space: nowrap }
.text { text-align: left; white-space: normal } .chart { width: 30% } th { vertical-align: bottom }
.chart span { white-space: nowrap } .note { opacity: .7; font-size: .9em; margin: .4rem .5rem }
#totals { max-width: 46rem } code { white-space: nowrap }
#totals td { white-space: normal; overflow-wrap: normal; text-wrap: balance }
#refused td { vertical-align: top } #refused td:first-child { width: 22% }
.bar { display: block; height: 6px; margin: 2px 0 } .key { display: inline-block; width: 1em }
.before { background: var(--before) } .after { background: var(--after) }
details { border-bottom: 1px solid var(--rule); padding: .4rem 0 } summary { cursor: pointer }
pre { font: 12.5px/1.4 ui-monospace, monospace; overflow: auto; max-height: 40rem }
pre > * { display: block; white-space: pre-wrap; overflow-wrap: anywhere; padding-left: 7ch }
pre > * { text-indent: -7ch }
ins, del { text-decoration: none } ins { background: #2ea04333 } del { background: #f8514933 }
i { font-style: normal; opacity: .6 }
@media (max-width: 34rem) {
  body { font-size: 13px; margin: 1rem auto; padding: 0 .5rem } pre { font-size: 11px }
  th, td { padding: .15rem .25rem } .chart { width: 18% }
}
</style>
"""


class Report(Stats):
    """`Stats` that also keeps each pass's diff. After the run, `write` makes a page of them.

    The page also has the counts of `validate`, an observer of the same run.
    """

    def __init__(self, validate: Validate | None = None) -> None:
        super().__init__()
        self._validate = validate
        self._counts: list[tuple[str, int, int]] | None = None

    def started(self, module: Module) -> None:
        super().started(module)
        self._title = os.path.basename(module.path) if module.path else module.graph.name or "model"
        self._history, self._before = History(module), operators(module)
        self._diffs: list[str] = []
        self._sizes = [encode_inline(module).size]
        self._shapes: Shapes = {}
        self._workloads: list[Workload | None] = []

    def inferred(self, module: Module) -> None:
        if not self._workloads:
            start = time.perf_counter()
            self._shapes = example_shapes(module)
            self._workloads.append(workload(module, self._shapes))
            self._since += time.perf_counter() - start  # it does not count toward the pass's time

    def pass_finished(self, name: str, module: Module) -> None:
        super().pass_finished(name, module)
        if diff := self._history.advance(context=1):
            self._diffs.append(_diff(name, diff))

    def finished(self, module: Module) -> None:
        self._counts = side_by_side(self._before, operators(module))
        self._sizes.append(encode_inline(module).size)
        self._workloads.append(workload(module, self._shapes))

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the page, which has no script and loads nothing."""
        page = Message(self._page().encode())
        try:
            with staged(os.fspath(path), page) as written:
                os.replace(written, path)
        except OSError as failure:
            raise SaveError(f"{path}: cannot write the report ({failure.strerror}); check the path") from None

    def _page(self) -> str:
        if self._counts is None:
            raise OptionError("the report saw no run; pass it as `optimize(..., observers=[report])` first")
        title = _text(self._title)
        before, after = self._passes[0]["ops_before"], self._passes[-1]["ops_after"]
        seconds = sum(run["seconds"] for run in self._passes)
        passes = [(*timing_cells(run), run["ops_before"], run["ops_after"]) for run in self._passes]
        refused = _table(3, ("Rule", "Op", "Reason"), self._refused())
        timings = _table(1, ("Pass", "ms", "Rewrites", "Ops before", "Ops after"), passes)
        rewrites = plural(self._rules.total(), "rewrite")
        return f"""{_HEAD}<title>{title}: onnxlathe report</title>
<h1>{title}</h1>
<p>{plural(before, "op")} became {after:,}, by {rewrites} in {seconds:.2f} s.
<section id="totals"><h2>Totals</h2>{self._totals(before, after)}</section>{self._validation()}
<main><section id="operators"><h2>Operators</h2>{_chart(self._counts)}</section><div>
<section id="passes"><h2>Passes</h2>{timings}</section>
<section id="rules"><h2>Rules fired</h2>{_table(1, ("Rule", "Times"), self._rules.most_common())}</section>
</div></main>
<section id="refused"><h2>Rewrites refused</h2>{refused}</section>
<section id="diffs"><h2>What each pass changed</h2>{"".join(self._diffs) or "<p>Nothing."}</section>
</html>
"""

    def _validation(self) -> str:
        if (validate := self._validate) is None:
            return ""
        rows = [
            ("held", "", validate.held),
            *(("failed", failure.summary, 1) for failure in validate.failures),
        ]
        rows += [("unchecked", reason, count) for reason, count in validate.unchecked.most_common()]
        table = _table(2, ("Verdict", "Reason", "Rewrites"), rows)
        return f'<section id="validation"><h2>Validation</h2>{table}</section>'

    def _totals(self, ops_before: int, ops_after: int) -> str:
        rows = [
            _total("Ops", "{:,}".format, (ops_before, 0), (ops_after, 0)),
            _total("Size", size_text, *((size, 0) for size in self._sizes)),
        ]
        notes = []
        if len(known := [load for load in self._workloads if load is not None]) == 2:
            work = [(load.multiply_adds, load.uncounted) for load in known]
            memory = [(load.peak_bytes, load.unsized) for load in known]
            rows += [_total("Multiply-adds", "{:,}".format, *work)]
            rows += [_total("Peak live memory", size_text, *memory)]
            if self._shapes:
                notes.append(
                    f"Multiply-adds and memory are for example inputs ({shapes_text(self._shapes)})."
                )
            notes.append("Peak live memory leaves out the weights.")
            notes += _left_out("Multiply-adds leave", "op", work)
            notes += _left_out("Memory leaves", "value", memory)
        else:
            notes.append(
                "Multiply-adds and memory are unknown, since the example shapes do not fit the model."
            )
        hint = " Choose other shapes with <code>--input-shapes</code>." if self._shapes else ""
        table = _table(1, ("", "Before", "After", "Change"), rows)
        return f"{table}<p class=note>{' '.join(map(_text, notes))}{hint}</p>"


def _total(title: str, form: Callable[[int], str], *figures: tuple[int, int]) -> tuple[str, ...]:
    """Each figure comes with how many items it leaves out. Two lower bounds say nothing about the change."""
    (before, _), (after, _) = figures

    def cell(number: int, missing: int) -> str:
        if not missing:
            return form(number)
        return f"at least {form(number)}" if number else "unknown"

    is_complete = not any(missing for _, missing in figures)
    return title, *(cell(*figure) for figure in figures), percent(before, after) if is_complete else ""


def _left_out(subject: str, noun: str, figures: list[tuple[int, int]]) -> list[str]:
    (_, before), (_, after) = figures
    if not before and not after:
        return []
    return [f"{subject} out {plural(before, noun)} of unknown shape before, and {after:,} after."]


def _shortened(text: str, length: int) -> str:
    """Exporters' names differ at their ends, so the middle is left out."""
    return text if len(text) <= length else f"{text[: length // 2]}...{text[-length // 2 :]}"


def _text(item: str | int) -> str:
    return f"{item:,}" if isinstance(item, int) else html.escape(_shortened(printable(item), _TEXT_LENGTH))


def _row(tag: str, texts: int, cells: Iterable[str | int]) -> str:
    """The first `texts` cells are words, and the rest figures."""
    return "<tr>" + "".join(
        f"<{tag}{' class=text' if index < texts else ''}>{_text(cell)}</{tag}>"
        for index, cell in enumerate(cells)
    )


def _table(texts: int, head: Sequence[str], rows: Sequence[Sequence[str | int]]) -> str:
    if not rows:
        return "<p>None.</p>"
    body = "\n".join(_row("td", texts, row) for row in rows[:_TABLE_ROWS])
    rest = f"<p>{len(rows) - _TABLE_ROWS:,} more are in <code>--json</code>.</p>" * (len(rows) > _TABLE_ROWS)
    return f"<table>{_row('th', texts, head)}\n{body}</table>{rest}"


def _chart(counts: list[tuple[str, int, int]]) -> str:
    """Constant gets no bar: an exporter writes thousands, which would dwarf the ops that do work."""
    most = max((max(pair) for name, *pair in counts if name != "Constant"), default=1)
    sides = ("before", "after")
    legend = " ".join(f'<span><span class="bar key {side}"></span> {side}</span>' for side in sides)
    rows = [
        _row("th", 1, ("Operator", "Before", "After", "Change")) + f'<th class="text chart">{legend}</th>'
    ]
    for name, *pair in counts:
        bars = "".join(
            f'<span class="bar {side}" style="width: {max(100 * count / most, bool(count)):.1f}%"></span>'
            for side, count in zip(sides, pair, strict=True)
            if name != "Constant"
        )
        rows.append(_row("td", 1, (name, *pair, change(*pair))) + f"<td>{bars}</td>")
    return "<table>" + "\n".join(rows) + "</table>"


def _diff(name: str, diff: list[str]) -> str:
    lines = []
    for line in diff[:_DIFF_LINES]:
        tag = _TAGS.get(line[0], "span")
        lines.append(f"<{tag}>{html.escape(_shortened(line, _LINE_LENGTH), quote=False)}</{tag}>")
    if len(diff) > _DIFF_LINES:
        lines.append(f"<i>{len(diff) - _DIFF_LINES:,} more lines: --print-changed shows them all</i>")
    went, came = (sum(line[0] == mark for line in diff) for mark in "-+")
    summary = f"<summary><b>{_text(name)}</b>: {plural(went, 'line')} removed, {came:,} added</summary>"
    body = "".join(lines)
    return f"<details{' open' * (len(diff) <= _OPEN_UP_TO)}>{summary}<pre>{body}</pre></details>\n"
