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
from ...ir.ops.attention import Attention
from ...ir.ops.base.kernels import Predicate, always, is_float
from ...ir.ops.base.refusal import Refusal, require
from ...ir.ops.cast import Cast
from ...ir.ops.linear import as_layer
from ...ir.ops.windows import WINDOW_ATTRIBUTES, Window
from ...ir.types.dtypes import FLOATS, INTEGERS, NATIVE, WIDE_FLOATS, Array, DType
from ...ir.types.value_types import static
from .data import decoded, encoded

_WINDOW = " ".join(WINDOW_ATTRIBUTES)
_RECURRENT = "direction hidden_size layout"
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


def _windows(op: Op) -> int:
    """Each element of the result reads a dilated window of the padded operand."""
    shape, window = _shape(op.operand(0)), Window.of(op, op.operand(1).shape)
    span = math.prod(window.kernel) * math.prod(window.dilations)
    margin = 2 * max(map(abs, window.pads), default=0)
    padded = math.prod(shape[:2]) * math.prod(size + margin for size in shape[2:])
    channels = shape[1] if "Conv" in op.kind else 1
    return padded + max(_size(op.operand(0)), _size(op.result)) * span * channels


def _einsum_work(op: Op) -> int:
    return math.prod(map(_size, op.operands)) // 64 + _linear(op)


def _few_operands(count: int) -> Predicate:
    return lambda op: all(operand is ABSENT for operand in op.operands[count:])


def _plain_convolution(op: Op) -> bool:
    window = Window.of(op)
    return window.auto_pad == "NOTSET" or not window.is_dilated


def _plain_pool(op: Op) -> bool:
    """The two differ on a window that hangs over the end, and on automatic pads that would be negative."""
    window = Window.of(op)
    if window.ceil_mode or (window.skips_elements and window.auto_pad != "NOTSET"):
        return False
    return _plain_convolution(op) and op.operand(0).dtype in WIDE_FLOATS and len(op.results) == 1


def _plain_scores(op: Op) -> bool:
    """Where the scores are a result, the evaluator caps the raw ones, and onnxruntime masks with a number."""
    attention = Attention(op)
    stage = attention.scores_stage if len(op.results) > 3 else None
    masked = attention.is_causal or attention.mask.dtype == DType.BOOL or attention.lengths is not ABSENT
    return not (stage == 0 and attention.softcap) and not (stage == 2 and masked)


def _plain_sampling(op: Op) -> bool:
    if op.attr("mode") == "cubic" and op.attr("padding_mode") == "border":
        return False
    return min(_shape(op.operand(0))[2:]) > 1 and bool(np.abs(_array(op, 1)).max() <= _MAX_GRID)


def _plain_resize(op: Op) -> bool:
    """Integers are rounded differently, and a ratio that is not exact puts ties on either side."""
    before, after = _shape(op.operand(0)), _shape(op.result)
    ratios = [new / old for old, new in zip(before, after, strict=True)]
    scales = _array(op, 2)
    if scales.size and [s for s in scales.tolist() if s != 1] != [r for r in ratios if r != 1]:
        return False
    transform = op.attr("coordinate_transformation_mode", "half_pixel")
    if transform not in ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"):
        return False
    if any(new == 1 != old for old, new in zip(before, after, strict=True)):
        return False
    if op.attr("mode", "nearest") == "nearest":
        if transform == "asymmetric" or transform == "align_corners":
            return transform == "asymmetric" and all(math.log2(ratio).is_integer() for ratio in ratios)
        rounds = op.attr("nearest_mode", "round").startswith("round")
        return all(math.log2(ratio).is_integer() or (rounds and ratio.is_integer()) for ratio in ratios)
    return op.operand(0).dtype == DType.FLOAT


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


