import numpy as np
import pytest
from harness import enabling, op_types

check = enabling("operators")
FUSIONS = "layer_normalization instance_normalization rms_normalization"
CONSTANTS = """T two = {2}, T eps = {0.001}, T zero = {0}, T one = {1}, T four = {4}, T down = {-0.5},
    T[4] gamma = {1,2,3,4}, T[4] beta = {0,1,0,-1}, T[1,1,4] deep = {4,3,2,1}, T[3,1] cg = {1,2,3},
    T[1,3,1] cb = {3,0,-1}, T[2,1,1,4] wide = {1,2,3,4,5,6,7,8}, int64[1] last = {-1}, int64[1] mid = {1},
    int64[2] both = {1,2}"""
CENTER = "mean = ReduceMean(x, last) d = Sub(x, mean) "
SPREAD = "q = Pow(d, two) var = ReduceMean(q, last) ve = Add(var, eps) sd = Sqrt(ve) "
UNIT = CENTER + SPREAD + "n = Div(d, sd) "
AFFINE = "m = Mul(n, gamma) y = Add(m, beta)"
RATE = CENTER + SPREAD + "r = Reciprocal(sd) k = Mul(r, gamma) a = Mul(x, k) "
RMS = "q = Pow(x, two) ms = ReduceMean(q, last) ve = Add(ms, eps) "


def model(body, shape="b,3,4", result=None, inputs="", dtype="float"):
    constants = CONSTANTS.replace("T", dtype)
    return f"g ({dtype}[{shape}] x {inputs}) => ({dtype}[{result or shape}] y) <{constants}> {{ {body} }}"


@pytest.mark.parametrize(
    ("body", "expect"),
    [
        (UNIT + AFFINE, ""),
        (UNIT + "m = Mul(deep, n) y = Add(beta, m)", ""),
        (UNIT + "y = Mul(n, gamma)", ""),
        (UNIT + "y = Add(n, beta)", ""),
        (UNIT + "y = Relu(n)", "Relu"),
        (UNIT + "m = Mul(n, gamma) y = Add(m, x)", "Add"),
        (UNIT.replace("Pow(d, two)", "Mul(d, d)").replace("var, eps", "eps, var") + AFFINE, ""),
        (UNIT.replace("q = Pow(d,", "d2 = Sub(x, mean) q = Pow(d2,") + AFFINE, ""),
        (UNIT.replace("var = ReduceMean(q, last)", "s = ReduceSum(q, last) var = Div(s, four)") + AFFINE, ""),
        (CENTER + SPREAD + "s = ReduceSum(x, last) a = Div(s, four) e = Sub(x, a) y = Div(e, sd)", ""),
        (CENTER + SPREAD + "r = Div(one, sd) n = Mul(r, d) " + AFFINE, ""),
        (CENTER + SPREAD + "k = Mul(gamma, d) m = Div(k, sd) y = Add(m, beta)", ""),
        (CENTER + SPREAD + "r = Reciprocal(sd) k = Mul(r, gamma) y = Mul(d, k)", ""),
        (RATE + "o = Mul(mean, k) s = Sub(beta, o) y = Add(a, s)", ""),
        (RATE + "z = Neg(mean) o = Mul(z, k) s = Add(o, beta) y = Add(a, s)", ""),
        (RATE + "o = Mul(mean, k) s = Sub(a, o) y = Add(s, beta)", ""),
        (UNIT.replace("last", "both") + "y = Relu(n)", "Relu"),
    ],
)
def test_layer_normalization(body, expect):
    check(model(body), f"LayerNormalization {expect}")


def test_other_users_keep_only_what_they_need():
    check(model(UNIT + "m = Mul(n, gamma) y = Sub(m, mean)"), "ReduceMean LayerNormalization Sub")
    check(model(UNIT + "m = Mul(n, gamma) y = Sub(m, n)"), "LayerNormalization Mul Sub")
    check(model(UNIT + "y = Sub(n, sd)"), stays=FUSIONS)


