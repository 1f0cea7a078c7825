import itertools

import numpy as np
import pytest
from harness import check, op_types, parse
from layer_models import across_branch, check_by_reference, model, of_unknown_rank, with_argument
from onnx.reference import ReferenceEvaluator

import onnxlathe

SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -0.5, 1.0, 2.5, -7.0, 9.0]


def on(values, body, left=None, dtype="float", opset=18, **options):
    feeds = [{"x": np.array(values, {"float": np.float32}.get(dtype, dtype))}]
    return check(model(f"x[{len(values)}]", body, opset, dtype), left, feeds=feeds, **options)


STEPS = ["Mul({}, W[4])", "Div({}, #3)", "Add(W[4], {})", "Sub({}, #2)", "Sub(#1, {})"]


@pytest.mark.parametrize("steps", list(itertools.product(STEPS, repeat=3)))
def test_any_chain_of_constants_takes_two_ops(steps):
    body = f"a = {steps[0].format('x')}; b = {steps[1].format('a')}; y = {steps[2].format('b')}"
    assert len(op_types(check(model("x[n,4]", body)))) <= 2


@pytest.mark.parametrize(
    ("values", "body"),
    [
        ([1e-30], "a = Mul(x, #1e30); y = Mul(a, #1e30)"),
        ([1e30], "a = Mul(x, #1e-30); y = Mul(a, #1e-30)"),
        ([1e20], "a = Mul(x, #1e30); y = Div(a, #1e30)"),
        ([1, 1e38], "a = Mul(x, #[1,1e-30]); y = Mul(a, #[1,1e-30])"),
        (SPECIAL, "a = Mul(x, #inf); y = Mul(a, #2)"),
        (SPECIAL, "a = Mul(x, #2); y = Div(a, #0)"),
        ([3e38], "a = Mul(x, #2); y = Mul(a, #0)"),
        ([0.3, 1.7], "a = Add(x, #12582912); y = Sub(a, #12582912)"),
        ([1.0], "a = Sub(#1, x); b = Add(a, #1e-8); y = Log(b)"),
        ([0, 1], "a = Mul(x, #2); b = Sub(#2, a); y = Mul(b, #-3e38)"),
        ([1, 2], "a = Mul(x, #2); b = Mul(a, #3); y = Max(a, b)"),
    ],
)
def test_constants_stay_apart(values, body):
    on(values, body, stays="constant_chain affine_after_weights affine_before_weights")


def test_constant_chain():
    body = "a = Mul(x, W[4]); b = Add(a, #2); c = Div(b, #3); y = Sub(c, W[4])"
    check(model("x[n,4]", body), "Mul Add", fires="constant_chain")


def test_constants_are_not_spread_against_each_other():
    check(model("x[3,4]", "a = Mul(x, W[3,1]); y = Mul(a, W[4])"), "Mul Mul")


def test_half_floats_are_not_reassociated():
    on([1.0], "a = Add(x, #3); y = Add(a, #5)", "Add Add", "float16")


@pytest.mark.parametrize(
    ("body", "left"),
    [
        *(
            (f"a = {first}; y = {second}", None)
            for first in ("Add(x, #7)", "Sub(x, #7)", "Sub(#7, x)")
            for second in ("Add(#2147483647, a)", "Sub(a, #3)", "Sub(#3, a)")
        ),
        ("a = Mul(x, #70000); y = Mul(#70000, a)", "Mul"),
        ("a = Div(x, #2); y = Mul(a, #2)", "Div Mul"),
        ("a = Add(x, #2); y = Mul(a, #2)", "Add Mul"),
    ],
)
def test_integer_chain(body, left):
    result = on([-5, 0, 9], body, left, "int32", exact=True)
    assert left or len(op_types(result)) == 1


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Neg(x); b = Neg(a); y = Exp(b)", "Exp"),
        ("a = IsNaN(x); b = Not(a); y = Not(b)", "IsNaN"),
        ("a = Abs(x); y = Abs(a)", "Abs"),
        ("a = Relu(x); y = Relu(a)", "Relu"),
        ("a = Sign(x); y = Sign(a)", "Sign"),
        ("a = Floor(x); b = Ceil(a); y = Round(b)", "Floor"),
        ("a = Floor(x); y = Abs(a)", "Floor Abs"),
        ("a = Neg(x); y = Abs(a)", "Abs"),
        ("a = Exp(x); y = Max(a, a)", "Exp"),
        ("a = IsNaN(x); y = And(a, a)", "IsNaN"),
        ("a = IsNaN(x); y = Xor(a, a)", "IsNaN Xor"),
        ("a = Neg(x); y = Add(a, #2)", "Sub"),
        ("a = Neg(x); y = Sub(#2, a)", "Add"),
        ("a = Neg(x); y = Sub(a, #2)", "Neg Sub"),
        ("a = Less(x, #1); y = Not(a)", "Less Not"),
    ],
)
def test_exact_identities(body, left):
    on(SPECIAL, body, left, exact=True)


