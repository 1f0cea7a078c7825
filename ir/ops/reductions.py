"""The Reduce operators, ArgMax and ArgMin."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection
from operator import add, mul
from typing import Any

import numpy as np

from ..dims.expressions import Dim, maximum, minimum
from ..graph.raw_builder import RawBuilder
from ..graph.value import ABSENT, Value
from ..types.dtypes import FLOATS, INTEGER_RANGES, INTEGERS, Array, DType
from ..types.value_types import TensorType
from .base import kernels
from .base.axes import normal_axes
from .base.axis_map import AxisMap, Layout, Rebuild, every_axis, mapped, rebuilt
from .base.construction import cast, dtype_of, narrowed, rebuild, reversed_along, size_of, widened
from .base.conversion import Editor, Steps
from .base.facts import Facts, Inferred, ShapeError, check_axes, fitted, like, unknowns
from .base.kernels import Deferred, Predicate, distinct_axes, integral, never, one_axis, ordered, whole
from .base.marks import decomposition, raises_to
from .base.operator import Operator, Stated, has_trait, kernel, operator
from .base.refusal import known, require
from .base.traits import Trait

_Function = Callable[..., Any]
_ON_ELEMENTS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "ReduceMax": maximum,
    "ReduceMin": minimum,
    "ReduceProd": mul,
    "ReduceSum": add,
}


def reduced(shape: tuple[Dim, ...], axes: Collection[int], keeps: bool) -> tuple[Any, ...]:
    """The shape after a reduction along these axes."""
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape) if keeps or axis not in axes)


class Reduction(Operator):
    keeps_dims = Stated("keepdims", True)

    @property
    def stated_axes(self) -> tuple[int, ...] | None:
        """The axes as the op names them, if it does and they are known."""
        return self.op.ints("axes")

    @property
    def axes(self) -> tuple[int, ...] | None:
        """The axes that it reduces, counted from the front and in order; None if they are not known."""
        counted = normal_axes(self.stated_axes, self.x.rank)
        return None if counted is None else tuple(sorted(counted))

    def _check_axes(self) -> None:
        if self.x.rank == 0 and self.stated_axes:  # onnxruntime then ignores them
            raise ShapeError("a scalar has no axes", is_certain=False)
        check_axes(self.stated_axes, self.x.rank)

    def along(self, axes: list[int]) -> Rebuild:
        return rebuilt(self.op, axes=axes)

    def axis_map(self) -> AxisMap | None:
        """b * d -> b d, or b * d with `keepdims`"""
        labels, axes = every_axis(self.x), self.axes
        if not axes:
            return None

        def plan(new: Layout) -> Rebuild:
            return self.along(sorted(map((new.operands[0] or ()).index, axes)))

        result = labels if self.keeps_dims else tuple(label for label in labels if label not in axes)
        return mapped(self.op, [labels], [result], axes, plan)


@operator("ReduceL1 ReduceL2 ReduceLogSumExp ReduceSumSquare", Trait.ROUNDS_FREELY)
@operator("ReduceMean", Trait.ROUNDS_FREELY | Trait.SUMS)
@operator("ReduceLogSum", Trait.ROUNDS_FREELY | Trait.MAGNIFIES)
@operator("ReduceSum", Trait.ROUNDS_FREELY | Trait.TRACKED | Trait.SUMS | Trait.WIDENS)
@operator("ReduceMax ReduceMin", Trait.TRACKED | Trait.PICKS | Trait.IGNORES_NAN | Trait.WIDENS)
@operator("ReduceProd", Trait.TRACKED)
class Reduce(Reduction):
    """Its decompositions compute 16-bit floats in float32."""

    @property
    def takes_no_axes_as_all(self) -> bool:
        return not self.op.attr("noop_with_empty_axes")

    @property
    def axes(self) -> tuple[int, ...] | None:
        rank = self.x.rank
        if rank is not None and (not self.op.has("axes") or self.stated_axes == ()):
            return tuple(range(rank)) if self.takes_no_axes_as_all else ()
        return super().axes

    def implied(self) -> dict[str, Any]:
        return {} if self.stated_axes else {"axes": self.axes}

    @property
    def keeps_layout(self) -> bool:
        """Whether a NaN wins depends on the order in which the kernel meets the elements."""
        return has_trait(self.op, Trait.IGNORES_NAN) and self.x.dtype in FLOATS

    def infer(self) -> Inferred:
        x, axes, combine = self.op.operands[0], self.axes, _ON_ELEMENTS.get(self.op.kind)
        if x.shape is None or axes is None:
            self._check_axes()
            return like(x, unknowns(x.rank) if self.keeps_dims else None)
        type_ = like(x, reduced(x.shape, axes, self.keeps_dims))
        if combine is not None and len(axes) == x.rank and (items := x.elements()):
            return Facts(type_, (fitted(functools.reduce(combine, items), x.dtype),))
        return type_

    def _likewise(self, build: RawBuilder, kind: str, x: Value, **attributes: int) -> Value:
        """Another reduction over the same axes."""
        op = self.op
        axes = op.argument("axes") if op.argument("axes") is not ABSENT else list(op.attr("axes", ())) or None
        own = {name: op.attr(name) for name in ("keepdims", "noop_with_empty_axes")}
        return build.op(kind, x, axes=axes, **own | attributes)

    @decomposition(
        exact=True, keeps_operator=True, only="ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"
    )
    def over_no_axes(self, build: RawBuilder) -> Value | None:
        """Removes a reduction or Unsqueeze over an empty list of axes."""
        is_empty = self.op.argument("axes").shape == (0,) or not self.op.has("axes") or self.axes == ()
        return self.x if is_empty and not self.takes_no_axes_as_all else None

    @decomposition(only="ReduceL1 ReduceL2 ReduceLogSum ReduceSumSquare")
    def reduction_as_sum(self, build: RawBuilder) -> Value:
        """ReduceL1(x) -> sum(|x|), and ReduceSumSquare(x) -> sum(x²).

        ReduceL2 is Sqrt(sum(x²)), and ReduceLogSum is Log(sum(x)).
        """
        x, kind = widened(build, self.x), self.op.kind
        if kind != "ReduceLogSum":
            x = build.op("Abs", x) if kind == "ReduceL1" else build.op("Mul", x, x)
        y = self._likewise(build, "ReduceSum", x)
        if kind in ("ReduceL2", "ReduceLogSum"):
            y = build.op("Sqrt" if kind == "ReduceL2" else "Log", _as_floats(build, y))
        return narrowed(build, y, self.op.result)

    @decomposition(exact=True, only="ReduceMin", needs="ReduceMax")
    def minimum_as_maximum(self, build: RawBuilder) -> Value:
        """ReduceMin(x) -> -ReduceMax(-x). Integers are mirrored in the middle of their range instead."""

        def mirrored(y: Value) -> Value:
            if dtype_of(self.x) in FLOATS:
                return build.op("Neg", y)
            return build.op(
                "Sub", build.constant(sum(known(INTEGER_RANGES.get(y.dtype), "its range")), y.dtype), y
            )

        return mirrored(self._likewise(build, "ReduceMax", mirrored(self.x)))

    @decomposition(only="ReduceMean")
    def mean_as_sum(self, build: RawBuilder) -> Value:
        """ReduceMean(x) -> ReduceSum(x) / n, for floats. As in onnxruntime, the mean of no elements is 0."""
        x = widened(build, self.x)
        require(dtype_of(x) in FLOATS, "its sum of integers could overflow")
        sizes = size_of(build, x, list(known(self.axes, "the list of its axes")))
        count = cast(build, build.op("ReduceProd", sizes, keepdims=0), x.dtype)
        divisor = build.op("Add", count, cast(build, build.op("Less", count, 1), x.dtype))
        total = self._likewise(build, "ReduceSum", x)
        return narrowed(build, build.op("Div", total, divisor), self.op.result)

    @decomposition(only="ReduceLogSumExp")
    def log_sum_exp_as_sum(self, build: RawBuilder) -> Value:
        """ReduceLogSumExp(x) -> Log(sum(Exp(x - m))) + m, where m is max(x), or 0 if that is infinite.

        For signed integers, each Exp is truncated, as in onnxruntime.
        """
        x, result = _as_floats(build, widened(build, self.x)), self.op.result
        top = self._likewise(build, "ReduceMax", x, keepdims=1)
        top = build.op("Where", build.op("Less", build.op("Abs", top), math.inf), top, 0)
        powers = build.op("Exp", build.op("Sub", x, top))
        powers = build.op("Floor", powers) if result.dtype in (DType.INT32, DType.INT64) else powers
        total = self._likewise(build, "ReduceSum", powers)
        shift = top if self.keeps_dims else self._likewise(build, "ReduceSum", top)
        return narrowed(build, build.op("Add", build.op("Log", total), shift), result)

    @raises_to(28, needs_facts=True, only="ReduceLogSum ReduceLogSumExp")
    def floats_only(self, edit: Editor) -> Steps:
        require(self.x.dtype not in INTEGERS, "it no longer takes integers")
        yield


def _as_floats(build: RawBuilder, x: Value) -> Value:
    return x if dtype_of(x) in FLOATS else cast(build, x, DType.DOUBLE)


@operator("ArgMax ArgMin", Trait.ROUNDS_ALIKE | Trait.LOCATES)
class ArgReduce(Reduction):
    default_axis = 0

    @property
    def stated_axes(self) -> tuple[int, ...]:
        return (self.axis,)

    def along(self, axes: list[int]) -> Rebuild:
        return rebuilt(self.op, axis=axes[0])

    def infer(self) -> Inferred:
        self._check_axes()
        shape = self.op.operands[0].shape
        if shape is not None:
            shape = reduced(shape, [self.axis % len(shape)], self.keeps_dims)
        return TensorType(DType.INT64, shape)

    @decomposition(exact=True, keeps_operator=True)
    def last_index_by_reversal(self, build: RawBuilder) -> Value | None:
        """ArgMax(x, select_last_index) -> n - 1 - ArgMax(x reversed), and likewise ArgMin."""
        if not self.op.attr("select_last_index"):
            return None
        (first,) = rebuild(build, self.op, [reversed_along(build, self.x, self.axis)], select_last_index=None)
        return build.op("Sub", build.op("Sub", size_of(build, self.x, self.axis), 1), first)


def summed(function: _Function, x: Array, **over: Any) -> Any:
    """`function` in float64. For integers it must be exact there, whatever the order of the terms."""
    kernels.require_type(x.dtype, "fiu")
    wide = x.astype(np.float64)
    if kernels.is_float(x.dtype):
        return function(wide, **over)
    whole(np.asarray(function(np.abs(wide), **over)), x.dtype)
    return whole(np.asarray(function(wide, **over)), x.dtype)


def _log_sum_exp(x: Array, **over: Any) -> Any:
    peak = np.max(x, over["axis"], keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0)
    total = np.log(np.sum(np.exp(x - peak), **over))
    return total + peak.reshape(total.shape)


def mean(x: Array, **over: Any) -> Any:
    require(x.size, "runtimes disagree on the mean of an empty tensor")
    return np.mean(x, **over)


def _extreme(function: _Function, x: Array, **over: Any) -> Any:
    """The extreme of no elements is the opposite end of the type's range."""
    x = kernels.widened(x)
    require(x.dtype.kind in "fiub" and not np.isnan(x).any(), "runtimes disagree on NaN")
    ends: tuple[Any, Any] = (False, True) if x.dtype.kind == "b" else (-np.inf, np.inf)
    if x.dtype.kind in "iu":
        ends = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return function(x, initial=ends[function is np.min], **over)


