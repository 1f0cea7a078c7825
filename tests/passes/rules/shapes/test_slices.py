import numpy as np
import pytest
from harness import MAX, check, fired_on_malformed, in_branch, typed, untyped
from layer_models import across_branch, model

from onnxlathe.ir.ops.slice import AxisSlice


@pytest.mark.parametrize(
    ("rule", "body", "left"),
    [
        ("constant_slice_bounds", "s = Shape<end = 1>(x) y = Slice(x, [1], s)", "Slice"),
        ("slice_chain", "a = Slice(x, [1], [6], [2], [2]) y = Slice(a, [1,1], [3,3], [-1,1])", "Slice"),
        ("slice_chain", "a = Slice(x, [1], [-1]) y = Slice(a, [1], [-1])", "Slice"),
        ("slice_chain", "a = Slice(x, [1], [9]) y = Slice(a, [0], [1])", "Slice"),
        ("slice_chain", "a = Slice(x, [1], [3], [2]) y = Slice(a, [3], [1], [2])", "Slice"),
        ("slice_chain", f"a = Slice(x, [1], [{MAX}]) y = Slice(a, [0], [-1])", "Slice"),
        ("slice_chain", f"a = Slice(x, [0], [-1]) y = Slice(a, [1], [{MAX}])", "Slice"),
        ("slice_chain", f"a = Slice(x, [{-MAX}], [3], [1]) y = Slice(a, [1], [3], [1])", "Slice"),
        ("slice_of_concat", "s = Sin(x) c = Concat<axis = 1>(x, s) y = Slice(c, [4], [8], [1])", "Sin"),
        (
            "slice_of_concat",
            "s = Sin(x) c = Concat<axis = -2>(x, s) y = Slice(c, [0,4], [6,8], [2,1])",
            "Sin",
        ),
        (
            "slices_to_split",
            "b = Slice(x, [2], [4], [1]) a = Slice(x, [0], [-2], [1]) y = Sub(a, b)",
            "Split Sub",
        ),
        ("squeezed_slice", "a = Slice(x, [2], [3], [1]) y = Squeeze(a, [1])", "Gather"),
        # The Squeeze fails unless the row exists.
        ("squeezed_slice", "a = Slice(x, [1], [2]) y = Squeeze(a, [0])", "Gather"),
        ("reshaped_gather", "a = Gather<axis = 1>(x, i1) y = Unsqueeze(a, [1])", "Gather"),
        (
            "concat_chain",
            "a = Concat<axis = 0>(x, z) b = Concat<axis = -3>(z, a) y = Concat<axis = 0>(b, x)",
            "Concat",
        ),
        ("concat_of_split", "a, b = Split<axis = 1>(x, [1,3]) c = Concat<axis = 1>(a, b) y = Sin(c)", "Sin"),
        ("pad_chain", "a = Pad(x, [0,1,0,0,0,2]) y = Pad(a, [0,1,1,0,0,0])", "Pad"),
    ],
)
def test_fires(rule, body, left):
    check(typed(body), left, fires=rule)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("constant_slice_bounds", "s = Shape<end = 1>(x) a = Sub(s, [2]) y = Slice(x, a, s)"),
        ("constant_slice_bounds", "s = Shape<end = 1>(z) y = Slice(x, [0], s)"),
        ("constant_slice_bounds", "s = Shape<end = 1>(x) y = Slice(x, s, [9])"),
        ("constant_slice_bounds", "s = Shape<end = 1>(x) a = Add(s, [1]) y = Slice(x, a, [9])"),
        ("constant_slice_bounds", "s = Shape<end = 1>(x) y = Slice(x, [-1], s, [0], [-1])"),
        ("constant_slice_bounds", "s = Shape<end = 1>(x) k = Min(j, [2]) y = Slice(x, [1], s, k)"),
        ("constant_slice_bounds", "s = Shape<end = 1>(x) t = Add(j, [1]) y = Slice(x, [0], s, [0], t)"),
        ("constant_slice_bounds", "u = Squeeze(x) s = Shape<end = 1>(x) y = Slice(u, [1], s)"),
        ("slice_chain", "a = Slice(x, [-2], [9]) y = Slice(a, [1], [2])"),
        ("slice_chain", "a = Slice(x, [0], [2]) y = Slice(a, [0], [-1])"),
        ("slice_chain", "a = Slice(x, [5], [0], [2], [-1]) y = Slice(a, [1], [3], [2])"),
        ("slice_chain", "a = Slice(x, [1], [5], [2]) y = Slice(a, [3], [0], [2], [-1])"),
        ("slice_chain", f"a = Slice(x, [0], [6], [2], [{MAX}]) y = Slice(a, [0], [6], [2], [2])"),
        ("slice_chain", "a = Slice(x, [0], [9], [0], [2]) y = Slice(a, [1], [9])"),
        ("slice_chain", "a = Slice(x, [0], [-1]) y = Slice(a, [0], [2])"),
        ("slice_chain", "a = Slice(x, [1], [9]) y = Slice(a, [-1], [9])"),
        ("slice_chain", "a = Slice(x, [1], [4], [1]) y = Slice(a, j, [3], [1])"),
        ("slice_chain", "a = Slice(x, j, [4], [1]) y = Slice(a, [1], [3], [1])"),
        ("slice_chain", "a = Slice(x, [1], [4], [1]) y = Slice(a, [1], j, [1])"),
        ("slice_chain", "u = Squeeze(x) a = Slice(u, [1], [4], [1]) y = Slice(a, [1], [3], [1])"),
        ("slice_chain", f"a = Slice(x, [0], [6], [2], [2]) y = Slice(a, [0], [6], [2], [{MAX}])"),
        ("slice_of_concat", "s = Sin(x) c = Concat<axis = 1>(x, s) y = Slice(c, [3], [7], [1])"),
        (
            "slice_of_concat",
            "a = Slice(x, [0], [2], [2]) b = Sin(a) c = Concat<axis = 2>(a, b) y = Slice(c, [0], [2], [1])",
        ),
        ("slice_of_concat", "s = Sin(x) c = Concat<axis = 1>(x, s) y = Slice(c, [4,0], [8,3], [1,2])"),
        ("slice_of_concat", "s = Sin(x) c = Concat<axis = 1>(x, s) y = Slice(c, [0], [8], [1], [2])"),
        ("slice_of_concat", "u = Squeeze(x) c = Concat<axis = 1>(u, x) y = Slice(c, [0], [4], [1])"),
        (
            "slice_of_concat",
            """a = Slice(x, [0], [2]) k = Expand(half, [2,1,6]) c = Concat<axis = 1>(a, k)
               s = Shape<end = 1>(a) y = Slice(c, [0], s)""",
        ),
        ("slices_to_split", "a = Slice(x, [0], [2], [2]) b = Slice(x, [2], [4], [2]) y = Sub(a, b)"),
        ("slices_to_split", "a = Slice(x, [0], [3], [1]) b = Slice(x, [1], [4], [1]) y = Sub(a, b)"),
        (
            "slices_to_split",
            "a = Slice(x, [0], [2], [1]) b = Slice(x, [2], [4], [2]) m = ReduceMax(b) y = Sub(a, m)",
        ),
        ("slices_to_split", f"a = Slice(x, [0], [1]) b = Slice(x, [1], [{MAX}]) y = Concat<axis = 0>(b, a)"),
        (
            "slices_to_split",
            "a = Slice(x, [0], [2], [1]) b = Slice(x, [2], j, [1]) y = Concat<axis = 1>(b, a)",
        ),
        (
            "slices_to_split",
            "u = Squeeze(x) a = Slice(u, [0], [2], [1]) b = Slice(u, [2], [4], [1]) y = Sub(a, b)",
        ),
        (
            "squeezed_slice",
            "u = Unsqueeze(x, [0]) s = Sin(u) a = Slice(s, [2], [3], [2]) y = Squeeze(a, [0])",
        ),
        ("squeezed_slice", "a = Slice(x, [2], [3], [1]) y = Squeeze(a)"),
        ("squeezed_slice", "a = Slice(x, [2,1], [3,3], [1,2]) y = Squeeze(a, [1])"),
        ("squeezed_slice", f"a = Slice(x, [-1], [{MAX}]) y = Squeeze(a, [0])"),
        ("squeezed_slice", f"p = Pad(x, [1,0,0,0,0,0]) a = Slice(p, [-1], [{MAX}]) y = Squeeze(a, [0])"),
        ("reshaped_gather", "a = Gather<axis = 1>(x, i1) y = Unsqueeze(a, [0])"),
        ("reshaped_gather", "a = Gather<axis = 1>(x, j) y = Squeeze(a, [1])"),
        ("reshaped_gather", "a = Gather<axis = 1>(x, [0,2]) y = Unsqueeze(a, [1])"),
        ("reshaped_gather", "a = Gather<axis = 1>(x, [1]) y = Squeeze(a)"),
        ("reshaped_gather", "u = Squeeze(x) a = Gather(u, i0) y = Reshape(a, [1,-1])"),
        ("reshaped_gather", "e = Slice(x, [0], [0]) a = Gather<axis = 1>(e, [0,2]) y = Reshape(a, [0,1,6])"),
        (
            "concat_chain",
            "a = Concat<axis = 0>(x, z) b = Sin(a) c = Concat<axis = 0>(z, x) y = Concat<axis = 1>(c, b)",
        ),
        ("concat_chain", "u = Squeeze(x) a = Concat<axis = 0>(u, u) y = Concat<axis = -1>(a, a)"),
        (
            "concat_chain",
            """u = Squeeze(x) s = Sin(u) a = Concat<axis = 0>(u, s) b = Concat<axis = 0>(s, u)
               y = Concat<axis = -1>(a, b)""",
        ),
        ("concat_chain", "a = Concat<axis = 0>(x, z) y = Concat<axis = 0>(a, x, a)"),
        ("concat_of_split", "a, b = Split<axis = 1>(x, [1,3]) y = Concat<axis = 1>(b, a)"),
        ("concat_of_split", "a, b = Split<axis = 1>(x, [2,2]) y = Concat<axis = 2>(a, b)"),
        ("concat_of_split", "a, b, c = Split<axis = 1>(x, [1,1,2]) y = Concat<axis = 1>(a, b)"),
        ("pad_chain", "a = Pad(x, [0,-1,0,0,0,0]) y = Pad(a, [0,1,0,0,0,0])"),
        ("pad_chain", "a = Pad(x, [0,1,0,0,0,0], half) y = Pad(a, [0,1,0,0,0,0])"),
        ("pad_chain", "a = Pad(x, [1,0], , [1]) y = Pad(a, [1,0], , [2])"),
        ("pad_chain", "a = Pad(x, [0,1,0,0,0,0]) y = Pad(a, [0,1,0,0,0,0], half)"),
        ("pad_chain", 'a = Pad(x, [0,1,0,0,0,0]) y = Pad<mode = "edge">(a, [0,0,1,0,0,0])'),
        (
            "pad_chain",
            "v = ReduceMax<keepdims = 0>(z) a = Pad(x, [0,1,0,0,0,0], v) y = Pad(a, [0,1,0,0,0,0])",
        ),
        (
            "pad_chain",
            "v = Constant<value_float = -0.0>() a = Pad(x, [0,1,0,0,0,0], v) y = Pad(a, [0,1,0,0,0,0])",
        ),
        ("pad_chain", "a = Pad(x, [0,1,0,0,0,0]) b = Pad(a, [0,1,0,0,0,0]) y = Concat<axis = 1>(a, b)"),
    ],
)
def test_stays(rule, body):
    check(typed(body), stays=rule)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        ("constant_slice_bounds", "y = Slice(x, [0], [1], [3])"),
        ("constant_slice_bounds", "y = Slice(x, [0,1], [1,2], [1,-2])"),
        ("constant_slice_bounds", "y = Slice(x, [0], [1], [1], [0])"),
        ("constant_slice_bounds", "y = Slice(x, [0,0], [1], [1,2])"),
        ("squeezed_slice", "a = Slice(x, [1], [3], [1]) y = Squeeze(a, [1])"),
        ("pad_chain", "a = Pad(x, [0,1,0,0,0,0]) y = Pad(a, [0,1,0,0])"),
    ],
)
def test_stays_in_a_malformed_model(rule, body):
    assert rule not in fired_on_malformed(untyped(body))


