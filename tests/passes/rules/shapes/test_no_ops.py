import numpy as np
import pytest
from harness import MAX, check, fired_on_malformed, parse, run, typed, untyped

import onnxlathe


@pytest.mark.parametrize(
    ("rule", "body", "left"),
    [
        ("same_shape", "a = Reshape(x, [0,4,6]) y = Sin(a)", "Sin"),
        ("same_shape", "s = Shape(x) a = Expand(x, s) y = Sin(a)", "Sin"),
        ("same_shape", "a = Tile(x, [1,1,1]) y = Sin(a)", "Sin"),
        ("whole_slice", f"a = Slice(x, [0,-9], [{MAX},9]) y = Sin(a)", "Sin"),
        ("whole_gather", "a = Gather<axis = 1>(x, [0,1,2,3]) y = Sin(a)", "Sin"),
        (
            "whole_gather",
            "s = Shape(x) d = Gather(s, i0) r = Range(i0, d, i1) a = Gather(x, r) y = Sin(a)",
            "Sin",
        ),
        ("no_padding", "a = Pad(x, [0,0,0,0,0,0]) y = Sin(a)", "Sin"),
        ("single_part", "a = Split<num_outputs = 1, axis = 1>(x) y = Sin(a)", "Sin"),
        ("empty_parts", "e = Slice(x, [0], [0], [1]) a = Concat<axis = 1>(e, x) y = Sin(a)", "Sin"),
        ("same_size", "a = Resize<axes = [1,2]>(x, , , [4,6]) y = Sin(a)", "Sin"),
        (
            "reduce_single_element",
            "u = Unsqueeze(x, [1]) a = ReduceMax<keepdims = 0>(u, [1]) y = Sin(a)",
            "Sin",
        ),
        (
            "implied_expand",
            "s = Shape(x) r = ReduceMax(x, [2]) e = Expand(r, s) y = Sub(x, e)",
            "ReduceMax Sub",
        ),
        ("implied_expand", "s = Shape(x) f = ConstantOfShape<value = float[1] {3}>(s) y = Sub(f, x)", "Sub"),
        (
            "implied_expand",
            "s = Shape(x) r = ReduceMax(x, [2]) e = Expand(r, s) y = Div(x, e)",
            "ReduceMax Div",
        ),
        ("implied_expand", "i = Cast<to = 7>(x) s = Shape(x) e = Expand([2], s) y = Div(i, e)", "Cast Div"),
        ("expand_chain", "a = Expand(x, [2,1,1,1]) y = Expand(a, [3,2,1,1,1])", "Expand"),
        ("constant_expand_target", "s = Shape(x) t = Concat<axis = 0>([2], s) y = Expand(x, t)", "Expand"),
    ],
)
def test_fires(rule, body, left):
    check(typed(body), left, fires=rule)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("same_shape", "y = Reshape(x, [0,6,4])"),
        ("same_shape", "y = Expand(x, [2,1,1])"),
        ("same_shape", "u = Squeeze(x) y = Unsqueeze(u, [0])"),
        ("whole_slice", "y = Slice(x, [0], [100])"),
        ("whole_slice", f"y = Slice(x, [-1], [{-MAX}], [1], [-1])"),
        ("whole_slice", "k = Min(j, [2]) y = Slice(x, [0], [4], k)"),
        ("whole_slice", "u = Squeeze(x) y = Slice(u, [0], [1])"),
        ("whole_slice", f"y = Slice(x, [-1], [{-MAX}], [0], [-1])"),
        ("whole_slice", f"y = Slice(x, [{MAX}], [{-MAX}], [0], [-2])"),
        ("whole_slice", f"y = Slice(x, [-1], [{MAX}], [1], [-1])"),
        ("whole_slice", f"y = Slice(x, j, [{-MAX}], [1], [-1])"),
        ("whole_slice", "k = Min(j, [1]) t = Slice([1,1], [0], k) y = Slice(x, t, t)"),
        ("whole_slice", "k = Min(j, [1]) t = Slice([1,1], [0], k) y = Slice(x, [0], t, [1])"),
        ("whole_gather", "y = Gather<axis = 1>(x, [1,0,2,3])"),
        ("whole_gather", "s = Shape(x) d = Gather(s, i0) e = Neg(d) r = Range(i0, e, i1) y = Gather(x, r)"),
        (
            "whole_gather",
            "s = Shape(x) d = Gather(s, i0) e = Neg(d) b = Neg(i1) r = Range(i0, e, b) y = Gather(x, r)",
        ),
        ("whole_gather", "t = Tile(j, [4]) y = Gather<axis = 1>(x, t)"),
        ("no_padding", "y = Pad(x, [0,1,0,0,-1,0])"),
        ("no_padding", "p = Tile(j, [6]) y = Pad(x, p)"),
        ("empty_parts", "y = Concat<axis = 0>(x, z)"),
        ("empty_parts", "e = Slice(x, [0], [0], [1]) y = Concat<axis = 1>(e, e)"),
        ("empty_parts", "e = Slice(x, [0], [0], [1]) s = Sin(e) y = Concat<axis = 2>(e, s)"),
        ("same_size", 's = Constant<value_floats = [1.0,1.0,1.1]>() y = Resize<mode = "linear">(x, , s)'),
        (
            "same_size",
            """r = Constant<value_floats = [0.0,0.5]>()
               y = Resize<axes = [2], coordinate_transformation_mode = "tf_crop_and_resize">(x, r, , [6])""",
        ),
        ("same_size", "y = Resize<axes = [1,2]>(x, , , [6,4])"),
        ("reduce_single_element", "y = ReduceMax(x, [0])"),
        ("reduce_single_element", "u = Squeeze(x) y = ReduceMax(u, [0])"),
        ("reduce_single_element", "u = Unsqueeze(x, [0]) y = ReduceMax(u, j)"),
        ("implied_expand", "e = Expand(x, [2,1,1,1]) y = Sub(x, e)"),
        ("implied_expand", "s = Shape(z) f = ConstantOfShape(s) r = ReduceMax(x, [0]) y = Sub(f, r)"),
        ("implied_expand", "i = Cast<to = 7>(x) s = Shape(x) d = Add(j, [1]) e = Expand(d, s) y = Div(i, e)"),
        ("expand_chain", "a = Expand(x, [2,1,1,1]) y = Expand(a, [3,1,1,1,1])"),
        ("expand_chain", "u = Squeeze(x) a = Expand(u, [2,1,1,1]) y = Expand(a, [1])"),
        ("constant_expand_target", "r = ReduceMax(x, [0]) s = Shape(z) y = Expand(r, s)"),
        ("constant_expand_target", "u = Squeeze(x) s = Shape(x) y = Expand(u, s)"),
        ("constant_expand_target", "s = Shape(x) t = Slice(s, j, [3]) y = Expand(x, t)"),
    ],
)
def test_stays(rule, body):
    check(typed(body), stays=rule)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("single_part", "y = Split<axis = 1>(x, [3])"),
        ("same_size", "s = Constant<value_floats = [1.0,1.0,1.1]>() y = Resize(x, , s, [])"),
    ],
)
def test_stays_in_a_malformed_model(rule, body):
    assert rule not in fired_on_malformed(untyped(body))


