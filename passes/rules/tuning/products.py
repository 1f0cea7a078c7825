"""Other ways to compute the same products."""

from __future__ import annotations

import numpy as np

from ....ir.dims.expressions import MAX_SIZE
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.arithmetic import Pow
from ....ir.ops.base.axes import same_type
from ....ir.ops.base.constants import number
from ....ir.ops.base.construction import rebuild, size_of
from ....ir.ops.base.positive import has_pixels
from ....ir.ops.base.refusal import Refusal
from ....ir.ops.conv import ConvTranspose
from ....ir.ops.reshape import reshaped, reshaped_to
from ....ir.ops.softmax import Softmax
from ....ir.tensors.weights import permuted, taken
from ....ir.types.dtypes import DType
from ....ir.types.value_types import static
from ...rewrite.patterns import P, rewrites
from ...rewrite.rewriter import Rewriter
from ...rule import rule

# The scores of one head, from which those of all heads no longer stay in the cache.
_LONG_ATTENTION = 1 << 18
_MAX_HEADS = 64


@rule("ConvTranspose", since=7)
def transposed_conv_by_phases(op: Op, build: Rewriter) -> Value | None:
    """A 1-D ConvTranspose -> a Conv with one filter for each phase of the stride, and an interleaving.

    The kernel must be a multiple of the stride, so that no tap is padded with a zero.
    """
    layer = ConvTranspose(op)
    weight, x = layer.constant_weight, layer.x
    if weight is None or len(weight.shape) != 3 or layer.groups != 1 or x.dtype != DType.FLOAT:
        return None
    if layer.bias is not ABSENT and layer.bias.rank != 1:
        return None
    try:
        window = layer.explicit_window
    except Refusal:
        return None
    (inputs, outputs, size), (stride,) = weight.shape, window.strides
    if stride == 1 or size % stride or window.is_dilated or any(layer.output_padding) or not has_pixels(x):
        return None
    if not build.affords(weight.nbytes, [op]):
        return None
    taps = size // stride
    reverse = taken(weight.reshaped((inputs, outputs, taps, stride)), 2, np.arange(taps)[::-1])
    operands = [x, build.constant(permuted(reverse, (1, 3, 0, 2)).reshaped((outputs * stride, inputs, taps)))]
    if layer.bias is not ABSENT:
        operands.append(build.op("Gather", layer.bias, build.constant(np.arange(outputs).repeat(stride))))
    y = build.op("Conv", *operands, kernel_shape=[taps], pads=[taps - 1] * 2, name=op.name)
    batch, length = size_of(build, y, [0]), size_of(build, y, [2])
    y = build.op("Transpose", reshaped_to(build, y, batch, outputs, stride, length), perm=[0, 1, 3, 2])
    y = reshaped_to(build, y, batch, outputs, build.op("Mul", length, stride))
    before, after = window.pads
    return (
        build.op("Slice", y, starts=[before], ends=[-after or MAX_SIZE], axes=[2]) if before or after else y
    )


@rule("Pow", since=7)
def small_power(op: Op, build: Rewriter) -> Value | None:
    """Pow(x, 2) -> x * x, and likewise for 3 and 4. A runtime fuses the square in a normalization itself."""
    x, exponent = op.operands
    if number(exponent) not in (2, 3, 4) or x.dtype != DType.FLOAT or not same_type(x, op.result):
        return None
    is_variance = any(user.kind == "ReduceMean" for user in op.result.users)
    return None if is_variance else Pow(op).power_as_products(build)


@rewrites(P("MatMul", P("Softmax", P("MatMul", "q", "k", name="scores"), name="softmax"), "v"), since=13)
def attention_by_heads(
    op: Op, build: Rewriter, q: Value, k: Value, v: Value, scores: Op, softmax: Op
) -> Value | None:
    """Softmax(q @ k) @ v -> the same for one head at a time, if the sequences are long and static."""
    sizes = static((scores.result.shape or ())[1:])
    if sizes is None or len(sizes) != 3 or Softmax(softmax).axis not in (-1, 3):
        return None
    heads, rows, columns = sizes
    if not 1 < heads <= _MAX_HEADS or rows * columns < _LONG_ATTENTION:
        return None
    if not all(x.shape and x.rank == 4 and x.shape[1] == heads for x in (q, k, v)):
        return None
    parts = (build.multi("Split", heads, x, axis=1, split=[1] * heads) for x in (q, k, v))
    results = [
        build.op("MatMul", build.op("Softmax", build.op("MatMul", a, b), axis=-1), c)
        for a, b, c in zip(*parts, strict=True)
    ]
    return build.op("Concat", *results, axis=1)


@rewrites(P("Add", P("MatMul", "x", "weight", name="product"), "bias"), since=7)
def rows_as_gemm(op: Op, build: Rewriter, x: Value, weight: Value, bias: Value, product: Op) -> Value | None:
    """x @ w + b -> Reshape(Gemm(Reshape(x), w, b)), for a dynamic x of rank 3.

    onnxruntime does so itself for a static shape, and fuses the Add before an activation into that.
    """
    if x.rank != 3 or static(x.shape) or x.dtype != DType.FLOAT or x.made_by("DequantizeLinear"):
        return None
    if weight.tensor is None or weight.rank != 2 or not weight.tensor.size:
        return None
    if bias.tensor is None or bias.shape != weight.tensor.shape[1:]:
        return None
    if any(user.kind in ("Div", "Gelu", "Mul", "Pow") for user in op.result.users):
        return None
    inputs, outputs = weight.tensor.shape
    (y,) = rebuild(build, product, [build.op("Reshape", x, shape=[-1, inputs]), weight, bias], "Gemm")
    target = build.op("Concat", size_of(build, x, [0, 1]), build.constant([outputs], DType.INT64), axis=0)
    return reshaped(build, y, target)
