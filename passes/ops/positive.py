"""Sizes that are known not to be 0, where the bounds of their symbols cannot say so."""

from __future__ import annotations

import math

from ...ir.arithmetic import at_least, exact_quotient, substitute
from ...ir.dims import MAX_SIZE, Dim, Expr, Symbol, symbols

_MAX_REMEMBERED = 8


class InputSize(Symbol):
    """A dimension of an input. It remembers sums such as `past + seq` that the model proves positive."""

    __slots__ = ("positive",)

    def __init__(self, name: str | None) -> None:
        super().__init__(name, 0, MAX_SIZE, is_size=True)
        self.positive: list[Expr] = []


def is_positive(size: Dim) -> bool:
    """Whether a size is at least 1 in every run that succeeds."""
    if at_least(size, 1):
        return True
    inputs = (symbol for symbol in symbols(size) if isinstance(symbol, InputSize))
    return any(at_least(size, known) for symbol in inputs for known in symbol.positive)


def note_positive(size: Expr) -> list[Symbol]:
    """Remember that a sum of the inputs' sizes is at least 1, and return the symbols that gained."""
    first = size.symbols[0]
    if len(size.symbols) < 2 or not all(isinstance(symbol, InputSize) for symbol in size.symbols):
        return []
    if not isinstance(first, InputSize) or len(first.positive) >= _MAX_REMEMBERED or is_positive(size):
        return []
    first.positive.append(size)
    return [first]


def vanishes_with(size: Dim, other: Dim) -> bool:
    """Whether a size is 0 in every run in which `other` is, as `n` is with `2*n`."""
    if size == other or size == 0:
        return True
    if isinstance(other, int):
        return other != 0
    if exact_quotient(size * math.gcd(*other.terms.values()), other) is not None or at_least(other, size):
        return True
    if len(other.terms) > 1:
        return False
    (factors,) = other.terms
    try:
        return all(atom.low > 0 or substitute(size, {atom: 0}) == 0 for atom in factors)
    except ZeroDivisionError:
        return False
