"""The shapes of onnxruntime's own operators, against its kernels."""

import re

import harness
import numpy as np
import onnx
import pytest
from reality import false_facts

import onnxlathe
from onnxlathe.ir.dims.expressions import dim_text
from onnxlathe.ir.ops.base.operator import OPERATORS
from onnxlathe.ir.ops.vendors.vendor import Contrib


def contrib_kind(name):
    """One of onnxruntime's own operators is registered in the standard domain."""
    return name if name == "SimplifiedLayerNormalization" else f"com.microsoft::{name}"


DTYPES = {"f": np.float32, "u": np.uint8, "c": np.int8, "i": np.int32, "l": np.int64, "b": np.bool_}
# An operand such as `f[n,4]` is an input if it has a name among its sizes, and a constant if not.
Q = "f[], u[]"
GQA = "GroupQueryAttention<num_heads = 4, kv_num_heads = 2>"
CASES = [
    *((f"{name}(f[n,t,4])", "n,t,4") for name in ("Gelu", "FastGelu", "QuickGelu")),
    ("BiasGelu(f[n,t,4], f[4])", "n,t,4"),
    ("QuantizeLinear(f[n,4], f[], c[])", "n,4"),
    ("DequantizeLinear(u[n,4], f[], u[])", "n,4"),
    *((f"{name}(u[n,4], {Q}, {Q})", "n,4") for name in ("QLinearSigmoid", "QLinearLeakyRelu")),
    (f"QLinearSoftmax<opset = 13>(u[n,4], {Q}, {Q})", "n,4"),
    *((f"{name}(u[n,1,4], {Q}, u[t,1], {Q}, {Q})", "n,t,4") for name in ("QLinearAdd", "QLinearMul")),
    (f"QLinearWhere(b[n,1,1], u[t,1], {Q}, u[4], {Q}, {Q})", "n,t,4"),
    (f"QLinearConcat<axis = -1>({Q}, u[n,t], {Q}, u[n,4], {Q})", "n,t + 4"),
    (f"QLinearAveragePool<kernel_shape = [2, 2], strides = [2, 2]>(u[n,3,4,6], {Q}, {Q})", "n,3,2,3"),
    (f"QLinearAveragePool<kernel_shape = [2, 2], channels_last = 1>(u[n,4,6,3], {Q}, {Q})", "n,3,5,3"),
    (f"QLinearGlobalAveragePool<channels_last = 0>(u[n,3,4,6], {Q}, {Q})", "n,3,1,1"),
    (f"QLinearGlobalAveragePool<channels_last = 1>(u[n,3,4,6], {Q}, {Q})", "n,1,1,6"),
    (f"QLinearConv<channels_last = 1>(u[n,5,6,3], {Q}, u[8,3,2,2], {Q}, {Q})", "n,4,5,8"),
    (f"QGemm<transB = 1>(u[n,4], {Q}, u[6,4], {Q})", "n,6"),
    (f"QGemm<transA = 1>(u[4,n], {Q}, u[4,6], {Q}, i[6], {Q})", "n,6"),
    ("GatherBlockQuantized<block_size = 16, bits = 4>(u[4,16], l[n,t], f[4,2])", "n,t,32"),
    ("GatherBlockQuantized<block_size = 16, bits = 8>(u[4,16], l[n,t], f[4,1])", "n,t,16"),
    ("MatMulNBits<K = 16, N = 2, bits = 4, block_size = 16>(f[n,t,16], u[2,1,8], f[2])", "n,t,2"),
    ("MatMulBnb4<K = 16, N = 2, quant_type = 1, block_size = 16>(f[n,t,16], u[16], f[2])", "n,t,2"),
    ("DynamicQuantizeMatMul(f[n,t,4], u[4,6], f[])", "n,t,6"),
    ("MatMulIntegerToFloat(u[n,t,4], u[4,6], f[], f[])", "n,t,6"),
    ("FusedMatMul<transB = 1>(f[n,t,4], f[n,6,4])", "n,t,6"),
    ("FusedMatMul<transA = 1, transBatchA = 1>(f[4,n,t], f[n,4,6])", "n,t,6"),
    ('FusedGemm<activation = "Relu", transB = 1>(f[n,4], f[6,4])', "n,6"),
    ('FusedConv<activation = "Relu">(f[n,3,5,6], f[8,3,2,2])', "n,8,4,5"),
    (
        "DynamicQuantizeLSTM<hidden_size = 2>(f[t,3,4], u[1,4,8], u[1,2,8], , , , , ,"
        " f[1], u[1], f[1], u[1])",
        "t,1,3,2 1,3,2 1,3,2",
    ),
    ("SimplifiedLayerNormalization(f[n,t,4], f[4])", "n,t,4"),
    ("SkipLayerNormalization(f[n,t,4], f[n,t,4], f[4], f[4])", "n,t,4 - - n,t,4"),
    ("SkipSimplifiedLayerNormalization(f[n,t,4], f[t,4], f[4])", "n,t,4 - - n,t,4"),
    ("EmbedLayerNormalization(i[n,t], , f[5,4], f[9,4], , f[4], f[4])", "n,t,4 n n,t,4"),
    ("RotaryEmbedding(f[n,2,t,4], l[n,t], f[9,2], f[9,2])", "n,2,t,4"),
    ("Attention<num_heads = 2>(f[n,t,4], f[4,24], f[24])", "n,t,8 2,n,2,?,4"),
    ("Attention<num_heads = 2, qkv_hidden_sizes = [4, 4, 6]>(f[n,t,4], f[4,14], f[14])", "n,t,6"),
    ("QAttention<num_heads = 2>(u[n,t,4], u[4,24], f[24], f[], f[])", "n,t,8 2,n,2,?,4"),
    ("MultiHeadAttention<num_heads = 2>(f[n,t,4], f[n,5,4], f[n,5,6])", "n,t,6 n,2,?,2 n,2,?,3"),
    ("MultiHeadAttention<num_heads = 2>(f[n,t,4], f[n,2,5,2], f[n,2,5,2])", "n,t,4"),
    (f"{GQA}(f[n,1,32], f[n,1,16], f[n,1,16], f[n,2,t,8], f[n,2,t,8], i[n], i[])", "n,1,32 n,2,?,8 n,2,?,8"),
    (f"{GQA}(f[n,1,64], , , , , i[n], i[])", "n,1,32 n,2,?,8 n,2,?,8"),
]
STANDARD = [
    (f"QLinearMatMul(u[n,t,4], {Q}, u[4,6], {Q}, {Q})", "n,t,6"),
    (f"QLinearConv(u[n,3,5,6], {Q}, u[8,3,2,2], {Q}, {Q})", "n,8,4,5"),
    (
        "Attention(f[n,2,1,4], f[n,2,1,4], f[n,2,1,6], , f[n,2,t,4], f[n,2,t,6])",
        "n,2,1,6 n,2,t + 1,4 n,2,t + 1,6",
    ),
]


