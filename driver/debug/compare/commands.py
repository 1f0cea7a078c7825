"""Judging models by the exit status of a shell command."""

from __future__ import annotations

import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from typing import IO, Any

from ...api import optimize
from ...ir.errors import OptionError
from ..runtime.runner import Case, Feeds, Model, Runner, as_file, opened, scratch_folder
from .adapters import ADAPTED, INTERFACE, given_among
from .reference import Verdict

_TAIL_READ, _TAIL_SHOWN = 4096, 200
_LONGEST_SECONDS = 10**6


class Command:
    """A shell line with `{}` for a model's path. With `match`, only a failure that says this text counts."""

    def __init__(self, line: str, match: str | None = None, timeout: float | None = None) -> None:
        if not isinstance(line, str) or "{}" not in line or "\0" in line:
            raise OptionError("the command must be a line with {} for the model's path, as in './run.sh {}'")
        if timeout is not None and not 0 < timeout < _LONGEST_SECONDS:
            raise OptionError(
                f"the timeout must be between 0 and {_LONGEST_SECONDS:,} seconds, not {timeout}"
            )
        self._line, self._match, self._timeout = line, match, timeout

    def judge(self, path: str) -> Verdict:
        """The output goes to a file, since a pipe would wait for what the command leaves running."""
        with tempfile.TemporaryFile() as log:
            status = self._run(self._line.replace("{}", _quoted(path)), log)
            if status == 0:
                return Verdict("passed", "the command exits with status 0")
            how = (
                f"exits with status {status}"
                if (status or 0) > 0
                else f"is killed by signal {-(status or 0)}"
            )
            detail = f"the command {'times out' if status is None else how}"
            log.seek(0 if self._match else max(log.seek(0, os.SEEK_END) - _TAIL_READ, 0))
            output = log.read().decode(errors="replace")
        if lines := output[-_TAIL_READ:].strip().splitlines():
            detail += f" ({lines[-1].strip()[:_TAIL_SHOWN]})"
        if self._match and self._match not in output and self._match not in detail:
            return Verdict("passed", f"{detail} without saying '{self._match}'")
        return Verdict("failed", detail)

    def _run(self, line: str, log: IO[bytes]) -> int | None:
        """The exit status, or None after the timeout. What the line has started is stopped with it."""
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        with subprocess.Popen(line, shell=True, start_new_session=True, **streams) as process:
            try:
                return process.wait(self._timeout)
            except subprocess.TimeoutExpired:
                return None
            finally:
                if process.poll() is None and os.name == "nt":
                    subprocess.call(["taskkill", "/F", "/T", "/PID", str(process.pid)], **streams)
                elif process.returncode is None:
                    os.killpg(process.pid, signal.SIGKILL)


class CommandJudge:
    """Takes the place of a `Reference` in bisection. The source has to pass."""

    def __init__(self, command: str, source: Model, options: Mapping[str, Any]) -> None:
        self._command = Command(command)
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
            return self._command.judge(path)


def _quoted(path: str) -> str:
    """cmd.exe knows only double quotes, which no path on Windows holds."""
    return f'"{path}"' if os.name == "nt" else shlex.quote(path)
