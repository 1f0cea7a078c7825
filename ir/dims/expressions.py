"""Symbolic integers: canonical polynomials over symbols and a few opaque functions.

Two dimensions that compare equal are the same number in every run. Two that compare unequal may still be the
same number.
"""

from __future__ import annotations

import functools
import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol, TypeAlias

from ..errors import OptionError

# Inference assumes that a dimension is below 2**31, as do exporters that cast dimensions to int32.
MAX_SIZE = 2**31 - 1
INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
# An expression with more terms or a longer key is replaced with a fresh unknown.
MAX_TERMS, MAX_KEY = 32, 1024

Dim: TypeAlias = "int | Expr"
Monomial: TypeAlias = "tuple[Atom, ...]"
Terms: TypeAlias = "dict[Monomial, int]"

# Only the order of serials has an effect, so runs that share this counter do not influence each other.
_serials = itertools.count(1)


class Origin(Protocol):
    """The value in whose shape or contents a symbol first appears."""

    def dimension_names(self) -> set[str]: ...


class Atom:
    """A factor of a monomial, known to lie in [low, high]."""

    __slots__ = ("high", "key", "low")

    def __init__(self, key: str, low: int, high: int) -> None:
        self.key, self.low, self.high = key, low, high

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.key == other.key

    def __lt__(self, other: Atom) -> bool:
        return self.key < other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Symbol(Atom):
    """A dimension, or a number from a tensor's data. `origin` is the (value, position) of its first use."""

    __slots__ = ("is_size", "name", "origin", "positive", "serial")

    def __init__(self, name: str | None, low: int, high: int, *, is_size: bool = False) -> None:
        self.name, self.is_size = name, is_size
        self.serial = 0 if name else next(_serials)
        self.origin: tuple[Origin, int] | None = None
        # Expressions of this symbol that the model proves to be at least 1, where bounds cannot say so.
        self.positive: tuple[Expr, ...] = ()
        super().__init__(repr(name) if name else f"?{self.serial:012}", low, high)


