"""Inferring the regions of an op. The state of a loop is iterated to a fixed point."""

from __future__ import annotations

from typing import Protocol

from ...ir.dims.expressions import MAX_SIZE, Dim, number_between, unknown
from ...ir.graph.control import Iteration, Rows
from ...ir.graph.op import Op
from ...ir.graph.region import Region
from ...ir.graph.value import Value, declared_type
from ...ir.ops.base.facts import Facts, like, unknowns
from ...ir.types.dtypes import DType
from ...ir.types.value_types import OptionalType, SequenceType, TensorType, Type, shapeless, with_axis


class Engine(Protocol):
    """What inferring the regions of an op needs from the walk over ops."""

    loop_depth: int

    def assign(self, value: Value, facts: Facts) -> None: ...

    def region(self, region: Region) -> None: ...


# Each attempt infers the whole body, including nested loops. Beyond these limits, state has no shape.
_MAX_TRIES, _MAX_LOOP_DEPTH = 4, 3


def infer_regions(op: Op, inference: Engine) -> None:
    """Give the parameters of an op's regions their types, and infer the regions."""
    loop = Iteration.of(op)
    if loop is None:
        for region in op.regions:
            for param in region.params:
                inference.assign(param, Facts(shapeless(declared_type(param))))
            inference.region(region)
        return
    body, states = loop.body, loop.states
    if op.kind == "Loop":
        inference.assign(body.params[0], _counter(body.params[0]))
        inference.assign(body.params[1], Facts(TensorType(DType.BOOL)))
    for rows in loop.scanned:
        inference.assign(rows.row, Facts(_row_type(rows)))
    types = [_as_declared(state.initial.type, state.param) for state in states]
    widened: set[Dim] = set()
    inference.loop_depth += 1
    for tries_left in reversed(range(_MAX_TRIES if inference.loop_depth <= _MAX_LOOP_DEPTH else 1)):
        types = types if tries_left else [shapeless(type_) for type_ in types]
        for state, type_ in zip(states, types, strict=True):
            inference.assign(state.param, Facts(type_))
        inference.region(body)
        before, types = types, [_widen(state.param.type, state.following.type, widened) for state in states]
        if types == before:
            break
    inference.loop_depth -= 1


def unranked_rows(op: Op) -> list[Rows]:
    """What a loop stacks has no rank if the loop may not run, even if a row has one."""
    loop = Iteration.of(op)
    return (
        [rows for rows in loop.stacked if rows.whole.shape is None and rows.row.shape is not None]
        if loop
        else []
    )


def stack_rows(op: Op, inference: Engine) -> None:
    """Give those results the rank that they have if the loop runs."""
    for whole, row, _ in unranked_rows(op):
        inference.assign(whole, Facts(like(row, unknowns(len(row.shape or ()) + 1))))


def _as_declared(initial: Type | None, param: Value) -> Type | None:
    """A body may declare a parameter as optional although it receives a plain value."""
    declared = shapeless(declared_type(param))
    known = type(initial) is type(declared) or declared is None
    return initial if known and initial != TensorType(DType.UNDEFINED) else declared


def _counter(param: Value) -> Facts:
    """onnxruntime passes a scalar or a vector of one element, whichever the body declares."""
    declared = declared_type(param)
    shape = declared.shape if isinstance(declared, TensorType) and declared.shape in ((), (1,)) else None
    return Facts(TensorType(DType.INT64, shape), (number_between(0, MAX_SIZE),) if shape == () else None)


def _row_type(rows: Rows) -> Type | None:
    shape = rows.whole.shape
    if not shape or not -len(shape) <= rows.axis < len(shape):
        return shapeless(declared_type(rows.row))
    return like(rows.whole, with_axis(shape, rows.axis % len(shape)))


def _widen(current: Type | None, following: Type | None, widened: set[Dim]) -> Type | None:
    """The type that also covers the next iteration. The dimensions in `widened` cover anything."""
    if isinstance(current, SequenceType | OptionalType):
        inner = following.element if isinstance(following, type(current)) else None
        return type(current)(_widen(current.element, inner, widened))
    if not isinstance(current, TensorType) or current.shape is None:
        return current
    later = following.shape if isinstance(following, TensorType) else None
    if later is None or len(later) != len(current.shape):
        return shapeless(current)
    pairs = zip(current.shape, later, strict=True)
    shape = tuple(a if a == b or a in widened else unknown() for a, b in pairs)
    widened.update(new for new, old in zip(shape, current.shape, strict=True) if new is not old)
    return TensorType(current.dtype, shape)
