"""The reference evaluator and the kernels of layers against onnxruntime, on node tests and random forms."""

import contextlib
import random

import ml_dtypes
import numpy as np
import onnx
import pytest
from harness import run
from node_cases import cases_of
from onnx import numpy_helper
from single_op import LAYERS, agrees, folded, one_op, sample

from onnxlathe.passes.interpret.reference import ALLOWED

f32 = np.float32


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


@pytest.mark.parametrize("kind", [*ALLOWED, *LAYERS])
def test_node_tests(kind):
    """Where onnxruntime lacks the op or its types, the test's own outputs are the judge."""
    count = 0
    for case in cases_of(kind):
        model, (inputs, outputs) = (
            onnx.ModelProto.FromString(case.model.SerializeToString()),
            case.data_sets[0],
        )
        for info, value in zip(model.graph.input, inputs, strict=True):
            model.graph.initializer.append(numpy_helper.from_array(as_array(value), info.name))
        model.ir_version = max(model.ir_version, 4)
        del model.graph.input[:]
        if (got := folded(model)) is None:
            continue
        count += 1
        want = list(map(as_array, outputs))
        if all(array.dtype.isbuiltin == 1 for array in want):
            with contextlib.suppress(Exception):
                want = run(model, {})
        for a, b in zip(want, got, strict=True):
            assert (a.dtype, a.shape) == (b.dtype, b.shape), case.name
            rtol = 2e-2 if a.itemsize == 2 else 1e-3
            np.testing.assert_allclose(b.astype(float), a.astype(float), rtol, 1e-3, err_msg=case.name)
    assert count


