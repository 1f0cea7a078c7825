"""What a user types first: a bare import, and `optimize` on a path."""

import subprocess
import sys
from pathlib import Path

import pytest

import onnxlathe

EXAMPLE = Path(__file__).parents[2] / "examples" / "model.onnxtxt"


@pytest.mark.parametrize("kind", [str, Path])
def test_optimize_takes_a_path(kind):
    before = EXAMPLE.read_bytes()
    module = onnxlathe.optimize(kind(EXAMPLE), skip="weights")
    assert isinstance(module, onnxlathe.ir.Module)
    assert onnxlathe.emit(module) == onnxlathe.emit(
        onnxlathe.optimize(onnxlathe.load(EXAMPLE), skip="weights")
    )
    assert EXAMPLE.read_bytes() == before


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(onnxlathe.ModelError, match=r"absent\.onnx: no such file"):
        onnxlathe.optimize(tmp_path / "absent.onnx")


@pytest.mark.parametrize(
    "use",
    [
        "onnxlathe.ir.analysis.liveness",
        "onnxlathe.load, onnxlathe.ir.analysis.liveness",
        "onnxlathe.debug.Stats",
        "onnxlathe.testing.check; assert 'pytest' not in sys.modules",
    ],
)
def test_submodules_follow_a_bare_import(use):
    code = f"import sys, onnxlathe; assert 'numpy' not in sys.modules; {use}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_misspelled_name_is_an_attribute_error():
    assert not hasattr(onnxlathe, "optimise")
    assert {"debug", "ir", "optimize", "testing"} <= set(dir(onnxlathe))
