"""Symbolic dimensions agree with plain integers."""

import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxlathe.ir.dims.expressions import (
    MAX_KEY,
    MAX_TERMS,
    at_least,
    bounds,
    broadcast,
    dim_text,
    exact_quotient,
    floordiv,
    maximum,
    minimum,
    named,
    names_a_size,
    substitute,
    unknown,
)

A, B = named("a"), named("b")
OPERATIONS = [(operator.add,) * 2, (operator.sub,) * 2, (operator.mul,) * 2, (minimum, min), (maximum, max)]
TREES = st.recursive(
    st.sampled_from("ab") | st.integers(-4, 7),
    lambda trees: (
        st.tuples(st.sampled_from(OPERATIONS), trees, trees)
        | st.tuples(st.just((floordiv, operator.floordiv)), trees, st.integers(1, 6))
    ),
    max_leaves=7,
)


def evaluate(tree, sizes, side):
    if not isinstance(tree, tuple):
        return sizes.get(tree, tree)
    return tree[0][side](evaluate(tree[1], sizes, side), evaluate(tree[2], sizes, side))


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(TREES, TREES)
def test_expressions_bounds_and_proofs_hold_for_every_size(first, second):
    x, y = (evaluate(tree, {"a": A, "b": B}, 0) for tree in (first, second))
    proven, quotient, (low, high) = at_least(x, y), exact_quotient(x, y), bounds(x)
    for a, b in itertools.product((0, 1, 2, 5, 12), repeat=2):
        real_x, real_y = (evaluate(tree, {"a": a, "b": b}, 1) for tree in (first, second))
        sizes = {A.atom: a, B.atom: b}
        assert substitute(x, sizes) == real_x
        assert low <= real_x <= high
        assert real_x >= real_y or not proven
        assert quotient is None or substitute(quotient, sizes) * real_y == real_x


@pytest.mark.parametrize(
    ("dim", "text"),
    [
        (B * A, "a*b"),
        ((A + 1) * (A - 1), "a*a - 1"),
        (floordiv(4 * A + 2, 2), "2*a + 1"),
        (floordiv(floordiv(A, 2), 3), "a//6"),
        (floordiv(A, 2) * 2, "2*(a//2)"),
        (floordiv(A * B, B), "a"),
        (minimum(A, A + B), "a"),
        (maximum(A - 3, 0), "max(a - 3, 0)"),
        (broadcast(A, minimum(A, 512)), "a"),
        (broadcast(A, minimum(A, 1)), "broadcast(a, min(a, 1))"),
        (named("a b") + 1, "(a b) + 1"),
    ],
)
def test_canonical_text(dim, text):
    assert dim_text(dim) == text


def test_unknowns_equal_only_themselves():
    size = unknown()
    assert size - size == 0
    assert size != unknown()


def test_a_name_that_looks_like_a_formula_is_only_a_name():
    assert named("a*b") != A * B


@pytest.mark.parametrize("name", ["", "?", "-1", "None", "*", " unknown "])
def test_placeholders_name_no_size(name):
    assert not names_a_size(name)


@pytest.mark.parametrize("grow", [lambda d: d * d + A, lambda d: maximum(d - B, 0) + minimum(d, 9)])
def test_expressions_stay_small(grow):
    dim = A + B
    for _ in range(60):
        dim = grow(dim)
        assert len(dim.terms) <= MAX_TERMS
        assert len(dim.key) <= MAX_KEY + 2
