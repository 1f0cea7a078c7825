"""`only_ops`, and the decompositions that a small set of operators needs."""

import json

import pytest
from harness import check, op_types, parse, typed
from layer_models import model

import onnxlathe

DEVICE = """Conv MatMul Add Sub Mul Div Max Min Exp Log Erf Sqrt Where Equal Less Not Cast ReduceSum ReduceMax
    MaxPool Reshape Transpose Slice Concat Gather""".split()


def lowered(source, allowed=DEVICE, **options):
    result = check(source, only_ops=allowed, **options)
    assert set(op_types(result)) <= set(allowed)
    return result


def refusal(source, allowed=DEVICE):
    with pytest.raises(onnxlathe.OptionError) as raised:
        onnxlathe.optimize(source, only_ops=allowed)
    return str(raised.value)


ELEMENTWISE = [
    ("neg_as_product", "y = Neg(x)"),
    ("tanh_as_sigmoid", "y = Tanh(x)"),
    ("nan_as_unequal", "y = IsNaN(x)"),
    ("greater_as_less", "y = Greater(x, half)"),
    ("minimum_as_maximum", "y = ReduceMin(x, [1])"),
    ("minimum_as_maximum", "c = Cast<to=6>(x) y = ReduceMin(c, [1])"),
    *(
        ("logic_as_arithmetic", f"a = Less(x, half) s = Sin(x) b = Less(s, half) y = {kind}(a, b)")
        for kind in ("And", "Or", "Xor")
    ),
    ("reshaping_as_reshape", "y = Flatten<axis=-1>(x)"),
    ("reshaping_as_reshape", "y = Unsqueeze(x, [2,-1])"),
    ("tile_as_concat", "y = Tile(x, [1,37,2])"),
    ("expand_as_product", "u = Slice(x, [0], [1], [1]) y = Expand(u, [2,1,3,1])"),
]


@pytest.mark.parametrize(("rule", "body"), ELEMENTWISE)
def test_with_a_dynamic_batch(rule, body):
    lowered(typed(body), [*DEVICE, "Sin"], fires=rule)


@pytest.mark.parametrize(
    ("rule", "body", "allowed"),
    [
        ("neg_as_difference", "y = Neg(x)", "Sub"),
        ("relu_as_where", "y = Relu(x)", "Where Greater"),
        ("less_as_greater", "y = Less(x, half)", "Greater"),
        ("not_as_difference", "y = IsNaN(x)", "Equal Cast Sub"),
        ("nan_as_unordered", "y = IsNaN(x)", "Less Or Not"),
        ("tile_as_gather", "y = Tile(x, [1,2,3])", "Gather"),
        ("expand_as_tile", "c = Cast<to=9>(x) y = Expand(c, [2,1,1,1])", "Cast Concat Reshape"),
    ],
)
def test_the_decomposition_is_chosen_by_the_set(rule, body, allowed):
    lowered(typed(body, "float[3,4,6]"), allowed.split(), fires=rule)


@pytest.mark.parametrize("body", ["y = Flatten<axis=2>(x)", "y = Unsqueeze(x, [0])", "y = Squeeze(x, [1])"])
def test_dimensions_that_may_be_zero_are_computed(body):
    lowered(typed(body, "float[n,1,m,k]"), [*DEVICE, "Shape"], fires="reshaping_as_reshape")


def test_a_computed_shape_is_expanded_by_a_product():
    source = typed("u = ReduceSum(x, [0]) s = Shape(z) y = Expand(u, s)")
    lowered(source, [*DEVICE, "Shape", "ConstantOfShape"], fires="expand_as_product")


def power(exponent, dtype="float"):
    return parse(f"g ({dtype}[n] x) => ({dtype}[?] y) <{dtype}{exponent}> {{ y = Pow(x, k) }}")


@pytest.mark.parametrize("exponent", [2, 3, 6, 13, -1, -2])
def test_small_powers(exponent):
    lowered(power(f" k = {{{exponent}}}"), fires="power_as_products")


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_pads(mode):
    lowered(typed(f'y = Pad<mode="{mode}">(x, [0,2,0,0,1,3], half)', "float[2,4,6]"), fires="pad_as_concat")


def test_a_pad_that_crops():
    lowered(typed("y = Pad(x, [0,-1,2,0,1,-3])", "float[2,4,6]"), fires="pad_as_concat")


