"""Two linear layers in a row become one."""

import numpy as np
import pytest
from harness import check
from layer_models import model

RULE = "layer_chain"
TOKENS = "t = Transpose<perm=[0,2,1]>(b)"


@pytest.mark.parametrize(
    ("x", "body", "left"),
    [
        ("n,m,4", "a = MatMul(x, W[4,8]); b = Add(a, W[8]); y = MatMul(b, W[8,3])", "MatMul Add"),
        ("4", "a = MatMul(x, W[4,8]); y = MatMul(a, W[8,3])", "MatMul"),
        ("n,4", "a = Gemm<transB=1, alpha=0.5>(x, W[8,4], W[8]); y = Gemm(a, W[8,6], W[6])", "Gemm"),
        ("n,4", "a = Gemm(x, W[4,8], W[8]); e = Exp(x); y = Gemm(a, W[8,4], e)", "Exp Gemm Add"),
        (
            "n,4,5,5",
            "a = Conv<strides=[2,2], pads=[1,1,1,1]>(x, W[6,4,3,3], W[6]); y = Conv(a, W[3,6,1,1])",
            "Conv",
        ),
        ("n,4,5,5", "a = Conv(x, W[6,4,1,1], W[6]); y = Conv<strides=[2,1]>(a, W[3,6,3,2])", "Conv"),
        ("n,4,5,5", "a = Conv(x, W[6,4,1,1]); y = Conv<pads=[1,0,1,2]>(a, W[3,6,3,3])", "Conv"),
        ("n,4,5", "a = Conv<pads=[1,2]>(x, W[6,4,1], W[6]); y = Conv(a, W[3,6,3])", "Conv"),
        ("n,4,5", "a = Conv<group=2>(x, W[8,2,3], W[8]); y = Conv<group=4>(a, W[4,2,1])", "Conv"),
        ("n,4,5", "a = Conv<group=2>(x, W[8,2,1], W[8]); y = Conv<group=2>(a, W[6,4,3])", "Conv"),
        (
            "n,6,4",
            f"a = MatMul(x, W[4,8]); b = Add(a, W[8]); {TOKENS}; r = Reshape(t, @[0,8,2,3]); "
            f"y = Conv(r, W[6,8,1,1])",
            "Transpose Reshape Conv",
        ),
        (
            "n,6,4",
            f"b = MatMul(x, W[4,8]); {TOKENS}; r = Reshape(t, @[0,8,2,3]); y = Conv(r, W[2,8,1,1])",
            "MatMul Transpose Reshape",
        ),
        ("n,4,6", f"b = Conv(x, W[8,4,3], W[8]); {TOKENS}; y = MatMul(t, W[8,5])", "Conv Transpose"),
        ("n,4,1,1", "a = Conv(x, W[8,4,1,1]); f = Flatten(a); y = Gemm(f, W[8,5], W[5])", "Squeeze Gemm"),
    ],
)
def test_chains(x, body, left):
    source = model(f"x[{x}]", body)
    for node in source.graph.node:
        node.name = f"to_{node.output[0]}"
    check(source, left, fires=RULE)


@pytest.mark.parametrize(("channels", "outputs"), [(-1, 8), (32, 8), (32, 24)])
def test_a_computed_target_gets_the_new_channels(channels, outputs):
    body = f"""e = Conv(x, W[16,2,3,3]); g = Relu(e); f = Reshape(g, @[0,16,-1]);
        z = Transpose<perm=[0,2,1]>(f);
        a = MatMul(z, W[16,32]); b = Add(a, W[32]); {TOKENS}; hw = Shape<start=2>(g);
        s = Concat<axis=0>(@[0,{channels}], hw); r = Reshape(t, s); y = Conv(r, W[{outputs},32,1,1])"""
    feeds = [{"x": np.random.default_rng(0).normal(size=(2, 2, h, 5)).astype("f") / 16} for h in (3, 6)]
    check(model("x[n,2,h,w]", body), fires=RULE, feeds=feeds)


@pytest.mark.parametrize(
    ("x", "body"),
    [
        ("n,m,8", "a = MatMul(x, W[8,2]); y = MatMul(a, W[2,8])"),
        ("n,m,4", "a = MatMul(x, W[4,4]); b = MatMul(a, W[4,4]); y = Mul(a, b)"),
        ("n,m,4", "a = MatMul(x, W[4,4]); b = Add(a, #101325); y = MatMul(b, W[4,1])"),
        ("n,4,4", f"b = MatMul(x, W[4,4]); {TOKENS}; y = MatMul(t, W[4,4])"),
        ("n,4,4", "a = Conv(x, W[4,4,1]); y = MatMul(a, W[4,4])"),
        ("n,4,6", "a = Conv(x, W[4,4,1]); r = Reshape(a, @[0,2,12]); y = Conv(r, W[2,2,1])"),
        ("n,4,6", "a = Conv(x, W[4,4,1], W[4]); y = Conv<pads=[1,1]>(a, W[4,4,3])"),
        ("n,4,6", "a = Conv<strides=[2]>(x, W[4,4,1]); y = Conv(a, W[4,4,3])"),
        ("n,4,6", "a = Conv(x, W[4,4,2]); y = Conv(a, W[4,4,2])"),
        ("n,4,6", "a = Conv<group=4>(x, W[4,1,3]); y = Conv(a, W[4,4,1])"),
        (
            "n,4",
            "q = QuantizeLinear(x, #0.1); d = DequantizeLinear(q, #0.1); a = MatMul(d, W[4,4]); "
            "y = MatMul(a, W[4,4])",
        ),
    ],
)
def test_chains_that_stay(x, body):
    check(model(f"x[{x}]", body), stays=RULE)


CHAIN = "a = Conv(x, W[6,4,1]); b = Conv(a, W[2,6,1]); "


@pytest.mark.parametrize(
    "after",
    [
        "r = Relu(b); c = Conv(r, W[2,2,3]); y = GlobalMaxPool(c)",
        "y = GlobalMaxPool(b)",
        "r = Relu(b); y = MaxPool<kernel_shape=[2]>(r)",
        "y = ReduceMin(b)",
    ],
)
def test_not_before_an_op_that_passes_over_nan(after):
    """Two layers make NaN of an infinity, where the merged one would give an infinity that wins."""
    check(model("x[n,4,5]", CHAIN + after), stays=RULE)


@pytest.mark.parametrize("after", ["n = LayerNormalization(b, W[5])", "s = Shape(b); n = Expand(#1, s)"])
def test_a_pool_that_no_infinity_reaches_is_no_obstacle(after):
    check(model("x[n,4,5]", f"{CHAIN}{after}; p = GlobalMaxPool(n); y = Add(b, p)"), fires=RULE)


def test_a_product_that_takes_too_long_is_not_formed(monkeypatch):
    monkeypatch.setattr("onnxlathe.passes.rules.work.linear_maps._MAX_PRODUCT", 40)
    check(model("x[n,4,5]", CHAIN + "y = Relu(b)"), stays=RULE)
