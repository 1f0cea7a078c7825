"""The queue of ops that are waiting to be visited."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable

from ...ir.graph.op import Op
from ...ir.graph.value import Value


class Queue:
    """Holds each op once."""

    def __init__(self) -> None:
        self.order: deque[Op] = deque()
        # For each op, whether a rewrite touched it.
        self._touched: dict[Op, bool] = {}
        # Ops for whose operands more is known now than when the op was last inferred.
        self.stale: set[Op] = set()

    def seed(self, ops: Iterable[Op]) -> None:
        """Add ops that no rewrite has touched."""
        new = [op for op in ops if op not in self._touched]
        self.order.extend(new)
        self._touched.update(dict.fromkeys(new, False))

    def push(self, op: Op, *, first: bool = False) -> None:
        if op not in self._touched:
            (self.order.appendleft if first else self.order.append)(op)
        self._touched[op] = True

    def push_stale(self, op: Op) -> None:
        """Queue an op and mark it for inference again. A terminator stands for the op that encloses it."""
        if op.is_terminator:
            if op.region is None or op.region.parent is None:
                return
            op = op.region.parent
        self.stale.add(op)
        self.push(op)

    def push_users(self, value: Value) -> None:
        for user, _ in value.uses:
            self.push_stale(user)

    def pop(self) -> tuple[Op, bool]:
        """The next op, and whether a rewrite touched it."""
        op = self.order.popleft()
        return op, self._touched.pop(op)

    def truncate(self, length: int) -> None:
        """Forget the ops that were added since the queue had this length."""
        while len(self.order) > length:
            del self._touched[self.order.pop()]
