"""A default run leaves a model as portable as it was. These need the runtimes; see docs/developing.md."""

import runpy
from pathlib import Path

import pytest
from case_files import CASES, read_case
from harness import run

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
