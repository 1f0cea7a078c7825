"""The regression cases, each a small model in a file.

On those in `keep` a tempting rewrite is wrong, and those in `shrink` must get smaller. On those in `portable`
a rewrite that is off by default would trouble another runtime, so tests/consumers runs them too. Each one
in `guards` is a reduced variant of a firing case, which makes one guard object.
"""

import harness
import numpy as np
import onnx
import pytest
from case_files import CASES, read_case
from onnx.reference import ReferenceEvaluator

import onnxlathe


def _is_refused(model, options):
    try:
        onnxlathe.optimize(model, **options)
    except onnxlathe.OptionError as refusal:
        assert "exact" in str(refusal)
        return True
    return False


def _check_within(model, feeds, tolerance, options):
    result = onnxlathe.optimize(model, **options)
    onnx.checker.check_model(result, full_check=True)
    for inputs in feeds:
        for want, got in zip(harness.run(model, inputs), harness.run(result, inputs), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            np.testing.assert_allclose(got, want, tolerance, tolerance)
    return result


def _interface(model):
    fixed = {tensor.name for tensor in model.graph.initializer} if model.ir_version < 4 else set()
    return [i.name for i in model.graph.input if i.name not in fixed], [o.name for o in model.graph.output]


@pytest.mark.parametrize("exact", [False, True], ids=["default", "exact"])
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path, exact):
    model, feeds, headers = read_case(path)
    options = (headers.get("options") or {}) | {"exact": exact}
    if exact and headers.get("options") and _is_refused(model, options):
        pytest.skip("its options need rewrites that exact mode rules out")
    if (tolerance := headers.get("tolerance")) is not None:
        result = _check_within(model, feeds, tolerance, options)
    elif model.opset_import[0].version > harness.NEWEST_IN_RUNTIME:
        result = onnxlathe.optimize(model, **options)
        for each in feeds:
            harness.assert_same(*(ReferenceEvaluator(side).run(None, each) for side in (model, result)))
    else:
        result = harness.check(model, feeds=feeds, stays=" ".join(headers.get("stays", ())), **options)
    assert _interface(result) == _interface(model)
    assert result.ByteSize() <= (headers.get("max-bytes") or model.ByteSize() + 4096)
    if not exact and (most := headers.get("max-ops")) is not None:
        assert len(harness.op_types(result)) <= most
