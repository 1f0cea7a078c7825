"""The size budget: how much the file may grow."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from ...ir.graph.attributes import Kind
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.value import Value
from ...ir.tensors.tensor import SparseTensor, Tensor

_SHARE, _AT_LEAST = 0.01, 4096
# Roughly the bytes of the op that a constant replaces, so a constant this small is always free.
FREE_BYTES = 64
_CONE_LIMIT = 256
_NODE_OVERHEAD = 12


def stored_bytes(data: Tensor | SparseTensor) -> int:
    if isinstance(data, SparseTensor):
        return sum(stored_bytes(part) for part in (data.values, data.indices) if part is not None)
    return len(data.typed[1]) if data.typed and isinstance(data.typed[1], bytes) else data.nbytes


def literal_bytes(op: Op) -> int:
    """The bytes of data that a Constant op holds."""
    if op.kind != "Constant":
        return 0
    total = 0
    for attribute in op.attributes.values():
        if attribute.kind in (Kind.TENSOR, Kind.SPARSE_TENSOR):
            total += sum(map(stored_bytes, attribute.items))
        else:
            total += len(attribute.encoded) if attribute.encoded else 8 * len(attribute.items)
    return total


def node_bytes(op: Op) -> int:
    """A low estimate of an op's bytes in the file, without the names that a replacement takes over."""
    return _NODE_OVERHEAD + len(op.extra) + sum([len(operand.name or "") for operand in op.operands])


def released_bytes(ops: Iterable[Op]) -> tuple[int, int]:
    """The bytes of the constants removed with these ops, and of the largest one that they leave.

    Ops that only supplied them with constants are removed too.
    """
    pending = list(dict.fromkeys(ops))
    going, lost, total = set(pending), Counter[Value](), 0
    while pending and len(going) < _CONE_LIMIT:
        op = pending.pop()
        total += literal_bytes(op)
        for operand in op.operands:
            lost[operand] += 1
            if lost[operand] != len(operand.uses) or operand.kept:
                continue
            producer, home = operand.producer, operand.home
            if producer is None and home is not None and operand.tensor is not None:
                total += stored_bytes(home.initializers[operand])
            elif producer and operand.tensor and producer not in going and len(producer.results) == 1:
                going.add(producer)
                pending.append(producer)
    left = (value.tensor.nbytes for value, count in lost.items() if value.tensor and count < len(value.uses))
    return total, max(left, default=0)


class Budget:
    """Neither a single rewrite nor all rewrites together may grow the file by more than `total`.

    Later rewrites may spend what an earlier one saves, so a run seldom leaves work for a second run's budget.
    """

    def __init__(self, module: Module, threshold: int | None) -> None:
        size = module.source_size
        if size is None:
            regions = list(module.regions())
            size = sum(stored_bytes(data) for region in regions for data in region.initializers.values())
        self.total = max(int(size * _SHARE), _AT_LEAST) if threshold is None else threshold
        self.remaining, self._is_default = self.total, threshold is None

    def allows(self, growth: int, largest_left: int = 0) -> bool:
        """A second copy of a weight saves one op, so by default it gets a quarter of the budget at most."""
        if self._is_default and min(growth, largest_left) > self.total // 4:
            return False
        return growth <= max(min(self.remaining, self.total), 0) + FREE_BYTES

    def spend(self, growth: int) -> None:
        self.remaining -= growth
