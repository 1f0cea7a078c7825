"""Public operations on a symbolic dimension: substituting numbers for its names, and division."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping

from .arithmetic import at_least, floordiv, substitute
from .core import Region, Value
from .dims import Atom, Dim, Symbol, symbols
from .errors import OptionError


def evaluate(size: Dim, sizes: Mapping[str, int], others: Iterable[str] = ()) -> Dim:
    """The dimension with numbers for its names. `others` are further names that the model is known to have.

    A name that the model lacks is an error only if it may be a misspelling of one that gets no number.
    """
    named = {symbol.name: symbol for symbol in symbols(size) if symbol.name}
    if (left := sorted(named.keys() - sizes.keys())) and sizes.keys() - named.keys():
        known = {*named, *others, *_names_in_model(named.values())}
        for name in sizes:
            if name not in known:
                import difflib

                close = difflib.get_close_matches(str(name), left, 1)
                remedy = f"did you mean '{close[0]}'?" if close else f"give one of {', '.join(left)}"
                raise OptionError(f"no dimension is named '{name}'; {remedy}")
    values: dict[Atom, Dim] = {}
    for name, symbol in named.items():
        if name in sizes:
            values[symbol] = _checked(symbol, sizes[name])
    try:
        return substitute(size, values)
    except ZeroDivisionError:
        raise OptionError(f"these values make a divisor in {size} zero; give other values") from None


def _checked(symbol: Symbol, number: object) -> int:
    """An expression was simplified under the bounds of its symbols, and is wrong outside them."""
    if isinstance(number, numbers.Integral) and symbol.low <= int(number) <= symbol.high:
        return int(number)
    raise OptionError(
        f"the dimension '{symbol.name}' cannot be {number!r}; give an int from {symbol.low} to {symbol.high}"
    )


def input_symbols(graph: Region) -> set[Symbol]:
    return {symbol for param in graph.params for dim in param.shape or () for symbol in symbols(dim)}


def _names_in_model(found: Iterable[Symbol]) -> set[str]:
    for symbol in found:
        value = symbol.origin[0] if symbol.origin else None
        if isinstance(value, Value) and value.region is not None:
            return {each.name for each in input_symbols(value.region.root) if each.name}
    return set()


def divide(a: Dim, b: Dim) -> Dim:
    """a // b, rounded down as Python does."""
    if b == 0:
        raise ZeroDivisionError("a dimension is divided by zero")
    if at_least(b, 0):
        return floordiv(a, b)
    if at_least(0, b):
        return floordiv(-a, -b)
    raise OptionError(f"the divisor {b} may be positive or negative; evaluate it first")
