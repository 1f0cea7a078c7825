"""The decompositions that operators have as methods, made into rules."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from ....ir.graph.op import Op
from ....ir.ops.base.marks import Decomposition, marked
from ....ir.ops.base.operator import OPERATORS, operator_of
from ....ir.ops.base.refusal import require
from ...rewrite.restrictions import Restrictions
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
    return [
        decomposes(*kinds, exact=mark.exact)(_by_name(method, mark)) for mark, method, kinds in found.values()
    ]


def _by_name(method: Callable[..., Outcome], mark: Decomposition) -> Callable[[Op, Rewriter], Outcome]:
    @functools.wraps(method)
    def decompose(op: Op, build: Rewriter) -> Outcome:
        if mark.needs:
            steps = _steps(mark.needs, build.restrictions, {op.kind})
            require(steps < math.inf, f"its decomposition needs {' and '.join(mark.needs)}")
            if any(
                _steps(needs, build.restrictions, {op.kind}) < steps for needs in _choices(op.kind) if needs
            ):
                return None
        outcome: Outcome = getattr(operator_of(op), method.__name__)(build)
        return outcome

    return decompose


def _choices(kind: str) -> list[tuple[str, ...]]:
    return [mark.needs for mark, _ in marked(kind, Decomposition) if not mark.keeps_operator]


def _steps(needs: tuple[str, ...], restrictions: Restrictions, passed: set[str]) -> float:
    """How many decompositions in a row take these operators to allowed ones, avoiding those `passed`."""
    most = 0.0
    for kind in filter(restrictions.lacks, needs):
        choices = [] if kind in passed else _choices(kind)
        most = max(
            most,
            1 + min((_steps(other, restrictions, passed | {kind}) for other in choices), default=math.inf),
        )
    return most
