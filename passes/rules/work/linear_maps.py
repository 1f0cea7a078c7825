"""Layers with constant weights as linear maps of channels: how to read, compose, add and build them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ....ir.analysis.followers import Followers
from ....ir.analysis.quantizers import is_quantized
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axes import broadcasts_into
from ....ir.ops.base.traits import Trait
from ....ir.ops.conv import Conv
from ....ir.ops.linear import as_layer
from ....ir.ops.windows import Window
from ....ir.tensors import windows
from ....ir.tensors.tensor import SMALL
from ....ir.types.dtypes import WIDE_FLOATS, Array
from ...rewrite.rewriter import Rewriter
from ..weights.affine.cancellation import can_cancel
from ..weights.affine.edits import WEIGHTS_OVER_BUDGET
from ..weights.affine.maps import AFFINE_KINDS, Affine, as_affine, coefficients, is_within_range
from .kernels import Kernel

# The layers that `layer_of` reads.
LINEAR_KINDS = ("Conv", "Gemm", "MatMul")
# The multiplications that the product of two weights may take.
_MAX_PRODUCT = 1 << 35


class LinearMap(NamedTuple):
    """`kernel * x + bias`, over axis 1 of an image or, if the window has no axes, over the last axis."""

    kernel: Kernel
    bias: Array
    window: Window
    # The layer whose operator and name the map takes when it is built. A pool or the identity has none.
    layer: Op | None = None

    @staticmethod
    def mean(channels: int, window: Window) -> LinearMap:
        return LinearMap(Kernel.mean(channels, math.prod(window.kernel)), np.zeros(channels), window)

    @property
    def axis(self) -> int:
        return 1 if self.window.kernel else -1

    def mapped(self, affine: Affine, rank: int | None) -> LinearMap | None:
        """The map followed by a per-channel scale and shift."""
        by_channel = affine.along(self.axis, rank)
        if by_channel is None:
            return None
        bias = self.bias * by_channel.scale + by_channel.shift
        if not can_cancel(bias):
            return None
        return self._replace(kernel=self.kernel.scaled(by_channel.scale), bias=bias)

    def then(self, other: LinearMap, limit: float = math.inf) -> LinearMap | None:
        """The composition of both maps, if its number of weights is within the limit."""
        if self.kernel.outputs != other.kernel.inputs:
            return None
        # Otherwise the product has zeros between groups, through which a NaN would reach other channels.
        if max(self.kernel.groups, other.kernel.groups) % min(self.kernel.groups, other.kernel.groups):
            return None
        window = self.window if other.window.is_pointwise else other.window.after(self.window)
        # The second layer pads with zeros, and not with the first one's bias.
        if window is None or (other.window.pads_input and self.bias.any()):
            return None
        kernel = self.kernel.then(other.kernel)
        if kernel.size > limit or kernel.size * other.kernel.inputs // kernel.groups > _MAX_PRODUCT:
            return None
        offset = other.kernel.offset(self.bias)
        if not can_cancel(offset):
            return None
        layer = (self.layer or other.layer) if other.window.is_pointwise else (other.layer or self.layer)
        return LinearMap(kernel, other.bias + offset, window, layer)

    def holds(self, other: LinearMap) -> bool:
        """Whether this map has a weight in every position where the other has one."""
        mine, its = self.kernel, other.kernel
        if (mine.outputs, mine.inputs) != (its.outputs, its.inputs) or its.groups % mine.groups:
            return False
        return self.window.places_of(other.window) is not None

    def plus(self, others: Sequence[LinearMap]) -> LinearMap:
        """The sum with maps that this one holds."""
        strides, placed = windows.strides_of(self.window.kernel), []
        for other in others:
            places = tuple(map(np.array, self.window.places_of(other.window) or ()))
            placed.append((other.kernel.regrouped(self.kernel.groups), windows.offsets(places, strides)))
        bias = self.bias + sum(other.bias for other in others)
        return self._replace(kernel=self.kernel.plus(placed), bias=bias)


def addend_of(op: Op) -> Value:
    """The addend of a Gemm if it is not a per-column bias, and otherwise `ABSENT`."""
    addend = op.operand(2) if op.kind == "Gemm" else ABSENT
    is_bias = addend.is_constant and broadcasts_into(addend.shape, (1, *(op.result.shape or ())[-1:]))
    return ABSENT if is_bias else addend


def kernel_of(op: Op) -> Kernel | None:
    """The constant weight of a layer on wide floats that is not quantized, without any scale."""
    if op.kind not in LINEAR_KINDS or op.result.dtype not in WIDE_FLOATS or not op.operand(1).is_constant:
        return None
    layer = as_layer(op)
    x, weight = layer.x, layer.constant_weight
    if weight is None or not x.shape or x.tensor or layer.transposes_x or is_quantized(op):
        return None
    if len(weight.shape) != (x.rank if op.kind == "Conv" else 2) or weight.dtype != x.dtype:
        return None
    return Kernel.of(weight, layer.groups, transposed=layer.input_axis == 0)


def layer_of(op: Op) -> LinearMap | None:
    """The map of a layer, without its `addend_of`, if its constants may be combined with others."""
    if (kernel := kernel_of(op)) is None:
        return None
    alpha, beta = as_layer(op).alpha, as_layer(op).beta
    if not is_within_range(np.array([alpha, beta])):
        return None
    # A trained layer's weights are nowhere near overflow, so large ones are not read to see that.
    if any(tensor.nbytes <= SMALL and not is_within_range(tensor.array()) for tensor in kernel.sources):
        return None
    window = Conv(op).plain_window if op.kind == "Conv" else Window.point(0)
    given = op.operand(2)
    if window is None or (addend_of(op) is not ABSENT and beta != 1):
        return None
    bias = np.zeros(()) if given is addend_of(op) else coefficients(given)
    if bias is None or bias.size not in (1, kernel.outputs) or not can_cancel(bias * beta):
        return None
    return LinearMap(kernel.scaled(alpha), np.broadcast_to(bias.ravel() * beta, kernel.outputs), window, op)


def affine_of(op: Op) -> tuple[Value, Affine] | None:
    """The x and the map, if the op only scales and shifts x."""
    return as_affine(op) if op.kind in AFFINE_KINDS and not is_quantized(op) else None


def private_op(value: Value) -> Op | None:
    """The producer of any kind, if it is erased along with the value's only user."""
    op = value.producer
    return value.private_producer(op.kind) if op is not None and len(op.results) == 1 else None


