"""Keeping a model loadable when it has an invalid op in code that never runs.

A runtime refuses a model once it can see that an op must fail, even in a branch that is never taken. Constant
folding would expose the fault, so the operands of a failing op are left unchanged until its branch or loop is
removed. One that remains is also hidden from the loader, since its fault may have shown only after a fold.
"""

from __future__ import annotations

from collections.abc import Iterable

from ...ir.graph.captures import reads
from ...ir.graph.control import is_branch
from ...ir.graph.module import opsets_of
from ...ir.graph.op import Op
from ...ir.graph.region import Region
from ...ir.graph.value import Value
from ...ir.ops.base.lattice import contradicts
from .loader import CORRECTED_SINCE, satisfy_loader
from .worklist import Worklist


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
            for value in _upstream([op for op in _refused(worklist) if op.region is not worklist.root]):
                if not value.kept:
                    value.kept, self._held[value] = True, worklist
        for value, worklist in before.items():
            if not value.kept and value.producer is not None and value.producer.region is not None:
                worklist.queue.push(value.producer)
                worklist.queue.push_users(value)

    def finish(self, main: Worklist) -> bool:
        """Release all values, hide the faults that remain in the model, and tell whether there are any."""
        for value in self._held:
            value.kept = False
        assert main.inference is not None
        return satisfy_loader(main.root, main.inference, _refused(main)) or bool(self._held)


def _refused(worklist: Worklist) -> list[Op]:
    """The ops for which a loader would refuse a model that runs."""
    root, failures = worklist.root, worklist.inference.failures if worklist.inference else {}
    live = ((op, failure) for op, failure in failures.items() if op.region is not None)
    failing = [op for op, failure in live if op.region is not root or not failure.is_certain]
    return failing + _differing_branches(root)


def _differing_branches(root: Region) -> list[Op]:
    """The ends of the branches that give different shapes, where the opset does not allow that."""
    if opsets_of(root).get("", 0) >= CORRECTED_SINCE:
        return []
    found = []
    for op in filter(is_branch, root.walk()):
        pairs = zip(*(region.outputs for region in op.regions), strict=True)
        if any(contradicts(a.type, b.type) or contradicts(b.type, a.type) for a, b in pairs):
            found += [region.terminator for region in op.regions]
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
