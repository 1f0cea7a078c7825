"""The forms that `--tune` tries."""

import numpy as np
import onnx
import pytest
from harness import assert_equivalent, check, op_types, parse

import onnxlathe
from onnxlathe.debug import Validate


def model(x, y, body, opset=18, **weights):
    made = parse(f"g ({x} x) => ({y} y) <float two = {{2}}, float k = {{0.3}}> {{ {body} }}", opset)
    random = np.random.default_rng(0)
    for name, shape in weights.items():
        array = random.standard_normal(shape, np.float32) / 4
        made.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return made


def fires(name, source, *others):
    return op_types(check(source, fires=name, enable=[name, *others]))


SIGNAL, IMAGE = "float[n,16,9]", "float[n,8,3,4]"
RESIDUAL = """a = Relu(x)  b = Conv<pads=[1,1]>(a, w)  c = Add(b, x)  d = LeakyRelu(c)
    y = Conv<pads=[2,2], dilations=[2]>(d, v)"""


@pytest.mark.parametrize("opset", [11, 18])
def test_the_ops_between_convs_stay_in_two_dimensions(opset):
    body = "a = Conv<pads=[1,1]>(x, w, b) t = Tanh(a) m = Mul(t, s) r = Add(m, x) y = Conv<strides=[2]>(r, v)"
    source = model(SIGNAL, "float[n,16,4]", body, opset, w=(16, 16, 3), v=(16, 16, 3), b=(16,), s=(16, 1))
    assert fires("conv_in_two_dimensions", source) == "Unsqueeze Conv Tanh Mul Add Conv Squeeze".split()


@pytest.mark.parametrize(
    ("body", "weight"),
    [
        ("y = Conv(x, w)", (16, 16, 1)),
        ("y = Conv(x, w)", (4, 16, 3)),
        ("y = Conv<group=16>(x, w)", (16, 1, 3)),
    ],
)
def test_a_conv_that_would_not_gain_stays(body, weight):
    check(model(SIGNAL, "float[n,?,?]", body, w=weight), stays="conv_in_two_dimensions")


def test_a_residual_enters_the_blocked_layout():
    source = model(SIGNAL, SIGNAL, RESIDUAL, w=(16, 16, 3), v=(16, 16, 3))
    assert fires("identity_as_depthwise", source, "conv_in_two_dimensions").count("Conv") == 5


@pytest.mark.parametrize(
    ("x", "body"),
    [
        (IMAGE, "a = Conv(x, w) r = Relu(a) y = Conv(r, w)"),
        (IMAGE, "r = Relu(x) y = Add(r, x)"),
        ("float[n,8,h,4]", "r = Relu(x) y = Conv<pads=[1,0,1,0]>(r, w)"),
    ],
)
def test_no_identity_where_none_helps_or_the_image_may_be_empty(x, body):
    check(
        model(x, "float[n,8,?,4]", body, w=(8, 8, 1, 1)),
        stays="identity_as_depthwise",
        feeds=[{"x": np.ones((1, 8, 3, 4), "f")}],
    )


@pytest.mark.parametrize("body", ["y = Add(x, k)", "m = Mul(x, two) y = Add(k, m)"])
def test_an_affine_map_as_a_depthwise_conv(body):
    assert fires("affine_as_depthwise", model(IMAGE, IMAGE, body)) == ["Conv"]


@pytest.mark.parametrize("x", ["float[n,6,3,4]", "float[n,8,h,4]", "float[n,8,4]"])
def test_an_affine_map_stays(x):
    check(model(x, x, "y = Add(x, k)"), stays="affine_as_depthwise")


def test_channels_are_padded():
    alone = model("float[n,17,3,4]", "float[n,2,3,4]", "y = Conv(x, w)", w=(2, 17, 1, 1))
    assert fires("padded_channels", alone) == ["Pad", "Conv"]
    pair = model(
        "float[n,32,3,4]",
        "float[n,32,3,4]",
        "a = Conv(x, w, b) y = Conv(a, v)",
        w=(3, 32, 1, 1),
        b=(3,),
        v=(32, 3, 1, 1),
    )
    result = check(pair, "Conv Conv", fires="padded_channels", enable="padded_channels", skip="layer_chain")
    assert [8, 32, 1, 1] in [list(each.dims) for each in result.graph.initializer]


@pytest.mark.parametrize("channels", [3, 16])
def test_few_or_aligned_channels_stay(channels):
    source = model(f"float[n,{channels},3,4]", "float[n,2,3,4]", "y = Conv(x, w)", w=(2, channels, 1, 1))
    check(source, stays="padded_channels")


@pytest.mark.parametrize(
    ("form", "taps"), [("strides=[2], pads=[1,1]", 4), ("strides=[3]", 3), ("strides=[2], pads=[3,0]", 6)]
)
def test_a_transposed_conv_by_phases(form, taps):
    source = model(
        "float[n,3,5]", "float[n,2,?]", f"y = ConvTranspose<{form}>(x, w, b)", w=(3, 2, taps), b=(2,)
    )
    assert "ConvTranspose" not in fires("transposed_conv_by_phases", source)


