"""The decompositions that operators have as methods, made into rules."""

from __future__ import annotations

import functools
from collections.abc import Callable

from ....ir.graph.op import Op
from ....ir.ops.base.marks import Decomposition, marked
from ....ir.ops.base.operator import OPERATORS, operator_of
from ...rewrite.rewriter import Rewriter
from ...rule import Outcome, Rule
from .rule import decomposes


def decompositions(*, keeping_operator: bool) -> list[Rule]:
    """One rule for each name. If several operators have a method of that name, the first describes it."""
    found: dict[str, tuple[Decomposition, Callable[..., Outcome], list[str]]] = {}
    for kind in OPERATORS:
        for mark, method in marked(kind, Decomposition):
            if mark.keeps_operator == keeping_operator:
                found.setdefault(method.__name__, (mark, method, []))[2].append(kind)
    return [decomposes(*kinds, exact=mark.exact)(_by_name(method)) for mark, method, kinds in found.values()]


def _by_name(method: Callable[..., Outcome]) -> Callable[[Op, Rewriter], Outcome]:
    @functools.wraps(method)
    def decompose(op: Op, build: Rewriter) -> Outcome:
        outcome: Outcome = getattr(operator_of(op), method.__name__)(build)
        return outcome

    return decompose
