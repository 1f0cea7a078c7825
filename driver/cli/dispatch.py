"""Running one command, with its warnings shown and every failure turned into one line."""

from __future__ import annotations

import argparse
import contextlib
import gc
import importlib
import logging
import signal
import sys
import threading
from collections.abc import Callable, Iterator

from ..ir.collector import collector_paused
from ..ir.errors import Error, printable


def dispatch(args: argparse.Namespace) -> int:
    try:
        # A search drops a module after each run, and only the collector frees those.
        with _warnings_shown(), _tidy_on_kill(), collector_paused():
            if args.command in ("bisect", "reduce"):
                gc.enable()
            run: Callable[..., int] = importlib.import_module(f".commands.{args.command}", __package__).run
            if "-" not in (args.input, vars(args).get("other"), vars(args).get("destination")):
                return run(args)
            from .streams import standard_streams

            with standard_streams(args):
                return run(args)
    except Exception as failure:
        if isinstance(failure, OSError) and failure.filename is None:
            raise  # from writing to stdout
        if args.traceback:
            sys.excepthook(type(failure), failure, failure.__traceback__)
        _say("error", _message(failure, args))
        return 1


def _message(failure: Exception, args: argparse.Namespace) -> str:
    if isinstance(failure, Error):
        return str(failure)
    if isinstance(failure, MemoryError):
        return f"{args.input}: out of memory; free some, or lower --size-threshold"
    if isinstance(failure, OSError):
        return f"{failure.filename}: {failure.strerror or failure}; check the path and the disk"
    return f"{args.input}: internal {type(failure).__name__}: {failure}; please report it, with --traceback"


def _say(level: str, message: str) -> None:
    print(f"onnxlathe: {level}: {printable(message)}", file=sys.stderr)


class _Warnings(logging.Handler):
    """Says each warning once, however often the model is read or a rule is tried."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            _say("warning", message)


@contextlib.contextmanager
def _warnings_shown() -> Iterator[None]:
    log, handler = logging.getLogger("onnxlathe"), _Warnings()
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextlib.contextmanager
def _tidy_on_kill() -> Iterator[None]:
    """SIGTERM unwinds like Ctrl-C, so that temporary files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