def window(pick, rank, dilated=True):
    kernel = [pick([1, 2, 3]) for _ in range(rank)]
    automatic = pick([None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID"])
    return {
        "kernel_shape": kernel,
        "auto_pad": automatic,
        "pads": None if automatic else pick([None, [pick(range(size)) for size in kernel * 2]]),
        "strides": pick([None, [pick([1, 2, 3]) for _ in kernel]]),
        "dilations": pick([None, [pick([1, 2]) for _ in kernel]]) if dilated else None,
    }


def pool(kind, pick):
    rank = pick([1, 2])
    own = {"AveragePool": {"count_include_pad": pick([0, 1])}, "LpPool": {"p": pick([1, 2, 3])}}.get(kind, {})
    x = sample(2, 2, *(pick([5, 6, 7]) for _ in range(rank)))
    return one_op(kind, x, **window(pick, rank), **own, ceil_mode=pick([0, 0, 1]), opset=pick([19, 22]))


def convolution(kind, pick):
    rank, group = pick([1, 2]), pick([1, 1, 2])
    form = window(pick, rank)
    x, w = sample(pick([1, 2]), 4, *[pick([5, 6])] * rank), sample(4, 4 // group, *form["kernel_shape"])
    if kind == "ConvInteger":
        return one_op(
            kind, (x + 4).astype(np.uint8), (w + 4).astype(np.uint8), np.uint8(3), **form, group=group
        )
    return one_op(kind, x, w, pick([None, sample(4)]), **form, group=group, opset=pick([11, 22]))


def resize(kind, pick):
    x = sample(1, 2, pick([1, 2, 4]), pick([3, 4, 6]))
    scales, sizes = (
        f32([1, 1, pick([1, 2, 3, 1.5]), pick([0.5, 1, 2, 0.6])]),
        [1, 2, pick([1, 4, 5]), pick([2, 12])],
    )
    mode = pick(["nearest", "linear", "cubic"])
    return one_op(
        kind,
        x,
        None,
        *pick([(scales,), (None, sizes)]),
        mode=mode,
        nearest_mode=pick([None, "floor", "ceil", "round_prefer_ceil"]),
        exclude_outside=pick([0, 1]) if mode == "cubic" else None,
        coordinate_transformation_mode=pick([None, "asymmetric", "align_corners", "pytorch_half_pixel"]),
        opset=pick([13, 19]),
    )


def recurrent(kind, pick):
    gates, direction = (
        {"RNN": 1, "GRU": 3, "LSTM": 4}[kind] * 3,
        pick(["forward", "reverse", "bidirectional"]),
    )
    n = 1 + (direction == "bidirectional")
    weights = (sample(n, gates, 2) / 4, sample(n, gates, 3) / 4, pick([None, sample(n, 2 * gates) / 4]))
    own = {"linear_before_reset": pick([0, 1])} if kind == "GRU" else {}
    state = pick([None, sample(n, 2, 3)])
    return one_op(
        kind, sample(3, 2, 2), *weights, None, state, hidden_size=3, direction=direction, outputs=2, **own
    )


def grid_sample(kind, pick):
    return one_op(
        kind,
        sample(2, 2, 3, 4),
        sample(2, 2, 2, 2, seed=pick(range(99))) / pick([1, 3]),
        mode=pick(["linear", "nearest", "cubic"]),
        padding_mode=pick(["zeros", "border", "reflection"]),
        align_corners=pick([0, 1]),
    )


def attention(kind, pick):
    heads, length = pick([1, 2]), pick([3, 5])
    mask = pick([None, sample(3, length), sample(3, length, dtype=bool) | np.eye(3, length, dtype=bool)])
    keys = sample(2, heads, length, 4)
    form = {"is_causal": pick([0, 1]), "softcap": pick([None, 2.0]), "scale": pick([None, 0.3])}
    return one_op(kind, sample(2, 4, 3, 4), keys, -keys, mask, **form, opset=pick([23, 24]))


def others(kind, pick):
    x, axis = sample(pick([1, 2, 5]), 4, 3, 2), pick([-1, 1, 2])
    channel = sample(4, low=1)
    operands, attributes = {
        "BatchNormalization": ([channel] * 4, {}),
        "DFT": ([], {"inverse": pick([0, 1])}),
        "GlobalAveragePool": ([], {}),
        "GlobalMaxPool": ([], {}),
        "GroupNormalization": ([channel] * 2, {"num_groups": pick([1, 2])}),
        "InstanceNormalization": ([channel] * 2, {}),
        "LRN": ([], {"size": pick([1, 3, 5]), "alpha": 0.5}),
        "LayerNormalization": ([sample(*x.shape[axis:])], {"axis": axis}),
        "LpNormalization": ([], {"axis": axis, "p": pick([1, 2])}),
        "Unique": ([], {"axis": pick([None, axis]), "outputs": 4}),
    }[kind]
    if kind.startswith("Global"):
        x = x.reshape(pick([x.shape, (-1, 4, 6), (-1, 2, 2, 3, 2)]))
    return one_op(kind, np.round(x) if kind == "Unique" else x, *operands, **attributes)


FORMS = {
    **dict.fromkeys(["AveragePool", "LpPool", "MaxPool"], pool),
    **dict.fromkeys(["Conv", "ConvInteger", "ConvTranspose"], convolution),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], recurrent),
    **dict.fromkeys(["BatchNormalization", "GroupNormalization", "InstanceNormalization", "LRN"], others),
    **dict.fromkeys(["DFT", "GlobalAveragePool", "GlobalMaxPool", "LayerNormalization"], others),
    **dict.fromkeys(["LpNormalization", "Unique"], others),
    "Attention": attention,
    "GridSample": grid_sample,
    "Resize": resize,
}


@pytest.mark.parametrize("kind", FORMS)
def test_random_forms(kind):
    pick = random.Random(kind).choice
    assert sum(agrees(FORMS[kind](kind, pick)) for _ in range(10 if FORMS[kind] is others else 100))


CHANNEL, IMAGE = sample(2, low=1), sample(1, 2, 3, 3)
RECURRENT = sample(2, 1, 2), sample(1, 3, 2), sample(1, 3, 3)


@pytest.mark.parametrize(
    "model",
    [
        one_op("QuantizeLinear", f32([np.nan]), f32(1), np.uint8(0)),
        one_op("Resize", IMAGE, f32([1, 1, 0.5, 0.5]), opset=10),
        one_op("MaxPool", f32([[[np.nan, 1]]]), kernel_shape=[2]),
        one_op("RNN", *RECURRENT, hidden_size=3, clip=0.1),
        one_op("RNN", *RECURRENT, None, np.int32([0]), hidden_size=3),
        one_op("Cast", f32([9]), to=onnx.TensorProto.INT4),
        one_op("Cast", f32([1.5]), to=onnx.TensorProto.INT4),
        one_op("Cast", f32([1.5]).astype(ml_dtypes.float8_e5m2), to=onnx.TensorProto.STRING),
        one_op("NegativeLogLikelihoodLoss", sample(1, 3), [-1]),
    ],
    ids=lambda model: model.graph.node[0].op_type,
)
def test_known_traps_stay(model):
    assert folded(model) is None


@pytest.mark.parametrize(
    "model",
    [
        one_op("BatchNormalization", IMAGE, *[CHANNEL] * 4, opset=9),
        one_op("QuantizeLinear", f32([1e10]), f32(1), np.uint8(0)),
        one_op("DequantizeLinear", np.uint8([1]), f32(1), opset=13),
        one_op("Resize", IMAGE, f32([1, 1, 2, 2]), opset=10),
        one_op("STFT", sample(2, 20), np.int64(3), sample(8)),
        one_op("Upsample", IMAGE, f32([1, 1, 2, 2]), mode="linear", opset=9),
        one_op("RNN", *RECURRENT, None, np.int32([1]), hidden_size=3, outputs=2),
        one_op("RNN", *RECURRENT, None, np.int32([1]), hidden_size=3, outputs=2, direction="reverse"),
        one_op("GroupNormalization", sample(2, 4, 3), CHANNEL, CHANNEL, num_groups=2, opset=18),
    ],
    ids=lambda model: model.graph.node[0].op_type,
)
def test_forms_that_only_the_kernels_get_right(model):
    assert agrees(model)
