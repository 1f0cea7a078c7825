"""Whether an op is allowed in the result. The review, the decompositions and the last check all ask here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from ...ir.errors import OptionError, warn
from ...ir.graph.op import Op

# Says why an op is not allowed, or returns None. It may judge by the operator, or by its form and types.
Predicate: TypeAlias = Callable[[Op], str | None]
_LABELS_SHOWN = 5


class Restrictions:
    """What the options of one run rule out. It is false if they rule out nothing.

    An op that fails one of the `wishes` is replaced like any other, but it is no error if it cannot be.
    """

    def __init__(
        self,
        demands: Sequence[Predicate] = (),
        wishes: Sequence[Predicate] = (),
        lacks: Callable[[str], bool] = lambda kind: False,
    ) -> None:
        """`lacks` says whether the predicates rule out an operator in all its forms."""
        self._demands, self._wishes, self.lacks = demands, wishes, lacks
        self._predicates = [*demands, *wishes]
        # For the error: why an op could not be decomposed, and the op of the source that one came from.
        self.obstacles: dict[Op, str] = {}
        self.origins: dict[Op, str] = {}

    def __bool__(self) -> bool:
        return bool(self._predicates)

    def objection(self, op: Op) -> str | None:
        """Why the op is not allowed, or None."""
        return _first_objection(self._predicates, op)

    def introduced(self, new: Iterable[Op], spare: list[str]) -> str | None:
        """The objection to new ops, if any.

        `spare` holds the kinds of replaced ops that were also ruled out.
        """
        for op in new:
            if objection := self.objection(op):
                if op.kind not in spare:
                    return objection
                spare.remove(op.kind)
        return None

    def enforce(self, ops: Iterable[Op], remedy: str) -> None:
        """Raise an error that names the ops which fail a demand."""
        if listed := self._offenders(ops, self._demands):
            raise OptionError(f"cannot replace {listed}; {remedy}")

    def warn(self, ops: Iterable[Op]) -> None:
        """Name the ops which fail a wish."""
        if listed := self._offenders(ops, self._wishes):
            warn(f"cannot replace {listed}; the target may not run the result")

    def _offenders(self, ops: Iterable[Op], predicates: Sequence[Predicate]) -> str:
        """Their labels, grouped by their reason."""
        groups: dict[str, list[str]] = {}
        for op in ops:
            if objection := _first_objection(predicates, op):
                reason = f"{objection}, and {self.obstacles[op]}" if op in self.obstacles else objection
                label = f"{op.op_type} in {self.origins[op]}" if op in self.origins else op.label
                groups.setdefault(reason, []).append(label)
        return "; ".join(f"{_listed(labels)} ({reason})" for reason, labels in groups.items())


def _first_objection(predicates: Sequence[Predicate], op: Op) -> str | None:
    return next(filter(None, (predicate(op) for predicate in predicates)), None)


def _listed(labels: list[str]) -> str:
    labels = list(dict.fromkeys(labels))
    rest = len(labels) - _LABELS_SHOWN
    return ", ".join(labels[:_LABELS_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")
