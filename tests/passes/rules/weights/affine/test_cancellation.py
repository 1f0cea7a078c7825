"""Inputs at which the source cancels exactly, so that any merged constant shows in the result."""

import numpy as np
import pytest
from harness import check, op_types
from layer_models import model

import onnxlathe

ROWS, IMAGE = "x[2,2]", "x[1,2,2]"
EYE = "e = Reshape(#[1,0,0,1], @[2,2]); k = Reshape(e, @[2,2,1]); o = Reshape(#[1,1], @[2,1,1])"
NORM = "BatchNormalization<epsilon=0.0>"


def on(inputs, values, body, left=None):
    source = model(inputs, f"{EYE}; {body}")
    shape = [dim.dim_value for dim in source.graph.input[0].type.tensor_type.shape.dim]
    return check(source, left, feeds=[{"x": np.resize(np.float32(values), shape)}])


# Each makes a zero of ones.
ZEROS = [
    (ROWS, "a = Sub(#1, x)"),
    (ROWS, "s = Sub(x, #1); a = Mul(s, #3)"),
    (ROWS, "s = Sub(x, #1); a = Div(s, #3)"),
    (ROWS, "s = Sub(x, #1); a = Neg(s)"),
    (ROWS, "a = Gemm(x, e, #[-1,-1])"),
    (ROWS, "a = Gemm<beta=-1e8>(x, e, #[1e-8,1e-8])"),
    (ROWS, "m = MatMul(x, e); a = Sub(m, x)"),
    (ROWS, "m = Mul(x, #[1,-1]); n = LayerNormalization<epsilon=0.0>(m, #[1,1], #[-1,1]); a = Identity(n)"),
    (ROWS, f"r = Abs(x); a = {NORM}(r, #[1,1], #[0,0], #[1,1], #[1,1])"),
    (ROWS, "s = Sub(x, #1); c = IsNaN(x); a = Where(c, #0, s)"),
    (ROWS, "s = Sub(x, #1); t = Sub(#1, x); a = Concat<axis=0>(s, t)"),
    (ROWS, "s = Sub(x, #1); a, q = Split(s, @[1,1])"),
    (IMAGE, "a = Conv(x, k, #[-1,-1])"),
    (IMAGE, "a = ConvTranspose(x, k, #[-1,-1])"),
    (IMAGE, "c = Conv(x, k); a = Sub(c, x)"),
    (IMAGE, "a = InstanceNormalization<epsilon=1.0>(x, #[1,1], #[0,0])"),
    (IMAGE, "m = Mul(x, #[1,-1]); c = Conv(m, k); a = GlobalAveragePool(c)"),
]


@pytest.mark.parametrize("epsilon", ["#1e-8", "#1e-4"])
@pytest.mark.parametrize(("inputs", "zero"), ZEROS)
def test_an_epsilon_does_not_drown(inputs, zero, epsilon):
    on(inputs, [1], f"{zero}; b = Add(a, {epsilon}); y = Reciprocal(b)")


@pytest.mark.parametrize(
    "rest",
    [
        "b = Add(a, #[0.1,1e-8]); y = Log(b)",
        "b = Add(a, #1e-4); d = Div(x, b); y = MatMul(d, e)",
        "b = Add(a, #1e-8); s = Sqrt(b); y = MatMul(s, e)",
        "b = Add(a, #1e-8); m = MatMul(b, e); y = Log(m)",
        "b = Add(a, #1e-4); r = Relu(b); y = Mul(r, #1e6)",
        "b = Gemm(a, e, #[1e-8,1]); y = Log(b)",
        "b = HardSigmoid<alpha=1.0, beta=1e-8>(a); y = Log(b)",
        f"b = {NORM}(a, #[1,1], #[1e-8,1], #[0,0], #[1,1]); y = Log(b)",
    ],
)
def test_an_epsilon_after_a_difference(rest):
    on(ROWS, [1], f"a = Sub(#1, x); {rest}")


