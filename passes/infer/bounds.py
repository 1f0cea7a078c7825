"""What an op that always runs proves about dimensions, given that the model runs without error."""

from __future__ import annotations

import bisect

from ...ir.dims.expressions import Expr, Symbol, at_least, bounds, number_between, substitute
from ...ir.graph.op import Op
from ...ir.ops.base.operator import operator_of
from ...ir.ops.base.positive import note_positive

# A lower bound is sought this far above the one that is known.
_REACH = 1 << 16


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
    for size, least in operator_of(op).lower_bounds():
        if isinstance(size, Expr) and not at_least(size, least):
            for symbol in size.symbols:
                if symbol.low < (low := _first_possible(size, least, symbol)) <= symbol.high:
                    symbol.low = low
                    raised.append(symbol)
            if least > 0:
                raised += note_positive(size)
    return raised
