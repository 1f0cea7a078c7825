"""If, Loop, Scan, sequences and optionals."""

import harness
import numpy as np
import pytest
from harness import check, fired_on_malformed, typed, untyped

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
TWO_ROWS = "u = Unsqueeze(z, axis) h = Concat<axis = 0>(u, u)"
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
        ("hoist_invariants", loop("i2, go, x", "a = RandomUniformLike(z) f = Floor(a) s2 = Sub(s, f)")),
        ("no_trips", loop("n, go, x", "s2 = Sin(s)")),
        ("single_trip", TWO_ROWS + scan("x, h", "s2 = Sub(s, v) a = Sin(v) w = Cos(v)", "y, e, f")),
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


@pytest.mark.parametrize("rows", ["float[?]", "float[]", "float[1]", ""])
def test_a_loop_without_trips_stays_unless_the_shape_of_its_rows_is_declared(rows):
    body = loop("i0, go, x", "s2 = Sin(s) r2 = Cos(s)", "a, b", rows="r").replace("float[3] r2", f"{rows} r2")
    source = harness.parse(graph(body + "y = Shape(b)", "int64[?] y"))
    assert "Loop" in harness.op_types(onnxlathe.optimize(source))


@pytest.mark.parametrize(
    ("counter", "left"), [("int64[1] i", "Sub"), ("int64[?] i", "Loop Cast Sub Identity")]
)
def test_a_single_trip_needs_the_shape_of_its_counter(counter, left):
    check(graph(loop("i1, go, x", "f = Cast<to = 1>(i) s2 = Sub(f, s)").replace("int64 i", counter)), left)


@pytest.mark.parametrize("condition", ["go", "c"])
@pytest.mark.parametrize("opset", [13, 14])
def test_a_branch_that_returns_a_sequence_twice_stays_where_identity_cannot_take_one(condition, opset):
    twice = "t () => (seq(float[3]) p, seq(float[3]) p) { p = SequenceConstruct(x) }"
    body = f"y, w = If({condition}) <then_branch = {twice}, else_branch = {twice}>"
    result = onnxlathe.optimize(harness.parse(graph(body, "seq(float[3]) y, seq(float[3]) w"), opset))
    assert ("If" in harness.op_types(result)) == (opset == 13)


@pytest.mark.parametrize("trips", ["i0", "i1"])
def test_a_loop_returns_a_sequence_where_identity_cannot_take_one(trips):
    body = f"""w = SequenceConstruct(x) y = Loop({trips}, go, w) <
        body = b (int64 i, bool d, seq(float[3]) s) => (bool d2, seq(float[3]) s2) {{
            d2 = Identity(d) s2 = SequenceInsert(s, z) }}>"""
    check(graph(body, "seq(float[3]) y, seq(float[3]) w"), stays="no_trips single_trip", opset=13)


@pytest.mark.parametrize("trips", ["i0", "i1", "n"])
@pytest.mark.parametrize("following", ["Identity(s)", "Optional(a)"])
def test_state_that_is_optional_in_the_body(trips, following):
    body = f"""o = Optional(x) w, y = Loop({trips}, go, o, z) <
        body = b (int64 i, bool d, optional(float[3]) s, float[3] u)
            => (bool d2, optional(float[3]) s2, float[3] u2) {{
            d2 = Identity(d) a = OptionalGetElement(s) u2 = Sub(u, a) s2 = {following} }}>"""
    check(graph(body))


@pytest.mark.parametrize("trips", ["i0", "i1"])
def test_state_that_enters_plain_and_is_optional_in_the_body_stays_in_its_loop(trips):
    body = f"""y = Loop({trips}, go, x) <
        body = b (int64 i, bool d, optional(float[3]) s) => (bool d2, float[3] s2) {{
            d2 = Identity(d) a = OptionalGetElement(s) s2 = Sin(a) }}>"""
    assert {"no_trips", "single_trip"}.isdisjoint(fired_on_malformed(harness.parse(graph(body))))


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


@pytest.mark.parametrize(
    "axes", ["scan_input_axes = [0,0],", "scan_output_axes = [0],", "scan_input_axes = [2],"]
)
def test_a_scan_with_malformed_axes_stays(axes):
    body = "u = Unsqueeze(z, axis)" + scan("x, u", "s2 = Sub(s, v) a = Sin(v) w = Cos(v)", "y, e, f", axes)
    source = harness.parse(graph(body, "float[3] y, float[1,3] e, float[1,3] f"))
    assert "single_trip" not in fired_on_malformed(source)


