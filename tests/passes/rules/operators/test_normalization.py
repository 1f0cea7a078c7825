import numpy as np
import pytest
from harness import enabling, make_feeds, op_types, parse
from templates import template

import onnxlathe

check = enabling("operators")
FUSIONS = "layer_normalization instance_normalization rms_normalization"
CONSTANTS = """T two = {2}, T eps = {0.001}, T zero = {0}, T one = {1}, T four = {4}, T down = {-0.5},
    T[4] gamma = {1,2,3,4}, T[4] beta = {0,1,0,-1}, T[1,1,4] deep = {4,3,2,1}, T[3,1] cg = {1,2,3},
    T[1,3,1] cb = {3,0,-1}, T[2,1,1,4] wide = {1,2,3,4,5,6,7,8}, int64[1] last = {-1}, int64[1] mid = {1},
    int64[2] both = {1,2}, int64[0] none = {}, T below = {-0.001}, T hundred = {100}"""
CENTER = "mean = ReduceMean(x, last) d = Sub(x, mean) "
SPREAD = "q = Pow(d, two) var = ReduceMean(q, last) ve = Add(var, eps) sd = Sqrt(ve) "
UNIT = CENTER + SPREAD + "n = Div(d, sd) "
AFFINE = "m = Mul(n, gamma) y = Add(m, beta)"
RATE = CENTER + SPREAD + "r = Reciprocal(sd) k = Mul(r, gamma) a = Mul(x, k) "
RMS = "q = Pow(x, two) ms = ReduceMean(q, last) ve = Add(ms, eps) "


model = template(
    "T[$shape] x $inputs", "T[$result] y", CONSTANTS, shape="b,3,4", result="$shape", inputs="", dtype="float"
)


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
        (RATE.replace("a = ", "o = Mul(mean, k) a = ") + "s = Sub(beta, o) y = Add(a, s)", ""),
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
        RATE + "o = Mul(mean, k) s = Sub(beta, o) y = Sub(s, a)",
        RATE + "o = Mul(mean, k) s = Sub(beta, o) y = Mul(a, s)",
        RATE + "o = Mul(x, mean) z = Mul(o, k) s = Sub(beta, z) y = Add(a, s)",
        RATE + "o = Mul(mean, k) s = Add(o, beta) y = Sub(a, s)",
        RATE + "o = Mul(mean, k) z = Mul(mean, beta) s = Sub(z, o) y = Add(a, s)",
        RATE + "o = Mul(mean, k) s = Sub(beta, o) z = Add(a, s) y = Add(z, k)",
        RATE.replace("Mul(x, k)", "Add(x, k)") + "o = Mul(mean, k) s = Sub(beta, o) y = Add(a, s)",
        RATE.replace("Mul(x, k)", "Mul(cg, k)") + "o = Mul(mean, k) s = Sub(beta, o) y = Add(a, s)",
        CENTER + SPREAD + "e = Sub(mean, x) y = Div(e, sd)",
        RATE + "o = Mul(mean, k) s = Add(a, beta) y = Mul(s, o)",
        CENTER + SPREAD + "e = Sub(x, gamma) y = Div(e, sd)",
        CENTER + SPREAD + "k = Mul(d, two) y = Div(k, sd)",
        CENTER + SPREAD + "k = Mul(d, gamma) j = Mul(k, x) y = Div(j, sd)",
        UNIT.replace("eps", "below") + AFFINE,
        UNIT.replace("eps", "gamma") + AFFINE,
        UNIT.replace("Pow(d, two)", "Abs(d)") + AFFINE,
        UNIT.replace("Pow(d, two)", "Mul(d, x)") + AFFINE,
        UNIT.replace("Sqrt(ve)", "Pow(ve, two)").replace("Div(d", "Mul(d") + AFFINE,
        UNIT.replace("ReduceMean", "ReduceMean<noop_with_empty_axes=1>").replace("last", "none") + AFFINE,
        UNIT.replace("Sqrt(ve)", "Pow(ve, eps)").replace("Div(d", "Mul(d") + AFFINE,
        UNIT + "y = Add(n, var)",
        "u = Squeeze(x) " + UNIT.replace("(x", "(u") + "y = Add(n, x)",
    ],
)
def test_lookalikes_stay(body):
    check(model(body), stays=FUSIONS)


def test_means_must_keep_their_axes():
    check(model(UNIT.replace("ReduceMean", "ReduceMean<keepdims=0>") + AFFINE, "4,4"), stays=FUSIONS)


def test_doubles_keep_their_precision():
    check(model(UNIT + AFFINE, dtype="double"), opset=23, stays=FUSIONS)