@pytest.mark.parametrize(
    "body",
    [
        "m = Mul(x, #0.5); a = Sub(#0.5, m); b = Mul(a, #0.7)",
        "m = Mul(x, #0.5); a = Sub(#0.5, m); b = Div(a, #3)",
        "m = Mul(x, #0.5); a = Sub(#[0.5,2], m); b = Mul(a, #0.7)",
        "a = Gemm<alpha=-1.0>(x, e, #[1,1]); b = Mul(a, #0.7)",
        "a = Sub(#1, x); b = HardSigmoid<alpha=0.7, beta=0.0>(a)",
        "a = Sub(#1, x); m = Mul(e, #0.7); b = MatMul(a, m)",
    ],
)
def test_a_small_difference_keeps_its_digits_before_a_log(body):
    on(ROWS, [1 - 2**-23, 1 - 2**-20], f"{body}; y = Log(b)")


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (ROWS, "m = Mul(x, #0.5); a = Sub(m, #50662.5); y = Mul(a, #3.3)"),
        (ROWS, "m = Mul(x, #0.5); a = Sub(m, #[1,50662.5]); y = Div(a, #3)"),
        (ROWS, "m = Mul(x, #0.5); a = Sub(m, #50662.5); b = Mul(a, #0.001); y = LpNormalization(b)"),
        (ROWS, "m = Mul(x, #7); d = Div(m, #25); y = Sub(d, #28371)"),
        (ROWS, "a = Gemm(x, e, #[-101325,1]); y = Mul(a, #3.3)"),
        (ROWS, "a = Gemm<beta=-101325.0>(x, e, #[1,1]); y = Mul(a, #[3.3,0.7])"),
        (ROWS, f"m = MatMul(x, e); y = {NORM}(m, #[3.3,3.3], #[0,0], #[101325,101325], #[1,1])"),
        (ROWS, f"a = {NORM}(x, #[1,1], #[0,0], #[101325,101325], #[1,1]); y = Mul(a, #3.3)"),
        (ROWS, f"a = {NORM}(x, #[1,1], #[0,0], #[101325,101325], #[1,1]); y = Add(a, #0.3)"),
        (ROWS, f"a = Sub(x, #101325); y = {NORM}(a, #[3.3,3.3], #[0,0], #[0,0], #[1,1])"),
        (ROWS, "a = Sub(x, #101325); b = Add(a, #0.3); y = MatMul(b, e)"),
        (ROWS, "a = Sub(x, #101325); b = Add(a, #2.3); r = Abs(b); y = MatMul(r, e)"),
        (ROWS, "a = Sub(x, #101325); y = HardSigmoid(a)"),
        (ROWS, "a = Sub(x, #101325); y = Gemm(a, W[2,2], W[2])"),
        (ROWS, "a = Gemm(x, e, #[-101325,-101325]); s = HardSigmoid(a); m = Mul(x, s); y = Add(x, m)"),
        (IMAGE, "a = Conv(x, k, #[-101325,1]); y = Mul(a, #3.3)"),
        (IMAGE, "a = ConvTranspose(x, k, #[-101325,1]); y = Div(a, #3)"),
        (IMAGE, "a = Sub(x, #101325); y = Conv(a, W[2,2,1])"),
        (
            "x[1,2,3]",
            "a = Sub(x, #101325); p = GlobalAveragePool(a); f = Flatten(p); y = Add(f, #[0,2000])",
        ),
    ],
)
def test_a_large_mean_is_subtracted_before_anything_rounds(inputs, body):
    on(inputs, [101325, 101324.5, 101325.2578125, 101326.0078125], body)


@pytest.mark.parametrize("weights", ["#[1000.3,-1000.3,1000.3,-1000.3]", "#[99.7,99.7,99.7,99.7]"])
def test_large_products_are_not_cancelled(weights):
    on(
        "x[1,4]",
        [1.001, 0.999, 1.002, 0.998],
        f"a = Sub(x, #1); w = Reshape({weights}, @[4,1]); y = MatMul(a, w)",
        "Sub MatMul",
    )


