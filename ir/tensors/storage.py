"""Where the bytes of a large tensor are while they are not in memory."""

from __future__ import annotations

import io
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

import attrs

from ..errors import ModelError


def link_chain(path: str) -> list[str]:
    """The path and each one that its links lead through, with their folders resolved."""
    chain: list[str] = []
    while True:
        folder = os.path.realpath(os.path.dirname(path))
        path = os.path.join(folder, os.path.basename(path))
        if path in chain:
            return chain
        chain.append(path)
        if os.path.islink(path):
            path = os.path.join(folder, os.readlink(path))


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


class SourceFile:
    """A file that tensors point into.

    While it is held open, its contents stay readable even after its path is replaced.
    """

    def __init__(self, path: str, status: os.stat_result | None = None) -> None:
        self.path = path
        self.status = status or os.stat(path)
        self.size = self.status.st_size
        self._held: io.FileIO | None = None
        self._detached = False
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """The copy opens the file by its path when it is read, and checks that it is still the same."""
        return SourceFile, (self.path, self.status)

    @property
    def is_at_its_path(self) -> bool:
        """False once the file is replaced, after which only this object can read it."""
        return os.path.exists(self.path) and _identity(os.stat(self.path)) == _identity(self.status)

    def hold(self) -> None:
        """Keep the file open until `close`, or for as long as this object lives."""
        with self._lock:
            if self._held is None:
                self._held = self._open()
                weakref.finalize(self, self._held.close)
            self._checked(self._held)

    def close(self) -> None:
        """Let go of the file, so that Windows can delete it. Each later read opens it by its path."""
        with self._lock:
            if self._held is not None:
                self._held.close()
                self._held, self._detached = None, False

    def detach(self, folder: str) -> None:
        """Hold a private copy in `folder` instead of the file, which Windows can then replace."""
        import shutil
        import tempfile

        with self._lock:
            if self._held is None or self._detached:
                return
            with tempfile.TemporaryFile(dir=folder, prefix=".onnxlathe-", suffix=".tmp") as copy:
                self._checked(self._held).seek(0)
                shutil.copyfileobj(self._held, copy)
                copy.flush()
                original, self._held, self._detached = self._held, io.FileIO(os.dup(copy.fileno())), True
            weakref.finalize(self, self._held.close)
            original.close()

    def _open(self) -> io.FileIO:
        try:
            return io.FileIO(self.path)
        except OSError as failure:
            raise ModelError(
                f"{self.path}: {failure.strerror}; check the file and load the model again"
            ) from None

    def _checked(self, file: io.FileIO) -> io.FileIO:
        if self._detached:
            return file
        if _identity(os.fstat(file.fileno())) != _identity(self.status):
            raise ModelError(f"{self.path}: the file changed after it was loaded; load it again")
        return file

    def use(self, job: Callable[[io.FileIO], None]) -> None:
        """Run a job on the open file, which is proven to be the one that was loaded."""
        with self._lock:
            if self._held is not None:
                job(self._checked(self._held))
            else:
                with self._open() as file:
                    job(self._checked(file))

    def read(self, offset: int, length: int) -> bytearray:
        data = bytearray(length)

        self.use(lambda file: self.fill(memoryview(data), file, offset))
        return data

    def fill(self, view: memoryview, file: io.FileIO, offset: int) -> None:
        """Fill a buffer from the open file that `use` gives to a job."""
        file.seek(offset)
        while view:
            if not (count := file.readinto(view)):
                raise ModelError(f"{self.path}: the file ends early; fetch it again")
            view = view[count:]


@attrs.frozen(eq=False)
class FileSpan:
    """Bytes in the model's file, or in one of its data files if `external`."""

    file: SourceFile
    offset: int
    length: int
    external: bool = False


@attrs.frozen(eq=False)
class Unresolved:
    """External data whose folder is not known. `entries` are its keys and values."""

    entries: tuple[tuple[str, str], ...]
