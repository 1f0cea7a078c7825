"""Judging models by the exit status of a shell command."""

from __future__ import annotations

import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from typing import Any

from ...api import optimize
from ...ir.errors import OptionError
from ..runtime.runner import Case, Feeds, Model, Runner, as_file, opened, scratch_folder
from .adapters import ADAPTED, INTERFACE, given_among
from .reference import Verdict

_TAIL_READ, _TAIL_SHOWN = 4096, 200


class CommandJudge:
    """Takes the place of a `Reference` in bisection. The source has to pass."""

    def __init__(self, command: str, source: Model, options: Mapping[str, Any]) -> None:
        if not isinstance(command, str) or "{}" not in command or "\0" in command:
            raise OptionError("the command must be a line with {} for the model's path, as in './run.sh {}'")
        self._command = command
        # The command brings its own inputs, so no model is run for a reproducer's.
        self.cases: list[Case] = []
        self.failing: Feeds | None = None
        self.runner: Callable[..., Runner] = Runner
        with opened(source) as module:
            # The command is written for the result's inputs and outputs.
            if interface := given_among(options, *INTERFACE, *ADAPTED):
                optimize(module, passes=(), **interface)
            verdict = self.judge(module)
        if not verdict:
            raise OptionError(f"the source fails too, since {verdict.detail}; give a command that passes it")

    def judge(self, result: Model) -> Verdict:
        with scratch_folder() as folder:
            with opened(result) as module:
                path = as_file(module, folder)
            status, said = _run(self._command.replace("{}", _quoted(path)))
        if status == 0:
            return Verdict("passed", "the command exits with status 0")
        how = f"exits with status {status}" if status > 0 else f"is killed by signal {-status}"
        return Verdict("failed", f"the command {how}" + f" ({said})" * bool(said))


def _quoted(path: str) -> str:
    """cmd.exe knows only double quotes, which no path on Windows holds."""
    return f'"{path}"' if os.name == "nt" else shlex.quote(path)


def _run(line: str) -> tuple[int, str]:
    """The exit status and the last line of output. A pipe would wait for what the command leaves running."""
    with tempfile.TemporaryFile() as log:
        status = subprocess.call(line, shell=True, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        log.seek(max(log.seek(0, os.SEEK_END) - _TAIL_READ, 0))
        lines = log.read().decode(errors="replace").strip().splitlines()
    return status, lines[-1].strip()[:_TAIL_SHOWN] if lines else ""
