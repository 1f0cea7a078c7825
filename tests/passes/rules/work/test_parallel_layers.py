"""Linear branches that are summed become one layer."""

import numpy as np
import onnx
import pytest
from harness import check
from layer_models import model

import onnxlathe

RULE = "parallel_layers"
LOW = "d = MatMul(x, W[16,2]); u = MatMul(d, W[2,16])"
MAIN = "a = Conv<pads=[1,1,1,1]>(x, W[4,4,3,3], W[4])"
IMAGE = "x[n,4,h,w]"
FEEDS = [
    {"x": np.random.default_rng(0).normal(size=shape).astype("f")} for shape in [(2, 4, 7, 8), (0, 4, 5, 5)]
]


@pytest.mark.parametrize("dtype", ["float", "double"])
@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"a = MatMul(x, W[16,16]); {LOW}; s = Mul(u, #0.3); y = Add(a, s)", "MatMul"),
        (
            f"a = MatMul(x, W[16,16]); b = Add(a, W[16]); {LOW}; c = Add(u, W[16]); y = Sub(c, b)",
            "MatMul Add",
        ),
        (f"{LOW}; s = Add(r, u); a = MatMul(x, W[16,16]); y = Add(s, a)", "MatMul Add"),
        (f"{LOW}; s = Sub(u, r); a = MatMul(x, W[16,16]); y = Sub(s, a)", "MatMul Sub"),
        (f"{LOW}; s = Add(r, u); a = MatMul(x, W[16,16]); y = Sub(a, s)", "MatMul Sub"),
        (
            f"{LOW}; a = MatMul(x, W[16,16]); s = Add(a, r); t = Add(s, W[16]); y = Add(t, u)",
            "MatMul Add Add",
        ),
        (f"{LOW}; a = MatMul(x, W[16,16]); e = Exp(r); y = Sum(r, u, e, a)", "Exp MatMul Sum"),
        (f"{LOW}; s = Add(x, u); a = MatMul(x, W[16,16]); y = Add(s, a)", "MatMul Add"),
    ],
)
def test_adapters(body, left, dtype):
    check(model("x[n,m,16] r[n,m,16]", body, dtype=dtype), left, fires=RULE)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Gemm<transB=1, beta=0.5>(x, W[16,16], W[16]); y = Gemm<alpha=0.3>(d, W[2,16], a)", "Gemm"),
        ("u = MatMul(d, W[2,16]); y = Gemm(x, W[16,16], u)", "Gemm"),
        ("u = Gemm(d, W[2,16], r); a = Gemm(x, W[16,16], W[16]); y = Add(u, a)", "Gemm Add"),
        ("u = Gemm(d, W[2,16]); v = Gemm(r, W[16,16], u); a = Gemm(x, W[16,16]); y = Add(v, a)", "Gemm Gemm"),
    ],
)
def test_adapters_in_gemm(body, left):
    check(model("x[n,16] r[n,16]", f"d = Gemm<transB=1>(x, W[2,16]); {body}"), left, fires=RULE)


def test_the_main_layer_keeps_its_name():
    source = model("x[n,m,16]", f"{LOW}; a = MatMul(x, W[16,16]); y = Add(u, a)")
    for node in source.graph.node:
        node.name = f"to_{node.output[0]}"
    assert [node.name for node in check(source, fires=RULE).graph.node] == ["to_a"]


def test_large_weights_are_merged_in_pieces():
    source = model(
        "x[n,m,700]",
        "a = MatMul(x, W[700,600]); d = MatMul(x, W[700,3]); u = MatMul(d, W[3,600]); y = Add(a, u)",
    )
    w, a, b = (onnx.numpy_helper.to_array(each) for each in source.graph.initializer)
    (merged,) = onnxlathe.optimize(source).graph.initializer
    np.testing.assert_allclose(onnx.numpy_helper.to_array(merged), w + a @ b, atol=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        f"{MAIN}; b = Conv(x, W[4,4,1,1]); s = Add(x, b); y = Add(s, a)",
        f"{MAIN}; b = BatchNormalization(x, W[4], W[4], W[4], P[4]); y = Add(b, a)",
        f"{MAIN}; y = Sub(x, a)",
        f"b = Conv<pads=[1,0,1,0]>(x, W[4,4,3,1]); c = Conv<pads=[0,1,0,1]>(x, W[4,4,1,3]); "
        f"s = Add(b, c); {MAIN}; y = Add(s, a)",
        f'{MAIN}; b = Conv<group=4, auto_pad="SAME_LOWER">(x, W[4,1,2,2]); y = Add(a, b)',
        f"{MAIN}; d = Conv<pads=[1,1,1,1]>(x, W[1,4,3,3]); u = Conv(d, W[4,1,1,1]); y = Add(a, u)",
        f"{MAIN}; d = Conv<pads=[1,1,1,1]>(x, W[2,4,1,1], W[2]); u = Conv(d, W[4,2,3,3]); y = Add(a, u)",
        f"{MAIN}; d = Conv(x, W[4,4,1,1]); "
        f"u = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(d); y = Add(a, u)",
        "a = Conv<group=2, pads=[1,1,1,1]>(x, W[4,2,3,3]); b = Conv<group=4>(x, W[4,1,1,1]); "
        "y = Sum(a, b, x)",
        "a = Conv<group=2, strides=[2,2], pads=[1,1,1,1]>(x, W[8,2,3,3]); "
        "b = Conv<group=4, strides=[2,2]>(x, W[8,1,1,1]); y = Add(a, b)",
        "a = Conv<pads=[2,2,2,2]>(x, W[4,4,5,5]); "
        "b = Conv<dilations=[2,2], pads=[2,2,2,2]>(x, W[4,4,3,3]); y = Add(a, b)",
        "a = Conv<group=4, dilations=[2,2], pads=[2,2,2,2]>(x, W[4,1,3,3]); y = Add(a, x)",
    ],
)
def test_convolutions(body):
    check(model(IMAGE, body), "Conv", fires=RULE, feeds=FEEDS)


