"""The smallest case of each kind of fault that generated programs have found."""

import numpy as np
import pytest
from harness import check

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
