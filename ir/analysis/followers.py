"""Which ops an extreme element of a value can reach, be it huge, infinite or NaN."""

from __future__ import annotations

from ..graph.op import Op, ops_inside
from ..graph.region import Region
from ..ops.base.operator import has_trait
from ..ops.base.traits import Trait
from .rounding import may_round

_ENDS = Trait.NORMALIZES | Trait.MEASURES


class Followers:
    """Answers for the ops of a main graph or function body, also for those that are built later."""

    def __init__(self, root: Region) -> None:
        self._root = root
        self._answers: dict[Trait, dict[Op, bool]] = {}

    def lead_to(self, op: Op, trait: Trait) -> bool:
        """Whether an op with this trait follows before a normalization. An op with regions counts as one."""
        if trait not in self._answers:
            answers = self._answers[trait] = {}
            for later in reversed(self._root.ops):
                answers[later] = self._search(later, trait)
        return self._search(op, trait)

    def _search(self, start: Op, trait: Trait) -> bool:
        answers, pending, seen = self._answers[trait], [start], set[Op]()
        while pending:
            op = pending.pop().ancestor_in(self._root)
            if op is None or op in seen or answers.get(op) is False:
                continue
            if op in answers or any(has_trait(inner, trait) for inner in [op, *ops_inside(op)]):
                return True
            seen.add(op)
            if not has_trait(op, _ENDS):
                pending += [user for result in filter(may_round, op.results) for user, _ in result.uses]
        return False
