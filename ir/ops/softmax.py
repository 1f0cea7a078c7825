"""Softmax, LogSoftmax and Hardmax, which normalize each row on its own, and the losses that follow them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..dims.expressions import at_least, differ
from ..graph.op import is_opaque
from ..graph.raw_builder import RawBuilder
from ..graph.value import ABSENT, Value
from ..types.dtypes import Array
from .base.axis_map import AxisMap, along_axis, along_last_axes
from .base.construction import known_axis, narrowed, rank_of, widened
from .base.conversion import Earlier, Editor, Steps, goes_below
from .base.facts import Inferred, like
from .base.kernels import Deferred, is_float, one_axis
from .base.marks import decomposition, lowers_from, raises_to
from .base.operator import Operator, kernel, operator
from .base.refusal import require
from .base.reshape_plan import reshaped_exactly
from .base.traits import Trait

# Before this opset, a row was all axes from `axis` on.
_ONE_AXIS_SINCE = 13


@operator("Softmax LogSoftmax", Trait.ROUNDS_FREELY)
@operator("Hardmax")
class Softmax(Operator):
    traits = Trait.KEEPS_TYPE

    @property
    def has_one_axis(self) -> bool:
        """Whether a row is `axis` alone, and not all axes from there on."""
        return self.op.version >= _ONE_AXIS_SINCE

    @property
    def axis(self) -> int:
        axis: int = self.op.attr("axis", -1 if self.has_one_axis else 1)
        return axis

    def axis_map(self) -> AxisMap | None:
        return along_axis(self.op, self.axis) if self.has_one_axis else along_last_axes(self.op, self.axis)

    @decomposition(keeps_operator=True)
    def softmax_along_last_axis(self, build: RawBuilder) -> Value | None:
        """Softmax(x, axis) -> Transpose(Softmax(Transpose(x), -1)), below opset 13.

        The same holds for LogSoftmax and Hardmax.
        """
        x = self.x
        if not goes_below(self.op, build, _ONE_AXIS_SINCE) or x.rank is None:
            return None
        axis, perm = known_axis(x, self.axis), list(range(x.rank))
        if axis == perm[-1]:
            return None
        perm[axis], perm[-1] = perm[-1], axis
        rows = build.op(self.op.kind, build.op("Transpose", x, perm=perm), axis=-1)
        return build.op("Transpose", rows, perm=perm)

    @decomposition(only="Softmax LogSoftmax")
    def softmax_as_exp(self, build: RawBuilder) -> Value:
        """Softmax(x) -> Exp(d) / sum(Exp(d)), and LogSoftmax(x) -> d - Log(sum(Exp(d))); d = x - max(x)."""
        x, axes = widened(build, self.x), [self.axis]
        if not self.has_one_axis and self.axis != -1:
            axes = list(range(known_axis(x, self.axis), rank_of(x)))
        shifted = build.op("Sub", x, build.op("ReduceMax", x, axes=axes))
        powers = build.op("Exp", shifted)
        total = build.op("ReduceSum", powers, axes=axes)
        if self.op.kind == "Softmax":
            return narrowed(build, build.op("Div", powers, total), self.op.result)
        return narrowed(build, build.op("Sub", shifted, build.op("Log", total)), self.op.result)

    @raises_to(_ONE_AXIS_SINCE, needs_facts=True)
    def along_one_axis(self, edit: Editor) -> Steps:
        yield
        op, x, axis = self.op, self.x, self.axis
        single = -1 if axis == -1 else None
        if isinstance(axis, int) and x.shape and not is_opaque(op):
            wide = [index for index in range(axis % len(x.shape), len(x.shape)) if x.shape[index] != 1]
            single = None if len(wide) > 1 else max(wide, default=-1)
        if single is not None:
            edit.update(axis=single)
            return
        rows = edit.op(op.op_type, edit.op("Flatten", x, axis=op.attributes.get("axis")), axis=-1)
        target = edit.op("Shape", x)
        # An empty first axis leaves no rows, so a 0 in its place copies a 0.
        is_leading = x.shape and isinstance(axis, int) and axis % len(x.shape)
        if x.shape and all(at_least(size, 1) for size in x.shape[1 if is_leading else 0 :]):
            edit.substitute([edit.op("Reshape", rows, target)])
        else:
            edit.substitute([reshaped_exactly(edit, rows, target, x.rank, edit.target)])

    @lowers_from(_ONE_AXIS_SINCE)
    def along_last_axis(self, form: Earlier) -> None:
        axis, shape = form.literal("axis", -1), self.x.shape
        require(axis == -1 or (shape and all(size == 1 for size in shape[axis:][1:])), "along an inner axis")
        form.update(axis=axis % len(shape) if shape else axis)


def _softmax(x: Array, axis: int) -> Any:
    """In place, since attention's scores are large and x is a copy."""
    x -= x.max(axis, keepdims=True)
    np.exp(x, out=x)
    x /= x.sum(axis, keepdims=True)
    return x


def _log_softmax(x: Array, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _hardmax(x: Array, axis: int) -> Any:
    require(not np.isnan(x).any(), "runtimes disagree on NaN")
    result = np.zeros_like(x)
    np.put_along_axis(result, np.argmax(x, axis, keepdims=True), 1, axis)
    return result


def _kernels(kind: str, function: Callable[[Array, int], Any]) -> None:
    def checked(x: Array, axis: int) -> Any:
        require(is_float(x.dtype), "the operator is not defined for this type")
        return function(x.astype(np.float64), axis)

    @kernel(kind, since=_ONE_AXIS_SINCE, data=1)
    def one_row(x: Array, *, axis: int = -1) -> Deferred:
        return Deferred(x.shape, x.dtype, lambda: checked(x, one_axis(axis, x.ndim)), lazy=False)

    @kernel(kind, data=1)
    def flattened(x: Array, *, axis: int = 1) -> Deferred:
        rows = math.prod(x.shape[: one_axis(axis, x.ndim)])
        return Deferred(x.shape, x.dtype, lambda: checked(x.reshape(rows, -1), 1).reshape(x.shape), False)


_kernels("Softmax", _softmax)
_kernels("LogSoftmax", _log_softmax)
_kernels("Hardmax", _hardmax)


@operator("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
class Loss(Operator):
    """onnxruntime allows fewer targets than rows, and broadcasts weights that are no vector."""

    is_irregular = True

    @property
    def is_miscounted(self) -> bool:
        scores, targets = self.x.shape, self.op.operands[1].shape
        misfits = scores and targets and any(map(differ, (scores[0], *scores[2:]), targets))
        return bool(misfits) or self.op.operand(2).rank not in (None, 1)

    def specified_operands(self, build: RawBuilder) -> list[Value]:
        return [widened(build, x) for x in self.op.operands]

    def infer(self) -> Inferred:
        x, targets, weights = map(self.op.operand, range(3))
        shape = targets.shape if weights is ABSENT or weights.rank == 1 else None
        return [like(x, shape if self.op.attr("reduction") == "none" else ()), like(x, x.shape)]
