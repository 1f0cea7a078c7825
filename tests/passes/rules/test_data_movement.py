"""Neutral ops and chains of casts, reshapes, transposes and slices."""

import re

import harness
import onnx
import pytest

MAX = 2**63 - 1


def model(body, x="float[n,4,6]", opset=18):
    """`[1, 2]` among an op's operands is an int64 constant. The type of `y` is left to inference."""
    constants = {}

    def constant(match):
        count = match[2].count(",") + bool(match[2])
        return match[1] + constants.setdefault(
            f"int64[{count}] {{}} = {{{{{match[2]}}}}}", f"k{len(constants)}"
        )

    body = re.sub(r"((?<!= )(?:, |\())\[([-\d,]*)\]", constant, body)
    declared = ", ".join(
        [
            "int64 i0 = {0}",
            "int64 i1 = {1}",
            "float half = {0.5}",
            *(t.format(n) for t, n in constants.items()),
        ]
    )
    parsed = harness.parse(f"g ({x} x, float[m,4,6] z) => (float y) <{declared}> {{ {body} }}", opset)
    parsed.graph.output[0].ClearField("type")
    want = harness.run(parsed, harness.make_feeds(parsed, 0) | {})[0]
    dtype = onnx.helper.np_dtype_to_tensor_dtype(want.dtype)
    parsed.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", dtype, [None] * want.ndim))
    return parsed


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
        ("expand_chain", "a = Expand(x, [2,1,1,1]) y = Expand(a, [3,2,1,1,1])", "Expand"),
        ("constant_expand_target", "s = Shape(x) t = Concat<axis = 0>([2], s) y = Expand(x, t)", "Expand"),
        ("cast_to_same_type", "a = Cast<to = 1>(x) y = Sin(a)", "Sin"),
        ("cast_like_known_type", "y = CastLike(x, i0)", "Cast"),
        ("cast_chain", "a = Cast<to = 11>(x) b = Cast<to = 1>(a) y = Sin(b)", "Sin"),
        ("cast_chain", "b = Less(x, half) a = Cast<to = 7>(b) y = Cast<to = 1>(a)", "Less Cast"),
        (
            "reshape_chain",
            "a = Unsqueeze(x, [0]) b = Flatten<axis = 2>(a) y = Reshape(b, [0,2,12])",
            "Reshape",
        ),
        ("reshape_chain", "a = Unsqueeze(x, [0]) y = Unsqueeze(a, [2])", "Unsqueeze"),
        (
            "reshape_chain",
            "a = Unsqueeze(x, [1]) t = Transpose<perm = [1,0,2,3]>(a) y = Squeeze(t, [0])",
            "Identity",
        ),
        (
            "constant_reshape_target",
            "s = Shape<end = 1>(x) t = Concat<axis = 0>([4], s, [6]) y = Reshape(x, t)",
            "Reshape",
        ),
        ("neutral_transpose", "a = Transpose<perm = [0,1,2]>(x) y = Sin(a)", "Sin"),
        ("transpose_chain", "a = Transpose<perm = [1,2,0]>(x) y = Transpose(a)", "Transpose"),
        (
            "transpose_of_merged_axes",
            """a = Flatten<axis = 2>(x) t = Transpose(a) s = Shape<end = 1>(x)
               c = Concat<axis = 0>([6], s, [4])
               y = Reshape(t, c)""",
            "Transpose",
        ),
        (
            "transpose_across_elementwise",
            """t = Transpose<perm = [0,2,1]>(x) k = Cast<to = 1>([1,2,3,4]) a = Mul(t, k) r = Tanh(a)
               y = Transpose<perm = [0,2,1]>(r)""",
            "Mul Tanh",
        ),
        (
            "elementwise_of_transposes",
            "s = Sin(x) a = Transpose(x) b = Transpose(s) y = Max(a, half, b)",
            "Sin Max Transpose",
        ),
        (
            "reshape_across_unary",
            "a = Unsqueeze(x, [1]) s = Sin(a) c = Cos(s) y = Squeeze(c, [1])",
            "Sin Cos",
        ),
        ("reshape_across_unary", "a = Unsqueeze(x, [1]) s = Sin(a) y = Flatten(s)", "Reshape Sin"),
        ("constant_slice_bounds", "s = Shape<end = 1>(x) y = Slice(x, [1], s)", "Slice"),
        ("slice_chain", "a = Slice(x, [1], [6], [2], [2]) y = Slice(a, [1,1], [3,3], [-1,1])", "Slice"),
        ("slice_chain", "a = Slice(x, [1], [-1]) y = Slice(a, [1], [-1])", "Slice"),
        ("slice_chain", "a = Slice(x, [1], [9]) y = Slice(a, [0], [1])", "Slice"),
        ("slice_of_concat", "s = Sin(x) c = Concat<axis = 1>(x, s) y = Slice(c, [4], [8], [1])", "Sin"),
        (
            "slices_to_split",
            "b = Slice(x, [2], [4], [1]) a = Slice(x, [0], [-2], [1]) y = Sub(a, b)",
            "Split Sub",
        ),
        ("squeezed_slice", "a = Slice(x, [2], [3], [1]) y = Squeeze(a, [1])", "Gather"),
        ("reshaped_gather", "a = Gather<axis = 1>(x, i1) y = Unsqueeze(a, [1])", "Gather"),
        (
            "concat_chain",
            "a = Concat<axis = 0>(x, z) b = Concat<axis = -3>(z, a) y = Concat<axis = 0>(b, x)",
            "Concat",
        ),
        ("concat_of_split", "a, b = Split<axis = 1>(x, [1,3]) c = Concat<axis = 1>(a, b) y = Sin(c)", "Sin"),
        ("pad_chain", "a = Pad(x, [0,1,0,0,0,2]) y = Pad(a, [0,1,1,0,0,0])", "Pad"),
        ("known_elements", "s = Shape(x) d = Gather(s, i1) f = Cast<to = 1>(d) y = Mul(x, f)", "Mul"),
        (
            "known_elements",
            "s = Shape(z) c = Equal(s, [-1]) w = Where(c, [1], s) e = Expand(half, w) y = Mul(e, z)",
            "Mul",
        ),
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
        (
            "refill",
            """t = Transpose(x) u = Shape(t) s = Shape(z) v = Concat<axis = 0>(u, [1]) e = Expand(t, u)
               w = Reshape(x, v)
               f = ConstantOfShape<value = float[1] {3}>(u) g = Unsqueeze(f, [3])
               y = Concat<axis = 3>(w, g)""",
            None,
        ),
    ],
)
def test_fires(rule, body, left):
    harness.check(model(body), left, fires=rule, skip="constant_reshape_target" if rule == "refill" else ())


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("same_shape", "y = Reshape(x, [0,6,4])"),
        ("same_shape", "y = Expand(x, [2,1,1])"),
        ("whole_slice", "y = Slice(x, [0], [100])"),
        ("whole_slice", f"y = Slice(x, [-1], [{-MAX}], [1], [-1])"),
        ("whole_gather", "y = Gather<axis = 1>(x, [1,0,2,3])"),
        ("no_padding", "y = Pad(x, [0,1,0,0,-1,0])"),
        ("empty_parts", "y = Concat<axis = 0>(x, z)"),
        ("same_size", 's = Constant<value_floats = [1.0,1.0,1.1]>() y = Resize<mode = "linear">(x, , s)'),
        ("reduce_single_element", "y = ReduceMax(x, [0])"),
        ("implied_expand", "e = Expand(x, [2,1,1,1]) y = Sub(x, e)"),
        ("implied_expand", "s = Shape(z) f = ConstantOfShape(s) r = ReduceMax(x, [0]) y = Sub(f, r)"),
        ("expand_chain", "a = Expand(x, [2,1,1,1]) y = Expand(a, [3,1,1,1,1])"),
        ("constant_expand_target", "r = ReduceMax(x, [0]) s = Shape(z) y = Expand(r, s)"),
        ("cast_chain", "a = Cast<to = 6>(x) y = Cast<to = 1>(a)"),
        ("cast_chain", "a = Cast<to = 10>(x) y = Cast<to = 1>(a)"),
        ("cast_chain", "i = Cast<to = 6>(x) a = Cast<to = 11>(i) y = Cast<to = 3>(a)"),
        ("reshape_chain", "t = Transpose<perm = [0,2,1]>(x) y = Flatten(t)"),
        (
            "constant_reshape_target",
            """a = Shape<end = 1>(z) b = Shape<end = 1>(x) t = Concat<axis = 0>([24], a, b)
               u = Unsqueeze(z, [1]) p = Mul(u, x) y = Reshape<allowzero = 1>(p, t)""",
        ),
        ("neutral_transpose", "a = Slice(x, [0], [4], [2]) y = Transpose<perm = [0,2,1]>(a)"),
        (
            "transpose_of_merged_axes",
            "a = Reshape(x, [0,3,8]) t = Transpose<perm = [0,2,1]>(a) y = Reshape(t, [0,6,4])",
        ),
        ("transpose_across_elementwise", "t = Transpose(x) a = Softmax(t) y = Transpose(a)"),
        (
            "transpose_across_elementwise",
            "t = Transpose(x) a = Sin(t) b = Transpose(a) c = ReduceMax(a) y = Add(b, c)",
        ),
        ("transpose_across_elementwise", "a = Sin(x) y = Transpose(a)"),
        ("constant_slice_bounds", "s = Shape<end = 1>(x) a = Sub(s, [2]) y = Slice(x, a, s)"),
        ("elementwise_of_transposes", "a = Transpose(x) y = Sub(a, half)"),
        (
            "elementwise_of_transposes",
            """r = ReduceMax(x) a = Transpose(x) s = Sub(x, r) b = Transpose(s) d = Sub(a, b)
               y = Concat<axis = 0>(d, a)""",
        ),
        (
            "elementwise_of_transposes",
            "q = Slice(x, [0], [4], [2]) a = Transpose<perm = [1,2,0]>(q) b = Transpose(q) y = Sub(a, b)",
        ),
        ("reshape_across_unary", "a = Unsqueeze(x, [1]) s = Softmax(a) y = Squeeze(s, [1])"),
        (
            "reshape_across_unary",
            "a = Unsqueeze(x, [1]) s = Sin(a) q = Squeeze(s, [1]) m = ReduceMax(s) y = Sub(q, m)",
        ),
        ("slice_chain", "a = Slice(x, [-2], [9]) y = Slice(a, [1], [2])"),
        ("slice_chain", "a = Slice(x, [0], [2]) y = Slice(a, [0], [-1])"),
        ("slice_chain", "a = Slice(x, [5], [0], [2], [-1]) y = Slice(a, [1], [3], [2])"),
        ("slice_of_concat", "s = Sin(x) c = Concat<axis = 1>(x, s) y = Slice(c, [3], [7], [1])"),
        ("slices_to_split", "a = Slice(x, [0], [2], [2]) b = Slice(x, [2], [4], [2]) y = Sub(a, b)"),
        ("slices_to_split", "a = Slice(x, [0], [3], [1]) b = Slice(x, [1], [4], [1]) y = Sub(a, b)"),
        (
            "squeezed_slice",
            "u = Unsqueeze(x, [0]) s = Sin(u) a = Slice(s, [2], [3], [2]) y = Squeeze(a, [0])",
        ),
        ("reshaped_gather", "a = Gather<axis = 1>(x, i1) y = Unsqueeze(a, [0])"),
        (
            "concat_chain",
            "a = Concat<axis = 0>(x, z) b = Sin(a) c = Concat<axis = 0>(z, x) y = Concat<axis = 1>(c, b)",
        ),
        ("concat_of_split", "a, b = Split<axis = 1>(x, [1,3]) y = Concat<axis = 1>(b, a)"),
        ("pad_chain", "a = Pad(x, [0,-1,0,0,0,0]) y = Pad(a, [0,1,0,0,0,0])"),
        ("pad_chain", "a = Pad(x, [0,1,0,0,0,0], half) y = Pad(a, [0,1,0,0,0,0])"),
        ("known_elements", "a = Shape(x) b = Shape(z) y = Equal(a, b)"),
        ("equal_shape_values", "a = Shape(x) b = Shape(z) y = Concat<axis = 0>(a, b)"),
        ("cheapest_shape_source", "s = Shape(x) y = Gather(s, i0)"),
        ("refill", "s = Shape(x) f = ConstantOfShape(s) y = Transpose(f)"),
    ],
)
def test_stays(rule, body):
    harness.check(model(body), stays=rule)


