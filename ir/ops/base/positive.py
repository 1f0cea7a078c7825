"""Dimensions that are known not to be 0, although the bounds of their symbols do not show it."""

from __future__ import annotations

import math

from ...dims.expressions import Dim, Expr, Symbol, at_least, exact_quotient, substitute, symbols
from ...graph.value import Value

_MAX_REMEMBERED = 8


def is_positive(size: Dim) -> bool:
    """Whether a dimension is at least 1 in every run that succeeds."""
    if at_least(size, 1):
        return True
    return any(at_least(size, known) for symbol in symbols(size) for known in symbol.positive)


def is_filled(value: Value) -> bool:
    """Whether a tensor is provably not empty."""
    return value.shape is not None and all(at_least(size, 1) for size in value.shape)


def has_pixels(image: Value) -> bool:
    """Whether no axis after the batch and the channels can be empty."""
    return image.shape is not None and all(map(is_positive, image.shape[2:]))


def note_positive(size: Expr) -> list[Symbol]:
    """Record that an expression such as `past + seq` is at least 1, and return the affected symbols."""
    first = size.symbols[0]
    if len(first.positive) >= _MAX_REMEMBERED or is_positive(size):
        return []
    first.positive += (size,)
    return [first]


def vanishes_with(size: Dim, other: Dim) -> bool:
    """Whether a dimension is 0 in every run in which `other` is 0, as `n` is for `2*n`."""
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
