"""The layout of If, Loop and Scan, and which of their regions run how often."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, TypeVar

from ..dims.expressions import Dim, at_least, maximum
from .coercion import make_attribute
from .op import Op, is_opaque
from .region import Port, Region
from .value import ABSENT, Value

# Before this opset, every operand of a Scan had a batch axis.
SCAN_WITHOUT_BATCH = 9
# The attributes of a Scan that have an element for each scan output.
PER_SCAN_OUTPUT = ("scan_output_axes", "scan_output_directions")


class State(NamedTuple):
    """A loop-carried value, which each iteration passes to the next."""

    initial: Value
    param: Value
    following: Value
    result: Value


def state_offsets(op: Op) -> tuple[int, int]:
    """Where the states start among the operands and parameters, and among the outputs of a region."""
    return (2, 1) if op.kind == "Loop" else (0, 0)


def state_count(op: Op) -> int:
    """The number of values that an op carries between iterations, even while its body is being edited."""
    if op.kind == "Loop":
        return len(op.operands) - state_offsets(op)[0]
    is_scan = op.kind == "Scan" and op.version >= SCAN_WITHOUT_BATCH
    return len(op.operands) - int(op.attr("num_scan_inputs", 0)) if is_scan else 0


def loop_states(op: Op) -> list[State] | None:
    """None unless the op is a well-formed Loop, or a well-formed Scan without the batch axis of opset 8."""
    is_scan = (
        op.kind == "Scan" and op.version >= SCAN_WITHOUT_BATCH and isinstance(op.attr("num_scan_inputs"), int)
    )
    if len(op.regions) != 1 or not (is_scan or (op.kind == "Loop" and op.regions[0].outputs)):
        return None
    body, (first_operand, first_output) = op.regions[0], state_offsets(op)
    count = min(state_count(op), len(op.operands))
    outputs = body.outputs[first_output:]
    if len(body.params) != len(op.operands) or not 0 <= count <= len(outputs) == len(op.results):
        return None
    columns = op.operands[first_operand:], body.params[first_operand:], outputs, op.results
    return list(map(State, *columns))[:count]


def is_branch(op: Op) -> bool:
    """Whether this is a well-formed If."""
    if op.kind != "If" or len(op.regions) != 2 or len(op.operands) != 1:
        return False
    a, b = op.regions
    return len(a.outputs) == len(b.outputs) == len(op.results) and not (a.params or b.params)


def taken_branch(op: Op) -> Region | None:
    """The region of a well-formed If that its condition provably selects."""
    condition = op.operands[0].elements()
    if condition not in ((0,), (1,)):
        return None
    region: Region | None = op.attr("then_branch" if condition == (1,) else "else_branch")
    return region


def scan_length(scan: Op) -> Dim | None:
    """How often the body of a well-formed Scan runs, if that is known."""
    shape, axes = scan.operand(len(loop_states(scan) or ())).shape or (), scan.attr("scan_input_axes")
    axis = axes[0] if isinstance(axes, tuple) and axes else 0
    return shape[axis] if isinstance(axis, int) and -len(shape) <= axis < len(shape) else None


def _enters_if_counted(loop: Op) -> bool:
    return loop.operands[1] is ABSENT or loop.operands[1].elements() == (1,)


def runs_once(op: Op) -> bool:
    """Whether the body of a well-formed Loop or Scan provably runs at least once."""
    if op.kind == "Scan":
        length = scan_length(op) if Iteration.of(op) else None
        return length is not None and at_least(length, 1)
    count = op.operands[0].elements()
    return _enters_if_counted(op) and (op.operands[0] is ABSENT or bool(count and at_least(count[0], 1)))


def trip_count(loop: Op) -> Dim | None:
    """How often the body of a well-formed Loop runs, unless data decides that."""
    count, condition, body = loop.operands[0].elements(), loop.operands[1], loop.regions[0]
    if condition.elements() == (0,) or (count and at_least(0, count[0])):
        return 0
    going = body.outputs[0]
    while (copy := going.made_by("Identity")) is not None:
        going = copy.operand(0)
    if not _enters_if_counted(loop):
        return None
    if count == (1,) or (going.elements() == (0,) and condition is not ABSENT and runs_once(loop)):
        return 1
    return maximum(count[0], 0) if count and (going is body.params[1] or going.elements() == (1,)) else None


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
        return Iteration(body, states, scanned, stacked)


def seals(body: Region) -> list[tuple[Port, Op]]:
    """The opaque ops that hide a Scan's disputed rows, so that a runtime stacks each as its port declares."""
    pairs = zip(body.ports, (row.producer for row in body.outputs), strict=True)
    bound = ((port, op) for port, op in pairs if port.declared and port.declared.is_binding)
    return [(port, op) for port, op in bound if op is not None and is_opaque(op)]


def _rows(wholes: list[Value], rows: list[Value], axes: tuple[int, ...] | None) -> list[Rows] | None:
    axes = axes or (0,) * len(wholes)
    return list(map(Rows, wholes, rows, axes)) if len(axes) == len(wholes) else None


def scan_directions(op: Op, side: Literal["input", "output"], count: int) -> tuple[int, ...]:
    """For each of an op's `count` scanned inputs or stacked outputs, 1 if it is walked backwards."""
    return op.attr(f"scan_{side}_directions") or (0,) * count


T = TypeVar("T")


def _without(items: Sequence[T], positions: Collection[int], offset: int = 0) -> list[T]:
    return [item for index, item in enumerate(items, -offset) if index not in positions]


def raw_remove_results(op: Op, positions: Collection[int]) -> list[Value]:
    """Remove results from an If, Loop or Scan, and return the values that lost a use.

    The parameter of a removed state is removed too, so its uses must be gone before the rewrite ends.
    """
    states = state_count(op)
    first_operand, first_output = state_offsets(op)
    released = [*op.operands, *(output for region in op.regions for output in region.outputs)]
    gone_states = {position for position in positions if position < states}
    for region in op.regions:
        outputs = _without(region.outputs, positions, first_output)
        region.raw_set_outputs(outputs, _without(region.ports, positions, first_output))
        region.raw_set_params(_without(region.params, gone_states, first_operand))
    op.raw_set_operands(_without(op.operands, gone_states, first_operand))
    op.raw_set_results(_without(op.results, positions))
    for name in PER_SCAN_OUTPUT:
        if op.attr(name):
            rows = _without(op.attr(name), positions, -states)
            del op.attributes[name]
            op.attributes.update({name: make_attribute(rows)} if rows else {})
    return released
