import harness
import numpy as np
import pytest
from harness import check, fired_on_malformed, op_types, parse, untyped
from regions import branch, graph, with_trips

import onnxlathe

SQUEEZE_IF_ONE = "t = Shape<end = 1>(q) e = Equal(t, one)" + branch(
    "e", "p = Squeeze(q, axis)", "r = Identity(q)", "v", "float[]"
)


@pytest.mark.parametrize(
    ("rule", "body", "left"),
    [
        ("constant_condition", branch("go", "p = Sin(x)", "r = Cos(x)"), "Sin"),
        (
            "constant_condition",
            "t = Size(q) e = Less(t, i0)" + branch("e", "p = Sin(x)", "r = Cos(x)"),
            "Cos",
        ),
        ("same_in_both_branches", "a = Sin(x)" + branch("c", "p = Identity(a)", "r = Identity(a)"), "Sin"),
        ("equal_branches", branch("c", "a = Sin(x) p = Neg(a)", "b = Sin(x) r = Neg(b)"), "Sin Neg"),
        ("negated_condition", "e = Not(c)" + branch("e", "p = Sin(x)", "r = Cos(x)"), "If Cos Sin"),
    ],
)
def test_fires(rule, body, left):
    check(graph(body), left, fires=rule, feeds=with_trips(body))


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("constant_condition", "t = Size(q) e = Greater(t, i0)" + branch("e", "p = Sin(x)", "r = Cos(x)")),
        ("same_in_both_branches", branch("c", "p = Identity(x)", "r = Identity(z)")),
        ("only_viable_branch", SQUEEZE_IF_ONE + "m = ReduceMax<keepdims = 0>(v) y = Add(x, m)"),
        ("equal_branches", branch("c", "p = Sin(x)", "r = Sin(z)")),
        (
            "equal_branches",
            branch("c", "a = RandomUniformLike(x) p = Floor(a)", "b = RandomUniformLike(x) r = Floor(b)"),
        ),
    ],
)
def test_stays(rule, body):
    check(graph(body), stays=rule)


def test_a_branch_after_which_the_model_must_fail_goes():
    text = graph(SQUEEZE_IF_ONE + "u = Unsqueeze(v, axis) y = Gemm<transB = 1>(u, u)", "float[1,1] y")
    feeds = harness.make_feeds(harness.parse(text), 0) | {"q": np.array([[1, 2, 3]], np.float32)}
    assert "If" not in harness.op_types(check(text, fires="only_viable_branch", feeds=[feeds]))


@pytest.mark.parametrize("condition", ["go", "c"])
@pytest.mark.parametrize("opset", [13, 14])
def test_a_branch_that_returns_a_sequence_twice_stays_where_identity_cannot_take_one(condition, opset):
    twice = "t () => (seq(float[3]) p, seq(float[3]) p) { p = SequenceConstruct(x) }"
    body = f"y, w = If({condition}) <then_branch = {twice}, else_branch = {twice}>"
    result = onnxlathe.optimize(harness.parse(graph(body, "seq(float[3]) y, seq(float[3]) w"), opset))
    assert ("If" in harness.op_types(result)) == (opset == 13)


MALFORMED = {
    "a branch too few": "y = If({}) <then_branch = t () => (p) {{ p = Sin(x) }}>",
    "misnamed branches": "y = If({}) <a = t () => (p) {{ p = Sin(x) }}, b = e () => (q) {{ q = Cos(x) }}>",
    "a result too many": """y, w = If({}) <then_branch = t () => (p) {{ p = Identity(x) }},
                                          else_branch = e () => (q) {{ q = Identity(x) }}>""",
    "a parameter too few": "y = Loop(i1, {}, x) <body = b (i, d) => (d, s) {{ a = Sin(x) s = Cos(a) }}>",
}


@pytest.mark.parametrize("condition", ["Not(flag)", "Less(i0, i1)"])
@pytest.mark.parametrize("fault", MALFORMED)
def test_a_malformed_region_stays(fault, condition):
    source = untyped(f"c = {condition}" + MALFORMED[fault].format("c"))
    assert set(fired_on_malformed(source)) <= {"unused_initializers", "known_elements", "identity"}


@pytest.mark.parametrize("opset", [13, 14])
def test_an_outer_sequence_from_both_branches_becomes_an_output_only_where_identity_takes_one(opset):
    """onnxruntime runs no branch that returns an outer value, so only the rewrite is looked at."""
    outer = "t () => (seq(float[3]) w) {}"
    body = f"w = SequenceConstruct(x) y = If(c) <then_branch = {outer}, else_branch = {outer}>"
    source = harness.parse(graph(body, "seq(float[3]) y, seq(float[3]) w"), opset)
    fired = harness.Fired()
    onnxlathe.optimize(source, passes=["same_in_both_branches"], observers=[fired])
    assert ("same_in_both_branches" in fired.rules) == (opset == 14)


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


def test_a_branch_stays_if_onnxruntime_takes_its_vector_for_a_matrix():
    model = """g (float[3,3] z, bool c) => (float[?,?] y) <int64 zero = {0}> {
        e = If(c) <then_branch = a () => (p) { p = Gather<axis=1>(z, zero) },
            else_branch = b () => (q) { q = Neg(z) }>
        y = Gemm(e, z) }"""
    check(model, stays="only_viable_branch")
