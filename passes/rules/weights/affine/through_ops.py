"""Ops that an affine map f commutes with: `op(f(x)) == g(op(x))`, for g as f moved with the elements."""

from __future__ import annotations

import math

import numpy as np

from .....ir.analysis.enlargements import keeps_constants
from .....ir.graph.op import Op
from .....ir.ops.base.operator import axis_map
from .....ir.ops.kinds import RESHAPES, SELECTIONS
from .....ir.ops.pad import Pad
from .....ir.ops.resize import Resize
from .....ir.types.dtypes import Array
from .....ir.types.value_types import Shape, static
from .maps import MAX_COEFFICIENTS, Affine


def _reshaped(affine: Affine, source: Shape, target: Shape) -> Affine | None:
    varying = affine.varying(len(source))
    first, stop = min(varying), max(varying) + 1
    if source[:stop] == target[:stop]:
        ones = (1,) * (len(target) - stop)
        return affine.rearranged(len(source), lambda array: array.reshape(array.shape[:stop] + ones))
    # Otherwise the coefficients repeat with a period, which must fill some trailing axes of the target.
    period = static(source[first:])
    for start in reversed(range(len(target))):
        block = static(target[start:])
        if period is None or block is None or not 0 < math.prod(block) <= MAX_COEFFICIENTS or 0 in period:
            break
        if math.prod(block) % math.prod(period) == 0:
            return _repeated(affine, period, block)
    return None


def _repeated(affine: Affine, period: tuple[int, ...], block: tuple[int, ...]) -> Affine:
    def spread(array: Array) -> Array:
        array = np.resize(np.broadcast_to(array, period), block)
        for axis in range(array.ndim):
            if (array == array.take([0], axis)).all():
                array = array.take([0], axis)
        return array

    return affine.rearranged(len(period), spread)


def _commutes(op: Op, affine: Affine) -> bool:
    """Whether the op commutes with this map, provided that the elements it mixes share their coefficients."""
    match op.kind:
        case "Relu" | "LeakyRelu":
            return bool((affine.scale > 0).all()) and not affine.shifts
        case "MaxPool" | "GlobalMaxPool":
            return not affine.scales  # see `caps_infinity`
        case "AveragePool" | "GlobalAveragePool":
            return not affine.shifts or keeps_constants(op)
        case "Resize":
            return not Resize(op).crops
        case "Pad":
            pad = Pad(op)
            return pad.mode != "constant" or (pad.value == 0 and not affine.shifts)
        case "ReduceMean" | "ReduceSum" | "RotaryEmbedding":
            return not affine.shifts
    return op.kind in (*SELECTIONS, "DepthToSpace", "SpaceToDepth")


def commuted(op: Op, affine: Affine, *, forward: bool) -> Affine | None:
    """The map on the result that equals one on the first operand, or with `forward=False` the reverse."""
    if not op.operands or not _commutes(op, affine):
        return None
    if not affine.shape:
        return affine
    if (axes := axis_map(op)) is None:
        return None
    way = 1 if forward else -1
    source, target = (axes.layout.source, axes.layout.shape)[::way]
    if op.kind in RESHAPES:
        return _reshaped(affine, source, target)
    old, new = (axes.operands[0] or (), axes.results[0])[::way]
    varying = [old[axis] for axis in affine.varying(len(old))]
    for label in varying:
        if label in axes.mixed or label not in new or source[old.index(label)] != target[new.index(label)]:
            return None
    shared = [old.index(label) for label in new if label in varying]

    def moved(array: Array) -> Array:
        others = [axis for axis in range(len(old)) if axis not in shared]
        shape = [array.shape[old.index(label)] if label in varying else 1 for label in new]
        return array.transpose(shared + others).reshape(shape)

    return affine.rearranged(len(old), moved)
