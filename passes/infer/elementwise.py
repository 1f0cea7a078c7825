"""Elementwise ops and reductions, with arithmetic on the elements of short integer tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ir.dims.expressions import (
    Dim,
    at_least,
    differ,
    exact_quotient,
    floordiv,
    maximum,
    minimum,
    symbols,
    unknown,
)
from ...ir.graph.attributes import REDUCTIONS
from ...ir.graph.op import Op
from ...ir.graph.value import TRACKED_TYPES, Value
from ...ir.ops.base.axes import reduced_axes, stated_axis
from ...ir.ops.base.constants import number
from ...ir.ops.base.facts import (
    Facts,
    Inferred,
    ShapeError,
    any_number,
    argument,
    as_array,
    axis_of,
    broadcast_shapes,
    check_axes,
    element_count,
    elements,
    fitted,
    infers,
    like,
    sized,
    unknowns,
)
from ...ir.ops.base.float_sizes import truncated
from ...ir.ops.base.history import NUMPY_BROADCASTING
from ...ir.ops.base.positive import is_filled
from ...ir.ops.kinds import ARG_REDUCTIONS, BROADCASTING, COMPARISONS, UNARY
from ...ir.types.dtypes import FLOATS, INTEGERS, DType
from ...ir.types.value_types import Shape, TensorType


def _decide(true: bool, false: bool) -> int | None:
    return int(true) if true or false else None


def _at_least(a: Dim, b: Dim) -> int | None:
    return _decide(at_least(a, b), at_least(b - 1, a))


def _sign(dim: Dim) -> int:
    """1 if the number is provably not negative, -1 if it is not positive, and otherwise 0."""
    if at_least(dim, 0):
        return 1
    return -1 if at_least(-dim, 0) else 0


def _divide(a: Dim, b: Dim) -> Dim | None:
    """Integer Div truncates toward zero, which is the floor only for operands of one sign."""
    if b == 0:
        return None
    if (quotient := exact_quotient(a, b)) is not None:
        return quotient
    signs = _sign(a), _sign(b)
    if not signs[0] and isinstance(b, int) and b > 0 and all(symbol.is_size for symbol in symbols(a)):
        return floordiv(maximum(a, 0), b) - floordiv(maximum(-a, 0), b)
    return floordiv(a * signs[0], b * signs[1]) * (signs[0] * signs[1]) if all(signs) else None


def _remainder(a: Dim, b: Dim) -> Dim | None:
    """Both of Mod's modes agree where no operand is negative."""
    return a - floordiv(a, b) * b if b != 0 and at_least(a, 0) and at_least(b, 0) else None


def _choose(condition: Dim, a: Dim, b: Dim) -> Dim | None:
    if condition == 1 or a == b:
        return a
    return b if condition == 0 else None


def _logical(absorbing: int) -> Callable[[Dim, Dim], Dim | None]:
    def combine(a: Dim, b: Dim) -> Dim | None:
        if absorbing in (a, b):
            return absorbing
        if isinstance(a, int):
            return b
        return a if isinstance(b, int) else None

    return combine


# None stands for a result that is not known.
_ON_ELEMENTS: dict[str, Callable[..., Dim | None]] = {
    "Abs": lambda a: maximum(a, -a),
    "Add": operator.add,
    "And": _logical(0),
    "Div": _divide,
    "Equal": lambda a, b: _decide(a == b, differ(a, b)),
    "Greater": lambda a, b: _at_least(a - 1, b),
    "GreaterOrEqual": _at_least,
    "Less": lambda a, b: _at_least(b - 1, a),
    "LessOrEqual": lambda a, b: _at_least(b, a),
    "Max": lambda *items: functools.reduce(maximum, items),
    "Min": lambda *items: functools.reduce(minimum, items),
    "Mod": _remainder,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": lambda a: 1 - a,
    "Or": _logical(1),
    "Relu": lambda a: maximum(a, 0),
    "Sub": operator.sub,
    "Where": _choose,
}


def _compute(
    function: Callable[..., Dim | None] | None, operands: Sequence[Value], type_: TensorType
) -> Facts:
    if function is None or type_.dtype not in TRACKED_TYPES or (count := element_count(type_.shape)) is None:
        return Facts(type_)
    columns: list[Sequence[Dim]] = []
    for operand in operands:
        if (items := elements(operand)) is None:
            return Facts(type_)
        if len(items) not in (1, count):
            shape: Any = type_.shape
            items = tuple(np.broadcast_to(as_array(operand, items), shape).flat)
        columns.append(items if len(items) == count else items * count)
    found = map(function, *columns)
    return Facts(
        type_, tuple(any_number(type_.dtype) if d is None else fitted(d, type_.dtype) for d in found)
    )


