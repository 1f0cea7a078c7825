"""The smallest case of each kind of fault that generated programs have found."""

import numpy as np
import pytest
from generated import properties
from generated.generator import generate
from harness import check, op_types, parse, run

import onnxlathe

SAME_AFTER_A_SECOND_RUN = {
    "a body returns a constant": """g (int64 n) => (int64[?, 2] y) {
        y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, int64[2] row) {
            d = Identity(c)
            row = Constant <value = int64[2] {4, 5}> ()
        }>
    }""",
    "two outputs are one constant": """g (float[1] x) => (int64 a, int64 b) {
        a = Size(x)
        b = Constant <value = int64 {1}> ()
    }""",
    "the tensor of a Constant has a name": """g (float x) => (bool a, bool b) {
        c = Constant <value = bool c {1}> ()
        a = Identity(c)
        b = Identity(c)
    }""",
}


@pytest.mark.parametrize("name", SAME_AFTER_A_SECOND_RUN)
def test_a_second_run_keeps_the_names_of_returned_constants(name):
    result = check(SAME_AFTER_A_SECOND_RUN[name])
    assert onnxlathe.optimize(result) == result


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("implied_expand", "s = Shape(x) e = Expand(zero, s) y = Min(e, x)"),
        ("implied_expand", "s = Shape(x) e = Expand(yes, s) t = Transpose(x) y = Where(e, x, t)"),
        ("transpose_across_elementwise", "t = Transpose(row) w = Where(column, row, t) y = Transpose(w)"),
    ],
)
def test_exact_mode_keeps_the_path_that_decides_the_sign_of_a_zero(rule, body):
    model = f"""g (float[n, n] x, float[1, 6] row) => (float[?, ?] y)
        <float[1] zero = {{0}}, bool[1] yes = {{1}}, bool[6, 1] column = {{1, 1, 1, 1, 1, 0}}> {{ {body} }}"""
    feeds = [{"x": np.full((9, 9), -0.0, np.float32), "row": np.full((1, 6), -0.0, np.float32)}]
    check(model, stays=rule, feeds=feeds, exact=True)
    check(model, fires=rule, feeds=feeds)


def test_a_long_chain_of_loops_is_no_cycle_of_rules():
    """The state of each loop gets its shape only after the one before it is simplified."""
    step = """s{0} = Shape(v{0}) f{0} = Cast <to = 1> (s{0}) w{0} = Floor(f{0}) t{0} = Cast <to = 7> (w{0})
        r{0} = Reshape(v{0}, t{0})
        v{1} = Loop(n, "", r{0}) <body = b (int64 i, bool c, float[] p) => (bool d, float[] q) {{
            d = Identity(c) q = Relu(p)
        }}>"""
    steps = " ".join(step.format(index, index + 1) for index in range(100))
    result = onnxlathe.optimize(parse(f"g (float[2] v0, int64 n) => (float[?] v100) {{ {steps} }}"))
    assert run(result, {"v0": np.array([-1, 2], np.float32), "n": np.array(1)})[0].tolist() == [0, 2]


def test_constant_ops_that_stay_are_no_saving_for_a_shape_value():
    model = """g (float[n] x) => (int64[2] y) {
        one = Constant <value = int64[1] {1}> ()
        s = Shape(x)
        y = Concat <axis = 0> (one, s)
    }"""
    check(model, stays="cheapest_shape_source", passes=["dead-code", "shapes"])


def _with_branch(branch):
    """Only folding shows that r is [2, 3]."""
    return f"""g (float[2, 3] x, bool c) => (float[?] y) <float[2] k = {{1, 1}}, int64[1] a = {{0}}> {{
        s = Shape(x) f = Cast <to = 1> (s) m = Mul(f, k) t = Cast <to = 7> (m) r = Reshape(x, t)
        y = If(c) <then_branch = yes () => (float[] p) {{ {branch} }},
                   else_branch = no () => (float[] q) {{ q = ReduceSum <keepdims = 0> (r, a) }}>
    }}"""


def test_a_branch_that_cannot_run_does_not_keep_the_model_from_loading():
    feeds = [{"x": np.ones((2, 3), np.float32), "c": np.array(False)}]
    check(_with_branch("p = Squeeze(r, a)"), "ReduceSum", fires="failing_branch", feeds=feeds)
    check(_with_branch("p = ReduceMax <keepdims = 0> (r, a)"), stays="failing_branch")


def test_a_branch_stays_that_onnxruntime_runs_against_the_specification():
    branch = """e = Slice(r, a, a, a) w = Transpose(r) j = Concat <axis = 0> (e, w)
        p = ReduceMax <keepdims = 0> (j, a)"""
    assert "If" in op_types(onnxlathe.optimize(parse(_with_branch(branch))))


def test_an_empty_input_that_becomes_an_output_stays_one():
    model = """g (int64[0] x) => (int64[?] y) <int64 first = {0}> {
        s = SequenceConstruct(x, x)
        y = SequenceAt(s, first)
    }"""
    check(model, "Identity")


def test_exact_mode_leaves_a_where_that_picks_a_negative_zero():
    model = """g () => (float[2] y) <bool[2] c = {1, 1}, float[2] a = {-0.0, 1}, float[2] b = {2, 3}> {
        y = Where(c, a, b)
    }"""
    check(model, "Where", exact=True)
    check(model.replace("-0.0", "0.0"), "", exact=True)


