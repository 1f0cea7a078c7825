"""Inputs for a check: read from the user's files, or generated so that real models run."""

from __future__ import annotations

import itertools
import math
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..ir.core import Value
from ..ir.dims import Dim, named, unknown
from ..ir.dtypes import INTEGERS, Array, DType
from ..ir.errors import Error, OptionError
from ..ir.module import Module
from ..ir.types import OptionalType, SequenceType, TensorType, Type
from .runtime import Feeds

Given: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any]"
TestData: TypeAlias = "Given | Sequence[Given] | None"

_MAX_DYNAMIC_ELEMENTS, _MAX_ELEMENTS = 1 << 22, 1 << 28
# An input with this few elements is often a length, a scale or a switch, which must not be near 0.
_FEW = 4
_TAMEST = 4


class NoInputs(Error):
    """Inputs of this type or size cannot be generated."""


class _Sizes(NamedTuple):
    """The dynamic size of a first axis, of a last axis and of the others. `step` makes names differ."""

    first: int
    middle: int
    last: int
    step: int = 0


# Most models run on the first two. Some need sizes that agree, and images and audio need large ones.
_LARGE = (32, 64, 48, 96, 224, 256, 288, 320, 512, 576)
_SIZES = (
    _Sizes(2, 5, 5, 1),
    _Sizes(3, 8, 8, 1),
    *(_Sizes(size, size, size) for size in (2, 3)),
    *(_Sizes(1, middle, size) for size in _LARGE for middle in (size, 1)),
    _Sizes(1, 1, 1),
)


def required(module: Module) -> list[Value]:
    """The inputs that have no default."""
    return [param for param in module.graph.params if param not in module.graph.initializers]


def read(data: TestData, module: Module) -> list[Feeds]:
    """Each set of inputs that the user gave, checked against the model's."""
    sets = [] if data is None else [data] if isinstance(data, str | os.PathLike | Mapping) else data
    return [_fitted(each, module) for each in sets]


def _fitted(given: Given, module: Module) -> Feeds:
    where = "the test data" if isinstance(given, Mapping) else os.fspath(given)
    feeds = dict(given) if isinstance(given, Mapping) else _arrays(where)
    if missing := [str(param.name) for param in required(module) if param.name not in feeds]:
        raise OptionError(
            f"{where}: no array for the input {', '.join(missing)} (it has {', '.join(feeds) or 'none'}); "
            "save each under its input's name, as in numpy.savez(path, x=x)"
        )
    for param in module.graph.params:
        if param.name in feeds and param.dtype:
            array = np.asarray(feeds[param.name])
            # NumPy's default types are float64 and int64, whatever the model takes.
            if param.dtype != DType.STRING and np.can_cast(array.dtype, param.dtype.numpy, "same_kind"):
                array = array.astype(param.dtype.numpy, copy=False)
            feeds[param.name] = array
    return feeds


def _arrays(path: str) -> Feeds:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return dict(arrays)
    except OSError as failure:
        raise OptionError(f"{path}: {failure.strerror}; check the path of the test data") from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise OptionError(f"{path}: not an .npz file of plain arrays; write it with numpy.savez") from None


def candidates(module: Module) -> Iterator[Iterator[Feeds]]:
    """For one choice of sizes after another, sets of inputs from the most telling to the tamest."""
    params, seen = required(module), []
    for trial, sizes in enumerate(_SIZES):
        shapes = _shapes(params, sizes)
        elements = sum(map(math.prod, shapes))
        if elements > _MAX_ELEMENTS and not trial:
            raise NoInputs(f"the inputs have {elements:,} elements, too many to generate")
        # A model without dynamic sizes gets other values the second time.
        if trial < 2 or (shapes not in seen and elements <= _MAX_DYNAMIC_ELEMENTS):
            seen.append(shapes)
            yield _draws(params, shapes, trial)


def _tensor_type(param: Value) -> TensorType:
    type_ = param.type
    while isinstance(type_, SequenceType | OptionalType):
        type_ = type_.element
    if not isinstance(type_, TensorType) or not type_.dtype.numpy_name:
        raise NoInputs(f"no values can be generated for the type of input '{param.name}'")
    return type_


def _shapes(params: list[Value], sizes: _Sizes) -> list[tuple[int, ...]]:
    declared = [
        (unknown(), unknown()) if (shape := _tensor_type(param).shape) is None else shape for param in params
    ]
    chosen: dict[Dim, int] = {}
    steps = itertools.count(0, sizes.step)
    for shape in sorted(declared, key=len, reverse=True):
        for axis, dim in enumerate(shape):
            if isinstance(dim, int) or dim in chosen:
                continue
            size = sizes.last if axis == len(shape) - 1 else sizes.middle
            is_named = dim == named(str(dim))
            chosen[dim] = (
                sizes.first if axis == 0 and len(shape) > 1 else size + (next(steps) if is_named else 0)
            )
    return [tuple(dim if isinstance(dim, int) else chosen[dim] for dim in shape) for shape in declared]


def _draws(params: list[Value], shapes: list[tuple[int, ...]], trial: int) -> Iterator[Feeds]:
    for tameness in range(_TAMEST + 1):
        random = np.random.default_rng(trial)
        yield {
            str(param.name): _wrapped(
                param.type, _values(_tensor_type(param).dtype, shape, random, trial, tameness)
            )
            for param, shape in zip(params, shapes, strict=True)
        }


def _wrapped(type_: Type | None, array: Array) -> Any:
    if isinstance(type_, OptionalType):
        return _wrapped(type_.element, array)
    return [_wrapped(type_.element, array)] * 2 if isinstance(type_, SequenceType) else array


def _values(
    dtype: DType, shape: tuple[int, ...], random: np.random.Generator, trial: int, tameness: int
) -> Array:
    """Integers go from 0..7 over 0..1 and all 1 to all 0; floats turn small, then positive."""
    count = math.prod(shape)
    alternating = (np.arange(min(count, _FEW)) + trial) % 2 == 0
    data: Array
    if dtype == DType.STRING:
        data = random.choice(["a", "b", "c d"], count)
    elif dtype == DType.BOOL:
        data = alternating if count <= _FEW else random.random(count) < 0.5
    elif dtype in INTEGERS:
        least = int(count <= _FEW)
        low, high = ((least, 7), (least, 1), (least, 1), (1, 1), (0, 0))[tameness]
        data = random.integers(low, high, count, endpoint=True)
    elif tameness > 2:
        data = random.uniform(0.25, 1, count)
    elif count <= _FEW:
        data = random.uniform(0.5, 1.5, count) * np.where(alternating, 1, -1)
    else:
        data = random.standard_normal(count, np.float32) * (0.1 if tameness == 2 else 1)
    return data.astype(dtype.numpy).reshape(shape)
