"""Near misses of the rules in the shapes pass."""

import numpy as np
import pytest
from harness import check
from layer_models import model
from templates import template

indexed = template(
    "$inputs",
    "float[$result] y",
    """int64 zero = {0}, int64 one = {1}, int64[1] last = {-1},
    int64[2,1] pair = {0,1}""",
    inputs="",
    result="?,?",
)
RANGES = """size = Shape(z) b = Gather(size, zero) t = Gather(size, one) rows = Range(zero, b, one)
    c = Range(zero, t, one) r = Unsqueeze(rows, last) """


def data(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize(("to", "outcome"), [(11, "fires"), (16, "stays"), (8, "stays")])
def test_a_fill_is_cast_only_to_a_native_type(to, outcome):
    body = "s = Shape(x); f = ConstantOfShape<value=float[1] {3}>(s); "
    body += f"c = Cast<to={to}>(f); y = Cast<to=6>(c)"
    check(model("x[n,m]", body), skip=["cast_chain"], **{outcome: "cast_of_fill"})


@pytest.mark.parametrize(("length", "outcome"), [(4, "fires"), (4000, "stays")])
def test_the_indices_of_stacked_windows_must_fit_the_budget(length, outcome):
    parts = "".join(
        f"s{k} = Slice(x, @[{k}], @[{k + length}], @[0]); u{k} = Unsqueeze(s{k}, @[0]); " for k in range(3)
    )
    check(model("x[4002,8]", parts + "y = Concat<axis=0>(u0, u1, u2)"), **{outcome: "stacked_windows"})


@pytest.mark.parametrize(("source", "outcome"), [("f", "fires"), ("g", "stays")])
def test_a_gather_in_order_stays_if_no_single_op_gives_its_shape(source, outcome):
    body = RANGES + f"f = Reshape(z, last) g = Sin(f) o = Mul(r, t) i = Add(c, o) y = Gather({source}, i)"
    check(indexed(body, "float[b,t] z"), **{outcome: "gather_in_order"})


ROW_STARTS = """size = Shape(x) n = Gather(size, one) t = Size(z) c = Range(zero, t, one) o = Mul(pair, n)
    i = Add(c, o) f = Reshape(x, last) g = Gather(f, i) y = Flatten(g)"""


@pytest.mark.parametrize(
    ("body", "more", "outcome"),
    [
        (ROW_STARTS, (), "fires"),
        (ROW_STARTS, (2,), "stays"),
        (ROW_STARTS.replace("i = Add(c, o)", "e = Add(c, o) i = Add(e, zero)"), (), "stays"),
        (ROW_STARTS.replace("Reshape(x, last)", "Reshape(x, s)"), (), "stays"),
    ],
    ids=["matrix", "three axes", "no term for the columns", "unknown rank"],
)
def test_row_starts_need_a_flattened_matrix_and_a_term_for_the_columns(body, more, outcome):
    text = indexed(body, f"float[{','.join(map(str, (2, 'm', *more)))}] x, float[t] z, int64[k] s")
    feeds = {"x": data(2, 5, *more), "z": data(3), "s": np.int64([-1])}
    check(text, passes=["shapes"], feeds=feeds, **{outcome: "gather_of_row_starts"})


@pytest.mark.parametrize(("keep", "outcome"), [([], "fires"), (["i"], "stays")])
def test_a_corner_stays_if_its_indices_are_kept(keep, outcome):
    body = """wr = Expand(r, size) wc = Expand(c, size) ur = Unsqueeze(wr, last) uc = Unsqueeze(wc, last)
        i = Concat<axis=-1>(ur, uc) y = GatherND(x, i)"""
    text = indexed(RANGES + body, "float[b,n] x, float[b,t] z")
    check(text, keep=keep, feeds={"x": data(2, 5), "z": data(2, 3)}, **{outcome: "gather_by_ranges"})