@infers(*UNARY - {"Cast", "Identity"})
def _unary(op: Op) -> Inferred:
    (x,) = op.operands
    if op.kind in ("IsInf", "IsNaN"):
        return TensorType(DType.BOOL, x.shape)
    type_ = x.type if type(x.type) is TensorType else like(x, None)
    return _compute(_ON_ELEMENTS.get(op.kind), [x], type_) if type_.dtype in TRACKED_TYPES else type_


@infers("Identity")
def _identity(op: Op) -> Inferred:
    (x,) = op.operands
    # The Identity that an output needs must not make an empty operand constant in a second run.
    return Facts(x.type, x.elements() if 0 in (x.shape or ()) else elements(x), x.fill)


@infers(*BROADCASTING)
def _broadcasting(op: Op) -> Inferred:
    operands = op.operands
    if op.kind in COMPARISONS:
        dtype = DType.BOOL
    elif op.kind == "Pow":
        dtype = operands[0].dtype
    else:
        dtype = operands[-1].dtype or operands[op.kind == "Where"].dtype
    if op.kind in ("Div", "Mod") and dtype in INTEGERS and 0 in (operands[1].elements() or ()):
        raise ShapeError("it divides an integer by zero", is_certain=is_filled(operands[0]))
    if op.version < NUMPY_BROADCASTING:
        return TensorType(dtype, operands[0].shape)
    type_ = TensorType(dtype, broadcast_shapes([operand.shape for operand in operands]))
    return _compute(_ON_ELEMENTS.get(op.kind), operands, type_)


@infers("Cast", "CastLike")
def _cast(op: Op) -> Inferred:
    x, to = op.operands[0], op.attr("to")
    if op.kind == "CastLike":
        to = op.operands[1].dtype
    dtype = DType[to] if isinstance(to, str) else DType(int(to))
    whole = number(x) if x.tensor and x.tensor.size == 1 and x.dtype in FLOATS and dtype in INTEGERS else None
    if isinstance(whole, float) and whole.is_integer():
        return Facts(TensorType(dtype, x.shape), (fitted(int(whole), dtype),))
    if x.dtype in FLOATS and dtype in (DType.INT32, DType.INT64) and (scaled := truncated(op)):
        return Facts(TensorType(dtype, x.shape), tuple(fitted(size, dtype) for size in scaled))
    if dtype == DType.BOOL and x.dtype != DType.BOOL:
        return _compute(lambda a: _decide(differ(a, 0), a == 0), [x], TensorType(dtype, x.shape))
    return _compute(lambda a: a, [x], TensorType(dtype, x.shape))


_FOLDS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "ReduceMax": maximum,
    "ReduceMin": minimum,
    "ReduceProd": operator.mul,
    "ReduceSum": operator.add,
}


def _reduced(shape: Shape, axes: Sequence[int], keep: bool) -> Shape:
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape) if keep or axis not in axes)


@infers(*REDUCTIONS)
def _reduce(op: Op) -> Inferred:
    x, keep, axes = op.operands[0], op.attr("keepdims", 1), reduced_axes(op)
    if x.shape is None or axes is None:
        check_axes(op.ints("axes"), x.rank)
        return like(x, unknowns(x.rank) if keep else None)
    shape = _reduced(x.shape, axes, keep)
    if op.kind in _FOLDS and len(axes) == x.rank and (items := x.elements()):
        return Facts(like(x, shape), (fitted(functools.reduce(_FOLDS[op.kind], items), x.dtype),))
    return like(x, shape)


@infers(*ARG_REDUCTIONS)
def _arg_reduce(op: Op) -> Inferred:
    shape = op.operands[0].shape
    if shape is not None:
        shape = _reduced(shape, [axis_of(stated_axis(op), len(shape))], op.attr("keepdims", 1))
    return TensorType(DType.INT64, shape)


@infers("TopK")
def _top_k(op: Op) -> Inferred:
    x, count = op.operands[0], argument(op, "k")
    shape = x.shape
    if shape is not None:
        axis = axis_of(stated_axis(op), len(shape))
        if count and at_least(count[0] - 1, shape[axis]):
            raise ShapeError(f"k is {count[0]}, but the axis has only {shape[axis]} elements")
        shape = (*shape[:axis], sized(count[0]) if count else unknown(), *shape[axis + 1 :])
    return [like(x, shape), TensorType(DType.INT64, shape)]
