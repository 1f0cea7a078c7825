"""Figures about a module, and their layout as plain text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from .ir.analysis import operator_counts
from .ir.errors import printable
from .ir.graph.module import Module


def operators(module: Module) -> dict[str, int]:
    """How many ops of each operator the module holds, the most frequent first."""
    counts = operator_counts(module, reachable=False)
    return ranked({f"{domain}::{name}" if domain else name: n for (domain, name), n in counts.items()})


def ranked(counts: Mapping[str, int]) -> dict[str, int]:
    """The most frequent first, and otherwise by name."""
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def side_by_side(before: Mapping[str, int], after: Mapping[str, int]) -> list[tuple[str, int, int]]:
    """Each operator with its two counts."""
    rows = [(name, before.get(name, 0), after.get(name, 0)) for name in {**before, **after}]
    return sorted(rows, key=lambda row: (-max(row[1:]), row[0]))


def change(before: int, after: int) -> str:
    return "" if before == after else f"{after - before:+,}"


def percent(before: int, after: int) -> str:
    return f"{after / before - 1:+.1%}" if before and before != after else ""


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def abridged(words: Sequence[str], most: int) -> str:
    return ", ".join([*words[:most], "..."] if len(words) > most else words)


def size_text(nbytes: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if nbytes >> shift:
            return f"{nbytes / (1 << shift):,.1f} {unit}"
    return f"{nbytes} B"


def table(align: str, rows: Iterable[Sequence[str | int]]) -> str:
    """Rows in columns, with `<` or `>` in `align` for each. Text from a model is escaped."""
    cells = [[f"{cell:,}" if isinstance(cell, int) else printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths, strict=True)
        ).rstrip()
        for row in cells
    )


def before_and_after(before: Sequence[str], after: Sequence[str], shown: int = 40) -> list[str]:
    """The lines that show the IR on both sides of a rewrite."""
    lines = []
    for title, text in (("Before:", before), ("After:", after)):
        rest = [f"and {len(text) - shown:,} more lines"] * (len(text) > shown)
        lines += [title, *(f"  {line}" for line in [*text[:shown], *rest])] if text else []
    return lines
