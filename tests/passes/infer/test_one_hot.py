import pytest
from harness import make_feeds, parse, run

import onnxlathe


@pytest.mark.parametrize("opset", [9, 11, 18])
@pytest.mark.parametrize("axis", [0, 1, -1, -2])
@pytest.mark.parametrize("depth", ["int64 d = {5}", "int32[1] d = {5}", "float d = {5.7}"])
def test_the_shape_is_that_of_a_run(opset, axis, depth):
    constants = f"{depth}, float[2] v = {{0, 1}}"
    model = parse(f"g (int64[2,3] i) => (y) <{constants}> {{ y = OneHot <axis = {axis}> (i, d, v) }}", opset)
    (y,) = onnxlathe.infer(onnxlathe.lower(model)).graph.outputs
    (want,) = run(model, make_feeds(model, 0))
    assert (y.dtype.numpy, y.shape) == (want.dtype, want.shape)


def test_a_computed_depth_is_unknown():
    model = parse("g (int64[2] i, int64 d) => (y) <float[2] v = {0, 1}> { y = OneHot(i, d, v) }")
    (y,) = onnxlathe.infer(onnxlathe.lower(model)).graph.outputs
    assert y.shape[0] == 2
    assert not isinstance(y.shape[1], int)
