import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from harness import parse

from onnxlathe.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with the examples and `model.onnx` made from the example model."""
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    onnx.save(parse((EXAMPLES / "model.onnxtxt").read_text()), tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(folder, capsys):
    """Runs a command line in this process, and requires its exit status."""

    def run(line, status=0):
        got = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert got == status, out + err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def write(folder):
    """Saves a model from ONNX's text syntax."""

    def save(text, name="in.onnx", **header):
        onnx.save(parse(text, **header), name)
        return name

    return save


@pytest.fixture
def weighty(folder):
    """`weighty.onnx`, with two weights of 64 KiB of which one is transposed."""
    model = parse("""g (float[n, 128] x) => (float[n, 128] y) {
        t = Transpose(a)  h = MatMul(x, t)  r = Relu(h)  i = Identity(r)  y = MatMul(i, b) }""")
    weights = np.random.default_rng(0).standard_normal((2, 128, 128), np.float32)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights, "ab"))
    onnx.save(model, "weighty.onnx")
    return model


@pytest.fixture
def hostile(folder):
    """`hostile.onnx`, whose names would act in a page, a drawing, a terminal or a path. Returns one."""
    name = '../<img src=x id="planted">&lt;\\N"\x1b[31m\n'
    model = parse("g (float[2] x) => (float[2] y) { i = Identity(x)  y = d.Op(i) }", d=1)
    first, second = model.graph.node
    model.graph.name = first.name = first.output[0] = second.input[0] = second.op_type = name
    model.graph.input[0].name = first.input[0] = name + "x"
    onnx.save(model, "hostile.onnx")
    return name
