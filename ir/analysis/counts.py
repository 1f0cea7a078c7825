"""How often each operator occurs."""

from __future__ import annotations

from collections import Counter

from ..graph.module import Module
from .dataflow import needed_by


def operator_counts(module: Module, *, reachable: bool = True) -> Counter[tuple[str, str]]:
    """Count ops by (domain, name), through regions and called functions, each op once.

    The standard domain is `""`. A function's body counts once however often it is called. With
    `reachable=False`, ops that no output needs and functions that nothing calls count too.
    """
    if not reachable:
        return Counter((op.domain, op.op_type) for op in module.walk())
    counts: Counter[tuple[str, str]] = Counter()
    pending, seen = [module.graph], {module.graph}
    while pending:
        root = pending.pop()
        ops = root.walk()
        needed = needed_by(root.outputs, ops)
        for op in ops:
            if op in needed:
                counts[op.domain, op.op_type] += 1
                if (function := module.callee(op)) and function.body not in seen:
                    seen.add(function.body)
                    pending.append(function.body)
    return counts
