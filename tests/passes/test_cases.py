"""Small models on which a tempting rewrite is wrong (`keep`), and ones that must shrink (`shrink`)."""

import json
import re
from pathlib import Path

import harness
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnxlathe

CASES = sorted(Path(__file__).with_name("cases").rglob("*.onnxtxt"))


def _header(text, key):
    found = re.search(rf"^# {key}: (.*)$", text, re.MULTILINE)
    return found and json.loads(found[1])


def _interface(model):
    fixed = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else set()
    return [i.name for i in model.graph.input if i.name not in fixed], [o.name for o in model.graph.output]


@pytest.mark.parametrize("exact", [False, True], ids=["default", "exact"])
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path, exact):
    text = path.read_text()
    model, random = harness.parse(text), np.random.default_rng(0)
    types = {
        i.name: onnx.helper.tensor_dtype_to_np_dtype(i.type.tensor_type.elem_type) for i in model.graph.input
    }
    feeds = [
        {
            name: np.array(
                spec["value"] if "value" in spec else random.standard_normal(spec["shape"]), types[name]
            )
            for name, spec in specs.items()
        }
        for specs in _header(text, "feeds")
    ]
    options = (_header(text, "options") or {}) | {"exact": exact}
    if model.opset_import[0].version > harness.NEWEST_IN_RUNTIME:
        result = onnxlathe.optimize(model, **options)
        for each in feeds:
            harness.assert_same(*(ReferenceEvaluator(side).run(None, each) for side in (model, result)))
    else:
        result = harness.check(model, feeds=feeds, **options)
    assert _interface(result) == _interface(model)
    assert result.ByteSize() <= (_header(text, "max-bytes") or model.ByteSize() + 4096)
    if not exact and (most := _header(text, "max-ops")) is not None:
        assert len(harness.op_types(result)) <= most
