"""The state that all rewrites of one run share."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable
from typing import Any

from ...ir.errors import RuleError
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ..observer import Rewrite, listening
from ..options import Options
from .budget import Budget
from .restrictions import Restrictions
from .review import Review

_RECENT = 50


class RuleFailure(RuleError):
    """A rule or pass raised. `number` is the number that its rewrite would have had."""

    def __init__(self, rule: str, op: Op | None, number: int, cause: Exception) -> None:
        where = f" on {op.label}" if op else ""
        super().__init__(f"{rule}{where} raised {type(cause).__name__}: {cause}; avoid it with --skip {rule}")
        self.rule, self.op, self.number = rule, op, number


class Run:
    """Numbers the rewrites, and holds the budget and the review."""

    review: Review

    def __init__(self, module: Module, options: Options, restrictions: Restrictions) -> None:
        self.module, self.options, self.restrictions = module, options, restrictions
        self.budget = Budget(module, options.size_threshold)
        # What rules keep for the whole run.
        self.tables: dict[Hashable, Any] = {}
        self.count = 0
        # Records and reasons take time, so they are made only for the observers that read them.
        self.on_rewrite = listening(options.observers, "rewritten")
        self.on_miss = listening(options.observers, "missed")
        self._recent: deque[str] = deque(maxlen=_RECENT)

    @property
    def exhausted(self) -> bool:
        return self.count == self.options.rewrite_limit

    def count_rewrite(self, name: str, record: Rewrite | None) -> None:
        self.count += 1
        self._recent.append(name)
        if record is not None:
            for observer in self.on_rewrite:
                observer.rewritten(record, self.module)

    def cycle(self, last: int = _RECENT) -> RuleError:
        names = ",".join(sorted(set(list(self._recent)[-last:])))
        return RuleError(f"rules keep firing without settling: {names}; correct them, or use --skip on one")
