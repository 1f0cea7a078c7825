"""The one hook through which dumps, timing, counts, provenance and bisection see a run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import attrs

from ..ir.graph.module import Module
from ..ir.graph.op import Op
from ..ir.graph.value import Value


@attrs.define
class Rewrite:
    """One numbered change. `op` is what the rule matched; a whole pass has none."""

    number: int
    rule: str
    op: Op | None
    created: list[Op] = attrs.Factory(list)
    # Each op that was removed, with the operands that it had.
    erased: list[tuple[Op, list[Value]]] = attrs.Factory(list)
    # Each (old, new) whose uses moved.
    replaced: list[tuple[Value, Value]] = attrs.Factory(list)
    # The initializers that were removed.
    dropped: list[Value] = attrs.Factory(list)
    # The ops whose operands changed.
    edited: list[Op] = attrs.Factory(list)
    # What the rule took for granted about the inputs, which only an option can allow.
    assumptions: list[str] = attrs.Factory(list)


@attrs.frozen
class Candidate:
    """A rule that a run could try. Without `kinds` it sees every op."""

    rule: str
    kinds: tuple[str, ...]
    # Why the run leaves it out, if it does.
    excluded: str | None


class Observer:
    """Override any of these and pass an instance to `optimize`. They must not change the module."""

    def planned(self, candidates: Sequence[Candidate]) -> None:
        """Before anything else, with all rules."""

    def started(self, module: Module) -> None:
        """Before the first pass."""

    def pass_started(self, name: str, module: Module) -> None:
        """Before each pass."""

    def inferred(self, module: Module) -> None:
        """Each time that all types and shapes have been inferred from scratch."""

    def rewritten(self, rewrite: Rewrite, module: Module) -> None:
        """After each rewrite."""

    def refused(self, rule: str, op: Op, reason: str) -> None:
        """A rule matched but refused to fire. The same op may be reported again in a later pass."""

    def missed(self, rule: str, op: Op, reason: str | None) -> None:
        """After each attempt that did not fire, with any refusal or point where a pattern failed."""

    def chose_float32(self, reasons: Mapping[Op, str], inputs: str) -> None:
        """Under `float16`, with the ops left out. Ranges are from "given", "generated" or "no" inputs."""

    def pass_finished(self, name: str, module: Module) -> None:
        """After each pass."""

    def finished(self, module: Module) -> None:
        """After the last pass."""


def listening(observers: Iterable[Observer], hook: str) -> list[Observer]:
    """The observers that override a hook."""
    default = getattr(Observer, hook)
    return [each for each in observers if getattr(getattr(each, hook), "__func__", None) is not default]
