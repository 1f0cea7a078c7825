"""Whether two paths name one file. Their text does not tell, since macOS and Windows ignore case."""

from __future__ import annotations

import os
import sys
import unicodedata


def same_file(first: str | os.PathLike[str], second: str | os.PathLike[str]) -> bool:
    """Whether both paths lead to one file, through links too, or would once it is written."""
    try:
        return os.path.samefile(first, second)
    except OSError:
        return same_entry(os.path.realpath(first), os.path.realpath(second))


def same_entry(first: str, second: str) -> bool:
    """Whether a rename onto one path replaces the other. A link and its target are two entries."""
    (folder, name), (other_folder, other_name) = os.path.split(first), os.path.split(second)
    try:
        if not os.path.samefile(folder or os.curdir, other_folder or os.curdir):
            return False
    except OSError:
        return os.path.abspath(first) == os.path.abspath(second)
    alike = _folded(name) == _folded(other_name)
    try:
        status, other_status = os.lstat(first), os.lstat(second)
    except OSError:
        # A file that does not exist has no identity, so the platform's usual rule decides.
        return name == other_name or (alike and sys.platform in ("darwin", "win32"))
    # Hard links share their identity, and only the names tell them apart.
    return os.path.samestat(status, other_status) and (alike or status.st_nlink == 1)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
