import numpy as np
import pytest
from harness import check, run
from layer_models import model

import onnxlathe

IMAGE = "x[n,32,3,4]"
TWICE = "#[1,1,2,2]"
LINEAR = f'u = Resize<mode="linear">(x, , {TWICE})'
NEAREST = f"u = Resize(x, , {TWICE})"
CONV = "y = Conv(u, W[4,32,1,1], W[4])"
SCALE = "#0.05"
SIZED = "s = Shape<start=2>(z); t = Concat<axis=0>(@[1,32], s)"


@pytest.mark.parametrize(
    ("inputs", "body", "opset", "left"),
    [
        (IMAGE, f"{LINEAR}; {CONV}", 18, "Conv Resize"),
        ("x[n,32,h,w]", f"{LINEAR}; {CONV}", 18, "Conv Resize"),
        (IMAGE, f'u = Resize<mode="cubic", exclude_outside=1>(x, , {TWICE}); {CONV}', 18, "Conv Resize"),
        (IMAGE, f'u = Resize<mode="cubic">(x, , {TWICE}); {CONV}', 18, "Conv Resize"),
        ("x[1,32,3,4]", f"u = Resize(x, , , @[1,32,7,9]); {CONV}", 18, "Conv Resize"),
        (IMAGE, f"u = Resize<axes=[2,3]>(x, , , @[7,9]); {CONV}", 18, "Conv Resize"),
        (IMAGE, f"u = Upsample(x, {TWICE}); {CONV}", 9, "Conv Upsample"),
        (IMAGE, f"{LINEAR}; y = Conv<group=2>(u, W[4,16,1,1])", 18, "Conv Resize"),
        (IMAGE, f"{NEAREST}; c = Conv(u, W[4,32,1,1]); y = Relu(c)", 18, "Conv Relu Resize"),
        (IMAGE, f"u = Tile(x, @[1,1,2,3]); {CONV}", 18, "Conv Tile"),
        ("x[n,1,32]", "u = Expand(x, @[1,9,32]); m = MatMul(u, W[32,4]); y = Add(m, W[4])", 18, None),
        ("x[32]", "u = Expand(x, @[640,32]); y = Gemm<transB=1>(u, W[4,32], W[4])", 18, None),
        ("x[1,32,1,1] z[1,1,h,w]", f"{SIZED}; u = Expand(x, t); {CONV}", 18, None),
        ("x[1,32,1,1] z[1,1,h,w]", f"{SIZED}; u = Resize(x, , , t); {CONV}", 18, None),
        (
            "x[1,1,32] z[k]",
            "s = Shape(z); t = Concat<axis=0>(@[1], s, @[1]); u = Tile(x, t); y = MatMul(u, W[32,4])",
            18,
            None,
        ),
    ],
)
def test_layer_before_enlarging(inputs, body, opset, left):
    check(model(inputs, body, opset), left, fires="layer_before_enlarging")


