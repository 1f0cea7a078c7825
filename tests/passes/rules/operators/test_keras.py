"""Normalizations, Gelu and einsums as Keras 3 and tf2onnx write them."""

import pytest
from harness import check, op_types, typed
from templates import template

model = template(
    "T[$shape] x",
    "T[$shape] y",
    """T eps = {1}, T zero = {0}, T one = {1}, T half = {0.5}, T down = {-0.70710678}, T off = {-0.7},
    T[4] gamma = {1,2,3,4}, T[4] beta = {0,1,0,-1}, T[2,2] gg = {1,2,3,4}, T[2,2] gb = {0,1,0,-1},
    T[2] inner = {2,3}, int64[1] last = {-1}, int64[1] mid = {1}, int64[3] within = {1,2,4},
    int64[3] across = {1,2,3}, int64[2] along = {1,3}, int64[5] split = {0,0,0,2,2},
    int64[4] join = {0,0,0,4}, int64[4] parts = {0,0,2,2}, int64[3] whole = {0,0,4},
    int64[4] other = {0,0,4,3}""",
    shape="b,3,4",
    dtype="float",
)
MOMENTS = """m = ReduceMean(x, last) d = Sub(x, m) q = Mul(d, d) v = ReduceMean(q, last)
    m2 = ReduceMean(d, last) q2 = Mul(m2, m2) w = Sub(v, q2) c = Max(w, zero) e = Add(c, eps) s = Sqrt(e) """
RAW = MOMENTS.replace("Mul(d, d)", "Mul(x, x)").replace("m2 = ReduceMean(d, last)", "").replace("m2", "m")
AFFINE = "i = Div(gamma, s) n = Mul(d, i) y = Add(n, beta)"
DISTRIBUTED = "i = Div(gamma, s) a = Mul(x, i) o = Mul(m, i) k = Sub(beta, o) y = Add(a, k)"
NORMS = "layer_normalization instance_normalization rms_normalization variance_of_centered"


@pytest.mark.parametrize("rest", [AFFINE, DISTRIBUTED])
@pytest.mark.parametrize("moments", [MOMENTS, RAW])
@pytest.mark.parametrize("clamp", ["Max(w, zero)", "Max(zero, w)", "Relu(w)", "Identity(w)"])
def test_layer_normalization(moments, clamp, rest):
    check(model(moments.replace("Max(w, zero)", clamp) + rest), "LayerNormalization")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Max(w, zero)", "Max(w, one)"),
        ("Max(w, zero)", "Max(w, zero, m)"),
        ("ReduceMean(d, last)", "ReduceMean(d, mid)"),
        ("ReduceMean(d, last)", "ReduceMean(x, last)"),
        ("Mul(m2, m2)", "Mul(m2, m)"),
        ("Sub(v, q2)", "Sub(q2, v)"),
        ("e = Add(c, eps)", "e = Abs(c)"),
    ],
)
def test_other_variances_stay(old, new):
    check(model(MOMENTS.replace(old, new) + AFFINE), stays=NORMS, opset=23)


def test_the_correction_goes_where_no_operator_fits():
    result = check(model(MOMENTS.replace("last", "mid") + AFFINE), fires="variance_of_centered")
    assert op_types(result).count("ReduceMean") == 2 and "Max" not in op_types(result)
    check(model(RAW.replace("last", "mid") + AFFINE), stays=NORMS)


def grouped(axes="within", split="split", join="join", scale="gg"):
    moments = MOMENTS.replace("(x,", "(r,").replace("last", axes)
    affine = f"i = Div({scale}, s) n = Mul(d, i) a = Add(n, gb)"
    return f"r = Reshape(x, {split}) {moments} {affine} y = Reshape(a, {join})"


GROUPS = "channels_last_group_normalization"


def test_group_normalization():
    assert "ReduceMean" not in op_types(check(model(grouped(), "b,3,5,4"), fires=GROUPS))


def test_group_normalization_of_any_size_but_zero():
    padded = "p = Constant<value_ints = [0,1,1,0,0,0,0,0]>() t = Pad(x, p) " + grouped().replace("(x,", "(t,")
    check(model(padded, "b,h,w,4").replace("[b,h,w,4] y", "[b,?,?,4] y"), fires=GROUPS)
    check(model(grouped(), "b,h,w,4"), stays=GROUPS)


def test_group_normalization_of_a_signal():
    check(model(grouped("along", "parts", "whole")), fires=GROUPS)


def test_group_normalization_between_channels_first_layers_needs_no_transpose():
    body = grouped().replace("Reshape(x,", "Reshape(t,").replace("y =", "u =")
    body = f"t = Transpose<perm = [0,2,3,1]>(x) {body} y = Transpose<perm = [0,3,1,2]>(u)"
    check(model(body, "b,4,3,5"), "Reshape InstanceNormalization Reshape Mul Add")


@pytest.mark.parametrize(
    "body",
    [
        grouped("across"),
        grouped(scale="inner"),
        grouped(join="other").replace("y =", "u =") + " y = Transpose<perm = [0,1,3,2]>(u)",
        grouped().replace("d = Sub(r, m)", "d = Neg(r)"),
    ],
)
def test_other_groupings_stay(body):
    check(model(body, "b,5,3,4"), stays=GROUPS)


ERFC = "a = Mul(x, down) e = Erf(a) g = Sub(one, e) h = Mul(half, x) y = Mul(h, g)"


def test_gelu_through_erfc():
    check(model(ERFC), "Gelu", opset=20)
    assert "Sub" not in op_types(check(model(ERFC), fires="gelu_gate_of_erfc"))


@pytest.mark.parametrize(("old", "new"), [("down", "off"), ("one, e", "e, one"), ("one, e", "half, e")])
def test_other_gates_stay(old, new):
    check(model(ERFC.replace(old, new)), stays="gelu_gate_of_erfc gelu", opset=20)


EINSUM = """a = Reshape(x, [0,4,2,1,3]) p = Transpose<perm = [0,2,1,3,4]>(a) q = Reshape(p, [-1,4,3])
    e = Sin(x) b = Reshape(e, [0,1,4,2,3]) t = Transpose<perm = [0,3,1,4,2]>(b) k = Reshape(t, [-1,3,4]) """


def test_an_einsum_loses_its_reshapes():
    result = check(
        typed(EINSUM + "s = MatMul(q, k) y = Reshape(s, [-1,2,4,4])"), fires="factor_without_unit_axes"
    )
    assert op_types(result).count("Reshape") == 2


@pytest.mark.parametrize(
    "body",
    [
        EINSUM + "y = Sin(q)",
        """a = Reshape(x, [0,4,1,6]) p = Transpose<perm = [0,3,2,1]>(a) q = Reshape(p, [-1,6,4])
           y = MatMul(q, x)""",
    ],
)
def test_unit_axes_stay_elsewhere(body):
    check(typed(body), stays="factor_without_unit_axes")