def test_upsample_whose_scales_are_an_attribute():
    body = "a = Upsample<scales = [1.0, 1.0, {}]>(x) y = Neg(a)"
    check(typed(body.format(1.0), opset=7), "Neg", fires="same_size")
    check(typed(body.format(1.1), opset=7), "Upsample Neg", stays="same_size")


@pytest.mark.parametrize(
    "body", ["e = Expand(zero, s) y = Min(e, x)", "e = Expand(yes, s) t = Transpose(x) y = Where(e, x, t)"]
)
def test_exact_mode_keeps_an_expand_that_decides_the_sign_of_a_zero(body):
    text = f"""g (float[n, n] x) => (float[?, ?] y) <float[1] zero = {{0}}, bool[1] yes = {{1}}> {{
        s = Shape(x) {body} }}"""
    feeds = {"x": np.full((9, 9), -0.0, np.float32)}
    check(text, stays="implied_expand", feeds=feeds, exact=True)
    check(text, fires="implied_expand", feeds=feeds)


@pytest.mark.parametrize("kind", ["Div", "Mod"])
def test_a_divisor_of_zero_stays_expanded_to_nothing(kind):
    model = f"g (int64[n] x, int64[1] d) => (int64[?] y) {{ s = Shape(x) e = Expand(d, s) y = {kind}(x, e) }}"
    check(model, stays="implied_expand", feeds=[{"x": np.zeros(0, np.int64), "d": np.array([0])}])
    check(model.replace("[n]", "[2]"), kind, feeds=[{"x": np.array([7, 8]), "d": np.array([3])}])


def test_an_empty_first_part_gives_its_dimensions_to_an_empty_result():
    model = "g (float[m,0,3] e, float[n,4,3] x) => (float[?,?,?] y) { y = Concat<axis=1>(e, x) }"
    feeds = {"e": np.ones((2, 0, 3), "f"), "x": np.ones((0, 4, 3), "f")}
    assert run(onnxlathe.optimize(parse(model)), feeds)[0].shape == (2, 4, 3)
    check(model.replace("[n,", "[2,"), fires="empty_parts")
