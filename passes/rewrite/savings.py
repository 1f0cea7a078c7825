"""Whether a rewrite provably lowers the work."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...ir.analysis.costs import op_cost
from ...ir.dims.expressions import Dim, total
from ...ir.dims.proofs import at_most, difference, with_quotients_from
from ...ir.graph.op import Op
from ...ir.ops.kinds import RESHAPES

# The cost must fall once every symbolic dimension, even one such as `height // 32`, is this large.
SIZES_FROM = 4
# What it costs to run any op at all, in multiply-adds or bytes. It keeps tiny savings from adding ops.
_OP_OVERHEAD = 256
# What one more op really costs a runtime. A saving that is known as a number must outweigh that.
_ADDED_OP = 1 << 16


def objection_to(old: Sequence[Op], new: Sequence[Op]) -> str | None:
    """The multiply-adds must not rise for any shape, and their sum with the bytes moved must fall."""
    before, after = _work(old), _work(new)
    if before is None or after is None:
        return "its cost is not known"
    if not at_most(after[0], before[0], sizes_from=1):
        return "it may take more multiply-adds"
    saved = difference(total(before), total(after))
    if not at_most(1, with_quotients_from(saved, SIZES_FROM), sizes_from=SIZES_FROM):
        return "it does not lower the cost"
    if isinstance(saved, int) and saved < (len(new) - len(old)) * _ADDED_OP:
        return "it saves less than the added ops cost"
    return None


def _work(ops: Iterable[Op]) -> tuple[Dim, Dim] | None:
    """The multiply-adds and the bytes. Runtimes copy nothing to reshape a tensor."""
    counts: list[Dim] = []
    moved: list[Dim] = []
    for op in ops:
        moved.append(_OP_OVERHEAD)
        if op.kind not in RESHAPES:
            cost = op_cost(op)
            if cost.multiply_adds is None or cost.bytes is None:
                return None
            counts.append(cost.multiply_adds)
            moved.append(cost.bytes)
    return total(counts), total(moved)
