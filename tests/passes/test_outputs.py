"""Outputs that are constants, inputs, or the same value twice."""

import numpy as np
import pytest
from harness import check, op_types, parse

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


def test_an_empty_input_that_becomes_an_output_stays_one():
    model = """g (int64[0] x) => (int64[?] y) <int64 first = {0}> {
        s = SequenceConstruct(x, x)
        y = SequenceAt(s, first)
    }"""
    check(model, "Identity")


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


def test_initializers_are_written_in_the_order_of_their_first_use():
    model = parse("""g (float[2] x) => (float[2] y)
        <float[2] c = {1,2}, float[2] a = {3,4}, float[2] b = {5,6}>
        { i = Identity(x)  p = Pow(i, a)  q = Mod<fmod=1>(p, b)  r = Max(q, c)  y = Sub(r, a) }""")
    assert [each.name for each in onnxlathe.optimize(model).graph.initializer] == ["a", "b", "c"]


def test_a_saturate_without_meaning_is_left_alone():
    """onnxruntime then writes no result at all, so there are no values to compare."""
    text = "g (float[2] x, float16[1] like) => (float16[2] y) { y = CastLike<saturate=2>(x, like) }"
    assert op_types(onnxlathe.optimize(parse(text, 25))) == ["CastLike"]


def test_a_stash_type_without_meaning_is_left_alone():
    text = """g (float[2,2] x) => (float[2,2] y) <float[2] s = {1,1}, float[2] b = {-1,1}>
        { i = Identity(x)  y = LayerNormalization<stash_type=0>(i, s, b) }"""
    check(text, "LayerNormalization")