def test_attribute_forms_of_old_opsets():
    body = """a = Slice<starts = [0], ends = [2], axes = [1]>(x)
        b = Slice<starts = [2], ends = [4], axes = [1]>(x)
              c = Sub(a, b) u = Unsqueeze<axes = [0]>(c) y = Unsqueeze<axes = [0]>(u)"""
    check(typed(body, opset=9), "Split Sub Unsqueeze")


@pytest.mark.parametrize(
    ("rule", "outside", "inside"),
    [
        ("slices_to_split", "a = Slice(x, [0], [2], [1])", "b = Slice(x, [2], [4], [1]) p = Sub(a, b)"),
        ("concat_chain", "a = Concat<axis = 0>(x, z)", "p = Concat<axis = 0>(a, x)"),
    ],
)
def test_work_does_not_cross_into_a_branch(rule, outside, inside):
    check(typed(outside + in_branch(inside)), stays=rule)


def test_a_kept_slice_is_not_computed_again_by_a_split():
    body = "a = Slice(x, [0], [2], [1]) b = Slice(x, [2], [4], [1]) y = Sub(a, b)"
    check(typed(body), "Slice Slice Sub", keep="b")


@pytest.mark.parametrize("start", [-9, -1, 0, 2, MAX])
@pytest.mark.parametrize("end", [-MAX, -2, 0, 2**31 - 1, MAX])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_length_of_a_backward_slice(start, end, axis):
    check(typed(f"a = Slice(x, [{start}], [{end}], [{axis}], [-1]) s = Shape(a) t = Shape(x) y = Sub(s, t)"))


