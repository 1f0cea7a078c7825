"""Making and editing modules from Python."""

import numpy as np
import onnx
import pytest
from harness import op_types, parse, run

import onnxlathe
from onnxlathe.ir import Builder, DType, Module, SequenceType, tensor_type, verify

VECTOR = tensor_type(DType.FLOAT, ["n"])
X = np.array([1, -2], np.float32)


def emitted(module):
    verify(module)
    model = onnxlathe.emit(module)
    onnx.checker.check_model(model, full_check=True)
    return model


@pytest.mark.parametrize("opset", [7, 10, 11, 13, 18, 23])
def test_one_program_for_every_opset(opset):
    module = Module.empty(opset=opset)
    build = Builder(module)
    clipped = build.op("Clip", build.input("x", VECTOR), max=0.5)
    column = build.op("Unsqueeze", build.op("Mul", clipped, build.constant(2, DType.FLOAT)), axes=[1])
    build.output(build.op("ReduceSum", column, axes=[0], keepdims=0), "y", tensor_type(DType.FLOAT, [1]))
    assert run(emitted(module), {"x": X})[0].tolist() == [-3]


def test_a_loop_with_a_capture():
    module = Module.empty(opset=18)
    build = Builder(module)
    x, body = build.input("x", VECTOR), build.subgraph("body")
    body.input("i", tensor_type(DType.INT64, []))
    body.output(body.input("go", tensor_type(DType.BOOL, [])))
    body.output(body.op("Add", body.input("x", VECTOR), x), type=VECTOR)
    build.output(build.op("Loop", build.constant(3), None, x, body=body.region), "y", VECTOR)
    assert run(emitted(module), {"x": X})[0].tolist() == [4, -8]


def test_editing_a_loaded_module():
    module = onnxlathe.lower(parse("g (float[2] x) => (float[2] y) { t = Neg(x)  y = Relu(t) }"))
    relu = module.value("y").producer
    relu.result.replace_uses(Builder(relu).op("LeakyRelu", relu.operands[0], alpha=0.5))
    relu.erase()
    Builder(module).output(module.value("t"), type=tensor_type(DType.FLOAT, [2]))
    model = emitted(module)
    assert op_types(model) == ["Neg", "LeakyRelu"]
    assert [output.name for output in model.graph.output] == ["y", "t"]
    assert [each.tolist() for each in run(model, {"x": X})] == [[-0.5, 2], [-1, 2]]


def test_changing_the_type_of_an_input():
    module = onnxlathe.lower(parse("g (float[2] x) => (float y) { y = ReduceSum <keepdims = 0> (x) }"))
    module.value("x").type = VECTOR
    assert run(emitted(module), {"x": np.ones(5, np.float32)})[0] == 5


def test_attributes_and_domains():
    module = Module.empty(opset=18)
    build = Builder(module)
    values = {"i": -1, "f": 0.5, "s": "é", "ints": [1, 2], "floats": [1, 0.5], "strings": ["a"]}
    results = build.multi("my::Op", 2, t=X, tp=SequenceType(VECTOR), **values)
    build.output(results[1], "y", VECTOR)
    model = emitted(module)
    got = {each.name: onnx.helper.get_attribute_value(each) for each in model.graph.node[0].attribute}
    assert onnx.numpy_helper.to_array(got.pop("t")).tolist() == X.tolist()
    assert got.pop("tp").sequence_type.elem_type == model.graph.output[0].type
    assert got == values | {"s": "é".encode(), "strings": [b"a"]}
    assert onnxlathe.lower(model).opsets == {"": 18, "my": 1}


def test_what_cannot_be_an_attribute():
    with pytest.raises(onnxlathe.OptionError, match="cannot be an attribute"):
        Builder(Module.empty(opset=18)).op("my::Any", a=[1, "b"])


def test_many_ops_at_one_place_stay_in_order():
    module = onnxlathe.lower(parse("g (float x) => (float y) { t = Neg(x)  y = Neg(t) }"))
    last = module.graph.ops[1]
    for _ in range(500):
        last.set_operand(0, Builder(last).op("Abs", last.operands[0]))
    assert len(emitted(module).graph.node) == 502
