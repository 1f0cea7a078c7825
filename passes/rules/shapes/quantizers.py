"""Transposes and repeats among QuantizeLinear and DequantizeLinear. Each layer keeps its own pair."""

from __future__ import annotations

import numpy as np

from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.axes import inverse
from ....ir.ops.base.axis_map import Rebuild
from ....ir.ops.base.operator import axis_map, op_axis
from ....ir.ops.quantizers import LinearQuantizer
from ....ir.ops.transpose import Transpose
from ....ir.tensors.tensor import SMALL
from ....ir.tensors.weights import permuted
from ....ir.types.dtypes import INTEGERS, DType
from ...rewrite.patterns import P, rewrites
from ...rewrite.rewriter import Rewriter
from ...rule import rule

_MAX_QUANTIZERS = 4
# Between these scales, no product with a 16-bit integer overflows or loses bits to underflow.
_SCALES = (2.0**-100, 2.0**100)


@rewrites(P("QuantizeLinear", P("DequantizeLinear", "q", ..., name="inner", shared=True), ...), exact=True)
def repeated_quantization(op: Op, build: Rewriter, q: Value, inner: Op) -> Value | None:
    """QuantizeLinear(DequantizeLinear(q)) -> q, if both have the same constant scale and zero point."""
    first, second = LinearQuantizer(inner), LinearQuantizer(op)
    scale = first.scale.tensor
    if (
        scale is None
        or scale.dtype != DType.FLOAT
        or inner.result.dtype != DType.FLOAT
        or op.attr("precision")
    ):
        return None
    if q.dtype != op.result.dtype or q.dtype not in INTEGERS or first.has_blocks or second.has_blocks:
        return None
    if not (_are_equal(first.scale, second.scale) and _are_equal(first.zero_point, second.zero_point)):
        return None
    if scale.size != 1 and (op_axis(op) is None or op_axis(op) != op_axis(inner)):
        return None
    return q if ((_SCALES[0] < scale.array()) & (scale.array() < _SCALES[1])).all() else None


def _are_equal(a: Value, b: Value) -> bool:
    if a is b or a.tensor is None or b.tensor is None or max(a.tensor.nbytes, b.tensor.nbytes) > SMALL:
        return a is b
    return np.array_equal(a.tensor.array(), b.tensor.array())


@rule("Transpose", exact=True)
def transpose_across_quantizers(op: Op, build: Rewriter) -> Value | None:
    """Transpose(Dequantize(Quantize(x))) -> Dequantize(Quantize(x')), where x' needs no Transpose.

    That is so if x is a constant, or the result of the inverse Transpose. Either quantizer may be missing.
    """
    x, perm = op.operands[0], Transpose(op).perm
    if perm is None:
        return None
    chain: list[tuple[Op, Rebuild]] = []
    while (quantizer := x.made_by("QuantizeLinear", "DequantizeLinear")) and len(chain) < _MAX_QUANTIZERS:
        if not x.sole_user or not (axes := axis_map(quantizer)):
            return None
        layout = axes.permuted(perm)
        planned = layout and axes.plan(layout)
        assert planned, "a quantizer works in any order of the axes"
        chain.append((quantizer, planned))
        x = quantizer.operands[0]
    if not chain:
        return None
    if (earlier := x.made_by("Transpose")) and Transpose(earlier).perm == tuple(inverse(perm)):
        y = earlier.operands[0]
    elif x.tensor is not None and x.is_constant and x.sole_user:
        y = build.constant(permuted(x.tensor, perm))
    else:
        return None
    for quantizer, planned in reversed(chain):
        (y,) = planned(build, [y, *quantizer.operands[1:]])
    return y
