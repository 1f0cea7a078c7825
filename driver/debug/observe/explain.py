"""Provenance: what became of one node or tensor of the source, or what one rule did."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from typing import Any

from ...ir.errors import OptionError, printable
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.printer import Printer
from ...ir.graph.value import Value
from ...passes.observer import Candidate, Observer, Rewrite
from ...tables import plural
from .attempts import NO_MATCH, Attempts


class Explain(Observer):
    """Follows the nodes and tensors of one name, or else the rule of that name, through a run.

    `str` gives their history.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._source: list[str] = []
        self._steps: list[dict[str, Any]] = []
        self._result: list[str] = []
        self._attempts: dict[str, Attempts] = {}
        self._kinds: set[str] = set()
        self._is_rule = False

    def planned(self, candidates: Sequence[Candidate]) -> None:
        self._attempts = {candidate.rule: Attempts(candidate) for candidate in candidates}

    def started(self, module: Module) -> None:
        self._printer, self._pass = Printer(), ""
        self._steps = []
        self._refusals: set[tuple[str, Op]] = set()
        values = [value for region in module.regions() for value in region.values() if value.name != ""]
        self._followed = dict.fromkeys(value for value in values if self._name in _names(value))
        self._kinds = {value.producer.kind for value in self._followed if value.producer}
        self._is_rule = not self._followed and self._name in self._attempts
        if not self._followed and not self._is_rule:
            names = {name for value in values for name in _names(value) if name} | set(self._attempts)
            close = ", ".join(f"'{name}'" for name in difflib.get_close_matches(self._name, sorted(names)))
            remedy = f"the closest are {close}" if close else "`onnxlathe print` shows the names"
            raise OptionError(f"the model has no node or tensor named '{self._name}'; {remedy}")
        self._source = self._lines()

    def pass_started(self, name: str, module: Module) -> None:
        self._pass = name

    def rewritten(self, rewrite: Rewrite, module: Module) -> None:
        replaced, followed = dict(rewrite.replaced), self._followed
        events = []
        if rewrite.op is not None and self._concerns(rewrite.rule, rewrite.op):
            self._attempts[rewrite.rule].fired += 1
            if self._is_rule:
                events.append(f"fired on {printable(rewrite.op.label)}")
        for value in list(followed):
            if value in replaced:
                del followed[value]
                followed[replaced[value]] = None
                events.append(f"replaced by {self._describe(replaced[value])}")
            elif copies := _copies(value, rewrite, module):
                followed.update(dict.fromkeys(copies))
                events += [f"inlined as {self._describe(copy)}" for copy in copies]
                if value.region is None:
                    del followed[value]
            elif value.region is None:
                del followed[value]
                events.append(self._removal(rewrite))
            elif value.producer is not None and value.producer is rewrite.op:
                events.append(f"changed to {self._describe(value)}")
        for event in dict.fromkeys(events):
            self._note(rewrite.number, rewrite.rule, event)

    def refused(self, rule: str, op: Op, reason: str) -> None:
        if (rule, op) not in self._refusals and any(result in self._followed for result in op.results):
            self._refusals.add((rule, op))
            self._note(None, rule, f"refused: {printable(reason)}")

    def missed(self, rule: str, op: Op, reason: str | None) -> None:
        if self._concerns(rule, op):
            self._attempts[rule].miss(reason)

    def _concerns(self, rule: str, op: Op) -> bool:
        if self._is_rule:
            return rule == self._name
        return rule in self._attempts and any(result in self._followed for result in op.results)

    def _relevant(self) -> dict[str, Attempts]:
        """The rules that were tried on what is followed, and those for its operators that were left out."""
        if self._is_rule:
            return {self._name: self._attempts[self._name]}
        return {
            name: attempts
            for name, attempts in self._attempts.items()
            if attempts.tried
            or (attempts.candidate.excluded and not self._kinds.isdisjoint(attempts.candidate.kinds))
        }

    def _rule_lines(self) -> Iterator[str]:
        unmatched = []
        for name, attempts in self._relevant().items():
            counts = f"tried {plural(attempts.tried, 'time')}, fired {attempts.fired:,}"
            if self._is_rule:
                yield counts if attempts.tried else f"not tried, since {attempts.why_not}"
                yield from (f"{plural(n, 'time')}: {reason}" for reason, n in attempts.reasons.most_common())
            elif attempts.why_not == NO_MATCH and not attempts.fired:
                unmatched.append(f"{name} ({attempts.tried:,})")
            elif not attempts.fired:
                yield f"{name}: {counts + ':' if attempts.tried else 'not tried, since'} {attempts.why_not}"
        if unmatched:
            yield f"tried without a match: {', '.join(unmatched)}"

    def pass_finished(self, name: str, module: Module) -> None:
        """Cuts and the removal of functions are not numbered rewrites."""
        roots = set(module.roots)
        gone = [value for value in self._followed if value.region is None or value.region.root not in roots]
        for value in gone:
            del self._followed[value]
        if gone and not self._followed:
            self._note(None, None, "removed")

    def finished(self, module: Module) -> None:
        self._result = self._lines()

    def _removal(self, rewrite: Rewrite) -> str:
        if not rewrite.replaced:
            return "removed" if rewrite.op is None else "removed, since nothing needs it"
        return f"removed in favour of {self._describe(rewrite.replaced[-1][1])}"

    def _note(self, number: int | None, rule: str | None, event: str) -> None:
        self._steps.append({"pass": self._pass, "rewrite": number, "rule": rule, "event": event})

    def _describe(self, value: Value) -> str:
        printer = self._printer
        if value.producer is not None and value.region is not None:
            return printer.op(value.producer)
        if value.is_constant and value.tensor is not None:
            return f"{printer.name(value)} = constant {printer.tensor(value.tensor)}"
        return f"{printer.name(value)}: {printer.type(value.type)}"

    def _lines(self) -> list[str]:
        return list(dict.fromkeys(map(self._describe, self._followed)))

    def to_dict(self) -> dict[str, Any]:
        """As JSON data: the IR in `source` and `result`, the `steps` between, and the rules' `attempts`."""
        story = {"name": self._name, "source": self._source, "steps": self._steps, "result": self._result}
        return story | {"attempts": {name: attempts.to_dict() for name, attempts in self._relevant().items()}}

    def __str__(self) -> str:
        lines = [f"{printable(self._name)}:", *(f"  source: {line}" for line in self._source)]
        for step in self._steps:
            number = step["rewrite"] and f"rewrite {step['rewrite']}"
            who = ", ".join(filter(None, [step["pass"], number, step["rule"]]))
            lines.append(f"  {printable(who)}: {step['event']}")
        if not self._steps and not self._is_rule:
            lines.append("  no rule matched it")
        if not self._is_rule:
            lines += [f"  result: {line}" for line in self._result or ["gone"]]
        return "\n".join([*lines, *(f"  {printable(line)}" for line in self._rule_lines())])


def _names(value: Value) -> tuple[str | None, str | None]:
    return value.name, value.producer.name if value.producer else None


def _copies(value: Value, rewrite: Rewrite, module: Module) -> list[Value]:
    """The clones that inlining a region or a function made of a result. They keep the end of its name."""
    op, callee = value.producer, rewrite.op and module.callee(rewrite.op)
    if op is None or not value.name or not (op.region is None or (callee and op.region.root is callee.body)):
        return []
    results = (result for made in rewrite.created if made.op_type == op.op_type for result in made.results)
    return [result for result in results if f"/{result.name}".endswith(f"/{value.name}")]
