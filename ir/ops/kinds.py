"""The sets of operators that share a trait, for rules that are tried on all of them."""

from __future__ import annotations

from .base.operator import OPERATORS
from .base.traits import Trait

# Plain numbers, since the operators of an enum would cost a millisecond at each start.
_BITS = sorted((kind, definition.traits.value) for kind, definition in OPERATORS.items())


def having(trait: Trait) -> tuple[str, ...]:
    bit = trait.value
    return tuple(kind for kind, bits in _BITS if bits & bit)


UNARY = frozenset(having(Trait.UNARY))
BROADCASTING = frozenset(having(Trait.BROADCASTS))
COMMUTATIVE = frozenset(having(Trait.COMMUTES))
BOUNDING = frozenset(having(Trait.BOUNDS))
MOVEMENT = frozenset(having(Trait.MOVES))
RANDOM = frozenset(having(Trait.RANDOM))
QUANTIZERS = frozenset(having(Trait.QUANTIZES))
ROUNDING_ALIKE = frozenset(having(Trait.ROUNDS_ALIKE)) | MOVEMENT
PICKING = frozenset(having(Trait.PICKS)) | MOVEMENT
SATURATING = frozenset(having(Trait.SATURATES))
MAGNIFYING = frozenset(having(Trait.MAGNIFIES))
PERIODIC = frozenset(having(Trait.PERIODIC))
BIASED = frozenset(having(Trait.ADDS_BIAS))
AVERAGING = frozenset(having(Trait.AVERAGES))
STEPS = frozenset(having(Trait.STEPS))
MEASURING = frozenset(having(Trait.MEASURES))
NORMALIZATIONS = frozenset(having(Trait.NORMALIZES))
ARG_REDUCTIONS = having(Trait.LOCATES)
RECURRENT = having(Trait.RECURS)
POOLS = having(Trait.POOLS)
SELECTIONS = having(Trait.SELECTS)
RESHAPES = having(Trait.RESHAPES)
LAYERS = having(Trait.WEIGHS)
MATRIX_PRODUCTS = having(Trait.MULTIPLIES_MATRICES)
SHAPE_ARITHMETIC = having(Trait.TRACKED)
