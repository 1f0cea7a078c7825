"""Converting Python values to the attributes and operands that an operator needs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import OptionError
from ..tensors.tensor import SparseTensor, Tensor
from ..types.dtypes import FLOATS, INTEGERS, DType
from ..types.value_types import Type
from .attributes import ELEMENT_KINDS, Attribute, Kind
from .doubts import element_type
from .region import Region
from .schemas import Schema
from .value import Value

_LIST_KINDS = {element: kind for kind, element in ELEMENT_KINDS.items()}


def make_attribute(value: Any) -> Attribute:
    """The attribute that holds a Python value. An empty list is a list of ints."""
    match value:
        case Attribute():
            return value
        case int() | np.integer() | np.bool_():
            return Attribute(Kind.INT, int(value))
        case float() | np.floating():
            return Attribute(Kind.FLOAT, float(np.float32(value)))
        case str():
            return Attribute(Kind.STRING, value)
        case bytes():
            return Attribute(Kind.STRING, value.decode(errors="surrogateescape"))
        case np.ndarray():
            return Attribute(Kind.TENSOR, Tensor.of(value))
        case Tensor():
            return Attribute(Kind.TENSOR, value)
        case SparseTensor():
            return Attribute(Kind.SPARSE_TENSOR, value)
        case Region():
            return Attribute(Kind.GRAPH, value)
        case list() | tuple() | range():
            items = [make_attribute(item) for item in value]
            kinds = {item.kind for item in items} or {Kind.INT}
            if kinds == {Kind.INT, Kind.FLOAT}:
                return make_attribute([float(item) for item in value])
            if len(kinds) == 1 and (kind := _LIST_KINDS.get(kinds.pop())):
                return Attribute(kind, tuple(item.value for item in items))
    if isinstance(value, Type):
        return Attribute(Kind.TYPE_PROTO, value)
    raise OptionError(f"{value!r} cannot be an attribute; give a number, text, array, region or list")


def make_attributes(values: Mapping[str, Any]) -> dict[str, Attribute]:
    """An attribute for each value that is not None."""
    return {name: make_attribute(value) for name, value in values.items() if value is not None}


def attribute_for(wanted: Kind | None, name: str, value: Any) -> Attribute:
    """The attribute of the wanted kind, if the value can be one. Otherwise, of its own."""
    if isinstance(value, Value):
        raise OptionError(f"'{name}' cannot be a computed value here; give a constant, or pass an operand")
    if not wanted or isinstance(value, Attribute):
        return make_attribute(value)
    if wanted == Kind.TENSOR and not isinstance(value, Tensor):
        return make_attribute(tensor_of(value, DType.UNDEFINED))
    made = make_attribute(value.tolist() if isinstance(value, np.ndarray) else value)
    is_list, element = wanted in ELEMENT_KINDS, ELEMENT_KINDS.get(wanted, wanted)
    given, items = ELEMENT_KINDS.get(made.kind, made.kind), made.items
    if made.kind in ELEMENT_KINDS and not is_list:
        return made
    if (given, element) == (Kind.INT, Kind.FLOAT):
        items = tuple(float(np.float32(item)) for item in items)
    elif (given, element) == (Kind.FLOAT, Kind.INT) and all(item.is_integer() for item in items):
        items = tuple(map(int, items))
    elif given != element and items:
        return made
    return Attribute(wanted, items if is_list else items[0])


def tensor_of(data: Any, dtype: DType) -> Tensor:
    """Without a `dtype`, NumPy's data keeps its own and Python's floats become FLOAT."""
    if isinstance(data, Tensor):
        return data
    try:
        given = np.asarray(data)
        if not dtype:
            is_python = given.dtype == np.float64 and not isinstance(data, np.ndarray | np.generic)
            return Tensor.of(given, DType.FLOAT if is_python else None)
        with np.errstate(all="ignore"):
            array = given.astype(dtype.numpy)
        if (given.dtype.kind in "OUS") != (dtype == DType.STRING):
            raise TypeError
        if dtype in INTEGERS or dtype == DType.BOOL:
            fits = np.array_equal(array, given)
        else:
            fits = dtype not in FLOATS or np.array_equal(np.isfinite(array), np.isfinite(given))
        if fits:
            return Tensor.of(array)
    except (TypeError, ValueError, OverflowError):
        raise OptionError(f"{data!r:.60} is not a tensor; give a Value, a number or an array") from None
    raise OptionError(f"{data!r:.60} does not fit {dtype.short}; give another number, or add a Cast")


def operand_type(schema: Schema | None, operands: Sequence[Any], index: int) -> DType | Value:
    """The element type for the Python value at a position, or the operand whose unknown type it must have."""
    formal = schema.operands.formal(index) if schema else None
    if schema is None or formal is None or formal.mark == "+":
        return DType.UNDEFINED
    if only := schema.only_type(formal.variable):
        return only
    partners = schema.sharing(formal.variable, operands)
    if values := [partner for partner in partners if isinstance(partner, Value)]:
        return next(filter(None, map(element_type, values)), values[0])
    # Nothing binds the type, so the data decides as far as the operator allows.
    partners.sort(key=lambda partner: not isinstance(partner, np.ndarray | np.generic | Tensor))
    own = [tensor_of(partner, DType.UNDEFINED).dtype for partner in partners]
    if not isinstance(partners[0], np.ndarray | np.generic | Tensor) and DType.FLOAT in own:
        own.insert(0, DType.FLOAT)
    return next(
        (dtype for dtype in (*own, DType.FLOAT, DType.INT64) if schema.allows(formal.variable, dtype)), own[0]
    )
