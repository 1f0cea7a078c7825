"""Bad input gets one line with the file, the cause and the remedy."""

import gzip
import io
import os
import pickle
import zipfile

import onnx
import pytest
from harness import parse
from onnx import TensorProto
from sample_files import (
    branch,
    function,
    graph,
    model_of_graph,
    nested_ifs,
    node,
    point,
    weighted,
    write_external,
)

import onnxlathe
from onnxlathe.frontend import loader

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def refused(path, cause):
    with pytest.raises(onnxlathe.ModelError, match=cause) as caught:
        onnxlathe.load(path)
    message = str(caught.value)
    assert message.startswith(f"{path}: ")
    assert message.isprintable()
    assert "; " in message, "there is no remedy"


def zipped():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("data.pkl", "")
    return buffer.getvalue()


FILES = {
    "empty": (b"", "empty"),
    "blank": (b" \n", "not a valid model"),
    "truncated": (weighted().SerializeToString()[:9000], "truncated"),
    "cut before the graph": (b"\x08\x0a", "no graph"),
    "cut before the imports": (
        onnx.ModelProto(ir_version=8, graph=weighted().graph).SerializeToString(),
        "opset",
    ),
    "a tensor": (weighted().graph.initializer[0].SerializeToString(), "not an ONNX model"),
    "LFS": (POINTER, "git lfs pull"),
    "HTML": (b"\n<!DOCTYPE html><html>", "HTML page"),
    "zip": (zipped(), "zip archive"),
    "pickle": (pickle.dumps({"a": 1}, 2), "PyTorch"),
    "gzip": (gzip.compress(b"x"), "gzip"),
    "safetensors": (b"\x10\0\0\0\0\0\0\0" + b'{"w":{"a":1}}   ', "not an ONNX model"),
    "other JSON": (b'{"architectures": ["GPT2"]}', "in JSON"),
    "misspelt JSON": (b'{"graph": {"node": [{"attribute": [{"t": {"dim": 1}}]}]}}', r'\(Message.*"dim"'),
    "deep JSON": (b'{"a":' * 100000, "in JSON"),
    "prose": (b"Entry not found", "in ONNX text"),
    "bad textproto": (b"graph { nod {} }", "in textproto"),
    "text without imports": (b"g (float x) => (float y) { y = Neg(x) }", "opset"),
    "Latin-1": ('ir_version: 8 doc_string: "é"'.encode("latin-1"), "can't decode"),
    "deep text": (b"g (" + b"seq(" * 100000, "nest"),
    "32 typed Ifs": (nested_ifs(32).SerializeToString(), "nest"),
    "40 Ifs": (nested_ifs(40).SerializeToString(), "nest"),
}


@pytest.fixture(params=[0, 1 << 20], ids=["scanned", "whole"])
def path(tmp_path, monkeypatch, request):
    monkeypatch.setattr(loader, "_READ_WHOLE", request.param)
    return tmp_path / "m.onnx"


@pytest.mark.parametrize(("data", "cause"), FILES.values(), ids=FILES)
def test_no_model(path, data, cause):
    path.write_bytes(data)
    refused(path, cause)


def test_no_file(tmp_path):
    refused(tmp_path / "missing.onnx", "no such file")
    refused(tmp_path, "folder")
    os.mkfifo(tmp_path / "pipe")
    refused(tmp_path / "pipe", "not a regular file")
    refused(tmp_path / ("long" * 100), "too long")


def test_wrong_arguments():
    for call, argument, hint in [
        (onnxlathe.load, weighted(), "lower"),
        (onnxlathe.load, "\x08\0", "NUL"),
        (onnxlathe.lower, "m.onnx", "load"),
        (onnxlathe.lower, weighted().graph, "ModelProto"),
        (onnxlathe.emit, weighted(), "Module"),
    ]:
        with pytest.raises(onnxlathe.Error, match=hint):
            call(argument)


def storing(**fields):
    return model_of_graph(
        graph([], "", "w", [TensorProto(**{"name": "w", "data_type": 1, "dims": [2]} | fields)])
    )


def calls(name, callee):
    return function(name, [node(callee, ["a"], ["b"], domain="local")])


def reading(name):
    return graph([node("Neg", [name], ["o"])], outputs="o")


