import numpy as np
import pytest
from harness import enabling, op_types
from layer_models import model, of_unknown_rank, with_argument

import onnxlathe

check = enabling("pad_into_window")
IMAGE = "x[n,2,6,7]"
PADS = "@[0,0,1,0,0,0,1,1]"
ZEROS, LOWEST = f"p = Pad(x, {PADS})", f"p = Pad(x, {PADS}, #-128)"
CONV = "y = Conv(p, W[3,2,3,3])"


@pytest.mark.parametrize(
    ("body", "opset", "left"),
    [
        (f"{ZEROS}; {CONV}", 18, "Conv"),
        (f"p = Pad<pads=[0,0,1,2,0,0,3,4]>(x); {CONV}", 10, "Conv"),
        (f"p = Pad(x, @[1,2], #0, @[-1]); {CONV}", 18, "Conv"),
        (f"{ZEROS}; y = Conv<pads=[1,2,0,1], strides=[2,2], dilations=[2,1]>(p, W[3,2,3,3])", 18, "Conv"),
        (f'{ZEROS}; y = Conv<auto_pad="VALID">(p, W[3,2,3,3])', 18, "Conv"),
        (f"{ZEROS}; y = AveragePool<kernel_shape=[3,3], strides=[2,2]>(p)", 18, "AveragePool"),
        (
            f"{ZEROS}; y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(p)",
            19,
            "AveragePool",
        ),
        (f"{ZEROS}; y = LpPool<kernel_shape=[3,3]>(p)", 18, "LpPool"),
        (
            f"{ZEROS}; a = Conv(p, W[2,2,3,3]); b = AveragePool<kernel_shape=[3,3]>(p); y = Mul(a, b)",
            18,
            "Conv AveragePool Mul",
        ),
    ],
)
def test_pad_into_window(body, opset, left):
    check(model(IMAGE, body, opset), left, fires="pad_into_window")


@pytest.mark.parametrize(
    "body",
    [
        f"p = Pad(x, {PADS}, #2); {CONV}",
        f"p = Pad(x, {PADS}, v); {CONV}",
        f'p = Pad<mode="edge">(x, {PADS}); {CONV}',
        f"p = Pad(x, @[0,0,-1,1,0,0,0,1]); {CONV}",
        f"p = Pad(x, @[1,0,1,1,0,0,1,1]); {CONV}",
        "p = Pad(x, @[0,1,0,0,0,0,0,0]); y = Conv(p, W[3,3,3,3])",
        "p = Pad(x, @[0,0,1,0,0,0,0,0]); y = Conv(W[1,2,9,9], p)",
        f'{ZEROS}; y = Conv<auto_pad="SAME_UPPER">(p, W[3,2,3,3])',
        f"{ZEROS}; y = ConvTranspose<kernel_shape=[3,3]>(p, W[2,2,3,3])",
        f"{ZEROS}; c = Conv(p, W[2,2,1,1]); y = Mul(c, p)",
        f"{ZEROS}; y = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(p)",
        f"{ZEROS}; y = AveragePool<kernel_shape=[2,2], strides=[7,7], ceil_mode=1>(p)",
        f"{ZEROS}; y = AveragePool<kernel_shape=[1,3]>(p)",
    ],
)
def test_pad_stays(body):
    check(model("x[1,2,6,7] v[]", body), stays="pad_into_window")


@pytest.mark.parametrize(
    ("body", "fires"),
    [
        (f"{LOWEST}; y = MaxPool<kernel_shape=[3,3], pads=[1,0,0,1]>(p)", True),
        (f"r = Relu(x); p = Pad(r, {PADS}); y = MaxPool<kernel_shape=[3,3], strides=[2,2]>(p)", True),
        (f"{ZEROS}; y = MaxPool<kernel_shape=[3,3]>(p)", False),
        (f"{LOWEST}; y = MaxPool<kernel_shape=[2,2], pads=[1,0,0,0]>(p)", False),
        (f"{LOWEST}; y = MaxPool<kernel_shape=[2,2], dilations=[7,1]>(p)", False),
        (f"{LOWEST}; m, y = MaxPool<kernel_shape=[3,3]>(p)", False),
    ],
)
def test_a_max_pool_of_integers(body, fires):
    x = np.random.default_rng(0).integers(-128, 20, (1, 2, 6, 7), np.int8)
    check(
        model("x[1,2,6,7]", body, dtype="int8"),
        feeds=[{"x": x}],
        **{"fires" if fires else "stays": "pad_into_window"},
    )


