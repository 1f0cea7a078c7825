"""The types of values."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import attrs

from .dims import Dim
from .dtypes import DType

Shape: TypeAlias = "tuple[Dim, ...]"


@attrs.frozen
class TensorType:
    """A dense tensor. A shape of None is an unknown rank."""

    dtype: DType
    shape: Shape | None = None


@attrs.frozen
class SparseTensorType:
    """A sparse tensor, with the shape of its dense form."""

    dtype: DType
    shape: Shape | None = None


@attrs.frozen
class SequenceType:
    """Any number of elements."""

    element: Type | None


@attrs.frozen
class OptionalType:
    """One element or none."""

    element: Type | None


@attrs.frozen
class MapType:
    """Elements by integer or string key."""

    key: DType
    element: Type | None


@attrs.frozen
class OpaqueType:
    """A type that only a runtime knows."""

    domain: str
    name: str


Type: TypeAlias = TensorType | SparseTensorType | SequenceType | OptionalType | MapType | OpaqueType


def static(shape: Shape | None) -> tuple[int, ...] | None:
    """The dimensions, if all of them are ints."""
    if shape is None:
        return None
    for dim in shape:
        if not isinstance(dim, int):
            return None
    return shape  # type: ignore[return-value]  # `cast` would be a call


def map_shapes(type_: Type | None, change: Callable[[Shape], Shape | None]) -> Type | None:
    """The type with every shape in it changed."""
    if isinstance(type_, TensorType | SparseTensorType):
        return type_ if type_.shape is None else type(type_)(type_.dtype, change(type_.shape))
    if isinstance(type_, SequenceType | OptionalType | MapType):
        return attrs.evolve(type_, element=map_shapes(type_.element, change))
    return type_


@attrs.frozen
class Declaration:
    """What a file says about a value. `encoded` is its TypeProto, `extra` the unmodelled rest."""

    type: Type | None
    encoded: bytes | None = None
    extra: bytes = b""
