"""Combining two types: the meet, where both hold, and the join, where either does."""

from __future__ import annotations

import attrs

from ...dims.expressions import Expr, Symbol, differ, unknown
from ...graph.value import Value
from ...types.dtypes import DType
from ...types.value_types import MapType, OptionalType, SequenceType, TensorType, Type, shapeless
from .facts import simpler

_CONTAINERS = (SequenceType, OptionalType, MapType)


def sharpest(old: Type | None, new: Type | None) -> Type | None:
    """The combined information of two types of the same value."""
    if isinstance(old, TensorType) and isinstance(new, TensorType):
        shape = new.shape if old.shape is None else old.shape
        if old.shape is not None and new.shape is not None and len(old.shape) == len(new.shape):
            shape = tuple(map(simpler, old.shape, new.shape))
        return TensorType(old.dtype or new.dtype, shape)
    if isinstance(old, _CONTAINERS) and isinstance(new, _CONTAINERS):
        return attrs.evolve(old, element=sharpest(old.element, new.element))
    return old or new


def join(a: Type | None, b: Type | None) -> Type | None:
    """What is true of a value that has one type or the other."""
    if a is b:
        return a
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
            return TensorType(a.dtype or b.dtype)
        dims = (x if x == y else unknown() for x, y in zip(a.shape, b.shape, strict=True))
        return TensorType(a.dtype or b.dtype, tuple(dims))
    if isinstance(a, _CONTAINERS) and type(a) is type(b) and isinstance(b, _CONTAINERS):
        return attrs.evolve(a, element=join(a.element, b.element))
    if a is None or b is None:
        return shapeless(a or b)
    return a if a == b else None


def contradicts(declared: Type | None, inferred: Type | None) -> bool:
    """Whether a declaration has another rank, or fixes a dimension that differs or depends on an input."""
    if isinstance(declared, _CONTAINERS) and isinstance(inferred, _CONTAINERS):
        return contradicts(declared.element, inferred.element)
    if not isinstance(declared, TensorType) or not isinstance(inferred, TensorType):
        return False
    if declared.shape is None or inferred.shape is None or declared.shape == inferred.shape:
        return False
    return len(declared.shape) != len(inferred.shape) or any(
        isinstance(said, int) and said != found and (isinstance(found, int) or _is_input_size(found))
        for said, found in zip(declared.shape, inferred.shape, strict=True)
    )


def _is_input_size(dim: Expr) -> bool:
    symbol = dim.atom
    origin = symbol.origin[0] if isinstance(symbol, Symbol) and symbol.origin else None
    return isinstance(origin, Value) and origin.home is not None and origin.home.parent is None


def cannot_be(new: Type | None, old: Type | None) -> bool:
    """Whether two types provably differ in their kind, element type, rank or a dimension."""
    if new is None or old is None or new == old:
        return False
    if isinstance(new, _CONTAINERS) and isinstance(old, _CONTAINERS) and type(new) is type(old):
        return cannot_be(new.element, old.element)
    if not isinstance(new, TensorType) or not isinstance(old, TensorType):
        # A tensor type without an element type is all that some ops say of a result that they do not know.
        return type(new) is not type(old) and TensorType(DType.UNDEFINED) not in (new, old)
    if new.dtype and old.dtype and new.dtype != old.dtype:
        return True
    if new.shape is None or old.shape is None:
        return False
    return len(new.shape) != len(old.shape) or any(map(differ, new.shape, old.shape))
