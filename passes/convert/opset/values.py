"""The changes of meaning that concern only some operand values, and whether an op can meet those."""

from __future__ import annotations

import math

import numpy as np

from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.clip import clamp_of, finite_range
from ....ir.ops.kinds import ARG_REDUCTIONS, SELECTIONS
from ....ir.types.dtypes import INTEGER_RANGES, DType

# From this opset on, a saturating Cast to an FNUZ float takes an infinity to the largest number, not to NaN.
SATURATED_INFINITY_SINCE = 24
# From this opset on, the mask of an Attention is padded with -inf to the number of keys, and not broadcast.
PADDED_MASK_SINCE = 24
# From this opset on, onnxruntime runs the function body of Attention. Its kernel for the earlier ones pads no
# mask, and takes the lowest number in a mask for -inf.
ATTENTION_BODY_SINCE = 25
# From this opset on, MeanVarianceNormalization has an epsilon, which onnxruntime omits before.
MEAN_VARIANCE_EPSILON_SINCE = 29
MEAN_VARIANCE_AXES = (0, 2, 3)
_FNUZ = (DType.FLOAT8E4M3FNUZ, DType.FLOAT8E5M2FNUZ)
_WITHOUT_INFINITY = (*_FNUZ, DType.FLOAT8E4M3FN, DType.FLOAT4E2M1, DType.FLOAT8E8M0)
_DEPTH = 8


def bounds_of(value: Value, depth: int = _DEPTH) -> tuple[float, float]:
    """Bounds on the elements that are not NaN."""
    op = value.producer
    least, most = (
        (0, 1) if value.dtype == DType.BOOL else INTEGER_RANGES.get(value.dtype, (-math.inf, math.inf))
    )
    if (
        (tensor := value.tensor) is not None
        and tensor.readable
        and tensor.size
        and value.dtype != DType.STRING
    ):
        low, high = float(tensor.array().min()), float(tensor.array().max())
        return (least, most) if math.isnan(low) else (low, high)
    if op is None or not depth:
        return least, most
    if op.kind in ARG_REDUCTIONS:
        return 0, most
    if (clamp := clamp_of(op)) is not None:
        low, high = bounds_of(clamp.x, depth - 1)
        return clamp.of(low), clamp.of(high)
    return bounds_of(op.operands[0], depth - 1) if op.kind in SELECTIONS else (least, most)


def may_saturate_infinity(op: Op) -> bool:
    """Whether a Cast or CastLike may take an infinity to an FNUZ float with saturation."""
    x, saturate = op.operand(0), op.attributes.get("saturate")
    if saturate is not None and saturate.value == 0:
        return False
    dtype = op.attr("to") if op.op_type == "Cast" else op.operand(1).dtype
    return dtype in _FNUZ and x.dtype not in _WITHOUT_INFINITY and any(map(math.isinf, bounds_of(x)))


def hiding_limit(mask: Value) -> float | None:
    """The number below which onnxruntime's kernel hides a key, if the mask may hold a finite one."""
    if mask.dtype not in (DType.FLOAT, DType.FLOAT16):
        return None
    lowest = mask.dtype.numpy.type(finite_range(mask.dtype)[0])
    may_hold = bounds_of(mask)[0] <= lowest
    if (tensor := mask.tensor) is not None and tensor.readable:
        may_hold = (tensor.array() == lowest).any()
    return float(np.nextafter(lowest, np.zeros_like(lowest))) if may_hold else None


def covers_keys(op: Op) -> bool:
    """Whether the mask of an Attention, if it has one, provably has a column for each key."""
    keys, mask, past = op.operand(1), op.operand(3), op.operand(4)
    if mask is ABSENT:
        return True
    shapes = [x.shape for x in (keys, past) if x is not ABSENT]
    lengths = [shape[-2] for shape in shapes if shape is not None and len(shape) > 1]
    return len(lengths) == len(shapes) and mask.shape is not None and mask.shape[-1:] == (sum(lengths),)