@pytest.mark.parametrize("comparison", ["Less", "Greater", "LessOrEqual", "GreaterOrEqual"])
def test_negated_comparison(comparison):
    on([0, 1, 2], f"a = {comparison}(x, #1); y = Not(a)", dtype="int64", fires="negated_comparison")


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("e = Exp(x); r = Reciprocal(e); y = Mul(r, x)", "Exp Div"),
        ("e = Exp(x); r = Div(#1, e); y = Mul(x, r)", "Exp Div"),
        ("e = Exp(x); r = Div(#2, e); y = Mul(x, r)", "Exp Div Mul"),
        ("r = Reciprocal(x); m = Mul(x, r); y = Max(m, r)", "Reciprocal Mul Max"),
    ],
)
def test_multiply_by_reciprocal(body, left):
    on(SPECIAL, body, left)


@pytest.mark.parametrize(("kind", "left"), [("Exp", "Exp Reciprocal Mul"), ("Sqrt", "Sqrt Div")])
def test_a_broadcast_reciprocal_stays_unless_it_is_of_a_root(kind, left):
    body = f"e = {kind}(z)  r = Reciprocal(e)  y = Mul(x, r)"
    check(f"g (float[n,4] x, float[n,1] z) => (float[n,4] y) {{ {body} }}", left)


CLAMPS = [
    "Relu({})",
    "Clip({}, #-1, #1)",
    "Clip({}, #2, #3)",
    "Clip({}, #3, #-2)",
    "Clip({}, , #6)",
    "Min({}, #6)",
    "Max(#-1, {})",
]


@pytest.mark.parametrize(("first", "second"), list(itertools.product(CLAMPS, repeat=2)))
def test_two_clamps_are_one(first, second):
    assert len(op_types(on(SPECIAL, f"a = {first.format('x')}; y = {second.format('a')}"))) == 1


@pytest.mark.parametrize(
    ("body", "dtype", "opset", "left"),
    [
        ("a = Relu(x); y = Clip<min=-1.0, max=6.0>(a)", "float", 10, "Clip"),
        ("a = Max(x, #0); y = Min(a, #6)", "int64", 13, "Clip"),
        ("a = Max(x, #0); y = Min(a, #6)", "float16", 13, "Clip"),
        ("a = Max(x, #0); y = Min(a, #6)", "double", 11, "Max Min"),
        ("a = Clip(x, #-1); y = Relu(a)", "float", 18, "Clip"),
        ("a = Relu(x); y = Min(a, #nan)", "float", 18, "Relu Min"),
        ("a = Relu(x); y = Min(a, #[1,2,3])", "float", 18, "Relu Min"),
        ("a = Relu(x); y = Min(a, P[1,1])", "float", 18, "Relu Min"),
        ("a = Relu(x); b = Min(a, #6); y = Sub(a, b)", "float", 18, "Relu Min Sub"),
    ],
)
def test_clamp_chain(body, dtype, opset, left):
    on([-5, 1, 9], body, left, dtype, opset, enable="clamp_chain")


TRUE, FALSE = "c = Less(#1, #2)", "c = Less(#2, #1)"


