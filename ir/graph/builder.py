"""The builder that users get. It holds each op to its schema, and records it as an edit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ..dims.expressions import Dim, named, unknown
from ..errors import OptionError
from ..types.dtypes import DType
from ..types.value_types import Declaration, TensorType, Type
from .attributes import MOVED, TYPED_LIKE_DATA, Attribute, regions_in
from .coercion import attribute_for, make_attribute, tensor_of
from .doubts import Doubt, edits_of, take_edits, typed
from .module import Function, Module, Opsets
from .op import Op
from .raw_builder import RawBuilder
from .region import Region
from .schemas import Draft, schema_of, unknown_keyword, unknown_operator, violation
from .value import ABSENT, Value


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


class Builder(RawBuilder):
    """Adds ops at the end of a module's graph or of a region, or in front of an op, and checks each one."""

    # Whether this is the builder of a rule, or of a region that a rule builds.
    _in_rule = False

    @staticmethod
    def after(op: Op) -> Builder:
        """A builder whose ops follow this one, in the order in which they are added."""
        if op.region is None or op.is_terminator:
            raise OptionError(
                f"cannot build after {op.label}, which is not an op of a region; choose another op"
            )
        return Builder(op.next)

    def input(self, name: str, type: Type | None) -> Value:
        """Add a parameter to the region."""
        from .assignments import check_form, check_name

        region = self.region
        if isinstance(region.owner, Module):
            check_name(region, name, None)
        if type is not None:
            check_form(type)
        value = super().input(name, type)
        if not self._in_rule and type is not None:
            value.declared = Declaration(type)  # inference replaces the type of a subgraph's parameter
        if region.parent is not None:
            edits_of(region).ops.setdefault(region.parent, None)
        return value

    def output(self, value: Value, name: str | None = None, type: Type | None = None) -> None:
        """Add an output to the region. Without a `type`, it gets the one that is inferred."""
        from .assignments import check_name, check_type
        from .edits import check_values

        region = self.region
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
        super().output(value, name, type)

    def subgraph(self, name: str | None = None) -> Builder:
        """A builder for a new region. Pass its `region` as an attribute of an op."""
        inner = Builder(Region(name))
        inner._opsets, inner._in_rule = self._opsets, self._in_rule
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

    def _callee(self, domain: str, op_type: str, overload: str = "") -> Function | None:
        owner = getattr(self._opsets, "owner", None)
        return owner.functions.get((domain, op_type, overload)) if isinstance(owner, Module) else None

    def _with_keywords(self, draft: Draft, kind: str, keywords: dict[str, Any]) -> Draft:
        given = {name: value for name, value in keywords.items() if value is not None and value is not ABSENT}
        if (callee := self._callee(kind.rpartition("::")[0], draft.op_type)) is not None:
            made = {name: attribute_for(callee._attribute_kind(name), name, given[name]) for name in given}
            return super()._with_keywords(draft._replace(kind=f"?{draft.op_type}", attributes=made), kind, {})
        if fault := unknown_operator(draft.kind, draft.version):
            raise OptionError(fault)
        for name in given:
            if fault := unknown_keyword(draft.kind, draft.version, name):
                raise OptionError(fault)
        return super()._with_keywords(draft, kind, given)

    def _attribute(self, draft: Draft, name: str, value: Any) -> Attribute:
        schema = schema_of(draft.kind, draft.version)
        return attribute_for(schema.attributes.get(name), name, value) if schema else make_attribute(value)

    def _argument(self, kind: str, name: str, value: Any, operands: Sequence[Any]) -> Any:
        """No constant is made yet, since the op may still be refused."""
        if isinstance(value, Value) or (kind, name) in TYPED_LIKE_DATA:
            return value
        tensor = tensor_of(value, DType.INT64)
        return tensor if tensor.shape else tensor.reshaped((1,))

    def _with_argument(self, op: Op, name: str, value: Any) -> list[Value]:
        """The operands that `op` has with `value` for the one that was the attribute `name`."""
        operands = list(op.operands)
        if (position := MOVED[op.kind, name][1]) < len(operands):
            operands[position] = ABSENT
        draft = Draft(op.kind, op.op_type, op.version, operands, op.results, op.attributes)
        return self._operands(super()._with_keywords(draft, op.kind, {name: value}), None)

    def _operands(self, draft: Draft, name: object) -> list[Value]:
        """Check an op whose operands may be Python's values, and only then make constants of those."""
        from .edits import check_values

        stand_ins = list(draft.operands)
        for index, (tensor, like) in self._data(draft).items():
            stand_ins[index] = Value(type=TensorType(DType.UNDEFINED if like else tensor.dtype))
        check_values([operand for operand in draft.operands if isinstance(operand, Value)], may_omit=True)
        if not isinstance(name, str | None):
            raise OptionError(f"the name of {draft.op_type} must be text, not {type(name).__name__}")
        check_regions(regions_in(draft.attributes), self.region)
        if fault := violation(typed(draft._replace(operands=stand_ins))):
            raise OptionError(fault)
        return super()._operands(draft, name)

    def _add(self, op: Op) -> None:
        if self._callee(op.domain, op.op_type) is not None:
            op.make_opaque()
        self._insert(op)
        take_edits(op)
        self._note_built([op])

    def _note_built(self, ops: Iterable[Op]) -> None:
        """Have inference check new ops before they are written. The rewriter checks those of a rule."""
        if not self._in_rule:
            edits_of(self.region).built.update(ops)
