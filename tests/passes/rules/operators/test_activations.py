import math

import layer_models
import numpy as np
import onnx
import pytest
from harness import enabling, op_types, parse
from templates import template

import onnxlathe

check = enabling("operators")
NUMBERS = {
    "zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "sixth": 0.166667, "fifth": 0.2,
    "root2": 1.4142135, "short": 1.41421, "inverse": 0.70710678, "slope": 0.7978845608, "cubic": 0.044715,
    "both": 0.0356774081, "off": 1.415, "nearly": 0.500001, "quick": 1.702, "far": -1000000,
    "minus": -6, "tiny": 1e-30, "huge": 1e30, "endless": "inf",
}  # fmt: skip


CONSTANTS = "".join(f"T {name} = {{{value}}}, " for name, value in NUMBERS.items())
CONSTANTS += "T[1] threes = {3}, T[1,1,1] deep = {1}"
model = template(
    "T[n,8] u, T[n,8] w",
    "T[$result] y",
    CONSTANTS,
    "x = Mul(u, u) X = Sub(x, w)",
    dtype="float",
    result="n,8",
)


def left(body, **options):
    """The operators after those that make a wide-ranging X."""
    shape = {key: options.pop(key) for key in ("dtype", "result") if key in options}
    return " ".join(op_types(check(model(body, **shape), **options))[2:])


ERF = "d = Div(X, root2) e = Erf(d) p = Add(e, one) "
TANH = "t = Tanh(a) p = Add(one, t) h = Mul(X, half) y = Mul(h, p)"


@pytest.mark.parametrize(
    ("body", "expect"),
    [
        (ERF + "m = Mul(X, p) y = Mul(m, half)", "Gelu"),
        (ERF + "m = Mul(half, p) y = Mul(m, X)", "Gelu"),
        (ERF + "m = Div(X, two) y = Mul(p, m)", "Gelu"),
        (ERF.replace("root2", "short") + "m = Mul(X, p) y = Mul(m, half)", "Gelu"),
        ("d = Mul(inverse, X) e = Erf(d) p = Add(one, e) m = Mul(half, X) y = Mul(m, p)", "Gelu"),
        (ERF + "m = Mul(X, p) y = Mul(m, fifth)", "Gelu Mul"),
        (ERF + "m = Mul(X, p) y = Mul(m, nearly)", "Gelu Mul"),
        (ERF + "k = Mul(X, w) m = Mul(k, p) y = Mul(m, half)", "Gelu Mul"),
        ("c = Pow(X, three) k = Mul(c, cubic) s = Add(X, k) a = Mul(s, slope) " + TANH, "Gelu"),
        ("q = Mul(X, X) c = Mul(q, X) k = Mul(cubic, c) s = Add(k, X) a = Mul(slope, s) " + TANH, "Gelu"),
        ("k = Mul(X, cubic) q = Mul(k, X) s = Add(q, one) l = Mul(X, slope) a = Mul(l, s) " + TANH, "Gelu"),
        ("q = Pow(X, two) k = Mul(q, both) s = Add(k, slope) a = Mul(X, s) " + TANH, "Gelu"),
    ],
)
def test_gelu(body, expect):
    assert left(body, opset=20) == expect


@pytest.mark.parametrize(
    "body",
    [
        ERF.replace("root2", "off") + "m = Mul(X, p) y = Mul(m, half)",
        ERF.replace("one", "two") + "m = Mul(X, p) y = Mul(m, half)",
        ERF + "m = Mul(w, p) y = Mul(m, half)",
        ERF + "m = Div(p, X) y = Mul(m, half)",
        ERF + "m = Mul(X, p) k = Mul(m, half) y = Add(k, e)",
        "c = Pow(X, two) k = Mul(c, cubic) s = Add(X, k) a = Mul(s, slope) " + TANH,
        "c = Pow(w, three) k = Mul(c, cubic) s = Add(X, k) a = Mul(s, slope) " + TANH,
        "c = Pow(X, six) k = Mul(c, cubic) s = Add(X, k) a = Mul(s, slope) " + TANH,
        ERF + "m = Div(X, w) k = Mul(m, p) y = Div(k, X)",
        ERF + "m = Div(X, w) y = Mul(m, p)",
        ERF + "m = Mul(X, huge) k = Mul(p, huge) y = Mul(m, k)",
    ],
)
def test_gelu_lookalikes_stay(body):
    left(body, opset=20, stays="gelu")


def test_gelu_needs_its_opset_a_kernel_and_constants_that_do_not_broadcast():
    body = ERF + "m = Mul(X, p) y = Mul(m, half)"
    left(body, opset=19, stays="gelu")
    left(body.replace("one", "deep"), opset=20, result="1,n,8", stays="gelu")
    body = "c = Pow(X, three) k = Mul(c, cubic) s = Add(X, k) a = Mul(s, slope) " + TANH
    text = model(body, "double").replace("0.7978845608", repr(math.sqrt(2 / math.pi)))
    check(text, opset=20, stays="gelu")