def _reduce_kernel(kind: str, run: _Function, function: _Function, exact: Predicate) -> None:
    @kernel(kind, exact=exact, data=1)
    def reduce(x: Array, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Deferred:
        over = () if axes is None else distinct_axes(axes, x.ndim)
        over = over if over or noop_with_empty_axes else tuple(range(x.ndim))
        compute = functools.partial(run, function, x, axis=over, keepdims=bool(keepdims))
        return Deferred(reduced(x.shape, over, bool(keepdims)), x.dtype, compute, lazy=False)


def _arg_kernel(kind: str, function: _Function) -> None:
    @kernel(kind, exact=ordered)
    def arg(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        x, axis = kernels.widened(x), one_axis(axis, x.ndim)
        require(not np.isnan(x).any(), "runtimes disagree on NaN")
        found = function(np.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
        return np.asarray(x.shape[axis] - 1 - found if select_last_index else found, np.int64)


_reduce_kernel("ReduceSum", summed, np.sum, integral)
_reduce_kernel("ReduceProd", summed, np.prod, integral)
_reduce_kernel("ReduceMean", summed, mean, integral)
_reduce_kernel("ReduceL1", summed, lambda x, **over: np.sum(np.abs(x), **over), integral)
_reduce_kernel("ReduceSumSquare", summed, lambda x, **over: np.sum(x * x, **over), integral)
_reduce_kernel("ReduceL2", summed, lambda x, **over: np.sqrt(np.sum(x * x, **over)), never)
_reduce_kernel("ReduceLogSum", summed, lambda x, **over: np.log(np.sum(x, **over)), never)
_reduce_kernel("ReduceLogSumExp", summed, _log_sum_exp, never)
_reduce_kernel("ReduceMax", _extreme, np.max, ordered)
_reduce_kernel("ReduceMin", _extreme, np.min, ordered)
_arg_kernel("ArgMax", np.argmax)
_arg_kernel("ArgMin", np.argmin)
