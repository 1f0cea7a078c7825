"""Without passes, a model comes back as it went in: in memory, through files and through the scanner."""

import struct

import numpy as np
import onnx
import pytest
from harness import parse
from node_cases import node_cases
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from sample_files import (
    branch,
    function,
    graph,
    info,
    messages,
    model_of_graph,
    nested_ifs,
    node,
    weight,
    weights_everywhere,
)

import onnxlathe
from onnxlathe.frontend import loader
from onnxlathe.ir import DType, Tensor, verify


@pytest.fixture
def round_trip(tmp_path, monkeypatch):
    monkeypatch.setattr(loader, "_READ_WHOLE", 0)

    def check(source):
        encoded = source.SerializeToString()
        module = onnxlathe.lower(source)
        verify(module)
        assert source.SerializeToString() == encoded, "lowering changed its argument"
        assert onnxlathe.emit(module).SerializeToString() == encoded
        assert str(module)
        (tmp_path / "in.onnx").write_bytes(encoded)
        onnxlathe.save(onnxlathe.load(tmp_path / "in.onnx"), tmp_path / "out.onnx")
        assert (
            onnx.load_model_from_string((tmp_path / "out.onnx").read_bytes()).SerializeToString() == encoded
        )
        return module

    return check


def holding(*tensors):
    return model_of_graph(graph([node("Neg", ["x"], ["y"])], "x", "y", tensors))


def numbers(dtype, count):
    if dtype == DType.BOOL:
        return np.arange(count) % 3 == 0
    if dtype.bits < 8:
        return (np.arange(count) * 7 % 2**dtype.bits).astype(np.uint8).view(dtype.numpy)
    return (np.arange(count) % 100 - 40).astype(np.int8).astype(dtype.numpy) + np.ones(1, dtype.numpy)


@pytest.mark.parametrize("count", [0, 7, 20001])
@pytest.mark.parametrize("raw", [True, False], ids=["raw", "typed"])
@pytest.mark.parametrize("dtype", [each for each in DType if each.bits], ids=lambda each: each.short)
def test_every_element_type(round_trip, dtype, raw, count):
    array = numbers(dtype, count).astype(dtype.numpy)
    stored = numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", dtype, [count], array)
    tensor = round_trip(holding(stored)).value("w").tensor
    want = numpy_helper.to_array(stored)
    assert (tensor.array().dtype, tensor.array().tobytes()) == (want.dtype, want.tobytes())
    assert Tensor.of(want).storage == numpy_helper.from_array(want).raw_data


def test_strings_stay_bytes(round_trip):
    items = [b"", b"a\0", b"\xff\xfe", "é".encode()]
    stored = TensorProto(name="w", data_type=TensorProto.STRING, dims=[2, 2], string_data=items)
    assert round_trip(holding(stored)).value("w").tensor.array().ravel().tolist() == items


def test_signalling_nans(round_trip):
    nan = struct.pack("<I", 0x7FA00001)
    source = holding(TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[1]))
    source.graph.initializer[0].MergeFromString(b"\x22\x04" + nan)
    source.graph.node[0].attribute.add(name="alpha", type=AttributeProto.FLOAT).MergeFromString(b"\x15" + nan)
    assert round_trip(source).value("w").tensor.array().tobytes() == nan


def test_tensors_that_cannot_be_read_are_carried(round_trip):
    segment = TensorProto(name="s", data_type=1, dims=[4], float_data=[1, 2], segment={"begin": 0, "end": 2})
    future = TensorProto(name="f", data_type=99, dims=[3], raw_data=bytes(5000))
    module = round_trip(holding(segment, future))
    assert module.value("s").tensor is module.value("f").tensor is None


def sparse(name):
    indices = numpy_helper.from_array(np.arange(2048) * 2, "indices")
    return helper.make_sparse_tensor(weight(name, 0), indices, [4096])


def types():
    tensor = helper.make_tensor_type_proto(1, ["n", None, 0, -1, "?"], shape_denotation=list("abcde"))
    return [
        tensor,
        helper.make_tensor_type_proto(1, None),
        helper.make_tensor_type_proto(1, []),
        helper.make_sparse_tensor_type_proto(1, [3]),
        helper.make_optional_type_proto(helper.make_sequence_type_proto(tensor)),
        helper.make_map_type_proto(TensorProto.STRING, tensor),
        onnx.TypeProto(opaque_type={"domain": "d", "name": "n"}, denotation="IMAGE"),
        onnx.TypeProto(),
    ]


