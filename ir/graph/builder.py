"""Making and editing IR from Python."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..dims.expressions import Dim, named, unknown
from ..errors import OptionError
from ..tensors.tensor import Tensor
from ..types.dtypes import DType
from ..types.value_types import Declaration, TensorType, Type
from .attributes import MOVED, TYPED_LIKE_DATA, regions_in
from .coercion import attribute_for, make_attribute, operand_type, tensor_of
from .doubts import Doubt, Draft, edits_of, take_edits, typed
from .module import Function, Module, Opsets, opsets_of
from .op import Op, kind_of
from .region import Port, Region
from .schemas import Schema, first_opset, schema_of, unknown_keyword, unknown_operator, violation
from .value import ABSENT, Value, store


def tensor_type(dtype: DType, shape: Sequence[Dim | str | None] | None = None) -> TensorType:
    """A tensor type. In the shape, a string names a dimension and None is an unknown dimension."""
    return TensorType(dtype, None if shape is None else tuple(map(_dim, shape)))


def _dim(given: Dim | str | None) -> Dim:
    if isinstance(given, str):
        return named(given)
    return unknown() if given is None else given


def check_regions(regions: Sequence[Region], place: Region, held: Sequence[Region] = ()) -> None:
    """Raise unless an op in `place` can take these regions. `held` are all that it would then have."""
    if len(set(held or regions)) != len(held or regions):
        raise OptionError("the same region is given twice; build another for the second attribute")
    for region in regions:
        if region.terminator.region is None:
            raise OptionError(f"{region.label} was erased with its op; build the new op first")
        if (region.owner is not None and region.parent is None) or place.terminator.ancestor_in(region):
            raise OptionError(f"{region.label} cannot move into this op; build one with `subgraph`")


class Builder:
    """Adds ops at the end of a module's graph or of a region, or in front of an op."""

    # Whether a new op is held to its schema. The review does that for the built-in rules.
    _checks = True
    # Whether this is the builder of a rule, or of a region that a rule builds.
    _in_rule = False

    def __init__(self, at: Module | Region | Op) -> None:
        at = at.graph if isinstance(at, Module) else at
        self._anchor = at.terminator if isinstance(at, Region) else at
        self._opsets = opsets_of(self.region)

    @staticmethod
    def after(op: Op) -> Builder:
        """A builder whose ops follow this one, in the order in which they are added."""
        if op.region is None or op.is_terminator:
            raise OptionError(
                f"cannot build after {op.label}, which is not an op of a region; choose another op"
            )
        return Builder(op.next)

    @property
    def region(self) -> Region:
        """The region that ops are added to."""
        if self._anchor.region is None:
            raise OptionError(f"{self._anchor.label} was erased; build in front of another op")
        return self._anchor.region

    @property
    def opset(self) -> int:
        """The standard opset in force."""
        return self._opsets.get("", 0)

    def input(self, name: str, type: Type | None) -> Value:
        """Add a parameter to the region."""
        from .assignments import check_form, check_name

        region = self.region
        if self._checks and isinstance(region.owner, Module):
            check_name(region, name, None)
        if self._checks and type is not None:
            check_form(type)
        value = Value(name, type, home=region)
        if self._checks and not self._in_rule and type is not None:
            value.declared = Declaration(type)  # inference replaces the type of a subgraph's parameter
        list.append(region.params, value)
        if self._checks and region.parent is not None:
            edits_of(region).ops.setdefault(region.parent, None)
        return value

    def output(self, value: Value, name: str | None = None, type: Type | None = None) -> None:
        """Add an output to the region. Without a `type`, it gets the one that is inferred."""
        from .assignments import check_name, check_type
        from .edits import check_values

        region = self.region
        if self._checks:
            check_values([value])
            if name is not None:
                check_name(region, name, value)
            if type is not None and (value.producer is not None or value.type is None):
                check_type(value, type)
            edits = edits_of(region)
            if type is None and value.shape is None:
                edits.outputs[region, value] = Doubt.CONTENTS
            if region.parent is not None:
                edits.ops.setdefault(region.parent, None)
        if type is not None and value.producer is not None:
            value.declared = Declaration(type)
        if type is not None and (value.producer is not None or value.type is None):
            store(value, "type", type)
        region.set_outputs([*region.outputs, value], [*region.ports, Port(name or value.name)])

    def constant(self, data: Any, dtype: DType | None = None, *, name: str | None = None) -> Value:
        """A constant from a `Tensor`, an array, a list or a scalar."""
        tensor = data if isinstance(data, Tensor) else Tensor.of(data, dtype)
        value = Value(name, TensorType(tensor.dtype, tensor.shape), tensor=tensor)
        self.region.add_initializer(value, tensor)
        return value

    def subgraph(self, name: str | None = None) -> Builder:
        """A builder for a new region. Pass its `region` as an attribute of an op."""
        inner = Builder(Region(name))
        inner._opsets, inner._checks, inner._in_rule = self._opsets, self._checks, self._in_rule
        if not self._in_rule and isinstance(self._opsets, Opsets):
            self._opsets.drafts.append(inner.region)
        return inner

    def inline(self, other: Module, inputs: Mapping[str, Any]) -> list[Value]:
        """Add a copy of another module's graph, with these values for its inputs, and return its outputs.

        The one with the lower opset is converted. `other` is not changed, and its weights stay on disk.
        """
        from ...passes.compose.inline import inline

        return inline(self, other, inputs)

    def clone(self, op: Op, operands: Sequence[Any] | Mapping[Value, Value] | None = None) -> Op:
        """Add a copy of an op and its regions, and return it.

        `operands` is a new list of operands, or maps old values to new ones in the regions too.
        """
        from .clone import clone

        return clone(self, op, operands)

    def op(self, kind: str, /, *operands: Any, **attributes: Any) -> Value:
        """Add an op with one result, and return that. `kind` is `Add` or `domain::Name`.

        None omits an operand or attribute, and numbers and arrays get the type that the operator needs.
        What a later opset turned into an operand, such as `axes`, may be given as a keyword under any opset.
        `name` names a standard op, and `result_type` is the type of a result that nothing can infer.
        """
        return self.multi(kind, 1, *operands, **attributes)[0]

    def multi(self, kind: str, count: int, /, *operands: Any, **attributes: Any) -> list[Value]:
        """Add an op with `count` results, and return them. `result_type` may be a list."""
        domain, _, op_type = kind.rpartition("::")
        version = self._opsets.get(domain, 1)
        name = attributes.pop("name") if "name" in attributes and first_opset(kind) else None
        types = _result_types(attributes, count) if "result_type" in attributes else ()
        callee = self._callee(domain, op_type) if self._checks else None
        is_call = callee is not None
        schema = schema_of(kind, version) if self._checks and not is_call else None
        if self._checks and not is_call:
            _check_words(kind_of(domain, op_type, version), version, attributes)
        inputs, made, is_plain = [ABSENT if each is None else each for each in operands], {}, True
        for key, value in attributes.items():
            if value is None or value is ABSENT:
                continue
            moved = MOVED.get((kind, key))
            if callee is not None:
                made[key] = attribute_for(callee._attribute_kind(key), key, value)
            elif moved is None or version < moved[0]:
                made[key] = (
                    attribute_for(schema.attributes.get(key), key, value) if schema else make_attribute(value)
                )
            else:
                inputs += [ABSENT] * (moved[1] + 1 - len(inputs))
                inputs[moved[1]] = self._argument(kind, key, value, inputs)
        while inputs and inputs[-1] is ABSENT and kind != "Loop":  # whose two first operands are required
            inputs.pop()
        for each in inputs:
            is_plain = is_plain and type(each) is Value
        results = [Value() for _ in range(count)]
        for result, type_ in zip(results, types, strict=False):
            result.type, result.declared = type_, Declaration(type_) if type_ else None
        if self._checks or not is_plain:
            key = f"?{op_type}" if is_call else kind_of(domain, op_type, version)
            inputs = self._operands(Draft(key, op_type, version, inputs, results, made), name)
        if domain not in self._opsets:
            self._opsets[domain] = version
        op = Op(op_type, inputs, results, made, domain, version, name)
        if is_call:
            op.make_opaque()
        self._insert(op)
        if self._checks:
            take_edits(op)
            self._note_built([op])
        return results

    def _callee(self, domain: str, op_type: str, overload: str = "") -> Function | None:
        owner = getattr(self._opsets, "owner", None)
        return owner.functions.get((domain, op_type, overload)) if isinstance(owner, Module) else None

    def _argument(self, kind: str, name: str, value: Any, operands: Sequence[Any]) -> Any:
        """What stands for a keyword among the operands."""
        if isinstance(value, Value):
            return value
        is_typed_like_data = (kind, name) in TYPED_LIKE_DATA
        if not self._checks:
            dtype = operands[0].dtype or DType.FLOAT if is_typed_like_data else DType.INT64
            return self.constant([value] if name == "k" else value, dtype)
        if is_typed_like_data:
            return value
        tensor = tensor_of(value, DType.INT64)
        return tensor if tensor.shape else tensor.reshaped((1,))

    def _with_argument(self, op: Op, name: str, value: Any) -> list[Value]:
        """The operands that `op` has with `value` for the one that was the attribute `name`."""
        position = MOVED[op.kind, name][1]
        operands: list[Any] = [op.operand(index) for index in range(max(len(op.operands), position + 1))]
        operands[position] = ABSENT if value is None else self._argument(op.kind, name, value, operands)
        while operands and operands[-1] is ABSENT:
            operands.pop()
        return self._operands(
            Draft(op.kind, op.op_type, op.version, operands, op.results, op.attributes), None
        )

    def _operands(self, draft: Draft, name: object) -> list[Value]:
        """Check an op whose operands may be Python's values, and only then make constants of those."""
        schema = schema_of(draft.kind, draft.version)
        given: Sequence[Any] = draft.operands
        data = {
            at: self._data(schema, given, at) for at, each in enumerate(given) if not isinstance(each, Value)
        }
        if self._checks:
            stand_ins = list(given)
            for at, (tensor, like) in data.items():
                stand_ins[at] = Value(type=TensorType(DType.UNDEFINED if like else tensor.dtype))
            self._check(
                draft._replace(operands=stand_ins), [each for each in given if isinstance(each, Value)], name
            )
        operands = list(given)
        for at, (tensor, like) in data.items():
            constant = self.constant(tensor)
            operands[at] = constant if like is None else self.op("CastLike", constant, like)
        return operands

    def _data(
        self, schema: Schema | None, operands: Sequence[Any], index: int
    ) -> tuple[Tensor, Value | None]:
        """The tensor for a Python value, and the operand to cast it like if that one's type is not known."""
        wanted, data = operand_type(schema, operands, index), operands[index]
        if isinstance(data, Tensor) or isinstance(wanted, DType):
            return tensor_of(data, wanted if isinstance(wanted, DType) else DType.UNDEFINED), None
        if schema_of("CastLike", self.opset) is None:
            raise OptionError(
                f"the type of {data!r:.60} depends on an operand of unknown type; call `infer` "
                "first, or use `constant(data, dtype)`"
            )
        return Tensor.of(data), wanted

    def _check(self, draft: Draft, values: Sequence[Value], name: object) -> None:
        from .edits import check_values

        check_values(values, may_omit=True)
        if not isinstance(name, str | None):
            raise OptionError(f"the name of {draft.op_type} must be text, not {type(name).__name__}")
        check_regions(regions_in(draft.attributes), self.region)
        if fault := violation(typed(draft)):
            raise OptionError(fault)

    def _note_built(self, ops: Iterable[Op]) -> None:
        """Have inference check new ops before they are written. The rewriter checks those of a rule."""
        if not self._in_rule:
            edits_of(self.region).built.update(ops)

    def _insert(self, op: Op) -> None:
        op.move_before(self._anchor)


def _check_words(kind: str, opset: int, attributes: dict[str, Any]) -> None:
    if fault := unknown_operator(kind, opset):
        raise OptionError(fault)
    for name, value in attributes.items():
        if value is not None and value is not ABSENT and (fault := unknown_keyword(kind, opset, name)):
            raise OptionError(fault)


def _result_types(attributes: dict[str, Any], count: int) -> Sequence[Type | None]:
    """Take `result_type` from the keywords. If it is not a type, it is an attribute of that name."""
    given = attributes["result_type"]
    types = given if isinstance(given, list | tuple) else [given] * count
    if not types or not all(isinstance(each, Type | None) for each in types):
        return ()
    if len(types) != count:
        raise OptionError(f"`result_type` has {len(types)} types for {count} result(s); give one for each")
    del attributes["result_type"]
    return types
