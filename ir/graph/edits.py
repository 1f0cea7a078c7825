"""Edits to ops and their uses. Each validates before it edits, so one that raises changes nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ..errors import OptionError
from ..types.value_types import Declaration, Type
from .attributes import MOVED, Kind, regions_in
from .builder import Builder, check_regions
from .captures import reads
from .coercion import attribute_for
from .control import PER_SCAN_OUTPUT, raw_remove_results, state_count, state_offsets
from .doubts import Doubt, doubt_between, edits_of, outdate_results, outdate_uses, watch
from .members import View
from .module import Module, opsets_of
from .op import Op, domain_key, has_references, kind_of
from .region import Port, Region
from .schemas import Draft, attribute_fault, schema_of, unknown_operator, violation
from .value import ABSENT, Value, keep_type, store


def check_values(values: Iterable[object], *, may_omit: bool = False) -> list[Value]:
    checked = []
    for value in values:
        value = ABSENT if value is None else value
        if not isinstance(value, Value) or (value is ABSENT and not may_omit):
            found = "an omitted one" if value is ABSENT else type(value).__name__
            raise OptionError(
                f"expected a Value and got {found}; use a Builder to make constants and results"
            )
        if value is not ABSENT and value.region is None:
            raise OptionError(f"{value.label} was erased or never added; use a value of the module")
        checked.append(value)
    return checked


def check_unused(value: Value, inside: Op | None = None) -> None:
    """The uses within the regions of `inside` do not count."""
    for user, _ in value.uses:
        if inside is None or user.ancestor_in(inside.region) is not inside:
            use = "an output" if user.is_terminator else f"read by {user.label}"
            raise OptionError(f"{value.label} is still {use}; move its uses first, as `replace_uses` does")


def _region_of(op: Op) -> Region:
    if op.region is None:
        raise OptionError(f"{op.label} was erased; edit an op of the module")
    return op.region


def _position(index: int, items: Sequence[object], what: str) -> int:
    if not -len(items) <= index < len(items):
        raise OptionError(f"there is no {what} {index}, only {len(items)}; append to add one")
    return index % len(items)


def replace_uses(old: Value, new: Value, except_: Op | Iterable[Op] | None) -> None:
    spared = {except_} if isinstance(except_, Op) else set(except_ or ())
    uses = [(user, index) for user, index in old.uses if not _is_within(user, spared)]
    (new,) = check_values([new], may_omit=not any(user.is_terminator for user, _ in uses))
    _move_uses(uses, old, new)


def _is_within(op: Op | None, ops: set[Op]) -> bool:
    while ops and op is not None and op not in ops:
        op = op.region.parent if op.region else None
    return op in ops


def set_operand(op: Op, index: int, value: Value) -> None:
    _region_of(op)
    index = _position(index, op.operands, "output" if op.is_terminator else f"operand of {op.label} at")
    # An omitted output is left to the verifier, like every other fault that a later edit may mend.
    _move_uses([(op, index)], op.operands[index], *check_values([value], may_omit=True))


def _move_uses(uses: list[tuple[Op, int]], old: Value, new: Value) -> None:
    if old is new or not uses:
        return
    if new.type is None and new.declared is None and new.producer and new.producer.domain and old.type:
        store(new, "type", old.type)  # the type of a vendor op's result cannot be inferred
        new.declared = Declaration(old.type)
    doubt = doubt_between(old, new)
    for user, index in uses:
        watch(user)
        user.raw_set_operand(index, new)
    outdate_uses(uses, doubt)


def set_operands(op: Op, given: Iterable[Value]) -> None:
    region = _region_of(op)
    values = check_values(given, may_omit=not op.is_terminator)
    if op.is_terminator:
        _set_outputs(region, values)
    elif len(values) == len(op.operands):
        for index, value in enumerate(values):
            set_operand(op, index, value)
    else:
        watch(op)
        op.raw_set_operands(values)
        outdate_results(op, Doubt.TYPE)


def _set_outputs(region: Region, values: list[Value]) -> None:
    """A value that remains an output keeps its name.

    A new one takes the name of the output that it replaces.
    """
    old = list(region.outputs)
    free: dict[Value, list[int]] = {}
    for index, value in enumerate(old):
        if index >= len(values) or values[index] is not value:
            free.setdefault(value, []).append(index)
    sources: list[int | None] = []
    for index, value in enumerate(values):
        if old[index : index + 1] == [value]:
            sources.append(index)
        else:
            sources.append(free[value].pop(0) if free.get(value) else None)
    taken, ports = set(sources), []
    for index, (source, value) in enumerate(zip(sources, values, strict=True)):
        replaces = source is None and len(values) == len(old) and index not in taken
        source = index if replaces else source
        ports.append(Port(value.name) if source is None else region.ports[source])
    if region.parent is not None:
        watch(region.parent)
        outdate_results(region.parent, Doubt.TYPE)
    region.raw_set_outputs(values, ports)
    outdate_uses([(region.terminator, at) for at, source in enumerate(sources) if source is None], Doubt.TYPE)


def set_output(region: Region, index: int, value: Value, name: str | None, type_: Type | None) -> None:
    from .assignments import check_name, check_type

    index = _position(index, region.outputs, "output")
    check_values([value])
    if name is not None and name != region.ports[index].name:
        check_name(region, name, value)
    if type_ is not None:
        check_type(value, type_)
    set_operand(region.terminator, index, value)
    if name is not None:
        region.ports[index] = Port(name, region.ports[index].declared)
    if type_ is not None:
        value.type = type_


def erase(op: Op) -> None:
    if op.is_terminator:
        raise OptionError("this op holds the outputs of a region; edit `region.outputs` instead")
    for result in op.results:
        check_unused(result, op)
    op.raw_erase()


def set_results(op: Op, given: Iterable[Value]) -> None:
    values, old = list(given), set(op.results)
    for value in values:
        is_free = isinstance(value, Value) and value.home is None and value.producer in (None, op)
        if not is_free or value is ABSENT or values.count(value) > 1:
            raise OptionError(f"{value!r} cannot become a result of {op.label}; use `add_result`")
    for value in (gone := old.difference(values)):
        check_unused(value)
    watch(op)
    moved = any(a is not b for a, b in zip(values, op.results, strict=False))
    for value in gone:
        store(value, "producer", None)
    op.raw_set_results(values)
    if moved and not op.regions:
        outdate_results(op, Doubt.TYPE)


def add_result(op: Op, outputs: Sequence[Value]) -> Value:
    _region_of(op)
    regions = [op.attr("then_branch"), op.attr("else_branch")] if op.kind == "If" else op.regions
    if len(check_values(outputs)) != len(regions):
        raise OptionError(f"{op.label} has {len(regions)} region(s); give one value for each to return")
    for region, value in zip(regions, outputs, strict=True):
        if not region.terminator.sees(value):
            raise OptionError(
                f"{value.label} is not visible in {region.label}; give one of that region's values"
            )
    if (schema := schema_of(op.kind, op.version)) and not schema.results.fits(len(op.results) + 1):
        raise OptionError(f"{op.label} takes {schema.results} results; it cannot have another")
    for region, value in zip(regions, outputs, strict=True):
        Builder(region).output(value)
    for name in PER_SCAN_OUTPUT:
        if op.kind == "Scan" and op.attr(name):
            set_attr(op, name, [*op.attr(name), 0])
    set_results(op, [*op.results, Value()])
    return op.results[-1]


def add_state(op: Op, initial: Value) -> tuple[Value, Value]:
    _region_of(op)
    if op.kind != "Loop" and (op.kind != "Scan" or op.version <= 8):
        raise OptionError(f"{op.label} carries no state; only Loop and Scan from opset 9 on do")
    if not op.sees(*check_values([initial])):
        raise OptionError(f"{initial.label} is not defined before {op.label}; build it earlier")
    (first, first_output), (body,), count = state_offsets(op), op.regions, state_count(op)
    param, result, place = Value(None, initial.type, home=body), Value(), first_output + count
    watch(op)
    op.raw_set_operands(_with(op.operands, first + count, initial))
    body.raw_set_params(_with(body.params, first + count, param))
    body.raw_set_outputs(_with(body.outputs, place, param), _with(body.ports, place, Port()))
    set_results(op, _with(op.results, count, result))
    outdate_uses([(body.terminator, place)], Doubt.CONTENTS)
    return param, result


def _with(items: Sequence[Any], index: int, item: Any) -> list[Any]:
    return [*items[:index], item, *items[index:]]


def remove_result(op: Op, index: int) -> None:
    _region_of(op)
    index = _position(index, op.results, f"result of {op.label} at")
    check_unused(op.results[index])
    if (schema := schema_of(op.kind, op.version)) and not schema.results.fits(len(op.results) - 1):
        raise OptionError(f"{op.label} takes {schema.results} results; erase the op instead")
    shifts_others = op.regions or op.kind == "Split" or index < len(op.results) - 1
    if shifts_others and op.kind not in ("If", "Loop", "Scan"):
        raise OptionError(f"the other results of {op.label} would change their meaning; leave it unused")
    if index < state_count(op):
        (body,), (first, first_output) = op.regions, state_offsets(op)
        param = body.params[first + index]
        if any(use != (body.terminator, first_output + index) for use in param.uses):
            raise OptionError(f"the body of {op.label} still reads {param.label}; move its uses first")
        param.home = None
    watch(op)
    store(op.results[index], "producer", None)
    raw_remove_results(op, {index})


def set_operator(op: Op, domain: str, op_type: str) -> None:
    if not isinstance(domain, str) or not isinstance(op_type, str) or not op_type:
        raise OptionError(f"{op.label} needs text as its operator and domain, not {op_type!r} and {domain!r}")
    domain, region = domain_key(domain), _region_of(op)
    if (domain, op_type) == (op.domain, op.op_type):
        return
    opsets, owner = opsets_of(region), region.root.owner
    version = opsets.get(domain, op.version if domain == op.domain else 1)
    is_call = isinstance(owner, Module) and (domain, op_type, "") in owner.functions
    kind = f"?{op_type}" if is_call else kind_of(domain, op_type, version)
    results = [Value() for _ in op.results]
    draft = Draft(kind, op_type, version, op.operands, results, op.attributes)
    if fault := unknown_operator(kind, version):
        raise OptionError(f'{fault}; for a vendor op, assign `op.kind = "domain::Name"`')
    if fault := violation(draft, complete=False):
        raise OptionError(f"{fault}; change that first, or build a new op")
    watch(op)
    opsets.setdefault(domain, version)
    if domain != op.domain:
        op.spelling = None
    for member, value in (("domain", domain), ("op_type", op_type), ("version", version), ("kind", kind)):
        store(op, member, value)
    op.overload = None
    if has_references(op):
        op.make_opaque()
    # Nothing can infer the results of a vendor op, so they keep their types.
    if domain:
        for result in op.results:
            keep_type(result)
    outdate_results(op, Doubt.CONTENTS if domain else Doubt.TYPE)


def set_attr(op: Op, name: str, value: Any) -> None:
    region, schema = _region_of(op), schema_of(op.kind, op.version)
    if has_references(op) and not op.domain:
        schema = schema_of(op.op_type, op.version)  # its kind only keeps the rules away
    moved = MOVED.get((op.kind, name))
    if moved is not None and op.version >= moved[0]:
        set_operands(op, Builder(op)._with_argument(op, name, value))
        outdate_results(op, Doubt.TYPE)
        return
    attributes = dict(op.attributes)
    if value is None:
        attributes.pop(name, None)
    else:
        wanted = schema.attributes.get(name) if schema else _kind_without_schema(op, name)
        attributes[name] = attribute_for(wanted, name, value)
    removes = value is None and name in op.attributes
    if schema and not removes and (fault := attribute_fault(schema, name, attributes.get(name))):
        raise OptionError(f"{op.label} at opset {op.version} {fault}")
    regions = regions_in(attributes)
    check_regions([held for held in regions if held not in op.regions], region, held=regions)
    watch(op)
    dropped = [held for held in op.regions if held not in regions and held.owner is op]
    op.attributes = attributes
    op.hold(regions)
    for held in dropped:
        held.raw_erase()
    edits_of(region).retyped[op] = None
    outdate_results(op, Doubt.CONTENTS if op.domain else Doubt.TYPE)


def _kind_without_schema(op: Op, name: str) -> Kind | None:
    """A function tells the kinds for its calls. Elsewhere, a whole number keeps a float attribute a float."""
    if (callee := Builder(op)._callee(op.domain, op.op_type, op.overload or "")) is not None:
        return callee._attribute_kind(name)
    old = op.attributes.get(name)
    return old.kind if old and (old.reference or old.kind in (Kind.FLOAT, Kind.FLOATS)) else None


class Attrs(View[Any]):
    """The attributes of an op as Python values."""

    def __init__(self, op: Op) -> None:
        self._op = op

    def _entries(self) -> dict[str, Any]:
        return {name: attribute.value for name, attribute in self._op.attributes.items()}

    def __setitem__(self, name: str, value: Any) -> None:
        set_attr(self._op, name, value)

    def __delitem__(self, name: str) -> None:
        if name not in self._op.attributes:
            raise KeyError(name)
        set_attr(self._op, name, None)


def reorder(region: Region, ops: list[Op]) -> None:
    waiting = set(region.ops)
    for op in ops:
        if not isinstance(op, Op) or op not in waiting:
            raise OptionError(f"{op!r} is given twice, or is not an op of {region.label}; give each op once")
        if early := next((value for value in reads(op) if value.producer in waiting), None):
            raise OptionError(
                f"{op.label} would come before {early.label}, which it reads; give another order"
            )
        waiting.remove(op)
    if waiting:
        raise OptionError(f"{min(waiting, key=lambda op: op.order).label} is missing; give each op once")
    for op in ops:
        op.move_before(region.terminator)
