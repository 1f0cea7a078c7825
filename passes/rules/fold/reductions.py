"""Kernels that combine many elements into one: reductions, running totals and matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ....ir.ops.base.kernels import (
    Deferred,
    Predicate,
    common_type,
    distinct_axes,
    folds,
    integral,
    is_float,
    never,
    one_axis,
    ordered,
    whole,
    widened,
)
from ....ir.ops.base.refusal import require
from ....ir.types.dtypes import Array

# NumPy multiplies integer matrices without BLAS, about this many times slower.
_WITHOUT_BLAS = 8


def _summed(x: Array, function: Callable[[Array], Any]) -> Any:
    """`function` in float64. For integers it must be exact there, whatever the order of the terms."""
    require(is_float(x.dtype) or x.dtype.kind in "iu", "the operator is not defined for this type")
    wide = x.astype(np.float64)
    if is_float(x.dtype):
        return function(wide)
    whole(np.asarray(function(np.abs(wide))), x.dtype)
    return whole(np.asarray(function(wide)), x.dtype)


def _log_sum_exp(x: Array, **over: Any) -> Any:
    peak = np.max(x, over["axis"], keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0)
    total = np.log(np.sum(np.exp(x - peak), **over))
    return total + peak.reshape(total.shape)


def _mean(x: Array, **over: Any) -> Any:
    require(x.size, "runtimes disagree on the mean of an empty tensor")
    return np.mean(x, **over)


def _extreme(x: Array, largest: bool, **over: Any) -> Any:
    """The extreme of no elements is the opposite end of the type's range."""
    x = widened(x)
    require(x.dtype.kind in "fiub" and not np.isnan(x).any(), "runtimes disagree on NaN")
    ends: tuple[Any, Any] = (False, True) if x.dtype.kind == "b" else (-np.inf, np.inf)
    if x.dtype.kind in "iu":
        ends = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    return np.max(x, initial=ends[0], **over) if largest else np.min(x, initial=ends[1], **over)