def build(call, count):
    """A model of one op, and a function that gives its inputs at some sizes."""
    operands = []

    def name(match):
        operands.append((DTYPES[match[1]], [int(d) if d.isdigit() else d for d in match[2].split(",") if d]))
        return f"a{len(operands) - 1}"

    results = ", ".join(f"y{index}" for index in range(count))
    body = re.sub(r"\b(\w)\[([\w,]*)\]", name, call)
    model = harness.parse(f"g () => ({results}) {{ {results} = {body} }}", 23, **{"com.microsoft": 1})
    inputs = {}
    for index, (dtype, shape) in enumerate(operands):
        if all(isinstance(size, int) for size in shape):
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, dtype), f"a{index}"))
        else:
            element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            model.graph.input.append(onnx.helper.make_tensor_value_info(f"a{index}", element, shape))
            inputs[f"a{index}"] = dtype, shape
    return model, lambda **sizes: {
        key: np.zeros([sizes.get(size, size) for size in shape], dtype)
        for key, (dtype, shape) in inputs.items()
    }


def qualified(call):
    name = re.match(r"\w+", call)[0]
    return contrib_kind(name).replace("::", ".") + call[len(name) :]


@pytest.mark.parametrize(
    ("call", "expected"), [(qualified(call), shapes) for call, shapes in CASES] + STANDARD
)
def test_shapes(call, expected):
    expected = expected.replace(" + ", "+").split()
    model, feeds = build(call, len(expected))
    outputs = onnxlathe.infer(onnxlathe.lower(model)).graph.outputs
    found = [",".join(map(dim_text, y.shape)).replace(" ", "") if y.shape else "-" for y in outputs]
    assert found == expected
    assert all(y.dtype for y in outputs if y.shape)
    assert false_facts(model, [feeds(n=2, t=3), feeds(n=1, t=1)]) == []
    # The kernels of attention and pools trust their sizes, and may crash on empty tensors.
    if not re.search("Attention|Pool|LSTM|Conv|Embed", call):
        assert false_facts(model, [feeds(n=0, t=3), feeds(n=2, t=0)], skip_rejected=True) == []


def test_every_pure_operator_is_inferred_and_tested():
    pure = {kind for kind, definition in OPERATORS.items() if issubclass(definition.reader, Contrib)}
    assert {contrib_kind(re.match(r"\w+", call)[0]) for call, _ in CASES} == pure


def test_equal_ops_merge():
    text = (
        "g (float[n] x) => (float[n] y) { a = com.microsoft.Gelu(x) b = com.microsoft.Gelu(x) y = Add(a, b) }"
    )
    harness.check(harness.parse(text, **{"com.microsoft": 1}), "Gelu Add")


@pytest.mark.parametrize(
    "call",
    [
        "QLinearAdd(u[n])",
        "MatMulNBits(f[n,4])",
        f"QLinearAdd(u[n,2], {Q}, u[n,3], {Q})",
        "Attention(f[n], f[n])",
    ],
)
def test_an_op_that_does_not_fit_is_unknown(call):
    model, _ = build(qualified(call), 1)
    assert onnxlathe.infer(onnxlathe.lower(model)).graph.outputs[0].shape is None
    assert len(onnxlathe.optimize(model).graph.node) == 1