def everything():
    """Each message and field that the format has."""
    body = graph([node("Neg", ["x"], ["inner"])], outputs="inner")
    values = {"f": 0.1, "i": -1, "s": b"\xff", "t": weight("t", 0), "g": body, "tp": types()[0]}
    values |= {"floats": [1.5], "ints": [2**62, -3], "strings": [b"", b"a"], "graphs": [body, body]}
    values |= {"tensors": [weight("", 1), weight("u", 2)], "type_protos": types()}
    values |= {"sparse_tensor": sparse("s"), "sparse_tensors": [sparse("s")]}
    custom = node("Any", ["x", "", "w", "p", ""], ["", "h", ""], "n", "doc", "other", **values)
    custom.attribute.add(name="no_ints", type=AttributeProto.INTS, doc_string="doc")
    custom.attribute.add(name="no_value", type=AttributeProto.INT)
    custom.attribute.add(name="no_tensor", type=AttributeProto.TENSOR)
    shard = custom.device_configurations.add(configuration_id="two", pipeline_stage=1).sharding_spec
    shard.add(tensor_name="x", device=[0, 1], index_to_device_group_map=[{"key": 0, "value": [1]}])
    shard[0].sharded_dim.add(axis=0, simple_sharding=[{"dim_param": "n", "num_shards": 2}])
    call = node("f", ["h"], ["y"], domain="local", overload="fast", alpha=2.0)
    main = graph([custom, call], "x w", "y x y", [weight("w", 3)], sparse_initializer=[sparse("p")])
    main.input.extend(helper.make_value_info(f"in{i}", each, "doc") for i, each in enumerate(types()))
    main.value_info.extend([info("h"), info("gone"), info("h", (3,)), onnx.ValueInfoProto(name="x")])
    main.quantization_annotation.add(tensor_name="h").quant_parameter_tensor_names.add(key="S", value="w")

    leaky = node("LeakyRelu", ["a"], ["b"])
    leaky.attribute.add(name="alpha", ref_attr_name="alpha", type=AttributeProto.FLOAT)
    chosen = node("If", ["a"], ["unused"])
    chosen.attribute.add(name="then_branch", ref_attr_name="body", type=AttributeProto.GRAPH)
    constant = graph([node("Constant", [], ["k"], value=weight("", 4))], outputs="k")
    defaults = [helper.make_attribute("table", weight("", 5)), helper.make_attribute("body", constant)]
    fields = {"attributes": ["alpha"], "attribute_protos": defaults, "value_info": [info("b")]}
    functions = [function("f", [leaky, chosen], overload="fast", **fields), function("f", [], "a", "a")]

    made = model_of_graph(main, functions=functions, producer_name="p", producer_version="1", domain="d")
    made.model_version = 3
    made.opset_import.add(domain="other", version=7)
    made.configuration.add(name="two", num_devices=2, device=["a", "b"])
    training = made.training_info.add(initialization=constant, algorithm=body)
    training.initialization_binding.add(key="w", value="k")
    training.update_binding.add(key="w", value="inner")
    for message in list(messages(made)):
        if hasattr(message, "metadata_props"):
            message.doc_string = "doc"
            message.metadata_props.add(key="z", value="1")
            message.metadata_props.add(key="a")
    return made


def test_everything(round_trip):
    assert {"w", "h", "x"} <= round_trip(everything()).pinned


def test_unknown_fields_in_every_message(round_trip):
    source = everything()
    for message in list(messages(source)):
        message.MergeFromString(b"\xc0\x3e\x07\xca\x3e\x02hi")
    round_trip(source)


@pytest.mark.parametrize("present", [True, False])
def test_empty_fields_differ_from_unset_ones(round_trip, present):
    source = everything()
    for message in list(messages(source)):
        for field in message.DESCRIPTOR.fields:
            if field.is_repeated or field.containing_oneof or field.type == field.TYPE_MESSAGE:
                continue
            if not getattr(message, field.name) and field.name != "raw_data":
                setattr(message, field.name, field.default_value) if present else message.ClearField(
                    field.name
                )
    round_trip(source)


