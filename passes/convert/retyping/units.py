"""The operands and results that change their type together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import attrs

from ....ir.graph.attributes import Kind
from ....ir.graph.control import Iteration, is_branch, state_offsets
from ....ir.graph.module import Module, calls_among
from ....ir.graph.op import Op, is_opaque
from ....ir.graph.region import Region
from ....ir.graph.schemas import first_opset, schema_of
from ....ir.graph.value import Value
from ....ir.ops.kinds import MEASURING
from ....ir.types.dtypes import DType
from ....ir.types.value_types import TensorType, innermost

Use: TypeAlias = tuple[Op, int]
# The attribute that sets the type of the result.
TYPE_ATTRIBUTES = {"Cast": "to", "Constant": "value", "ConstantOfShape": "value", "SequenceEmpty": "dtype"}


class Narrowing(NamedTuple):
    """A type, and the narrower one that is to replace it."""

    wide: DType
    narrow: DType

    def applies_to(self, value: Value) -> bool:
        """Whether the value is a tensor of the wide type, or a sequence or optional of them."""
        type_ = innermost(value.type)
        return isinstance(type_, TensorType) and type_.dtype == self.wide

    def is_done_by(self, op: Op) -> bool:
        return op.kind == "Cast" and op.result.dtype == self.narrow

    def is_moot_for(self, op: Op) -> bool:
        """Whether the op reads a narrow operand as well as a wide one, with the same result."""
        return op.kind in MEASURING or (op.kind == "Cast" and not self.is_done_by(op))

    def source(self, value: Value) -> Value | None:
        """The narrow tensor of which the value is a Cast."""
        cast = value.made_by("Cast")
        return cast.operands[0] if cast and cast.operands[0].dtype == self.narrow else None


@attrs.define(eq=False)
class Unit:
    """The wide operands and results of one op, or one value's way into or out of a region or function.

    The second kind only `passes` values on: each one that it makes is one of those that it reads.
    """

    op: Op
    reads: list[Use]
    makes: list[Value]
    passes: bool = False

    @property
    def operands(self) -> list[Value]:
        return [op.operands[index] for op, index in self.reads]

    @property
    def values(self) -> list[Value]:
        return [*self.makes, *self.operands]


def plain_kind(op: Op) -> str:
    """The op's kind. In a function, an axis or a stride that the call gives does not hide the operator."""
    if not is_opaque(op) or op.domain or first_opset(op.op_type) is None:
        return op.kind
    given = {name: held.kind for name, held in op.attributes.items() if held.reference is not None}
    is_plain = all(kind in (Kind.INT, Kind.INTS, Kind.STRING) for kind in given.values())
    return op.op_type if given and is_plain and given.keys().isdisjoint(("to", "dtype")) else op.kind


def passed_values(units: Iterable[Unit]) -> dict[Value, list[Value]]:
    """For each value that is only passed on, the values that it may be."""
    return {value: unit.operands for unit in units if unit.passes for value in unit.makes}


def units_of(module: Module, roots: Sequence[Region], change: Narrowing) -> list[Unit]:
    """All that could be narrow, in program order. What is in no unit keeps its type."""
    ops = [op for root in roots for op in root.walk()]
    calls = calls_among(ops, module)
    units: list[Unit] = []
    for op in ops:
        if (function := module.callee(op)) is None:
            units += _of_regions(op) if op.regions else _of_op(op, change)
        elif function.body in roots and op is calls[function][0]:
            units += _of_function(function.body, calls[function])
    return [unit for unit in units if unit.values and all(map(change.applies_to, unit.values))]


def _of_op(op: Op, change: Narrowing) -> Iterator[Unit]:
    kind = plain_kind(op)
    schema = None if op.domain or kind in MEASURING else schema_of(kind, op.version)
    values = [*op.operands, *op.results]
    if schema is None or any(value.type is None and value.name != "" for value in values):
        return
    reads, variables = [], set()
    # A Cast takes any type, and the other operands of Resize are coordinates.
    for index, operand in enumerate(op.operands[: {"Cast": 0, "Resize": 1}.get(kind)]):
        formal = schema.operands.formal(index)
        if formal is None or not change.applies_to(operand):
            continue
        if not operand.dtype or schema.allows(formal.variable, change.narrow):
            reads.append((op, index))
            variables.add(formal.variable)
    makes = []
    has_sequences = any(change.applies_to(value) and not value.dtype for value in values)
    for index, result in enumerate(op.results):
        formal = schema.results.formal(index)
        if formal is None or not change.applies_to(result):
            continue
        if TYPE_ATTRIBUTES.get(kind) in ("to", "dtype") or _has_own_tensor(op):
            follows = not result.dtype or schema.allows(formal.variable, change.narrow)
        else:
            follows = formal.variable in variables or (has_sequences and bool(reads))
        if not follows:
            return
        makes.append(result)
    if reads or makes:
        yield Unit(op, reads, makes)


def _has_own_tensor(op: Op) -> bool:
    if op.kind == "ConstantOfShape":
        return op.result.fill is not None
    return op.kind == "Constant" and op.result.tensor is not None and "value" in op.attributes


def _passing(op: Op, reads: Iterable[Use], makes: Iterable[Value]) -> Iterator[Unit]:
    unit = Unit(op, list(reads), list(makes), passes=True)
    if unit.reads:
        yield unit


def _of_regions(op: Op) -> Iterator[Unit]:
    if is_branch(op):
        for index, result in enumerate(op.results):
            yield from _passing(op, [(region.terminator, index) for region in op.regions], [result])
    if (loop := Iteration.of(op)) is None:
        return
    (first, first_output), end, count = state_offsets(op), loop.body.terminator, len(loop.states)
    for index, state in enumerate(loop.states):
        yield from _passing(
            op, [(op, first + index), (end, first_output + index)], [state.param, state.result]
        )
    for index, rows in enumerate(loop.scanned, first + count):
        yield from _passing(op, [(op, index)], [rows.row])
    for index, rows in enumerate(loop.stacked, first_output + count):
        yield from _passing(op, [(end, index)], [rows.whole])


def _of_function(body: Region, calls: list[Op]) -> Iterator[Unit]:
    for index, param in enumerate(body.params):
        yield from _passing(
            calls[0], [(call, index) for call in calls if index < len(call.operands)], [param]
        )
    for index in range(len(body.outputs)):
        results = [call.results[index] for call in calls if index < len(call.results)]
        yield from _passing(calls[0], [(body.terminator, index)], results)