def test_the_concats_before_a_kept_one_still_merge():
    body = "a = Concat<axis = 0>(x, z) b = Concat<axis = 0>(a, x) c = Concat<axis = 0>(b, z) y = Sin(c)"
    check(typed(body), "Concat Concat Sin", keep="c")


def test_a_slice_of_no_axes_has_no_bounds_to_make_constant():
    check(typed("y = Slice(x, [], [])"), "Slice", skip="whole_slice")


@pytest.mark.parametrize("size", [5, 2**33])
@pytest.mark.parametrize(("start", "end"), [(1, 2**32), (-(2**32), 3), (-MAX, MAX)])
def test_a_large_bound_is_the_end_only_of_a_smaller_axis(start, end, size):
    taken = range(size)[start:end]
    assert AxisSlice(start, end, 1).span(size) == (taken.start, len(taken))


@pytest.mark.parametrize(
    ("rule", "before", "inside", "fires"),
    [
        ("slice_chain", "a = Slice(x, @[1], @[4])", "d = Slice(a, @[1], @[2])", True),
        ("pad_chain", "a = Pad(x, @[1,0,0,0])", "d = Pad(a, @[0,0,1,0])", True),
        ("squeezed_slice", "a = Slice(x, @[1], @[2])", "d = Squeeze(a, @[0])", False),
        ("reshaped_gather", "a = Gather(x, @1)", "d = Unsqueeze(a, @[0])", False),
    ],
)
def test_ops_merge_across_regions_only_if_the_inner_region_gets_no_more_work(rule, before, inside, fires):
    source = across_branch(before, f"{inside}; s = ReduceL2(d); p = Add(x, s)")
    check(source, **{"fires" if fires else "stays": rule})


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("c = Concat<axis=0>(x, z); y = Concat<axis=0>(c, x, c)", "Concat"),
        ("c = Concat<axis=0>(x, z); y = Concat<axis=1>(c, c)", "Concat Concat"),
        ("c = Concat<axis=0>(x, z, x); y = Concat<axis=0>(c, c, c)", "Concat Concat"),
        ("c = Concat<axis=0>(x, z); n = Neg(c); y = Concat<axis=0>(c, c, n)", "Concat Neg Concat"),
        ("a = Slice(x, @[0], @[3], @[1]); b = Gather<axis=1>(x, @[-1]); y = Mul(a, b)", "Split Mul"),
        ("a = Gather<axis=1>(x, @[0]); b = Slice(x, @[1], @[4], @[1]); y = Mul(a, b)", "Split Mul"),
        ("a = Slice(x, @[0], @[3], @[1]); b = Gather<axis=1>(x, @[2]); y = Mul(a, b)", "Slice Gather Mul"),
        (
            "a = Slice(x, @[0], @[3], @[1]); b = Gather<axis=1>(x, @3); y = MatMul(b, a)",
            "Slice Gather MatMul",
        ),
    ],
)
def test_repeated_concats_and_gathers_that_tile(body, left):
    check(model("x[2,4] z[2,4]", body), left)


@pytest.mark.parametrize(("step", "end", "left"), [(2, 9, "Slice Slice Mul"), (1, 2, "Slice Split Mul")])
def test_a_slice_that_only_strided_slices_read(step, end, left):
    second = "@[1], @[9]" if step == 2 else "@[2], @[4]"
    body = f"""r = Slice(x, @[0], @[9], @[0], @[2]); a = Slice(r, @[0], @[{end}], @[1], @[{step}])
        b = Slice(r, {second}, @[1], @[{step}]); y = Mul(a, b)"""
    check(model("x[4,4]", body), left)


def test_a_concat_that_may_leave_a_gap_is_not_absorbed():
    """For x[0, 4] and z[4, 0], the inner result is not empty, and so gives the outer one its shape."""
    source = """g (float[n,4] x, float[m,k] z) => (float[?,?] y) {
        a = Concat<axis = 0>(x, z) y = Concat<axis = 0>(z, a) }"""
    feeds = {"x": np.ones((2, 4), np.float32), "z": np.ones((3, 4), np.float32)}
    check(source, stays="concat_chain", feeds=feeds)
