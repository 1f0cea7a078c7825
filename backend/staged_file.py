"""Writing a file beside its destination, so that one rename can put it in place."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import stat
import sys
from collections.abc import Callable, Iterator
from typing import BinaryIO

from ..ir.tensors.storage import FileSpan
from ..ir.tensors.tensor import CHUNK
from .message import Message

Progress = Callable[[int], None]
_SPLICE_FROM = 1 << 16
_SPLICE_STEP = 64 * CHUNK


@contextlib.contextmanager
def staged(
    destination: str, message: Message, progress: Progress | None = None, *, replaces: str | None = None
) -> Iterator[str]:
    """Write the message to a new file and yield its path. Unless it was renamed, it is removed.

    The file takes the owner and permissions of the destination or else of `replaces`, the model it is
    data for.
    """
    path = os.path.join(os.path.dirname(destination), f".onnxlathe-{os.urandom(6).hex()}.tmp")
    old = next((name for name in (destination, replaces) if name and os.path.isfile(name)), None)
    try:
        with open(path, "xb", buffering=CHUNK) as file:
            if old is not None and not os.path.islink(old):
                _copy_access(os.stat(old), file.fileno())
            _write(file, message, progress)
            file.flush()
            if old is not None:
                # The old file is about to be replaced, so the new one must be on disk.
                os.fsync(file.fileno())
        yield path
    finally:
        discard(path)


def _copy_access(old: os.stat_result, descriptor: int) -> None:
    """Each step may be refused: only root gives files away, and some file systems have no permissions.

    On Windows a file inherits from its folder, and a read-only one could not be discarded.
    """
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.fchown(descriptor, -1, old.st_gid)
        with contextlib.suppress(OSError):
            os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
        with contextlib.suppress(OSError):
            os.fchown(descriptor, old.st_uid, -1)


def discard(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


def _write(file: BinaryIO, message: Message, progress: Progress | None) -> None:
    for part in message.parts:
        if isinstance(part, bytes):
            file.write(part)
            continue
        span = part.storage
        if isinstance(span, bytes):
            file.write(span)
        elif not (isinstance(span, FileSpan) and span.length >= _SPLICE_FROM and _splice(file, span)):
            file.writelines(part.chunks())
        if progress is not None:
            progress(part.nbytes)


def _splice(file: BinaryIO, span: FileSpan) -> bool:
    """Copy inside the kernel. False, with nothing written, where that is not supported."""
    if sys.platform != "linux":
        return False
    file.flush()
    done = 0

    def send(source: io.FileIO) -> None:
        nonlocal done
        while done < span.length:
            count = min(span.length - done, _SPLICE_STEP)
            if not (sent := os.sendfile(file.fileno(), source.fileno(), span.offset + done, count)):
                raise OSError(errno.EIO, f"{span.file.path} ends early")
            done += sent

    try:
        span.file.use(send)
    except OSError as failure:
        if done or failure.errno not in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
    return done == span.length
