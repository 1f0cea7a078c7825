"""One rule's edits so far. Nothing is erased until they are accepted, so they can be undone."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence

import attrs

from ...ir.graph.op import Op
from ...ir.graph.value import Value


@attrs.define
class Change:
    """The ops and constants that a rule built, the uses that it moved, and the values that lost a use."""

    created: dict[Op, None] = attrs.Factory(dict)
    constants: dict[Value, None] = attrs.Factory(dict)
    replaced: list[tuple[Value, Value]] = attrs.Factory(list)
    # The ops that were given a new list of operands.
    edited: list[Op] = attrs.Factory(list)
    released: list[Value] = attrs.Factory(list)
    # Set by a rule that is exact in general, but not in this case.
    rounds: bool = False
    # The loop whose ops the rule has rebuilt in front of it. No op was moved, so this can be undone.
    dissolved: Op | None = None
    # How a replacement differs from the value that it replaces, if it provably does.
    misfit: str | None = None
    assumptions: list[str] = attrs.Factory(list)
    # The bytes that the file gains.
    growth: int = 0
    # Why the rule did not fire: the reasons that it gave, each for an op, and where its pattern failed.
    refusals: list[tuple[Op | None, str]] = attrs.Factory(list)
    mismatch: object = None
    # Each op whose operands changed, with the position and old value, or with all of its old operands.
    _moves: list[tuple[Op, int | None, list[Value]]] = attrs.Factory(list)

    @property
    def edits(self) -> bool:
        """Whether there is anything to undo."""
        return bool(self.created or self.constants or self.released or self._moves)

    @property
    def readers(self) -> list[Op]:
        """The ops whose operands have changed."""
        return list({op: None for op, _, _ in self._moves})

    def replace(self, old: Value, new: Value) -> None:
        self.replaced.append((old, new))
        for user, index in list(old.uses):
            self._moves.append((user, index, [old]))
            user.raw_set_operand(index, new)

    def set_operands(self, op: Op, values: Sequence[Value]) -> None:
        self.edited.append(op)
        self.released += op.operands
        self._moves.append((op, None, op.operands))
        op.raw_set_operands(values)

    def undo(self) -> None:
        """Put every use back. What the rule built is then unused."""
        moves, self._moves = self._moves, []
        for op, index, values in reversed(moves):
            self._moves.append((op, index, op.operands if index is None else [op.operands[index]]))
            if index is None:
                op.raw_set_operands(values)
            else:
                op.raw_set_operand(index, values[0])

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        """Temporarily restore the module as it was before the change, and then reapply the change."""
        self.undo()
        yield
        self.undo()

    def doomed(self) -> dict[Op, None]:
        """The ops that accepting the change erases, including those that the rule built but did not use."""
        gone: dict[Op, None] = {}
        lost = Counter[Value]()
        pending = [*self.released, *(result for op in self.created for result in op.results)]
        while pending:
            op = pending.pop().producer
            if op is None or op in gone or op.region is None:
                continue
            if all(lost[result] == len(result.uses) and not result.kept for result in reversed(op.results)):
                gone[op] = None
                lost.update(op.operands)
                pending += op.operands
        return gone
