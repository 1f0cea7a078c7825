import numpy as np
import pytest
from harness import check
from layer_models import model

IMAGE, ROWS = "x[n,16,6,7]", "x[n,s,16]"
BARE, CONV = "c = Conv(x, W[8,16,1,1])", "c = Conv(x, W[8,16,1,1], W[8])"
LINEAR = "m = MatMul(x, W[16,8]); c = Add(m, W[8])"
WINDOW = "kernel_shape=[2,2], strides=[2,2]"
COUNTED = f"y = AveragePool<{WINDOW}, pads=[1,1,1,1], count_include_pad=1>(c)"


@pytest.mark.parametrize(
    ("inputs", "body", "left"),
    [
        ("x[n,16,h,w]", f"{CONV}; y = GlobalAveragePool(c)", "GlobalAveragePool Conv"),
        (IMAGE, f"{CONV}; y = AveragePool<{WINDOW}>(c)", "AveragePool Conv"),
        (IMAGE, f"{CONV}; y = AveragePool<{WINDOW}, ceil_mode=1>(c)", "AveragePool Conv"),
        (IMAGE, f"{CONV}; y = AveragePool<{WINDOW}, pads=[1,1,1,1]>(c)", "AveragePool Conv"),
        (IMAGE, f"{BARE}; {COUNTED}", "AveragePool Conv"),
        ("x[n,16,h,w]", f"{BARE}; y = AveragePool<{WINDOW}>(c)", "AveragePool Conv"),
        (
            "x[n,16,h,w]",
            f"{BARE}; p = AveragePool<{WINDOW}>(c); r = Relu(p); d = Conv(r, W[8,8,1,1]);"
            f"y = AveragePool<{WINDOW}>(d)",
            "AveragePool Conv Relu AveragePool Conv",
        ),
        (IMAGE, f"{CONV}; y = ReduceMean<keepdims=0>(c, @[2,3])", "ReduceMean Conv Squeeze"),
        (IMAGE, f"{CONV}; y = ReduceSum(c, @[2,3])", "ReduceSum Conv"),
        ("x[n,16,h,w]", f"{CONV}; y = ReduceSum(c, @[2,3])", None),
        ("x[n,9,16]", f"{LINEAR}; y = ReduceMean<keepdims=0>(c, @[1])", "ReduceMean Gemm"),
        (ROWS, "c = MatMul(x, W[16,8]); y = ReduceMean(c, @[1])", "ReduceMean MatMul"),
        ("x[640,16]", "c = Gemm<beta=2.0>(x, W[16,8], W[8]); y = ReduceMean<keepdims=0>(c, @[0])", None),
    ],
)
def test_layer_after_pooling(inputs, body, left):
    check(model(inputs, body), left, fires="layer_after_pooling")


@pytest.mark.parametrize("kind", ["ReduceMean", "ReduceSum"])
@pytest.mark.parametrize("dtype", ["float", "double"])
def test_the_bias_follows_the_number_of_positions(kind, dtype):
    numbers = np.random.default_rng(0).random((2, 5, 16), np.float32 if dtype == "float" else np.float64)
    source = model(ROWS, f"{LINEAR}; y = {kind}<keepdims=0>(c, @[1])", dtype=dtype)
    check(source, fires="layer_after_pooling", feeds=[{"x": numbers[:, :count]} for count in (5, 1, 0)])


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (IMAGE, f"{CONV}; {COUNTED}"),
        (IMAGE, f"{CONV}; y = AveragePool<{WINDOW}, ceil_mode=1, count_include_pad=1>(c)"),
        (IMAGE, f"{CONV}; y = AveragePool<kernel_shape=[1,1], strides=[4,4], ceil_mode=1>(c)"),
        (IMAGE, f"{CONV}; y = AveragePool<{WINDOW}, pads=[1,1,1,1], dilations=[2,2]>(c)"),
        (IMAGE, f"{CONV}; y = GlobalMaxPool(c)"),
        (IMAGE, f"{CONV}; y = ReduceMean(c, @[1,2])"),
        (IMAGE, f"{CONV}; p = GlobalAveragePool(c); y = Mul(p, c)"),
        (IMAGE, f"{CONV}; p = GlobalAveragePool(c); y = QuantizeLinear(p, #100)"),
        (IMAGE, "c = Conv(x, W[8,16,3,3]); y = GlobalAveragePool(c)"),
        ("x[n,9,16]", "m = MatMul(x, W[16,8]); c = Add(m, W[9,8]); y = ReduceMean(c, @[1])"),
        ("x[64,16]", "c = Gemm<beta=2.0>(x, W[16,8], W[8]); y = ReduceSum(c, @[0])"),
    ],
)
def test_layer_stays_before_pooling(inputs, body):
    check(model(inputs, body, 19), stays="layer_after_pooling", skip="miscounted_ceil_mode")


def test_weight_with_a_batch_axis_adds_no_axis_to_the_result():
    source = model("x[3,500,8]", "c = MatMul(x, W[1,8,16]); y = ReduceMean<keepdims=0>(c, @[1])")
    check(source, "ReduceMean MatMul Squeeze", fires="layer_after_pooling")


@pytest.mark.parametrize(("weight", "bias"), [("inf", "1"), ("1", "inf")])
@pytest.mark.parametrize("positions", ["s", "5"])
def test_an_infinite_layer_moves_only_if_there_are_positions(weight, bias, positions):
    source = f"""g (float[n,{positions},2] x) => (float[n,2] y)
        <float[2,2] w = {{{weight},1,1,1}}, float[2] b = {{{bias},1}}, int64[1] axes = {{1}}> {{
        m = MatMul(x, w) c = Add(m, b) y = ReduceSum<keepdims=0>(c, axes) }}"""
    feeds = {"x": np.ones((3, 0 if positions == "s" else 5, 2), np.float32)}
    check(source, feeds=feeds, **{"stays" if positions == "s" else "fires": "layer_after_pooling"})
