"""Statistics: the time and op count of each pass, the rules that fired, and those that refused to."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...passes.observer import Candidate, Observer, Rewrite
from ...tables import change, plural, table
from .attempts import Attempts

_REFUSALS_SHOWN = 20


def timing_cells(run: dict[str, Any]) -> tuple[str, str, int]:
    """The name, milliseconds and rewrites of one of the `passes`."""
    return run["name"], f"{run['seconds'] * 1000:,.1f}", run["rewrites"]


class Stats(Observer):
    """Counts what one run did. `str` gives tables, and `to_dict` the same as JSON data."""

    def __init__(self) -> None:
        self._attempts: dict[str, Attempts] = {}
        self._reset(0)

    def _reset(self, ops: int) -> None:
        self._passes: list[dict[str, Any]] = []
        self._rules = Counter[str]()
        self._refusals: dict[tuple[str, Op], str] = {}
        self._ops, self._rewrites, self._since = ops, 0, 0.0

    def planned(self, candidates: Sequence[Candidate]) -> None:
        self._attempts = {candidate.rule: Attempts(candidate) for candidate in candidates}

    def started(self, module: Module) -> None:
        self._reset(len(module.walk()))

    def pass_started(self, name: str, module: Module) -> None:
        self._rewrites, self._since = 0, time.perf_counter()

    def rewritten(self, rewrite: Rewrite, module: Module) -> None:
        self._rules[rewrite.rule] += 1
        self._rewrites += 1
        self._attempts_of(rewrite.rule).fired += 1

    def missed(self, rule: str, op: Op, reason: str | None) -> None:
        self._attempts_of(rule).miss(reason)

    def _attempts_of(self, name: str) -> Attempts:
        """A pass that is a function counts as a rule."""
        return self._attempts.get(name) or self._attempts.setdefault(
            name, Attempts(Candidate(name, (), None))
        )

    def refused(self, rule: str, op: Op, reason: str) -> None:
        self._refusals[rule, op] = reason

    def pass_finished(self, name: str, module: Module) -> None:
        seconds = round(time.perf_counter() - self._since, 6)
        before, self._ops = self._ops, len(module.walk())
        self._passes.append(
            {
                "name": name,
                "seconds": seconds,
                "ops_before": before,
                "ops_after": self._ops,
                "rewrites": self._rewrites,
            }
        )

    def _refused(self) -> list[tuple[str, str, str]]:
        refusals = self._refusals.items()
        return [(rule, op.label, reason) for (rule, op), reason in refusals if op.region is not None]

    def to_dict(self) -> dict[str, Any]:
        """`passes` in order, `rules` that fired, `attempts` of all rules, and `refused` ops that remain."""
        return {
            "passes": [dict(run) for run in self._passes],
            "rules": dict(self._rules.most_common()),
            "attempts": {name: attempts.to_dict() for name, attempts in self._attempts.items()},
            "refused": [{"rule": rule, "op": op, "reason": reason} for rule, op, reason in self._refused()],
        }

    def __str__(self) -> str:
        passes = [
            (*timing_cells(run), run["ops_after"], change(run["ops_before"], run["ops_after"]))
            for run in self._passes
        ]
        parts = [table("<>>>>", [("Pass", "ms", "Rewrites", "Ops", "Change"), *passes])]
        attempts = {name: self._attempts[name] for name, _ in self._rules.most_common()}
        if fired := [(name, rule.fired, rule.tried, rule.why_not) for name, rule in attempts.items()]:
            parts.append(table("<>><", [("Rule", "Fired", "Tried", "Why not"), *fired]))
        if idle := len(self._attempts) - len(fired):
            parts.append(f"{plural(idle, 'rule')} did not fire; --json lists them with the reasons")
        if refused := self._refused():
            parts.append(table("<<<", [("Refused by", "Op", "Reason"), *refused[:_REFUSALS_SHOWN]]))
            if len(refused) > _REFUSALS_SHOWN:
                parts[-1] += f"\nand {len(refused) - _REFUSALS_SHOWN:,} more, which --json lists"
        return "\n\n".join(parts)
