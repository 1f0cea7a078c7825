"""A default run leaves a model as portable as it was. These need the runtimes; see docs/developing.md."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from case_files import CASES, read_case
from harness import op_types, parse, run

import onnxlathe
from onnxlathe.passes.pipeline import PASSES

_runtimes = runpy.run_path(Path(__file__).with_name("runtimes.py"))
RUNTIMES, verdict = _runtimes["RUNTIMES"], _runtimes["verdict"]
PORTABLE = [path for path in CASES if path.parent.name == "portable"]
RANK = ["wrong", "refuses", "ok"].index


def step_down(runtime, path, **options):
    pytest.importorskip(runtime)
    source, (feeds, *_), _ = read_case(path)
    expected, result = run(source, feeds), onnxlathe.optimize(source, **options)
    before, after = (verdict(runtime, model, feeds, expected) for model in (source, result))
    return RANK(after) < RANK(before)


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("path", PORTABLE, ids=lambda path: path.stem)
def test_a_default_run_is_no_step_down(path, runtime):
    assert not step_down(runtime, path)


@pytest.mark.parametrize("path", PORTABLE, ids=lambda path: path.stem)
def test_what_is_off_by_default_still_has_its_reason(path):
    everything = {"enable": [each.name for each in PASSES], "value_info": "all"}
    assert any(step_down(runtime, path, **everything) for runtime in RUNTIMES)


@pytest.mark.parametrize("runtime", ["cv2", "tract"])
def test_an_operand_that_is_hidden_from_the_loader_still_runs(runtime):
    pytest.importorskip(runtime)
    source = parse(
        """g (float[1,2,5,5] x) => (float[?,?,?,?] y) { r = Relu(x)
        y = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,0,1,0], ceil_mode=1>(r) }""",
        17,
    )
    feeds = {"x": np.arange(50, dtype=np.float32).reshape(1, 2, 5, 5)}
    result = onnxlathe.optimize(source, exact=True)
    assert "Shape" in op_types(result)
    assert verdict(runtime, result, feeds, run(source, feeds)) == "ok"
