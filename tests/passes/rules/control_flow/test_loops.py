import harness
import numpy as np
import pytest
from harness import check, fired_on_malformed
from regions import graph, loop, scan, with_trips

import onnxlathe

TWO_ROWS = "u = Unsqueeze(z, axis) h = Concat<axis = 0>(u, u)"


@pytest.mark.parametrize(
    ("rule", "body", "left"),
    [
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
    ],
)
def test_fires(rule, body, left):
    check(graph(body), left, fires=rule, feeds=with_trips(body))


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("constant_state", loop("n, go, x, z", "s2 = Identity(u) u2 = Identity(s)", "y, w", "su")),
        ("constant_state", loop("n, go, x", "s2 = Identity(z)")),
        ("hoist_invariants", loop("n, go, x", "a = Gather(q, i1) s2 = Sub(s, a)")),
        ("hoist_invariants", loop("n, go, x", "a = RandomUniformLike(z) f = Floor(a) s2 = Sub(s, f)")),
        ("hoist_invariants", loop("n, go, x", "s2 = Sin(z)")),
        ("hoist_invariants", loop("i2, go, x", "a = RandomUniformLike(z) f = Floor(a) s2 = Sub(s, f)")),
        ("no_trips", loop("n, go, x", "s2 = Sin(s)")),
        ("single_trip", TWO_ROWS + scan("x, h", "s2 = Sub(s, v) a = Sin(v) w = Cos(v)", "y, e, f")),
        ("single_trip", loop("i1, c, x", "s2 = Sin(s)")),
    ],
)
def test_stays(rule, body):
    check(graph(body), stays=rule)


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


@pytest.mark.parametrize(
    "axes", ["scan_input_axes = [0,0],", "scan_output_axes = [0],", "scan_input_axes = [2],"]
)
def test_a_scan_with_malformed_axes_stays(axes):
    body = "u = Unsqueeze(z, axis)" + scan("x, u", "s2 = Sub(s, v) a = Sin(v) w = Cos(v)", "y, e, f", axes)
    source = harness.parse(graph(body, "float[3] y, float[1,3] e, float[1,3] f"))
    assert "single_trip" not in fired_on_malformed(source)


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


def test_a_single_trip_may_return_one_value_as_state_and_as_a_row():
    body = loop("i1, go, x", "s2 = Sin(s) r2 = Identity(s2)", "y, w", rows="r")
    check(graph(body, "float[3] y, float[1,3] w"), "Sin Unsqueeze", fires="single_trip")


@pytest.mark.parametrize(("perm", "is_hoisted"), [("<perm=[1,0]>", True), ("<perm=[0,2,1]>", False)])
def test_a_transpose_is_hoisted_only_if_it_fits_its_operand(perm, is_hoisted):
    text = f"""g (int64 n, float[2,2] x, float[2,2] z) => (float[2,2] y) {{
        y = Loop(n, "", z) <body = b (int64 i, bool c, float[2,2] s) => (bool d, float[2,2] next) {{
            d = Identity(c) t = Transpose{perm}(x) next = Add(s, t) }}> }}"""
    result = check(text) if is_hoisted else onnxlathe.optimize(harness.parse(text))
    assert (result.graph.node[0].op_type == "Transpose") == is_hoisted
