"""What a reader says is enough to compute what onnxruntime computes, at every opset."""

import numpy as np
import onnx
import pytest
from harness import parse, run, untyped
from single_op import one_op, sample

import onnxlathe
from onnxlathe.ir.graph.control import Iteration
from onnxlathe.ir.ops.clip import Clip
from onnxlathe.ir.ops.pad import Pad
from onnxlathe.ir.ops.reshape import Reshape
from onnxlathe.ir.ops.resize import Resize
from onnxlathe.ir.ops.slice import Slice
from onnxlathe.passes.infer.engine import Inference
from onnxlathe.passes.options import Options

f32 = np.float32
X, IMAGE, NOTHING = sample(3, 4, 5), sample(2, 3, 5, 6), f32([])
EXTREMES = f32([-np.inf, -3, 0.5, 3, np.inf])
MAX = 2**63 - 1


def last_op(model):
    module = onnxlathe.lower(model)
    Inference(module, module.graph, Options()).run(forget_constants=True)
    return module.graph.ops[-1]


def result(model):
    return run(model, {})[0]


@pytest.mark.parametrize(
    "model",
    [
        one_op("Slice", X, starts=[1], ends=[MAX], opset=7),
        one_op("Slice", X, starts=[1, -3], ends=[9, -1], axes=[2, 1], opset=9),
        one_op("Slice", X, [0, 1], [2, 3], opset=10),
        one_op("Slice", X, [-1], [-MAX], [-1], [-2], opset=11),
        one_op("Slice", X, [0, 3], [3, 0], None, [2, -1], opset=13),
        one_op("Slice", X, [3], [1], [1]),
        one_op("Slice", X, [0, -3], [9, 9], [0, 2]),
    ],
)
def test_slice(model):
    read, got = Slice(last_op(model)), X
    assert read.axes == tuple(read.windows)
    for axis, window in read.windows.items():
        first, count = window.span(X.shape[axis])
        got = got.take(first + window.step * np.arange(count), axis)
    np.testing.assert_array_equal(got, result(model), strict=True)
    if read.run is not None:
        axis, first, length = read.run
        np.testing.assert_array_equal(X.take(first + np.arange(length), axis), got, strict=True)


@pytest.mark.parametrize(
    ("body", "axes", "run"),
    [
        ("y = Slice(x, [0,1], [4,3], [1,-1])", (1, 2), (2, 1, 2)),
        ("y = Slice(x, [1,1], [4,3], [1,-1])", (1, 2), None),
        ("y = Slice(x, [1], [4], [1], [2])", (1,), None),
    ],
)
def test_slice_that_is_one_run(body, axes, run):
    read = Slice(last_op(untyped(body)))
    assert (read.axes, read.run) == (axes, run)


@pytest.mark.parametrize(
    "model",
    [
        one_op("Pad", X, pads=[1, 0, 0, 0, 2, 1], opset=7),
        one_op("Pad", X, pads=[1, 0, -1, 0, 2, 1], value=1.5, opset=10),
        one_op("Pad", X, pads=[1, 0, 2, 0, 2, 1], mode="reflect", opset=10),
        one_op("Pad", X, [0, 1, 0, 2, 0, -2], opset=11),
        one_op("Pad", X, [0, 1, 0, 2, 0, 0], f32(-0.0), opset=13),
        one_op("Pad", X, [1, 2, 3, 0], f32(7), [-1, 0], opset=18),
        one_op("Pad", X, [1, 2], f32(7), [1], mode="edge", opset=18),
        one_op("Pad", X, [1, 2], None, [1], mode="wrap", opset=19),
    ],
)
def test_pad(model):
    read, want = Pad(last_op(model)), result(model)
    kept = tuple(slice(max(-a, 0), n + min(b, 0)) for n, (a, b) in zip(X.shape, read.widths, strict=True))
    fill = {} if read.value is None else {"constant_values": read.value}
    got = np.pad(X[kept], np.maximum(read.widths, 0), read.mode, **fill)
    assert (got.shape, got.tobytes()) == (want.shape, want.tobytes())
    assert read.adds_zeros == (want.view(np.int32) == 0).any()


