"""Inference for If, Loop and Scan: branch types are joined, and loop state is iterated to a fixed point."""

from __future__ import annotations

from typing import Protocol

from ...ir.dims.expressions import MAX_SIZE, Dim, at_least, number_between, symbols, unknown
from ...ir.graph.control import Iteration, Rows, is_branch, is_entered, scan_length, taken_branch, trip_count
from ...ir.graph.op import Op
from ...ir.graph.region import Region
from ...ir.graph.value import Value, declared_type
from ...ir.ops.base.facts import Facts, Inferred, axis_of, elements, infers, like
from ...ir.ops.base.lattice import join
from ...ir.types.dtypes import DType
from ...ir.types.value_types import OptionalType, SequenceType, TensorType, Type, map_shapes, shapeless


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
    types = [_as_declared(initial.type, param) for initial, param, _, _ in states]
    widened: set[Dim] = set()
    inference.loop_depth += 1
    for tries_left in reversed(range(_MAX_TRIES if inference.loop_depth <= _MAX_LOOP_DEPTH else 1)):
        types = types if tries_left else [shapeless(type_) for type_ in types]
        for (_, param, _, _), type_ in zip(states, types, strict=True):
            inference.assign(param, Facts(type_))
        inference.region(body)
        before, types = types, [_widen(state.param.type, state.following.type, widened) for state in states]
        if types == before:
            break
    inference.loop_depth -= 1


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
    axis = rows.axis % len(shape)
    return like(rows.whole, shape[:axis] + shape[axis + 1 :])


def _widen(current: Type | None, following: Type | None, widened: set[Dim]) -> Type | None:
    """The type that also covers the next iteration. The dimensions in `widened` cover anything."""
    if isinstance(current, SequenceType | OptionalType):
        inner = following.element if isinstance(following, type(current)) else None
        return type(current)(_widen(current.element, inner, widened))
    if not isinstance(current, TensorType) or current.shape is None:
        return current
    if (
        not isinstance(following, TensorType)
        or following.shape is None
        or len(following.shape) != len(current.shape)
    ):
        return shapeless(current)
    pairs = zip(current.shape, following.shape, strict=True)
    shape = tuple(a if a == b or a in widened else unknown() for a, b in pairs)
    widened.update(new for new, old in zip(shape, current.shape, strict=True) if new is not old)
    return TensorType(current.dtype, shape)


def _outside(type_: Type | None, op: Op) -> Type | None:
    """Without the unknowns of the body, which stand for a different number in each iteration."""

    def is_outer(origin: tuple[object, int] | None) -> bool:
        value = origin[0] if origin else None
        return (
            isinstance(value, Value) and value.region is not None and op.ancestor_in(value.region) is not None
        )

    def keep(dim: Dim) -> Dim:
        return dim if all(is_outer(symbol.origin) for symbol in symbols(dim)) else unknown()

    return map_shapes(type_, lambda shape: tuple(map(keep, shape)))


def _scan_length(scan: Iteration) -> Dim:
    whole, _, axis = scan.scanned[0]
    return whole.shape[axis_of(axis, len(whole.shape))] if whole.shape else unknown()


def runs_once(op: Op) -> bool:
    """Whether the body of a well-formed Loop or Scan provably runs at least once."""
    if op.kind == "Scan":
        length = scan_length(op) if Iteration.of(op) else None
        return length is not None and at_least(length, 1)
    return is_entered(op)


@infers("Loop", "Scan")
def _loop(op: Op) -> Inferred:
    loop = Iteration.of(op)
    if loop is None:
        return None
    is_loop = op.kind == "Loop"
    found = [_outside(_final_type(state.param, state.following), op) for state in loop.states]
    if is_loop:
        elements(op.operands[0])  # an unknown count gets a symbol
    trips = trip_count(op) if is_loop else _scan_length(loop)
    trips = unknown() if trips is None else trips
    for _, output, axis in loop.stacked:
        row = _outside(output.type, op)
        # The shape of a scan output without rows is up to the runtime.
        if isinstance(row, TensorType) and row.shape is not None and (not is_loop or runs_once(op)):
            axis = axis_of(axis, len(row.shape) + 1)
            found.append(TensorType(row.dtype, (*row.shape[:axis], trips, *row.shape[axis:])))
        else:
            found.append(like(output, None))
    return found


def _final_type(param: Value, following: Value) -> Type | None:
    plain_again = isinstance(param.type, OptionalType) and not isinstance(following.type, OptionalType)
    return shapeless(following.type) if plain_again else param.type


@infers("If")
def _if(op: Op) -> Inferred:
    if not is_branch(op):
        return None
    taken = taken_branch(op)
    first, second = (taken, taken) if taken else op.regions
    return [
        Facts(
            join(a.type, b.type), a.elements() if a.elements() == b.elements() and a.type == b.type else None
        )
        for a, b in zip(first.outputs, second.outputs, strict=True)
    ]