def test_a_minus_one_is_not_put_beside_a_size_that_may_be_zero():
    body = """s = Shape(x) a = Gather(s, [0]) b = Gather(s, [1]) c = Mul(b, [6])
        t = Concat<axis = 0>(a, [1], c) y = Reshape<allowzero = 1>(x, t)"""
    result = harness.check(model(body, "float[n,k,6]"))
    assert all(-1 not in onnx.numpy_helper.to_array(tensor) for tensor in result.graph.initializer)


def test_a_minus_one_of_the_source_proves_the_sizes_beside_it():
    body = """f = Reshape(x, [0,-1]) s = Shape(x) a = Gather(s, [0]) b = Gather(s, [1]) c = Mul(b, [2])
              t = Concat<axis = 0>(a, [3], c) r = Reshape(x, t) m = ReduceMax(f) y = Add(r, m)"""
    harness.check(model(body, "float[n,k,6]"), "Reshape Reshape ReduceMax Add")


def test_attribute_forms_of_old_opsets():
    body = """a = Slice<starts = [0], ends = [2], axes = [1]>(x)
        b = Slice<starts = [2], ends = [4], axes = [1]>(x)
              c = Sub(a, b) u = Unsqueeze<axes = [0]>(c) y = Unsqueeze<axes = [0]>(u)"""
    harness.check(model(body, opset=9), "Split Sub Unsqueeze")
