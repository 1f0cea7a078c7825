"""The parts of `onnxlathe.compat` that its callers cannot reach with small models."""

import os

import onnx
import pytest

from onnxlathe.backend import emission
from onnxlathe.compat import results, simplify, skips, slim
from onnxlathe.passes.choice import choose
from onnxlathe.passes.options import Options


@pytest.mark.parametrize("table", [skips.ONNXSIM, skips.ONNXSLIM_STAGES, skips.ONNXSLIM_PATTERNS])
def test_every_skipped_name_is_a_pass_or_rule(table):
    def rules(skip):
        return {rule.name for rule in choose(Options(skip=skip)).rules}

    assert rules(skips.skipped(table, table, "names")) < rules(())


def test_a_model_that_is_too_large_for_one_message(weighty, monkeypatch):
    expected = slim(weighty)
    for home in (emission, results):
        monkeypatch.setattr(home, "MAX_MESSAGE", 100_000)
    for result in (slim("weighty.onnx"), simplify(weighty)[0]):
        assert result.graph.node == expected.graph.node
        assert [t.raw_data for t in result.graph.initializer] == [
            t.raw_data for t in expected.graph.initializer
        ]
        assert not any(map(onnx.external_data_helper.uses_external_data, result.graph.initializer))
    slim(weighty, "out.onnx")
    assert os.path.getsize("out.onnx.data") > 100_000
