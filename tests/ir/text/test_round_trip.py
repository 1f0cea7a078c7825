"""What `print(module)` shows and what a .lir file holds can be read again."""

import pickle
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import assert_equivalent, nodes, parse
from node_cases import node_cases
from onnx import TensorProto, helper, numpy_helper

import onnxlathe
from onnxlathe import emit, ir, load, lower, save

STORED = Path(__file__).with_name("version1")
EXAMPLE = Path(__file__).parents[3] / "examples" / "model.onnxtxt"
NAMES = [
    "a b",
    'q"\\',
    "x:0",
    "x:",
    "-",
    "%#1",
    "x#2",
    "_",
    "return",
    "opset",
    "\n\x1b[31m",
    "é",
    "1e5",
    "!1",
]


def canonical(model):
    """The model with each tensor as raw bytes, and without the orders and empty fields that mean nothing."""

    def visit(message):
        if isinstance(message, TensorProto) and message.data_type != TensorProto.STRING:
            plain = numpy_helper.from_array(numpy_helper.to_array(message), message.name)
            plain.doc_string = message.doc_string
            plain.metadata_props.extend(message.metadata_props)
            message.CopyFrom(plain)
        if isinstance(message, onnx.NodeProto):
            message.attribute.sort(key=lambda attribute: attribute.name)
        if isinstance(message, onnx.GraphProto):
            message.initializer.sort(key=lambda tensor: tensor.name)
        if isinstance(message, onnx.GraphProto | onnx.FunctionProto):
            del message.value_info[:]
        for field, value in message.ListFields():
            if value == "":
                message.ClearField(field.name)
            elif field.message_type:
                for inner in [value] if hasattr(value, "ListFields") else value:
                    visit(inner)

    visit(copy := onnx.ModelProto.FromString(model.SerializeToString()))
    return copy


def assert_survives(model):
    text = str(lower(model))
    again = ir.parse(text)
    assert str(again) == text
    assert canonical(emit(again)) == canonical(emit(lower(model)))


def test_all_node_tests_of_onnx_survive(tmp_path):
    cases = node_cases()
    assert len(cases) > 2000
    for case in cases:
        module = lower(case.model)
        if " bytes>" in str(module):
            save(module, tmp_path / "case.lir")
            assert canonical(emit(load(tmp_path / "case.lir"))) == canonical(case.model), case.name
        else:
            assert_survives(case.model)


def everything():
    """A model with each kind of attribute, tensor, type and metadata."""
    tensor = numpy_helper.from_array(np.float32([1.5, -0.0, np.inf]), "inner")
    values, indices = numpy_helper.from_array(np.float32([2]), "s"), numpy_helper.from_array(np.int64([3]))
    sparse = helper.make_sparse_tensor(values, indices, [2, 2])
    negated = helper.make_tensor_value_info("negated", TensorProto.FLOAT, None)
    graph = helper.make_graph([helper.make_node("Neg", ["x"], ["negated"])], "held", [], [negated])
    type_ = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(1, ["n", None]))
    single = {"f": 0.1, "i": -(2**63), "s": b"\xff\n", "t": tensor, "g": graph, "sp": sparse, "tp": type_}
    lists = {f"{name}s": [value] * (1 if name == "g" else 20) for name, value in single.items()}
    node = helper.make_node(
        "Op", ["x", "", "w", "words"], ["y", ""], "a node", "its doc", "my.domain", **single, **lists
    )
    node.attribute.append(helper.make_attribute("none", [], attr_type=onnx.AttributeProto.FLOATS))
    node.attribute.append(helper.make_attribute("said", tensor, "a doc"))
    node.metadata_props.add(key="stack", value="line 1\nline 2")
    inner = helper.make_node("LeakyRelu", ["a"], ["b"])
    inner.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    inner.attribute[0].ref_attr_name = "slope"
    defaults = [
        helper.make_attribute("slope", 0.5),
        helper.make_attribute("body", helper.make_graph([], "d", [], [])),
    ]
    opsets = [helper.make_opsetid("", 18)]
    function = helper.make_function(
        "my.domain", "F", ["a"], ["b"], [inner], opsets, ["k"], defaults, "doc", "v2"
    )
    call = helper.make_node("F", ["y"], ["z"], domain="my.domain", overload="v2")
    x = helper.make_tensor_value_info(
        "x", TensorProto.FLOAT, ["a + b", "None", -1], "doc", ["DATA_BATCH", "", ""]
    )
    z = helper.make_value_info("z", helper.make_optional_type_proto(helper.make_sequence_type_proto(x.type)))
    stored = [
        numpy_helper.from_array(np.frombuffer(bytes.fromhex("0100c07f"), np.float32), "w"),
        numpy_helper.from_array(np.array(["a", "é" * 200] * 40, object), "words"),
        numpy_helper.from_array(np.complex64([1 + 2j]), "unused"),
        helper.make_tensor("narrow", TensorProto.INT4, [3], [-8, 0, 7]),
        helper.make_tensor("half", TensorProto.BFLOAT16, [2], [0.1, 3e38]),
        numpy_helper.from_array(np.float32([7.038531e-26, 1e-45]), "hard"),
    ]
    main = helper.make_graph(
        [node, call], "main graph", [x], [z], stored, "graph doc", sparse_initializer=[sparse]
    )
    opsets.append(helper.make_opsetid("my.domain", 2))
    model = helper.make_model(main, opset_imports=opsets, functions=[function], ir_version=10)
    model.model_version, model.doc_string = -3, "model doc"
    model.metadata_props.add(key="k", value="v")
    model.MergeFromString(bytes.fromhex("c03e07"))  # a field of a later ONNX
    return model


