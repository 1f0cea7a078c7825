"""`inspect`, `print` and `diff`."""

import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

import pytest


def test_inspect(cli):
    facts = json.loads(cli("inspect model.onnx --json").out)
    assert facts["inputs"] == [{"name": "image", "type": "f32[batch, 2, 4, 4]", "has_default": False}]
    assert (facts["ops"], facts["operators"]["Mul"], facts["dead_ops"]) == (26, 3, 0)
    assert [(r["name"], r["captures"]) for r in facts["regions"]] == [
        ("then_branch", ["flat"]),
        ("else_branch", ["flat", "two"]),
    ]
    text = cli("inspect model.onnx").out
    assert "If 'features' else_branch: 1 op, captures flat, two" in text
    assert "Peak live memory: at least" in text


def test_input_shapes_give_the_peak_memory(cli, write):
    write("g (float[n] x) => (float[n] y) { a = Exp(x)  y = Add(a, x) }")
    assert "Peak live memory: 3.0 KiB" in cli("inspect in.onnx --input-shapes 256").out


def test_print_infers_types_and_shows_live_ranges(cli, write):
    write("g (float[a, b] x) => (float[?, ?] y) { d = Neg(x)  e = Exp(x)  y = Flatten <axis = 0> (e) }")
    assert cli("print in.onnx --live-ranges").out.splitlines()[2:5] == [
        "  %d = Neg(%x) : f32[a, b]  # dead",
        "  %e = Exp(%x) : f32[a, b]  # live 1..2",
        "  %y = Flatten(%e, axis=0) : f32[1, a*b]  # live 2..3",
    ]


def test_the_data_file_need_not_be_there(cli, weighty):
    cli("weighty.onnx out.onnx --save-as-external-data")
    os.remove("out.onnx.data")
    assert "Weights: 128.0 KiB" in cli("inspect out.onnx --input-shapes x:1,128").out
    assert "f32[128, 128]<65,536 bytes in " in cli("print out.onnx").out
    assert "All ops" in cli("diff weighty.onnx out.onnx").out
    assert "is missing" in cli("diff weighty.onnx out.onnx --check", 1).err


def test_dot_has_clusters_and_capture_edges(cli):
    drawing = cli("inspect --dot model.onnx").out
    assert (drawing.count("subgraph cluster_"), drawing.count("style=dashed")) == (2, 2)


@pytest.mark.skipif(shutil.which("dot") is None, reason="needs Graphviz")
def test_graphviz_shows_names_as_text(cli, hostile):
    drawing = cli("inspect hostile.onnx --dot").out
    svg = subprocess.run(["dot", "-Tsvg"], input=drawing, capture_output=True, text=True, check=True).stdout
    texts = [element.text for element in ElementTree.fromstring(svg).findall(".//{*}text")]
    assert hostile.replace("\x1b", "\\x1b").replace("\n", "\\n") in texts


def test_diff_of_equivalent_models(cli):
    cli("model.onnx out.onnx")
    out = cli("diff model.onnx out.onnx").out
    assert "The interfaces are the same." in out
    assert "Check" not in out
    data = json.loads(cli("diff model.onnx out.onnx --check --json").out)
    assert (data["a"]["ops"], data["b"]["ops"], data["check"]["status"]) == (26, 6, "passed")
    assert data["a"]["latency_seconds"] > 0


def test_diff_of_different_models(cli, write):
    write("g (float[n] x) => (float[n] y) { y = Relu(x) }", "a.onnx")
    write("g (float[m] x) => (float[m] y, float[m] z) { y = Abs(x)  z = Neg(x) }", "b.onnx", opset=19)
    data = json.loads(cli("diff a.onnx b.onnx --json").out)
    assert [tuple(each.values()) for each in data["interface_differences"]] == [
        ("opset ai.onnx", "18", "19"),
        ("input x", "f32[n]", "f32[m]"),
        ("output y", "f32[n]", "f32[m]"),
        ("output z", None, "f32[m]"),
    ]
    out = cli("diff a.onnx b.onnx --check", 1).out
    assert "Check: failed (output 'y' differs" in out
    assert "Latency" in out
