"""Whether an op is allowed in the result. The review, the decompositions and the last check all ask here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from ...ir.core import Op
from ...ir.errors import OptionError

# Says why an op is not allowed, or returns None. It may judge by the operator, or by its form and types.
Predicate: TypeAlias = Callable[[Op], str | None]
_LABELS_SHOWN = 5


class Restrictions:
    """What the options of one run rule out. It is false if they rule out nothing."""

    def __init__(self, predicates: Sequence[Predicate] = ()) -> None:
        self._predicates = predicates
        # For the error: why an op could not be decomposed, and the op of the source that one came from.
        self.obstacles: dict[Op, str] = {}
        self.origins: dict[Op, str] = {}

    def __bool__(self) -> bool:
        return bool(self._predicates)

    def objection(self, op: Op) -> str | None:
        """Why the op is not allowed, or None."""
        return next(filter(None, (predicate(op) for predicate in self._predicates)), None)

    def introduced(self, new: Iterable[Op], spare: list[str]) -> str | None:
        """The objection to new ops. `spare` are the kinds of replaced ops that were not allowed either."""
        for op in new:
            if objection := self.objection(op):
                if op.kind not in spare:
                    return objection
                spare.remove(op.kind)
        return None

    def enforce(self, ops: Iterable[Op], remedy: str) -> None:
        """Raise an error that names the ops which are not allowed, grouped by their reason."""
        groups: dict[str, list[str]] = {}
        for op in ops:
            if objection := self.objection(op):
                reason = f"{objection}, and {self.obstacles[op]}" if op in self.obstacles else objection
                label = f"{op.op_type} in {self.origins[op]}" if op in self.origins else op.label
                groups.setdefault(reason, []).append(label)
        if groups:
            listed = "; ".join(f"{_listed(labels)} ({reason})" for reason, labels in groups.items())
            raise OptionError(f"cannot replace {listed}; {remedy}")


def _listed(labels: list[str]) -> str:
    labels = list(dict.fromkeys(labels))
    rest = len(labels) - _LABELS_SHOWN
    return ", ".join(labels[:_LABELS_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")
