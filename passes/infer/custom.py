"""Calling a user's shape function, and checking what it returns."""

from __future__ import annotations

import numbers
import reprlib

from ...ir.dims.expressions import INT64_MAX, Dim, Expr, unknown
from ...ir.errors import RuleError, printable
from ...ir.graph.op import Op
from ...ir.types.dtypes import DType
from ...ir.types.value_types import OptionalType, SequenceType, SparseTensorType, TensorType, Type
from ..rule import ShapeFunction


def custom_types(given: ShapeFunction, op: Op) -> list[Type | None] | None:
    """The type of each result, or None if the function declines."""

    def error(fault: str, remedy: str) -> RuleError:
        return RuleError(printable(f"shape function {given.name} on {op.label} {fault}; {remedy}"))

    try:
        returned = given.function(op)
    except Exception as failure:
        fault = f"raised {type(failure).__name__}: {' '.join(str(failure).split())}"
        raise error(fault, "return None if the type is unknown") from failure
    if returned is None:
        return None
    types = list(returned) if isinstance(returned, list | tuple) else [returned]
    try:
        checked = [_checked(each) for each in types]
    except ValueError as failure:
        raise error(f"returned {failure}", "return a type such as TensorType(x.dtype, x.shape)") from None
    if len(checked) != len(op.results):
        raise error(
            f"returned {len(checked)} type(s) for {len(op.results)} result(s)",
            "return one type for each result",
        )
    return checked


def _checked(type_: object) -> Type | None:
    if isinstance(type_, TensorType | SparseTensorType):
        if not isinstance(type_.dtype, DType):
            raise ValueError(f"the element type {reprlib.repr(type_.dtype)}, which is not a DType")
        if not isinstance(type_.shape, list | tuple | None):
            raise ValueError(f"the shape {reprlib.repr(type_.shape)}, which is not a tuple")
        return type(type_)(type_.dtype, None if type_.shape is None else tuple(map(_size, type_.shape)))
    if isinstance(type_, SequenceType | OptionalType):
        return type(type_)(_checked(type_.element))
    if type_ is None or isinstance(type_, Type):
        return type_
    raise ValueError(f"{reprlib.repr(type_)}, which is not a type")


def _size(dim: object) -> Dim:
    if dim is None:
        return unknown()
    if isinstance(dim, Expr):
        return dim
    if isinstance(dim, numbers.Integral) and 0 <= int(dim) <= INT64_MAX:
        return int(dim)
    raise ValueError(f"the dimension {reprlib.repr(dim)}, which is not a valid dimension")
