"""Each operator that may be float16 still loads and runs in onnxruntime, on onnx's node tests."""

import numpy as np
import onnx
from harness import run
from node_cases import node_cases

import onnxlathe
from onnxlathe.passes.convert.float16 import choice


def test_every_converted_node_case_runs(monkeypatch):
    monkeypatch.setattr(choice, "_is_rewarding", lambda unit: True)  # one op is never worth its Casts
    cases = [case for case in node_cases() if "expanded" not in case.name]
    converted, faults = set(), {}
    for case in cases:
        source, (given, _) = case.model, case.data_sets[0]
        if "training" in case.name or not any(getattr(each, "dtype", None) == np.float32 for each in given):
            continue
        given = [np.asarray(each) if isinstance(each, np.generic) else each for each in given]
        feeds = {info.name: data for info, data in zip(source.graph.input, given, strict=True)}
        try:
            wanted = run(source, feeds)
        except Exception:  # onnxruntime lacks the operator or the opset
            continue
        result = onnxlathe.optimize(source, float16=True, passes=())
        if len(result.graph.node) == len(source.graph.node):
            continue
        converted.add(source.graph.node[0].op_type)
        try:
            onnx.checker.check_model(result, full_check=True)
            for want, got in zip(wanted, run(result, feeds), strict=True):
                if getattr(want, "dtype", None) == np.float32:
                    size = np.abs(want[np.isfinite(want)]).max(initial=0)
                    np.testing.assert_allclose(got, want, rtol=0, atol=2e-2 * size)
        except Exception as failure:
            faults[case.name] = str(failure)[:200]
    assert not faults, "\n".join(f"{name}: {fault!r}" for name, fault in faults.items())
    assert len(converted) > 60