@pytest.mark.parametrize(
    "model",
    [
        one_op("Clip", EXTREMES, opset=7),
        one_op("Clip", EXTREMES, min=-1.0, opset=7),
        one_op("Clip", EXTREMES, min=-1.0, max=2.0, opset=10),
        one_op("Clip", EXTREMES, None, f32(1), opset=11),
        one_op("Clip", EXTREMES, f32(2), f32(-1), opset=13),
        one_op("Clip", EXTREMES.astype(np.float64), np.float64(0.1), opset=13),
        one_op("Clip", [-MAX - 1, 0, MAX], None, np.int64(MAX - 1), opset=12),
    ],
)
def test_clip(model):
    read = Clip(last_op(model))
    low, high = read.bounds
    got = np.minimum(np.maximum(read.x.tensor.array(), low), high)
    np.testing.assert_array_equal(got, result(model), strict=True)


def transformed(coordinates):
    return {"coordinate_transformation_mode": coordinates}


@pytest.mark.parametrize(
    ("model", "resampled"),
    [
        (one_op("Upsample", IMAGE, scales=[1.0, 1.0, 1.5, 1.0], opset=7), (2,)),
        (one_op("Upsample", IMAGE, f32([1, 1, 2, 1.5]), mode="linear", opset=9), (2, 3)),
        (one_op("Resize", IMAGE, f32([1, 1, 1, 1.5]), opset=10), (3,)),
        (one_op("Resize", IMAGE, f32([1, 1, 0.7, 0.7]), opset=10), (2, 3)),
        (one_op("Resize", IMAGE, NOTHING, f32([1, 1, 1.5, 1]), opset=11), (2,)),
        (one_op("Resize", IMAGE, NOTHING, NOTHING, [2, 3, 5, 4], mode="cubic", opset=11), (3,)),
        (one_op("Resize", IMAGE, None, None, [2, 6, 5, 9], nearest_mode="ceil", opset=13), (1, 3)),
        (one_op("Resize", IMAGE, None, f32([1, 1, 1, 1]), mode="linear", opset=13), ()),
        (one_op("Resize", IMAGE, None, f32([2, 1]), axes=[3, 2], opset=18), (3,)),
        (one_op("Resize", IMAGE, None, None, [8], axes=[2], **transformed("align_corners")), (2,)),
    ],
)
def test_resize(model, resampled):
    read, want = Resize(last_op(model)), result(model)
    assert (read.scales is None) != (read.sizes is None)
    amounts = (f32(read.scales), None) if read.scales else (None, list(read.sizes))
    form = {"mode": read.mode, "nearest_mode": read.rounding, **transformed(read.coordinates)}
    np.testing.assert_array_equal(result(one_op("Resize", IMAGE, None, *amounts, **form)), want, strict=True)
    assert read.resampled_axes == resampled
    assert resampled == tuple(axis for axis in range(4) if IMAGE.shape[axis] != want.shape[axis])


@pytest.mark.parametrize(
    "model",
    [
        one_op("Resize", IMAGE, None, f32([1, 1, 1.1, 1]), mode="linear"),
        one_op(
            "Resize",
            IMAGE,
            f32([0, 0, 0.5, 0, 1, 1, 1, 1]),
            None,
            [2, 3, 5, 7],
            **transformed("tf_crop_and_resize"),
        ),
        one_op("Resize", IMAGE, None, None, [5, 12], axes=[2, 3], keep_aspect_ratio_policy="not_smaller"),
    ],
)
def test_an_axis_may_be_resampled_although_it_is_given_its_own_size(model):
    assert 2 in Resize(last_op(model)).resampled_axes


def test_resize_with_an_empty_list_of_axes_takes_all():
    model = one_op("Resize", IMAGE, None, f32([1, 1, 2, 1]))
    model.graph.node[0].attribute.add(name="axes", type=onnx.AttributeProto.INTS)
    op = last_op(model)
    assert (Resize(op).resampled_axes, op.result.shape) == ((2,), result(model).shape)


