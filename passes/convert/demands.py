"""Turning the options into restrictions on what the result may contain."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from ...ir.errors import OptionError
from ...ir.graph.module import Module, highest_opset
from ...ir.graph.op import NEWEST_OPSET, Op, full_name
from ...ir.graph.schemas import first_opset, unknown_operator
from ...ir.graph.value import Value, store
from ..options import Options
from ..rewrite.restrictions import Predicate, Restrictions

if TYPE_CHECKING:
    from .targets.target import Target


def lower_target(module: Module, options: Options) -> int | None:
    """The target opset, if it lies below the module's."""
    target = options.target_opset
    return target if target is not None and target < highest_opset(module) else None


def opset_for(module: Module, options: Options, target: Target) -> int | None:
    """The target opset: the user's, or the nearest that the target takes. None leaves the opset alone."""
    current, opsets = highest_opset(module), target.opsets
    if options.target_opset is not None or not current:
        return options.target_opset
    needed = min(max(current, opsets.get("min", 1)), opsets.get("max", current + opsets.get("min", 1)))
    preferred = opsets.get("preferred", 0)
    # In exact mode the newer operators are not fused, and newer kernels may round differently.
    if needed < preferred and not options.exact:
        from .opset.higher import rises_freely

        if rises_freely(module, preferred):
            return preferred
    # A target opset, even the model's own, lets the fusions use all its operators.
    return needed if needed != current or 0 < preferred <= current <= NEWEST_OPSET else None


class KernelWish:
    """Objects to an op that onnxruntime cannot run at the result's opset, once lowering has begun."""

    def __init__(self, target_opset: int | None) -> None:
        self._target_opset, self._is_active = target_opset, False
        self.has_begun = False

    def begin(self, module: Module) -> None:
        """A model that onnxruntime cannot run anyway is meant for another runtime."""
        from .opset.gaps import runs_at

        self.has_begun = True
        self._is_active = all(runs_at(op, op.version) for op in module.walk())

    def __call__(self, op: Op) -> str | None:
        if not self._is_active:
            return None
        from .opset.gaps import missing_kernel

        return missing_kernel(op, self._target_opset or op.version)


def restrictions_of(
    module: Module, options: Options, target: Target | None, kernels: KernelWish
) -> Restrictions:
    """Each option that rules out ops adds its predicate here."""
    predicates: list[Predicate] = []
    avoided = _operators("avoid_ops", options.avoid_ops, module)
    if avoided:
        predicates.append(
            lambda op: f"{full_name(op)} is to be avoided" if full_name(op) in avoided else None
        )
    only = [_operators("only_ops", options.only_ops, module)] if options.only_ops is not None else []
    only += [frozenset(target.only)] if target and target.only is not None else []
    if only:
        predicates.append(functools.partial(_outside_of, frozenset.intersection(*only)))
    if target and target.forbid:
        predicates.append(_unwanted_by(target, target.forbid, kernels))
    if options.max_rank is not None:
        predicates.append(functools.partial(_above_rank, options.max_rank))
    if (opset := lower_target(module, options)) is not None:
        from .opset.lower import check_target, lack

        check_target(module, highest_opset(module), opset)
        predicates.append(functools.partial(lack, module, opset))
    wishes = [_unwanted_by(target, target.avoid, kernels)] if target and target.avoid else []
    named = {*avoided, *target.avoid, *target.forbid} if target else avoided

    def lacks(kind: str) -> bool:
        return kind in named or not all(kind in kinds for kinds in only)

    return Restrictions(predicates, [*wishes, kernels] if predicates or wishes else [], lacks)


def _outside_of(allowed: frozenset[str], op: Op) -> str | None:
    """A Constant is a weight, and no operator that a back end has to implement."""
    is_allowed = full_name(op) in allowed or op.kind == "Constant" or op.is_terminator
    return None if is_allowed else f"{full_name(op)} is not among the allowed operators"


def _above_rank(limit: int, op: Op) -> str | None:
    is_above = any((value.rank or 0) > limit for value in (*op.operands, *op.results))
    return f"it has a tensor of a rank above {limit}" if is_above and not op.is_terminator else None


def _unwanted_by(target: Target, reasons: Mapping[str, str], lowering: KernelWish) -> Predicate:
    """The keys of `reasons` are operators and the names of forms."""
    from .decompose.forms import NAMED_FORMS, PASSING_FORMS

    by_kind: dict[str, list[str]] = {}
    for name in reasons:
        by_kind.setdefault(NAMED_FORMS[name].kind if name in NAMED_FORMS else name, []).append(name)

    def objection(op: Op) -> str | None:
        for name in by_kind.get(full_name(op), ()):
            if name in PASSING_FORMS and not lowering.has_begun:
                continue
            if name not in NAMED_FORMS or (
                op.kind == NAMED_FORMS[name].kind and NAMED_FORMS[name].matches(op)
            ):
                return f"target '{target.name}' rules out {name}" + (reasons[name] and f": {reasons[name]}")
        return None

    return objection


def _operators(option: str, kinds: Collection[str], module: Module) -> frozenset[str]:
    for kind in kinds:
        if "::" in kind or first_opset(kind) is not None:
            continue
        found = {full_name(op) for op in module.walk() if op.op_type == kind}
        if kind not in found:
            remedy = f"write {min(found)}" if found else "write domain::Name for a vendor operator"
            raise OptionError(f"`{option}`: {unknown_operator(kind, 1)}; {remedy}")
    return frozenset(kinds)


def free_kept_ops(module: Module, options: Options, restrictions: Restrictions) -> None:
    """No rule touches an op with a kept result, so an Identity takes that over from a ruled-out op."""
    names = {*options.keep, *module.pinned}
    if not names:
        return
    for op in module.walk():
        kept = [result for result in op.results if result.kept and result.name in names]
        if not kept or op.kind == "Identity" or op.domain or not restrictions.objection(op):
            continue
        fresh = {result: Value(None, result.type) for result in kept}
        op.raw_set_results([fresh.get(result, result) for result in op.results])
        for old, new in fresh.items():
            store(new, "declared", old.declared)
            Op("Identity", [new], [old], version=op.version).move_before(op.next)
