"""Computing an op with onnx's reference evaluator, for the forms of an op that agree with onnxruntime.

The evaluator is silently wrong for some old opsets and ignores some attributes, so each form is listed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...ir.graph.op import Op
from ...ir.graph.value import ABSENT, Value
from ...ir.ops.base.kernels import Predicate, always, is_float
from ...ir.ops.base.refusal import Refusal, require
from ...ir.ops.cast import Cast
from ...ir.ops.signal import CosineWindow
from ...ir.types.dtypes import INTEGERS, NATIVE, Array, DType
from ...ir.types.value_types import static
from .data import decoded, encoded

# Reflecting a point into the image takes a step for each width that it lies outside.
_MAX_GRID = 16
_SMALL_INTEGERS = {DType.INT4: (-8, 7), DType.UINT4: (0, 15), DType.INT2: (-2, 1), DType.UINT2: (0, 3)}


def _shape(value: Value) -> tuple[int, ...]:
    shape = static(value.shape)
    require(shape is not None, "the size of its result is not known beforehand")
    return shape or ()


def _size(value: Value) -> int:
    return 0 if value is ABSENT else math.prod(_shape(value))


def _array(op: Op, index: int) -> Array:
    tensor = op.operand(index).tensor
    return np.zeros(0) if tensor is None else tensor.array()


def _linear(op: Op) -> int:
    return sum(map(_size, op.operands)) + _size(op.result)


def _quadratic(op: Op) -> int:
    return _size(op.operand(0)) ** 2


def _products(op: Op) -> int:
    """NumPy does these in bulk, so they count for less than a step in Python."""
    return _linear(op) + max(_size(op.operand(0)), _size(op.result)) * max(map(_size, op.operands[1:])) // 256


def _plain_sampling(op: Op) -> bool:
    if op.attr("mode") == "cubic" and op.attr("padding_mode") == "border":
        return False
    return min(_shape(op.operand(0))[2:]) > 1 and bool(np.abs(_array(op, 1)).max() <= _MAX_GRID)


def _defined_cast(op: Op) -> bool:
    source, target, x = op.operand(0).dtype, Cast(op).target, _array(op, 0).astype(np.float64)
    if source == DType.DOUBLE or target in INTEGERS - {DType.INT8, DType.UINT8}:
        return source in _SMALL_INTEGERS
    if target in _SMALL_INTEGERS or target in INTEGERS:
        low, high = _SMALL_INTEGERS.get(target, (-128, 127) if target == DType.INT8 else (0, 255))
        wraps = source in _SMALL_INTEGERS or source in INTEGERS
        return wraps or bool(((x == np.trunc(x)) & (low <= x) & (x <= high)).all())
    if target == DType.FLOAT8E8M0:
        return bool((np.isfinite(x) & (x >= 0)).all())
    if target in (DType.FLOAT8E4M3FNUZ, DType.FLOAT8E5M2FNUZ) and op.version < 24:
        return not np.isinf(x).any()
    return target != DType.BOOL


def _gives_floats(op: Op) -> bool:
    return CosineWindow(op).gives_floats


def _labels_in_range(op: Op) -> bool:
    labels = _array(op, 1)
    inside = (labels >= 0) & (labels < _shape(op.operand(0))[1])
    return bool((inside | (labels == op.attr("ignore_index", 0))).all())


class Allowed(NamedTuple):
    """From opset `since` on, with no attributes but these, if the guard holds.

    `work` bounds the evaluator's steps. Unless `any_number`, every float must be finite.
    """

    since: int
    attributes: str = ""
    guard: Predicate = always
    work: Callable[[Op], int] = _linear
    any_number: bool = False


_CAST = Allowed(19, "round_mode saturate to", _defined_cast, any_number=True)
_LOSS = Allowed(12, "ignore_index reduction", _labels_in_range, any_number=True)
_PACKING = "axis bits group_size radix"
ALLOWED = {
    "AffineGrid": Allowed(20, "align_corners", lambda op: _array(op, 1)[2:].min() > 1),
    "BitCast": Allowed(26, "to", lambda op: {op.operand(0).dtype, op.attr("to")} <= NATIVE - {DType.BOOL}),
    "BlackmanWindow": Allowed(17, "output_datatype periodic", _gives_floats),
    "Cast": _CAST,
    "CastLike": _CAST,
    "CausalConvWithState": Allowed(
        27, "activation dilation", lambda op: op.attr("dilation", 1) < 64, _products
    ),
    "CenterCropPad": Allowed(18, "axes"),
    "DFT": Allowed(17, "axis inverse onesided", lambda op: not (op.attr("inverse") and op.attr("onesided"))),
    "Det": Allowed(11, work=_quadratic),
    "DequantizePacked": Allowed(29, "format output_dtype shape"),
    "GeGLU": Allowed(29, "approximate"),
    "GridSample": Allowed(
        20,
        "align_corners mode padding_mode",
        _plain_sampling,
        lambda op: _linear(op) * 4 ** len(_shape(op.result)),
    ),
    "GroupedMatMul": Allowed(29, "transB", work=_products),
    "HammingWindow": Allowed(17, "alpha beta output_datatype periodic", _gives_floats),
    "HannWindow": Allowed(17, "output_datatype periodic", _gives_floats),
    "LinearAttention": Allowed(
        27, "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads", work=_products
    ),
    "LogCumSumExp": Allowed(29, "axis", any_number=True),
    "NegativeLogLikelihoodLoss": _LOSS,
    "Pack": Allowed(29, f"{_PACKING} output_type"),
    "ReverseSequence": Allowed(10, "batch_axis time_axis"),
    "RotaryEmbedding": Allowed(23, "interleaved num_heads rotary_embedding_dim"),
    "SoftmaxCrossEntropyLoss": _LOSS,
    "SwiGLU": Allowed(28, "alpha"),
    "TensorScatter": Allowed(24, "axis mode"),
    "Unique": Allowed(11, "axis sorted", lambda op: op.attr("sorted", 1) == 1, _quadratic),
    "Unpack": Allowed(29, _PACKING),
}


def require_listed_form(op: Op, allowed: Allowed) -> None:
    """What can be checked without reading an operand."""
    require(op.version >= allowed.since, f"its form in opset {op.version} is not supported")
    require(op.attributes.keys() <= set(allowed.attributes.split()), "an attribute is not supported")
    require(DType.STRING not in (v.dtype for v in [*op.operands, *op.results]), "strings are not supported")
    data = op.operands[:1] if op.kind == "CastLike" else op.operands
    require(all(_size(operand) for operand in data if operand is not ABSENT), "an operand is empty")


def evaluated(op: Op, allowed: Allowed | None) -> list[Array]:
    """The results of an op whose operands are constant."""
    from ..infer.bridge import IS_COMPARED, NEEDS_NEWER_ONNX, single_op_model

    feeds = {f"i{k}": _array(op, k).copy() for k, operand in enumerate(op.operands) if operand is not ABSENT}
    if allowed is not None:
        finite = all(np.isfinite(array).all() for array in feeds.values() if is_float(array.dtype))
        require((finite or allowed.any_number) and allowed.guard(op), "runtimes disagree on this form")
    require(IS_COMPARED, f"only the reference evaluator computes it, and {NEEDS_NEWER_ONNX}")

    from onnx.reference import ReferenceEvaluator

    try:
        evaluator = ReferenceEvaluator(single_op_model(op))
    except NotImplementedError:
        raise Refusal("give it one with `onnxlathe.kernel`") from None
    found: Any = iter(evaluator.run(None, {name: decoded(array) for name, array in feeds.items()}))
    return [np.zeros(0) if result.name == "" else encoded(np.asarray(next(found))) for result in op.results]
