"""Letting one save at a time rename its files into a folder, so that a model keeps its own data.

`filelock` is not used, because importing it takes longer than optimizing a small model.
"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from collections.abc import Iterator

from ..ir.errors import SaveError
from .staged_file import discard

_PATIENCE = 300
_POLL = 0.02


def folder_locked(destination: str) -> contextlib.AbstractContextManager[None]:
    """Wait for other threads and processes. The lock of one that was killed does not count."""
    folder = os.path.dirname(destination) or os.curdir
    return _lock_file(folder) if sys.platform == "win32" else _flock(folder)


@contextlib.contextmanager
def _flock(folder: str) -> Iterator[None]:
    """Lock the folder itself, which takes no file."""
    import fcntl

    with contextlib.ExitStack() as stack:
        # A folder that may not be read, or whose file system has no locks, can still be written to.
        with contextlib.suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a forked child shares the descriptor
        yield


@contextlib.contextmanager
def _lock_file(folder: str) -> Iterator[None]:
    """Windows deletes no file that is open, so a lock file can be removed just when nobody holds it."""
    path, deadline = os.path.join(folder, ".onnxlathe.lock"), time.monotonic() + _PATIENCE
    while True:
        discard(path)
        try:
            descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY)
            break
        except (FileExistsError, PermissionError):  # the second while the file is being deleted
            if time.monotonic() > deadline:
                raise SaveError(f"{path}: another save holds this lock; try again when it ends") from None
            time.sleep(_POLL)
    try:
        yield
    finally:
        os.close(descriptor)
        discard(path)
