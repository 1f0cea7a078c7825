"""What an op that always runs proves about dimensions, given that the model runs without error."""

from __future__ import annotations

import bisect
from collections.abc import Iterator

from ...ir.dims.expressions import Dim, Expr, Symbol, at_least, bounds, number_between, substitute
from ...ir.graph.op import Op
from ...ir.ops.base.axes import normal_axes, stated_axis
from ...ir.ops.base.operator import OPERATORS, operator_of
from ...ir.ops.base.positive import is_filled, note_positive
from ...ir.ops.reshape import Reshape
from ...ir.types.value_types import static

# The operators that `_lower_bounds` knows.
BOUNDING_KINDS = frozenset({"Conv", "Gather", "Pad", "Reshape", "Squeeze"})
# A lower bound is sought this far above the one that is known.
_REACH = 1 << 16


def _lower_bounds(op: Op) -> Iterator[tuple[Dim | None, int]]:
    shape = op.result.shape or ()
    if op.kind == "Pad":  # it cannot crop more than there is
        yield from ((size, 0) for size in shape)
    elif op.kind == "Conv":  # its kernel fits at least once
        yield from ((size, 1) for size in shape[2:] if not op.attr("auto_pad", "").startswith("SAME"))
    elif op.kind == "Gather":  # each index is in range, even if the result is empty
        table, axis = op.operand(0).shape or (), stated_axis(op)
        if axis in range(-len(table), len(table)) and (indices := static(op.operand(1).elements())):
            yield table[axis], max(max(indices) + 1, -min(indices))
    elif op.kind == "Squeeze":  # each axis that it names has one element
        source = op.operand(0).shape
        yield from (
            ((source or ())[axis], 1) for axis in normal_axes(op.ints("axes"), op.operand(0).rank) or ()
        )
    elif not is_filled(op.result) and (reshape := Reshape.of(op)).target and not reshape.allow_zero:
        # Next to a -1 no dimension is 0, and beyond the operand's rank a 0 has nothing to copy.
        source = reshape.x.shape
        first = 0 if -1 in reshape.target else len(reshape.target if source is None else source)
        if first < len(reshape.target):
            yield from ((size, 1) for size in reshape.sizes(source)[first:])


def _first_possible(size: Expr, least: int, symbol: Symbol) -> int:
    """A number below which the symbol keeps the dimension under `least`, whatever the other symbols are."""

    def is_possible(highest: int) -> bool:
        number = number_between(symbol.low, highest) if highest > symbol.low else highest
        try:
            return bounds(substitute(size, {symbol: number}))[1] >= least
        except ZeroDivisionError:  # what a runtime makes of that is not defined
            return True

    if symbol.low < 0 or is_possible(symbol.low):
        return symbol.low
    return symbol.low + bisect.bisect(range(symbol.low, symbol.low + _REACH), False, key=is_possible)


def raise_lower_bounds(op: Op) -> list[Symbol]:
    """Raise the lower bounds that an inferred op proves, and return the symbols whose bounds rose."""
    raised = []
    for size, least in (
        operator_of(op).lower_bounds() if op.kind in OPERATORS else _lower_bounds(op)
    ):  # TRANSITION
        if isinstance(size, Expr) and not at_least(size, least):
            for symbol in size.symbols:
                if symbol.low < (low := _first_possible(size, least, symbol)) <= symbol.high:
                    symbol.low = low
                    raised.append(symbol)
            if least > 0:
                raised += note_positive(size)
    return raised
