"""The inputs that a user gives for a check."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...ir.errors import OptionError
from ...ir.graph.module import Module
from ...ir.graph.region import required_inputs
from ...ir.types.dtypes import Array, DType
from ..runtime.narrow import is_narrow, widened
from ..runtime.runner import Feeds

Given: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any]"
TestData: TypeAlias = "Given | Sequence[Given] | None"


def read_test_data(data: TestData, module: Module, renamed: Mapping[str, str] | None = None) -> list[Feeds]:
    """Each set of inputs that the user gave, checked against the model's. It may have the `renamed` names."""
    if data is None:
        return []
    sets = [data] if isinstance(data, str | os.PathLike | Mapping) else data
    return [_fitted(given, module, renamed or {}) for given in sets]


def _fitted(given: Given, module: Module, renamed: Mapping[str, str]) -> Feeds:
    where = "the test data" if isinstance(given, Mapping) else os.fspath(given)
    feeds = dict(given) if isinstance(given, Mapping) else _arrays(where)
    if any(old not in feeds and new in feeds for old, new in renamed.items()):
        olds = {new: old for old, new in renamed.items()}
        feeds = {olds.get(name, name): data for name, data in feeds.items()}
    if missing := [str(param.name) for param in required_inputs(module.graph) if param.name not in feeds]:
        raise OptionError(
            f"{where}: no array for the input {', '.join(missing)} (it has {', '.join(feeds) or 'none'}); "
            "save each under its input's name, as in numpy.savez(path, x=x)"
        )
    for param in module.graph.params:
        if param.name in feeds and param.dtype:
            feeds[param.name] = _converted(np.asarray(feeds[param.name]), param.dtype)
    return feeds


def _converted(array: Array, dtype: DType) -> Array:
    """NumPy's default types are float64 and int64, whatever the model takes."""
    if dtype == DType.STRING or not dtype.numpy_name:
        return array
    if is_narrow(dtype) and array.dtype.type is np.void and array.itemsize == dtype.numpy.itemsize:
        return array.view(dtype.numpy)  # numpy.savez keeps the bits of such a type, but not its name
    fits = np.can_cast(widened(array).dtype, widened(np.empty(0, dtype.numpy)).dtype, "same_kind")
    return widened(array).astype(dtype.numpy, copy=False) if fits and array.dtype != dtype.numpy else array


def _arrays(path: str) -> Feeds:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return dict(arrays)
    except OSError as failure:
        raise OptionError(f"{path}: {failure.strerror}; check the path of the test data") from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise OptionError(f"{path}: not an .npz file of plain arrays; write it with numpy.savez") from None
