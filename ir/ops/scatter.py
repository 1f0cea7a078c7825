"""The operators that write elements at positions that an operand gives."""

from __future__ import annotations

import math

import numpy as np

from ..dims.expressions import unknown
from ..graph.op import Op
from ..graph.raw_builder import RawBuilder
from ..graph.value import Value, store
from ..types.dtypes import Array, DType
from ..types.value_types import static, with_axis
from .base.axis_map import AxisMap, by_equation, every_axis
from .base.constants import number
from .base.construction import static_size
from .base.conversion import Earlier, Editor, Steps
from .base.facts import Inferred, axis_of, like
from .base.kernels import Deferred, always, common_type, integral, one_axis
from .base.marks import decomposition, lowers_from, raises_to
from .base.operator import Operator, kernel, operator
from .base.refusal import known, require
from .base.traits import Trait
from .clip import bounds_of
from .gather import flat_positions, row_numbers

_COMBINE = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@operator("ScatterND")
class Scatter(Operator):
    traits = Trait.KEEPS_TYPE

    @property
    def overwrites(self) -> bool:
        """Whether an update replaces an element, and is not combined with it."""
        return bool(self.op.attr("reduction", "none") == "none")

    @lowers_from(18, only="ScatterElements ScatterND")
    def without_extrema(self, form: Earlier) -> None:
        reduction = form.literal("reduction")
        require(reduction not in ("max", "min"), f"with the reduction {reduction}")

    @decomposition(exact=True, only="ScatterND")
    def scatter_as_concat(self, build: RawBuilder) -> Value:
        """ScatterND(x, constant indices, u) -> Concat of u and the Slices of x around it.

        Indices that form no box give a Gather from the rows of x and u. The shapes must be static.
        """
        x, indices, updates = self.op.operands
        require(self.overwrites, "it has a reduction")
        require(indices.tensor is not None, "its indices are computed")
        assert indices.tensor is not None
        shape, given = known(static(x.shape), "its shape"), indices.tensor.array()
        depth = given.shape[-1]
        require(given.size and 0 not in shape, "it is empty")
        rows = row_numbers(given, shape[:depth]).ravel()
        require(len(set(rows.tolist())) == rows.size, "an index is repeated")
        places = np.unravel_index(rows, shape[:depth])
        box = [range(along.min(), along.max() + 1) for along in places]
        if math.prod(map(len, box)) == rows.size and (np.diff(rows) > 0).all():
            return _framed(
                build, x, build.op("Reshape", updates, shape=[*map(len, box), *shape[depth:]]), box
            )
        order = np.arange(math.prod(shape[:depth]))
        order[rows] = order.size + np.arange(rows.size)
        parts = (build.op("Reshape", part, shape=[-1, *shape[depth:]]) for part in (x, updates))
        picked = build.op("Gather", build.op("Concat", *parts, axis=0), build.constant(order, DType.INT64))
        return build.op("Reshape", picked, shape=list(shape))


def _framed(build: RawBuilder, x: Value, inner: Value, box: list[range]) -> Value:
    """x with `inner` in the place of a box on its first axes."""
    for axis, span in reversed(list(enumerate(box))):
        starts, ends = [each.start for each in box[:axis]], [each.stop for each in box[:axis]]
        before, after = (
            [build.op("Slice", x, starts=[*starts, start], ends=[*ends, end])] if start < end else []
            for start, end in ((0, span.start), (span.stop, static_size(x, axis) or 0))
        )
        inner = build.op("Concat", *before, inner, *after, axis=axis) if before or after else inner
    return inner


@operator("Scatter ScatterElements")
class ScatterElements(Scatter):
    predecessor = "Scatter"
    default_axis = 0

    def axis_map(self) -> AxisMap | None:
        """b * d, b * d, b * d -> b * d. The indices may be shorter than the data along any axis."""
        data, indices = self.x.shape or (), self.op.operand(1).shape or ()
        named = self.axis % max(len(data), 1)
        sizes = enumerate(zip(data, indices, strict=False))
        labels = " ".join(f"i{axis}" if a == b and axis != named else "*" for axis, (a, b) in sizes)
        return by_equation(self.op, f"{labels}, {labels}, {labels} -> {labels}")

    @raises_to(11, only="Scatter")
    def renamed(self, edit: Editor) -> Steps:
        yield
        store(self.op, "op_type", "ScatterElements")


