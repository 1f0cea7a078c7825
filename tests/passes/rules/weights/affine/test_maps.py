import numpy as np
import pytest
from harness import check, op_types
from layer_models import feeding, model, of_unknown_rank

import onnxlathe

IMAGE = "x[n,4,5,6]"
ROWS = "x[n,4]"
CONV = "c = Conv(x, W[4,4,1,1], W[4])"
NORM = "BatchNormalization({}, W[4], W[4], W[4], P[4])"


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (f"{IMAGE} v[4]", f"{CONV}; y = BatchNormalization(c, v, W[4], W[4], P[4])"),
        (f"{IMAGE} v[4]", f"{CONV}; y = BatchNormalization(c, W[4], v, W[4], P[4])"),
        (f"{IMAGE} v[4]", f"{CONV}; y = BatchNormalization(c, W[4], W[4], v, P[4])"),
        (f"{IMAGE} v[4]", f"{CONV}; a = Abs(v); y = BatchNormalization(c, W[4], W[4], W[4], a)"),
        ("x[4]", "m = Mul(x, #2); y = BatchNormalization(m, W[1], W[1], W[1], P[1])"),
        (ROWS, "m = MatMul(x, W[4,4]); d = Div(#2, m); y = Add(d, #3)"),
        (ROWS, "r = RandomUniform<shape=[4], low=1.0, high=1.0>(); m = Mul(r, #2); y = Max(m, x)"),
    ],
)
def test_an_op_that_is_no_constant_map(inputs, body):
    check(model(inputs, body))


def test_the_channels_of_an_input_may_be_dynamic():
    source = model("x[2,c,3]", f"m = Mul(x, #2); a = {NORM.format('m')}; y = Conv(a, W[2,4,1])")
    check(source, feeds=feeding(source, x=np.ones((2, 4, 3), np.float32)))


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ([2, 4], "m = MatMul(u, W[4,4]); r = Mul(m, #3)"),
        ([2, 4], f"m = Mul(u, #2); r = {NORM.format('m')}"),
        ([2, 4], "m = Mul(u, W[4]); r = MatMul(m, W[4,4])"),
    ],
)
def test_an_unknown_rank(shape, body):
    source, feeds = of_unknown_rank(shape, body)
    check(source, feeds=feeds)


@pytest.mark.parametrize(
    "body",
    [
        "c = Conv(x, W[4,4,1]); y = BatchNormalization(c, W[4], W[3], W[4], P[4])",
        "c = Conv(x, W[4,4,1]); y = BatchNormalization(c, W[4,5], W[4,5], W[4,5], P[4,5])",
        "c = Conv(x, W[4,4,1]); y = BatchNormalization<training_mode=1>(c, W[4], W[4], W[4], P[4])",
        "s = Mul(x, #2); y = BatchNormalization<training_mode=1>(s, W[4], W[4], W[4], P[4])",
    ],
)
def test_a_malformed_layer_is_left_as_it_is(body):
    source = model("x[2,4,5]", body, infer=False)
    assert op_types(onnxlathe.optimize(source)) == op_types(source)


def test_a_large_constant_is_not_read_as_a_map():
    body = "a = Mul(x, #3); y = Mul(a, W[270000])"
    check(model("x[270000]", body), stays="constant_chain")


def test_arithmetic_on_constants_is_left_to_folding():
    body = "a = Mul(W[4], #3); y = MatMul(x, a)"
    check(model("x[n,4]", body), "Mul MatMul", passes=["affine_before_weights"])
