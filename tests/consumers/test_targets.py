"""Each line of a shipped target is needed, and is enough. Most of these need the runtimes."""

import json
import math
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import check, run

import onnxlathe
from onnxlathe.passes.convert.decompose.forms import NAMED_FORMS
from onnxlathe.passes.convert.targets import target as target_module

verdict = runpy.run_path(Path(__file__).with_name("runtimes.py"))["verdict"]
MODULES = {"openvino": "openvino", "opencv": "cv2", "tract": "tract", "mnn": "MNN"}
FILES = {path.stem: path for path in Path(target_module.__file__).parent.glob("*.json")}
AVOIDED = [(name, each) for name in MODULES for each in json.loads(FILES[name].read_text())["avoid"]]
X = "float[1,4,6,6] x"


def weight(name, *shape):
    numbers = ",".join(f"{(index * 7 % 11 - 4.5) / 10:.2f}" for index in range(math.prod(shape)))
    return f"float{list(shape)} {name} = {{{numbers}}}"


def sample(opset, body, *constants, inputs=X):
    text = f"""<ir_version: 10, opset_import: ["": {opset}]>
        g ({inputs}) => (float[] y) {f"<{', '.join(constants)}>" if constants else ""} {{ {body} }}"""
    model = onnx.parser.parse_model(text)
    (output,) = run(model, feeds_of(model))
    dtype = onnx.helper.np_dtype_to_tensor_dtype(output.dtype)
    shape = ["n", *output.shape[1:]] if "[n," in inputs else output.shape
    shape = [*shape[:2], "h", "k"] if ",h,k]" in inputs else shape
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", dtype, shape))
    return model