@pytest.mark.parametrize(
    "body",
    [
        "a = Mul(x, #[1,1e-30]); b = Mul(a, #[1,1e-20])",
        "a = Div(x, #[1,1e30]); b = Div(a, #[1,1e20])",
        "w = Mul(e, #[1,1e-30]); a = MatMul(x, w); b = Mul(a, #[1,1e-20])",
        "w = Mul(e, #[1,1e-30]); a = Mul(x, #[1,1e-20]); b = MatMul(a, w)",
    ],
)
def test_one_channel_does_not_underflow(body):
    on(ROWS, [1, 1e30], f"{body}; y = Log(b)")


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("m = Mul(x, #3); a = Sub(m, #101325); y = Mul(a, #-4)", "Mul Sub"),
        (
            "m = MatMul(x, e); a = Add(m, #[0.3,2]); s = Mul(a, #3); y = LpNormalization(s)",
            "Gemm LpNormalization",
        ),
        (
            "a = Add(x, #1); b = Add(a, #1e-4); d = Div(b, x); m = Mul(d, b); y = MatMul(m, e)",
            "Add Div Mul MatMul",
        ),
        (
            f"a = Gemm(x, e, #[1,1e-20]); b = {NORM}(a, #[1,1e-30], #[1e-9,0], #[0,0], #[1,1]);"
            "r = Relu(b); y = MatMul(r, e)",
            "Gemm Relu MatMul",
        ),
    ],
)
def test_harmless_constants_still_merge(body, left):
    on(ROWS, [0.5, 2], body, left)


@pytest.mark.parametrize("layer", ["Gemm(a, W[700,500])", "Gemm<transB=1>(a, W[500,700])"])
def test_a_shift_enters_a_weight_of_many_blocks(layer):
    check(
        model("x[1,700]", f"c = Mul(W[700], #0.01); a = Add(x, c); m = {layer}; y = Softmax(m)"),
        "Gemm Softmax",
    )


@pytest.mark.parametrize(
    "first",
    [
        "a = Add(x, #0.3)",
        "a = Sub(#[0,0.3], x)",
        "s = Add(x, #0.3); a = Transpose(s)",
        "a = Gemm(x, e, #[0.3,0.3])",
        "m = MatMul(x, e); a = Add(m, x)",
    ],
)
def test_nothing_merges_into_a_constant_that_rounds_to_integers(first):
    on(ROWS, [0.3, 1.4, 2.3, 0.4], f"{first}; b = Add(a, #12582912); y = Sub(b, #12582912)")


NEAR_ONE = [1 + 2**-23, 1 - 2**-20, 1 + 2**-19, 1]


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (ROWS, f"a = Sub(x, #1); y = {NORM}(a, #[1,1], #[0,0], #[0,0], #[1,3e-12])"),
        (ROWS, f"a = Sub(x, #1); y = {NORM}(a, #[1,3e5], #[0,0], #[0,0], #[1,1])"),
        (ROWS, f"a = {NORM}(x, #[1,1], #[0,0], #[1,1], #[1,1]); y = Div(a, #3e-6)"),
        (ROWS, f"a = Gemm(x, e, #[-1,-1]); y = {NORM}(a, #[1,1], #[0,0], #[0,0], #[1,3e-12])"),
        (ROWS, "m = Mul(x, #0.5); a = Sub(m, #0.5); y = Div(a, #[1,3e-6])"),
        (ROWS, "a = Gemm(x, e, #[-1,-1]); y = Div(a, #3e-6)"),
        (ROWS, "a = Gemm<beta=-1e8>(x, e, #[1e-8,1e-8]); y = Div(a, #[1,3e-6])"),
        (ROWS, "a = Sub(x, #1); m = MatMul(a, e); y = Div(m, #3e-6)"),
        (IMAGE, "a = Conv(x, k, #[-1,-1]); y = Div(a, #3e-6)"),
    ],
)
def test_a_mean_is_subtracted_before_a_tiny_deviation_divides(inputs, body):
    on(inputs, NEAR_ONE, body)


@pytest.mark.parametrize("rest", ["y = Reciprocal(b)", "s = Abs(b); y = Log(s)", "y = Div(x, b)"])
def test_a_scale_does_not_enter_a_difference_that_is_magnified(rest):
    body = f"t = Transpose(x); u = Mul(x, #0.5); v = Mul(t, #0.5); a = Sub(u, v); b = Mul(a, #0.7); {rest}"
    on(ROWS, NEAR_ONE, body)


def test_an_error_that_passes_very_many_ops_counts_as_magnified():
    chain = "; ".join(f"s{k + 1} = Sin(s{k})" for k in range(99))
    source = model("x[n,4]", f"a = Sub(#1, x); s0 = Add(a, #1e-8); {chain}; y = MatMul(s99, W[4,4])")
    assert op_types(onnxlathe.optimize(source))[:2] == ["Sub", "Add"]
