"""Files as users have them give the same module as a clean one."""

import logging
import os
import subprocess
import sys

import onnx
import pytest
from harness import check, op_types, parse
from sample_files import branch, graph, model_of_graph, node, weighted, write_external

import onnxlathe
from onnxlathe.ir import verify

SOURCE = parse("g (float[n] x) => (float[n] y) <float[1] w = {0.5}> {\n t = Mul(x, w)\n y = Sin(t)\n}")


def serialized(form):
    return onnx.serialization.registry.get(form).serialize_proto(SOURCE)


@pytest.mark.parametrize("form", ["protobuf", "json", "textproto", "onnxtxt"])
@pytest.mark.parametrize("name", ["m.onnx", "M.ONNX", "model", "modèle à moi.json", "-x.onnxtxt"])
def test_contents_decide_the_form(tmp_path, name, form):
    (tmp_path / name).write_bytes(serialized(form))
    assert str(onnxlathe.load(tmp_path / name)) == str(onnxlathe.lower(SOURCE))


SPELLINGS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: f"\n\n  {text}\n\n".encode(),
}


@pytest.mark.parametrize("form", ["json", "textproto", "onnxtxt"])
@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_text_as_editors_save_it(tmp_path, spell, form):
    (tmp_path / "m").write_bytes(spell(serialized(form).decode()))
    assert str(onnxlathe.load(tmp_path / "m")) == str(onnxlathe.lower(SOURCE))


@pytest.mark.parametrize("form", ["textproto", "onnxtxt"])
def test_comments_come_first(tmp_path, form):
    (tmp_path / "m").write_bytes(b"# note: {\n" + serialized(form))
    assert str(onnxlathe.load(tmp_path / "m")) == str(onnxlathe.lower(SOURCE))


def test_binary_that_does_not_start_with_its_version(tmp_path):
    (tmp_path / "m").write_bytes(b"\x12\x00" + serialized("protobuf"))
    assert str(onnxlathe.load(tmp_path / "m").graph) == str(onnxlathe.lower(SOURCE).graph)


def test_relative_path_survives_a_change_of_folder(tmp_path, monkeypatch):
    source = weighted(20)
    (tmp_path / "é f").mkdir()
    write_external(source, tmp_path / "é f" / "m.onnx", "wé {}")
    monkeypatch.chdir(tmp_path / "é f")
    module = onnxlathe.load("m.onnx")
    monkeypatch.chdir(tmp_path)
    assert onnxlathe.emit(module) == source


@pytest.mark.parametrize("location", ["sub/data", "sub/../data", "./data"])
def test_locations_inside_the_folder(tmp_path, location):
    (tmp_path / "real" / "sub").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real")
    write_external(weighted(), tmp_path / "real" / "m.onnx", location)
    assert onnxlathe.emit(onnxlathe.load(tmp_path / "link" / "m.onnx")) == weighted()


def test_offset_and_length_may_be_left_out(tmp_path):
    path = write_external(weighted(), tmp_path / "m.onnx", "w{}")
    bare = onnx.load(path, load_external_data=False)
    for tensor in bare.graph.initializer:
        del tensor.external_data[1:]
    path.write_bytes(bare.SerializeToString())
    assert onnxlathe.emit(onnxlathe.load(path)) == weighted()


def test_inspection_needs_no_data_file(tmp_path):
    path = write_external(weighted(), tmp_path / "m.onnx")
    os.unlink(f"{path}.data")
    module = onnxlathe.load(path, external_data=False)
    assert "f32[2048]<8,192 bytes in " in str(module)
    assert onnxlathe.emit(module) == onnx.load(path, load_external_data=False)


def test_unsorted_nodes_are_sorted_through_captures():
    inner = graph([node("Cos", ["i"], ["o"]), node("Sin", ["late"], ["i"])], outputs="o")
    nodes = [node("Abs", ["r"], ["y"]), branch("r", inner, inner), node("Neg", ["x"], ["late"])]
    module = onnxlathe.lower(model_of_graph(graph(nodes, "x c")))
    verify(module)
    result = onnxlathe.emit(module)
    assert op_types(result) == ["Neg", "If", "Sin", "Cos", "Sin", "Cos", "Abs"]
    onnx.checker.check_model(result, full_check=True)


def test_equal_and_empty_node_names():
    source = parse(
        'g (float x) => (float y) { ["n"] a = Sin(x) ["n"] b = Cos(a) [""] c = Sin(b) y = Cos(c) }'
    )
    assert [each.name for each in onnxlathe.optimize(source).graph.node] == ["n", "n_1", "", ""]


@pytest.mark.parametrize("size", [-1, None, "", "?", "None", "-1"])
def test_placeholders_are_sizes_that_may_differ(size):
    first, second = onnxlathe.lower(model_of_graph(graph([], "x y", shape=[size]))).graph.params
    assert not isinstance(first.shape[0], int)
    assert first.shape != second.shape


def test_stale_value_info():
    check("g (float[n] x) => (int64[1] y) <float[7] t> { t = Sin(x)  y = Shape(t) }")


def test_default_domain_spelled_out():
    source = parse("""<ir_version: 8, opset_import: ["ai.onnx": 13]>
        g (float[2] x) => (float[2] y) <float one = {1}> { t = ai.onnx.Mul(x, one)  y = ai.onnx.Sin(t) }""")
    check(source, "Sin")


def test_ops_of_a_later_opset_stay(caplog):
    source = parse("g (float[2] x) => (float[2] y) <float one = {1}> { t = Mul(x, one)  y = Sin(t) }", 99)
    with caplog.at_level(logging.WARNING, "onnxlathe"):
        assert op_types(onnxlathe.optimize(source)) == ["Mul", "Sin"]
    assert "opset 99" in caplog.text


def test_reading_and_writing_do_not_import_onnx(tmp_path):
    onnx.save(weighted(), tmp_path / "m.onnx")
    code = """if True:
        import sys, onnxlathe
        onnxlathe.save(onnxlathe.load("m.onnx"), "out.onnx")
        assert not {"onnx", "networkx", "ml_dtypes"} & set(sys.modules)
        import onnx
        assert onnxlathe.emit(onnxlathe.lower(onnx.load("out.onnx"))) == onnx.load("m.onnx")
    """
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_removing_a_result_of_a_loop_does_not_import_networkx(tmp_path):
    text = """g (float[3,2] x, float[2] z) => (float[3,2] y) {
        last, y = Scan<num_scan_inputs=1, body = b (s, row) => (next, out) {
            next = Neg(s) out = Abs(row) }>(z, x) }"""
    onnx.save(parse(text), tmp_path / "m.onnx")
    code = "import sys, onnxlathe; onnxlathe.optimize('m.onnx'); assert 'networkx' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
