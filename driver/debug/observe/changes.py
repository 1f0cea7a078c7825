"""What changed between two printings of one module."""

from __future__ import annotations

from collections.abc import Iterator

from ...ir.graph.module import Module
from ...ir.graph.printer import Line, Printer


class History:
    """Prints a module again and again under the same names."""

    def __init__(self, module: Module, *, short_names: bool = False) -> None:
        self._module, self._printer = module, Printer(short_names=short_names)
        self.lines = self._printer.lines(module)

    def advance(self, context: int = 2) -> list[str]:
        """Print the module anew, and return a unified diff from the last time."""
        old, self.lines = self.lines, self._printer.lines(self._module)
        return _hunks(list(aligned(old, self.lines)), context)


def aligned(old: list[Line], new: list[Line]) -> Iterator[tuple[str, Line]]:
    """The lines of both, marked `-`, `+` or ` `. A sharper type alone is no change.

    Lines know their ops, so one walk aligns them, where difflib would take quadratic time.
    """
    common = {line[:2] for line in old} & {line[:2] for line in new}
    position = 0
    for line in old:
        ahead = position
        while line[:2] in common and ahead < len(new) and new[ahead][:2] not in common:
            ahead += 1
        yield from (("+", added) for added in new[position:ahead])
        position = ahead
        if position < len(new) and new[position][:2] == line[:2]:
            yield " ", new[position]
            position += 1
        else:
            common.discard(line[:2])
            yield "-", line
    yield from (("+", added) for added in new[position:])


def _hunks(marked: list[tuple[str, Line]], context: int) -> list[str]:
    spans: list[list[int]] = []
    for index in (index for index, (mark, _) in enumerate(marked) if mark != " "):
        if not spans or index - context > spans[-1][1]:
            spans.append([max(index - context, 0), 0])
        spans[-1][1] = index + context + 1
    text, old, new, done = [], 1, 1, 0
    for start, stop in spans:
        old, new, hunk = old + start - done, new + start - done, marked[start:stop]
        went, came = (sum(mark != other for mark, _ in hunk) for other in "+-")
        text += [f"@@ -{old},{went} +{new},{came} @@", *(f"{mark}{line}" for mark, line in hunk)]
        old, new, done = old + went, new + came, stop
    return text