def feeds_of(model):
    random = np.random.default_rng(0)
    shapes = {
        each.name: [dim.dim_value or 2 for dim in each.type.tensor_type.shape.dim]
        for each in model.graph.input
    }
    return {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def pads(*amounts):
    return f"int64[{len(amounts)}] p = {{{','.join(map(str, amounts))}}}"


LOOP = """y = Loop<body = b (int64 i, bool k, float[3,4] s) => (bool l, float[3,4] t)
    { l = Identity(k)  r = Gather(x, i)  u = Add(s, r)  t = Tanh(u) }>(n, c, z)"""
SCAN = """e, y = Scan<num_scan_inputs = 1, body = b (float[4] s, float[4] r) => (float[4] t, float[4] u)
    { t = Add(s, r)  u = Tanh(t) }>(z, x)"""
POOL = "c = Conv<kernel_shape = [1,1]>(x, w)  y = {}<{}kernel_shape = [3,3], pads = [0,1,2,1]>(c)"
SQUEEZE = """r = Reshape(x, s)  t = Transpose<perm = [2,0,1,3]>(r)  p, q = Split<axis = 0>(t)
    u = Squeeze(p, a)  v = Squeeze(q, a)  m = MatMul(u, v)  y = Reshape(m, e)"""
LSTM = """y = LSTM<hidden_size = 2, direction = "bidirectional",
    activations = ["Sigmoid", "Tanh", "Tanh", "Sigmoid", "Tanh", "Tanh"]>(x, w, r, b)"""
GROUPS = """c = Conv<kernel_shape = [1,1]>(x, w)  r = Reshape(c, t)  i = InstanceNormalization(r, s, s)
    e = Shape(c)  y = Reshape(i, e)"""
SKIP = """a = GlobalAveragePool(x)  c = Sub(x, a)  p = Conv<kernel_shape = [1,1], strides = [2,2]>(c, w)
    r = Resize<mode = "nearest">(p, , s)  y = Concat<axis = 1>(r, c)"""
SAMPLES = {
    "dynamic Concat": lambda: sample(
        17, SKIP, "float[4] s = {1,1,2,2}", weight("w", 4, 4, 1, 1), inputs="float[n,4,h,k] x"
    ),
    "constant condition": lambda: sample(17, "n = Neg(x)  y = Where(c, x, n)", "bool[6] c = {1,0,0,1,1,0}"),
    "dynamic groups": lambda: sample(
        17,
        GROUPS,
        weight("w", 4, 4, 1, 1),
        weight("s", 2),
        "int64[3] t = {0,2,-1}",
        inputs="float[n,4,h,k] x",
    ),
    "Attention": lambda: sample(23, "z = Tanh(x)  y = Attention<is_causal = 1>(x, z, z)"),
    "GroupNormalization": lambda: sample(
        21, "y = GroupNormalization<num_groups = 2>(x, s, s)", weight("s", 4)
    ),
    "LpNormalization": lambda: sample(17, "y = LpNormalization<axis = 1>(x)"),
    "RMSNormalization": lambda: sample(23, "y = RMSNormalization(x, s)", weight("s", 6)),
    "RotaryEmbedding": lambda: sample(
        23, "y = RotaryEmbedding(x, c, s)", weight("c", 1, 6, 3), weight("s", 1, 6, 3)
    ),
    "exact Gelu": lambda: sample(20, "a = Abs(x)  l = Sub(c, a)  y = Gelu(l)", "float c = {-2.5}"),
    "Erf plus one": lambda: sample(
        17,
        "a = Abs(x)  l = Sub(c, a)  d = Div(l, r)  e = Erf(d)  p = Add(e, one)  m = Mul(l, p)  y = Mul(m, h)",
        *("float c = {-2.5}", "float r = {1.4142135}", "float one = {1}", "float h = {0.5}"),
    ),
    "Mish": lambda: sample(18, "y = Mish(x)"),
    "Swish": lambda: sample(24, "y = Swish(x)"),
    "Loop": lambda: sample(17, LOOP, "int64 n = {5}", "bool c = {1}", inputs="float[5,3,4] x, float[3,4] z"),
    "Scan": lambda: sample(17, SCAN, inputs="float[3,4] x, float[4] z"),
    **{
        kind: lambda kind=kind: sample(18, f"e = Exp(x)  r = {kind}(e, a)  y = Div(x, r)", "int64[1] a = {1}")
        for kind in "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare".split()
    },
    "bias after activation": lambda: sample(
        13,
        "c = Conv<kernel_shape = [1,1]>(x, w, b)  r = Relu(c)  y = Add(r, t)",
        *(weight("w", 4, 4, 1, 1), weight("b", 4), weight("t", 1, 4, 1, 1)),
    ),
    "padded AveragePool": lambda: sample(
        13, POOL.format("AveragePool", "count_include_pad = 1, "), weight("w", 4, 4, 1, 1)
    ),
    "dynamic Squeeze": lambda: sample(
        17,
        SQUEEZE,
        "int64[1] a = {0}",
        "int64[4] s = {-1,3,2,3}",
        "int64[3] e = {-1,6,3}",
        inputs="float[n,6,6] x",
    ),
    "default activations": lambda: sample(
        14, LSTM, weight("w", 2, 8, 3), weight("r", 2, 8, 2), weight("b", 2, 16), inputs="float[5,1,3] x"
    ),
    "AveragePool without strides": lambda: sample(13, "y = AveragePool<kernel_shape = [3,3]>(x)"),
    "padded LpPool": lambda: sample(13, POOL.format("LpPool", ""), weight("w", 4, 4, 1, 1)),
    "integer Clip": lambda: sample(
        13,
        "m = Mul(x, k)  i = Cast<to = 6>(m)  c = Clip(i, a, b)  y = Cast<to = 1>(c)",
        *("float k = {9}", "int32 a = {-2}", "int32 b = {3}"),
    ),
    "stateless GRU": lambda: sample(
        14,
        "y, h = GRU<hidden_size = 2, linear_before_reset = 1>(x, w, r, b)",
        *(weight("w", 1, 6, 2), weight("r", 1, 6, 2), weight("b", 1, 12)),
        inputs="float[5,1,2] x",
    ),
    "transA": lambda: sample(13, "y = Gemm<transA = 1>(x, w)", weight("w", 4, 5), inputs="float[4,3] x"),
    "broadcast addend": lambda: sample(
        13, "y = Gemm(x, w, z)", weight("w", 4, 5), inputs="float[3,4] x, float[1,5] z"
    ),
    "mirrored channels": lambda: sample(13, 'y = Pad<mode = "reflect">(x, p)', pads(0, 1, 2, 0, 0, 2, 1, 0)),
    "scaled channels": lambda: sample(13, 'y = Resize<mode = "nearest">(x, , s)', "float[4] s = {1,2,2,1}"),
    "cropping Pad": lambda: sample(17, "y = Pad(x, p)", pads(0, 0, -1, 1, 0, 0, 1, -2)),
    "wrapping Pad": lambda: sample(19, 'y = Pad<mode = "wrap">(x, p)', pads(0, 0, 1, 1, 0, 0, 1, 1)),
    "Pad with axes": lambda: sample(18, "y = Pad(x, p, , a)", pads(1, 2), "int64[1] a = {2}"),
    "Resize with axes": lambda: sample(
        18, 'y = Resize<axes = [2,3], mode = "nearest">(x, , s)', "float[2] s = {2,2}"
    ),
    "Resize without mode": lambda: sample(13, "y = Resize(x, , s)", "float[4] s = {1,1,2,2}"),
    "LogSoftmax without axis": lambda: sample(17, "y = LogSoftmax(x)"),
    "uneven Split": lambda: sample(
        18, "a, b = Split<axis = 1, num_outputs = 2>(x)  y = Concat<axis = 1>(b, a)", inputs="float[1,7,6] x"
    ),
    "slopes off channels": lambda: sample(17, "y = PRelu(x, s)", weight("s", 6)),
    "Einsum with ellipsis": lambda: sample(
        17, 'y = Einsum<equation = "...d,de->...e">(x, w)', weight("w", 6, 5)
    ),
}


def test_every_shipped_target_is_run():
    assert FILES.keys() == {*MODULES, "onnxruntime"}


@pytest.mark.parametrize(("target", "name"), AVOIDED)
def test_the_runtime_needs_and_takes_the_lowering(target, name):
    pytest.importorskip(MODULES[target])
    source = SAMPLES[name]()
    feeds = feeds_of(source)
    expected, result = run(source, feeds), onnxlathe.optimize(source, target=target)
    assert verdict(MODULES[target], source, feeds, expected) != "ok"
    assert verdict(MODULES[target], result, feeds, expected) == "ok"


@pytest.mark.parametrize("name", sorted({*NAMED_FORMS, *SAMPLES}))
def test_every_form_can_be_lowered(name, tmp_path):
    path = tmp_path / "strict.json"
    path.write_text(json.dumps({"forbid": [name]}))
    source = SAMPLES[name]()
    with pytest.raises(onnxlathe.OptionError, match=f"rules out {name}"):
        onnxlathe.optimize(source, target=path, passes=[], skip="lower")
    check(source, target=path, feeds=[feeds_of(source)] if name == "dynamic Concat" else None)