def test_gelu_in_half_precision():
    body = ERF.replace("X", "x") + "m = Mul(x, p) y = Mul(m, half)"
    source = parse(f"g (float16[n,8] x) => (float16[n,8] y) {{ {body} }}", 20)
    for name in ("root2", "one", "half"):
        source.graph.initializer.append(onnx.helper.make_tensor(name, 10, [], [NUMBERS[name]]))
    check(source, "Gelu")


def test_a_kept_value_survives():
    source = parse(model(ERF + "m = Mul(X, p) y = Mul(m, half)"), 20)
    for name in "epm":
        result = onnxlathe.optimize(source, keep=name)
        assert any(name in node.output for node in result.graph.node)


CLIP = "a = Add(X, threes) c = Clip(a, zero, six) "


@pytest.mark.parametrize(
    ("body", "opset", "expect"),
    [
        (CLIP + "y = Div(c, six)", 12, "HardSigmoid"),
        (CLIP + "y = Mul(sixth, c)", 14, "HardSigmoid"),
        ("m = Mul(X, fifth) a = Add(m, half) y = Clip(a, zero, one)", 12, "HardSigmoid"),
        ("a = Add(X, three) c = Clip<min=0.0, max=6.0>(a) y = Div(c, six)", 10, "HardSigmoid"),
        ("a = Add(X, three) r = Relu(a) c = Min(r, six) y = Div(c, six)", 13, "HardSigmoid"),
        (CLIP + "m = Mul(X, c) y = Div(m, six)", 12, "HardSigmoid Mul"),
        (CLIP + "m = Mul(X, c) y = Div(m, six)", 14, "HardSwish"),
        (CLIP + "m = Div(X, six) y = Mul(c, m)", 22, "HardSwish"),
        (CLIP + "m = Mul(X, c) y = Mul(m, quick)", 14, "HardSwish Mul"),
        ("h = HardSigmoid<alpha=0.1666667>(X) y = Mul(h, X)", 14, "HardSwish"),
        ("h = HardSigmoid(X) y = Mul(h, X)", 14, "HardSigmoid Mul"),
        ("h = HardSigmoid<alpha=0.1666667, beta=0.4>(X) y = Mul(h, X)", 14, "HardSigmoid Mul"),
        ("s = Sigmoid(X) y = Mul(X, s)", 24, "Swish"),
        ("a = Mul(X, quick) s = Sigmoid(a) y = Mul(s, X)", 24, "Swish"),
        ("s = Sigmoid(X) y = Mul(X, s)", 23, "Sigmoid Mul"),
        ("a = Mul(X, endless) c = Clip(a, zero, six) y = Div(c, six)", 14, "Mul HardSigmoid"),
        ("q = Pow(X, three) a = Mul(q, X) s = Sigmoid(a) y = Mul(a, s)", 24, "Pow Mul Swish"),
        ("q = Pow(X, three) a = Mul(q, X) s = Sigmoid(a) y = Mul(X, s)", 24, "Pow Mul Sigmoid Mul"),
        ("s = Sigmoid(X) y = Mul(X, s)", 25, "Sigmoid Mul"),
        ("s = Sigmoid(X) y = Mul(w, s)", 24, "Sigmoid Mul"),
        ("a = Add(X, one) s = Sigmoid(a) y = Mul(X, s)", 24, "Add Sigmoid Mul"),
        ("q = Mul(X, X) a = Add(q, X) s = Sigmoid(a) y = Mul(X, s)", 24, "Mul Add Sigmoid Mul"),
        ("a = Mul(X, far) s = Sigmoid(a) y = Mul(X, s)", 24, "Mul Sigmoid Mul"),
        ("a = Div(X, zero) s = Sigmoid(a) y = Mul(X, s)", 24, "Div Sigmoid Mul"),
        ("b = Add(X, one) a = Div(X, b) s = Sigmoid(a) y = Mul(X, s)", 24, "Add Div Sigmoid Mul"),
        ("a = Pow(two, X) s = Sigmoid(a) y = Mul(X, s)", 24, "Pow Sigmoid Mul"),
        ("s = Sigmoid(X) k = Mul(w, u) m = Mul(s, k) y = Mul(m, X)", 24, "Mul Swish Mul"),
    ],
)
def test_gates(body, opset, expect):
    assert left(body, opset=opset) == expect


@pytest.mark.parametrize(
    "body",
    [
        "y = Clip(X, zero, one)",
        "a = Add(X, three) y = Clip(a, zero, six)",
        "a = Add(X, three) c = Clip(a, one, six) y = Div(c, six)",
        "a = Add(X, far) c = Clip(a, zero, six) y = Div(c, six)",
        "a = Mul(X, X) c = Clip(a, zero, six) y = Div(c, six)",
        CLIP + "y = Div(six, c)",
        CLIP + "d = Div(c, six) y = Add(d, c)",
        "a = Add(X, three) c = Clip(a, zero) y = Div(c, six)",
        "a = Add(X, three) t = ReduceMax<keepdims=0>(u) c = Clip(a, zero, t) y = Div(c, six)",
        "a = Add(X, three) c = Clip(a, zero, minus) y = Div(c, minus)",
        "a = Mul(X, tiny) c = Clip(a, zero, tiny) y = Div(c, tiny)",
        "a = Add(X, two) c = Clip(a, zero, six) m = Mul(X, c) y = Mul(m, quick)",
        CLIP + "m = Mul(w, c) y = Mul(m, quick)",
        CLIP + "y = Mul(X, c)",
    ],
)
def test_hard_sigmoid_lookalikes_stay(body):
    left(body, opset=14, stays="hard_sigmoid")


