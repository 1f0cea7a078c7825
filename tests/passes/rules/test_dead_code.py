import harness
import onnx
import pytest
from harness import check
from regions import graph, loop, scan, with_trips

import onnxlathe

FUNCTION = '<domain: "local", opset_import: ["" : 18]> {} (v) => (r) {{ r = {}(v) }}'


@pytest.mark.parametrize(
    ("rule", "body", "left"),
    [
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
    ],
)
def test_fires(rule, body, left):
    check(graph(body), left, fires=rule, feeds=with_trips(body), skip="work")


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("unused_loop_results", loop("n, go, x, z", "s2 = Sub(s, u) u2 = Sin(u)", "y, w", "su")),
    ],
)
def test_stays(rule, body):
    check(graph(body), stays=rule)


def test_unused_ops_initializers_functions_and_opsets_go():
    text = """g (float[2] x) => (float[2] y) <float w = {2}, float u = {3}> { a = Mul(x, w) b = local.f(a)
        y = Sin(x) }"""
    model = harness.parse(text + FUNCTION.format("f", "Cos"), local=1, other=3)
    result = check(
        model,
        "Sin",
        fires="unused_op unused_initializers unused_functions unused_opsets",
        keep_functions=True,
    )
    assert (len(result.graph.initializer), len(result.functions), len(result.opset_import)) == (0, 0, 1)


def test_a_function_that_only_another_calls_stays_with_its_opset():
    text = "g (float[2] x) => (float[2] y) { y = local.f(x) }" + FUNCTION.format("h", "Cos")
    text += FUNCTION.format("f", "local.h").replace("18]", '18, "local" : 1]')
    check(
        harness.parse(text, local=1), "f Cos h", stays="unused_functions unused_opsets", keep_functions=True
    )


def test_the_default_of_an_unused_input_stays():
    assert len(check("g (float[2] x, float w = {2}) => (float[2] y) { y = Sin(x) }").graph.initializer) == 1


def test_a_branch_result_that_is_read_stays():
    text = """g (float[2] x, bool c) => (float[2] y, float[2] z) { y, z = If(c) <
      then_branch = t () => (float[2] p, float[2] q) { p = Sin(x) q = Cos(x) },
      else_branch = e () => (float[2] r, float[2] s) { r = Neg(x) s = Abs(x) }> }"""
    check(text, stays="unused_branch_results")
    check(text.replace(", float[2] z)", ")"), "If Sin Neg", fires="unused_branch_results")


def test_a_branch_whose_results_are_all_unused_keeps_them():
    source = harness.typed(harness.in_branch("p = Sin(x)", result="w") + " y = Abs(x)")
    check(source, stays="unused_branch_results", skip="unused_op")


def test_a_scan_without_rows_has_no_axes_for_them():
    body = scan("x, q", "s2 = Sub(s, v) a = Sin(v) w = Cos(v)", "y, e, f", "scan_output_axes = [0,1],")
    result = check(graph(body), "Scan Sub", fires="unused_loop_results")
    assert {attribute.name for attribute in result.graph.node[0].attribute} == {"body", "num_scan_inputs"}


def test_unused_state_that_feeds_itself_through_a_branch_goes():
    inner = """s2, u2 = If(c) <
        then_branch = t () => (float[3] a, float[3] b) { a = Sin(s) b = Exp(u) },
        else_branch = e () => (float[3] f, float[3] h) { f = Cos(s) h = Neg(u) }>"""
    check(graph(loop("n, go, x, z", inner, "y, w", "su")), "Loop If Sin Cos Identity")


def test_a_function_and_an_opset_that_only_training_uses_stay():
    text = "g (float[2] x) => (float[2] y) { y = Sin(x) }"
    model = harness.parse(text + FUNCTION.format("f", "Cos") + FUNCTION.format("h", "Neg"), local=1, other=3)
    algorithm = onnx.parser.parse_graph("t () => (float[2] b) { a = local.f(y) b = other.Step(a) }")
    model.training_info.add().algorithm.CopyFrom(algorithm)
    result = onnxlathe.optimize(model)
    assert [function.name for function in result.functions] == ["f"]
    assert {each.domain for each in result.opset_import} == {"", "local", "other"}
