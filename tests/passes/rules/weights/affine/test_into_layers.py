import numpy as np
import pytest
from harness import check, op_types, run
from layer_models import check_by_reference, model

import onnxlathe

IMAGE = "x[n,4,5,6]"
ROWS = "x[n,4]"
PRODUCT = "m = MatMul(x, W[4,6])"


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("x[n,4] v[4]", "a = BatchNormalization(x, v, W[4], W[4], P[4]); y = Mul(a, #2)"),
        ("x[n,4] v[4]", "a = BatchNormalization(x, W[4], W[4], v, P[4]); y = Add(a, #2)"),
        (IMAGE, "a = InstanceNormalization(x, W[4], W[4]); y = Mul(a, W[6])"),
        ("x[n,4] w[4,3]", "g = Gemm(x, w); y = Mul(g, W[3])"),
        ("x[n,4] w[4,3]", "g = Gemm<beta=0.0>(x, w, W[3]); y = Add(g, W[3])"),
        ("x[n,4] c[3]", "g = Gemm<beta=0.0>(x, W[4,3], c); y = Add(g, W[3])"),
        ("x[n,4] w[4,m]", "g = Gemm(x, w); y = Add(g, #2)"),
        (ROWS, "t = Mul(x, #1e-30); g = Gemm<alpha=1e30>(t, W[4,3]); y = Mul(g, #1e10)"),
        ("x[3,4]", f"{PRODUCT}; y = Sub(W[3,1], m)"),
        ("x[2,3,4]", "s = Add(x, W[4]); m = MatMul(s, W[2,4,4]); y = Add(m, W[4])"),
        ("x[n,4] w[4,3]", "s = Add(x, W[4]); y = Gemm(s, w)"),
        ("x[n,4] w[4,3]", "s = Mul(x, W[4]); y = Gemm(s, w)"),
        (ROWS, "s = Add(x, W[4]); y = Gemm(s, W[4,0])"),
        (f"{IMAGE} w[3,4,1,1]", "s = Mul(x, #2); y = Conv(s, w)"),
        (IMAGE, "s = Add(x, #120); y = Conv(s, P[3,4,1,1])"),
        ("x[n,4]", 'a = LayerNormalization(x, W[4], ""); y = Add(a, W[4])'),
    ],
)
def test_a_layer_that_takes_only_some_maps(inputs, body):
    check(model(inputs, body))


@pytest.mark.parametrize(
    "body",
    [
        "a = Mul(x, #2); y = BatchNormalization(a, g, g, g, g)",
        "a = BatchNormalization(x, g, g, g, g); y = Mul(a, #0.3)",
    ],
)
def test_statistics_of_another_type_take_no_map(body):
    source = model(ROWS, f"g = Cast<to=10>(P[4]); {body}")
    assert "Mul" in op_types(onnxlathe.optimize(source))


def test_a_shift_stays_after_a_normalization_without_a_bias():
    body = "a = RMSNormalization(x, W[4]); b = Mul(a, W[4]); y = Add(b, W[4])"
    check(model(ROWS, body, 23), "RMSNormalization Add")


@pytest.mark.parametrize(
    ("shape", "body", "left"),
    [
        ("2,3,4", "g = Gemm(x, W[4,3], W[3]); y = Mul(g, W[3])", None),
        ("2,3,4", "g = Gemm(x, W[4,3], W[3]); y = Mul(g, W[3,1])", None),
        ("2,3,4", "g = Gemm(x, W[4,3]); y = Add(g, W[2,3,3])", None),
        ("2,3,4", "s = Add(x, W[4]); y = Gemm(s, W[4,3], W[3])", None),
        ("2,3,4", "s = Mul(x, W[3,1]); y = Gemm(s, W[4,3])", None),
        ("4,4,4", "s = Add(x, W[4,1]); y = Gemm<transA=1>(s, W[4,3])", None),
        ("4", "s = Add(x, W[4]); y = Gemm<transA=1>(s, W[4,3])", None),
        ("4", "g = Gemm<transA=1>(x, W[4,3]); y = Sub(W[3], g)", None),
        ("2,3,4", "f = Reshape(x, @[6,4]); g = Gemm(f, W[4,3], W[3]); y = Mul(g, E[3])", "Reshape Gemm"),
    ],
)
def test_a_gemm_of_any_rank(shape, body, left):
    check_by_reference(model(f"x[{shape}] w[3,4]", body, 29), left)


@pytest.mark.parametrize(
    "body",
    [
        "c = Conv(x, W[4,4]); y = Mul(c, #2)",
        "c = Conv(x, W[0,4,1]); y = Mul(c, #2)",
        "c = Conv<group=0>(x, W[4,4,1]); y = Mul(c, #2)",
        "s = Mul(x, W[4,1]); y = Conv<group=2>(s, W[3,2,1])",
        "s = Mul(x, W[4,1]); y = Conv(s, W[3,2,1])",
        "s = Add(x, W[4,1]); y = Conv(s, W[3,2,1])",
    ],
)
def test_a_malformed_layer_is_left_as_it_is(body):
    source = model("x[2,4,5]", body, infer=False)
    assert op_types(onnxlathe.optimize(source)) == op_types(source)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("x[n,3,4]", "a = LayerNormalization(x, W[4], W[4]); y = Mul(a, W[3,4])"),
        ("x[n,3,4]", "a = LayerNormalization(x, W[1]); y = Mul(a, W[4])"),
    ],
)
def test_the_scale_of_a_normalization_keeps_its_shape(inputs, body):
    check(model(inputs, body), stays="affine_after_weights")


def test_the_scale_of_doubles_is_not_rounded_to_an_attribute():
    source = model(ROWS, "g = Gemm(x, P[4,3]); y = Mul(g, #0.1)", dtype="double")
    feeds = {"x": np.ones((1, 4))}
    np.testing.assert_allclose(run(check(source, "Gemm"), feeds), run(source, feeds), rtol=1e-14)
