"""Erasing what a rewrite has left unused."""

from __future__ import annotations

from collections.abc import Iterable

from ...ir.graph.op import Op
from ...ir.graph.value import Value, store
from ..observer import Rewrite
from .budget import literal_bytes, node_bytes, stored_bytes
from .queue import Queue


def is_dead(op: Op) -> bool:
    """An op without results exists for its side effects, so it is never dead."""
    # Looking at both ends first keeps this linear while the users of a wide Split are erased in either order.
    if op.results and op.results[0].uses:
        return False
    for result in reversed(op.results):
        if result.uses or result.kept:
            return False
    return bool(op.results)


def sweep(values: Iterable[Value], queue: Queue, record: Rewrite | None) -> int:
    """Erase the unused ones of these values, and then their unused operands. Returns the bytes saved."""
    pending, saved = list(values), 0
    while pending:
        value = pending.pop()
        producer = value.producer
        if value.uses or value.kept:
            if len(value.uses) == 1 and value.tensor is None:
                queue.push(next(iter(value.uses))[0])
        elif producer is None:
            saved += _drop(value, record)
        elif producer.region is None:
            continue
        elif is_dead(producer):
            saved += literal_bytes(producer) + node_bytes(producer)
            pending += _erase(producer, record)
        else:
            queue.push(producer)
    return saved


def _drop(value: Value, record: Rewrite | None) -> int:
    """Remove an initializer, unless it is the default of an input. Returns its bytes."""
    home = value.home
    if home is None or value not in home.initializers or (value.tensor is None and value in home.params):
        return 0
    store(value, "home", None)
    if record is not None:
        record.dropped.append(value)
    return stored_bytes(dict.pop(home.initializers, value))


def _erase(op: Op, record: Rewrite | None) -> list[Value]:
    """Erase one op, and return the values that lost a use."""
    operands = list(op.operands)
    gone = [op]
    for region in op.own_regions:
        gone += region.walk()
        operands += [output for inner in region.regions() for output in inner.outputs]
    for inner in gone[1:]:
        operands += inner.operands
    if record is not None:
        record.erased += [(each, list(each.operands)) for each in gone]
    op.raw_erase()
    return operands
