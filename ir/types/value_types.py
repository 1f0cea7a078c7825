"""The types of values."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import attrs

from ..dims.expressions import Dim, unknown
from .dtypes import DType

Shape: TypeAlias = "tuple[Dim, ...]"
D = TypeVar("D", bound=Dim)
# No array of NumPy has more axes.
MAX_RANK = 64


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


def may_be_equal(one: Shape, other: Shape) -> bool:
    """Whether two shapes have one rank, and no axis on which they have different numbers."""
    pairs = zip(one, other, strict=False)
    return len(one) == len(other) and all(
        a == b for a, b in pairs if isinstance(a, int) and isinstance(b, int)
    )


def with_rank(shape: tuple[D, ...], rank: int) -> tuple[D | int, ...]:
    """The shape with the leading 1s that broadcasting to this rank gives it."""
    return (1,) * (rank - len(shape)) + shape


def with_axis(shape: tuple[D, ...], axis: int, *dims: D) -> tuple[D, ...]:
    """The shape with any number of dimensions in the place of one axis."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])


def map_shapes(type_: Type | None, change: Callable[[Shape], Shape | None]) -> Type | None:
    """The type with every shape in it changed."""
    if isinstance(type_, TensorType | SparseTensorType):
        return type_ if type_.shape is None else type(type_)(type_.dtype, change(type_.shape))
    if isinstance(type_, SequenceType | OptionalType | MapType):
        return attrs.evolve(type_, element=map_shapes(type_.element, change))
    return type_


def shapeless(type_: Type | None) -> Type | None:
    return map_shapes(type_, lambda _: None)


def rank_only(type_: Type | None) -> Type | None:
    """The type with a new unknown for every dimension."""
    return map_shapes(type_, lambda shape: tuple(unknown() for _ in shape))


def static_only(type_: Type | None) -> Type | None:
    """The type with a new unknown for every symbolic dimension."""
    return map_shapes(type_, lambda shape: tuple(dim if isinstance(dim, int) else unknown() for dim in shape))


def innermost(type_: Type | None) -> Type | None:
    """The type inside any sequences and optionals."""
    while isinstance(type_, SequenceType | OptionalType):
        type_ = type_.element
    return type_


@attrs.frozen
class Declaration:
    """What a file says about a value. `encoded` is its TypeProto, `extra` the unmodelled rest."""

    type: Type | None
    encoded: bytes | None = None
    extra: bytes = b""
    # Whether a runtime needs it, so that it is written as it is, whatever was inferred.
    is_binding: bool = False


def retyped(declared: Declaration | None, type_: Type | None) -> Declaration:
    """A declaration of this type that keeps the other fields of the old one."""
    return Declaration(type_, None, declared.extra if declared else b"")


def declared_shape(declared: Declaration | None) -> Shape | None:
    """The shape, if the declaration is that of a tensor and has one."""
    return declared.type.shape if declared is not None and isinstance(declared.type, TensorType) else None
