"""The forms of operators that a target can avoid, and replacements for those that no other rule removes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Collection

import numpy as np

from ....ir.graph.module import Module
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axes import either_order, inverse
from ....ir.ops.base.constants import number
from ....ir.ops.base.construction import dtype_of, rank_of, rebuild, size_of, static_size
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.operator import op_axis
from ....ir.ops.base.positive import has_pixels, is_filled
from ....ir.ops.base.refusal import known, require
from ....ir.ops.concat import Concat, Split
from ....ir.ops.einsum import Einsum
from ....ir.ops.kinds import MEASURING
from ....ir.ops.normalization import InstanceNormalization
from ....ir.ops.pad import Pad
from ....ir.ops.pool import Pool
from ....ir.ops.recurrent import Recurrent
from ....ir.ops.resize import Resize
from ....ir.ops.softmax import Softmax
from ....ir.types.dtypes import DType
from ....ir.types.value_types import static, with_axis
from ...rewrite.portability import FORMS, Form
from ...rewrite.rewriter import Rewriter
from ...rules.operators.assumptions import NO_EMPTY_TENSOR
from .rule import decomposes

_MAX_BEFORE = 48
_END = 2**31 - 1  # beyond any axis, and within the 32 bits that some runtimes read


def _crops(op: Op) -> bool:
    return any(isinstance(amount, int) and amount < 0 for amount in Pad(op).pads or ())


def _is_uneven(op: Op) -> bool:
    sizes = {result.shape for result in op.results}
    return Split(op).is_counted and None not in sizes and len(sizes) > 1


def _has_slopes_off_channels(op: Op) -> bool:
    x, slope = op.operands
    if x.rank is None or slope.shape is None:
        return False
    return any(size != 1 and axis != 1 for axis, size in enumerate(slope.shape, x.rank - len(slope.shape)))


def _repeats_default_activations(op: Op) -> bool:
    return tuple(op.attr("activations", ())) == ("Sigmoid", "Tanh", "Tanh") * 2


def _reshape_target(op: Op) -> list[int] | None:
    """The shape of the result with a -1, if it has exactly one unknown dimension and no empty axis."""
    target = [size if isinstance(size, int) else -1 for size in op.result.shape or ()]
    return target if target.count(-1) == 1 and 0 not in target else None


def _grouped_image(op: Op) -> tuple[Value, Op] | None:
    """x and the middle op, if the op ends Reshape(InstanceNormalization(Reshape(x))) of a dynamic image."""
    norm = op.operands[0].made_by("InstanceNormalization")
    if norm is None or (first := norm.operands[0].made_by("Reshape")) is None:
        return None
    x, grouped = first.operands[0], first.result.shape or ()
    if x.rank != 4 or (image := known_shape(x)) != op.result.shape or static(image[2:]):
        return None
    counts = static((image[1], *grouped[1:2]))
    is_grouped = grouped[:1] == image[:1] and counts and counts[1] and not counts[0] % counts[1]
    return (x, norm) if is_grouped else None


def _joins_pooled_image(op: Op) -> bool:
    """Whether a Concat of channels joins a resampled dynamic image that was broadcast with its own mean.

    While OpenCV loads a model it takes a dynamic dimension as 0, and such a broadcast turns that into 1.
    """
    shapes = [x.shape or () for x in op.operands]
    if op_axis(op) != 1 or any(len(shape) != 4 or not isinstance(shape[1], int) for shape in shapes):
        return False
    if len({shape[2:] for shape in shapes}) == 1 or op.result.dtype != DType.FLOAT:
        return False
    before = [op]
    for each in before:
        makers = dict.fromkeys(x.producer for x in each.operands if x.producer and x.producer not in before)
        before += list(makers)[: _MAX_BEFORE - len(before)]
    return any(each.kind == "GlobalAveragePool" for each in before)


def _has_constant_condition(op: Op) -> bool:
    """A Where of constants alone is folded."""
    return op.operands[0].is_constant and any(x.tensor is None for x in op.operands)


def _shifted_erf(op: Op) -> Value | None:
    return next((x for x, other in either_order(op) if x.made_by("Erf") and number(other) == 1), None)


# A default run is not held to the forms that are added here, so they cost it no check.
NAMED_FORMS = FORMS | {
    "cropping Pad": Form("Pad", "OpenCV, tract and MNN fail on negative pads", _crops),
    "wrapping Pad": Form("Pad", "many runtimes lack wrap mode", lambda op: Pad(op).mode == "wrap"),
    "Pad with axes": Form("Pad", "OpenCV and MNN fail on its axes", lambda op: Pad(op).names_axes),
    "Resize with axes": Form("Resize", "OpenCV and MNN fail on its axes", lambda op: Resize(op).names_axes),
    "Resize without mode": Form(
        "Resize", "OpenCV and MNN do not know the default", lambda op: "mode" not in op.attributes
    ),
    "LogSoftmax without axis": Form(
        "LogSoftmax", "MNN assumes a different default", lambda op: "axis" not in op.attributes
    ),
    "default activations": Form(
        "LSTM", "OpenCV refuses activations for two directions", _repeats_default_activations
    ),
    "dynamic Squeeze": Form("Squeeze", "OpenCV treats its dynamic dimension as 1", _reshape_target),
    "AveragePool without strides": Form(
        "AveragePool", "MNN crashes on it", lambda op: "strides" not in op.attributes
    ),
    "dynamic groups": Form("Reshape", "OpenCV cannot restore the shape of the image", _grouped_image),
    "dynamic Concat": Form("Concat", "OpenCV finds that its images differ in size", _joins_pooled_image),
    "constant condition": Form("Where", "OpenCV has no boolean constants", _has_constant_condition),
    "uneven Split": Form("Split", "OpenCV and MNN fail on a smaller last part", _is_uneven),
    "slopes off channels": Form(
        "PRelu", "OpenCV and MNN apply the slopes to the channels", _has_slopes_off_channels
    ),
    "exact Gelu": Form("Gelu", "MNN approximates it", lambda op: op.attr("approximate") != "tanh"),
    "Erf plus one": Form("Add", "MNN takes it for part of a Gelu, which it approximates", _shifted_erf),
    "Einsum with ellipsis": Form("Einsum", "tract may miscompute it", lambda op: Einsum(op).has_ellipsis),
}


# Fusions may make these, since they are easier to replace than what was fused.
PASSING_FORMS = ("dynamic groups",)


def _is(op: Op, *names: str) -> bool:
    return any(NAMED_FORMS[name].kind == op.kind and NAMED_FORMS[name].matches(op) for name in names)


@decomposes("AveragePool", "LogSoftmax", "Resize", exact=True)
def state_default(op: Op, build: Rewriter) -> list[Value] | None:
    """Writes out the default value of an op's omitted `strides`, `axis` or `mode`."""
    if _is(op, "AveragePool without strides"):
        return rebuild(build, op, op.operands, strides=list(Pool(op).window.strides))
    if _is(op, "Resize without mode"):
        return rebuild(build, op, op.operands, mode=Resize(op).mode)
    if _is(op, "LogSoftmax without axis"):
        return rebuild(build, op, op.operands, axis=Softmax(op).axis)
    return None