@pytest.mark.parametrize(
    "body",
    [
        "u = Squeeze(x) s = SplitToSequence<axis = 1>(u, i1) y = SequenceAt(s, i0)",
        "k = Min(j, [2]) r = Sub([4], k) t = Concat<axis = 0>(k, r) s = SplitToSequence<axis = 1>(x, t)"
        " y = SequenceAt(s, i0)",
        "s = SplitToSequence<axis = 1>(x) k = Squeeze(j) y = SequenceAt(s, k)",
        "k = Add(i1, i1) s = SplitToSequence(x, k) y = SequenceAt(s, i0)",
        "s = SplitToSequence<axis = 1, keepdims = 0>(x, i1) a = SequenceAt(s, i0) y = Size(a)",
    ],
)
def test_an_unknown_chunk_stays(body):
    check(typed(body), stays="known_element")


@pytest.mark.parametrize("item", ["a = Squeeze(x)", "a = Transpose<perm = [1,0,2]>(x)", "a = Sin(x)"])
@pytest.mark.parametrize("axis", [0, 1])
def test_stacking_tensors_of_dynamic_shape(item, axis):
    body = f"""{item} b = Neg(a) s = SequenceConstruct(a, b)
        y = ConcatFromSequence<axis = {axis}, new_axis = 1>(s)"""
    check(typed(body, "float[n,k,6]"), fires="concat_known_sequence")


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("known_element", "s = SequenceConstruct(x) y = SequenceAt(s, i1)"),
        ("known_element", "s = SequenceConstruct(x) k = Squeeze([-2]) y = SequenceAt(s, k)"),
        ("known_element", "s = SplitToSequence<axis = 1>(x, [4]) y = SequenceAt(s, i1)"),
        ("known_element", "s = SplitToSequence<axis = 1>(x) y = SequenceAt(s, [9,9])"),
        ("known_length", "s = SplitToSequence<axis = 1>(x, i0) y = SequenceLength(s)"),
        ("known_length", "s = SplitToSequence<axis = 3>(x) y = SequenceLength(s)"),
        (
            "edit_known_sequence",
            "s = SequenceConstruct(x, z) t = SequenceErase(s, [2]) y = SequenceAt(t, i0)",
        ),
        ("known_optional", "o = Optional<type = float[3]>() y = OptionalGetElement(o)"),
    ],
)
def test_a_malformed_sequence_or_optional_stays(rule, body):
    assert rule not in fired_on_malformed(untyped(body))


@pytest.mark.parametrize("kind", ["Div", "Mod"])
def test_a_division_by_the_trip_count_stays_in_a_loop_that_may_not_run(kind):
    text = graph(loop("n, go, x", f"k = Abs(n) a = {kind}(i2, k) f = Cast<to = 1>(a) s2 = Sub(s, f)"))
    feeds = [harness.make_feeds(harness.parse(text), 0) | {"n": np.array(trips)} for trips in (0, 2)]
    check(text, f"Abs Loop {kind} Cast Sub Identity", feeds=feeds)


def test_a_hoisted_op_takes_the_constants_of_the_body_along():
    body = loop("n, go, x", "a = Sub(z, k) s2 = Sub(s, a)").replace("s2) {", "s2) <float k = {7}> {")
    check(graph(body), "Sub Loop Sub Identity", fires="hoist_invariants")


def test_constant_state_that_is_also_a_row():
    body = loop("i2, go, x", "s2 = Identity(s) r2 = Identity(s)", "w, y", rows="r")
    check(graph(body, "float[2,3] y"), fires="constant_state")


def test_a_scan_without_rows_has_no_axes_for_them():
    body = scan("x, q", "s2 = Sub(s, v) a = Sin(v) w = Cos(v)", "y, e, f", "scan_output_axes = [0,1],")
    result = check(graph(body), "Scan Sub", fires="unused_loop_results")
    assert {attribute.name for attribute in result.graph.node[0].attribute} == {"body", "num_scan_inputs"}


def test_unused_state_that_feeds_itself_through_a_branch_goes():
    inner = """s2, u2 = If(c) <
        then_branch = t () => (float[3] a, float[3] b) { a = Sin(s) b = Exp(u) },
        else_branch = e () => (float[3] f, float[3] h) { f = Cos(s) h = Neg(u) }>"""
    check(graph(loop("n, go, x, z", inner, "y, w", "su")), "Loop If Sin Cos Identity")