def _quantizes_in_range(op: Op) -> bool:
    """The evaluator saturates only after a conversion to int32."""
    x, scale = (np.abs(_array(op, index).astype(np.float64)) for index in (0, 1))
    return bool(x.max() < 2**30 * scale.min())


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
    "AffineGrid": Allowed(20, "align_corners", lambda op: min(_shape(op.result)[1:-1]) > 1),
    "Attention": Allowed(
        23,
        "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale "
        "softcap softmax_precision",
        _plain_scores,
        _products,
        any_number=True,
    ),
    "AveragePool": Allowed(7, f"{_WINDOW} ceil_mode count_include_pad", _plain_pool, _windows),
    "BatchNormalization": Allowed(14, "epsilon momentum training_mode", lambda op: len(op.results) == 1),
    "BitCast": Allowed(26, "to", lambda op: {op.operand(0).dtype, op.result.dtype} <= NATIVE - {DType.BOOL}),
    "BlackmanWindow": Allowed(17, "output_datatype periodic", lambda op: op.result.dtype in FLOATS),
    "Cast": _CAST,
    "CastLike": _CAST,
    "CausalConvWithState": Allowed(
        27, "activation dilation", lambda op: op.attr("dilation", 1) < 64, _products
    ),
    "CenterCropPad": Allowed(18, "axes"),
    "Conv": Allowed(1, f"{_WINDOW} group", _plain_convolution, _windows),
    "ConvInteger": Allowed(10, f"{_WINDOW} group", _plain_convolution, _windows),
    "ConvTranspose": Allowed(
        11,
        "dilations group kernel_shape output_padding pads strides",
        lambda op: as_layer(op).groups == 1,
        _windows,
    ),
    "DFT": Allowed(17, "axis inverse onesided", lambda op: not (op.attr("inverse") and op.attr("onesided"))),
    "DequantizeLinear": Allowed(
        19, "axis block_size output_dtype", lambda op: op.attr("block_size", 0) < 4096
    ),
    "Det": Allowed(11, work=_quadratic),
    "DynamicQuantizeLinear": Allowed(11, "", lambda op: bool(_array(op, 0).any())),
    "DequantizePacked": Allowed(29, "format output_dtype shape"),
    "Einsum": Allowed(12, "equation", work=_einsum_work),
    "GRU": Allowed(7, f"{_RECURRENT} linear_before_reset", lambda op: op.operand(4) is ABSENT, _products),
    "GeGLU": Allowed(29, "approximate"),
    "GlobalAveragePool": Allowed(1),
    "GlobalMaxPool": Allowed(1),
    "GridSample": Allowed(
        20,
        "align_corners mode padding_mode",
        _plain_sampling,
        lambda op: _linear(op) * 4 ** len(_shape(op.result)),
    ),
    "GroupNormalization": Allowed(21, "epsilon num_groups stash_type"),
    "GroupedMatMul": Allowed(29, "transB", work=_products),
    "HammingWindow": Allowed(17, "alpha beta output_datatype periodic", lambda op: op.result.dtype in FLOATS),
    "HannWindow": Allowed(17, "output_datatype periodic", lambda op: op.result.dtype in FLOATS),
    "InstanceNormalization": Allowed(6, "epsilon"),
    "LRN": Allowed(1, "alpha beta bias size", lambda op: op.attr("size") % 2 == 1),
    "LSTM": Allowed(7, _RECURRENT, _few_operands(4), _products),
    "LayerNormalization": Allowed(17, "axis epsilon stash_type"),
    "LinearAttention": Allowed(
        27, "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads", work=_products
    ),
    "LogCumSumExp": Allowed(29, "axis", any_number=True),
    "LpNormalization": Allowed(1, "axis p"),
    "LpPool": Allowed(11, f"{_WINDOW} ceil_mode p", _plain_pool, _windows),
    "MatMulInteger": Allowed(10, "", lambda op: _size(op.operand(2)) <= 1, _products),
    "MaxPool": Allowed(8, f"{_WINDOW} ceil_mode storage_order", _plain_pool, _windows),
    "MeanVarianceNormalization": Allowed(29, "axes epsilon"),
    "NegativeLogLikelihoodLoss": _LOSS,
    "Pack": Allowed(29, f"{_PACKING} output_type"),
    "QuantizeLinear": Allowed(
        19,
        "axis block_size output_dtype saturate",
        lambda op: op.attr("block_size", 0) < 4096 and _quantizes_in_range(op),
    ),
    "RMSNormalization": Allowed(23, "axis epsilon stash_type"),
    "RNN": Allowed(7, _RECURRENT, lambda op: op.operand(4) is ABSENT, _products),
    "Resize": Allowed(
        11,
        "axes coordinate_transformation_mode cubic_coeff_a exclude_outside mode nearest_mode",
        _plain_resize,
        lambda op: _linear(op) * max(_shape(op.operand(0))) * 4,
    ),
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
    data = op.operands[:1] if op.kind in ("Resize", "CastLike") else op.operands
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
