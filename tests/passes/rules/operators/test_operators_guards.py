"""Near misses of the rules in the operators pass."""

import numpy as np
import pytest
from harness import MAX, enabling, fired_on_malformed, parse
from layer_models import feeding, model
from templates import template

check = enabling("operators")
masked = template(
    "float[1,2,3,4] q, float[1,2,3,4] k, float[1,2,3,4] v, int64[m] d, float[3,3] z",
    "float[1,2,3,4] y",
    """float zero = {0}, float void = {-inf}, int64 one = {1}, float[3] row = {0,1,2},
    int64[2] square = {3,3}, int64[3] columns = {0,1,2}, int64[3,1] rows = {0,1,2}""",
)
SELECTED = "seen = LessOrEqual(columns, rows) mask = Where(seen, zero, void) y = Attention(q, k, v, mask)"
UPPER = "full = Expand(void, square) mask = Trilu(full, one) y = Attention(q, k, v, mask)"


@pytest.mark.parametrize(
    "body",
    [
        SELECTED.replace("zero", "row"),
        SELECTED.replace("columns, rows", "z, row"),
        "shift = Squeeze(d) " + UPPER.replace("one", "shift"),
    ],
    ids=["a level for each column", "no positions", "computed diagonal"],
)
def test_a_mask_must_be_provably_causal(body):
    random = np.random.default_rng(0)
    feeds = {name: random.standard_normal((1, 2, 3, 4), np.float32) for name in "qkv"}
    feeds |= {"d": np.int64([2]), "z": np.eye(3, dtype=np.float32)}
    check(masked(body), opset=23, passes=["operators"], feeds=feeds, stays="causal_attention")


def test_a_mask_of_one_axis_has_no_diagonal():
    source = parse(masked("y = Attention(q, k, v, row)"), 23)
    assert "causal_attention" not in fired_on_malformed(source, enable=["operators"])


FOLDED = """a = Reshape(q, @[1,2,6,4]); p = MatMul(a, k); s = Reshape(p, @[1,4,3,5]); w = Softmax(s);
    b = Reshape(w, @[1,2,6,5]); o = MatMul(b, v); y = Reshape(o, @[1,4,3,4])"""


@pytest.mark.parametrize(
    ("body", "queries", "outcome"),
    [
        (FOLDED, "1,4,3,4", "fires"),
        (FOLDED.replace("p = MatMul(a, k)", "m = MatMul(a, k); p = Sin(m)"), "1,4,3,4", "stays"),
        (FOLDED, "1,3,4,4", "stays"),
        (FOLDED, "2,4,3,2", "stays"),
        (FOLDED.replace("@[1,4,3,4]", "@[1,3,4,4]"), "1,4,3,4", "stays"),
    ],
    ids=["folded", "no product", "uneven groups", "another fold", "another unfold"],
)
def test_reshapes_must_fold_whole_groups_of_heads(body, queries, outcome):
    source = model(f"q[{queries}] k[1,2,4,5] v[1,2,5,4]", body, 23)
    check(source, passes=["operators"], target_opset=23, **{outcome: "attention_of_folded_heads"})


@pytest.mark.parametrize(("target", "outcome"), [("@[1,3,2,2,3,5]", "fires"), ("s", "stays")])
def test_a_shuffle_of_unknown_rank_stays(target, outcome):
    body = f"r = Reshape(x, {target}); t = Transpose<perm=[0,1,4,2,5,3]>(r); y = Reshape(t, @[1,3,6,10])"
    source = model("x[1,12,3,5] int64 s[k]", body)
    check(source, feeds=feeding(source, s=[1, 3, 2, 2, 3, 5]), **{outcome: "depth_to_space"})


@pytest.mark.parametrize(
    ("channels", "phases", "outcome"),
    [("3", "00 10 01 11", "fires"), ("3", "00 10 01 00", "stays"), ("c", "00 10 01 11", "stays")],
)
def test_slices_that_also_name_a_whole_axis(channels, phases, outcome):
    slices = "".join(
        f"s{k} = Slice(x, @[0,{i},{j}], @[{MAX},4,6], @[1,2,3], @[1,2,2]); "
        for k, (i, j) in enumerate(phases.split())
    )
    source = model(f"x[1,{channels},4,6]", slices + "y = Concat<axis=1>(s0, s1, s2, s3)")
    check(source, passes=["operators"], **{outcome: "space_to_depth_of_slices"})


@pytest.mark.parametrize(("length", "outcome"), [(1, "fires"), (12, "stays")])
def test_the_search_for_a_doubled_table_is_bounded(length, outcome):
    chain = "".join(f"e{k + 1} = Sin(e{k}); " for k in range(length))
    rotate = """Xa, Xb = Split<axis=-1, num_outputs=2>(X); Xn = Neg(Xb); Xj = Concat<axis=-1>(Xn, Xa);
        Xc = Mul(X, cos); Xs = Mul(Xj, sin); Xy = Add(Xc, Xs); """
    body = f"e0 = Concat<axis=-1>(f, f); {chain} cos = Cos(e{length}); sin = Sin(e{length}); "
    body += "".join(rotate.replace("X", name) for name in "qk")
    source = model("q[1,2,3,4] k[1,2,3,4] f[1,1,3,2]", body, 23, outputs="qy ky")
    check(source, passes=["operators"], **{outcome: "rotary_embedding"})