@pytest.mark.parametrize("shape", ["b,t", "b,0"])
def test_an_axis_that_may_be_empty_stays(shape):
    check(model(UNIT + "y = Relu(n)", shape), opset=23, stays=FUSIONS)


@pytest.mark.parametrize("shape", ["b,t", "b,0"])
def test_a_sum_is_a_mean_only_over_a_known_count(shape):
    body = RMS.replace("ms = ReduceMean(q, last)", "t = ReduceSum(q, last) ms = Div(t, four)")
    check(model(body + "s = Sqrt(ve) y = Div(x, s)", shape), opset=23, stays=FUSIONS)


def test_a_product_is_no_shift():
    body = RATE + "o = Mul(mean, k) z = Neg(x) j = Mul(z, beta) s = Add(o, j) y = Sub(a, s)"
    check(model(body, "4"), stays=FUSIONS)


def test_a_rate_that_is_an_output_stays():
    body = RATE.replace("a = Mul(x, k)", "y = Mul(mean, k)")
    check(model(body).replace("] y)", "] y, float[b,3,4] k, float[b,3,4] x)"), stays=FUSIONS)


def test_a_rate_is_not_followed_into_a_branch():
    body = RATE.replace("a = Mul(x, k)", "")
    body += """y = If(c) <
        then_branch = t () => (float[b,3,4] z) { a = Mul(x, k) o = Mul(mean, k) z = Sub(a, o) },
        else_branch = e () => (float[b,3,4] f) { f = Abs(x) }>"""
    check(model(body, inputs=", bool c"), stays=FUSIONS)


def test_a_kept_rate_stays():
    body = RATE.replace("Sqrt(ve) r = Reciprocal(sd) k = Mul(r, gamma)", "Identity(ve) k = Pow(sd, down)")
    text = model(body + "o = Mul(mean, k) y = Sub(a, o)")
    check(text, "LayerNormalization")
    check(text, keep="k", stays=FUSIONS)


def test_the_centering_of_another_value_is_no_numerator():
    body = "u = ReduceMean(x, last) " + (CENTER + SPREAD).replace("(x", "(u") + "e = Sub(x, u) y = Div(e, sd)"
    check(model(body), passes="operators", stays=FUSIONS)


def test_pooling_an_unknown_rank_takes_no_mean():
    body = UNIT.replace("ReduceMean", "GlobalAveragePool").replace(", last", "").replace("(x", "(u")
    text = model("u = Squeeze(x) " + body + "y = Add(n, x)")
    check(text, stays=FUSIONS, feeds=[make_feeds(parse(text), 0)])


def test_a_centered_norm_is_no_rms_normalization():
    check(model(UNIT + AFFINE), opset=23, skip="layer_normalization", stays="rms_normalization")


@pytest.mark.parametrize(("axes", "shape"), [("mid", "b,3,4"), ("last", "b,3,2,t"), ("third", "b,3,2,4")])
def test_instance_normalization_takes_all_axes_after_two(axes, shape):
    body = "third = Constant<value_ints=[2]>() " + UNIT.replace("last", axes) + "y = Relu(n)"
    check(model(body, shape), stays=FUSIONS)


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


def test_an_image_of_no_pixels_would_crash_instance_normalization():
    check(
        model(UNIT.replace("(x,", "(e,").replace("mean =", "e = Neg(x) mean =") + "y = Relu(n)", "2,3,t"),
        stays=FUSIONS,
    )


def test_means_taken_by_pooling():
    body = UNIT.replace("ReduceMean", "GlobalAveragePool").replace(", last", "") + "y = Relu(n)"
    check(model(body, "2,3,4,5"), "InstanceNormalization Relu", opset=11)


def test_pooling_a_matrix_takes_no_mean():
    """onnxruntime rejects this model, but the checker does not."""
    body = UNIT.replace("ReduceMean", "GlobalAveragePool").replace(", last", "") + "y = Relu(n)"
    source = parse(model(body, "3,4"))
    assert op_types(onnxlathe.optimize(source, enable="operators")) == op_types(source)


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


DISTRIBUTED = CENTER + SPREAD + "k = Reciprocal(sd) a = Mul(x, k) o = Mul(mean, k) s = Sub(beta, o) "