class Call(Atom):
    """`floordiv`, `min`, `max` or `broadcast` of two dimensions."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: str, a: Dim, b: Dim, low: int, high: int) -> None:
        self.function, self.arguments = function, (a, b)
        super().__init__(f"{function}({_key(a)},{_key(b)})", low, high)


class Expr:
    """A dimension that is not a plain int. It supports `+`, `-`, `*` and `//`."""

    __slots__ = ("key", "symbols", "terms")

    def __init__(self, terms: Terms, key: str) -> None:
        self.terms, self.key = terms, key
        found: dict[Symbol, None] = {}
        for atom in itertools.chain.from_iterable(terms):
            if isinstance(atom, Symbol):
                found[atom] = None
            elif isinstance(atom, Call):
                found.update((s, None) for a in atom.arguments for s in symbols(a))
        self.symbols = tuple(found)

    @property
    def atom(self) -> Atom | None:
        """The atom, if the expression is nothing else."""
        if len(self.terms) == 1:
            ((monomial, coefficient),) = self.terms.items()
            if coefficient == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __add__(self, other: Dim) -> Dim:
        if other == 0:
            return self
        total = dict(self.terms)
        for monomial, coefficient in terms_of(other).items():
            total[monomial] = total.get(monomial, 0) + coefficient
        return from_terms(total)

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, int):
            return from_terms(multiply_terms(self.terms, other.terms))
        return self if other == 1 else from_terms({m: c * other for m, c in self.terms.items()})

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return 0 if self == other else self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return divide(self, other) if isinstance(other, int | Expr) else NotImplemented

    def __rfloordiv__(self, other: int) -> Dim:
        return divide(other, self) if isinstance(other, int) else NotImplemented

    def evaluate(self, sizes: Mapping[str, int] | None = None, /, **more: int) -> Dim:
        """The dimension with numbers substituted for these names. It is an int once no symbol is left."""
        return evaluate(self, {**(sizes or {}), **more})

    def __repr__(self) -> str:
        return dim_text(self)


def _key(dim: Dim) -> str:
    return str(dim) if isinstance(dim, int) else dim.key


def terms_of(dim: Dim) -> Terms:
    return {(): dim} if isinstance(dim, int) else dim.terms


def multiply_terms(a: Terms, b: Terms) -> Terms:
    total: Terms = {}
    for (left, m), (right, n) in itertools.product(a.items(), b.items()):
        monomial = tuple(sorted(left + right)) if left and right else left or right
        total[monomial] = total.get(monomial, 0) + m * n
    return total


def from_terms(terms: Terms, *, limited: bool = True) -> Dim:
    """The canonical form: no zero terms, highest degree first, a constant as an int."""
    kept = [term for term in terms.items() if term[1]]
    if len(kept) > 1:
        kept.sort(key=lambda term: (-len(term[0]), term[0]))
    if not kept or not kept[0][0]:
        return kept[0][1] if kept else 0
    key = "+".join(["*".join([str(c), *[atom.key for atom in m]]) for m, c in kept])
    if limited and (len(kept) > MAX_TERMS or len(key) > MAX_KEY):
        return number_between(INT64_MIN, INT64_MAX)
    return Expr(dict(terms if len(terms) == 1 else kept), key)  # a copy hashes nothing again


def from_atom(atom: Atom) -> Expr:
    if len(atom.key) > MAX_KEY:
        atom = Symbol(None, atom.low, atom.high)
    return Expr({(atom,): 1}, "1*" + atom.key)


# Exporters write these for a dimension that they do not know. Two of them need not be equal.
_PLACEHOLDERS = frozenset("none null nan unk unknown undefined dynamic dyn any n/a".split())


def names_a_size(name: str) -> bool:
    name = name.strip().lower()
    return any(c.isalpha() for c in name) and name not in _PLACEHOLDERS


def named(name: str) -> Expr:
    """The dimension called `name`. Dimensions with equal names are equal."""
    return from_atom(Symbol(name, 0, MAX_SIZE, is_size=True))


def unknown() -> Expr:
    """A fresh dimension, which equals only itself."""
    return from_atom(Symbol(None, 0, MAX_SIZE, is_size=True))


def number_between(low: int, high: int) -> Expr:
    """A fresh number that is not a dimension, so products of it may overflow."""
    return from_atom(Symbol(None, low, high))


def symbol_name(dim: Dim) -> str | None:
    """The name of a dimension that is a single symbol."""
    return dim.atom.name if isinstance(dim, Expr) and isinstance(dim.atom, Symbol) else None


def symbols(dim: Dim) -> tuple[Symbol, ...]:
    return () if isinstance(dim, int) else dim.symbols


def product(dims: Iterable[Dim]) -> Dim:
    number, factors = 1, []
    for dim in dims:
        if isinstance(dim, int):
            number *= dim
        else:
            factors.append(dim)
    if len(factors) > 1 and all(len(factor.terms) == 1 for factor in factors):
        # Nothing multiplies out, so no step between needs its canonical form.
        return from_terms(functools.reduce(multiply_terms, [f.terms for f in factors], {(): number}))
    rest: Dim = 1
    for factor in factors:
        rest = factor * rest
    return rest * number


def total(dims: Iterable[Dim]) -> Dim:
    """The sum, in linear time, and exact however many terms it has."""
    terms: Terms = {}
    for dim in dims:
        for monomial, coefficient in terms_of(dim).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
    return from_terms(terms, limited=False)


def dim_text(dim: Dim, label: Callable[[Symbol], str] = lambda s: s.name or "?") -> str:
    """The dimension as people write it: `batch*seq + 1`."""
    if isinstance(dim, int):
        return str(dim)

    def factor(atom: Atom, alone: bool) -> str:
        if isinstance(atom, Symbol):
            text = label(atom)
            plain = not atom.name or text.replace(".", "_").isidentifier()
            return text if plain or dim.atom else f"({text})"
        assert isinstance(atom, Call)
        a, b = (dim_text(argument, label) for argument in atom.arguments)
        if atom.function != "floordiv":
            return f"{atom.function}({a}, {b})"
        a, b = (f"({side})" if " " in side or "*" in side else side for side in (a, b))
        return f"{a}//{b}" if alone else f"({a}//{b})"

    text = ""
    for monomial, coefficient in dim.terms.items():
        factors = [factor(atom, coefficient == 1 and len(monomial) == 1) for atom in monomial]
        if abs(coefficient) != 1 or not factors:
            factors.insert(0, str(abs(coefficient)))
        plus, minus = (" + ", " - ") if text else ("", "-")
        text += (minus if coefficient < 0 else plus) + "*".join(factors)
    return text


_CASE_DEPTH = 3
MAX_SHIFTED_DEGREE = 6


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
    if not 1 < len(next(iter(dim.terms))) <= MAX_SHIFTED_DEGREE:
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
        rest = without_factors(monomial, lead)
        if rest is None or coefficient % scale:
            return None
        step = from_terms({rest: coefficient // scale})
        quotient, a = quotient + step, a - step * b
        if monomial in terms_of(a) and a != 0:
            return None  # the product outgrew the size limit
    return quotient


def without_factors(monomial: Monomial, factors: Monomial) -> Monomial | None:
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


def divide(a: Dim, b: Dim) -> Dim:
    """a // b, rounded down as Python does."""
    if b == 0:
        raise ZeroDivisionError("a dimension is divided by zero")
    if at_least(b, 0):
        return floordiv(a, b)
    if at_least(0, b):
        return floordiv(-a, -b)
    raise OptionError(f"the divisor {b} may be positive or negative; evaluate it first")


def _names_in_model(found: Iterable[Symbol]) -> set[str]:
    return next((symbol.origin[0].dimension_names() for symbol in found if symbol.origin), set())
