"""Replacing a product with one-hot rows by a lookup."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axes import either_order
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.operator import operator_of
from ....ir.tensors.tensor import Tensor
from ....ir.tensors.weights import concatenated
from ....ir.types.dtypes import DType
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .linear_maps import addend_of, layer_of

# From this opset on, Min and Max take integers, and OneHot counts negative indices from the end.
_SINCE = 12


class _Hot(NamedTuple):
    """Rows of zeros with a 1 at each index. A row whose index is out of range has no 1."""

    indices: Value
    # Whether a negative index counts from the end.
    wraps: bool
    # Whether the indices have a last axis of size 1, in the place of the rows.
    has_axis: bool


def _hot(x: Value, depth: int) -> _Hot | None:
    while cast := x.private_producer("Cast"):
        # These types hold both 0 and 1.
        if x.dtype.bits < 16 and x.dtype not in (DType.BOOL, DType.INT8, DType.UINT8):
            return None
        x = cast.operands[0]
    if (shape := known_shape(x))[-1] != depth:
        return None
    if (op := x.private_producer("OneHot")) and operator_of(op).axis in (-1, len(shape) - 1):
        values = op.operands[2].tensor
        is_plain = values is not None and values.shape == (2,) and values.array().tolist() == [0, 1]
        return _Hot(op.operands[0], wraps=True, has_axis=False) if is_plain else None
    for indices, places in either_order(x.private_producer("Equal")):
        tensor = places.tensor
        if tensor is None or tensor.size != depth or indices.shape != (*shape[:-1], 1):
            continue
        if np.array_equal(tensor.array().ravel(), np.arange(depth)):
            return _Hot(indices, wraps=False, has_axis=True)
    return None


def _rows(build: Rewriter, hot: _Hot, depth: int) -> Value:
    """The position of each 1, or that of the table's added row where there is none."""
    at = build.op("Squeeze", hot.indices, axes=[-1]) if hot.has_axis else hot.indices
    at = build.op("Min", build.op("Max", at, -depth - 1 if hot.wraps else -1), depth)
    # Both ends then select the middle of these positions, or the last row of the table.
    places = np.array([*range(depth), depth, *range(depth)], np.int32)
    return build.op("Gather", build.constant(places), at) if hot.wraps else at


@rule("Gemm", "MatMul", since=_SINCE)
def one_hot_product(op: Op, build: Rewriter) -> Value | None:
    """OneHot(i) @ w -> Gather(w, i), if w is finite. An out-of-range index selects an added row of zeros."""
    made = layer_of(op) if op.operands[0].made_by("Cast", "OneHot") else None
    hot = _hot(op.operands[0], made.kernel.inputs) if made else None
    if made is None or hot is None or hot.indices.dtype not in (DType.INT32, DType.INT64):
        return None
    dtype, depth, width = op.result.dtype, made.kernel.inputs, made.kernel.outputs
    if not build.affords((depth + 1) * (width * dtype.bits // 8 + 8 * hot.wraps), [op]):
        build.refuse("the weight has other users, or the new weight would exceed the size budget")
        return None
    weight = made.kernel.tensor(dtype, transposed=True)
    if not weight.is_finite():
        build.refuse("a weight is not finite, so its product with 0 is not 0")
        return None
    table = concatenated([weight, Tensor.of(np.zeros((1, width)), dtype)], 0)
    result = build.op("Gather", build.constant(table), _rows(build, hot, depth), name=op.name)
    addend = build.constant(made.bias, dtype) if made.bias.any() else addend_of(op)
    return result if addend is ABSENT else build.op("Add", result, addend)
