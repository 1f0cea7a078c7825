"""The entry point: it reads the command line, and gives the exit status."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

from .arguments import parse

# As a shell reports them: 128 and the number of the signal.
_INTERRUPTED, _CLOSED_PIPE = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return the exit status."""
    # Collecting the IR's cycles at exit would only delay it.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            args = parse(sys.argv[1:] if argv is None else argv)
            from .dispatch import dispatch  # `--help` has ended by now, and did not wait for this

            return dispatch(args)
        except SystemExit as stop:
            return stop.code if isinstance(stop.code, int) else 1
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        print("onnxlathe: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except OSError as failure:
        # Python flushes again at exit, and would complain of the same stream.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(failure, BrokenPipeError):
            return _CLOSED_PIPE
        print(f"onnxlathe: error: cannot write the output ({failure.strerror})", file=sys.stderr)
        return 1
