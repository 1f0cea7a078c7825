"""Simplifying If."""

from __future__ import annotations

from ...ir.analysis.dataflow import is_branch
from ...ir.core import ABSENT, Op, Region, Value
from ..inference.control import taken_branch
from ..rewriter import Rewriter
from ..rule import rule


def splice(region: Region, op: Op, build: Rewriter) -> list[Value]:
    """Move the contents of one of an op's regions in front of it, and return the outputs."""
    for value in list(region.initializers):
        build.share(value)
    for inner in region.ops:
        inner.move_before(op)
        build.touch(inner)
    return list(region.outputs)


def can_splice(region: Region, op: Op, build: Rewriter) -> bool:
    outputs = region.outputs[len(region.outputs) - len(op.results) :]
    distinct = len(set(outputs)) == len(outputs) and all(v.producer and v.region is region for v in outputs)
    return distinct or all(map(build.can_forward, op.results))


@rule("If", exact=True)
def constant_condition(op: Op, build: Rewriter) -> list[Value] | None:
    """If on a condition that is constant or follows from shapes -> the branch that it takes."""
    region = taken_branch(op) if is_branch(op) else None
    return splice(region, op, build) if region and can_splice(region, op, build) else None


@rule("If", exact=True)
def same_in_both_branches(op: Op, build: Rewriter) -> list[Value] | None:
    """A result for which both branches return one outer value -> that value."""
    if not is_branch(op):
        return None
    columns = zip(op.results, *(region.outputs for region in op.regions), strict=True)
    values = [
        a if a is b and result.uses and build.can_forward(result) else ABSENT for result, a, b in columns
    ]
    return values if any(value is not ABSENT for value in values) else None


@rule("If", exact=True)
def negated_condition(op: Op, build: Rewriter) -> bool:
    """If(Not(c), a, b) -> If(c, b, a)."""
    negation = op.operand(0).made_by("Not")
    if negation is None or not is_branch(op):
        return False
    attributes = op.attributes
    attributes["then_branch"], attributes["else_branch"] = (
        attributes["else_branch"],
        attributes["then_branch"],
    )
    build.set_operands(op, negation.operands)
    return True