@decomposes("LSTM", exact=True)
def omit_default_activations(op: Op, build: Rewriter) -> list[Value] | None:
    """Removes the list of activations from a bidirectional LSTM, if it holds the defaults."""
    return rebuild(build, op, op.operands, activations=None) if _is(op, "default activations") else None


@decomposes("Squeeze", exact=True)
def squeeze_as_reshape(op: Op, build: Rewriter) -> Value | None:
    """Squeeze(x) -> Reshape(x), with -1 for its one dynamic dimension."""
    target = _reshape_target(op)
    return None if target is None else build.op("Reshape", op.operands[0], shape=target)


@decomposes("Reshape")
def groups_by_channel_means(op: Op, build: Rewriter) -> Value | None:
    """Reshape(InstanceNormalization(Reshape(x))) -> the same from the means of channels, with no Shape."""
    if (found := _grouped_image(op)) is None:
        return None
    x, norm = found
    require(has_pixels(x) and x.dtype == DType.FLOAT, "its image may be empty, or is not of float32")
    channels, groups = (static_size(each, 1) or 1 for each in (x, norm.result))
    size = channels // groups

    def mean(y: Value) -> Value:
        weight = build.constant(np.full((channels, size, 1, 1), 1 / size, np.float32))
        return build.op("Conv", build.op("GlobalAveragePool", y), weight, group=groups, kernel_shape=[1, 1])

    places = build.constant(np.arange(groups).repeat(size).reshape(1, channels, 1, 1))
    scale, bias = (build.op("Gather", each, places) for each in norm.operands[1:])
    centered = build.op("Sub", x, mean(x))
    variance = build.op("Add", mean(build.op("Mul", centered, centered)), InstanceNormalization(norm).epsilon)
    normalized = build.op("Div", centered, build.op("Sqrt", variance))
    return build.op("Add", build.op("Mul", normalized, scale), bias)