@pytest.mark.parametrize(
    ("body", "left"),
    [
        (f"{TRUE}; w = Where(c, x, z); y = Exp(w)", "Exp"),
        (f"{FALSE}; w = Where(c, z, x); y = Exp(w)", "Exp"),
        (f"{FALSE}; y = Where(c, x, z)", "Where"),
        ("w = Where(b, x, x); y = Exp(w)", "Exp"),
        ("y = Where(b, z, z)", "Where"),
        ("c = Not(b); y = Where(c, x, z)", "Where"),
        ("c = Not(b); w = Where(c, x, z); f = Cast<to=1>(c); y = Add(w, f)", "Not Where Cast Add"),
    ],
)
def test_where(body, left):
    check(model("x[n,3] z[3] bool b[n,3]", body), left)


def test_exact_mode_keeps_the_sign_of_a_zero_that_where_picks():
    on(SPECIAL, "n = IsNaN(x); c = Not(n); y = Where(c, x, #1)", "IsNaN Not Where", exact=True)


@pytest.mark.parametrize(
    ("body", "opset", "fires"),
    [
        ("r = ReduceSum<keepdims=0>(x, @[1]); y = Unsqueeze(r, @[-2])", 18, True),
        ("r = ReduceMean<keepdims=0, axes=[2,0]>(x); y = Unsqueeze<axes=[0,2]>(r)", 11, True),
        ("r = ReduceMax<keepdims=0>(x); y = Reshape(r, @[1,1,1])", 18, True),
        ("r = ReduceL2(x, @[-1]); y = Squeeze(r, @[2])", 18, True),
        ("r = ArgMax<keepdims=0, axis=1>(x); y = Unsqueeze(r, @[1])", 18, True),
        ("r = ReduceSum<keepdims=0>(x, @[1]); y = Unsqueeze(r, @[2])", 18, False),
        ("r = ReduceSum(x, @[1,2]); y = Squeeze(r, @[2])", 18, False),
        ("r = ReduceSum<keepdims=0>(x, @[1]); u = Unsqueeze(r, @[1]); y = Add(u, r)", 18, False),
    ],
)
def test_reduction_keepdims(body, opset, fires):
    expectation = {"fires" if fires else "stays": "reduction_keepdims"}
    check(model("x[2,3,4]", body, opset), exact=True, **expectation)


@pytest.mark.parametrize(
    ("body", "opset", "left"),
    [
        ("s = Softmax(x); y = Log(s)", 11, "LogSoftmax"),
        ("s = Softmax<axis=1>(x); y = Log(s)", 18, "LogSoftmax"),
        ("s = Softmax(x); l = Log(s); y = Mul(l, s)", 18, "Softmax Log Mul"),
    ],
)
def test_log_of_softmax(body, opset, left):
    check(model("x[n,3,4]", body, opset), left)


def test_log_of_softmax_keeps_a_nan_in_float64():
    text = "g (double[1,3] x) => (double[1,3] y) { s = Softmax(x) y = Log(s) }"
    check(text, "Softmax Log", feeds={"x": np.array([[1, np.nan, 2]])})


@pytest.mark.parametrize(
    ("inputs", "body", "left"),
    [
        ("int32 x[3,4]", "a = Add(x, W[3,1]); y = Add(a, W[4])", "Add Add"),
        ("int32 x[4] int32 z[4]", "a = Add(x, #2); y = Add(a, z)", "Add Add"),
        ("int32 x[1100]", "a = Mul(x, #2); y = Mul(a, W[1100])", "Mul Mul"),
        ("int16 x[4]", "a = Max(x, #1); y = Min(a, #2)", "Max Min"),
    ],
)
def test_integer_chains_stay(inputs, body, left):
    assert op_types(onnxlathe.optimize(model(inputs, body, dtype=inputs[:5]))) == left.split()


def test_a_chain_of_shared_integers_must_fit_the_budget():
    body = "a = Add(x, W1[500]); b = Add(a, W2[500]); y = Max(b, W1[500], W2[500])"
    check(model("x[500]", body, dtype="int32"), stays="integer_chain", size_threshold=0)


