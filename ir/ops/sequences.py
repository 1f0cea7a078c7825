"""Sequences, optionals, and Identity, which passes on a value of any kind."""

from __future__ import annotations

import functools

from ..dims.expressions import unknown
from ..graph.value import ABSENT, Value
from ..types.dtypes import Array, DType
from ..types.value_types import OptionalType, SequenceType, TensorType, Type, static_only, with_axis
from .base.axis_map import AxisMap, by_equation
from .base.conversion import Earlier
from .base.elementwise import Elementwise
from .base.facts import Facts, Inferred, axis_of, elements, like
from .base.history import IDENTITY_SINCE
from .base.kernels import Deferred
from .base.lattice import join
from .base.marks import lowers_from
from .base.movement import in_shape, moves
from .base.operator import Operator, Stated, operator
from .base.refusal import require
from .base.traits import Trait


def _element(sequence: Value) -> Type | None:
    """The elements of a sequence may differ in shape, so only the static dimensions of their type hold."""
    return static_only(sequence.type.element) if isinstance(sequence.type, SequenceType) else None


@operator("SequenceConstruct SequenceEmpty SequenceInsert SequenceErase")
class NewSequence(Operator):
    def infer(self) -> Inferred:
        op = self.op
        if op.kind == "SequenceConstruct":
            return SequenceType(static_only(functools.reduce(join, [item.type for item in op.operands])))
        if op.kind == "SequenceEmpty":
            return SequenceType(TensorType(DType(op.attr("dtype", DType.FLOAT))))
        element = _element(op.operands[0])
        return SequenceType(join(element, op.operands[1].type) if op.kind == "SequenceInsert" else element)


@operator("SequenceAt")
class SequenceAt(Operator):
    def infer(self) -> Inferred:
        return _element(self.op.operands[0])


@operator("SequenceLength")
class SequenceLength(Operator):
    def infer(self) -> Inferred:
        return Facts(TensorType(DType.INT64, ()), (unknown(),))


@operator("SplitToSequence")
class SplitToSequence(Operator):
    default_axis = 0

    @property
    def keeps_axis(self) -> bool | None:
        """Whether the chunks have the axis. None where only onnxruntime heeds keepdims."""
        sizes = self.op.operand(1)
        if self.op.attr("keepdims", 1) or sizes.rank == 1:
            return True
        return False if sizes is ABSENT else None

    def infer(self) -> Inferred:
        x = self.op.operands[0]
        if x.shape is None:
            return SequenceType(like(x, None))
        axis, size = axis_of(self.axis, len(x.shape)), 1 if self.op.operand(1) is ABSENT else unknown()
        if self.keeps_axis is None:
            return SequenceType(like(x, None))
        shape = with_axis(x.shape, axis, size) if self.keeps_axis else with_axis(x.shape, axis)
        return SequenceType(static_only(like(x, shape)))


@operator("ConcatFromSequence")
class ConcatFromSequence(Operator):
    # 1 if the elements are stacked along a new axis, and 0 otherwise.
    new_axes = Stated("new_axis", 0)

    @property
    def axis(self) -> int:
        """It has no default."""
        axis: int = self.op.attr("axis")
        return axis

    def infer(self) -> Inferred:
        element = _element(self.op.operands[0])
        if not isinstance(element, TensorType) or (shape := element.shape) is None:
            return element
        axis = axis_of(self.axis, len(shape) + self.new_axes)
        return TensorType(element.dtype, (*shape[:axis], unknown(), *shape[axis + 1 - self.new_axes :]))


@operator("ReverseSequence", Trait.KEEPS_TYPE)
class ReverseSequence(Operator):
    """Its sequences are the rows of a tensor."""

    def axis_map(self) -> AxisMap | None:
        rows = "* n ..." if self.op.attr("batch_axis", 1) else "n ..."
        return by_equation(self.op, f"{rows}, n -> {rows}")


@operator("Optional")
class NewOptional(Operator):
    def infer(self) -> Inferred:
        return OptionalType(static_only(self.op.attr("type")) if self.x is ABSENT else self.x.type)


@operator("OptionalGetElement OptionalHasElement")
class OptionalQuery(Operator):
    def infer(self) -> Inferred:
        if self.op.kind == "OptionalHasElement":
            return TensorType(DType.BOOL, ())
        type_ = self.op.operands[0].type
        return type_.element if isinstance(type_, OptionalType) else type_

    @lowers_from(18)
    def only_optionals(self, form: Earlier) -> None:
        require(isinstance(self.x.type, OptionalType | None), "of a value that is not optional")


class Forwarding(Operator):
    """An operator that passes on values of any kind."""

    @lowers_from(IDENTITY_SINCE[OptionalType], only="Identity If Loop")
    def no_optionals(self, form: Earlier) -> None:
        values = [*form.operands, *form.results]
        require(not any(isinstance(value.type, OptionalType) for value in values), "of optionals")


# It is not tracked, because an output may need it, and a second run must then leave it unchanged.
@operator("Identity", Trait.UNARY | Trait.MOVES)
class Identity(Elementwise, Forwarding):
    def infer(self) -> Inferred:
        (x,) = self.op.operands
        # The Identity that an output needs must not make an empty operand constant in a second run.
        return Facts(x.type, x.elements() if x.shape and 0 in x.shape else elements(x), x.fill)


@moves("Identity")
def identity(x: Array) -> Deferred:
    return in_shape(x, x.shape)
