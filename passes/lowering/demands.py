"""From the options to what the result may not hold."""

from __future__ import annotations

import functools
from collections.abc import Collection

from ...ir.core import Op, Value, store
from ...ir.errors import OptionError
from ...ir.module import Module
from ...ir.schemas import first_opset, unknown_operator
from ..ops.restrictions import Predicate, Restrictions
from ..opset.history import highest_opset
from ..options import Options


def lower_target(module: Module, options: Options) -> int | None:
    """The target opset, if it lies below the module's."""
    target = options.target_opset
    return target if target is not None and target < highest_opset(module) else None


def restrictions_of(module: Module, options: Options) -> Restrictions:
    """Each option that rules out ops adds its predicate here."""
    predicates: list[Predicate] = []
    if options.avoid_ops:
        predicates.append(_avoiding(options.avoid_ops, module))
    if (target := lower_target(module, options)) is not None:
        from ..opset.lowering import check_target, lack

        check_target(module, highest_opset(module), target)
        predicates.append(functools.partial(lack, module, target))
    return Restrictions(predicates)


def _full_name(op: Op) -> str:
    return f"{op.domain}::{op.op_type}" if op.domain else op.op_type


def _avoiding(kinds: Collection[str], module: Module) -> Predicate:
    for kind in kinds:
        if "::" in kind or first_opset(kind) is not None:
            continue
        found = {_full_name(op) for op in module.walk() if op.op_type == kind}
        if kind not in found:
            remedy = f"write {min(found)}" if found else "write domain::Name for a vendor's"
            raise OptionError(f"`avoid_ops`: {unknown_operator(kind, 1)}; {remedy}")
    avoided = frozenset(kinds)
    return lambda op: f"{_full_name(op)} is to be avoided" if _full_name(op) in avoided else None


def free_kept_ops(module: Module, options: Options, restrictions: Restrictions) -> None:
    """No rule touches an op with a kept result, so an Identity takes that over from one that has to go."""
    names = {*options.keep, *module.pinned}
    for op in module.walk() if names else ():
        kept = [result for result in op.results if result.kept and result.name in names]
        if not kept or op.kind == "Identity" or op.domain or not restrictions.objection(op):
            continue
        fresh = {result: Value(None, result.type) for result in kept}
        op.set_results([fresh.get(result, result) for result in op.results])
        for old, new in fresh.items():
            store(new, "declared", old.declared)
            Op("Identity", [new], [old], version=op.version).move_before(op.next)
