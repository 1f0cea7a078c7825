"""A scale does not move where a value would then overflow or underflow."""

import numpy as np
import pytest
from harness import check
from layer_models import model


def filled(**numbers):
    return {name: np.full((2, 2), number, np.float32) for name, number in numbers.items()}


@pytest.mark.parametrize(
    ("body", "x", "z"),
    [
        ("s = Mul(x, #1e-10); p = MatMul(s, z); y = Mul(p, #2)", 1e20, 1e20),
        ("s = Mul(x, #1e10); p = MatMul(s, z); y = Mul(p, #1e10)", 1e-25, 1e-25),
        ("s = Mul(x, #1e-10); y = Gemm(s, z)", 1e20, 1e20),
        ("s = Mul(x, #1e-10); p = ReduceSum(s, @[1]); y = Mul(p, #2)", 3e38, 0),
        ("s = Mul(x, #2); p = Mul(s, z); y = Mul(p, #1e10)", 1e30, 1e-30),
        ("s = Mul(x, #2); p = Div(s, z); y = Mul(p, #1e-12)", 1e-35, 1e-37),
        ("a = Mul(x, #2); b = Mul(z, #2); p = Sub(a, b); y = Mul(p, #1024)", 1e37, 1e37),
        ("a = Mul(x, #1e10); b = Gemm(z, W[2,2]); y = MatMul(a, b)", 1e-30, 1e30),
    ],
)
def test_extreme_values_keep_their_results(body, x, z):
    source = model("x[2,2] z[2,2]", f"{body.replace('y =', 'r =')}; m = Abs(r); y = Pow(m, #0.01)")
    check(source, feeds=filled(x=x, z=z))


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("s = Mul(x, #0.125); p = MatMul(s, z); y = Mul(p, #2)", "MatMul Mul"),
        ("s = Div(x, #32768); r = Reshape(s, @[1,1,4]); y = Conv(r, W[1,1,2])", "Reshape Conv"),
        ("m = Gemm(x, W[2,2]); r = Reshape(m, @[4]); y = Mul(r, #1024)", "Gemm Reshape"),
        ("s = Mul(x, #0.0001); y = Gemm(s, W[2,2])", "Gemm"),
    ],
)
def test_a_harmless_scale_moves(body, left):
    check(model("x[2,2] z[2,2]", body), left)


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("c = GlobalMaxPool(x); p = Conv(c, W[8,3,1,1]); y = Mul(p, #-1.82)", "GlobalMaxPool Conv Mul"),
        ("c = GlobalMaxPool(x); p = Conv(c, W[8,3,1,1]); y = Mul(p, #-0.99)", "GlobalMaxPool Conv"),
        ("c = Clip(x, #1); p = Conv(c, W[8,3,1,1]); y = Mul(p, #1.82)", "Clip Conv Mul"),
        ("c = Clip(x, #1, #6); p = Conv(c, W[8,3,1,1]); y = Mul(p, #1.82)", "Clip Conv"),
        (
            "c = Clip(x, #1); f = Flatten(c); p = MatMul(f, W[3,8]); y = Mul(p, #1.82)",
            "Clip Flatten MatMul Mul",
        ),
        ("c = Clip(x, #1); s = Mul(c, #0.3); p = Conv(s, W[8,3,1,1]); y = Sin(p)", "Clip Mul Conv Sin"),
        ("c = Clip(x, #1); s = Mul(c, #0.3); p = Conv(s, W[8,3,1,1]); y = Tanh(p)", "Clip Conv Tanh"),
        ("c = Clip(x, #1); p = Conv(c, W[8,3,1,1]); s = Mul(p, #0.3); y = Cos(s)", "Clip Conv Mul Cos"),
        (
            "c = Clip(x, #1); p = Conv(c, W[8,3,1,1]); q = Conv(p, W[2,8,1,1]); y = Sin(q)",
            "Clip Conv Conv Sin",
        ),
        ("c = Abs(x); p = Conv(c, W[8,3,1,1]); s = Mul(p, #0.3); y = Cos(s)", "Abs Conv Cos"),
    ],
)
def test_a_layer_that_may_read_the_largest_float(body, left):
    x = np.float32([[-np.inf, np.nan, np.nan], [np.inf, 1, -2], [0.5, 1, -2]]).reshape(3, 3, 1, 1)
    check(model("x[3,3,1,1]", body), left, feeds={"x": x})