CROP = 'coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=3.0'


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (IMAGE, f"{LINEAR}; y = Conv(u, W[4,32,3,3])"),
        (IMAGE, f"{LINEAR}; y = Conv<strides=[2,2]>(u, W[4,32,1,1])"),
        (IMAGE, f"{LINEAR}; y = Conv<pads=[1,1,1,1]>(u, W[4,32,1,1])"),
        (IMAGE, f"{LINEAR}; y = Conv(u, W[64,32,1,1])"),
        (IMAGE, f"{LINEAR}; c = Conv(u, W[32,32,1,1]); y = Mul(c, u)"),
        (IMAGE, f"{LINEAR}; y = MatMul(u, W[8,2])"),
        (IMAGE, f"u = Resize(x, , #[1,1,0.5,0.5]); {CONV}"),
        (IMAGE, f'u = Resize<mode="linear", antialias=1>(x, , {TWICE}); {CONV}'),
        (IMAGE, f'u = Resize<mode="linear", {CROP}>(x, #[0,0,-1,-1,1,1,2,2], {TWICE}); {CONV}'),
        ("x[1,32,3,4] z[1,1,h,w]", f"{SIZED}; u = Resize(x, , , t); {CONV}"),
        ("x[n,16,3,4]", f"u = Tile(x, @[1,2,2,2]); {CONV}"),
        ("x[1,32]", "u = Expand(x, @[64,32]); y = Gemm(u, W[32,4], W[64,4])"),
        ("x[1,32]", "u = Expand(x, @[64,32]); y = Gemm<transA=1>(u, W[64,4])"),
        ("x[1,2,32]", "u = Expand(x, @[9,2,32]); y = MatMul(u, W[9,32,4])"),
        (IMAGE, f"{LINEAR}; c = Conv(u, W[4,32,1,1]); y = QuantizeLinear(c, #100)"),
        ("uint8 q[n,32,3,4]", f"x = DequantizeLinear(q, {SCALE}); {LINEAR}; {CONV}"),
    ],
)
def test_layer_stays_after_enlarging(inputs, body):
    check(model(inputs, body), stays="layer_before_enlarging")


def test_half_precision_is_not_reordered():
    body = "u = Expand(x, @[64,32]); y = MatMul(u, W[32,4])"
    check(model("x[1,32]", body, dtype="float16"), stays="layer_before_enlarging")
    check(model("x[1,32]", body, dtype="double"), fires="layer_before_enlarging")


def test_ops_keep_their_names():
    source = model(IMAGE, f"{LINEAR}; {CONV}")
    source.graph.node[0].name, source.graph.node[1].name = "up", "mix"
    assert [node.name for node in check(source).graph.node] == ["mix", "up"]


SKIP = f"{IMAGE} z[n,5,6,8]"
JOINED = "c = Concat<axis=1>(u, z); y = Conv(c, W[4,37,1,1], W[4])"


@pytest.mark.parametrize(
    ("inputs", "body", "left"),
    [
        (SKIP, f"{LINEAR}; {JOINED}", "Conv Conv Resize Add"),
        (
            SKIP,
            f"{LINEAR}; c = Concat<axis=1>(z, u, z); y = Conv(c, W[4,42,1,1])",
            "Concat Conv Conv Resize Add",
        ),
        (
            f"{IMAGE} z[n,16,2,2]",
            f"{LINEAR}; v = Resize(z, , #[1,1,3,4]); c = Concat<axis=1>(u, v);"
            " y = Conv(c, W[4,48,1,1], W[4])",
            "Conv Resize Conv Resize Add",
        ),
        (
            "x[1,32,1,1] z[1,5,h,w]",
            f'{SIZED}; u = Resize<mode="linear">(x, , , t); {JOINED}',
            "Conv Conv Add",
        ),
        (
            "x[n,1,32] z[n,9,3]",
            "u = Expand(x, @[1,9,1]); c = Concat<axis=-1>(z, u); y = MatMul(c, W[35,4])",
            "MatMul MatMul Add",
        ),
        (
            "x[1,32] z[64,3]",
            "u = Tile(x, @[64,1]); c = Concat<axis=1>(z, u);"
            " y = Gemm<transB=1, alpha=0.5, beta=2.0>(c, W[4,35], W[4])",
            "Gemm Gemm Add",
        ),
    ],
)
def test_layer_through_concat(inputs, body, left):
    check(model(inputs, body), left, fires="layer_through_concat")


def test_an_empty_operand_of_another_batch_size():
    """The Concat leaves its channels unwritten, so only the shape is defined."""
    body = "u = Expand(x, @[1,9,1]); c = Concat<axis=-1>(z, u); y = MatMul(c, W[35,4])"
    feeds = {"x": np.ones((2, 1, 32), np.float32), "z": np.ones((0, 9, 3), np.float32)}
    result = onnxlathe.optimize(model("x[n,1,32] z[0,9,3]", body))
    assert run(result, feeds)[0].shape == (2, 9, 4)