@pytest.mark.parametrize(
    ("inputs", "body", "left"),
    [
        ("x[4]", "o = Expand(#1, @[2,4]); r = Div(o, x); e = Exp(x); y = Mul(e, r)", None),
        ("x[4]", "a = Max(x, #nan); y = Relu(a)", "Max Relu"),
        ("x[4] h[]", "a = Clip(x, #-1, h); y = Relu(a)", "Clip Relu"),
        ("x[4] z[4]", "c = Less(#1, #2); n = Mul(x, #0); y = Where(c, n, z)", "Mul Where"),
        ("int32 i[4] bool b[4]", "a = Abs(i); y = Where(b, a, a)", "Abs"),
    ],
)
def test_near_misses(inputs, body, left):
    check(model(inputs, body), left, exact="Where" in body)


def test_only_true_and_false_make_a_where_its_condition():
    text = "g (bool[4] c) => (bool[4] y) <bool t = {1}, bool f = {0}> { n = Where(c, f, t) y = Xor(n, c) }"
    feeds = {"c": np.array([True, False, True, False])}
    assert ReferenceEvaluator(onnxlathe.optimize(parse(text))).run(None, feeds)[0].all()


def test_half_floats_keep_their_softmax():
    source = model("x[n,4]", "s = Softmax(x); y = Log(s)", dtype="float16")
    assert op_types(onnxlathe.optimize(source)) == ["Softmax", "Log"]


def test_a_negated_branch_is_no_condition():
    source = model("bool x[4] bool c[4]", "n = Not(x); y = Where(c, n, x)")
    check_by_reference(source, "Not Where")


def test_exact_mode_keeps_a_decided_where_of_floats():
    on(SPECIAL, f"{TRUE}; w = Where(c, x, #1); y = Reciprocal(w)", "Where Reciprocal", exact=True)


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ([2, 4], "m = ReduceSum<keepdims=0>(u, @[1]); r = Unsqueeze(m, @[1])"),
        ([2, 4], "m = ReduceSum<keepdims=0>(u, @[1]); r = Unsqueeze(m, @[0])"),
        ([1, 8], "m = ReduceSum<keepdims=0>(u, @[1]); r = Squeeze(m, @[0])"),
        ([2, 4], "m = ReduceSum<keepdims=0>(u, @[0]); r = Flatten<axis=0>(m)"),
        ([1, 1, 8], "m = ReduceSum<keepdims=0>(u, @[0]); r = Squeeze(m, @[0])"),
        ([1, 8], "m = ReduceSum<noop_with_empty_axes=1>(u); r = Squeeze(m)"),
    ],
)
def test_an_unknown_rank(shape, body):
    source, feeds = of_unknown_rank(shape, body)
    check(source, feeds=feeds)


@pytest.mark.parametrize(
    ("given", "body"),
    [
        ([1], "m = ReduceSum<keepdims=0>(x, i); r = Unsqueeze(m, @[0])"),
    ],
)
def test_a_computed_argument(given, body):
    source, feeds = with_argument(given, body)
    check(source, feeds=feeds)


def test_work_does_not_cross_into_a_branch():
    check(across_branch("a = Neg(x)", "p = Abs(a)"), stays="abs_of_negation")


def test_an_integer_quotient_is_no_reciprocal():
    on([2, 5], "r = Div(#1, x); y = Mul(x, r)", "Div Mul", "int32")


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("m = Max(x, W[3]); y = Max(m, W[3])", "Max"),
        ("m = Min(W[3], x); y = Min(#0.5, m)", "Min"),
        ("m = Min(x, W[3]); y = Max(m, W[3])", "Min Max"),
        ("m = Max(x, W[3]); y = Max(m, W[2,1])", "Max Max"),
        ("m = Max(x, z); y = Max(m, W[3])", "Max Max"),
        ("m = Max(x, W[3]); a = Max(m, W[3]); y = Sub(a, m)", "Max Max Sub"),
    ],
)
def test_extremum_chain(body, left):
    check(model("x[2,3] z[3]", body), left)


def test_a_choice_between_true_and_false_is_its_condition():
    text = "g (bool[n] c) => (bool[n] y) <bool t = {1}, bool f = {0}> { w = Where(c, t, f) y = Not(w) }"
    check_by_reference(parse(text), "Not")
