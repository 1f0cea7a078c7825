"""The readers of windows, weights and equations, which all rules share."""

import numpy as np
import pytest

from onnxlathe.ir.graph.coercion import make_attributes
from onnxlathe.ir.graph.op import Op
from onnxlathe.ir.graph.value import Value
from onnxlathe.ir.ops.base.conversion import loose_constant
from onnxlathe.ir.ops.conv import Conv
from onnxlathe.ir.ops.einsum import Einsum
from onnxlathe.ir.ops.linear import as_layer
from onnxlathe.ir.ops.windows import Window


def op_on(kind, *shapes, **attributes):
    operands = [loose_constant(np.ones(shape, np.float32)) for shape in shapes]
    return Op(kind, operands, [Value()], make_attributes(attributes), "", 22)


@pytest.mark.parametrize(
    ("attributes", "pads"),
    [
        ({}, (0, 0)),
        ({"auto_pad": "VALID"}, (0, 0)),
        ({"auto_pad": "SAME_UPPER"}, (1, 2)),
        ({"auto_pad": "SAME_LOWER"}, (2, 1)),
        ({"auto_pad": "", "pads": [1, 0]}, (1, 0)),
        ({"auto_pad": "VALID", "pads": [1, 0]}, None),
        ({"kernel_shape": [3]}, None),
        ({"strides": [1, 1]}, None),
    ],
)
def test_a_plain_window_states_its_padding(attributes, pads):
    window = Conv(op_on("Conv", (1, 2, 8), (6, 2, 4), **attributes)).plain_window
    assert window == (pads and Window((4,), (1,), (1,), pads))


@pytest.mark.parametrize(
    ("kind", "shape", "attributes"),
    [
        ("Conv", (6, 2, 1), {"group": 2}),
        ("ConvTranspose", (4, 3, 1), {"group": 2}),
        ("Gemm", (6, 4), {"transB": 1}),
        ("Gemm", (4, 6), {}),
        ("MatMul", (4, 6), {}),
    ],
)
def test_each_layout_of_weights_gives_the_same_channels(kind, shape, attributes):
    layer = as_layer(op_on(kind, (1, 4, 1)[: len(shape)], shape, **attributes))
    channels = [layer.channels(layer.constant_weight, axis) for axis in (layer.input_axis, layer.output_axis)]
    assert channels == [4, 6]


def test_an_implicit_output_has_the_ellipsis_and_the_single_letters():
    einsum = Einsum(op_on("Einsum", equation="...cb, ...ba"))
    assert einsum.labels([4, 3]) == ([["1", "0", "c", "b"], ["0", "b", "a"]], ["1", "0", "a", "c"])
    with pytest.raises(ValueError, match="does not fit"):
        einsum.labels([1, 3])
