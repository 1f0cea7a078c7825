"""Writing a small model that shows a fault, with the inputs to run it on."""

from __future__ import annotations

import os
import zipfile

import numpy as np

from ...ir.errors import SaveError
from ...ir.graph.module import Module
from ...output import save
from ..runtime.narrow import widened
from ..runtime.runner import Feeds


def inputs_path(reproducer: str) -> str:
    return os.path.splitext(reproducer)[0] + ".npz"


def write_reproducer(cut: Module, data: Feeds | None, path: str) -> str | None:
    """Save the reproducer, and return the path of its inputs if an .npz file can hold them."""
    save(cut, path)
    if not data or not all(isinstance(array, np.ndarray) for array in data.values()):
        return None
    try:
        # numpy.savez takes names as keywords, so an input called `file` would be its own argument.
        with zipfile.ZipFile(inputs_path(path), "w") as archive:
            for name, array in data.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                    plain = array.astype(str) if array.dtype == object else widened(array)
                    np.lib.format.write_array(entry, plain)
    except OSError as failure:
        raise SaveError(f"{inputs_path(path)}: cannot write ({failure.strerror}); check the path") from None
    return inputs_path(path)
