"""Programs that were written for onnxslim and onnxsim."""

import os

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxlathe
from onnxlathe.compat import simplify, slim

HEAD = '<ir_version: 8, opset_import: ["": 17, "local": 1]>\n'
X = np.random.default_rng(0).standard_normal((2, 2, 4, 4), np.float32)


def parse(text):
    return onnx.parser.parse_model(HEAD + text)


def network():
    model = parse("""g (float[n, 2, h, 4] x) => (float[n, 64, h, 4] y, int64[4] size) {
        i = Identity(x)  c = Conv(i, w)  b = BatchNormalization(c, s, s, s, v)  v = Abs(s)
        y = Relu(b)  size = Shape(x) }""")
    model.graph.node.insert(0, model.graph.node.pop(3))
    random = np.random.default_rng(1)
    arrays = random.standard_normal((64, 2, 1, 1), np.float32), random.uniform(1, 2, 64).astype(np.float32)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, arrays, "ws"))
    return model


def heavy():
    model = parse("g (float[n, 32] x) => (float[n, 32] y) { i = Identity(x)  y = MatMul(i, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(32, dtype=np.float32), "w"))
    return model


def run(model, **feeds):
    given = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return onnxruntime.InferenceSession(given).run(None, feeds)


def agrees(result):
    np.testing.assert_allclose(run(result, x=X)[0], run(network(), x=X)[0], rtol=1e-4, atol=1e-5)


def kinds(model):
    return [node.op_type for node in model.graph.node]


def names(values):
    return [value.name for value in values]


def dims(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def simplified(*arguments, **keywords):
    model, ok = simplify(*arguments, **keywords)
    assert ok is True
    return model


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(network(), "in.onnx")


@pytest.mark.parametrize("function", [slim, simplified])
def test_a_path_or_a_proto_gives_a_proto(function, tmp_path):
    source = network()
    for given in (source, "in.onnx", tmp_path / "in.onnx"):
        agrees(result := function(given))
        assert kinds(result) == ["Conv", "Relu", "Shape"]
    assert source == network()


def test_slim_writes_in_place_and_returns_nothing():
    assert slim("in.onnx", "in.onnx", model_check=True) is None
    assert kinds(onnx.load("in.onnx")) == ["Conv", "Relu", "Shape"]
    agrees("in.onnx")


def test_the_package_stands_in_for_the_module():
    import onnxlathe.compat as onnxslim

    assert onnxslim.__version__ == onnxlathe.__version__


@pytest.mark.parametrize("shapes", [["x:2,2,4,4"], "x:2,2,4,4", {"x": (2, 2, 4, 4)}, {None: [2, 2, 4, 4]}])
def test_input_shapes(shapes):
    for result in (slim("in.onnx", input_shapes=shapes), simplified("in.onnx", 1, True, False, shapes)):
        assert dims(result.graph.output[0]) == [2, 64, 4, 4]
        assert kinds(result) == ["Conv", "Relu"]
        agrees(result)


def test_a_dimension_that_is_not_positive_stays_as_declared():
    result = simplified("in.onnx", overwrite_input_shapes={"x": [0, -1, 4, 4]})
    assert dims(result.graph.input[0]) == ["n", 2, 4, 4]


@pytest.mark.parametrize(("dynamic", "shape"), [(False, [2, 2, 4, 4]), (True, ["n", 2, "h", 4])])
def test_the_older_input_shapes_of_simplify(dynamic, shape):
    result = simplified("in.onnx", 1, dynamic_input_shape=dynamic, input_shapes={"x": [2, 2, 4, 4]})
    assert dims(result.graph.input[0]) == shape


def test_slim_cuts_and_casts():
    source = network()
    source.graph.node[2].output[0] = source.graph.node[3].input[0] = "c:0"
    result = slim(source, inputs=["c:0"], outputs=["b:fp16"], model_check=True)
    assert (names(result.graph.input), names(result.graph.output)) == (["c:0"], ["b"])
    assert run(result, **{"c:0": np.ones((1, 64, 1, 4), np.float32)})[0].dtype == np.float16


def test_slim_converts_to_float16_with_the_interface():
    result = slim("in.onnx", dtype="fp16", model_check=True)
    y, size = run(result, x=X.astype(np.float16))
    assert (y.dtype, list(size)) == (np.float16, [2, 2, 4, 4])
    assert {each.data_type for each in result.graph.initializer} == {onnx.TensorProto.FLOAT16}
    np.testing.assert_allclose(y, run(network(), x=X)[0], atol=2e-2)


def test_only_slim_removes_unused_inputs():
    source = parse("g (float[2] a, float[2] b) => (float[2] y, float[2] z) { y = Exp(a)  z = Sin(b) }")
    result = simplified(source, 1, unused_output=["z"])
    assert (names(result.graph.input), names(result.graph.output), kinds(result)) == (
        ["a", "b"],
        ["y"],
        ["Exp"],
    )
    assert names(slim(result, model_check=True).graph.input) == ["a"]


@pytest.mark.parametrize("ir_version", [3, 8])
def test_initializers_that_are_inputs(ir_version):
    source = parse("g (float[2] x, float[2] w = {1, 4}) => (float[2] y) { r = Sqrt(w)  y = Add(x, r) }")
    source.ir_version = ir_version
    for result in (slim(source), simplified(source, 1)):
        onnx.checker.check_model(result)
        assert kinds(result) == ["Add"]
    if ir_version > 3:
        assert names(simplified(source, 1, mutable_initializer=True).graph.input) == ["x", "w"]


def test_functions_stay_unless_asked():
    source = parse("""g (float[2] x) => (float[2] y) { y = local.F(x) }
        <domain: "local", opset_import: ["": 17]> F (a) => (b) { b = Exp(a) }""")
    assert kinds(slim(source)) == kinds(simplified(source)) == ["F"]
    assert kinds(simplified(source, inline_functions=True)) == ["Exp"]


@pytest.mark.parametrize(
    ("function", "keywords", "stays"),
    [
        (slim, {"skip_fusion_patterns": ["FusionConvBN"]}, "BatchNormalization"),
        (slim, {"skip_optimizations": ["graph_fusion"]}, "BatchNormalization"),
        (slim, {"skip_optimizations": ["constant_folding"]}, "Abs"),
        (slim, {"no_constant_folding": True}, "Abs"),
        (simplified, {"skip_fuse_bn": True}, "BatchNormalization"),
        (simplified, {"skipped_optimizers": ["eliminate_identity"]}, "Identity"),
        (simplified, {"perform_optimization": False}, "Identity"),
        (simplified, {"skip_constant_folding": True}, "Abs"),
    ],
)
def test_skipping(function, keywords, stays):
    agrees(result := function("in.onnx", **keywords))
    assert stays in kinds(result)


def test_size_thresholds():
    source = parse("g (float[4096] x) => (float[4096] y) <float a = {0}, float b = {4096}, float c = {1}> "
                   "{ r = Range(a, b, c)  y = Add(x, r) }")  # fmt: skip
    assert "Range" in kinds(slim(source, size_threshold=1000))
    assert "Range" in kinds(simplified(source, tensor_size_threshold="1KB"))
    assert kinds(slim(source, size_threshold=10**6)) == ["Add"]
    assert kinds(simplified(source, tensor_size_threshold="1MB")) == ["Add"]


def test_target_opset():
    assert simplified("in.onnx", 1, target_opset_version=20).opset_import[0].version == 20
    assert simplified("in.onnx", target_opset_version="latest").opset_import[0].version > 20


def test_external_data_is_read_and_only_written_on_request():
    onnx.save(heavy(), "big.onnx", save_as_external_data=True, location="big.onnx_data")
    results = [slim("big.onnx"), simplified("big.onnx", output_path="a.onnx")]
    slim("big.onnx", "b.onnx")
    slim(heavy(), output_model="c.onnx", save_as_external_data=True)
    outline = simplified("big.onnx", output_path="d.onnx", external_data_threshold="1KB")
    assert outline.graph.initializer[0].data_location == onnx.TensorProto.EXTERNAL
    os.remove("big.onnx_data")
    assert sorted(name for name in os.listdir() if name.endswith("data")) == ["c.onnx.data", "d.onnx.data"]
    for result in [*results, "a.onnx", "b.onnx", "c.onnx", "d.onnx"]:
        np.testing.assert_array_equal(run(result, x=X.reshape(2, 32))[0], X.reshape(2, 32))


def fragile():
    """The source underflows to -inf where x differs, and its LogSoftmax does not. It runs on 7 columns."""
    return parse("""g (float[1, t] x, float[1] z) => (float[7] y) <float big = {1e6}, int64[1] s = {7}> {
        r = Reshape(x, s)  a = Mul(r, z)  b = Mul(a, big)  p = Softmax(b)  l = Log(p)
        lost = IsInf(l)  y = Cast<to = 1>(lost) }""")


def test_a_failed_check(caplog):
    data = {"x": np.arange(7, dtype=np.float32)[None], "z": np.float32([1])}
    result, ok = simplify(fragile(), 1, input_data=data)
    assert ok is False and "LogSoftmax" in kinds(result)
    assert "output 'y'" in caplog.text
    for name, array in data.items():
        np.save(f"{name}.npy", array)
    assert slim(fragile(), "out.onnx", model_check=True, model_check_inputs=["x:x.npy", "z:z.npy"]) is None
    assert not os.path.exists("out.onnx")


def test_the_tolerance_of_a_check():
    assert simplify("in.onnx", 5)[1] is True
    assert simplify("in.onnx", 5, check_rtol=0, check_atol=0)[1] is False


@pytest.mark.parametrize(
    ("keywords", "ok"),
    [
        ({}, False),
        ({"input_fill": "ones"}, True),
        ({"input_fill": "zeros"}, True),
        ({"input_fill": "arange", "input_data": {"z": np.float32([1])}}, False),
        ({"input_data": {"z": np.float32([0])}}, True),
    ],
)
def test_the_inputs_of_a_check(keywords, ok):
    assert simplify(fragile(), 1, test_input_shapes={"x": [1, 7]}, **keywords)[1] is ok


def test_the_shapes_of_a_check_leave_the_model_dynamic():
    result = slim("in.onnx", model_check=True, model_check_inputs=["x:3,2,5,4"])
    assert dims(result.graph.input[0]) == ["n", 2, "h", 4]


def test_a_check_that_cannot_be_made_is_an_error():
    with pytest.raises(onnxlathe.Error, match="the check cannot be made"):
        simplify(parse("g (float[2] x) => (float[2] y) { y = local.Unknown(x) }"), 1)


def test_verbose_prints_the_statistics(capsys):
    slim("in.onnx")
    assert capsys.readouterr().out == ""
    slim("in.onnx", verbose=True)
    assert "affine_after_weights" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("function", "argument", "value"),
    [
        (slim, "no_shape_infer", True),
        (slim, "inspect", True),
        (slim, "dump_to_disk", True),
        (slim, "dtype", "fp32"),
        (slim, "skip_fusion_patterns", ["FusionUnheardOf"]),
        (slim, "outputs", ["y:int3"]),
        (slim, "outputs", [3]),
        (slim, "input_shapes", ["x:1.5"]),
        (slim, "size_threshold", "much"),
        (slim, "misspelled", 1),
        (simplify, "skip_shape_inference", True),
        (simplify, "initializers_as_constants", False),
        (simplify, "extra_optimizers", ["split_init"]),
        (simplify, "custom_rewriter", print),
        (simplify, "function_rewrite_rules", [(1, 2)]),
        (simplify, "providers", ["CUDAExecutionProvider"]),
        (simplify, "gemm_fusion_backend", "webgpu"),
        (simplify, "profile", ""),
        (simplify, "ort_profile", ""),
        (simplify, "merge_ort_profile", True),
        (simplify, "input_fill", "noise"),
        (simplify, "check_n", "out.onnx"),
        (simplify, "input_data", [X]),
        (simplify, "skipped_optimizers", ["eliminate_deadend"]),
        (simplify, "unused_output", ["c"]),
        (simplify, "unused_output", ["y", "size"]),
        (simplify, "misspelled", 1),
    ],
)
def test_what_cannot_be_honoured_is_an_error(function, argument, value):
    with pytest.raises(onnxlathe.OptionError, match=argument):
        function("in.onnx", **{argument: value})


def test_simplify_takes_the_defaults_of_newer_arguments():
    defaults = {"range_opt": False, "certify": None, "check_hazards": False, "check_gradients": False}
    assert simplify(heavy(), **defaults, gradient_precision="fp32", providers=[("CPUExecutionProvider", {})])[
        1
    ]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("range_opt", True),
        ("certify", True),
        ("check_hazards", True),
        ("check_gradients", True),
        ("gradient_precision", "fp16"),
        ("providers", [("CUDAExecutionProvider", {})]),
    ],
)
def test_simplify_refuses_other_values_of_newer_arguments(name, value):
    with pytest.raises(onnxlathe.OptionError, match=f"`{name}` is not supported"):
        simplify(heavy(), **{name: value})
