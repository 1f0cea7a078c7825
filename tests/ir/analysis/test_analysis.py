"""Captures, liveness and operator counts."""

import pytest
from harness import parse
from sample_files import graph, model_of_graph, node

import onnxlathe
from onnxlathe.ir.analysis import captures, liveness, operator_counts


def lowered(text):
    return onnxlathe.lower(parse(text, local=1))


def names(values):
    return " ".join(sorted(value.name for value in values))


def test_captures():
    module = lowered("""main (bool c, float x, float z) => (float y) <float w = {1}> {
        y = If <then_branch = middle () => (float m) {
                    local = Neg(x)
                    m = If <then_branch = deep () => (float d) { d = Sum(local, z, w) },
                            else_branch = returns () => (float x) {}> (c) },
                else_branch = nothing () => (float k) <float k = {2}> {}> (c) }""")
    assert {region.name: names(values) for region, values in captures(module).items()} == {
        "main": "",
        "middle": "c w x z",
        "deep": "local w z",
        "returns": "x",
        "nothing": "",
    }


def test_a_hidden_name_and_an_omitted_operand_are_no_captures():
    module = lowered("""g (int64 n, float x) => (float y) {
        y = Loop <body = b (int64 i, bool c, float x) => (bool c, float s) {
            s = Clip(x, , x) }> (n, , x) }""")
    assert list(captures(module).values()) == [frozenset(), frozenset()]


LIVE = {
    "dead chain": ("g (float x, float u) => (float y) { a = Neg(u)  b = Neg(a)  y = Abs(x) }", "x y"),
    "unused result": ("g (float[2] x) => (float[1] y) { y, z = Split <num_outputs = 2> (x) }", "x y"),
    "unused result of an If": (
        """g (bool c, float x, float u) => (float y) {
        y, z = If <then_branch = t () => (float a, float b) { a = Neg(x)  b = Neg(u) },
                   else_branch = e () => (float d, float f) { d = Abs(x)  f = Abs(u) }> (c) }""",
        "a c d x y",
    ),
    "a state feeds another on the next trip": (
        """g (int64 n, float x, float v, float u) => (float y) {
        y, unused, dead = Loop <body = b (int64 i, bool c, float p, float q, float r)
            => (bool c, float p2, float q2, float r2) { p2 = Add(p, q)  q2 = Neg(q)  r2 = Add(r, p) }>
            (n, , x, v, u) }""",
        "c n p p2 q q2 v x y",
    ),
    "a state decides when to stop": (
        """g (bool go, float x) => (int64[?] y) {
        last, y = Loop <body = b (int64 i, bool c, float p) => (bool d, float p2, int64 s) {
            p2 = Sqrt(p)  d = Less(p2, p)  s = Neg(i) }> (, go, x) }""",
        "d go i p p2 s x y",
    ),
    "scan": (
        """g (float x, float u, float[3] rows) => (float[3] y) {
        a, b, y = Scan <num_scan_inputs = 1, body = b (float p, float q, float e)
            => (float p2, float q2, float s) { p2 = Add(p, e)  q2 = Neg(q)  s = Abs(p) }> (x, u, rows) }""",
        "e p p2 rows s x y",
    ),
    "an unknown op needs all its region returns": (
        "g (float x) => (float y) { y = local.Any <body = b () => (float a) { a = Neg(x)  d = Abs(x) }> () }",
        "a x y",
    ),
    "malformed Scan": (
        """g (float x) => (float y) {
        y = Scan <num_scan_inputs = "one", body = b (float e) => (float e) {}> (x) }""",
        "e x y",
    ),
}


@pytest.mark.parametrize(("text", "live"), LIVE.values(), ids=LIVE)
def test_live_values(text, live):
    assert names(liveness(lowered(text)).live) == live


def test_a_loop_body_without_outputs():
    loop = node("Loop", ["y", "y"], [], body=graph([], "i c", ""))
    assert names(liveness(onnxlathe.lower(model_of_graph(graph([loop], "y")))).live) == "y"


BRANCHES = """g (bool c, float[10] x) => (float[10] y) <float[1] w = {1}> {
    a = Add(x, w)
    dead = Neg(x)
    b = Neg(a)
    r = If <then_branch = t () => (float[10] q) {
                p = Concat <axis = 0> (a, a)  q, o = Split <num_outputs = 2> (p) },
            else_branch = e () => (float[10] s) { s = Abs(a) }> (c)
    y = Add(r, b) }"""


def test_ranges():
    found = {value.name: span for value, span in liveness(lowered(BRANCHES)).ranges.items()}
    outer = {"c": (-1, 3), "x": (-1, 0), "w": (-1, 0), "a": (0, 3), "b": (2, 4), "r": (3, 4), "y": (4, 5)}
    assert found == outer | {"p": (0, 1), "q": (1, 2), "s": (0, 1)}


def test_peak_counts_the_larger_branch():
    found = liveness(onnxlathe.infer(lowered(BRANCHES)))
    assert (found.peak_bytes, found.unsized) == (1 + 3 * 40 + 80 + 80, frozenset())  # c; a, b, r; p; q, o


def test_peak_leaves_out_unknown_sizes():
    found = liveness(lowered("g (float[n] x, int4[3] z) => (float y, int4[3] z) { y = ReduceSum(x) }"))
    assert (found.peak_bytes, names(found.unsized)) == (4 + 2, "x")


def test_operator_counts():
    module = lowered("""g (bool c, float x) => (float y) {
        shared = Neg(x)
        dead = Exp(x)
        a = local.f(shared)
        y = If <then_branch = t () => (float p) { p = local.f(a) },
                else_branch = e () => (float q) { q = Add(shared, shared) }> (c) }
        <domain: "local", opset_import: ["": 18, "local": 1]> f (a) => (b) { d = Cos(a)  b = local.g(a) }
        <domain: "local", opset_import: ["": 18]> g (a) => (b) { b = Neg(a) }
        <domain: "local", opset_import: ["": 18]> uncalled (a) => (b) { b = Tan(a) }""")
    reached = {("", "Neg"): 2, ("", "If"): 1, ("", "Add"): 1, ("local", "f"): 2, ("local", "g"): 1}
    assert operator_counts(module) == reached
    assert operator_counts(module, reachable=False) == reached | {
        ("", name): 1 for name in ("Exp", "Cos", "Tan")
    }


def test_a_long_chain_needs_no_recursion():
    nodes = [node("Add", [f"v{i}", f"v{i}"], [f"v{i + 1}"]) for i in range(3000)]
    module = onnxlathe.lower(model_of_graph(graph(nodes[::-1], "v0", "v3000")))
    assert operator_counts(module) == {("", "Add"): 3000}
    assert len(liveness(module).live) == 3001


def test_a_result_that_nothing_reads_counts_while_its_op_runs():
    module = lowered("g (float[1000] x) => (float[1] y) <int64[2] s = {1, 999}> { y, rest = Split(x, s) }")
    found = liveness(onnxlathe.infer(module))
    assert (found.peak_bytes, names(found.live)) == (8000, "s x y")


def test_an_omitted_result_takes_no_memory():
    module = lowered('g (float[10] x) => (float[10] y) { y, "" = Dropout(x) }')
    found = liveness(onnxlathe.infer(module))
    assert (found.peak_bytes, found.unsized) == (80, frozenset())
