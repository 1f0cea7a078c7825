"""Fusing decomposed LayerNormalization, InstanceNormalization, RMSNormalization and LpNormalization."""

from __future__ import annotations

import math

import numpy as np

from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.constants import number
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.operator import op_axis
from ....ir.ops.base.positive import is_positive
from ....ir.ops.clip import Clip
from ....ir.ops.kinds import RESHAPES
from ....ir.ops.normalization import is_model_input
from ....ir.ops.reductions import Reduce
from ....ir.ops.softmax import Softmax
from ....ir.types.dtypes import DType
from ....ir.types.value_types import static
from ...rewrite.patterns import P, rewrites
from ...rewrite.portability import introduces
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .formulas import beside, build_before, replace_result, with_scalar
from .moments import Normalized, corrected_variance, normalizations, spans, with_shift

# These operators hold their statistics and epsilon in float32, so doubles would lose precision.
_TYPES = (DType.FLOAT, DType.FLOAT16)


def _candidates(op: Op, *, centered: bool = True) -> list[Normalized]:
    """The normalizations around a square root, those that cover the most ops first."""
    found = normalizations(op, centered=centered) if op.result.dtype in _TYPES else []
    return [*found, *(_in_half_precision(found[0]) if found else ())][::-1]


def _in_half_precision(norm: Normalized) -> list[Normalized]:
    """The operators compute in float32 anyway, so they absorb Casts from float16 and back."""
    up, down = norm.x.made_by("Cast"), norm.value.private_user("Cast")
    if up is None or down is None or norm.scale is not None or norm.shift is not None:
        return []
    if not up.operands[0].dtype == down.result.dtype == DType.FLOAT16:
        return []
    norm = norm._replace(value=down.result, x=up.operands[0])
    times = down.result.private_user("Mul")
    if times is None:
        return with_shift(norm)
    scale = times.operands[1 - times.operands.index(down.result)]
    return [norm, *with_shift(norm._replace(value=times.result, scale=scale))]


def _sizes(norm: Normalized, axes: tuple[int, ...]) -> tuple[int, ...] | None:
    """The shape of a scale along these axes, if it is static and not empty and the parameters have it."""
    sizes = static(tuple(known_shape(norm.x)[axis] for axis in axes))
    if not sizes or not all(sizes):
        return None
    return sizes if spans(norm.scale, norm.x, axes) and spans(norm.shift, norm.x, axes) else None


