"""Input shapes, cuts, kept tensors and frozen initializers."""

import harness
import numpy as np
import onnx
import pytest
from harness import check

import onnxlathe
from onnxlathe.ir import Builder, DType, Module, tensor_type

MODEL = """g (float[n,k] x, float[n,2] z) => (float[n,2] y, int64[2] s) <float[3,2] w = {1,2,3,4,5,6},
    float one = {1}> {
  [layer] m = MatMul(x, w)  same = Mul(m, one)  r = Relu(same)  y = Sub(r, z)  s = Shape(y) }"""


def shapes(infos):
    return {i.name: [d.dim_param or d.dim_value for d in i.type.tensor_type.shape.dim] for i in infos}


def test_output_shapes_and_other_inputs_follow():
    feeds = [{"x": np.ones((5, 3), np.float32), "z": np.ones((5, 2), np.float32)}]
    result = check(MODEL, "MatMul Relu Sub", input_shapes={"x": [5, 3]}, feeds=feeds)
    assert shapes([*result.graph.input, *result.graph.output]) == {
        "x": [5, 3],
        "z": [5, 2],
        "y": [5, 2],
        "s": [2],
    }


def test_a_fixed_size_can_be_set_free():
    model = harness.parse("g (float[1,3] x) => (float[1,3] y) <float[1,3] r> { r = Relu(x) y = Sin(r) }")
    result = onnxlathe.optimize(model, input_shapes={"x": ["batch", 3]})
    assert shapes(result.graph.output) == {"y": ["batch", 3]}
    assert harness.run(result, {"x": np.ones((4, 3), np.float32)})[0].shape == (4, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_shapes": {"x": [5, 4]}}, "MatMul 'layer': dimensions 4 and 3"),
        ({"input_shapes": {"x": [5]}}, "rank 2, as MatMul 'layer'"),
        ({"input_shapes": {"q": [5]}}, "its inputs are 'x', 'z'"),
        ({"input_shapes": {"x": 3}}, "list of numbers"),
        ({"input_shapes": ["x"]}, "takes a mapping"),
        ({"outputs": ["q"]}, "no tensor named 'q'"),
        ({"keep": ["q"]}, "no tensor named 'q'"),
        ({"inputs": ["r"], "input_shapes": {"r": [1]}}, "has rank 2"),
    ],
)
def test_an_option_that_does_not_fit_changes_nothing(options, message):
    model = harness.parse(MODEL)
    module = onnxlathe.lower(model)
    with pytest.raises(onnxlathe.OptionError, match=message):
        onnxlathe.optimize(module, **options)
    assert onnxlathe.emit(module) == model


@pytest.mark.parametrize(
    ("options", "inputs", "outputs", "left"),
    [
        ({"outputs": ["r"]}, {"x": ["n", "k"]}, {"r": ["n", 2]}, ["MatMul", "Relu"]),
        ({"inputs": ["m"], "outputs": "y"}, {"m": ["n", 2], "z": ["n", 2]}, {"y": ["n", 2]}, ["Relu", "Sub"]),
        (
            {"inputs": "m", "outputs": "r", "input_shapes": {"m": [7, 2]}},
            {"m": [7, 2]},
            {"r": [7, 2]},
            ["Relu"],
        ),
    ],
)
def test_a_cut_is_fully_typed(options, inputs, outputs, left):
    result = onnxlathe.optimize(harness.parse(MODEL), verify_each=True, **options)
    onnx.checker.check_model(result, full_check=True)
    assert (shapes(result.graph.input), shapes(result.graph.output), harness.op_types(result)) == (
        inputs,
        outputs,
        left,
    )


def test_a_cut_computes_the_inner_tensor():
    result = onnxlathe.optimize(harness.parse(MODEL), outputs=["r"])
    np.testing.assert_array_equal(
        harness.run(result, {"x": np.array([[1, 0, -1], [0, 1, 0]], np.float32)})[0], [[0, 0], [3, 4]]
    )


def test_a_kept_tensor_stays_under_its_name_even_if_nothing_reads_it():
    text = """g (float[n] x) => (float[n] y) <float one = {1}> { a = Sin(x) b = Mul(a, one) spare = Cos(x)
        y = Identity(b) }"""
    result = check(text, "Sin Mul Cos Identity", keep=["b", "spare"])
    assert [node.output[0] for node in result.graph.node] == ["a", "b", "spare", "y"]