@pytest.mark.parametrize(
    ("source", "body", "expect"),
    [
        ("float16", UNIT + "y = Cast<to=10>(n)", "LayerNormalization"),
        ("float16", UNIT + "c = Cast<to=10>(n) y = Add(c, w)", "LayerNormalization"),
        ("float16", UNIT + "m = Abs(n) y = Cast<to=10>(m)", "Cast LayerNormalization Abs Cast"),
        ("double", UNIT + "y = Cast<to=10>(n)", "Cast LayerNormalization Cast"),
        (
            "float16",
            CENTER + SPREAD + "k = Mul(d, gamma) n = Div(k, sd) c = Cast<to=10>(n) y = Mul(c, w)",
            "Cast LayerNormalization Cast Mul",
        ),
        (
            "float16",
            DISTRIBUTED + "n = Add(a, s) c = Cast<to=10>(n) y = Add(c, w)",
            "Cast LayerNormalization Cast Add",
        ),
    ],
)
def test_casts_are_absorbed_only_around_a_bare_norm(source, body, expect):
    check(
        f"""g ({source}[b,4] h, float16[4] w) => (float16[b,4] y) <{CONSTANTS.replace("T", "float")}> {{
        x = Cast<to=1>(h) {body} }}""",
        expect,
    )


L2 = "n = ReduceL2(x, last) "
SAFE = "z = Equal(n, zero) s = Where(z, one, n) y = Div(x, s)"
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
        (COUNTS + "m = Max(n, cg) y = Div(c, m)", False),
        (COUNTS + "m = Clip(n, eps, two) y = Div(c, m)", False),
        (COUNTS + "t = ReduceMax<keepdims=0>(x) m = Clip(n, t) y = Div(c, m)", False),
        ("i = Cast<to=10>(x) c = Cast<to=1>(i) n = ReduceL2(c, last) m = Max(n, eps) y = Div(c, m)", False),
        ("e = Mul(x, hundred) p = Softmax<axis=0>(e) n = ReduceL2(p, last) y = Div(p, n)", False),
        (L2 + "z = Equal(x, zero) d = Div(x, n) y = Where(z, zero, d)", False),
        (L2 + "z = Equal(n, one) d = Div(x, n) y = Where(z, zero, d)", False),
        (L2 + "z = Less(n, eps) d = Div(x, n) y = Where(z, zero, d)", False),
        (L2 + SAFE.replace("Equal(n", "Equal(x"), False),
        (L2 + SAFE.replace("Equal(n, zero)", "Less(n, eps)"), False),
        ("a = Exp(x) n = ReduceL2(a, last) " + SAFE, False),
        (
            L2 + "z = Equal(n, zero) u = Log(below) s = Where(z, u, n) "
            "e = Equal(s, zero) d = Div(x, s) y = Where(e, zero, d)",
            False,
        ),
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
        ("q = Exp(x) t = ReduceSum(q, last) y = Sqrt(t)", "Exp ReduceSum Sqrt"),
    ],
)
def test_vector_norm(body, expect):
    check(model(body, "b,t", "b,1"), expect)


@pytest.mark.parametrize(
    "body",
    [
        L2 + "z = Equal(n, zero) s = Where(z, ones, n) y = Div(x, s)",
        L2 + "z = Equal(n, zero) s = Where(z, one, n) e = Expand(s, more) y = Div(x, e)",
    ],
)
def test_a_norm_that_broadcasts_its_vectors_stays(body):
    constants = "more = Constant<value_ints=[2,1,1]>() ones = Expand(one, more) "
    check(model(constants + body, "3,3", "2,3,3"), stays="lp_normalization")


def test_norms_over_unknown_axes_stay():
    body = "a = Abs(x) t = ReduceSum(a, axes) n = ReduceL2(x, axes) " + SAFE.replace("y =", "d =")
    text = model(body + " y = Add(d, t)", "3,3", inputs=", int64[1] axes")
    check(text, stays="lp_normalization vector_norm", feeds=[VECTORS[0] | {"axes": np.array([1])}])


def test_an_early_softmax_spans_all_later_axes():
    body = "e = Mul(x, hundred) p = Softmax<axis=1>(e) n = ReduceL2<axes=[1]>(p) y = Div(p, n)"
    check(model(body), opset=12, stays="lp_normalization")


def test_norms_of_integers_stay():
    text = """g (int32[b,4] x) => (int32[b,4] y) <int32 one = {1}, int32 zero = {0}, int64[1] last = {-1}> {
        a = Abs(x) t = ReduceSum(a, last) n = ReduceL1(x, last) z = Equal(n, zero) s = Where(z, one, n)
        d = Div(x, s) y = Add(d, t) }"""
    check(text, stays="lp_normalization vector_norm")


def test_lp_normalization_leaves_half_precision():
    text = model("e = Cast<to=10>(x) n = ReduceL2(e, last) z = Cast<to=10>(zero) q = Equal(n, z) ")
    body = "o = Cast<to=10>(one) s = Where(q, o, n) d = Div(e, s) y = Cast<to=1>(d) }"
    check(text.removesuffix("}") + body, stays="lp_normalization")