def _fuse(build: Rewriter, kind: str, norm: Normalized, sizes: tuple[int, ...]) -> bool:
    """Replace a normalization by `kind`, with ones and zeros for the parameters that it lacks."""
    dtype, is_by_channel = norm.x.dtype, kind == "InstanceNormalization"
    parameters = [(norm.scale, 1)]
    if norm.shift is not None or is_by_channel:
        parameters.append((norm.shift, 0))
    missing = sum(given is None for given, _ in parameters)
    if not build.affords(missing * math.prod(sizes) * dtype.bits // 8, []):
        build.refuse(f"the scale that {kind} needs would exceed the size budget")
        return False
    build_before(build, norm.value)
    operands = []
    for given, neutral in parameters:
        value = given or build.constant(np.full(sizes, neutral), dtype)
        operands.append(value if value.shape == sizes else build.op("Reshape", value, shape=sizes))
    axis = None if is_by_channel else -len(sizes)
    fused = build.op(kind, norm.x, *operands, axis=axis, epsilon=norm.epsilon)
    return replace_result(build, norm.value, fused)


def _is_trailing(norm: Normalized) -> bool:
    return norm.axes[0] + len(norm.axes) == norm.x.rank


def _per_channel(norm: Normalized) -> tuple[int, ...] | None:
    """The shape of the parameters, if this is an instance normalization."""
    return _sizes(norm, (1,)) if _is_trailing(norm) and norm.axes[0] == 2 else None


def _is_safe_instance(norm: Normalized, build: Rewriter) -> bool:
    """Whether x is an input, or the normalized axes are provably not empty, as after a convolution."""
    is_given = is_model_input(norm.x) and norm.x.dtype == DType.FLOAT  # onnxruntime casts a float16 one
    if is_given or all(is_positive(known_shape(norm.x)[axis]) for axis in norm.axes):
        return True
    build.refuse("onnxruntime's InstanceNormalization crashes on a computed image that has no pixels")
    return False


def _per_position(norm: Normalized) -> tuple[int, ...] | None:
    """The shape of the parameters, if they lie along the normalized axes and those are the last."""
    return _sizes(norm, norm.axes) if _is_trailing(norm) else None


@rule("Sqrt", "Pow", since=17)
def layer_normalization(op: Op, build: Rewriter) -> bool:
    """(x - mean) / Sqrt(variance + e) * s + b -> LayerNormalization(x, s, b), over the trailing axes.

    Those dimensions must be static. A scale or shift of another shape remains a separate op.
    """
    for norm in _candidates(op):
        if sizes := _per_position(norm):
            return _fuse(build, "LayerNormalization", norm, sizes)
        if _per_channel(norm):
            break
    return False


@rule("Sqrt", "Pow", since=7)
def instance_normalization(op: Op, build: Rewriter) -> bool:
    """(x - mean) / Sqrt(variance + e) * s + b -> InstanceNormalization(x, s, b).

    The normalization must cover all axes but the first two. Below opset 17 a layer normalization is left
    decomposed, because onnxruntime recognizes it and runs it faster than this form.
    """
    # The statistics must have a known number of channels.
    if op.result.shape is None or not static(op.result.shape[1:]):
        return False
    for norm in _candidates(op):
        if sizes := _per_channel(norm):
            return _is_safe_instance(norm, build) and _fuse(build, "InstanceNormalization", norm, sizes)
        if norm.scale is not None and _per_position(norm):
            break
    return False


def _grouped_image(norm: Normalized) -> tuple[Value, Op] | None:
    """The channels-last tensor whose groups of channels are normalized, and the op that joins them again."""
    split, join, shape = norm.x.made_by(*RESHAPES), norm.value.private_user(*RESHAPES), known_shape(norm.x)
    if split is None or join is None:
        return None
    if norm.axes != (*range(1, len(shape) - 2), len(shape) - 1):
        return None
    sizes, image = _sizes(norm, (len(shape) - 2, len(shape) - 1)), split.operands[0]
    if sizes is None or not image.shape == join.result.shape == (*shape[:-2], math.prod(sizes)):
        return None
    return image, join


@rule("Sqrt", "Pow", since=7)
def channels_last_group_normalization(op: Op, build: Rewriter) -> bool:
    """Keras's group normalization of [n, h, w, groups, c] -> InstanceNormalization of [n, groups, c*h, w].

    The Transposes that this adds cancel against those of the surrounding convolutions.
    """
    if op.result.dtype not in _TYPES or (op.result.rank or 0) < 4:
        return False
    for norm in normalizations(op, centered=True)[::-1]:
        if found := _grouped_image(norm):
            break
    else:
        return False
    (image, join), (*_, groups, size) = found, known_shape(norm.x)
    rank, dtype = len(known_shape(image)), image.dtype
    assert isinstance(groups, int)
    if not _is_safe_instance(norm, build) or not build.affords(2 * groups * dtype.bits // 8, []):
        return False
    build.at(join)
    x = build.op("Transpose", image, perm=[0, rank - 1, *range(1, rank - 1)])
    # Each 0 in these targets copies a dimension that is also 0.
    shape, rest = build.op("Shape", x), [1] * (rank - 3)
    target = build.op("Mul", shape, build.constant([1, 1, size, *rest], DType.INT64))
    target = build.op("Div", target, build.constant([1, size, 1, *rest], DType.INT64))
    neutral = [build.constant(np.full(groups, fill), dtype) for fill in (1, 0)]
    y = build.op("InstanceNormalization", build.op("Reshape", x, target), *neutral, epsilon=norm.epsilon)
    y = build.op("Reshape", y, shape)
    for kind, parameter in (("Mul", norm.scale), ("Add", norm.shift)):
        if parameter is not None:
            y = build.op(kind, y, build.op("Reshape", parameter, shape=[groups * size, 1, *rest]))
    return replace_result(build, join.result, build.op("Transpose", y, perm=[0, *range(2, rank), 1]))


@rule("Sqrt", "Pow", since=7)
def variance_of_centered(op: Op, build: Rewriter) -> bool:
    """Max(mean(d * d) - mean(d)**2, 0) + e -> mean(d * d) + e under a square root, where d = x - mean(x)."""
    found = corrected_variance(op) if op.result.dtype in (*_TYPES, DType.DOUBLE) else None
    return found is not None and replace_result(build, *found)


@introduces("RMSNormalization")
@rule("Sqrt", "Pow", since=23)
def rms_normalization(op: Op, build: Rewriter) -> bool:
    """x / Sqrt(mean(x * x) + e) * s -> RMSNormalization(x, s), over trailing axes with static dimensions."""
    for norm in _candidates(op, centered=False):
        if norm.shift is None and (sizes := _per_position(norm)):
            return _fuse(build, "RMSNormalization", norm, sizes)
    return False


@introduces("ReduceL2", always=True)
@rewrites(
    P("Sqrt", P("ReduceSum", P("Mul", "x", "x"), ..., name="total")),
    P("Sqrt", P("ReduceSum", P("Pow", "x", 2), ..., name="total")),
    P("Sqrt", P("ReduceSumSquare", "x", ..., name="total")),
    P("ReduceSum", P("Abs", "x"), ..., name="total"),
    since=7,
)
def vector_norm(op: Op, build: Rewriter, x: Value, total: Op) -> Value | None:
    """Sqrt(ReduceSum(x * x)) -> ReduceL2(x), and ReduceSum(Abs(x)) -> ReduceL1(x)."""
    if op.result.dtype != DType.FLOAT or not (axes := Reduce(total).axes):
        return None
    return build.op("ReduceL1" if total is op else "ReduceL2", x, axes=axes, keepdims=total.attr("keepdims"))


def _zero_test(condition: Value) -> Value | None:
    """The n of Equal(n, 0)."""
    return beside(condition.made_by("Equal"), 0)


def _clamped(value: Value) -> tuple[Value, float] | None:
    """The n and c of Max(n, c) or Clip(n, c)."""
    op = value.made_by("Clip")
    if op is not None and op.has("min") and not op.has("max") and (least := Clip(op).low) is not None:
        return op.operands[0], least
    return next(with_scalar(value.made_by("Max")), None)


def _least_norm(x: Value, axis: int) -> tuple[float, bool]:
    """A lower bound on the nonzero norms along an axis, and whether a norm may be zero."""
    if (cast := x.made_by("Cast")) and cast.operands[0].dtype.numpy_name.startswith(("int", "uint", "bool")):
        return 1, True
    softmax = x.made_by("Softmax")
    if softmax and Softmax(softmax).has_one_axis and op_axis(softmax) == axis:
        # A lower bound on the largest of fewer than 2**31 numbers that sum to one.
        return 2.0**-32, False
    return 0, True


@introduces("LpNormalization", always=True)
@rule("Div", "Where", since=7)
def lp_normalization(op: Op, build: Rewriter) -> Value | None:
    """x / norm(x) -> LpNormalization(x), if a zero vector gives zero and no clamp affects any other vector.

    That holds for Where(norm == 0, 0, x / norm), for a clamped norm of integers, and after Softmax.
    """
    division = op if op.kind == "Div" else op.operands[2].private_producer("Div")
    if division is None or op.result.dtype not in (DType.FLOAT, DType.DOUBLE):
        return None
    x, norm = division.operands
    if expand := norm.made_by("Expand"):
        norm = expand.operands[0]
    guarded, floor = op is not division, 0.0
    if guarded and (_zero_test(op.operands[0]) is not norm or number(op.operands[1]) != 0):
        return None
    if clamp := _clamped(norm):
        norm, floor = clamp
    elif (choice := norm.made_by("Where")) and _zero_test(choice.operands[0]) is choice.operands[2]:
        # Elements whose squares underflow have a zero norm too. They become zero, and were below 1e-22.
        norm, guarded = choice.operands[2], number(choice.operands[1]) == 1
    reduction = norm.made_by("ReduceL1", "ReduceL2")
    if reduction is None or reduction.operands[0] is not x or not Reduce(reduction).keeps_dims:
        return None
    axes = Reduce(reduction).axes
    if axes is None or len(axes) != 1 or op.result.shape != x.shape:
        return None
    least, may_be_zero = _least_norm(x, axes[0])
    if not floor <= least or (may_be_zero and not guarded and floor <= 0):
        build.refuse("LpNormalization would differ on vectors whose norm is zero or below the clamp")
        return None
    return build.op("LpNormalization", x, axis=axes[0], p=1 if reduction.kind == "ReduceL1" else 2)
