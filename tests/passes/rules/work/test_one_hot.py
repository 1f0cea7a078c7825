"""A product with one-hot rows becomes a Gather."""

import numpy as np
import onnx
import pytest
from harness import check, op_types
from layer_models import model

RULE = "one_hot_product"
HOT = "h = OneHot(i, @32, #[0,1])"
EQUAL = f"u = Unsqueeze(i, @[-1]); e = Equal(u, @{list(range(32))}); h = Cast<to=1>(e)"
INDICES = [0, 5, 31, 32, 33, -1, -32, -33, -65, 2**40, -(2**40), 2**63 - 1, -(2**63)]
FEEDS = [{"i": np.array(indices, np.int64)} for indices in (INDICES, [3])]


@pytest.mark.parametrize("hot", [HOT, EQUAL, "k = OneHot(i, @32, @[0,1]); h = Cast<to=1>(k)"])
@pytest.mark.parametrize("layer", ["MatMul(h, W[32,24])", "Gemm<transB=1, alpha=0.5>(h, W[24,32], W[24])"])
def test_every_index_keeps_its_row(hot, layer):
    left = op_types(check(model("int64 i[n]", f"{hot}; y = {layer}"), fires=RULE, feeds=FEEDS))
    assert "Gather" in left
    assert not {"Gemm", "MatMul"} & set(left)


@pytest.mark.parametrize(
    "body",
    [
        "h = OneHot(i, @32, #[0.5,1]); y = MatMul(h, W[32,24])",
        f"{HOT}; m = MatMul(h, W[32,32]); y = Mul(m, h)",
        "h = OneHot<axis=0>(i, @32, #[0,1]); y = MatMul(h, W[32,24])",
        f"{EQUAL.replace('[0, 1,', '[1, 1,')}; y = MatMul(h, W[32,24])",
    ],
)
def test_other_rows_stay(body):
    check(model("int64 i[32]", body), stays=RULE)


def test_a_weight_that_is_not_finite_stays():
    source = model("int64 i[n]", f"{HOT}; y = MatMul(h, W[32,64])")
    weight = source.graph.initializer[0]
    data = onnx.numpy_helper.to_array(weight).copy()
    data[-1, -1] = np.inf
    weight.CopyFrom(onnx.numpy_helper.from_array(data, weight.name))
    check(source, stays=RULE, feeds=FEEDS)
