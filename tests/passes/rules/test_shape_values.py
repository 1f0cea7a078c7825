import numpy as np
import pytest
from harness import check, in_branch, run, typed
from regions import together

from onnxlathe.passes.rules.dead_code import unused_op
from onnxlathe.passes.rules.shape_values import equal_shape_values, refill


@pytest.mark.parametrize(
    ("rule", "body", "left"),
    [
        ("known_elements", "s = Shape(x) d = Gather(s, i1) f = Cast<to = 1>(d) y = Mul(x, f)", "Mul"),
        (
            "known_elements",
            "s = Shape(z) c = Equal(s, [-1]) w = Where(c, [1], s) e = Expand(half, w) y = Mul(e, z)",
            "Mul",
        ),
        ("known_elements", "s = Shape(x) a, b, c = Split(s, [1,1,1]) y = Mul(a, c)", "Shape Split Mul"),
        (
            "equal_shape_values",
            "r = Sin(x) a = Shape(x) b = Shape(r) y = Concat<axis = 0>(a, b)",
            "Shape Concat",
        ),
        ("cheapest_shape_source", "r = Sin(x) s = Shape(r) d = Gather(s, i0) y = Unsqueeze(d, [0])", "Shape"),
        (
            "cheapest_shape_source",
            """s = Shape<end = 1>(x) a = Add(s, [1]) b = Mul(a, [2]) c = Sub(b, [2])
               y = Concat<axis = 0>([0], c, s)""",
            "Shape Mul",
        ),
        (
            "cheapest_shape_source",
            """c = Concat<axis = 0>(x, z) s = Size(x) t = Size(z) d = Squeeze([24], [0]) a = Add(s, t)
               h = Div(a, d) u = Unsqueeze(h, [0]) e = Cast<to = 1>(u) y = Sub(c, e)""",
            "Concat Shape Cast Sub",
        ),
    ],
)
def test_fires(rule, body, left):
    check(typed(body), left, fires=rule)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("known_elements", "a = Shape(x) b = Shape(z) y = Equal(a, b)"),
        ("equal_shape_values", "a = Shape(x) b = Shape(z) y = Concat<axis = 0>(a, b)"),
        ("equal_shape_values", "a = Shape<end = 1>(x) b = Squeeze(a) y = Add(a, b)"),
        ("cheapest_shape_source", "s = Shape(x) y = Gather(s, i0)"),
        ("cheapest_shape_source", "a = Shape<end = 1>(x) b = Add(a, [1]) c = Mul(b, [2]) y = Squeeze(c)"),
        ("cheapest_shape_source", "a = Shape<end = 1>(x) y = Squeeze(a)"),
        ("refill", "s = Shape(x) f = ConstantOfShape(s) y = Transpose(f)"),
        ("refill", "s = Shape(x) f = ConstantOfShape(s) y = Squeeze(f)"),
    ],
)
def test_stays(rule, body):
    check(typed(body), stays=rule)


@pytest.mark.parametrize(
    ("rule", "body", "opset"),
    [
        ("cheapest_shape_source", "s = Shape(x) y = Slice(s, [0], [2])", 13),
    ],
)
def test_stays_in_an_old_opset(rule, body, opset):
    check(typed(body, opset=opset), stays=rule)


REFILL = """t = Transpose(x) u = Shape(t) v = Concat<axis = 0>(u, [1]) w = Reshape(x, v)
    f = ConstantOfShape<value = float[1] {3}>(u) g = Unsqueeze(f, [3]) y = Concat<axis = 3>(w, g)"""


def test_a_reshaped_fill_takes_a_shape_that_is_at_hand():
    check(typed(REFILL), fires="refill", skip="constant_reshape_target")


def test_a_fill_does_not_take_a_shape_that_has_gone_since_it_was_seen():
    body = "t = Transpose(x) u = Shape(t) s = Shape(x) f = ConstantOfShape(s) y = Transpose(f)"
    check(typed(body), "Shape ConstantOfShape Transpose", **together(equal_shape_values, unused_op, refill))


def test_a_fill_does_not_take_a_shape_from_a_branch():
    branch = in_branch("t = Transpose(x) u = Shape(t) p = Reshape(x, u)", "q = Transpose(x)", "w")
    body = "s = Shape(x) f = ConstantOfShape(s) g = Transpose(f) y = Concat<axis = 0>(w, g)"
    check(typed(branch + body), stays="refill", skip="constant_reshape_target")


@pytest.mark.parametrize(
    "body",
    [
        "i = Cast<to = 6>(s) c = Add(i, i) a = Cast<to = 7>(c) y = Gather(a, [0])",
        "g = Gather(s, [0]) u = Unsqueeze(g, [0]) c = Add(u, [1]) a = Squeeze(c, [0]) y = Mul(a, [2])",
        "g = Gather(s, i0) c = Add(g, i1) a = Unsqueeze(c, [0]) y = Concat<axis = 0>(a, [3])",
    ],
)
def test_a_shape_value_keeps_its_type_and_rank_beside_a_cheaper_source(body):
    check(typed(f"s = Shape(x) {body}"), keep="c")


def test_a_kept_shape_value_saves_no_op():
    body = "s = Shape(x) d = Gather(s, i0) y = Unsqueeze(d, [0])"
    check(typed(body), stays="cheapest_shape_source", keep="d")


def test_constant_ops_that_stay_are_no_saving_for_a_shape_value():
    model = """g (float[n] x) => (int64[2] y) {
        one = Constant <value = int64[1] {1}> ()
        s = Shape(x)
        y = Concat <axis = 0> (one, s)
    }"""
    check(model, stays="cheapest_shape_source", passes=["dead-code", "shapes"])


def test_a_shape_value_with_the_least_integer_needs_no_offset_beyond_int64():
    model = """g (float[3, m] x) => (int64[2] y)
        <int64[1] one = {1}, int64[1] two = {2}, int64[1] least = {-9223372036854775807}> {
        s = Shape(x) m = Slice(s, one, two) d = Sub(m, two)
        y = Concat <axis = 0> (least, d)
    }"""
    assert run(check(model, opset=13), {"x": np.zeros((3, 5), np.float32)})[0].tolist() == [1 - 2**63, 3]


def test_a_size_that_is_a_divisor_is_not_tried_at_zero():
    model = """g (float[m] x, float[2] v) => (float[?] y) <int64[1] two = {2}, int64[1] zero = {0}> {
        s = Shape(x) r = Mod(two, s) p = Concat <axis = 0> (r, zero) y = Pad(v, p)
    }"""
    feeds = [{"x": np.ones(3, np.float32), "v": np.ones(2, np.float32)}]
    assert run(check(model, feeds=feeds), feeds[0])[0].tolist() == [0, 0, 1, 1]
