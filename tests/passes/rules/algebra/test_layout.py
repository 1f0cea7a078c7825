import numpy as np
import pytest
from harness import check, in_branch, typed
from layer_models import model


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("a = Unsqueeze(x, [1]) s = Sin(a) c = Cos(s) y = Squeeze(c, [1])", "Sin Cos"),
        ("a = Unsqueeze(x, [1]) s = Sin(a) y = Flatten(s)", "Reshape Sin"),
    ],
)
def test_fires(body, left):
    check(typed(body), left, fires="reshape_across_unary")


@pytest.mark.parametrize(
    "body",
    [
        "a = Unsqueeze(x, [1]) s = Softmax(a) y = Squeeze(s, [1])",
        "a = Unsqueeze(x, [1]) s = Sin(a) q = Squeeze(s, [1]) m = ReduceMax(s) y = Sub(q, m)",
        "u = Squeeze(x) a = Unsqueeze(u, [0]) s = Sin(a) y = Unsqueeze(s, [0])",
        "a = Unsqueeze(x, [1]) s = Sin(a) f = Flatten(s) m = ReduceMax(a) y = Sub(f, m)",
        "u = Unsqueeze(x, [1]) a = Sin(u)" + in_branch("p = Squeeze(a, [1])"),
    ],
)
def test_stays(body):
    check(typed(body), stays="reshape_across_unary")


AROUND = "u = Reshape(a, @[{}]); v = Reshape(b, @[{}]); m = MatMul(u, v); y = Reshape(m, @[{}])"


def test_reshapes_around_matmul():
    body = AROUND.format("-1,4,5", "-1,5,6", "-1,3,4,6")
    check(model("a[n,3,4,5] b[n,3,5,6]", body), "MatMul", fires="reshapes_around_matmul")


@pytest.mark.parametrize(
    ("inputs", "targets"),
    [
        ("a[2,3,4,5] b[3,2,5,6]", ("6,4,5", "6,5,6", "2,3,4,6")),
        ("a[2,3,4,5] b[2,3,6,5]", ("6,4,5", "6,5,6", "2,3,4,6")),
        ("a[2,3,4,5] b[2,3,5,6]", ("6,4,5", "6,5,6", "2,3,6,4")),
        ("a[2,3,4,5] b[2,3,5,6]", ("6,1,4,5", "1,6,5,6", "2,18,4,6")),
        ("a[1,1,4,5] b[1,1,5,6]", ("4,5", "5,6", "1,1,6,4")),
    ],
)
def test_reshapes_that_do_more_than_merge_the_batch(inputs, targets):
    check(model(inputs, AROUND.format(*targets)), stays="reshapes_around_matmul")


def test_exact_mode_keeps_transposes_that_decide_the_sign_of_a_zero():
    text = """g (float[1, 6] row) => (float[?, ?] y) <bool[6, 1] column = {1, 1, 1, 1, 1, 0}> {
        t = Transpose(row) w = Where(column, row, t) y = Transpose(w) }"""
    feeds = {"row": np.full((1, 6), -0.0, np.float32)}
    check(text, stays="transpose_across_elementwise", feeds=feeds, exact=True)
    check(text, fires="transpose_across_elementwise", feeds=feeds)
