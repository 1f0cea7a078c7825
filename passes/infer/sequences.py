"""Inference for sequences and optionals.

The elements of a sequence may differ in shape, so only the static dimensions of its element type are used.
"""

from __future__ import annotations

import functools

from ...ir.dims.expressions import unknown
from ...ir.graph.op import Op
from ...ir.graph.value import ABSENT, Value
from ...ir.ops.base.axes import stated_axis
from ...ir.ops.base.facts import Facts, Inferred, axis_of, infers, like
from ...ir.ops.base.lattice import join
from ...ir.types.dtypes import DType
from ...ir.types.value_types import OptionalType, SequenceType, TensorType, Type, static_only, with_axis


def _element(sequence: Value) -> Type | None:
    return static_only(sequence.type.element) if isinstance(sequence.type, SequenceType) else None


@infers("SequenceConstruct")
def _construct(op: Op) -> Inferred:
    return SequenceType(static_only(functools.reduce(join, [operand.type for operand in op.operands])))


@infers("SequenceEmpty")
def _empty(op: Op) -> Inferred:
    return SequenceType(TensorType(DType(op.attr("dtype", DType.FLOAT))))


@infers("SequenceInsert")
def _insert(op: Op) -> Inferred:
    return SequenceType(join(_element(op.operands[0]), op.operands[1].type))


@infers("SequenceErase")
def _erase(op: Op) -> Inferred:
    return SequenceType(_element(op.operands[0]))


@infers("SequenceAt")
def _at(op: Op) -> Inferred:
    return _element(op.operands[0])


@infers("SequenceLength")
def _length(op: Op) -> Inferred:
    return Facts(TensorType(DType.INT64, ()), (unknown(),))


@infers("SplitToSequence")
def _split(op: Op) -> Inferred:
    x = op.operands[0]
    if x.shape is None:
        return SequenceType(like(x, None))
    axis, keep = axis_of(stated_axis(op), len(x.shape)), op.attr("keepdims", 1)
    if op.operand(1) is not ABSENT and not keep and op.operand(1).rank != 1:
        return SequenceType(like(x, None))  # onnxruntime heeds keepdims here, the specification does not
    if op.operand(1) is not ABSENT:
        shape = with_axis(x.shape, axis, unknown())
    else:
        shape = with_axis(x.shape, axis, 1) if keep else with_axis(x.shape, axis)
    return SequenceType(static_only(like(x, shape)))


@infers("ConcatFromSequence")
def _concat(op: Op) -> Inferred:
    element = _element(op.operands[0])
    if not isinstance(element, TensorType) or element.shape is None:
        return element
    shape, new = element.shape, op.attr("new_axis", 0)
    axis = axis_of(op.attr("axis"), len(shape) + new)
    return TensorType(element.dtype, (*shape[:axis], unknown(), *shape[axis + 1 - new :]))


@infers("Optional")
def _optional(op: Op) -> Inferred:
    return OptionalType(static_only(op.attr("type")) if op.operand(0) is ABSENT else op.operands[0].type)


@infers("OptionalGetElement")
def _get(op: Op) -> Inferred:
    type_ = op.operands[0].type
    return type_.element if isinstance(type_, OptionalType) else type_


@infers("OptionalHasElement")
def _has(op: Op) -> Inferred:
    return TensorType(DType.BOOL, ())
