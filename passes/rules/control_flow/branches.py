"""Simplifying If."""

from __future__ import annotations

from ....ir.analysis.effects import is_deterministic
from ....ir.graph.control import is_branch, taken_branch
from ....ir.graph.op import Op
from ....ir.graph.region import Region
from ....ir.graph.schemas import violation
from ....ir.graph.value import ABSENT, Value
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from ..cleanup.duplicates import same_regions


def splice(region: Region, op: Op, build: Rewriter) -> list[Value]:
    """Move the contents of one of an op's regions in front of it, and return the outputs."""
    for value in list(region.initializers):
        build.pool.share(value)
    for inner in region.ops:
        inner.move_before(op)
        build.revisit(inner, infer=True)
    return list(region.outputs)


def _inline_sole(regions: list[Region], op: Op, build: Rewriter) -> list[Value] | None:
    """Inline the remaining branch of a well-formed If, if exactly one remains and it can be inlined."""
    if len(regions) != 1:
        return None
    region, outputs = regions[0], regions[0].outputs
    are_own = len(set(outputs)) == len(outputs) and all(v.producer and v.region is region for v in outputs)
    return splice(region, op, build) if are_own or all(map(build.can_forward, op.results)) else None


def must_fail(region: Region, build: Rewriter) -> bool:
    """Whether the region holds an op that no runtime can run, or an If with one in each branch."""
    failures = build.inference.failures if build.inference else {}
    return bool(failures) and any(
        all(must_fail(inner, build) for inner in op.regions)
        if is_branch(op)
        else op in failures and failures[op].is_certain
        for op in region.ops
    )


@rule("If", exact=True)
def constant_condition(op: Op, build: Rewriter) -> list[Value] | None:
    """Replaces an If with the branch that it takes, if the condition is constant or follows from shapes."""
    region = taken_branch(op) if is_branch(op) else None
    return _inline_sole([region], op, build) if region else None


@rule("If", exact=True)
def only_viable_branch(op: Op, build: Rewriter) -> list[Value] | None:
    """Replaces an If with one branch, if the other returns a rank that makes a later op fail."""
    if all(result.shape is not None for result in op.results) or not is_branch(op):
        return None
    assert build.inference is not None
    first, second = op.regions
    pairs = zip(first.outputs, second.outputs, strict=True)
    if all(a.rank is None or b.rank is None or a.rank == b.rank for a, b in pairs):
        return None
    viable = [region for region in op.regions if not build.inference.would_fail(op, region.outputs)]
    return _inline_sole(viable, op, build)


@rule("If", exact=True)
def failing_branch(op: Op, build: Rewriter) -> list[Value] | None:
    """Replaces an If with one branch, if the other contains an op that cannot run on its operands.

    Otherwise runtimes would refuse to load the model once constant folding exposed the fault.
    """
    viable = [region for region in op.regions if not must_fail(region, build)]
    return _inline_sole(viable, op, build) if is_branch(op) else None


@rule("If", exact=True)
def same_in_both_branches(op: Op, build: Rewriter) -> list[Value] | None:
    """Replaces a result of an If with an outer value, if both branches return that value."""
    if not is_branch(op):
        return None
    columns = zip(op.results, *(region.outputs for region in op.regions), strict=True)
    values = [
        a if a is b and result.uses and build.can_forward(result) else ABSENT for result, a, b in columns
    ]
    return values if any(value is not ABSENT for value in values) else None


@rule("If", exact=True)
def equal_branches(op: Op, build: Rewriter) -> list[Value] | None:
    """Replaces an If with one of its branches, if both compute the same results."""
    if not is_branch(op) or not same_regions(*op.regions) or not is_deterministic(op):
        return None
    return _inline_sole([op.regions[0]], op, build)


@rule("If", exact=True)
def negated_condition(op: Op, build: Rewriter) -> bool:
    """If(Not(c), a, b) -> If(c, b, a)."""
    negation = op.operand(0).made_by("Not")
    if negation is None or not is_branch(op) or violation(op):
        return False
    op.attributes.update(then_branch=op.attributes["else_branch"], else_branch=op.attributes["then_branch"])
    build.set_operands(op, negation.operands)
    return True