def test_old_resize_that_enlarges_and_shrinks_has_no_one_rounding():
    assert Resize(last_op(one_op("Resize", IMAGE, f32([1, 1, 0.7, 1.5]), opset=10))).rounding is None


@pytest.mark.parametrize(
    ("model", "solved", "may_copy"),
    [
        (one_op("Reshape", X, [0, -1], opset=7), 1, True),
        (one_op("Reshape", X, [-1, 6], opset=13), 0, False),
        (one_op("Reshape", X, [5, 0, 3], opset=14), None, True),
        (one_op("Reshape", sample(3, 0), [0, 7], allowzero=1, opset=14), None, False),
    ],
)
def test_reshape(model, solved, may_copy):
    read = Reshape(last_op(model))
    sizes = [None if axis == solved else size for axis, size in enumerate(result(model).shape)]
    assert (read.sizes(read.x.shape), read.solved, read.may_copy) == (sizes, solved, may_copy)


@pytest.mark.parametrize(
    ("reader", "body", "unknown"),
    [
        (Slice, "y = Slice(x, [0], [1], j)", "axes windows run"),
        (Slice, "y = Slice(x, [0], [1], [1], j)", "windows run"),
        (Slice, "y = Slice(x, [0], [1], [1], [0])", "windows"),
        (Slice, "u = Squeeze(x) y = Slice(u, [0], [1], [-1])", "axes windows"),
        (Pad, "v = ReduceMax<keepdims = 0>(x) y = Pad(x, [0,0,0,0,0,1], v)", "value"),
        (Pad, "y = Pad(x, [1,1], , j)", "axes widths"),
        (Pad, "y = Pad(x, [1,1])", "widths"),
        (Clip, "v = ReduceMax<keepdims = 0>(x) y = Clip(x, v, v)", "low high"),
        (Resize, "s = ReduceMax<keepdims = 0>(x, [0,2]) y = Resize(x, , s)", "scales sizes"),
        (Resize, "u = Squeeze(x) y = Resize(u, , , [1,2])", "axes sizes resampled_axes"),
        (Reshape, "u = Squeeze(x) s = Shape(u) y = Reshape(x, s)", "target solved"),
    ],
)
def test_what_is_not_known_is_none(reader, body, unknown):
    read = reader(last_op(untyped(body)))
    assert {part: getattr(read, part) for part in unknown.split()} == dict.fromkeys(unknown.split())


SCAN = """g (float[2] a, float[2,3] xs) => (float[2] z, float[2,3] ys) {
    z, ys = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [-1], body =
        b (float[2] s, float[2] x) => (float[2] t, float[2] y) { t = Add(s, x) y = Neg(s) }>(a, xs) }"""
LOOP = """g (float[2] a, int64 n) => (float[2] z, float[m,2] ys) {
    z, ys = Loop<body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t, float[2] y) {
        d = Identity(c) t = Add(s, s) y = Neg(s) }>(n, , a) }"""


@pytest.mark.parametrize(
    ("text", "scanned", "stacked"),
    [(SCAN, [("xs", "x", 1)], [("ys", "y", -1)]), (LOOP, [], [("ys", "y", 0)])],
)
def test_iteration(text, scanned, stacked):
    model = parse(text)
    onnx.checker.check_model(model, full_check=True)
    read = Iteration.of(last_op(model))
    assert [[value.name for value in state] for state in read.states] == [["a", "s", "t", "z"]]
    assert [(whole.name, row.name, axis) for whole, row, axis in read.scanned] == scanned
    assert [(whole.name, row.name, axis) for whole, row, axis in read.stacked] == stacked


@pytest.mark.parametrize("axes", ["[1]", "[-1]"])
def test_scan_with_too_many_axes_is_no_iteration(axes):
    assert Iteration.of(last_op(parse(SCAN.replace(axes, "[1, 1]")))) is None