@pytest.mark.parametrize("fill", ["#0", "#-inf"])
def test_a_max_pool_of_floats_keeps_its_pad_since_a_nan_may_be_beside_it(fill):
    body = f"r = Relu(x); p = Pad(r, @[0,0,1,1,0,0,1,1], {fill}); y = MaxPool<kernel_shape=[3,3]>(p)"
    x = np.random.default_rng(0).choice(np.float32([np.nan, 1, 2]), (1, 1, 5, 9))
    check(model("x[1,1,5,9]", body), "Relu Pad MaxPool", feeds=[{"x": x}])


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ([1, 2, 4], "p = Pad(u, @[1,1], , @[-1]); r = Conv(p, W[2,2,3])"),
    ],
)
def test_an_unknown_rank(shape, body):
    source, feeds = of_unknown_rank(shape, body)
    check(source, feeds=feeds)


@pytest.mark.parametrize(
    ("given", "body"),
    [
        ([0, 0, 1, 0, 0, 2], "p = Pad(x, i); r = Conv(p, W[2,4,3])"),
        ([2], "p = Pad(x, @[1,2], , i); r = Conv(p, W[2,4,3])"),
    ],
)
def test_a_computed_argument(given, body):
    source, feeds = with_argument(given, body)
    check(source, feeds=feeds)


@pytest.mark.parametrize(
    "body",
    [
        "p = Pad(x, @[1,1,1], , @[2]); y = Conv(p, W[4,4,1])",
        "p = Pad(x, @[0,0,1,0,0,1]); y = Conv<pads=[1,1,1,1]>(p, W[4,4,1])",
        'p = Pad(x, @[0,0,1,0,0,1]); y = Conv<pads=[1,1], auto_pad="VALID">(p, W[4,4,1])',
        "p = Pad(x, @[0,0,1,0,0,1]); y = AveragePool<kernel_shape=[3,3]>(p)",
    ],
)
def test_a_malformed_layer_is_left_as_it_is(body):
    source = model("x[2,4,5]", body, infer=False)
    assert op_types(onnxlathe.optimize(source, enable=["pad_into_window"])) == op_types(source)


def test_an_average_pool_counts_no_padding_before_opset_7():
    source = model("x[1,2,5]", "p = Pad<pads=[0,0,1,0,0,1]>(x); y = AveragePool<kernel_shape=[3]>(p)", 6)
    assert op_types(onnxlathe.optimize(source, enable=["pad_into_window"])) == ["Pad", "AveragePool"]


def test_a_kept_result_keeps_its_pad():
    check(model(IMAGE, f"{ZEROS}; c = Conv(p, W[3,2,3,3]); y = Exp(c)"), "Pad Conv Exp", keep=["c"])


@pytest.mark.parametrize(
    ("value", "zero_point", "left"),
    [
        ("", "", "ConvInteger"),
        (", #7", ", #7", "ConvInteger"),
        ("", ", #7", "Pad ConvInteger"),
        (", #7", "", "Pad ConvInteger"),
    ],
)
def test_an_integer_convolution_pads_with_its_zero_point(value, zero_point, left):
    body = f"p = Pad(x, @[0,0,1,1,0,0,1,0]{value}); y = ConvInteger(p, w{zero_point})"
    check(model("x[1,2,3,3] w[2,2,2,2]", body, dtype="uint8"), left)


@pytest.mark.parametrize(
    ("moves", "fires"),
    [
        ("u = Unsqueeze(p, @[1]); t = Transpose<perm=[0,3,1,2]>(u)", True),
        ("u = Reshape(p, @[0,8,1,2]); t = Transpose<perm=[0,3,2,1]>(u)", True),
        ("u = Reshape(p, @[0,2,4,2]); t = Transpose<perm=[0,3,1,2]>(u)", False),
        ("t = Reshape(p, @[0,2,1,8])", False),
    ],
)
def test_a_pad_passes_ops_that_leave_its_axes_whole(moves, fires):
    source = model("x[n,6,2]", f"p = Pad(x, @[0,2,0,0,0,0]); {moves}; y = Conv(t, W[2,2,1,3])")
    check(source, **{"fires" if fires else "stays": "pad_into_window"})


def test_zeros_count_in_a_norm_of_negative_order():
    text = """g (float[1,1,4] x) => (float[1,1,?] y) <int64[6] pads = {0,0,1,0,0,1}> {
        p = Pad(x, pads) y = LpPool<kernel_shape=[3], p=-2>(p) }"""
    check(text, stays="pad_into_window")
