"""`-` in the place of a path."""

from __future__ import annotations

import argparse
import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator

from ..frontend.loader import load_beside
from ..ir.errors import ModelError, OptionError
from ..ir.graph.module import files_read
from ..output import save

_NAME = "stdin"


@contextlib.contextmanager
def standard_streams(args: argparse.Namespace) -> Iterator[None]:
    """Standard input becomes a file, since a model may be read several times.

    If the result goes to standard output, that is `args.stream`, and all else is printed to standard error.
    """
    piped = [name for name in ("input", "other") if vars(args).get(name) == "-"]
    if len(piped) > 1:
        raise OptionError("standard input holds only one model; give a path for the other")
    with contextlib.ExitStack() as stack:
        if piped:
            folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            setattr(args, piped[0], _spooled(os.path.join(folder, _NAME)))
        if vars(args).get("destination") == "-":
            args.stream = sys.stdout
            stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield


def _spooled(path: str) -> str:
    """The data files of a piped model are in the working folder, and are copied beside it."""
    with open(path, "wb") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
    try:
        module = load_beside(path, _NAME)
    except ModelError as failure:
        raise ModelError(f"standard input: {failure}") from None
    if len(module.files) > 1:
        save(module, path := f"{path}.onnx")
    for source in files_read(module):
        source.close()
    return path
