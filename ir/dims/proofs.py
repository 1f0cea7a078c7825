"""Proving that one polynomial of dimensions is at most another, as the comparison of costs needs."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Mapping

from .expressions import (
    MAX_SHIFTED_DEGREE,
    MAX_TERMS,
    Atom,
    Call,
    Dim,
    Expr,
    Monomial,
    Symbol,
    Terms,
    at_least,
    floordiv,
    from_atom,
    from_terms,
    multiply_terms,
    substitute,
    symbols,
    terms_of,
    total,
    without_factors,
)


def at_most(a: Dim, b: Dim, *, sizes_from: int = 0) -> bool:
    """Whether a <= b is provable, for all values or once every dimension symbol is at least `sizes_from`.

    A symbol that cannot be that large is taken at its upper bound. False means only "not proved".
    """
    gap = difference(b, a)
    if at_least(_without_common_factors(gap), 0):
        return True
    gap = _without_common_factors(_with_sizes_from(gap, dict.fromkeys(symbols(gap), sizes_from)))
    if at_least(gap, 0):
        return True
    if isinstance(gap, int) or len(gap.terms) > MAX_TERMS or not _divisors(gap):
        return False
    if len(next(iter(gap.terms))) > MAX_SHIFTED_DEGREE:
        return False
    if any(at_least(_without_dominated_terms(each), 0) for each in (gap, _counted_from_one(gap))):
        return True
    return at_least(_without_rounding(gap), 0)


def difference(a: Dim, b: Dim) -> Dim:
    """a - b, exact however many terms it has."""
    return total([a, from_terms({m: -c for m, c in terms_of(b).items()}, limited=False)])


def with_quotients_from(dim: Dim, least: int) -> Dim:
    """The dimension where each size that it divides by some d is at least `least * d`."""
    return _with_sizes_from(dim, {symbol: least * divisor for symbol, divisor in _divisors(dim).items()})


def _with_sizes_from(dim: Dim, lows: Mapping[Symbol, int]) -> Dim:
    raised: dict[Atom, Dim] = {}
    for symbol in symbols(dim):
        larger = copy.copy(symbol)
        if symbol.is_size:
            larger.low = max(symbol.low, min(lows.get(symbol, 0), symbol.high))
        raised[symbol] = from_atom(larger)
    return substitute(dim, raised) if any(symbol.low < low for symbol, low in lows.items()) else dim


def _quotient(atom: Atom) -> tuple[Dim, int] | None:
    """The numerator and divisor of a division by a number."""
    if not isinstance(atom, Call) or atom.function != "floordiv":
        return None
    numerator, divisor = atom.arguments
    return (numerator, divisor) if isinstance(divisor, int) else None


def _divisors(dim: Dim) -> dict[Symbol, int]:
    """The largest number that each symbol is divided by, in one step or several."""
    found: dict[Symbol, int] = {}
    for call in dict.fromkeys(itertools.chain(*terms_of(dim))):
        if not isinstance(call, Call):
            continue
        _, divisor = _quotient(call) or (0, 1)
        for argument in call.arguments:
            inner = _divisors(argument)
            for symbol in symbols(argument):
                if (overall := divisor * inner.get(symbol, 1)) > found.get(symbol, 1):
                    found[symbol] = overall
    return found


def _counted_from_one(dim: Expr) -> Dim:
    """The same number, with each quotient q that may be 0 written as (q + 1) - 1.

    A pool has `q + 1` windows along an axis, so the area of its result becomes one term.
    """
    parts = []
    for monomial, coefficient in dim.terms.items():
        term: Terms = {(): coefficient}
        for atom in monomial:
            factor: Terms = {(atom,): 1}
            if atom.low == 0 and (found := _quotient(atom)):
                factor = {(Call("floordiv", found[0] + found[1], found[1], 1, atom.high + 1),): 1, (): -1}
            term = multiply_terms(term, factor)
        parts.append(from_terms(term, limited=False))
    return total(parts)


def _without_dominated_terms(dim: Dim) -> Dim:
    """A lower bound, in which negative terms cancel larger positive ones, as in `h*w - (h//2)*(w//2)`."""
    terms = dict(terms_of(dim))
    for small, large in itertools.permutations(terms, 2):
        if terms[small] < 0 < terms[large] and _dominates(large, small):
            amount = min(-terms[small], terms[large])
            terms[small] += amount
            terms[large] -= amount
    return from_terms(terms, limited=False)


def _dominates(large: Monomial, small: Monomial) -> bool:
    """Whether each factor of `small` has one of `large` that is no smaller, and the rest are at least 1."""
    if len(small) > len(large) or any(atom.low < 0 for atom in (*large, *small)):
        return False
    if not small:
        return all(atom.low >= 1 for atom in large)
    return any(
        _is_no_smaller(atom, small[0]) and _dominates(large[:k] + large[k + 1 :], small[1:])
        for k, atom in enumerate(large)
    )


def _is_no_smaller(a: Atom, b: Atom) -> bool:
    """Where b is computed from a, the proof must not take a apart, so a symbol stands in for it."""
    large, small = (floordiv(*found) if (found := _quotient(each)) else from_atom(each) for each in (a, b))
    if at_least(large, small):
        return True
    calls = (atom for atom in itertools.chain(*terms_of(large)) if isinstance(atom, Call))
    opaque: dict[Atom, Dim] = {call: from_atom(Symbol(None, call.low, call.high)) for call in calls}
    return bool(opaque) and at_least(substitute(large - small, opaque), 0)


def _without_rounding(dim: Expr) -> Dim:
    """A lower bound of a positive multiple, by `(n - d + 1) / d <= n // d <= n / d`."""
    scaled = []
    for monomial, coefficient in dim.terms.items():
        term: Terms = {(): coefficient}
        scale = 1
        for atom in monomial:
            factor, divisor = _quotient(atom) or (from_atom(atom), 1)
            if coefficient > 0:
                factor -= divisor - 1
            if len(monomial) > 1 and not at_least(factor, 0):
                return dim
            term, scale = multiply_terms(term, terms_of(factor)), scale * divisor
        scaled.append((term, scale))
    common = math.lcm(*(scale for _, scale in scaled))
    return total(
        from_terms({m: c * (common // scale) for m, c in term.items()}, limited=False)
        for term, scale in scaled
    )


def _without_common_factors(dim: Dim) -> Dim:
    """`512*b - b*s` is not negative if `512 - s` is not, which an upper bound may prove."""
    terms = terms_of(dim)
    for atom in next(iter(terms)):
        if atom.low >= 0 and all(atom in monomial for monomial in terms):
            terms = {without_factors(monomial, (atom,)) or (): c for monomial, c in terms.items()}
    return from_terms(terms, limited=False)
