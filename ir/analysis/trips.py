"""How often the body of a well-formed Loop runs."""

from __future__ import annotations

from ..arithmetic import at_least, maximum
from ..core import ABSENT, Op
from ..dims import Dim


def _enters_if_counted(loop: Op) -> bool:
    return loop.operands[1] is ABSENT or loop.operands[1].elements() == (1,)


def is_entered(loop: Op) -> bool:
    """Whether the body provably runs at least once."""
    count = loop.operands[0].elements()
    return _enters_if_counted(loop) and (loop.operands[0] is ABSENT or bool(count and at_least(count[0], 1)))


def trip_count(loop: Op) -> Dim | None:
    """How often the body runs, unless data decides that."""
    count, condition, body = loop.operands[0].elements(), loop.operands[1], loop.regions[0]
    if condition.elements() == (0,) or (count and at_least(0, count[0])):
        return 0
    going = body.outputs[0]
    while (copy := going.made_by("Identity")) is not None:
        going = copy.operand(0)
    if not _enters_if_counted(loop):
        return None
    if count == (1,) or (going.elements() == (0,) and condition is not ABSENT and is_entered(loop)):
        return 1
    return maximum(count[0], 0) if count and (going is body.params[1] or going.elements() == (1,)) else None
