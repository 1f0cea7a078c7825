"""TopK and the running totals, which go through each row along one axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..dims.expressions import at_least, unknown
from ..types.dtypes import Array, DType
from ..types.value_types import TensorType, static, with_axis
from .base.axes import normal_axes
from .base.axis_map import AxisMap, every_axis, mapped, rebuilt
from .base.conversion import Earlier
from .base.facts import Inferred, ShapeError, argument, axis_of, like, sized
from .base.faults import Faults, axis_faults
from .base.kernels import Deferred, integral, ints, one_axis, ordered, widened
from .base.marks import lowers_from
from .base.operator import Operator, kernel, operator
from .base.refusal import require
from .base.traits import Trait


@operator("TopK", Trait.ALONG_AXIS)
class TopK(Operator):
    def infer(self) -> Inferred:
        x, count = self.op.operands[0], argument(self.op, "k")
        shape = x.shape
        if shape is not None:
            axis = axis_of(self.axis, len(shape))
            if count and at_least(count[0] - 1, shape[axis]):
                raise ShapeError(f"k is {count[0]}, but the axis has only {shape[axis]} elements")
            shape = with_axis(shape, axis, sized(count[0]) if count else unknown())
        return [like(x, shape), TensorType(DType.INT64, shape)]

    @lowers_from(11)
    def always_sorted(self, form: Earlier) -> None:
        form.update(sorted=None)


@kernel("TopK", exact=ordered)
def top_k(x: Array, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Array]:
    """Of equal elements, the first comes first."""
    (count,), axis = ints(k), one_axis(axis, x.ndim)
    require(sorted and x.dtype.kind in "fiu" and not np.isnan(x).any(), "the order is not defined")
    require(0 <= count <= x.shape[axis], "k is out of range")
    reverse = np.negative if x.dtype.kind == "f" else np.invert
    keys = reverse(x) if largest else x
    order = np.take(np.argsort(keys, axis, kind="stable"), np.arange(count), axis).astype(np.int64)
    return [np.take_along_axis(x, order, axis), order]


@operator("LogCumSumExp")
class LogCumSumExp(Operator):
    default_axis = 0


@operator("CumSum", Trait.ROUNDS_FREELY)
@operator("CumProd")
class RunningTotal(Operator):
    traits = Trait.KEEPS_TYPE

    def faults(self) -> Faults:
        return axis_faults(self.op, self.op.operand(1).elements() if self.op.kind == "CumSum" else None)

    def axis_map(self) -> AxisMap | None:
        """b * d -> b * d, with the axis as an operand"""
        op, every = self.op, every_axis(self.op.result)
        axes = normal_axes(static(op.operand(1).elements()), len(every))
        if axes is None:
            return None
        return mapped(op, [every], [every], axes, lambda new: rebuilt(op, {1: new.results[0].index(axes[0])}))


def _running_kernel(kind: str, function: np.ufunc) -> None:
    @kernel(kind, exact=integral, data=1)
    def running(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Deferred:
        along = one_axis(axis, x.ndim)

        def compute() -> Array:
            terms = np.moveaxis(widened(x), along, 0)[:: -1 if reverse else 1]
            if exclusive:
                terms = np.concatenate([np.full_like(terms[:1], function.identity), terms[:-1]])
            totals = function.accumulate(terms, 0, terms.dtype)
            return np.moveaxis(totals[:: -1 if reverse else 1], 0, along)

        return Deferred(x.shape, x.dtype, compute, lazy=False)


_running_kernel("CumSum", np.add)
_running_kernel("CumProd", np.multiply)