CYCLE = [node("Neg", ["b"], ["a"], "first"), node("Neg", ["a"], ["b"], "second"), node("Neg", ["b"], ["y"])]
SHADOW = graph([node("Neg", ["c"], ["x"])], outputs="x")
MODELS = {
    "short payload": (storing(raw_data=bytes(7)), "'w' holds 7 bytes"),
    "long payload": (storing(raw_data=bytes(9000)), "'w' holds 9,000 bytes"),
    "typed payload": (storing(float_data=[1]), "'w' holds 4 bytes"),
    "wrong field": (storing(int64_data=[1, 2]), "'w' holds 0 bytes"),
    "strings": (storing(data_type=8, string_data=[b""]), "'w' holds 1 strings"),
    "a terabyte": (storing(dims=[2**38]), "'w' holds 0 bytes"),
    "negative dimension": (storing(dims=[-1]), "negative dimension"),
    "impossible shape": (storing(dims=[0, 2**40, 2**40]), "no array"),
    "no element type": (storing(data_type=0), "no element type"),
    "undefined": (model_of_graph(graph([node("Neg", ["\x1b[2J\n"], ["y"])])), r"Neg reads '\\x1b"),
    "undefined output": (model_of_graph(graph([], "x")), "output reads 'y'"),
    "a sibling's name": (model_of_graph(graph([branch("y", reading("c"), graph([], "", "o"))], "c")), "'o'"),
    "twice": (model_of_graph(graph([node("Neg", ["x"], ["y"])] * 2, "x")), "'y' is defined twice"),
    "input twice": (model_of_graph(graph([], "y y")), "'y' is defined twice"),
    "result shadows": (model_of_graph(graph([branch("y", SHADOW, SHADOW)], "c x")), "'x' is defined twice"),
    "cycle": (model_of_graph(graph(CYCLE)), "cycle.*first.*second"),
    "cycle through a capture": (
        model_of_graph(graph([branch("y", reading("y"), reading("c"))], "c")),
        "cycle.*If 'y'",
    ),
    "recursion": (
        model_of_graph(graph([], "y"), functions=[calls("f", "g"), calls("g", "f")]),
        "recursive.*f -> g",
    ),
    "function twice": (
        model_of_graph(graph([], "y"), functions=[calls("f", "g")] * 2),
        "'f' is defined twice",
    ),
    "function captures": (model_of_graph(graph([], "y"), functions=[function("f", [], "a", "y")]), "'y'"),
    "attribute twice": (parse("g (float x) => (float y) { y = Elu <a = 1, a = 2> (x) }"), "two attributes"),
}


@pytest.mark.parametrize(("source", "cause"), MODELS.values(), ids=MODELS)
def test_invalid_model(path, source, cause):
    path.write_bytes(source.SerializeToString())
    refused(path, cause)
    with pytest.raises(onnxlathe.ModelError, match=cause):
        onnxlathe.lower(source)


def test_nesting_limit_in_memory(tmp_path):
    with pytest.raises(onnxlathe.ModelError, match="nest more than 32"):
        onnxlathe.lower(nested_ifs(33, typed=False))
    module = onnxlathe.lower(nested_ifs(32))
    for write in (onnxlathe.emit, lambda module: onnxlathe.save(module, tmp_path / "m.onnx")):
        with pytest.raises(onnxlathe.SaveError, match="nest deeper"):
            write(module)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data.unlink(), "missing"),
        (lambda data: os.truncate(data, data.stat().st_size - 1), "too short.*'w2'"),
        (lambda data: data.write_bytes(POINTER), "LFS"),
        (lambda data: (data.unlink(), data.mkdir()), "not a regular file"),
    ],
)
def test_damaged_data_file(tmp_path, damage, cause):
    path = write_external(weighted(), tmp_path / "m.onnx")
    damage(tmp_path / "m.onnx.data")
    refused(path, cause)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "../other"}, "outside"),
        ({"location": "sub/../../other"}, "outside"),
        ({"location": "link"}, "outside"),
        ({"location": "{folder}/data"}, "absolute"),
        ({"location": "C:\\data"}, "absolute"),
        ({}, "no valid location"),
        ({"location": "data", "offset": -4}, "offset '-4'"),
        ({"location": "data", "length": "8 bytes"}, "length"),
        ({"location": "data", "length": 4}, "holds 4 bytes"),
        ({"location": "data", "offset": 2**62}, "too short"),
    ],
)
def test_bad_reference(tmp_path, entries, cause):
    folder = tmp_path / "model"
    (folder / "sub").mkdir(parents=True)
    for file in (folder / "data", tmp_path / "other"):
        file.write_bytes(bytes(8))
    (folder / "link").symlink_to(tmp_path / "other")
    source = storing()
    point(source.graph.initializer[0], **{k: str(v).format(folder=folder) for k, v in entries.items()})
    (folder / "m.onnx").write_bytes(source.SerializeToString())
    refused(folder / "m.onnx", cause)


def test_data_that_changes_after_loading(tmp_path):
    module = onnxlathe.load(write_external(weighted(), tmp_path / "m.onnx"))
    os.truncate(tmp_path / "m.onnx.data", 100)
    with pytest.raises(onnxlathe.Error, match="changed after it was loaded"):
        onnxlathe.save(module, tmp_path / "out.onnx")
    assert {path.name for path in tmp_path.iterdir()} == {"m.onnx", "m.onnx.data"}
