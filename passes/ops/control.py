"""How the operands and results of a Loop or Scan line up with its body's parameters and outputs.

    Loop  operands  count    condition  states...        outputs  condition  states...  rows...
          params    counter  condition  states...        results             states...  stacks...
    Scan  operands  states...  scanned...                outputs  states...  rows...
          params    states...  rows...                   results  states...  stacks...

The results of an If line up with the outputs of each branch, which has no parameters.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

from ...ir.analysis.control import loop_states, state_offsets
from ...ir.core import Op, Region, Value


class State(NamedTuple):
    """A loop-carried value, which each iteration passes to the next."""

    initial: Value
    param: Value
    following: Value
    result: Value


class Rows(NamedTuple):
    """A tensor outside the body, of which each iteration reads or writes one row along `axis`.

    The axis is stored as the op gives it, so it may be negative.
    """

    whole: Value
    row: Value
    axis: int


class Iteration(NamedTuple):
    """A well-formed Loop, or a well-formed Scan without the batch axis of opset 8."""

    body: Region
    states: list[State]
    scanned: list[Rows]
    stacked: list[Rows]

    @staticmethod
    def of(op: Op) -> Iteration | None:
        """None for any other op."""
        states = loop_states(op)
        if states is None:
            return None
        body, count = op.regions[0], len(states)
        first_operand, first_output = state_offsets(op)
        after = first_operand + count
        scanned = _rows(op.operands[after:], body.params[after:], op.attr("scan_input_axes"))
        stacked = _rows(op.results[count:], body.outputs[first_output + count :], op.attr("scan_output_axes"))
        if scanned is None or stacked is None:
            return None
        return Iteration(body, [State(*state) for state in states], scanned, stacked)


def _rows(wholes: list[Value], rows: list[Value], axes: tuple[int, ...] | None) -> list[Rows] | None:
    axes = axes or (0,) * len(wholes)
    return list(map(Rows, wholes, rows, axes)) if len(axes) == len(wholes) else None


def scan_directions(op: Op, side: Literal["input", "output"], count: int) -> tuple[int, ...]:
    """For each of an op's `count` scanned inputs or stacked outputs, 1 if it is walked backwards."""
    return op.attr(f"scan_{side}_directions") or (0,) * count
