"""Fixing named dimensions to numbers, and inputs to constant values."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import attrs
import numpy as np

from ...ir.dims.expressions import MAX_SIZE, names_a_size, symbol_name
from ...ir.dims.formulas import LONGEST_FORMULA, formula
from ...ir.errors import OptionError, warn
from ...ir.graph.coercion import tensor_of
from ...ir.graph.region import Region, required_inputs
from ...ir.graph.value import Value, stated_shape
from ...ir.tensors.tensor import Tensor
from ...ir.types.dtypes import DType
from ...ir.types.value_types import Shape, may_be_equal, static, with_rank
from ..options import Options

T = TypeVar("T")


def resolved(graph: Region, options: Options) -> Options:
    """The options with all dimension settings merged into `input_shapes`, and wildcards expanded."""
    if not isinstance(options.input_shapes or {}, Mapping):
        return options
    if not (options.input_shapes or options.dims or options.input_values):
        return options
    inputs = {str(param.name): param for param in graph.params}
    required = [str(param.name) for param in required_inputs(graph)]
    shapes = matched(options.input_shapes or {}, [*required, *options.inputs], inputs)
    shapes = _by_dims(graph, options.dims or {}) | shapes
    for name, data in (options.input_values or {}).items():
        if name in inputs and name not in shapes and static(stated_shape(inputs[name])) is None:
            shapes[name] = _tensor(inputs[name], data).shape
    return attrs.evolve(options, input_shapes=shapes)


def matched(given: Mapping[str, T], names: Iterable[str], literal: Iterable[str] = ()) -> dict[str, T]:
    """What is given for each name. A key with `*` or `?` stands for those without a key of their own."""
    names = list(names)
    known, found = {*names, *literal}, dict[str, T]()
    for key, item in given.items():
        if key in known or not isinstance(key, str) or not {"*", "?"} & set(key):
            found[key] = item
            continue
        matches = [name for name in names if fnmatch.fnmatchcase(name, key.replace("[", "[[]"))]
        if not matches:
            raise OptionError(f"'{key}' matches none of {', '.join(names)}; correct the pattern")
        found.update((name, item) for name in matches if name not in given)
    return found


def _by_dims(graph: Region, dims: Mapping[str, int | str]) -> dict[str, Any]:
    """The new shapes of the inputs that have one of the names, or a formula over them."""
    shapes = {param: stated_shape(param) or () for param in graph.params}
    names = sorted({name for shape in shapes.values() for dim in shape if (name := symbol_name(dim))})
    sizes: dict[str, int | str] = {}
    for name, size in dims.items():
        if not any(_whole_word(name).search(known) for known in names):
            remedy = f"give one of {', '.join(names)}" if names else "use --input-shapes or --batch"
            raise OptionError(f"no input has a dimension named '{name}'; {remedy}")
        size = int(size) if isinstance(size, np.integer) or str(size).isdecimal() else size
        if not (names_a_size(size) if isinstance(size, str) else type(size) is int and 0 <= size <= MAX_SIZE):
            raise OptionError(f"dimension '{name}' cannot be {size!r}; give a whole number or another name")
        sizes[name] = size
    new = {
        param: [dim if isinstance(dim, int) else _followed(symbol_name(dim), sizes) for dim in shape]
        for param, shape in shapes.items()
    }
    for param, shape in shapes.items():
        for axis, name in enumerate(map(symbol_name, shape)):
            is_followed = name and name not in sizes and new[param][axis] != name
            if is_followed and _is_label(param, axis, shapes, new):
                warn(
                    f"dimension '{name}' may not be the formula that its name suggests, so it is left "
                    "unchanged; set it with --dims"
                )
                new[param][axis] = name
    old = {
        param: [dim if isinstance(dim, int) else symbol_name(dim) for dim in shape]
        for param, shape in shapes.items()
    }
    return {str(param.name): shape for param, shape in new.items() if shape != old[param]}


def _is_label(param: Value, axis: int, old: Mapping[Value, Shape], new: Mapping[Value, list[Any]]) -> bool:
    """Exporters write `past + 1` on a mask whatever the number of tokens, which an input of its form has."""
    name = symbol_name(old[param][axis]) or ""
    past = re.fullmatch(r"(.*?)\s*\+\s*1", name)
    return past is not None and any(
        len(shape) == len(old[param])
        and symbol_name(shape[axis]) not in (None, name, past[1])
        and new[other][axis] != 1
        for other, shape in old.items()
    )


def _whole_word(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w.]){re.escape(str(name))}(?![\w.])")


def _followed(name: str | None, sizes: Mapping[str, int | str]) -> int | str | None:
    """The value of a dimension with this name: a number, or its formula with known values substituted."""
    if name is None or name in sizes:
        return None if name is None else sizes[name]
    if not sizes or len(name) > LONGEST_FORMULA or not re.search(r"[-+*/]", name):
        return name
    words = "|".join(_whole_word(word).pattern for word in sorted(sizes, key=len, reverse=True))
    text = re.sub(words, lambda found: str(sizes[found[0]]), name)
    if not isinstance(number := formula(text), int):
        return text if names_a_size(text) else name
    if number < 0:
        raise OptionError(f"`dims` makes the dimension '{name}' {number}; give larger sizes")
    return number


def fix_inputs(graph: Region, values: Mapping[str, Any]) -> None:
    """Turn inputs into constants."""
    inputs = {param.name: param for param in graph.params}
    if unknown := [name for name in values if name not in inputs]:
        names = ", ".join(f"'{known}'" for known in inputs)
        raise OptionError(f"the model has no input '{unknown[0]}' to give a value; its inputs are {names}")
    tensors = {inputs[name]: _tensor(inputs[name], data) for name, data in values.items()}
    graph.raw_set_params([param for param in graph.params if param not in tensors])
    for param, tensor in tensors.items():
        graph.add_initializer(param, tensor)
        param.make_constant(tensor)
        param.declared = None


def _tensor(param: Value, data: object) -> Tensor:
    """One number fills a static shape, and a flat list takes on any shape that has as many elements."""
    dtype, shape = param.dtype, stated_shape(param)
    if not dtype.numpy_name and dtype != DType.STRING:
        raise OptionError(
            f"input '{param.name}' is not a tensor of a plain type, so it cannot be given a value"
        )
    try:
        array = tensor_of(np.asarray(data), dtype).array()
    except (OptionError, ValueError):
        raise OptionError(
            f"input '{param.name}' takes {dtype.name.lower()}, not {data!r:.60}; give such values"
        ) from None
    if shape is None:
        return Tensor.of(array, dtype)
    if (sizes := static(shape)) is not None and array.ndim < max(len(shape), 2):
        if array.size == np.prod(sizes):
            array = array.reshape(sizes)
        elif array.size == 1:
            array = np.full(sizes, array.reshape(()), array.dtype)
    is_number = array.ndim == 0
    array = array.reshape(with_rank(array.shape, len(shape)))
    if not may_be_equal(shape, array.shape):
        if is_number:
            raise OptionError(
                f"one number cannot fill input '{param.name}', whose shape {list(shape)} is dynamic; "
                "fix it with --dims or --input-shapes"
            )
        raise OptionError(
            f"input '{param.name}' has shape {list(shape)}, not {list(array.shape)}; give a value of "
            "that shape"
        )
    return Tensor.of(array, dtype)