@pytest.mark.parametrize("count", [1, 3])
def test_other_ranks(count):
    body = f"a = Conv<pads={[1, 1] * count}>(x, W[2,2{',3' * count}]); "
    body += f"b = Conv(x, W[2,2{',1' * count}]); y = Sum(a, b, x)"
    check(model(f"x[n,2{',4' * count}]", body), "Conv", fires=RULE)


@pytest.mark.parametrize(
    "body",
    [
        # The centres differ.
        f"{MAIN}; b = Conv<pads=[2,2,0,0]>(x, W[4,4,3,3]); y = Add(a, b)",
        'a = Conv<strides=[2,2], auto_pad="SAME_UPPER">(x, W[4,4,3,3]); '
        "b = Conv<strides=[2,2]>(x, W[4,4,1,1]); y = Add(a, b)",
        "a = Conv<dilations=[2,2], pads=[1,1,1,1]>(x, W[4,4,2,2]); y = Add(a, x)",
        # One layer would be more work.
        "a = Conv<pads=[1,0,1,0]>(x, W[4,4,3,1]); b = Conv<pads=[0,1,0,1]>(x, W[4,4,1,3]); y = Add(a, b)",
        "a = Conv<group=4, pads=[1,1,1,1]>(x, W[4,1,3,3]); b = Conv(x, W[4,4,1,1]); y = Add(a, b)",
        # The border differs.
        f"{MAIN}; d = Conv(x, W[2,4,1,1], W[2]); u = Conv<pads=[1,1,1,1]>(d, W[4,2,3,3]); y = Add(a, u)",
        f"{MAIN}; u = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x); y = Add(a, u)",
        # A term is broadcast, read elsewhere, or not linear.
        f"{MAIN}; b = Conv(x, W[1,4,1,1]); y = Add(a, b)",
        f"{MAIN}; b = Conv(x, W[4,4,1,1]); s = Add(a, b); y = Mul(s, a)",
        f"{MAIN}; b = Relu(x); y = Add(a, b)",
        # Digits would be lost.
        f"{MAIN}; b = Sub(x, #101325); y = Add(a, b)",
        f"{MAIN}; b = Sub(x, #100); s = Add(a, b); y = InstanceNormalization(s, P[4], W[4])",
        f"{MAIN}; r = Tanh(x); b = Sub(x, r); y = Add(a, b)",
        f"{MAIN}; s = Add(a, x); q = QuantizeLinear(s, #100); y = DequantizeLinear(q, #100)",
    ],
)
def test_convolutions_that_stay(body):
    check(model(IMAGE, body), stays=RULE, feeds=FEEDS)


def test_guards_of_adapters():
    body = f"a = MatMul(x, W[16,16]); {LOW}; y = Add(a, u)"
    check(model("x[n,m,16]", body), stays=RULE, exact=True)
    check(model("x[n,m,16]", body, dtype="float16"), stays=RULE)
    check(model("x[n,m,16]", f"{LOW}; y = Add(x, u)"), stays=RULE)
    tied = (
        "a = MatMul(x, W1[64,64]); d = MatMul(x, W[64,2]); u = MatMul(d, W[2,64]); s = Add(a, u); t = Tanh(s)"
    )
    check(model("x[n,m,64]", f"{tied}; y = MatMul(t, W1[64,64])"), stays=RULE)


def test_a_factor_before_a_layer_is_carried_into_the_sum():
    body = "h = Mul(x, #0.5); a = MatMul(h, W[64,64]); b = MatMul(x, W[64,64]); y = Add(a, b)"
    check(model("x[n,64]", body), "MatMul", passes=["parallel_layers"], fires="parallel_layers")


def test_a_sum_without_merged_terms_is_kept_whole():
    others = "s = Sin(x); c = Cos(x); t = Add(s, c)"
    body = f"{others}; a = MatMul(x, W[64,64]); b = MatMul(x, W[64,64]); u = Add(t, a); y = Add(u, b)"
    check(model("x[n,64]", body), "Sin Cos Add Gemm", fires="parallel_layers")