def _reads_shapes(module: Module) -> bool:
    return any(op.kind in MEASURING for op in module.walk())


@decomposes("Add", exact=True)
def shifted_erf_as_difference(op: Op, build: Rewriter) -> Value | None:
    """Erf(x) + 1 -> Erf(x) - (-1), which a runtime does not take for part of a Gelu."""
    if (erf := _shifted_erf(op)) is None:
        return None
    (one,) = (operand for operand in op.operands if operand is not erf)
    return build.op("Sub", erf, build.op("Neg", one))


@decomposes("Concat")
def concat_as_padded_sum(op: Op, build: Rewriter) -> Value | None:
    """Concat(a, b) of channels -> Pad(a) + Pad(b), with zeros in the place of the other images."""
    if not _is(op, "dynamic Concat"):
        return None
    require(not Concat(op).may_leave_gap, "an operand may be empty where another is not")
    # OpenCV would then load the model, and compute with the sizes that it assumed.
    require(not build.table(_reads_shapes, build.module), "the model computes with its dynamic dimensions")
    # onnxruntime concatenates an empty batch of images whatever their sizes.
    if len({with_axis(x.shape or (), 1) for x in op.operands}) > 1 and not all(map(is_filled, op.operands)):
        build.change.assumptions.append(NO_EMPTY_TENSOR)
    ends = [0, *itertools.accumulate(static_size(x, 1) or 0 for x in op.operands)]
    spans = zip(op.operands, itertools.pairwise(ends), strict=True)
    parts = [build.op("Pad", x, pads=[0, start, 0, 0, 0, ends[-1] - end, 0, 0]) for x, (start, end) in spans]
    return functools.reduce(lambda a, b: build.op("Add", a, b), parts)


@decomposes("Where", exact=True)
def condition_from_floats(op: Op, build: Rewriter) -> list[Value] | None:
    """Where(c, a, b) -> Where(Cast(c'), a, b), where the constant c' holds c as floats."""
    if not _is(op, "constant condition"):
        return None
    numbers = build.constant(known(op.operands[0].tensor, "its condition").array(), DType.FLOAT)
    return rebuild(build, op, [build.op("Cast", numbers, to=int(DType.BOOL)), *op.operands[1:]])


@decomposes("Add", exact=True)
def bias_as_difference(op: Op, build: Rewriter) -> Value | None:
    """Relu(x) + b -> Relu(x) - (-b), for a per-channel bias. The same holds after Clip."""
    if not _is(op, "bias after activation"):
        return None
    x, bias = sorted(op.operands, key=lambda operand: operand.tensor is not None)
    return build.op("Sub", x, build.constant(-known(bias.tensor, "its bias").array(), bias.dtype))


