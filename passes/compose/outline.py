"""`module.outline`: some ops become a local function, and a call takes their place."""

from __future__ import annotations

from collections.abc import Iterable

from ...ir.errors import OptionError
from ...ir.graph.captures import reads
from ...ir.graph.cutout import Cutout
from ...ir.graph.module import Function, Module, has_pending_edits, opsets_of
from ...ir.graph.op import Op, domain_key
from ...ir.graph.region import Port, Region
from ...ir.graph.value import Value, keep_type, store
from ..interface.declarations import redeclare
from .parts import chosen_ops

_FUNCTIONS_SINCE = 8


def outline(module: Module, given: Iterable[Op] | Op, kind: str) -> Op:
    ops = chosen_ops(module, given, "outline")
    domain, name = _new_name(module, kind)
    followers = _followers(ops)
    if has_pending_edits(module):
        redeclare(module)
    region, anchor = ops[0].region, ops[-1].next
    assert region is not None
    opsets = opsets_of(region)
    for inner in [nested for op in ops for outer in op.regions for nested in outer.regions()]:
        for value, data in list(inner.initializers.items()):
            if value not in inner.params:  # a function cannot have external weights
                region.add_initializer(value, data)
    body, operands, results = _move_into_body(ops, module.pinned)
    used = {op.domain: opsets.get(op.domain, op.version) for op in body.walk()}
    module.functions[domain, name, ""] = Function(domain, name, body, used)
    module.ir_version, module.size_limit = max(module.ir_version, _FUNCTIONS_SINCE), None
    version = opsets.setdefault(domain, module.opsets.setdefault(domain, 1))
    call = Op(name, operands, results, None, domain, version)
    call.make_opaque()
    for op in [call, *followers]:
        op.move_before(anchor)
    return call


def _new_name(module: Module, kind: str) -> tuple[str, str]:
    domain, _, name = kind.rpartition("::") if isinstance(kind, str) else ("", "", "")
    if not domain_key(domain) or not name:
        raise OptionError(f"a function needs a domain of its own, not {kind!r}; write 'my.domain::Name'")
    is_used = domain in module.opsets and any(
        (op.domain, op.op_type) == (domain, name) for op in module.walk()
    )
    if is_used or (domain, name, "") in module.functions:
        raise OptionError(f"the model already has a function or op '{kind}'; choose another name")
    return domain, name


def _followers(ops: list[Op]) -> list[Op]:
    """The other ops between the first and the last that need their results, and so must follow the call."""
    inside = set(ops)
    followers: dict[Op, None] = {}
    op = ops[0]
    while op is not ops[-1]:
        op = op.next
        sources = [value.producer for value in reads(op) if value.producer is not None]
        between = next((source for source in sources if source in followers), None)
        if op in inside and between is not None:
            raise OptionError(
                f"the ops are not convex: {between.label} needs one of them, and {op.label} needs it; "
                "include the ops in between"
            )
        if op not in inside and (between is not None or not inside.isdisjoint(sources)):
            followers[op] = None
    return list(followers)


def _move_into_body(ops: list[Op], pinned: set[str]) -> tuple[Region, list[Value], list[Value]]:
    """The body, and the operands and results of its call. The results are the values that users hold."""
    body, cutout = Region(), Cutout.of(ops)
    operands, needed = cutout.sources, {value for value in cutout.outputs if value.uses or value.kept}
    results = [result for op in ops for result in op.results if result in needed or result.name in pinned]
    results = results or [result for result in ops[-1].results if result.name != ""]
    for op in ops:
        op.move_before(body.terminator)
    moved = [*body.walk(), *(inner.terminator for inner in body.regions())]
    twins = {value: Value(value.name, value.type, home=body) for value in operands}
    twins |= {value: Value(value.name, value.type, declared=value.declared) for value in results}
    for op in moved:
        for index, operand in enumerate(op.operands):
            if operand in twins:
                op.raw_set_operand(index, twins[operand])
    for op in ops:
        op.raw_set_results([twins.get(result, result) for result in op.results])
    body.raw_set_params(twins[value] for value in operands)
    body.raw_set_outputs([twins[value] for value in results], [Port(value.name) for value in results])
    for value in results:
        keep_type(value)
        value.contents = value.fill = None
        store(value, "tensor", None)
    return body, operands, results