@pytest.mark.parametrize(
    "form",
    [
        "strides=[3]",
        "strides=[1]",
        "strides=[2], dilations=[2]",
        "strides=[2], output_padding=[1]",
        "strides=[2], output_shape=[10]",
        "strides=[2], group=2",
    ],
)
def test_a_transposed_conv_stays(form):
    source = model("float[n,4,5]", "float[n,?,?]", f"y = ConvTranspose<{form}>(x, w)", w=(4, 2, 4))
    check(source, stays="transposed_conv_by_phases")


def test_a_square_as_a_product():
    assert fires("small_power", model(IMAGE, IMAGE, "y = Pow(x, two)")) == ["Mul"]


@pytest.mark.parametrize("body", ["y = Pow(x, k)", "p = Pow(x, two) m = ReduceMean(p) y = Add(m, x)"])
def test_a_power_stays(body):
    check(model(IMAGE, IMAGE, body), stays="small_power")


ATTENTION = "t = Transpose<perm=[0,1,3,2]>(x) s = MatMul(x, t) p = Softmax<axis={}>(s) y = MatMul(p, x)"


def test_long_attention_by_heads():
    x = "float[1,2,512,2]"
    assert fires("attention_by_heads", model(x, x, ATTENTION.format(-1))).count("Softmax") == 2


@pytest.mark.parametrize(
    ("x", "axis"), [("float[1,2,8,2]", -1), ("float[1,2,n,2]", -1), ("float[1,2,512,2]", 1)]
)
def test_other_attention_stays(x, axis):
    check(model(x, x, ATTENTION.format(axis)), stays="attention_by_heads")


def test_rows_as_gemm():
    source = model("float[n,t,4]", "float[n,t,3]", "m = MatMul(x, w) y = Add(b, m)", w=(4, 3), b=(3,))
    result = onnxlathe.optimize(source, enable="rows_as_gemm", observers=[validate := Validate()])
    assert "Gemm" in op_types(result) and not validate.failures
    assert_equivalent(source, result)


@pytest.mark.parametrize(("x", "bias"), [("float[2,5,4]", (3,)), ("float[n,5,4]", (5, 3))])
def test_a_product_stays(x, bias):
    check(model(x, "float[?,5,3]", "m = MatMul(x, w) y = Add(m, b)", w=(4, 3), b=bias), stays="rows_as_gemm")


@pytest.mark.parametrize(
    ("name", "x", "y", "body", "weights"),
    [
        (
            "attention_by_heads",
            "float[1,2,512,2]",
            "float[1,2,512,2]",
            "s = MatMul(x, w) p = Softmax(s) y = MatMul(p, x)",
            {"w": (2, 512)},
        ),
        (
            "rows_as_gemm",
            "float[n,s,4]",
            "float[n,s,4]",
            "m = MatMul(x, w) y = Add(m, b)",
            {"w": (1, 4, 4), "b": (4,)},
        ),
        (
            "rows_as_gemm",
            "float[n,s,4]",
            "float[n,s,4]",
            "m = MatMul(x, w) a = Add(m, b) y = Mul(a, a)",
            {"w": (4, 4), "b": (4,)},
        ),
    ],
)
def test_products_that_keep_their_form(name, x, y, body, weights):
    check(model(x, y, body, **weights), stays=name)


def test_a_product_with_another_signal_stays_in_one_dimension():
    body = "a = Conv<pads=[1,1]>(x, w) s = CumSum(x, axis) y = Mul(a, s)"
    source = model(SIGNAL, SIGNAL, f"axis = Constant<value_int=2>() {body}", w=(16, 16, 3))
    assert fires("conv_in_two_dimensions", source)[-2:] == ["CumSum", "Mul"]


@pytest.mark.parametrize(
    ("name", "x", "y", "body", "weights"),
    [
        (
            "padded_channels",
            "float[n,17,3,4]",
            "float[n,64,3,4]",
            "y = Conv<pads=[1,1,1,1]>(x, w)",
            {"w": (64, 17, 3, 3)},
        ),
        (
            "transposed_conv_by_phases",
            SIGNAL,
            "float[n,16,20]",
            """a = ConvTranspose<strides=[2]>(x, w) s = Sin(x) b = ConvTranspose<strides=[2]>(s, w)
            y = Add(a, b)""",
            {"w": (16, 16, 4)},
        ),
    ],
)
def test_a_form_keeps_to_the_size_budget(name, x, y, body, weights):
    check(model(x, y, body, **weights), stays=name, size_threshold=0)


def test_a_shared_constant_keeps_its_op_in_one_dimension():
    body = "a = Conv<pads=[1,1]>(x, w) m = Max(a, c) s = Min(x, c) y = Concat<axis=0>(m, s)"
    source = model(SIGNAL, "float[?,16,9]", body, w=(16, 16, 3), c=(16, 9))
    result = onnxlathe.optimize(source, enable="conv_in_two_dimensions", size_threshold=256)
    assert op_types(result)[:4] == ["Unsqueeze", "Conv", "Squeeze", "Max"]
    assert_equivalent(source, result)


def test_a_bias_that_is_no_vector_keeps_its_transposed_conv():
    source = model(SIGNAL, "float[n,16,18]", "y = ConvTranspose<strides=[2]>(x, w, k)", w=(16, 16, 2))
    stats = onnxlathe.debug.Stats()
    result = onnxlathe.optimize(source, enable="transposed_conv_by_phases", observers=[stats])
    assert op_types(result) == ["ConvTranspose"] and not stats.to_dict()["refused"]