@decomposes("AveragePool", "LpPool")
def padding_before_pool(op: Op, build: Rewriter) -> list[Value] | None:
    """Pool(x, pads) -> Pool(Pad(x)), for a pool that counts its padding as zeros."""
    if not _is(op, "padded AveragePool", "padded LpPool"):
        return None
    require(not Pool(op).window.ceil_mode, "its last window may reach beyond the padding")
    window = known(Pool(op).plain_window, "its window")
    count, pads = len(window.kernel), window.pads
    padded = build.op("Pad", op.operands[0], pads=[0, 0, *pads[:count], 0, 0, *pads[count:]])
    return rebuild(build, op, [padded], pads=None)


@decomposes("GRU", exact=True)
def explicit_zero_state(op: Op, build: Rewriter) -> list[Value] | None:
    """GRU(x) -> GRU(x, initial_h), with a state of zeros."""
    if not _is(op, "stateless GRU") or Recurrent(op).is_batch_first:
        return None
    x, (directions, _, hidden) = op.operands[0], known(static(op.operands[2].shape), "its hidden size")
    batch = size_of(build, x, [1])
    ends = (build.constant([size], DType.INT64) for size in (directions, hidden))
    shape = build.op("Concat", next(ends), batch, next(ends), axis=0)
    zeros = build.op("Expand", build.constant(0, dtype_of(x)), shape)
    return rebuild(build, op, [*map(op.operand, range(5)), zeros])


@decomposes("Pad", exact=True)
def cropping_as_slice(op: Op, build: Rewriter) -> Value | None:
    """Pad(x) with negative pads -> Slice(Pad(x)), in constant mode."""
    pad = Pad(op)
    if not _is(op, "cropping Pad") or pad.names_axes:
        return None
    amounts = known(static(pad.pads), "its padding")
    require(pad.mode == "constant" or max(amounts) <= 0, "runtimes disagree on which elements it mirrors")
    y, rank = pad.x, len(amounts) // 2
    if max(amounts) > 0:
        (y,) = rebuild(build, op, op.operands, pads=[max(amount, 0) for amount in amounts])
    axes = [axis for axis in range(rank) if min(amounts[axis], amounts[rank + axis]) < 0]
    starts = [max(-amounts[axis], 0) for axis in axes]
    ends = [min(amounts[rank + axis], 0) or _END for axis in axes]
    return build.op("Slice", y, starts=starts, ends=ends, axes=axes)


def _working_last(rank: int, working: Collection[int]) -> list[int]:
    require(rank - len(working) >= 2, "it leaves fewer than two axes unchanged")
    return sorted(range(rank), key=working.__contains__)


def _between_transposes(
    build: Rewriter, op: Op, perm: list[int], arguments: list[Value], **attributes: object
) -> Value:
    (y,) = rebuild(build, op, [build.op("Transpose", op.operands[0], perm=perm), *arguments], **attributes)
    return build.op("Transpose", y, perm=inverse(perm))


@decomposes("Pad", exact=True)
def pad_channels_first(op: Op, build: Rewriter) -> Value | None:
    """Replaces a reflect or edge Pad of the first two axes with one of the last, between Transposes."""
    if not _is(op, "mirrored channels") or Pad(op).names_axes:
        return None
    rank, amounts = rank_of(op.operands[0]), known(static(Pad(op).pads), "its padding")
    perm = _working_last(rank, [axis for axis in range(rank) if amounts[axis] or amounts[rank + axis]])
    moved = [amounts[end + axis] for end in (0, rank) for axis in perm]
    return _between_transposes(build, op, perm, op.operands[1:], pads=moved)


@decomposes("Resize")
def resize_channels_first(op: Op, build: Rewriter) -> Value | None:
    """Replaces a Resize that scales the first two axes with a Resize of the last axes, between Transposes."""
    resize = Resize(op)
    if not _is(op, "scaled channels") or resize.names_axes:
        return None
    scales = known(resize.scales, "its scale")
    perm = _working_last(len(scales), known(resize.resampled_axes, "the list of its axes"))
    moved = build.constant(np.array([scales[axis] for axis in perm], np.float32))
    given = resize.scales_operand
    operands = [moved if operand is given else operand for operand in op.operands[1:]]
    require(given is not ABSENT and op.operands.count(given) == 1, "it is malformed")
    return _between_transposes(build, op, perm, operands)
