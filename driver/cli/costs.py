"""Multiply-adds and bytes, as `inspect` and the summary of a run show them."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Collection
from typing import Any

from ..ir.analysis.costs import cost, total_multiply_adds
from ..ir.dims.expressions import Dim, Symbol, dim_text, substitute, symbols
from ..ir.graph.module import Module
from ..ir.graph.op import Op, full_name
from ..ir.graph.region import input_symbols
from ..ir.graph.value import Value
from ..passes.observer import Observer
from ..tables import abridged, plural, ranked, size_text, table

_COSTLIEST = 5
# Symbolic costs are ranked as if every symbol were this large.
_RANKING_SIZE = 128
_FORMULA_WIDTH = 90
_OPERATORS_NAMED = 3


class MultiplyAdds(Observer):
    """Counts with the shapes that the run infers anyway. A count that is not complete is None."""

    def __init__(self) -> None:
        self.before: int | str | None = None
        self.after: int | str | None = None
        self._is_first = True

    def inferred(self, module: Module) -> None:
        if self._is_first:
            self.before, self._is_first = _figure(total_multiply_adds(module), module), False

    def finished(self, module: Module) -> None:
        self.after = _figure(total_multiply_adds(module), module)


def _figure(size: Dim | None, module: Module) -> int | str | None:
    """A number, or a formula in which an unnamed dimension of an input reads as `x[0]`."""
    if size is None or isinstance(size, int):
        return size
    inputs = input_symbols(module.graph)

    def label(symbol: Symbol) -> str:
        value, axis = symbol.origin or (None, 0)
        return symbol.name or (
            f"{value.name}[{axis}]" if symbol in inputs and isinstance(value, Value) else "?"
        )

    return dim_text(size, label)


def cost_facts(module: Module) -> dict[str, Any]:
    found = cost(module)
    listed = [op for op in found.ops if op.kind != "If" and op not in found.uncounted]
    ranks = {op: _rank(found.ops[op].multiply_adds) for op in listed}
    whole = 0 if found.uncounted else _rank(found.multiply_adds)
    costliest = heapq.nlargest(_COSTLIEST, (op for op in ranks if ranks[op] > 0), key=ranks.__getitem__)
    return {
        "multiply_adds": _figure(found.multiply_adds, module),
        "bytes": _figure(found.bytes, module),
        "uncounted": _by_operator(found.uncounted),
        "unsized": _by_operator(found.unsized),
        "costliest": [
            {
                "op": op.label,
                "share": round(ranks[op] / whole, 4) if whole else None,
                "multiply_adds": _figure(found.ops[op].multiply_adds, module),
                "bytes": _figure(found.ops[op].bytes, module),
            }
            for op in costliest
        ],
    }


def _rank(size: Dim | None) -> int:
    if size is None:
        return 0
    try:
        number = substitute(size, {s: min(max(_RANKING_SIZE, s.low), s.high) for s in symbols(size)})
    except ZeroDivisionError:
        return 0
    return number if isinstance(number, int) else 0


def _by_operator(ops: Collection[Op]) -> dict[str, int]:
    return ranked(Counter(map(full_name, ops)))


def is_readable(figure: int | str | None) -> bool:
    return figure is not None and len(str(figure)) <= _FORMULA_WIDTH


def figure_text(figure: int | str) -> str:
    if isinstance(figure, int):
        return f"{figure:,}"
    return figure if is_readable(figure) else "a long formula, which --json shows"


def costliest_table(facts: dict[str, Any]) -> str:
    rows = []
    for entry in facts["costliest"]:
        count, share = entry["multiply_adds"], entry["share"]
        percent = "" if share is None else f"{share:.1%}"
        rows.append((entry["op"], figure_text(count) if is_readable(count) else "", percent))
    return table("<>>", rows)


def costliest_title(facts: dict[str, Any]) -> str:
    is_symbolic = any(isinstance(entry["multiply_adds"], str) for entry in facts["costliest"])
    return "Most multiply-adds" + f" (ranked with every symbol at {_RANKING_SIZE})" * is_symbolic


def total_lines(facts: dict[str, Any], dynamic: bool) -> list[str]:
    lines = []
    for title, key, missing in (
        ("Multiply-adds", "multiply_adds", facts["uncounted"]),
        ("Read and written", "bytes", facts["unsized"]),
    ):
        figure = facts[key]
        text = figure_text(figure)
        if key == "bytes" and is_readable(figure):
            text = size_text(figure) if isinstance(figure, int) else f"{text} bytes"
        if missing:
            names = abridged(list(missing), _OPERATORS_NAMED)
            known = f"at least {text}, without" if figure and is_readable(figure) else "unknown for"
            text = f"{known} {plural(sum(missing.values()), 'op')} ({names})"
        hint = dynamic and key != "bytes" and (bool(missing) or not is_readable(figure))
        lines.append(f"{title}: {text}" + " (try --input-shapes)" * hint)
    return lines
