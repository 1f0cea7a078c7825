"""Symbolic integers: canonical polynomials over symbols and a few opaque functions.

Two dimensions that compare equal are the same number in every run. Two that compare unequal may still be the
same number.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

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
        self.origin: tuple[object, int] | None = None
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
        from .evaluation import divide

        return divide(self, other) if isinstance(other, int | Expr) else NotImplemented

    def __rfloordiv__(self, other: int) -> Dim:
        from .evaluation import divide

        return divide(other, self) if isinstance(other, int) else NotImplemented

    def evaluate(self, sizes: Mapping[str, int] | None = None, /, **more: int) -> Dim:
        """The dimension with numbers substituted for these names. It is an int once no symbol is left."""
        from .evaluation import evaluate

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
