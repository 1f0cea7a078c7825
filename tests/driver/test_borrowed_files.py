"""The data files of inlined models are protected and closed like the model's own."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import parse

import onnxlathe
from onnxlathe.debug import Dumps
from onnxlathe.debug.runtime.runner import close

HOST = "g (float[512] x) => (float[512] y) { y = Relu(x) }"
PLUGIN = """import onnxlathe
@onnxlathe.rule("Relu")
def graft(op, build):
    return build.inline(onnxlathe.load("guest.onnx"), {"x": op.operands[0]})"""


def save_guest(location):
    guest = parse("g (float[512] x) => (float[512] y) { y = Mul(x, w) }")
    guest.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(512, dtype=np.float32), "w"))
    onnx.save(guest, "guest.onnx", save_as_external_data=True, location=location)
    return Path(location).read_bytes()


def joined(location):
    save_guest(location)
    module = onnxlathe.lower(parse(HOST))
    build = onnxlathe.ir.Builder(module)
    build.inline(onnxlathe.load("guest.onnx"), {"x": module.graph.params[0]})
    return module


def test_dumps_do_not_remove_them(folder):
    with pytest.raises(onnxlathe.OptionError, match="one of the dumps"):
        onnxlathe.optimize(joined("dump-weights.data"), observers=[Dumps(folder)])
    assert Path("dump-weights.data").exists()


def test_they_are_closed(folder):
    module = joined("w.data")
    assert module.borrowed[0]._held
    close(module)
    assert not module.borrowed[0]._held


@pytest.mark.parametrize("line", ["in.onnx --report w.data", "bisect in.onnx -o w.data"])
def test_the_command_line_does_not_overwrite_them(cli, write, line):
    write(HOST)
    data = save_guest("w.data")
    Path("p.py").write_text(PLUGIN)
    assert "w.data" in cli(f"{line} --plugin p.py --size-threshold 1MB", 1).err
    assert Path("w.data").read_bytes() == data