def test_hard_sigmoid_has_no_kernel_for_doubles():
    left(CLIP + "y = Div(c, six)", opset=14, dtype="double", stays="hard_sigmoid")


def test_hard_swish_leaves_doubles():
    """Their alpha has single precision, and so is not 1/6. onnxruntime cannot run this model."""
    source = parse(model("h = HardSigmoid<alpha=0.16666667>(X) y = Mul(X, h)", "double"))
    assert op_types(onnxlathe.optimize(source, enable="operators")) == op_types(source)


def test_a_negated_constant_that_is_not_folded_is_a_factor():
    body = "s = Sigmoid(X) k = Neg(half) m = Mul(s, k) y = Mul(m, X)"
    assert left(body, opset=24, passes="operators") == "Neg Swish Mul"


def test_swish_is_slower_so_a_target_opset_does_not_enable_it():
    source = parse(model("s = Sigmoid(X) y = Mul(X, s)"))
    assert op_types(onnxlathe.optimize(source, target_opset=24))[-2:] == ["Sigmoid", "Mul"]
    assert op_types(onnxlathe.optimize(source, target_opset=24, enable="swish"))[-1] == "Swish"


def test_swish_leaves_doubles():
    left("s = Sigmoid(X) y = Mul(X, s)", opset=24, dtype="double", stays="swish")


@pytest.mark.parametrize("end", ["y = Sigmoid(v600)", "s = Sigmoid(u) y = Mul(s, v600)"])
def test_long_chains_are_not_followed_to_their_end(end):
    chain = "".join(f"v{n + 1} = Mul(v{n}, X) " for n in range(600))
    left(f"v0 = Abs(w) {chain} {end}", opset=24, stays="swish")


@pytest.mark.parametrize(
    ("outside", "inside"),
    [
        (ERF, "m = Mul(X, p) t = Mul(m, half)"),
        ("d = Div(X, root2)", "e = Erf(d) p = Add(e, one) t = Mul(X, p)"),
    ],
)
def test_a_pattern_does_not_cross_into_a_branch(outside, inside):
    body = f"""{outside} y = If(c) <then_branch = a () => (float[n,8] t) {{ {inside} }},
        else_branch = b () => (float[n,8] f) {{ f = Abs(X) }}>"""
    check(model(body).replace(" w)", " w, bool c)", 1), opset=20, stays="gelu")


MISH = "s = Softplus(X) t = Tanh(s) y = Mul(X, t)"


def test_mish():
    assert left(MISH) == "Mish"
    assert left(MISH.replace("y = Mul(X, t)", "m = Mul(t, w) y = Mul(m, X)")) == "Mish Mul"


@pytest.mark.parametrize(
    ("body", "options"),
    [
        (MISH, {"enable": []}),
        (MISH, {"opset": 17}),
        (MISH.replace("Mul(X,", "Mul(w,"), {}),
        (MISH.replace("y =", "m =") + " y = Add(m, s)", {}),
    ],
)
def test_no_mish(body, options):
    assert "Mish" not in left(body, **options)


@pytest.mark.parametrize(
    "argument",
    [
        "a = Add(x, #8388608); r = Sub(a, #8388608)",
        "a = Sub(#8388608, x); r = Sub(#8388608, a)",
        "a = Mul(x, #1e-44); b = Mul(a, #1e22); r = Mul(b, #1e22)",
    ],
)
def test_an_argument_that_is_rounded_on_the_way_is_not_x(argument):
    body = f"{argument}; d = Div(r, #1.4142135); e = Erf(d); g = Add(e, #1); h = Mul(x, #0.5); y = Mul(h, g)"
    check(layer_models.model("x[n,8]", body, 20), stays="gelu")


def test_a_factor_that_cancels_keeps_its_nan():
    body = "g = HardSigmoid<alpha=0.16666667>(x); q = Div(g, x); p = Mul(q, x); y = Mul(p, x)"
    check(layer_models.model("x[2]", body), stays="hard_swish", feeds={"x": np.array([0, 1], "f")})


def test_other_factors_keep_their_order():
    body = "g = HardSigmoid<alpha=0.16666667>(x); p = Mul(g, a); q = Mul(x, b); y = Mul(p, q)"
    feeds = {name: np.array([number], "f") for name, number in [("x", 1e20), ("a", 1e30), ("b", 1e-30)]}
    check(layer_models.model("x[1] a[1] b[1]", body), stays="hard_swish", feeds=feeds)
