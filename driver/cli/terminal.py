"""Colour and the progress bar, both only on a terminal."""

from __future__ import annotations

import io
import json
import os
import re
import sys
import time
from typing import TYPE_CHECKING, Any, TextIO

from ..ir.graph.module import Module
from ..passes.observer import Observer, Rewrite

if TYPE_CHECKING:
    from rich.progress import Progress

_QUOTED = r'"(?:[^"\\\n]|\\.)*"'
# Each kind of token with its SGR code. A string comes before what could match inside it.
_TOKENS = {
    r"^-.*": "31",
    r"^\+.*": "32",
    r"^@@.*|(?:^|(?<=  ))# .*": "2",
    rf"%(?:{_QUOTED}|[\w./:-]*\w)?(?:#\d+)?": "36",
    _QUOTED: "33",
    r"(?<== )[\w.:-]+(?=\()": "1",
    r"\b(?:graph|function|return|captures|constant)\b": "35",
    r"\b(?:b?[fiuc]\d\w*|bool|str)(?=[\[{])": "34",
}
# Work that ends sooner needs no bar, and does not pay for importing rich.
_BAR_AFTER_SECONDS = 0.5


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2))


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


class Highlighted(io.StringIO):
    """Passes IR text and diffs on to a stream, in colour if that is a terminal."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream
        self._colour = is_terminal(stream) and not os.environ.get("NO_COLOR")

    def write(self, text: str) -> int:
        if self._colour:
            codes, pattern = ["", *_TOKENS.values()], "|".join(f"({token})" for token in _TOKENS)
            text = re.sub(
                pattern, lambda m: f"\x1b[{codes[m.lastindex or 0]}m{m[0]}\x1b[0m", text, flags=re.M
            )
        return self._stream.write(text)


class Bar(Observer):
    """A progress bar on stderr that appears once the work proves long, and leaves no trace."""

    def __init__(self, wanted: bool) -> None:
        self.enabled = wanted and is_terminal(sys.stderr)
        self._due = time.monotonic() + _BAR_AFTER_SECONDS
        self._progress: Progress | None = None
        self._title, self._done = "", 0
        self._total: int | None = None

    def __enter__(self) -> Bar:
        return self

    def __exit__(self, *_: object) -> None:
        if self._progress is not None:
            self._progress.stop()

    def begin(self, title: str, total: int | None = None, *, is_slow: bool = False) -> None:
        """Start a phase of `total` steps. One that is slow or has no total shows at once."""
        self._title, self._done, self._total = title, 0, total
        if self._progress is not None:
            self._progress.remove_task(self._progress.task_ids[0])
            self._progress.add_task(title, total=total)
        if total is None or is_slow:
            self._due = 0
        self.advance(0)

    def advance(self, steps: int) -> None:
        self._done += steps
        if self._progress is None and self.enabled and time.monotonic() >= self._due:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

            columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
            self._progress = Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._progress.add_task(self._title, total=self._total)
            self._progress.start()
        if self._progress is not None:
            self._progress.update(self._progress.task_ids[0], description=self._title, completed=self._done)

    def pass_started(self, name: str, module: Module) -> None:
        self._title = name
        self.advance(0)

    def rewritten(self, rewrite: Rewrite, module: Module) -> None:
        if self._progress is None:
            self.advance(0)

    def pass_finished(self, name: str, module: Module) -> None:
        self.advance(1)