def needs_its_nans(op: Op, build: Rewriter) -> bool:
    """Whether a later op would pass over a NaN in the op's result, but not over an infinity.

    Two layers make NaN of an infinity whose terms have both signs, and their merged weights keep it infinite.
    """
    return build.table(Followers, build.root).lead_to(op, Trait.IGNORES_NAN | Trait.LOCATES)


def build_layer(build: Rewriter, made: LinearMap, x: Value, going: Sequence[Op]) -> Value | None:
    """Apply the map to x, if its weights fit the size budget once the ops in `going` are erased."""
    layer, dtype, has_bias = made.layer, x.dtype, bool(made.bias.any())
    assert layer is not None
    if not build.affords((made.kernel.size + has_bias * made.bias.size) * dtype.bits // 8, going):
        build.refuse(WEIGHTS_OVER_BUDGET)
        return None
    weight = made.kernel.tensor(dtype, made.window.kernel, transposed=as_layer(layer).input_axis == 0)
    if weight.nbytes <= SMALL and not is_within_range(weight.array()):
        build.refuse("the merged weights would be too large or too small")
        return None
    operands = [x, build.constant(weight), *([build.constant(made.bias, dtype)] if has_bias else [])]
    attributes: dict[str, Any] = {**layer.attributes, "alpha": None, "beta": None}
    if layer.kind == "Conv":
        attributes |= made.window.attributes | {"group": made.kernel.groups}
    if layer.kind == "MatMul":
        result = build.op("MatMul", *operands[:2], name=layer.name)
        return build.op("Add", result, operands[2]) if has_bias else result
    return build.op(layer.kind, *operands, name=layer.name, **attributes)
