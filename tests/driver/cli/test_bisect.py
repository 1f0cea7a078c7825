"""`onnxlathe bisect --command`."""

import json
import shlex
import sys
import tempfile
from pathlib import Path

import onnx
import pytest
from harness import op_types

from onnxlathe import OptionError
from onnxlathe.debug import bisect

MODEL = "g (float[4] x) => (float[4] y) { i = Identity(x) n = Neg(i) s = Softmax(n) y = Log(s) }"
JUDGE = """import sys
word, path = sys.argv[1:]
print("loading")
if word.encode() in open(path, "rb").read():
    sys.exit(f"no kernel for {word}")"""


@pytest.fixture
def rejecting(write):
    write(MODEL)
    Path("judge.py").write_text(JUDGE)
    return lambda word: f"{shlex.quote(sys.executable)} -S judge.py {word} {{}}"


def test_the_command_is_the_only_judge(cli, rejecting, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    line = f"bisect in.onnx --command {shlex.quote(rejecting('LogSoftmax'))}"
    culprit = json.loads(cli(f"{line} --json", 1).out)["culprit"]
    assert (culprit["rule"], culprit["reproduces"]) == ("log_of_softmax", True)
    assert culprit["failure"] == "the command exits with status 1 (no kernel for LogSoftmax)"
    assert op_types(onnx.load("in.repro.onnx")) == ["Softmax", "Log"]
    again = cli(line, 1).out.split("Reproduce it with: onnxlathe")[1]
    assert "--skip log_of_softmax" in cli(again, 1).out


def test_the_path_is_one_word(rejecting, folder, monkeypatch):
    (odd := folder / "it's $HOME; {} here").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(odd))
    assert bisect("in.onnx", command=rejecting("LogSoftmax")).rule == "log_of_softmax"
    assert not list(odd.iterdir())


def test_the_source_must_pass_and_the_result_fail(cli, rejecting):
    assert bisect("in.onnx", command=rejecting("Conv")) is None
    with pytest.raises(OptionError, match=r"the source fails too.*no kernel for Neg"):
        bisect("in.onnx", command=rejecting("Neg"))


def test_bad_uses_are_errors(cli, rejecting):
    assert "with {} for the model's path" in cli("bisect in.onnx --command true", 1).err
    assert "replaces the built-in check" in cli("bisect in.onnx --command 'true {}' --rtol 1", 1).err