def test_frozen_initializers_fold():
    text = "g (float[2] x, float gain = {1}) => (float[2] y) { m = Mul(x, gain) y = Sin(m) }"
    check(text, "Mul Sin")
    assert [info.name for info in check(text, "Sin", freeze_initializers=True).graph.input] == ["x"]


def test_tensors_that_annotations_name_stay():
    model = harness.parse(
        "g (float[2] x) => (float[2] y) <float one = {1}, float scale = {2}> { m = Mul(x, one) y = Sin(m) }"
    )
    model.graph.quantization_annotation.add(tensor_name="m").quant_parameter_tensor_names.add(
        key="SCALE_TENSOR", value="scale"
    )
    assert [tensor.name for tensor in check(model, "Mul Sin").graph.initializer] == ["one", "scale"]


def test_minus_one_in_a_declaration_gives_what_an_unknown_size_gives():
    text = "g (float[{0},2] x) => (float[1,{0}] y) {{ r = Flatten<axis = 0>(x) y = Sin(r) }}"
    assert onnxlathe.optimize(harness.parse(text.format(-1))) == check(text.format("?"))


def test_frozen_integers_are_known_after_input_shapes_were_checked():
    text = "g (float[n,3] x, int64[2] to = {3,2}) => (float[?,?] y) { r = Reshape(x, to) y = Sin(r) }"
    result = onnxlathe.optimize(harness.parse(text), freeze_initializers=True, input_shapes={"x": [2, 3]})
    assert shapes(result.graph.output) == {"y": [3, 2]}


CALLS = """g (float[h,w] x, bool c) => (float[h,w] y) {
  s = Shape(x)  a = local.Outer(x, s, c)  b = local.Inner(a)  y = Neg(b) }
  <domain: "local", opset_import: ["": 18]> Inner (p) => (r) { r = Sin(p) }
  <domain: "local", opset_import: ["": 18, "local": 1]> Outer (p, s, c) => (r) {
    v = If(c) <then_branch = t () => (u) { u = local.Inner(p) }, else_branch = e () => (n) { n = Neg(p) }>
    r = Reshape(v, s) }"""


@pytest.mark.parametrize("keep_functions", [False, True])
def test_a_cut_behind_a_local_function(keep_functions):
    model, x = harness.parse(CALLS, local=1), np.arange(6, dtype=np.float32).reshape(2, 3)
    head = onnxlathe.optimize(model, outputs=["a"], keep_functions=keep_functions)
    tail = onnxlathe.optimize(model, inputs=["a"], keep_functions=keep_functions)
    (a,) = harness.run(head, {"x": x, "c": np.array(True)})
    np.testing.assert_allclose(harness.run(tail, {"a": a})[0], -np.sin(np.sin(x)), atol=1e-6)


def test_a_call_behind_a_cut_follows_the_new_shape():
    model = harness.parse(CALLS.replace("[h,w]", "[2,3]"), local=1)
    tail = onnxlathe.optimize(model, inputs=["a"], input_shapes={"a": [5, 3]}, keep_functions=True)
    onnx.checker.check_model(tail, full_check=True)
    assert shapes(tail.graph.output)["y"][0] != 2
    assert harness.run(tail, {"a": np.ones((5, 3), np.float32)})[0].shape == (5, 3)


@pytest.mark.parametrize("optimized", [False, True])
@pytest.mark.parametrize(
    ("options", "feed", "expected"), [({"outputs": "mid"}, "x", np.sin(2)), ({"inputs": "mid"}, "mid", 4)]
)
def test_a_cut_keeps_constants_without_a_name(optimized, options, feed, expected):
    module = Module.empty(opset=18)
    build = Builder(module)
    mid = build.op("Sin", build.op("Mul", build.input("x", tensor_type(DType.FLOAT, [1])), 2))
    mid.name = "mid"
    build.output(build.op("Add", mid, 3), "y")
    if optimized:
        onnxlathe.optimize(module)
    result = onnxlathe.emit(onnxlathe.optimize(module, **options))
    np.testing.assert_allclose(harness.run(result, {feed: np.float32([1])})[0], [expected], rtol=1e-6)
