import harness
import numpy as np
import onnx
import pytest
from harness import check
from regions import branch, graph, together, with_trips

import onnxlathe
from onnxlathe.passes.rules.cleanup.duplicates import common_subexpression
from onnxlathe.passes.rules.dead_code import unused_branch_results, unused_op


def with_weights(*arrays):
    names = [f"w{index}" for index in range(len(arrays))]
    model = harness.parse(
        f"g (float[n,512] x) => (float[?,512] y) {{ y = Concat<axis = 0>(x, {', '.join(names)}) }}"
    )
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, arrays, names))
    return model


@pytest.mark.parametrize(
    ("rule", "body", "left"),
    [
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
    ],
)
def test_fires(rule, body, left):
    check(graph(body), left, fires=rule, feeds=with_trips(body))


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("common_subexpression", branch("c", "p = Sin(x)", "a = Sin(x) r = Neg(a)")),
    ],
)
def test_stays(rule, body):
    check(graph(body), stays=rule)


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
        "g (float[2,2] x) => (float[2,2] y)"
        "{ a = com.microsoft.Trilu(x) b = com.microsoft.Trilu(x) y = Sub(a, b) }"
    )
    check(harness.parse(text, **{"com.microsoft": 1}), "Trilu Trilu Sub")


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


def test_two_equal_sequences_stay_apart_where_identity_cannot_take_one():
    text = graph("a = SequenceConstruct(x) b = SequenceConstruct(x)", "seq(float[3]) a, seq(float[3]) b")
    check(text, "SequenceConstruct SequenceConstruct", opset=13)
    check(text, "SequenceConstruct Identity", opset=14)


def test_an_op_that_has_lost_a_result_since_it_was_seen_is_no_twin():
    both = """If(c) <then_branch = t () => (float[3] p, float[3] r) { p = Sin(x) r = Cos(x) },
                     else_branch = e () => (float[3] u, float[3] v) { u = Neg(x) v = Abs(x) }>"""
    text = graph(f"a, b = {both} f, h = {both} y = Sum(b, f, h)")
    options = together(common_subexpression, unused_branch_results)
    check(text, "If Cos Abs If Sin Cos Neg Abs Sum", **options)


def test_an_op_that_has_gone_since_it_was_seen_is_no_twin():
    """An erased op reads nothing, so only one without operands still has its key."""
    text = graph("a = SequenceEmpty() y = SequenceEmpty()", "seq(float[3]) y")
    check(text, "SequenceEmpty", **together(common_subexpression, unused_op))
