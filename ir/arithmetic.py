"""Bounds, comparisons, division, min and max of symbolic dimensions."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Mapping

from .dims import (
    MAX_KEY,
    MAX_TERMS,
    Atom,
    Call,
    Dim,
    Expr,
    Monomial,
    Symbol,
    Terms,
    from_atom,
    from_terms,
    multiply_terms,
    symbols,
    terms_of,
    total,
)

_CASE_DEPTH = 3
_MAX_SHIFTED_DEGREE = 6


def bounds(dim: Dim) -> tuple[int, int]:
    """An interval that holds the dimension."""
    if isinstance(dim, int):
        return dim, dim
    low = high = 0
    for monomial, coefficient in dim.terms.items():
        least = most = coefficient
        for atom in monomial:
            if least >= 0 and atom.low >= 0:
                least, most = least * atom.low, most * atom.high
                continue
            corners = (least * atom.low, least * atom.high, most * atom.low, most * atom.high)
            least, most = min(corners), max(corners)
        low, high = low + least, high + most
    return low, high


def at_least(a: Dim, b: Dim) -> bool:
    """Whether a >= b is provable."""
    if isinstance(b, int):
        if isinstance(a, int):
            return a >= b
        low, high = bounds(a)
        if low >= b or high < b or isinstance(a.atom, Symbol):
            return low >= b
    return _nonnegative(a - b, _CASE_DEPTH)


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
    if len(next(iter(gap.terms))) > _MAX_SHIFTED_DEGREE:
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
            terms = {_without(monomial, (atom,)) or (): c for monomial, c in terms.items()}
    return from_terms(terms, limited=False)


def differ(a: Dim, b: Dim) -> bool:
    """Whether a != b is provable."""
    gap = a - b
    return at_least(gap, 1) or at_least(-gap, 1)


def _nonnegative(dim: Dim, depth: int) -> bool:
    if isinstance(dim, int):
        return dim >= 0
    if bounds(dim)[0] >= 0 or _nonnegative_when_shifted(dim):
        return True
    for monomial, coefficient in dim.terms.items():
        if depth and len(monomial) == 1 and isinstance(call := monomial[0], Call):
            rest, (a, b) = from_terms({**dim.terms, monomial: 0}), call.arguments
            if call.function == "floordiv":
                if not isinstance(b, int):
                    return False
                numerator = a - (b - 1) if coefficient > 0 else a
                return _nonnegative(rest * b + numerator * coefficient + (b - 1), depth - 1)
            cases = (_nonnegative(rest + side * coefficient, depth - 1) for side in (a, b))
            one_will_do = call.function == ("max" if coefficient > 0 else "min")
            return any(cases) if one_will_do else all(cases)
    return False


def _nonnegative_when_shifted(dim: Expr) -> bool:
    """Write each atom as its lower bound plus something; `2*n*n - n` then has no negative term."""
    if not 1 < len(next(iter(dim.terms))) <= _MAX_SHIFTED_DEGREE:
        return False
    shifted: Terms = {}
    for monomial, coefficient in dim.terms.items():
        term: Terms = {(): coefficient}
        for atom in monomial:
            term = multiply_terms(term, {(atom,): 1, (): atom.low})
        for part, amount in term.items():
            shifted[part] = shifted.get(part, 0) + amount
    return min(shifted.values()) >= 0


def _commutative(function: str, a: Dim, b: Dim, low: int, high: int) -> Dim:
    for inner, other in ((a, b), (b, a)):
        call = inner.atom if isinstance(inner, Expr) else None
        if isinstance(call, Call) and call.function == function and other in call.arguments:
            return inner
    if isinstance(a, int) or (isinstance(b, Expr) and b.key < a.key):
        a, b = b, a
    return from_atom(Call(function, a, b, low, high))


def minimum(a: Dim, b: Dim) -> Dim:
    if at_least(a, b):
        return b
    if at_least(b, a):
        return a
    return _commutative("min", a, b, *map(min, bounds(a), bounds(b)))


def maximum(a: Dim, b: Dim) -> Dim:
    if at_least(a, b):
        return a
    if at_least(b, a):
        return b
    return _commutative("max", a, b, *map(max, bounds(a), bounds(b)))


def broadcast(a: Dim, b: Dim) -> Dim:
    """The dimension that a and b broadcast to, given that they do. It is not the maximum: 0 and 1 give 0."""
    if a == b or b == 1:
        return a
    if a == 1:
        return b
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    for one, other in ((a, b), (b, a)):
        if bounds(one)[0] > 1 or _is_capped(other, one):
            return one
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return _commutative("broadcast", a, b, max(min(a_low, b_low), 0), max(a_high, b_high))


def _is_capped(dim: Expr, whole: Expr) -> bool:
    """min(n, c) with c > 1 is 1 only if n is, so it never stretches n."""
    call = dim.atom
    if not isinstance(call, Call) or call.function != "min":
        return False
    return call.arguments[0] == whole and at_least(call.arguments[1], 2)


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """The polynomial q with a == q * b, if there is one."""
    if b == 0:
        return None
    lead, scale = next(iter(terms_of(b).items()))
    quotient: Dim = 0
    while a != 0:
        monomial, coefficient = next(iter(terms_of(a).items()))
        rest = _without(monomial, lead)
        if rest is None or coefficient % scale:
            return None
        step = from_terms({rest: coefficient // scale})
        quotient, a = quotient + step, a - step * b
        if monomial in terms_of(a) and a != 0:
            return None  # the product outgrew the size limit
    return quotient


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in factors:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def floordiv(a: Dim, b: Dim) -> Dim:
    """floor(a / b), for b > 0."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if not isinstance(b, int):
        if (quotient := exact_quotient(a, b)) is not None:
            return quotient
        low, high = bounds(a)
        return from_atom(Call("floordiv", a, b, min(low, 0), max(high, 0)))
    whole = from_terms({m: c // b for m, c in terms_of(a).items()})
    rest = from_terms({m: c % b for m, c in terms_of(a).items()})
    if isinstance(rest, int):
        return whole
    common = math.gcd(b, *(c for m, c in rest.terms.items() if m))
    if common > 1:
        return whole + floordiv(from_terms({m: c // common for m, c in rest.terms.items()}), b // common)
    offset = rest.terms.get((), 0)
    inner = rest - offset
    if isinstance(inner, Expr) and isinstance(call := inner.atom, Call) and call.function == "floordiv":
        numerator, divisor = call.arguments
        if isinstance(divisor, int):
            return whole + floordiv(numerator + offset * divisor, divisor * b)
    low, high = bounds(rest)
    return whole + from_atom(Call("floordiv", rest, b, low // b, high // b))


def ceildiv(a: Dim, b: int) -> Dim:
    return floordiv(a + (b - 1), b)


def substitute(dim: Dim, values: Mapping[Atom, Dim]) -> Dim:
    """The dimension with some atoms replaced, simplified anew."""
    if isinstance(dim, int):
        return dim
    parts = []
    for monomial, coefficient in dim.terms.items():
        term: Dim = coefficient
        for atom in monomial:
            if atom in values or isinstance(atom, Symbol):
                term = term * values.get(atom, from_atom(atom))
            elif isinstance(atom, Call):
                a, b = (substitute(argument, values) for argument in atom.arguments)
                term = term * _FUNCTIONS[atom.function](a, b)
        parts.append(term)
    found = total(parts)
    # Only a sum that was beyond the limits on an expression may stay so.
    return found if len(dim.terms) > MAX_TERMS or len(dim.key) > MAX_KEY else from_terms(terms_of(found))


_FUNCTIONS = {"floordiv": floordiv, "min": minimum, "max": maximum, "broadcast": broadcast}
