"""The record of edits is for users' edits alone."""

import pytest
from harness import parse

import onnxlathe

SOURCE = """g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {1,2,3,4}, float[2] b = {5,6}, float k = {3}> {
    m = MatMul(x, w)  a = Add(m, b)  t = Identity(a)  y = Mul(t, k) }"""


@pytest.mark.parametrize(
    "options", [{}, {"target_opset": 23}, {"inputs": "m"}, {"input_shapes": {"x": [3, 2]}}]
)
def test_the_passes_leave_none(options):
    module = onnxlathe.optimize(onnxlathe.lower(parse(SOURCE)), **options)
    assert module.graph.edits is None