def test_sizes_from_another_feature_map():
    body = f"""z = MaxPool<kernel_shape=[1,1], strides=[4,4]>(i)
        x = MaxPool<kernel_shape=[1,1], strides=[8,8]>(z); {SIZED}; u = Resize<mode="linear">(x, , , t)
        c = Concat<axis=1>(u, z); y = Conv(c, W[32,64,1,1])"""
    sizes = [(1, 1), (4, 33), (70, 40)]
    feeds = [{"i": np.random.default_rng(0).random((1, 32, *each), np.float32)} for each in sizes]
    check(model("i[1,32,h,w]", body), fires="layer_through_concat", feeds=feeds)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (f"{IMAGE} z[n,32,6,8]", f"{LINEAR}; c = Concat<axis=2>(u, z); y = Conv(c, W[4,32,1,1])"),
        (f"{IMAGE} z[n,32,6,8]", f"{LINEAR}; c = Concat<axis=1>(u, z); y = Conv<group=2>(c, W[4,32,1,1])"),
        ("x[n,2,3,4] z[n,35,6,8]", f"{LINEAR}; {JOINED}"),
        (SKIP, f"{LINEAR}; c = Concat<axis=1>(u, z); d = Conv(c, W[4,37,1,1]); y = QuantizeLinear(d, #100)"),
        (
            f"{SKIP} v[n,37,6,8]",
            f"{LINEAR}; c = Concat<axis=1>(u, z); d = Conv(c, W1[32,37,1,1]);"
            " e = Conv(v, W1[32,37,1,1]); y = Mul(d, e)",
        ),
    ],
)
def test_concat_stays(inputs, body):
    check(model(inputs, body), stays="layer_through_concat")


@pytest.mark.parametrize(
    ("inputs", "body", "left"),
    [
        (IMAGE, f"{NEAREST}; y = Tanh(u)", "Tanh Resize"),
        (IMAGE, f"{NEAREST}; y = Clip(u, #0, #0.5)", "Clip Resize"),
        (IMAGE, f"{NEAREST}; s = Sigmoid(u); y = Mul(u, s)", "Sigmoid Mul Resize"),
        (
            IMAGE,
            f"{NEAREST}; y = BatchNormalization(u, W[32], W[32], W[32], P[32])",
            "BatchNormalization Resize",
        ),
        (f"{IMAGE} z[n,32,1,1]", "u = Tile(x, @[1,1,2,2]); y = Mul(z, u)", "Mul Tile"),
        ("x[8]", "u = Expand(x, @[5,8]); y = PRelu(u, W[8])", "PRelu Expand"),
    ],
)
def test_elementwise_before_copying(inputs, body, left):
    check(model(inputs, body), left, fires="elementwise_before_copying")


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (IMAGE, f"{LINEAR}; y = Relu(u)"),
        (IMAGE, f"{NEAREST}; y = Mul(u, W[8])"),
        (IMAGE, f"{NEAREST}; y = Softmax(u)"),
        (IMAGE, f"{NEAREST}; y = Cast<to=11>(u)"),
        (IMAGE, f"{NEAREST}; r = Tanh(u); y = Concat<axis=1>(r, u)"),
        (IMAGE, f"{NEAREST}; r = Abs(u); y = QuantizeLinear(r, {SCALE})"),
        ("x[8]", "u = Expand(x, @[5,8]); y = PRelu(u, W[1,8])"),
    ],
)
def test_elementwise_stays(inputs, body):
    check(model(inputs, body), stays="elementwise_before_copying")


def test_exact_mode_moves_nothing():
    result = onnxlathe.optimize(model(IMAGE, f"{LINEAR}; {CONV}"), exact=True)
    assert [node.op_type for node in result.graph.node] == ["Resize", "Conv"]
