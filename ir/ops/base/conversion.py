"""What the conversions of an op to a later or an earlier opset work on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...graph.attributes import Attribute, Kind
from ...graph.coercion import make_attributes
from ...graph.module import Function, Module, calls_among
from ...graph.op import Op
from ...graph.raw_builder import RawBuilder
from ...graph.value import Value, store
from ...tensors.tensor import Tensor
from ...types.dtypes import DType
from ...types.value_types import TensorType
from .refusal import require

# A conversion checks, yields once, and then edits. All ops are checked before the first is edited.
Steps: TypeAlias = Iterator[None]
_CONSTANT_FORMS = {Kind.INT: "value_int", Kind.INTS: "value_ints", Kind.FLOAT: "value_float"}
_CONSTANT_FORMS_SINCE, _CAST_LIKE_SINCE = 12, 15


class Callers:
    """Which references to a function's attributes have a value in every call."""

    def __init__(self, module: Module) -> None:
        self._calls = calls_among(module.walk(), module)
        self._given: dict[tuple[Function, str], bool] = {}

    def always_give(self, op: Op, attribute: Attribute | None) -> bool:
        """A reference vanishes when a call omits the attribute, which a Constant does not allow."""
        if attribute is None or attribute.reference is None:
            return attribute is not None
        function, name = op.region and op.region.root.owner, attribute.reference
        if not isinstance(function, Function):
            return False
        if (function, name) not in self._given:
            self._given[function, name] = name in function.defaults or all(
                self.always_give(call, call.attributes.get(name)) for call in self._calls.get(function, ())
            )
        return self._given[function, name]


class Editor(RawBuilder):
    """Builds in front of one op, in the target opset."""

    def __init__(self, op: Op, target: int, callers: Callers) -> None:
        super().__init__(op)
        self._op, self.target, self._callers = op, target, callers

    def literal(self, name: str, default: Any = None) -> Any:
        """The value of an attribute that the conversion has to know."""
        attribute = self._op.attributes.get(name)
        require(attribute is None or attribute.reference is None, f"its {name} is set by a function's caller")
        return self._op.attr(name, default)

    def update(self, **attributes: Any) -> None:
        """Set attributes. None removes one."""
        self._op.attributes = make_attributes(self._op.attributes | attributes)

    def pin(self, old_defaults: Mapping[str, object]) -> Steps:
        """Write out the defaults that a later opset changed."""
        missing = {name: value for name, value in old_defaults.items() if self.literal(name) is None}
        yield
        self.update(**missing)

    def put(self, position: int, value: Value) -> None:
        """Set one operand, omitting those in between."""
        operands = [self._op.operand(index) for index in range(max(position + 1, len(self._op.operands)))]
        operands[position] = value
        self._op.raw_set_operands(operands)

    def check_movable(self, name: str, dtype: DType) -> None:
        """Require that `as_value` will work."""
        attribute = self._op.attributes[name]
        require(dtype or self.target >= _CAST_LIKE_SINCE, "the type of its operand is not known")
        if attribute.reference is not None:
            forms = self.target >= _CONSTANT_FORMS_SINCE and attribute.kind in _CONSTANT_FORMS
            always = forms and self._callers.always_give(self._op, attribute)
            require(always, f"its {name} is set by a function's caller, and no Constant can replace it")

    def as_value(self, name: str, dtype: DType) -> Value:
        """Turn an attribute into a value. Without a `dtype` it takes the type of the first operand."""
        attribute = self._op.attributes[name]
        self.update(**{name: None})
        written = DType.FLOAT if attribute.kind in (Kind.FLOAT, Kind.FLOATS) else DType.INT64
        if attribute.reference is not None:
            value = self.op("Constant", **{_CONSTANT_FORMS[attribute.kind]: attribute})
        elif dtype == DType.DOUBLE:
            return self.constant(attribute.value, dtype)
        else:
            value = self.constant(attribute.value, written)
        if not dtype:
            return self.op("CastLike", value, self._op.operand(0))
        return value if dtype == written else self.op("Cast", value, to=dtype)

    def substitute(self, values: Sequence[Value]) -> None:
        """Turn the op into the new one that makes these values. It keeps its name, results and identity."""
        op, new = self._op, values[0].producer
        assert new is not None and new.next is op
        operands, regions = list(new.operands), new.regions
        store(new, "regions", ())
        new.raw_erase()
        store(op, "op_type", new.op_type)
        store(op, "version", self.target)
        op.attributes, op.extra, op.spelling = new.attributes, new.extra, new.spelling
        op.raw_set_operands(operands)
        op.hold(regions)


class Earlier:
    """The parts of an op during conversion to the opset `target`. The op itself is not changed."""

    def __init__(self, op: Op, target: int) -> None:
        self.op, self.op_type, self.target = op, op.op_type, target
        self.operands, self.results = list(op.operands), list(op.results)
        self.attributes = dict(op.attributes)

    def crosses(self, opset: int) -> bool:
        return self.target < opset <= self.op.version

    def literal(self, name: str, default: Any = None) -> Any:
        attribute = self.attributes.get(name)
        require(attribute is None or attribute.reference is None, f"whose {name} a caller sets")
        return default if attribute is None else attribute.value

    def update(self, **attributes: Any) -> None:
        """Set attributes. None removes one."""
        self.attributes = make_attributes(self.attributes | attributes)

    def unpin(self, old_defaults: Mapping[str, object]) -> None:
        """Remove these attributes, which must state what the earlier opset takes for granted."""
        for name, old in old_defaults.items():
            given = self.literal(name)
            are_numbers = isinstance(given, float) and isinstance(old, float)
            same = np.float32(given) == np.float32(str(old)) if are_numbers else given == old
            require(same, f"with this {name}")
        self.update(**dict.fromkeys(old_defaults))

    def take(self, position: int) -> Value:
        """Remove the operands from a position on, and return the first of them."""
        del self.operands[position:]
        return self.op.operand(position)


def loose_constant(array: Any) -> Value:
    """One that belongs to no region until the op is converted."""
    tensor = Tensor.of(array)
    return Value(None, TensorType(tensor.dtype, tensor.shape), tensor=tensor)


def goes_below(op: Op, build: RawBuilder, opset: int) -> bool:
    """Whether the op will be written in an opset that is earlier than this one."""
    return build.final_opset < opset <= op.version


def numpy_broadcasting(op: Op, edit: Editor) -> Steps:
    """Raise an op whose attributes `broadcast` and `axis` said how its second operand is broadcast."""
    return align_second_operand(op, edit, edit.literal("axis") if edit.literal("broadcast") else None)


def align_second_operand(op: Op, edit: Editor, axis: int | None) -> Steps:
    """Give the second operand trailing ones, so that its dimensions start at `axis` of the first."""
    a, b = op.operand(0), op.operand(1)
    axes: range = range(0)
    if axis is not None and not (b.shape is not None and all(size == 1 for size in b.shape)):
        require(None not in (a.rank, b.rank) and axis >= 0, "the ranks of its operands are not known")
        axes = range(b.rank or 0, (a.rank or 0) - axis)
    yield
    edit.update(broadcast=None, axis=None)
    if axes:
        edit.put(1, edit.op("Unsqueeze", b, axes=list(axes)))
