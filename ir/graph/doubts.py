"""Tracking the facts that a user's edits invalidate, and the element types known without inference."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import NamedTuple

import attrs

from ..types.dtypes import DType
from ..types.value_types import TensorType, Type, rank_only, shapeless
from .op import Op, is_standard
from .region import Region
from .schemas import Checked, Draft, schema_of, violation
from .value import ABSENT, Value, set_declared, store


class Doubt(enum.IntEnum):
    """How much of what was known about a value an edit invalidates."""

    NONE = 0
    # The contents are forgotten. The type is taken to hold until inference runs again.
    CONTENTS = 1
    # The shape is forgotten too. Its declaration stays unless inference contradicts it.
    SHAPE = 2
    # The type is forgotten, and so is what was declared about the shape.
    TYPE = 3


class Original(NamedTuple):
    """A main graph or function body as it was before an edit, and the copy in it of each op."""

    root: Region
    twins: dict[Op, Op]


@attrs.define
class Edits:
    """The record of one main graph or function body. The built-in rules leave none."""

    # The values whose declarations must be checked again. Everything computed from them is in doubt too.
    values: dict[Value, Doubt] = attrs.Factory(dict)
    # The same for outputs, by their region and value.
    outputs: dict[tuple[Region, Value], Doubt] = attrs.Factory(dict)
    # The ops that were built or edited, each with the way in which it broke its schema before.
    ops: dict[Op, str | None] = attrs.Factory(dict)
    # The ops whose operands may have other types now.
    retyped: dict[Op, None] = attrs.Factory(dict)
    element_types: dict[Value, DType] = attrs.Factory(dict)
    # The type that each value in doubt was left with. Another one shows that inference has run since.
    left: dict[Value, Type | None] = attrs.Factory(dict)
    # The names that an inlined model must avoid, each with the last suffix that it was given.
    names: dict[str, int] = attrs.Factory(dict)
    # The new ops that inference has not checked yet.
    built: set[Op] = attrs.Factory(set)
    # Tells the faults that the model had from those that the edits gave it.
    original: Original | None = None

    @property
    def are_pending(self) -> bool:
        """Whether declarations or new ops wait for inference."""
        return bool(self.values or self.outputs or self.built)

    def settle(self) -> None:
        """Forget what waited for inference."""
        for record in (self.values, self.outputs, self.element_types, self.left, self.built):
            record.clear()
        self.original = None


def edits_of(region: Region) -> Edits:
    root = region.root
    if root.edits is None:
        root.edits = Edits()
    return root.edits


def keep_original(region: Region) -> None:
    """Call this before an edit that could make an existing op fail. Only the first one copies the graph."""
    root = region.root
    if root.owner is not None and (edits := edits_of(root)).original is None:
        from .copier import original_of

        edits.original = original_of(root)


def watch(op: Op) -> None:
    """Have the verifier hold an op to its schema. Call this before the edit."""
    if op.region is None:
        return
    keep_original(op.region)
    if op not in (ops := edits_of(op.region).ops):
        ops[op] = violation(op)


def take_edits(op: Op) -> None:
    """Record a new op, with what was done to its regions while they stood alone."""
    assert op.region is not None
    edits = edits_of(op.region)
    edits.ops[op] = None
    for region in op.regions:
        if (own := region.edits) is not None:
            edits.values |= own.values
            edits.outputs |= own.outputs
            edits.ops |= own.ops
            edits.retyped |= own.retyped
            edits.built |= own.built
            region.edits = None
    if any(region.lender for region in op.regions):  # their parameters may get other values here
        _spread(edits, [param for region in op.regions for param in region.params], [], Doubt.CONTENTS)


def outdate_results(op: Op, doubt: Doubt) -> None:
    if op.region is not None:
        _spread(edits_of(op.region), list(op.results), [], doubt)


def outdate_uses(uses: Iterable[tuple[Op, int]], doubt: Doubt) -> None:
    """Forget what followed from the values that were read at these places."""
    for user, index in uses:
        if user.region is not None:
            _spread(edits_of(user.region), [], [(user, index)], doubt)


def _spread(edits: Edits, values: list[Value], uses: list[tuple[Op, int]], doubt: Doubt) -> None:
    """The walk stops at what is in doubt already, so any number of edits costs one pass over the graph."""
    if doubt is Doubt.TYPE:
        edits.element_types.clear()
    while values or uses:
        if uses:
            values += _affected(edits, *uses.pop(), doubt)
            continue
        value = values.pop()
        before = edits.values.get(value, Doubt.NONE)
        is_blank = value in edits.left and edits.left[value] is value.type and value.contents is None
        if before < doubt or not is_blank:
            _forget(value, doubt)
            edits.values[value], edits.left[value] = max(doubt, before), value.type
            uses += value.uses


def _affected(edits: Edits, user: Op, index: int, doubt: Doubt) -> list[Value]:
    op: Op | None = user
    if user.is_terminator and user.region is not None:
        output = user.region, user.operands[index]
        edits.outputs[output] = max(doubt, edits.outputs.get(output, doubt))
        op = user.region.parent
    if op is None:
        return []
    if doubt is Doubt.TYPE:
        edits.retyped[op] = None
    return [*op.results, *(param for region in op.regions for param in region.params)]


def _forget(value: Value, doubt: Doubt) -> None:
    value.contents = value.fill = None
    store(value, "tensor", None)
    op = value.producer
    is_inferable = op is not None and is_standard(op)
    if doubt is Doubt.SHAPE and is_inferable:
        store(value, "type", shapeless(value.type))
    if doubt is not Doubt.TYPE:
        return
    # Only a declaration gives the element type and rank of a result that inference cannot determine.
    store(value, "type", None if is_inferable else rank_only(value.type))
    if value.declared is not None:
        set_declared(value, rank_only(value.declared.type))


def doubt_between(old: Value, new: Value) -> Doubt:
    """What is lost where `new` is read in place of `old`."""
    if old is ABSENT or new is ABSENT:
        return Doubt.TYPE
    if new.type is not None and old.type is not None and new.type != old.type:
        return Doubt.TYPE
    before, after = element_type(old), element_type(new)
    # The elements of a short integer tensor may be the dimensions of another.
    sets_sizes = old.elements() is not None and new.elements() not in (None, old.elements())
    if sets_sizes or (before and after and before != after):
        return Doubt.TYPE
    return Doubt.SHAPE if new.type is None else Doubt.CONTENTS


def element_type(value: Value) -> DType:
    """The element type as far as the schemas pass it on from known ones, or `DType.UNDEFINED`."""
    if value.type is not None or value.region is None:
        return value.dtype
    known, pending = edits_of(value.region).element_types, [value]
    opened: dict[Value, DType | list[Value]] = {}
    while pending:
        top = pending[-1]
        if top in known:
            pending.pop()
        elif top not in opened:
            source = opened[top] = type_source(top)
            if isinstance(source, list) and not any(operand.dtype for operand in source):
                pending += [operand for operand in source if operand.type is None and operand not in opened]
        elif isinstance(source := opened[top], DType):
            known[top] = source
        else:
            found = (operand.dtype or known.get(operand) for operand in source)
            known[top] = next(filter(None, found), DType.UNDEFINED)
    return known[value]


def type_source(value: Value) -> DType | list[Value]:
    """The element type that a result's op gives it, or the operands that have the same one."""
    op = value.producer
    schema = None if op is None else schema_of(op.kind, op.version)
    formal = schema.results.formal(op.results.index(value)) if op and schema else None
    if op is None or schema is None or formal is None or formal.mark == "+":
        return DType.UNDEFINED
    if op.kind == "Cast" and isinstance(op.attr("to"), int):
        return DType(op.attr("to"))
    if op.kind in ("Constant", "ConstantOfShape") and op.attr("value") is not None:
        return DType(getattr(op.attr("value"), "dtype", 0))
    return schema.only_type(formal.variable) or schema.sharing(formal.variable, op.operands)


def typed(op: Checked) -> Draft:
    """The op with operands that stand in for those whose element type has to be worked out."""
    operands = list(op.operands)
    for index, operand in enumerate(operands):
        if operand.type is None and operand is not ABSENT:
            operands[index] = Value(type=TensorType(element_type(operand)))
    return Draft(op.kind, op.op_type, op.version, operands, op.results, op.attributes)
