"""Running models in a child process, because some of onnxruntime's kernels abort on unusual inputs."""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import itertools
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from typing import Any, NamedTuple

from ...ir.errors import Error
from .runner import Feeds, Libraries, Loaded, RunError, TooSlow, session_options

# The child keeps this many sessions, and an older one is loaded again when it is needed.
_KEPT = 3
_PATIENCE_SECONDS = 10.0
# The status with which `faulthandler` exits.
_HUNG = 1
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Crash(RunError):
    """The child process died."""


class Hang(Crash, TooSlow):
    """The child process ended itself, since a kernel could not be stopped."""


class _Request(NamedTuple):
    """Keep only the sessions in `kept`, load the last of them from any `source`, and run that one."""

    kept: list[int]
    source: str | bytes | None
    custom_ops: Libraries
    threads: int
    feeds: list[Feeds]
    seconds: float


class _Child:
    """The one child of this process. It starts when it is first needed, and again after a crash."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._parent, self._lock = os.getpid(), threading.Lock()
        self._kept = deque[int](maxlen=_KEPT)
        atexit.register(self.stop)

    def start(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._parent != os.getpid():
            pipe, command = subprocess.PIPE, [sys.executable, "-c", _START, *sys.path]
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
            self._parent = os.getpid()
            self._kept.clear()
        return self._process

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None and self._parent == os.getpid():
            process.kill()
            process.communicate()

    def ask(self, session: Session, feeds: list[Feeds], seconds: float) -> list[Any]:
        with self._lock:
            process = self.start()
            assert process.stdin and process.stdout
            if is_loaded := session.number in self._kept:
                self._kept.remove(session.number)
            source, kept = None if is_loaded else session.source, [*self._kept, session.number][-_KEPT:]
            request = _Request(kept, source, session.custom_ops, session.threads, feeds, seconds)
            try:
                pickle.dump(request, process.stdin, 5)
                process.stdin.flush()
                answer = pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)
                has_hung = process.returncode == _HUNG
                self.stop()
                raise (
                    Hang("onnxruntime does not return") if has_hung else Crash("onnxruntime crashes")
                ) from None
            except BaseException:  # the answer would be taken for that of the next request
                self.stop()
                raise
            self._kept = deque(kept[:-1] if isinstance(answer, Error) else kept, _KEPT)
        if isinstance(answer, Error):
            raise answer
        return list(answer)


_child, _numbers = _Child(), itertools.count()


def warm_up() -> None:
    """Have the child import onnxruntime while this process does something else."""
    _child.start()


class Session:
    """A model in the child, with the runtime's own optimizer off. With 0 `threads`, the runtime chooses."""

    def __init__(self, source: str | bytes, custom_ops: Libraries = None, threads: int = 1) -> None:
        self.source, self.custom_ops, self.threads, self.number = source, custom_ops, threads, next(_numbers)
        _child.ask(self, [], 0)

    def run(self, feeds: Feeds) -> list[Any]:
        (outputs,) = self.run_all([feeds], _PATIENCE_SECONDS)
        if isinstance(outputs, RunError):
            raise outputs
        return outputs

    def run_all(self, feeds: list[Feeds], seconds: float) -> list[list[Any] | RunError]:
        """The outputs or the error for each set of inputs."""
        try:
            return _child.ask(self, feeds, seconds)
        except Crash as crash:
            return [crash] if len(feeds) == 1 else [self.run_all([one], seconds)[0] for one in feeds]


def serve() -> None:
    """The child's loop. What a library prints must not get into the answers."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sessions: dict[int, Loaded] = {}
    requests = open(0, "rb")  # noqa: SIM115 (it lasts as long as the process)
    while requests.peek(1):
        request: _Request = pickle.load(requests)
        sessions = {number: sessions[number] for number in request.kept if number in sessions}
        answer: object
        try:
            if request.source is not None:
                options = session_options(
                    request.custom_ops, False, request.threads, packs=False, pooled=False
                )
                sessions[request.kept[-1]] = Loaded(request.source, options)
            answer = [_run(sessions[request.kept[-1]], feeds, request) for feeds in request.feeds]
        except Error as failure:
            answer = failure
        pickle.dump(answer, answers, 5)
        answers.flush()


def _run(session: Loaded, feeds: Feeds, request: _Request) -> list[Any] | RunError:
    """onnxruntime heeds a limit only between ops, so a kernel that never returns ends the process.

    Setting that limit takes as long as a small run. Several runs do without it, and are repeated one by one
    if the process ends.
    """
    faulthandler.dump_traceback_later(2 * request.seconds, exit=True)
    try:
        return list(session.run(feeds, request.seconds if len(request.feeds) == 1 else None).values())
    except RunError as failure:
        return failure
    finally:
        faulthandler.cancel_dump_traceback_later()