def test_a_second_run_keeps_the_order_of_returned_inputs():
    model = """g (bool c, float[4] x) => (bool d, float[4] y) <int64[0] scalar = {}> {
        d = Reshape(c, scalar)
        y = Transpose(x)
    }"""
    check(model, "Identity Identity", skip="cleanup")


def test_an_empty_value_that_is_returned_twice_stays_computed():
    model = """g (bool[n] x) => (bool[?] a, bool[?] b) <int64[1] none = {0}, int64[1] one = {1}> {
        a = Expand(x, none)
        b = Expand(a, one)
    }"""
    check(model, "Expand Identity", feeds=[{"x": np.array([True])}])


def test_a_shape_value_with_the_least_integer_needs_no_offset_beyond_int64():
    model = """g (float[3, m] x) => (int64[2] y)
        <int64[1] one = {1}, int64[1] two = {2}, int64[1] least = {-9223372036854775807}> {
        s = Shape(x) m = Slice(s, one, two) d = Sub(m, two)
        y = Concat <axis = 0> (least, d)
    }"""
    assert run(check(model, opset=13), {"x": np.zeros((3, 5), np.float32)})[0].tolist() == [1 - 2**63, 3]


@pytest.mark.parametrize("kind", ["Div", "Mod"])
def test_a_divisor_of_zero_stays_expanded_to_nothing(kind):
    model = f"g (int64[n] x, int64[1] d) => (int64[?] y) {{ s = Shape(x) e = Expand(d, s) y = {kind}(x, e) }}"
    check(model, stays="implied_expand", feeds=[{"x": np.zeros(0, np.int64), "d": np.array([0])}])
    check(model.replace("[n]", "[2]"), kind, feeds=[{"x": np.array([7, 8]), "d": np.array([3])}])


def test_a_size_that_is_a_divisor_is_not_tried_at_zero():
    model = """g (float[m] x, float[2] v) => (float[?] y) <int64[1] two = {2}, int64[1] zero = {0}> {
        s = Shape(x) r = Mod(two, s) p = Concat <axis = 0> (r, zero) y = Pad(v, p)
    }"""
    feeds = [{"x": np.ones(3, np.float32), "v": np.ones(2, np.float32)}]
    assert run(check(model, feeds=feeds), feeds[0])[0].tolist() == [0, 0, 1, 1]


def test_no_value_info_shows_that_the_branches_of_an_old_if_differ():
    model = """g (bool c, float[n, 6, 2] x, int64[3] s, float[2, ?] v) => (float[?, ?, ?] y) {
        r = Reshape(v, s)
        y = If(c) <else_branch = e () => (float[] q) { q = Neg(x) },
                then_branch = t () => (float[] p) <float[1, 1, 6] k = {1, 2, 3, 4, 5, 6}> { p = Mul(r, k) }>
    }"""
    feeds = {
        "c": np.array(True),
        "x": np.ones((1, 6, 2), "f"),
        "s": np.array([1, 2, 6]),
        "v": np.ones((2, 6), "f"),
    }
    check(model, opset=8, feeds=[feeds])


def test_no_fold_shows_that_the_branches_of_an_old_if_differ():
    model = """g (bool c, float[2] x) => (float[?] y) {
        y = If(c) <else_branch = e () => (float[] q) { q = Neg(x) },
                   then_branch = t () => (float[] p) { s = Shape(x) r = Abs(s) p = Tile(x, r) }>
    }"""
    check(model, opset=8)


def test_no_declared_output_shows_that_the_branches_of_an_old_if_differ():
    model = """g (bool c, float[n, 1] x) => (float[?, ?] e, float[?, ?] y) {
        s = Shape(x) r = Abs(s) e = ConstantOfShape(r)
        y = If(c) <else_branch = a () => (float[] q) { q = Neg(e) },
                   then_branch = b () => (float[] p) { p = Concat <axis = 1> (e, e) }>
    }"""
    check(model, opset=10)


def test_a_loop_of_constants_whose_body_holds_a_shared_constant():
    model = """g () => (float[1] y) <int64 n = {2}, float[1] s = {3}> {
        y = Loop(n, , s) <body = b (int64 i, bool c, float[1] p) => (bool d, float[1] q)
                          <float two = {2}, float ten = {10}, float five = {5}, float one = {1.5}> {
            d = Identity(c) m = Pow(p, two) t = Mod<fmod=1>(m, ten) u = Max(t, five) q = Pow(u, one) }>
    }"""
    assert run(check(model, ""), {})[0].tolist() == [pytest.approx(27)]


def test_an_einsum_that_stretches_its_first_operand_stays_valid():
    model = """g (float[1, 4] a, float[9, 4] b) => (float[?] y) {
        e = Einsum <equation = "ij,ij->i"> (a, b) y = Neg(e)
    }"""
    check(model, "Einsum Neg")


def test_generated_inputs_follow_a_name_that_is_a_sum():
    model = """g (float["past + seq"] mask, float[past] a, float[seq] b) => (float[?] y) {
        c = Concat <axis = 0> (a, b) y = Mul(c, mask)
    }"""
    check(model, "Concat Mul")


@pytest.mark.parametrize("number", [104846, 116379])
def test_programs_that_misled_the_loader_at_opset_10(number):
    case = generate(number)
    assert properties.check(case, properties.reference_results(case))
