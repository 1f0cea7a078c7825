"""Col2Im against onnxruntime."""

import numpy as np
import pytest
from harness import untyped
from reality import false_facts
from single_op import folded, one_op, sample

import onnxlathe

# The shared checks cut, permute and stack the operands of these, and fold those.
AXIS_MAPS = [("x[2,4,4]", "y = Col2Im(x, @[3,3], @[2,2])", "n * * *")]
FOLDS = [
    one_op("Col2Im", sample(2, 8, 4), [3, 3], [2, 2]),
    one_op("Col2Im", sample(1, 4, 9), [5, 4], [2, 2], strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 1]),
    one_op("Col2Im", sample(1, 4, 12), [3, 4, 2], [2, 2, 1]),
]


def test_the_shape_is_symbolic():
    model = untyped("s = Shape<start = 1>(z) y = Col2Im(x, s, [2,2])", "float[n,c,15]")
    module = onnxlathe.infer(onnxlathe.lower(model))
    assert str(module.value("y").shape) == "(n, c//4, 4, 6)"
    feeds = {"x": sample(2, 8, 15), "z": sample(1, 4, 6), "j": np.zeros(1, np.int64), "flag": np.array(True)}
    assert false_facts(model, [feeds]) == []


@pytest.mark.parametrize(
    ("x", "image", "attributes"),
    [
        (sample(1, 4, 4), [1, 1], {}),
        (sample(1, 4, 8), [3, 3], {}),
        (sample(1, 4, 600 * 600), [601, 601], {}),
        (sample(1, 5, 4), [3, 3], {}),
        (sample(1, 4, 4), [3, 3], {"strides": [0, 1]}),
        (sample(1, 4, 4, dtype=np.int32), [3, 3], {}),
    ],
)
def test_an_op_that_does_not_fit_or_is_too_large_is_not_folded(x, image, attributes):
    assert folded(one_op("Col2Im", x, image, [2, 2], **attributes)) is None
