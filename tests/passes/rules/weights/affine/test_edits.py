import pytest
from harness import check
from layer_models import model


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("x[n,4]", "s = Mul(x, W[4]); y = MatMul(s, W[4,0])"),
        ("x[n,4] v[4]", "a = LayerNormalization(x, W[4], v); y = Mul(a, #2)"),
        ("x[n,4] c[3]", "g = Gemm(x, W[4,3], c); y = Add(g, #2)"),
        ("x[n,4,5] b[3]", "s = Add(x, #2); y = Conv(s, W[3,4,1], b)"),
    ],
)
def test_a_constant_that_cannot_take_a_map(inputs, body):
    check(model(inputs, body), stays="affine_after_weights constant_chain affine_before_weights")


def test_a_large_table_is_not_rewritten(monkeypatch):
    monkeypatch.setattr("onnxlathe.passes.rules.weights.affine.edits._MAX_TABLE", 40)
    check(model("int64 i[n]", "g = Gather(W[4,3], i); y = Mul(g, #8)"), "Gather Mul")