@pytest.mark.parametrize(
    "form",
    [
        "kernel_shape=[2,3], strides=[2,1]",
        "kernel_shape=[3,3], pads=[1,0,1,2]",
        "kernel_shape=[3,2], pads=[1,1,1,1], count_include_pad=1",
        "kernel_shape=[2,3], strides=[2,2], ceil_mode=1",
        'kernel_shape=[2,2], auto_pad="SAME_LOWER"',
    ],
)
def test_average_pools(form):
    lowered(model("x[n,3,5,6]", f"y = AveragePool<{form}>(x)"), fires="average_pool_as_conv")


def test_a_global_average():
    lowered(model("x[n,3,5,6]", "y = GlobalAveragePool(x)"), fires="mean_as_sum")


@pytest.mark.parametrize(
    ("image", "form", "weights"),
    [
        ("2,4,3,5", "strides=[2,3], pads=[1,0,0,2]", "W[4,2,3,4], W[2]"),
        ("2,4,5", "strides=[2], group=2, dilations=[2], output_padding=[1]", "W[4,3,3]"),
        ("2,4,5", "pads=[3,2]", "W[4,3,2]"),
    ],
)
def test_transposed_convolutions(image, form, weights):
    lowered(model(f"x[{image}]", f"y = ConvTranspose<{form}>(x, {weights})"), fires="transposed_conv_as_conv")


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("target", [", #[1,1,2,3]", ", , @[2,3,3,11]", ", #[1,1,1,2]"])
def test_resizes(mode, coordinates, target):
    form = f'mode="{mode}", coordinate_transformation_mode="{coordinates}", nearest_mode="floor"'
    lowered(model("x[2,3,5,4]", f"y = Resize<{form}>(x, {target})"), fires="resize_as_gather")


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (lambda: power(" k = {2.5}"), "not a small whole number"),
        (lambda: power(" k = {17}"), "not a small whole number"),
        (lambda: power("[2] k = {2, 2}"), "broadcasts"),
        (lambda: power(" k = {3}", "int32"), "integers"),
        (lambda: typed("s = Shape(z) y = Tile(x, s)"), "repeats"),
        (lambda: typed('y = Pad<mode="reflect">(x, [0,-1,0,0,1,0])'), "mirrors"),
        (lambda: model("x[n,c,5]", "y = AveragePool<kernel_shape=[2]>(x)"), "channels"),
        (lambda: model("x[n,3,h]", "y = AveragePool<kernel_shape=[2], strides=[2]>(x)"), "may not fit"),
        (lambda: model("x[n,3,h]", "y = AveragePool<kernel_shape=[2], pads=[1,1]>(x)"), "shape"),
        (
            lambda: model("x[1,2,4]", 'y = ConvTranspose<auto_pad="SAME_UPPER">(x, W[2,2,3])'),
            "automatic pads",
        ),
        (lambda: model("x[1,2,4,4]", 'y = Resize<mode="cubic">(x, , #[1,1,2,2])'), "cubic"),
        (lambda: model("x[1,2,h,4]", "y = Resize(x, , #[1,1,2,2])"), "shape"),
        (
            lambda: model("x[1,2,4,4]", 'y = Resize<mode="linear", antialias=1>(x, , #[1,1,0.5,0.5])'),
            "antialias",
        ),
    ],
)
def test_a_form_without_a_decomposition_is_refused_with_the_reason(source, reason):
    assert reason in refusal(source())


def test_the_error_lists_every_operator_that_remains():
    said = refusal(typed("a = Sin(x) b = Neg(a) c = Less(b, x) y = Where(c, x, a)"), ["Where"])
    assert all(f"{kind} '" in said for kind in ("Sin", "Neg", "Less"))
    assert "needs Mul" in said and "needs Greater" in said


def test_a_target_file_gives_the_set(tmp_path):
    (tmp_path / "npu.json").write_text(json.dumps({"only": ["Mul", "Max"]}))
    assert op_types(check(typed("a = Neg(x) y = Relu(a)"), target=tmp_path / "npu.json")) == ["Mul", "Max"]


def test_a_misspelt_operator_is_refused():
    assert "did you mean 'Conv'" in refusal(typed("y = Neg(x)"), ["conv"])
