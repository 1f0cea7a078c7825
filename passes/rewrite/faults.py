"""Keeping a model loadable when it has an invalid op in code that never runs.

A runtime refuses a model once it can see that an op must fail, even in a branch that is never taken. Constant
folding would expose the fault, so the operands of a failing op are left unchanged until its branch or loop is
removed.
"""

from __future__ import annotations

from collections.abc import Iterable

from ...ir.analysis.capture import reads
from ...ir.analysis.control import is_branch
from ...ir.core import Op, Region, Value
from ...ir.module import opsets_of
from ..inference.lattice import contradicts
from .worklist import Worklist

# Before this opset, a runtime refuses an If once it sees that the branches give different shapes.
_BRANCHES_MAY_DIFFER = 11


class Faults:
    """Marks values as kept, in addition to those that the user keeps."""

    def __init__(self) -> None:
        self._held: dict[Value, Worklist] = {}

    def hold(self, worklists: Iterable[Worklist]) -> None:
        """Protect the values that failing ops in subgraphs read, and release those that no longer need it."""
        before, self._held = self._held, {}
        for value in before:
            value.kept = False
        for worklist in worklists:
            failing = worklist.inference.failures if worklist.inference else ()
            hidden = [op for op in failing if op.region and op.region.parent]
            for value in _upstream(hidden + _differing_branches(worklist.root)):
                if not value.kept:
                    value.kept, self._held[value] = True, worklist
        for value, worklist in before.items():
            if not value.kept and value.producer is not None and value.producer.region is not None:
                worklist.queue.push(value.producer)
                worklist.queue.push_users(value)

    def finish(self) -> bool:
        """Release all values, and tell whether a fault remains in the model."""
        for value in self._held:
            value.kept = False
        return bool(self._held)


def _differing_branches(root: Region) -> list[Op]:
    """The ops that give the branches of an If different shapes, where the opset does not allow that."""
    if opsets_of(root).get("", 0) >= _BRANCHES_MAY_DIFFER:
        return []
    found = []
    for op in filter(is_branch, root.walk()):
        for a, b in zip(*(region.outputs for region in op.regions), strict=True):
            if a.type is not None and b.type is not None and contradicts(a.type, b.type):
                found += [value.producer for value in (a, b) if value.producer is not None]
    return found


def _upstream(ops: list[Op]) -> list[Value]:
    """The results of the ops, and of all that they depend on."""
    seen = dict.fromkeys(ops)
    loops: set[Op] = set()
    while ops:
        op = ops.pop()
        outputs = [output for region in op.regions for output in region.outputs]
        for value in [*reads(op), *outputs]:
            if value.producer is not None and value.producer not in seen:
                seen[value.producer] = None
                ops.append(value.producer)
            # A loop's parameters come from its operands and outputs. The loop itself may still be removed.
            elif not value.is_constant and value.home and (loop := value.home.parent) and loop not in loops:
                loops.add(loop)
                ops.append(loop)
    return [result for op in seen for result in op.results]
