"""If, Loop, Scan, sequences and optionals."""

import harness
import numpy as np
import pytest
from harness import check

import onnxlathe

CONSTANTS = """bool go = {1}, bool stop = {0}, int64 i0 = {0}, int64 i1 = {1}, int64 i2 = {2},
    int64 back = {-1},
  int64[1] axis = {0}, int64[1] one = {1}, int64[2] sizes = {1,2}"""


def graph(body, outputs="float[3] y"):
    return (
        f"g (float[3] x, float[3] z, float[k,3] q, bool c, int64 n) => ({outputs}) <{CONSTANTS}> {{ {body} }}"
    )


def branch(condition, then, otherwise, result="y", type_="float[3]"):
    return f"""{result} = If({condition}) <then_branch = t () => ({type_} p) {{ {then} }},
                                          else_branch = e () => ({type_} r) {{ {otherwise} }}>"""


def loop(operands, body, results="y", states=("s",), rows=()):
    params = "".join(f", float[3] {name}" for name in states)
    outputs = "".join(f", float[3] {name}2" for name in [*states, *rows])
    return f"""{results} = Loop({operands}) <body = b (int64 i, bool d{params}) => (bool d2{outputs}) {{
        d2 = Identity(d) {body} }}>"""


def scan(operands, body, results, attributes=""):
    return f"""{results} = Scan({operands}) <num_scan_inputs = 1, {attributes}
        body = b (float[3] s, float[3] v) => (float[3] s2, float[3] a, float[3] w) {{ {body} }}>"""


SQUEEZE_IF_ONE = "t = Shape<end = 1>(q) e = Equal(t, one)" + branch(
    "e", "p = Squeeze(q, axis)", "r = Identity(q)", "v", "float[]"
)
PAIR = "s = SequenceConstruct(x, z)"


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
        (
            "common_subexpression",
            "a = Sin(x)" + branch("c", "b = Sin(x) p = Neg(b)", "r = Abs(a)"),
            "Sin If Neg Abs",
        ),
        (
            "common_subexpression",
            branch("c", "p = Sin(x)", "r = Cos(x)", "a")
            + branch("c", "p = Sin(x)", "r = Cos(x)", "b")
            + "y = Sub(a, b)",
            "If Sin Cos Sub",
        ),
        (
            "constant_state",
            loop("n, go, x, z", "s2 = Sub(s, u) u2 = Identity(u)", "y, w", "su"),
            "Loop Sub Identity",
        ),
        ("constant_state", loop("n, go, x", "s2 = Identity(x)", "a") + "y = Sin(a)", "Sin"),
        (
            "hoist_invariants",
            loop("n, go, x", "a = Sin(z) h = Sub(a, x) s2 = Sub(s, h)"),
            "Sin Sub Loop Sub Identity",
        ),
        (
            "hoist_invariants",
            loop("i2, go, x", "a = Gather(z, n) s2 = Sub(s, a)"),
            "Gather Loop Sub Identity",
        ),
        ("no_trips", loop("i0, go, x", "s2 = Sin(s)", "a") + "y = Cos(a)", "Cos"),
        (
            "no_trips",
            loop("n, stop, x", "s2 = Sin(s) r2 = Cos(s)", "a, b", rows="r")
            + "m = Unsqueeze(a, axis) j = Concat<axis = 0>(m, b) y = Squeeze(j, axis)",
            "Identity",
        ),
        ("single_trip", loop("i1, go, x", "f = Cast<to = 1>(i) s2 = Sub(f, s)"), "Sub"),
        (
            "single_trip",
            "u = Unsqueeze(z, axis)" + scan("x, u", "s2 = Sub(s, v) a = Sin(v) w = Cos(v)", "y, e, f"),
            "Sub",
        ),
        (
            "unused_loop_results",
            loop("n, go, x", "s2 = Sin(s) r2 = Cos(s)", "y, b", rows="r"),
            "Loop Sin Identity",
        ),
        (
            "unused_loop_results",
            scan("x, q", "s2 = Exp(s) a = Sin(v) w = Cos(v)", "e, f, h", "scan_output_axes = [0,1],")
            + "y = ReduceMax<keepdims = 0>(h, one)",
            "Scan Cos ReduceMax",
        ),
        (
            "unused_loop_results",  # state that feeds itself through the state of an inner loop
            loop(
                "n, go, x, z",
                """s2, u2 = Loop(n, go, s, u)
                   <body = c (int64 j, bool e, float[3] a, float[3] b) => (bool e2, float[3] a2, float[3]
                   b2) { e2 = Identity(e) a2 = Sin(a) b2 = Sub(b, a) }>""",
                "y, w",
                "su",
            ),
            "Loop Loop Sin Identity Identity",
        ),
        (
            "edit_known_sequence",
            PAIR + "t = SequenceInsert(s, z, i0) u = SequenceErase(t) a = SequenceAt(u, back) y = Sin(a)",
            "Sin",
        ),
        (
            "known_length",
            PAIR + "l = SequenceLength(s) y = Mul(x, f)".replace("y =", "f = Cast<to = 1>(l) y ="),
            "Mul",
        ),
        (
            "known_element",
            """s = SplitToSequence(x, sizes) a = SequenceAt(s, i0) b = SequenceAt(s, i1)
               y = Concat<axis = 0>(b, a)""",
            "Split Concat",
        ),
        ("known_element", "s = SplitToSequence<keepdims = 0>(q) y = SequenceAt(s, back)", "Gather"),
        (
            "concat_known_sequence",
            PAIR + "a = ConcatFromSequence<axis = 0, new_axis = 1>(s) y = ReduceMax<keepdims = 0>(a, axis)",
            "Concat Reshape ReduceMax",
        ),
        (
            "concat_known_sequence",
            PAIR + "a = ConcatFromSequence<axis = -1, new_axis = 1>(s) y = ReduceMax<keepdims = 0>(a, one)",
            "Unsqueeze Unsqueeze Concat ReduceMax",
        ),
        (
            "known_optional",
            "o = Optional(x) h = OptionalHasElement(o)"
            + branch("h", "p = OptionalGetElement(o)", "r = Neg(z)", "a")
            + "y = Sin(a)",
            "Sin",
        ),
    ],
)
def test_fires(rule, body, left):
    feeds = [
        harness.make_feeds(harness.parse(graph(body)), trial) | {"n": np.array(trial)} for trial in range(3)
    ]
    check(graph(body), left, fires=rule, feeds=feeds)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("constant_condition", "t = Size(q) e = Greater(t, i0)" + branch("e", "p = Sin(x)", "r = Cos(x)")),
        ("same_in_both_branches", branch("c", "p = Identity(x)", "r = Identity(z)")),
        ("only_viable_branch", SQUEEZE_IF_ONE + "m = ReduceMax<keepdims = 0>(v) y = Add(x, m)"),
        ("common_subexpression", branch("c", "p = Sin(x)", "a = Sin(x) r = Neg(a)")),
        ("equal_branches", branch("c", "p = Sin(x)", "r = Sin(z)")),
        (
            "equal_branches",
            branch("c", "a = RandomUniformLike(x) p = Floor(a)", "b = RandomUniformLike(x) r = Floor(b)"),
        ),
        ("constant_state", loop("n, go, x, z", "s2 = Identity(u) u2 = Identity(s)", "y, w", "su")),
        ("constant_state", loop("n, go, x", "s2 = Identity(z)")),
        ("hoist_invariants", loop("n, go, x", "a = Gather(q, i1) s2 = Sub(s, a)")),
        ("hoist_invariants", loop("n, go, x", "a = RandomUniformLike(z) f = Floor(a) s2 = Sub(s, f)")),
        ("hoist_invariants", loop("n, go, x", "s2 = Sin(z)")),
        ("no_trips", loop("n, go, x", "s2 = Sin(s)")),
        ("single_trip", loop("i1, c, x", "s2 = Sin(s)")),
        ("unused_loop_results", loop("n, go, x, z", "s2 = Sub(s, u) u2 = Sin(u)", "y, w", "su")),
        ("edit_known_sequence", PAIR + "m = Min(n, i1) t = SequenceErase(s, m) y = SequenceAt(t, i0)"),
        ("known_length", "s = SplitToSequence(q) l = SequenceLength(s) f = Cast<to = 1>(l) y = Mul(x, f)"),
        ("known_element", PAIR + "m = Min(n, i1) y = SequenceAt(s, m)"),
        ("concat_known_sequence", "s = SplitToSequence(x) y = ConcatFromSequence<axis = 0>(s)"),
    ],
)
def test_stays(rule, body):
    check(graph(body), stays=rule)


