import pytest
from harness import check, op_types
from layer_models import model

import onnxlathe

ROWS = "x[n,4]"
TOKENS = "x[n,3,4]"
PRODUCT = "m = MatMul(x, W[4,6])"


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (ROWS, "a, u = LayerNormalization(x, W[4]); b = Mul(a, #2); y = Add(b, u)"),
        (ROWS, "a, u = LayerNormalization(x, W[4]); b = Mul(u, #2); y = Max(b, a)"),
        (ROWS, "m = MatMul(x, W[4,4]); a = Mul(m, #[1,2,3,0]); y = Sub(#1, a)"),
        ("x[n,4] z[n,4]", "m = MatMul(x, W[4,4]); a = Sub(m, m); y = Add(a, #3)"),
        (ROWS, "m = MatMul(x, W[4,1]); a = Add(m, x); y = Add(a, W[4])"),
        (ROWS, "m = MatMul(x, W[4,1]); a = Mul(m, x); y = Mul(a, W[4])"),
        ("x[n,4] int32 i[n,4]", "c = Cast<to=1>(i); m = Mul(c, #3); y = Mul(m, #0.3)"),
        ("x[n,4] z[m,4]", "a = Mul(x, #2); b = Mul(z, #3); c = Concat<axis=0>(a, b); y = Mul(c, W[4])"),
        (TOKENS, f"{PRODUCT}; p, q = Split<axis=2>(m, @[3,3]); a = Mul(p, W[3,1]); y = Max(a, q)"),
        (ROWS, f"{PRODUCT}; p, q = Split<axis=1>(m, @[0,6]); a = Mul(q, #2); y = Concat<axis=1>(a, p)"),
        ("x[n,4]", "a = Add(x, #9); d = Div(#2, a); y = Mul(d, #3)"),
        ("x[n,4]", "a = Add(x, #9); d = Div(#2, a); y = Add(d, #3)"),
        ("x[n,4] z[n,4]", "m = MatMul(x, W[4,4]); d = Div(z, m); y = Mul(d, #3)"),
        ("x[n,4] z[n,4]", "m = MatMul(x, W[4,4]); d = Mul(z, m); y = Add(d, #3)"),
        ("x[n,4]", "m = MatMul(x, W[4,4]); a = Add(m, m); y = Add(a, #3)"),
        ("x[3,4]", "m = MatMul(x, W[4,4]); y = BatchNormalization(m, W[4], W[4], W[4], P[4])"),
        ("x[n,4] w[4,4]", "m = MatMul(x, w); y = BatchNormalization(m, W[4], W[4], W[4], P[4])"),
        ("x[n,4]", "a = Add(x, #1); m = Mul(a, #1e-9); y = Add(m, #1e9)"),
        ("x[2,4,3]", "a = BatchNormalization<training_mode=0>(x, W[4], W[4], W[4], P[4]); y = Mul(a, W[3])"),
    ],
)
def test_a_map_after_other_ops(inputs, body):
    check(model(inputs, body))


def test_a_scale_does_not_change_the_statistics_that_a_normalization_gives():
    check(model(ROWS, "a, u = LayerNormalization(x, W[4]); y = Mul(a, #2)", outputs="y u"))


def test_one_part_of_a_wide_split_keeps_its_map():
    parts = [f"p{index}" for index in range(17)]
    body = f"m = MatMul(x, W[4,17]); {', '.join(parts)} = Split<axis=1, num_outputs=17>(m); y = Mul(p0, #3)"
    check(model(ROWS, body, outputs=" ".join(["y", *parts[1:]])), stays="affine_after_weights")


def test_a_search_visits_a_limited_number_of_layers():
    layers = "; ".join(f"m{index} = MatMul(x, W[4,1])" for index in range(50))
    body = f"{layers}; c = Concat<axis=1>({', '.join(f'm{index}' for index in range(50))}); y = Mul(c, #3)"
    check(model(ROWS, body), stays="affine_after_weights")


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("x[n,4]", "m = Gemm(x, W[4,2]); c = Concat<axis=1>(m, m); y = Mul(c, W[4])"),
        ("x[n,4]", "m = Gemm(x, W[4,2]); c = Concat<axis=1>(m, m); y = Add(c, W[4])"),
    ],
)
def test_all_paths_to_a_value_must_want_one_map(inputs, body):
    check(model(inputs, body), stays="affine_after_weights")


def test_a_normalization_in_training_takes_no_map():
    body = "a = BatchNormalization<training_mode=1>(x, W[4], W[4], W[4], P[4]); y = Mul(a, #2)"
    assert "Mul" in op_types(onnxlathe.optimize(model("x[2,4,3]", body, infer=False)))