def test_a_scale_that_adds_rank_stays_outside():
    check(model(UNIT + "y = Mul(n, wide)", "1,3,4", "2,1,3,4"), "LayerNormalization Mul")


def test_a_scale_defined_after_the_statistics():
    check(model(UNIT + "s = Relu(w) y = Mul(n, s)", inputs=", float[4] w"), "Relu LayerNormalization")


@pytest.mark.parametrize(
    "body",
    [
        UNIT.replace("last", "mid") + AFFINE,
        UNIT.replace("(q, last)", "(q, mid)") + AFFINE,
        UNIT.replace("(x, last)", "(x, both)") + AFFINE,
        UNIT.replace("Pow(d, two)", "Pow(d, four)") + AFFINE,
        UNIT.replace("Sub(x, mean)", "Sub(mean, x)") + AFFINE,
        UNIT.replace("Div(d, sd)", "Div(x, sd)") + AFFINE,
        UNIT.replace("Div(d, sd)", "Mul(d, sd)") + AFFINE,
        UNIT.replace("ve = Add(var, eps) sd = Sqrt(ve)", "ve = Sqrt(var) sd = Add(ve, eps)") + AFFINE,
        UNIT.replace("var = ReduceMean(q, last)", "s = ReduceSum(q, last) var = Div(s, two)") + AFFINE,
        RATE + "o = Mul(mean, k) s = Add(beta, o) y = Add(a, s)",
        RATE + "o = Mul(mean, k) s = Add(beta, o) y = Sub(a, s)",
    ],
)
def test_lookalikes_stay(body):
    check(model(body), stays=FUSIONS)


def test_means_must_keep_their_axes():
    check(model(UNIT.replace("ReduceMean", "ReduceMean<keepdims=0>") + AFFINE, "4,4"), stays=FUSIONS)


def test_doubles_keep_their_precision():
    check(model(UNIT + AFFINE, dtype="double"), opset=23, stays=FUSIONS)


def test_an_axis_that_may_be_empty_stays():
    check(model(UNIT + "y = Relu(n)", "b,t"), opset=23, stays=FUSIONS)


def test_a_missing_scale_must_fit_the_budget():
    check(model(UNIT + "y = Relu(n)", "b,4096"), stays=FUSIONS)


def test_a_layer_norm_stays_where_the_opset_lacks_it():
    body = (UNIT + AFFINE).replace("ReduceMean", "ReduceMean<axes=[-1]>").replace(", last", "")
    check(model(body), opset=16, stays=FUSIONS)


@pytest.mark.parametrize(
    ("body", "shape", "expect"),
    [
        (UNIT + "m = Mul(n, cg) y = Add(m, cb)", "b,3,4", ""),
        (UNIT + "m = Mul(n, cg) y = Add(m, cb)", "b,3,t", ""),
        (UNIT + "y = Mul(n, cg)", "b,3,t", ""),
        (UNIT + "y = Mul(n, x)", "b,3,t", "Mul"),
    ],
)
def test_instance_normalization(body, shape, expect):
    check(model(body, shape), f"InstanceNormalization {expect}")


def test_means_taken_by_pooling():
    body = UNIT.replace("ReduceMean", "GlobalAveragePool").replace(", last", "") + "y = Relu(n)"
    check(model(body, "2,3,4,5"), "InstanceNormalization Relu", opset=11)


def test_instance_normalization_with_computed_parameters():
    body = UNIT + "m = Mul(s, n) y = Add(m, o)"
    check(
        model(body, "1,3,t", inputs=", float[1,3,1] s, float[1,3,1] o"),
        "Reshape Reshape InstanceNormalization",
    )
    check(model(body, "b,3,t", inputs=", float[b,3,1] s, float[b,3,1] o"), "InstanceNormalization Mul Add")
    check(model(UNIT + "y = Relu(n)", "b,c,t"), stays=FUSIONS)