def test_text_that_is_not_utf8(round_trip):
    source = model_of_graph(
        graph([node("~op", ["~x"], ["~y"], "~n", "~d", "~m", **{"~a": 1})], "~x", "~y", shape=["~s"])
    )
    source.graph.name = "~g"
    source.functions.append(function("~f", [node("Neg", ["~a"], ["~b"])], "~a", "~b", attributes=["~c"]))
    round_trip(onnx.ModelProto.FromString(source.SerializeToString().replace(b"~", b"\xff")))


TEXTS = {
    "siblings reuse names": """g (bool c, float[2] x) => (float[2] y) {
        y = If <then_branch = a () => (float[2] y) { t = Neg(x)  y = Abs(t) },
                else_branch = b () => (float[2] y) { t = Sin(x)  y = Cos(t) }> (c)
        t = Neg(y) }""",
    "input and initializer shadow": """g (int64 n, bool c, float[2] x, float[2] w) => (float[2] y) {
        y = Loop <body = b (int64 n, bool c, float[2] x) => (bool c, float[2] z) <float[2] w = {1, 2}> {
            z = Add(x, w) }> (n, c, x) }""",
    "returns input, initializer and twice": """g (float x) => (float x, float[1] w, float y, float y)
        <float[1] w = {1}> { y = Neg(x) }""",
    "default of an input": "g (float[1] x, float[1] w) => (float[1] y) <float[1] w = {1}> { y = Add(x, w) }",
    "IR 3": """<ir_version: 3, opset_import: ["": 8]> g (float[1] v, float[1] x, float[1] w) => (float[1] y)
        <float[1] w = {1}, float[1] v = {2}> { y = Sum(x, w, v) }""",
    "ai.onnx": """<ir_version: 8, opset_import: ["ai.onnx": 13]>
        g (float x) => (float y) { y = ai.onnx.Neg(x) }""",
    "two imports of a domain": """<ir_version: 8, opset_import: ["": 11, "ai.onnx": 12, "": 13]>
        g (float x) => (float y) { y = Neg(x) }""",
    "a later opset": """<ir_version: 20, opset_import: ["": 99]> g (float x) => (float y) { y = Neg(x) }""",
    "equal node names": 'g (float x) => (float y) { ["n"] t = Neg(x)  ["n"] y = Neg(t) }',
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_scopes_and_versions(round_trip, text):
    round_trip(parse(text))


def test_innermost_name_wins():
    module = onnxlathe.lower(parse(TEXTS["input and initializer shadow"]))
    body = module.graph.ops[0].regions[0]
    assert all(operand.region is body for operand in body.ops[0].operands)


def test_a_default_is_constant_only_before_ir_4():
    assert not onnxlathe.lower(parse(TEXTS["default of an input"])).value("w").is_constant
    old = onnxlathe.lower(parse(TEXTS["IR 3"]))
    assert old.value("w").is_constant
    assert [param.name for param in old.graph.params] == ["x"]


def test_attribute_without_a_type(round_trip):
    source = helper.make_model(graph([node("Elu", ["x"], ["y"], alpha=0.5)], "x"), ir_version=1)
    source.ClearField("opset_import")
    source.graph.node[0].attribute[0].ClearField("type")
    assert round_trip(source).graph.ops[0].attr("alpha") == 0.5


def test_subgraph_returns_its_initializer(round_trip):
    body = graph([], "", "k", [weight("k", 0, 2)])
    round_trip(model_of_graph(graph([branch("y", body, body)], "c")))


def test_weights_everywhere(round_trip):
    round_trip(weights_everywhere())


@pytest.mark.parametrize(("depth", "typed"), [(31, True), (32, False)])
def test_deepest_nesting(round_trip, depth, typed):
    round_trip(nested_ifs(depth, typed))


def test_inference_changes_no_declaration():
    source = parse("""g (int64 n, float[2] x) => (float[?] y) <float[7] t> {
        t = Neg(x)
        y = Loop <body = b (int64 i, bool c, float[?] s) => (bool c, float[] z) {
            z = Add(s, x) }> (n, , t) }""")
    assert onnxlathe.emit(onnxlathe.infer(onnxlathe.lower(source))) == source


def test_onnx_node_tests():
    cases = node_cases()
    assert len(cases) > 2000
    for case in cases:
        module = onnxlathe.lower(case.model)
        verify(module)
        assert onnxlathe.emit(module).SerializeToString() == case.model.SerializeToString(), case.name
