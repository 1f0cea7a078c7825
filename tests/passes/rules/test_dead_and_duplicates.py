import harness
import numpy as np
import onnx
import pytest
from harness import check

import onnxlathe

FUNCTION = '<domain: "local", opset_import: ["" : 18]> {} (v) => (r) {{ r = {}(v) }}'


def with_weights(*arrays):
    names = [f"w{index}" for index in range(len(arrays))]
    model = harness.parse(
        f"g (float[n,512] x) => (float[?,512] y) {{ y = Concat<axis = 0>(x, {', '.join(names)}) }}"
    )
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, arrays, names))
    return model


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


@pytest.mark.parametrize("rows", [1, 8, 1200])
def test_equal_constants_become_one_and_a_last_element_tells_them_apart(rows):
    weight = np.random.default_rng(0).standard_normal((rows, 512), np.float32)
    other = weight.copy()
    other[-1, -1] += 1
    result = check(with_weights(weight, other, weight), fires="duplicate_constants")
    assert result.graph.node[0].input == ["x", "w0", "w1", "w0"]


def test_commutative_operands_match_in_either_order():
    text = """g (float[2] x, float[2] z) => (float[4] y) {{ a = {0}(x, z) b = {0}(z, x)
        y = Concat<axis = 0>(a, b) }}"""
    check(text.format("Mul"), "Mul Concat")
    check(text.format("Sub"), "Sub Sub Concat")


def test_unknown_ops_are_not_merged():
    text = (
        "g (float[2] x) => (float[2] y) { a = com.microsoft.Gelu(x) b = com.microsoft.Gelu(x) y = Sub(a, b) }"
    )
    check(harness.parse(text, **{"com.microsoft": 1}), "Gelu Gelu Sub")


def test_before_opset_7_operands_do_not_commute():
    """onnxruntime has no Add of that age."""
    text = """g (float[2] x, float[2] z) => (float[2] y) {
        a = Add<broadcast = 1>(x, z) b = Add<broadcast = 1>(z, x) y = Sub(a, b) }"""
    assert harness.op_types(onnxlathe.optimize(harness.parse(text, 6))) == ["Add", "Add", "Sub"]


@pytest.mark.parametrize("body", ["y = Sin(x)", "a = Sub(x, u) y = Div(a, w)"])
def test_a_kept_initializer_stays_although_it_is_unused_or_a_duplicate(body):
    result = check(
        f"g (float[2] x) => (float[2] y) <float u = {{3}}, float w = {{3}}> {{ {body} }}", keep="w"
    )
    assert "w" in [tensor.name for tensor in result.graph.initializer]
    assert body == "y = Sin(x)" or result.graph.node[1].input == ["a", "w"]


def test_an_omitted_result_of_a_repeated_op_stays_omitted():
    norm = '{}, "", {} = LayerNormalization(x, s)'
    body = f"{norm.format('a', 'b')} {norm.format('c', 'd')} e = Sub(a, d) f = Sub(b, c) y = Div(e, f)"
    check(f"g (float[2,3] x, float[3] s) => (float[2,3] y) {{ {body} }}", "LayerNormalization Sub Sub Div")


def test_an_if_whose_branches_were_swapped_is_no_twin_of_the_unswapped_one():
    body = """n = Not(flag)
        a = If(n) <then_branch = t () => (p) { p = Sin(x) }, else_branch = e () => (q) { q = Cos(x) }>
        b = If(flag) <then_branch = t () => (p) { p = Sin(x) }, else_branch = e () => (q) { q = Cos(x) }>
        y = Sub(a, b)"""
    check(harness.typed(body), "If Cos Sin If Sin Cos Sub")


def test_a_branch_whose_results_are_all_unused_keeps_them():
    source = harness.typed(harness.in_branch("p = Sin(x)", result="w") + " y = Abs(x)")
    check(source, stays="unused_branch_results", skip="unused_op")
