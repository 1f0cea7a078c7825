import pytest
from harness import skipping
from layer_models import model, of_unknown_rank

# It would move or merge the layers that these models have only to take a scale.
check = skipping("work")
IMAGE = "x[n,4,5,6]"
CONV = "c = Conv(x, W[4,4,1,1], W[4])"
SCALE = "y = Mul(r, W[4,1,1])"


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (IMAGE, f"{CONV}; r = Resize(c, , , @[2,4,7,7]); {SCALE}"),
        (IMAGE, f"{CONV}; r = Resize(c, , , @[2,2,7,7]); y = Mul(r, W[2,1,1])"),
        (IMAGE, f"{CONV}; r = Resize<axes=[2,3]>(c, , #[2,2]); {SCALE}"),
        (IMAGE, f"{CONV}; r = Resize<axes=[1,0,2,3]>(c, , #[1.2,1,1,1]); {SCALE}"),
        (
            IMAGE,
            f'{CONV}; r = Resize<coordinate_transformation_mode="tf_crop_and_resize", '
            "extrapolation_value=1.0>(c, #[0,0,0,0,1,1,2,2], , @[2,4,7,7]); y = Mul(r, #2)",
        ),
        (
            "x[1,4,5,6]",
            f'{CONV}; r = Resize<axes=[1,3], keep_aspect_ratio_policy="not_smaller">(c, , , @[4,4]); {SCALE}',
        ),
        ("x[2,4,k]", "s = Mul(x, W[4,1]); r = Reshape(s, @[-1,4]); y = MatMul(r, W[4,3])"),
        ("x[2,k,4]", "s = Mul(x, W[4]); r = Reshape(s, @[2,-1,1]); y = MatMul(r, W[1,3])"),
        ("x[2,4,0]", "s = Mul(x, W[4,1]); r = Reshape<allowzero=1>(s, @[0,4]); y = MatMul(r, W[4,3])"),
        (
            "x[n,4,5,6]",
            f"{CONV}; p = AveragePool<kernel_shape=[2,2], count_include_pad=1>(c); y = Add(p, #2)",
        ),
        (
            "x[n,4,5,6]",
            f"{CONV}; "
            "p = AveragePool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1, count_include_pad=1>(c);"
            "y = Add(p, #2)",
        ),
    ],
)
def test_a_map_passes_only_where_it_commutes(inputs, body):
    check(model(inputs, body))


def test_a_scale_does_not_pass_a_pad_with_a_value_in_its_attribute():
    body = f"{CONV}; p = Pad<pads=[0,0,1,1,0,0,1,1], value=1.0>(c); y = Mul(p, #2)"
    check(model(IMAGE, body, 10), "Conv Pad Mul")


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ([2, 4], "m = Mul(u, #2); t = Transpose(m); r = MatMul(t, W[2,3])"),
        ([2, 4], "m = Mul(u, #2); t = Add(m, #1); r = MatMul(t, W[4,4])"),
        ([2, 4], "a = Mul(x, W[8]); t = Reshape(a, s); r = MatMul(t, W[4,4])"),
        ([2, 4], "m = MatMul(u, W[4,4]); t = Reshape(m, @[4,2]); r = Mul(t, W[2])"),
    ],
)
def test_an_unknown_rank(shape, body):
    source, feeds = of_unknown_rank(shape, body)
    check(source, feeds=feeds)


NORM = "y = BatchNormalization(r, W[4], W[4], W[4], P[4])"


@pytest.mark.parametrize(
    "between",
    [
        "Slice(c, @[1], @[4], @[2])",
        "Gather<axis=2>(c, @[1,2,3])",
        "Gather<axis=-1>(c, @2)",
        "Gather<axis=0>(c, @[1,0,1])",
        'Pad<mode="reflect">(c, @[0,0,1,1,0,0,1,1])',
        "Tile(c, @[1,1,2,3])",
    ],
)
def test_a_normalization_passes_movement_along_other_axes_than_the_channels(between):
    kind = between.partition("(")[0].partition("<")[0]
    check(model("x[2,4,5,6]", f"{CONV}; r = {between}; {NORM}"), f"Conv {kind}")


@pytest.mark.parametrize(
    ("kind", "operands"),
    [("Pad", "c, @[0,0,1,1,0,0,1,1]"), ("ReduceSum", "c, @[2]"), ("ReduceMean", "c, @[2,3]")],
)
def test_zero_padding_and_reductions_on_other_axes_let_only_a_scale_pass(kind, operands):
    start = f"{CONV}; r = {kind}({operands})"
    check(model(IMAGE, f"{start}; {SCALE}"), f"Conv {kind}")
    check(model(IMAGE, f"{start}; {NORM}"), f"Conv {kind} BatchNormalization")


@pytest.mark.parametrize(
    ("kind", "rest"),
    [("Gather", "<axis=1>(c, @[3,1,2,0])"), ("Slice", "(c, @[-1], @[-9], @[1], @[-1])")],
)
def test_a_normalization_stays_behind_a_choice_of_channels(kind, rest):
    check(model(IMAGE, f"{CONV}; r = {kind}{rest}; {NORM}"), f"Conv {kind} BatchNormalization")
