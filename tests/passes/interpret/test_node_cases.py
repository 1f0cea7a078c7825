"""onnx's node tests. The interpreter may decline one, but must not compute it wrongly."""

import numpy as np
import onnx
import pytest
from harness import run
from node_cases import node_cases
from onnx import numpy_helper

import onnxlathe
from onnxlathe.ir.ops.base.operator import OPERATORS
from onnxlathe.passes.interpret.interpreter import CannotRun

# Here the expected outputs are not onnxruntime's, which the kernels follow.
BY_ONNXRUNTIME = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_dynamicquantizelinear_zero_input",
}


def as_data(value):
    if isinstance(value, list):
        return list(map(as_data, value))
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return None if value is None else np.asarray(value)


def assert_close(want, got, name):
    if isinstance(want, list):
        for pair in zip(want, got, strict=True):
            assert_close(*pair, name)
    elif want is None:
        assert got is None, name
    elif want.dtype.kind in "OU":
        assert want.tolist() == got.tolist(), name
    else:
        assert (want.dtype, want.shape) == (got.dtype, got.shape), name
        tolerances = (2e-2, 1e-3) if want.itemsize == 2 else (1e-3, 1e-5)
        np.testing.assert_allclose(got.astype(float), want.astype(float), *tolerances, err_msg=name)


def cases():
    return [case for case in node_cases() if "bernoulli" not in case.name]


@pytest.mark.filterwarnings("ignore")
def test_node_tests():
    passed = []
    for case in cases():
        inputs, outputs = map(as_data, map(list, case.data_sets[0]))
        feeds = dict(zip((info.name for info in case.model.graph.input), inputs, strict=True))
        try:
            got = onnxlathe.run(case.model, feeds)
        except CannotRun:
            continue
        want = run(case.model, feeds) if case.name in BY_ONNXRUNTIME else outputs
        assert_close(want, list(got.values()), case.name)
        passed.append(case)
    assert len(passed) >= 0.95 * len(cases())
    tested, covered = (
        {node.op_type for case in some for node in case.model.graph.node} for some in (cases(), passed)
    )
    assert {kind for kind in tested - covered if kind in OPERATORS and OPERATORS[kind].kernels} == set()
