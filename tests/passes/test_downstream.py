"""A runtime's own fusions, and a quantizer, do as well on the result as on the source."""

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import check, op_types, parse
from layer_models import model

SIZE_OF_SKIP = """nc = Constant<value_ints=[1,2]>() hw = Shape<start=2>(skip) size = Concat<axis=0>(nc, hw)
    large = Resize(deep, "", "", size) y = Add(large, skip)"""
CONV = "c = Conv<strides=[2,2], pads=[1,1,1,1]>"
WEIGHTS = "{1,2,3,4,5,6,7,8,9,9,8,7,6,5,4,3,2,1}"
QUANTIZED = f"<float s = {{0.1}}, uint8 z = {{128}}, int8 wz = {{0}}, int8[2,1,3,3] wq = {WEIGHTS}>"
DEQUANTIZED = "d = DequantizeLinear(x, s, z) k = DequantizeLinear(wq, s, wz)"


def fused(result, folder):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = str(folder / "fused.onnx"), 4
    onnxruntime.InferenceSession(result.SerializeToString(), options)
    return op_types(onnx.load(folder / "fused.onnx"))


def test_a_quantized_conv_gains_no_reader(tmp_path):
    source = f"""g (uint8[1,1,h,w] x, float[1,2,4,4] deep) => (float[1,2,?,?] y) {QUANTIZED} {{ {DEQUANTIZED}
        {CONV}(d, k) q = QuantizeLinear(c, s, z) skip = DequantizeLinear(q, s, z) {SIZE_OF_SKIP} }}"""
    assert "QLinearConv" in fused(check(source), tmp_path)


def test_an_activated_conv_gains_no_reader(tmp_path):
    source = f"""g (float[1,1,h,w] x, float[1,2,4,4] deep) => (float[1,2,?,?] y)
        <float[2,1,3,3] k = {WEIGHTS}> {{
        {CONV}(x, k) skip = Relu(c) {SIZE_OF_SKIP} }}"""
    assert "FusedConv" in fused(check(source), tmp_path)


def test_equal_layers_keep_their_own_quantizers(tmp_path):
    source = f"""g (uint8[1,1,5,5] x) => (uint8[?,?,?,?] y, uint8[?,?,?,?] v) {QUANTIZED} {{ {DEQUANTIZED}
        a = Conv(d, k) y = QuantizeLinear(a, s, z) b = Conv(d, k) v = QuantizeLinear(b, s, z) }}"""
    check(source, stays="common_subexpression")


@pytest.mark.parametrize("domain", ["", "com.microsoft."])
def test_a_pair_for_each_reader_is_kept(domain):
    pair = f"{{0}}q = {domain}QuantizeLinear(x, s, p) {{0}} = {domain}DequantizeLinear({{0}}q, s, p)"
    text = f"""g (float[2,3] x) => (float[2,3] y, float[2,3] z) <float s = {{0.1}}, int8 p = {{0}}> {{
        {pair.format("a")} y = Sigmoid(a) {pair.format("b")} z = Softmax(b) }}"""
    check(parse(text, **{"com.microsoft": 1}), stays="common_subexpression")


@pytest.mark.parametrize(
    ("inputs", "body", "left"),
    [
        ("x[n,3,2]", "m = MatMul(x, W[2,2]); y = Mul(m, #[5,0.05])", "MatMul Mul"),
        ("x[n,3,2]", "s = Mul(x, #[5,0.05]); y = MatMul(s, W[2,2])", "Mul MatMul"),
        ("x[n,2]", "m = Gemm(x, W[2,2], W[2]); y = Div(m, #[5,0.05])", "Gemm Div"),
        ("x[n,3,2]", "m = MatMul(x, W[2,2]); s = Mul(m, #[5,0.05]); y = Add(s, x)", "MatMul Mul Add"),
        (
            "x[n,3,2]",
            "m = MatMul(x, W[2,2]); s = Mul(m, #[5,0.05]); v = MatMul(x, W[2,2]); y = Add(s, v)",
            "MatMul Mul MatMul Add",
        ),
        ("x[n,3,2]", "m = MatMul(x, W[2,2]); y = Mul(m, #[1.1,-1])", "MatMul"),
        ("x[n,2]", "m = Gemm(x, W[2,2]); y = BatchNormalization(m, #[5,0.05], W[2], W[2], P[2])", "Gemm"),
        ("x[n,2,3]", "m = Conv(x, W[2,2,1]); u = Unsqueeze(#[5,0.05], @[1]); y = Mul(m, u)", "Conv"),
    ],
)
def test_an_uneven_scale_stays_outside_a_matrix(inputs, body, left):
    check(model(inputs, body), left)


def test_a_residual_stays_outside_a_matrix():
    result = check(model("x[n,3,2]", "m = MatMul(x, W[2,2]); s = Mul(m, #0.01); y = Add(s, x)"), "MatMul Add")
    assert np.abs(onnx.numpy_helper.to_array(result.graph.initializer[0])).max() < 0.02