@pytest.mark.parametrize(
    ("body", "expect"),
    [
        (RMS + "s = Sqrt(ve) r = Reciprocal(s) n = Mul(x, r) y = Mul(gamma, n)", ""),
        (RMS + "s = Sqrt(ve) y = Div(x, s)", ""),
        (RMS + "r = Pow(ve, down) n = Mul(r, x) " + AFFINE, "Add"),
        (RMS + "s = Sqrt(ve) n = Div(x, s) y = Mul(n, cg)", "Mul"),
    ],
)
def test_rms_normalization(body, expect):
    check(model(body), f"RMSNormalization {expect}", opset=23)
    check(model(body), opset=22, stays=FUSIONS)
    check(model(body.replace("last", "mid")), opset=23, stays=FUSIONS)


def test_casts_from_half_precision_are_absorbed():
    text = f"""g (float16[b,4] h, float16[4] w) => (float16[b,4] y) <{CONSTANTS.replace("T", "float")}> {{
        x = Cast<to=1>(h) {RMS} s = Sqrt(ve) n = Div(x, s) c = Cast<to=10>(n) y = Mul(w, c) }}"""
    check(text, "RMSNormalization", opset=23)


L2 = "n = ReduceL2(x, last) "
COUNTS = "i = Cast<to=6>(x) c = Cast<to=1>(i) n = ReduceL2(c, last) "
VECTORS = [{"x": np.array([[0, 0, 0], [1e-4, 0, -2e-4], [3, -4, 1]], np.float32)}]


@pytest.mark.parametrize(
    ("body", "fires"),
    [
        (L2 + "z = Equal(n, zero) d = Div(x, n) y = Where(z, zero, d)", True),
        (L2 + "z = Equal(zero, n) s = Where(z, one, n) y = Div(x, s)", True),
        ("a = Abs(x) n = ReduceSum(a, last) z = Equal(n, zero) s = Where(z, one, n) y = Div(x, s)", True),
        (COUNTS + "m = Max(n, eps) y = Div(c, m)", True),
        (COUNTS + "m = Clip(n, eps) s = Shape(c) e = Expand(m, s) y = Div(c, e)", True),
        ("p = Softmax(x) q = Mul(p, p) t = ReduceSum(q, last) n = Sqrt(t) y = Div(p, n)", True),
        (L2 + "y = Div(x, n)", False),
        (L2 + "m = Clip(n, eps) y = Div(x, m)", False),
        (L2 + "z = Equal(n, zero) s = Where(z, zero, n) y = Div(x, s)", False),
        (L2 + "z = Equal(n, zero) d = Div(x, n) y = Where(z, one, d)", False),
        (COUNTS + "y = Div(c, n)", False),
        (COUNTS + "m = Max(n, two) y = Div(c, m)", False),
        ("n = ReduceL2(x) z = Equal(n, zero) s = Where(z, one, n) y = Div(x, s)", False),
        ("n = ReduceL2<keepdims=0>(x, last) z = Equal(n, zero) s = Where(z, one, n) y = Div(x, s)", False),
    ],
)
def test_lp_normalization(body, fires):
    assert ("LpNormalization" in op_types(check(model(body, "3,3"), feeds=VECTORS))) == fires


@pytest.mark.parametrize(
    ("body", "expect"),
    [
        ("q = Pow(x, two) t = ReduceSum(q, last) y = Sqrt(t)", "ReduceL2"),
        ("t = ReduceSumSquare(x, last) y = Sqrt(t)", "ReduceL2"),
        ("a = Abs(x) y = ReduceSum(a, last)", "ReduceL1"),
        ("q = Pow(x, four) t = ReduceSum(q, last) y = Sqrt(t)", "Pow ReduceSum Sqrt"),
    ],
)
def test_vector_norm(body, expect):
    check(model(body, "b,t", "b,1"), expect)