def test_every_kind_of_attribute_tensor_and_metadata_survives():
    assert_survives(everything())


@pytest.mark.parametrize("name", NAMES)
def test_any_name_survives(name):
    inner = helper.make_graph([], name, [], [helper.make_tensor_value_info(name, 1, [name])])
    node = helper.make_node(name, [name], [f"{name}{name}"], name, domain=name, **{name: inner})
    infos = [[helper.make_tensor_value_info(key, 1, [name])] for key in (name, f"{name}{name}")]
    opsets = [helper.make_opsetid(name, 1)]
    assert_survives(helper.make_model(helper.make_graph([node], name, *infos), opset_imports=opsets))


@pytest.mark.parametrize("stage", [onnxlathe.infer, onnxlathe.optimize])
def test_inferred_facts_are_read_too(stage):
    module = stage(load(EXAMPLE))
    again = ir.parse(str(module))
    assert str(again) == str(module)
    assert [node.op_type for node in nodes(emit(again).graph)] == [
        n.op_type for n in nodes(emit(module).graph)
    ]
    assert_equivalent(emit(module), emit(again))


def heavy():
    model = parse("g (float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }")
    weight = np.random.default_rng(0).random((64, 64), np.float32)
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    return model


def test_large_weights_lie_in_a_data_file(tmp_path):
    save(lower(heavy()), tmp_path / "m.lir")
    assert (tmp_path / "m.lir").stat().st_size < 400 and (
        tmp_path / "m.lir.data"
    ).stat().st_size == 64 * 64 * 4
    save(load(tmp_path / "m.lir"), tmp_path / "m.lir")
    save(load(tmp_path / "m.lir"), tmp_path / "m.onnx")
    assert canonical(onnx.load(tmp_path / "m.onnx")) == canonical(heavy())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.lir", "m.lir.data", "m.onnx"]


def test_without_external_data_the_text_holds_the_weights(tmp_path):
    save(lower(heavy()), tmp_path / "m.lir", external_data=False)
    assert canonical(emit(ir.parse((tmp_path / "m.lir").read_text()))) == canonical(heavy())


def test_a_weight_that_print_left_out_is_not_written_as_nothing():
    module = ir.parse(str(lower(heavy())))
    assert module.value("w").shape == (64, 64)
    with pytest.raises(onnxlathe.SaveError, match="left out"):
        emit(module)


def test_a_missing_data_file_still_lets_the_text_be_inspected(tmp_path):
    save(lower(heavy()), tmp_path / "m.lir")
    (tmp_path / "m.lir.data").unlink()
    with pytest.raises(onnxlathe.ModelError, match=r"line 3, column \d+: data file 'm.lir.data' is missing"):
        load(tmp_path / "m.lir")
    module = load(tmp_path / "m.lir", external_data=False)
    with pytest.raises(onnxlathe.SaveError, match="not read"):
        save(module, tmp_path / "m.onnx")


@pytest.mark.parametrize("location", ["../secret", "/etc/passwd"])
def test_a_data_file_must_be_beside_the_text(tmp_path, location):
    (tmp_path / "secret").write_bytes(bytes(8))
    (home := tmp_path / "home").mkdir()
    (home / "m.lir").write_text(
        f'lir 1, IR 8, opset 18 graph g() {{ return u8[8]<8 bytes in "{location}" at 0> as y }}'
    )
    with pytest.raises(onnxlathe.ModelError, match="outside"):
        load(home / "m.lir")


def test_the_files_of_version_1_load():
    """These files are never written again. Each release must read them as the first did."""
    assert canonical(emit(load(STORED / "everything.lir"))) == canonical(emit(lower(everything())))
    assert canonical(emit(load(STORED / "heavy.lir"))) == canonical(heavy())
    assert_equivalent(emit(load(STORED / "inferred.lir")), emit(load(STORED / "optimized.lir")))
    x = np.float32([[-2, 3]])
    assert onnxlathe.run(STORED / "by-hand.lir", {"x": x})["y"].tolist() == [[-8, 6]]


def test_a_module_pickles_with_its_facts():
    for module in (lower(everything()), onnxlathe.infer(load(EXAMPLE)), onnxlathe.optimize(EXAMPLE)):
        again = pickle.loads(pickle.dumps(module))
        assert (str(again), emit(again)) == (str(module), emit(module))
        assert emit(onnxlathe.optimize(again)) == emit(onnxlathe.optimize(module))


def test_a_long_chain_pickles():
    body = " ".join(f"v{at + 1} = Sin(v{at})" for at in range(3000))
    module = lower(parse(f"g (float[n] v0) => (float[n] v3000) {{ {body} }}"))
    assert emit(pickle.loads(pickle.dumps(module))) == emit(module)


def test_a_pickle_refers_to_weights_on_disk_while_their_file_is_there(tmp_path):
    save(lower(heavy()), tmp_path / "m.onnx", external_data=True)
    module = load(tmp_path / "m.onnx")
    data = pickle.dumps(module)
    assert len(data) < 8000
    assert canonical(emit(pickle.loads(data))) == canonical(heavy())
    save(module, tmp_path / "m.onnx")
    assert canonical(emit(pickle.loads(pickle.dumps(module)))) == canonical(heavy())


def test_a_derived_weight_pickles():
    model = heavy()
    model.graph.node[0].input[1] = "t"
    model.graph.node.insert(0, helper.make_node("Neg", ["w"], ["t"]))
    module = onnxlathe.optimize(lower(model))
    assert emit(pickle.loads(pickle.dumps(module))) == emit(module)