@operator("TensorScatter")
class TensorScatter(Operator):
    default_axis = -2


def _scattered(x: Array, depth: int, rows: Array, updates: Array, reduction: str) -> Deferred:
    """`x` with its first `depth` axes taken as one, and `updates` written at `rows` of that."""
    rest, flat = x.shape[depth:], rows.reshape(-1)
    require(updates.shape == rows.shape + rest, "the updates have the wrong shape")
    if reduction == "none":
        require(len(set(flat.tolist())) == flat.size, "an index is repeated, so the result is not defined")
    else:
        require(reduction in _COMBINE and x.dtype.kind in "fiub", "the reduction is not defined")

    def compute() -> Array:
        result = x.copy().reshape(math.prod(x.shape[:depth]), *rest)
        if reduction == "none":
            result[flat] = updates.reshape(flat.size, *rest)
        else:
            _COMBINE[reduction].at(result, flat, updates.reshape(flat.size, *rest))
        return result.reshape(x.shape)

    return Deferred(x.shape, common_type(x, updates), compute)


def _keeps_bits(op: Op) -> bool:
    return Scatter(op).overwrites or integral(op)


@kernel("Scatter", "ScatterElements", exact=_keeps_bits, data=1)
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Deferred:
    return _scattered(x, x.ndim, flat_positions(x, indices, axis), updates, reduction)


@kernel("ScatterND", exact=_keeps_bits, data=1)
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Deferred:
    depth = indices.shape[-1]
    return _scattered(x, depth, row_numbers(indices, x.shape[:depth]), updates, reduction)


@operator("OneHot", Trait.STEPS)
class OneHot(Operator):
    def infer(self) -> Inferred:
        indices, depth, values = self.op.operands
        if indices.shape is None:
            return like(values, None)
        axis, count = axis_of(self.axis, len(indices.shape) + 1), number(depth)
        size = int(count) if count is not None and 1 <= count < 2**63 else unknown()
        return like(values, (*indices.shape[:axis], size, *indices.shape[axis:]))

    def axis_map(self) -> AxisMap | None:
        """a b -> a b *"""
        labels = [f"i{axis}" for axis in every_axis(self.x)]
        axis = self.axis % (len(labels) + 1)
        result = [*labels[:axis], "*", *labels[axis:]]
        return by_equation(self.op, f"{' '.join(labels)} -> {' '.join(result)}")

    @raises_to(11, needs_facts=True)
    def no_negative_index(self, edit: Editor) -> Steps:
        """A negative index selected nothing by the specification, but counted from the end in onnxruntime."""
        require(bounds_of(self.x)[0] >= 0, "an index may be negative, and runtimes disagree on that")
        yield

    @lowers_from(11)
    def only_natural_indices(self, form: Earlier) -> None:
        require(bounds_of(self.x)[0] >= 0, "whose indices may be negative")


@kernel("OneHot", since=11, exact=always)
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Deferred:
    """An index out of range gives a row without a hot element."""
    count, axis = int(depth.item()), one_axis(axis, indices.ndim + 1)
    require(count > 0 and values.shape == (2,), "the depth or the values are malformed")
    positions = indices.astype(np.int64)
    require((positions == indices).all(), "an index is not a whole number")
    positions = np.expand_dims(np.where(positions < 0, positions + count, positions), axis)
    shape = with_axis(positions.shape, axis, count)

    def compute() -> Array:
        places = np.arange(count if indices.size else 1).reshape(-1, *[1] * (indices.ndim - axis))
        return np.broadcast_to(np.where(positions == places, values[1:], values[:1]), shape)

    return Deferred(shape, values.dtype, compute)
