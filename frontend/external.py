"""Finding and checking the data files of a model."""

from __future__ import annotations

import ntpath
import os
import stat

from ..ir.errors import ModelError
from ..ir.tensors.storage import FileSpan, SourceFile, link_chain

# A model may have a file for each tensor. Beyond this many, a file is open only while it is read.
_HELD_OPEN = 16
_STORE_MARKER = ".huggingface-shared-blobs"


class DataFiles:
    """The data files beside one model."""

    def __init__(self, model_path: str) -> None:
        # A Hugging Face cache links both model and data into one folder of blobs, so a location is
        # looked up beside the link, and may lead into the folder that the model really is in.
        self._folder = os.path.dirname(model_path) or os.curdir
        self._allowed = (os.path.realpath(self._folder), os.path.dirname(_resolved(model_path)))
        self.files: dict[str, SourceFile] = {}

    def span(self, name: str, entries: dict[str, str], needed: int) -> FileSpan:
        """Where the tensor's bytes are. `needed` is what its shape and type take."""
        location = entries.get("location", "")
        file = self.files.get(location) or self._open(name, location)
        offset, length = (_number(name, entries, key) for key in ("offset", "length"))
        offset = offset or 0
        if offset + (length or needed) > file.size:
            raise ModelError(
                f"data file '{location}' is too short: it has {file.size:,} bytes, and tensor "
                f"'{name}' ends at {offset + (length or needed):,}; fetch the file again"
            )
        return FileSpan(file, offset, length or needed, True)

    def _open(self, name: str, location: str) -> SourceFile:
        if not location or "\0" in location:
            raise ModelError(f"external tensor '{name}' has no valid location; export the model again")
        path = os.path.join(self._folder, location)
        absolute = os.path.isabs(location) or ntpath.splitdrive(location)[0]
        outside = absolute or os.path.normpath(location).split(os.sep)[0] == os.pardir
        if outside or not self._contains(_resolved(path)):
            raise ModelError(
                f"the data of tensor '{name}' is at '{location}', which is absolute or outside the "
                "model's folder; put the data beside the model and give a relative location"
            )
        try:
            file = SourceFile(os.path.join(self._allowed[0], location))
        except FileNotFoundError:
            raise ModelError(f"data file '{location}' is missing; put it beside the model") from None
        except OSError as failure:
            raise ModelError(f"data file '{location}': {failure.strerror}; check the file") from None
        if not stat.S_ISREG(file.status.st_mode):
            raise ModelError(f"data file '{location}' is not a regular file; put the data there")
        if len(self.files) < _HELD_OPEN:
            file.hold()
        if file.size < 1024 and file.read(0, file.size).startswith(LFS_POINTER):
            raise ModelError(f"data file '{location}' is a Git LFS pointer; run `git lfs pull`")
        self.files[location] = file
        return file

    def _contains(self, path: str) -> bool:
        """Folders are compared by identity, since a link may spell its target in another case."""
        while (parent := os.path.dirname(path)) != path:
            if os.path.isdir(parent) and any(os.path.samefile(parent, folder) for folder in self._allowed):
                return True
            path = parent
        return False


def _resolved(path: str) -> str:
    """The real path, except that a file in a Hugging Face cache counts as its repository's blob.

    `CACHE/REPOSITORY/blobs/NAME` may be a link to `CACHE/blobs/PREFIX/HASH`, a store for all repositories.
    """
    real = os.path.realpath(path)
    store = os.path.dirname(os.path.dirname(real))
    if os.path.isfile(os.path.join(store, _STORE_MARKER)):
        from pathlib import PurePath

        for link in link_chain(path)[:-1]:
            blobs = PurePath(link).parent
            if blobs.name == "blobs" and blobs.parent.parent / "blobs" == PurePath(store):
                return link
    return real


LFS_POINTER = b"version https://git-lfs"


def _number(name: str, entries: dict[str, str], key: str) -> int | None:
    if key not in entries:
        return None
    if not (entries[key].isascii() and entries[key].isdigit() and len(entries[key]) < 20):
        raise ModelError(f"external tensor '{name}' has {key} '{entries[key]}'; export the model again")
    return int(entries[key])
