"""The edits that convert one op to a later opset."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from ....ir.errors import OptionError
from ....ir.graph.attributes import Attribute, Kind
from ....ir.graph.coercion import make_attributes
from ....ir.graph.module import Function, Module, calls_among
from ....ir.graph.op import Op
from ....ir.graph.raw_builder import RawBuilder
from ....ir.graph.value import Value, store
from ....ir.types.dtypes import DType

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
    """Builds in front of one op, in the target opset. `at` is the opset that changed the operator."""

    def __init__(self, op: Op, at: int, target: int, callers: Callers) -> None:
        super().__init__(op)
        self._op, self._at, self.target, self._callers = op, at, target, callers

    def require(self, condition: object, obstacle: str) -> None:
        if not condition:
            raise OptionError(
                f"{self._op.label} cannot be converted to opset {self.target}: {obstacle}; "
                f"export the model for that opset, or stay below {self._at}"
            )

    def literal(self, name: str, default: Any = None) -> Any:
        """The value of an attribute that the conversion has to know."""
        attribute = self._op.attributes.get(name)
        self.require(
            attribute is None or attribute.reference is None, f"its {name} is set by a function's caller"
        )
        return self._op.attr(name, default)

    def update(self, **attributes: Any) -> None:
        """Set attributes. None removes one."""
        self._op.attributes = make_attributes(self._op.attributes | attributes)

    def put(self, position: int, value: Value) -> None:
        """Set one operand, omitting those in between."""
        operands = [self._op.operand(index) for index in range(max(position + 1, len(self._op.operands)))]
        operands[position] = value
        self._op.raw_set_operands(operands)

    def check_movable(self, name: str, dtype: DType) -> None:
        """Require that `as_value` will work."""
        attribute = self._op.attributes[name]
        self.require(dtype or self.target >= _CAST_LIKE_SINCE, "the type of its operand is not known")
        if attribute.reference is not None:
            forms = self.target >= _CONSTANT_FORMS_SINCE and attribute.kind in _CONSTANT_FORMS
            always = forms and self._callers.always_give(self._op, attribute)
            self.require(always, f"its {name} is set by a function's caller, and no Constant can replace it")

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