def _reduction(kind: str, function: Callable[..., Any], exact: Predicate) -> None:
    @folds(kind, exact=exact, data=1)
    def reduce(x: Array, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Deferred:
        over = () if axes is None else distinct_axes(axes, x.ndim)
        over = over if over or noop_with_empty_axes else tuple(range(x.ndim))
        shape = tuple(1 if k in over else size for k, size in enumerate(x.shape) if keepdims or k not in over)
        return Deferred(shape, x.dtype, lambda: function(x, axis=over, keepdims=bool(keepdims)), lazy=False)


def _arithmetic(kind: str, function: Callable[..., Any], exact: Predicate) -> None:
    _reduction(kind, lambda x, **over: _summed(x, lambda wide: function(wide, **over)), exact)


_arithmetic("ReduceSum", np.sum, integral)
_arithmetic("ReduceProd", np.prod, integral)
_arithmetic("ReduceMean", _mean, integral)
_arithmetic("ReduceL1", lambda x, **over: np.sum(np.abs(x), **over), integral)
_arithmetic("ReduceSumSquare", lambda x, **over: np.sum(x * x, **over), integral)
_arithmetic("ReduceL2", lambda x, **over: np.sqrt(np.sum(x * x, **over)), never)
_arithmetic("ReduceLogSum", lambda x, **over: np.log(np.sum(x, **over)), never)
_arithmetic("ReduceLogSumExp", _log_sum_exp, never)
_reduction("ReduceMax", lambda x, **over: _extreme(x, True, **over), ordered)
_reduction("ReduceMin", lambda x, **over: _extreme(x, False, **over), ordered)


@folds("ai.graphcore::IdentityLoss", exact=lambda op: op.attr("reduction") == "None", data=1)
def identity_loss(x: Array, *, reduction: str = "Mean") -> Deferred:
    if reduction == "None":
        return Deferred(x.shape, x.dtype, None)
    functions: dict[str, Callable[[Array], Any]] = {"Sum": np.sum, "Mean": _mean}
    require(reduction in functions, "the reduction is not Sum, Mean or None")
    return Deferred((), x.dtype, lambda: _summed(x, functions[reduction]), lazy=False)


def _arg(kind: str, function: Callable[..., Any]) -> None:
    @folds(kind, exact=ordered)
    def arg(x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Array:
        x, axis = widened(x), one_axis(axis, x.ndim)
        require(not np.isnan(x).any(), "runtimes disagree on NaN")
        found = function(np.flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
        return np.asarray(x.shape[axis] - 1 - found if select_last_index else found, np.int64)


_arg("ArgMax", np.argmax)
_arg("ArgMin", np.argmin)


def _running(kind: str, function: np.ufunc) -> None:
    @folds(kind, exact=integral, data=1)
    def running(x: Array, axis: Array, *, exclusive: int = 0, reverse: int = 0) -> Deferred:
        along = one_axis(axis, x.ndim)

        def compute() -> Array:
            terms = np.moveaxis(widened(x), along, 0)[:: -1 if reverse else 1]
            if exclusive:
                terms = np.concatenate([np.full_like(terms[:1], function.identity), terms[:-1]])
            totals = function.accumulate(terms, 0, terms.dtype)
            return np.moveaxis(totals[:: -1 if reverse else 1], 0, along)

        return Deferred(x.shape, x.dtype, compute, lazy=False)


_running("CumSum", np.add)
_running("CumProd", np.multiply)


def _log_softmax(x: Array, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _hardmax(x: Array, axis: int) -> Any:
    require(not np.isnan(x).any(), "runtimes disagree on NaN")
    result = np.zeros_like(x)
    np.put_along_axis(result, np.argmax(x, axis, keepdims=True), 1, axis)
    return result


def _normalizer(kind: str, function: Callable[[Array, int], Any]) -> None:
    def checked(x: Array, axis: int) -> Any:
        require(is_float(x.dtype), "the operator is not defined for this type")
        return function(x.astype(np.float64), axis)

    @folds(kind, since=13, data=1)
    def along_axis(x: Array, *, axis: int = -1) -> Deferred:
        return Deferred(x.shape, x.dtype, lambda: checked(x, one_axis(axis, x.ndim)), lazy=False)

    @folds(kind, data=1)
    def over_trailing_axes(x: Array, *, axis: int = 1) -> Deferred:
        rows = math.prod(x.shape[: one_axis(axis, x.ndim)])
        return Deferred(
            x.shape, x.dtype, lambda: checked(x.reshape(rows, -1), 1).reshape(x.shape), lazy=False
        )


_normalizer("Softmax", lambda x, axis: np.exp(_log_softmax(x, axis)))
_normalizer("LogSoftmax", _log_softmax)
_normalizer("Hardmax", _hardmax)


@folds("MatMul", exact=integral, data=2)
def matmul(a: Array, b: Array) -> Deferred:
    dtype, inner = common_type(a, b), a.shape[-1]
    require(is_float(dtype) or dtype.kind in "iu", "the operator is not defined for this type")
    require(inner == b.shape[-2 if b.ndim > 1 else 0], "the inner dimensions differ")
    columns = b.shape[-1:] if b.ndim > 1 else ()
    shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + columns
    work = math.prod(shape) * inner * (1 if is_float(dtype) else _WITHOUT_BLAS)
    return Deferred(shape, dtype, lambda: np.matmul(widened(a), widened(b)), False, work)


@folds("Gemm", data=3)
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Deferred:
    """From opset 29 on, `a` may have any rank."""
    require(b.ndim == 2 and is_float(a.dtype), "the operands are not float matrices")
    a, b = a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b
    plan = matmul(a, b)

    def compute() -> Any:
        product = alpha * (widened(a) @ widened(b))
        return product if c is None or not beta else product + beta * widened(np.broadcast_to(c, plan.shape))

    return plan._replace(compute=compute)
