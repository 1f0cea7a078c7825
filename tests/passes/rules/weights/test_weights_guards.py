"""Near misses of the rules in the weights pass."""

import numpy as np
import pytest
from harness import check
from layer_models import feeding, model, of_unknown_rank

RULE = "pad_into_window"


def test_a_pad_of_unknown_rank_does_not_pass_a_transpose():
    body = "p = Pad(u, @[0,1,0,0,2,0]); t = Transpose<perm=[0,2,1]>(p); r = Conv(t, W[2,2,3])"
    source, feeds = of_unknown_rank([1, 4, 2], body)
    check(source, feeds=feeds, stays=RULE)


@pytest.mark.parametrize(("shape", "outcome"), [("2,3,2,2,6", "fires"), ("a,b,c,d,6", "stays")])
def test_a_pad_does_not_pass_a_reshape_that_needs_a_computed_target(shape, outcome):
    body = """p = Pad(x, @[0,0,0,0,1,0,0,0,0,1]); s = Shape(x); a, b, c, d, e = Split<num_outputs=5>(s);
        n = Mul(a, b); m = Mul(c, d); target = Concat<axis=0>(n, m, @[8]);
        t = Reshape<allowzero=1>(p, target); u = Conv(t, W[2,4,3]); y = Flatten(u)"""
    source = model(f"x[{shape}]", body)
    feeds = feeding(model("x[2,3,2,2,6]", "y = Neg(x)"))
    check(source, feeds=feeds, enable=[RULE], **{outcome: RULE})


def test_a_pool_of_unknown_rank_keeps_its_pad():
    source, feeds = of_unknown_rank([1, 2, 4], "p = Pad(u, @[0,0,1,0,0,1]); r = LpPool<kernel_shape=[3]>(p)")
    check(source, feeds=feeds, stays=RULE)


@pytest.mark.parametrize(("weight", "left"), [("1", "MatMul Log"), ("1e-35", "MatMul Mul Log")])
def test_a_weight_does_not_underflow_before_an_op_that_magnifies_it(weight, left):
    text = f"""g (float[1,2] x) => (float[1,2] y)
        <float[2,2] w = {{{weight},2,{weight},3}}, float c = {{{2**-20}}}>
        {{ m = MatMul(x, w) s = Mul(m, c) y = Log(s) }}"""
    check(text, left, feeds={"x": np.float32([[1e10, 2e10]])})