def test_a_branch_after_which_the_model_must_fail_goes():
    text = graph(SQUEEZE_IF_ONE + "u = Unsqueeze(v, axis) y = Gemm<transB = 1>(u, u)", "float[1,1] y")
    feeds = harness.make_feeds(harness.parse(text), 0) | {"q": np.array([[1, 2, 3]], np.float32)}
    assert "If" not in harness.op_types(check(text, fires="only_viable_branch", feeds=[feeds]))


def test_two_equal_sequences_stay_apart_where_identity_cannot_take_one():
    text = graph("a = SequenceConstruct(x) b = SequenceConstruct(x)", "seq(float[3]) a, seq(float[3]) b")
    check(text, "SequenceConstruct SequenceConstruct", opset=13)
    check(text, "SequenceConstruct Identity", opset=14)


def test_a_loop_that_cannot_run_does_not_keep_the_result_from_loading():
    body = "l = Shape(z) t = Add(l, one) w = Reshape(z, t) m = ReduceMax(w) s2 = Sub(s, m)"
    text = graph(loop("n, go, x", body, "a") + "y = Sin(a)")
    feeds = harness.make_feeds(harness.parse(text), 0) | {"n": np.array(0)}
    check(text, "Sin", fires="no_trips", feeds=[feeds])


def test_state_that_is_passed_along_unchanged_goes_in_one_rewrite():
    body = loop("n, go, x, x, x", "s2 = Identity(s) u2 = Identity(s) v2 = Identity(u)", "a, b, w", "suv")
    fired = harness.Fired()
    result = onnxlathe.optimize(harness.parse(graph(body + "y = Sin(w)")), observers=[fired])
    assert (harness.op_types(result), fired.rules.count("constant_state")) == (["Sin"], 1)
