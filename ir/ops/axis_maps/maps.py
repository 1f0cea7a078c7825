"""Axis maps: a label for each axis of an op's tensors, as in an einsum equation."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ...graph.op import Op
from ..base.axis_map import AxisMap
from ..base.quirks import keeps_layout

_ENTRIES: dict[str, Callable[[Op], AxisMap | None]] = {}
Entry = TypeVar("Entry", bound=Callable[[Op], AxisMap | None])


def maps(*kinds: str) -> Callable[[Entry], Entry]:
    """Register the axis map of these operators. The entry sees only ops whose tensors have known ranks."""

    def register(entry: Entry) -> Entry:
        _ENTRIES.update(dict.fromkeys(kinds, entry))
        return entry

    return register


def axis_map(op: Op) -> AxisMap | None:
    """The map by which a rewrite may rebuild the op. There is none if a runtime's results would change."""
    return None if keeps_layout(op) else specified_map(op)


def specified_map(op: Op) -> AxisMap | None:
    """The map that follows from the specification, if enough is known about the op's operands."""
    entry = _ENTRIES.get(op.kind)
    if entry is None or not op.operands or not op.results:
        return None
    if any(value.shape is None for value in [*op.operands, *op.results] if value.name != ""):
        return None
    return entry(op)
