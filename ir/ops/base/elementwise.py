"""What the operators share in which each element of the result depends on one element of each operand."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from ...dims.expressions import Dim
from ...graph.value import TRACKED_TYPES, Value
from ...tensors import pieces
from ...tensors.tensor import Tensor
from ...tensors.windows import Window
from ...types.dtypes import Array, DType
from ...types.value_types import TensorType
from .axis_map import AxisMap, Layout, Rebuild, every_axis, from_right, mapped, rebuilt
from .constants import uniform
from .conversion import Editor, Steps, numpy_broadcasting
from .facts import Facts, Inferred, any_number, as_array, broadcast_shapes, element_count, elements, fitted
from .history import NUMPY_BROADCASTING
from .kernels import Deferred, Predicate, common_type, never, require_type, widened
from .marks import raises_to
from .operator import Operator, definition_of, kernel
from .refusal import Refusal, require
from .traits import Trait

# An element of the result from one of each operand, or None if it is not known.
OnElements: TypeAlias = "Callable[..., Dim | None]"
ByKind: TypeAlias = "Mapping[str, OnElements]"
BASIC = Trait.ROUNDS_ALIKE | Trait.TRACKED


class Elementwise(Operator):
    # How many operands are data, if the others are arguments.
    data_operands: ClassVar[int | None] = None
    # For the operators whose results inference follows through short integer tensors.
    on_elements: ClassVar[ByKind] = {}

    def axis_map(self) -> AxisMap | None:
        """b s d, d -> b s d"""
        op, data = self.op, self.op.operands[: self.data_operands]
        if len(data) > 1 and op.version < NUMPY_BROADCASTING:
            return None
        labels = every_axis(op.result)
        operands = [from_right(labels, operand) for operand in data]
        return mapped(op, operands, [labels], (), self.plan, broadcasts=True)

    def plan(self, new: Layout) -> Rebuild | None:
        return rebuilt(self.op)

    def fill(self) -> Array | None:
        """The one element of the result, if all operands are uniform and every runtime gives the same."""
        op = self.op
        for operand in op.operands:  # a generator would cost a tenth of the inference
            if operand.fill is not None and operand.tensor is None:
                return None if op.attributes else self._from_fills()
        return None

    def _from_fills(self) -> Array | None:
        op = self.op
        fills = [uniform(x) if x.tensor is not None and x.tensor.size == 1 else x.fill for x in op.operands]
        entry = next((each for each in definition_of(op.kind).kernels if each.since <= op.version), None)
        if (
            entry is None
            or any(fill is None for fill in fills)
            or not entry.accepts(op)
            or not entry.exact(op)
        ):
            return None
        with contextlib.suppress(Refusal), np.errstate(all="ignore"):
            plan = entry.function(*fills)
            if isinstance(plan, Deferred) and plan.compute is not None:
                return np.asarray(plan.compute(), plan.dtype).reshape(())
        return None

    def facts(self, type_: TensorType) -> Inferred:
        found = tracked(self.on_elements.get(self.op.kind), self.op.operands, type_)
        return found if found is not type_ or (fill := self.fill()) is None else Facts(type_, fill=fill)


class Unary(Elementwise):
    traits = Trait.UNARY

    def infer(self) -> Inferred:
        (x,) = self.op.operands
        type_ = x.type if type(x.type) is TensorType else TensorType(x.dtype)
        return self.facts(type_)


class Broadcasting(Elementwise):
    traits = Trait.BROADCASTS

    @property
    def dtype(self) -> DType:
        """The element type of the result."""
        return self.op.operands[-1].dtype or self.op.operands[0].dtype

    def infer(self) -> Inferred:
        operands = self.op.operands
        if self.op.version < NUMPY_BROADCASTING:
            return TensorType(self.dtype, operands[0].shape)
        dtype, shape = self.dtype, broadcast_shapes([operand.shape for operand in operands])
        first = operands[0].type
        if type(first) is TensorType and first.shape == shape and first.dtype == dtype:
            return self.facts(first)
        return self.facts(TensorType(dtype, shape))

    @raises_to(NUMPY_BROADCASTING, needs_facts=True, only="Add And Div Equal Greater Less Mul Or Pow Sub Xor")
    def broadcast_like_numpy(self, edit: Editor) -> Steps:
        return numpy_broadcasting(self.op, edit)


def decided(true: bool, false: bool) -> int | None:
    return int(true) if true or false else None


def tracked(function: OnElements | None, operands: Sequence[Value], type_: TensorType) -> Inferred:
    """A result of this type, with its elements if it is a short integer tensor."""
    dtype = type_.dtype
    if function is None or dtype not in TRACKED_TYPES or (count := element_count(type_.shape)) is None:
        return type_
    columns: list[Sequence[Dim]] = []
    for operand in operands:
        if (items := elements(operand)) is None:
            return type_
        if len(items) not in (1, count):
            shape: Any = type_.shape
            items = tuple(np.broadcast_to(as_array(operand, items), shape).flat)
        columns.append(items if len(items) == count else items * count)
    found = map(function, *columns)
    return Facts(type_, tuple(any_number(dtype) if item is None else fitted(item, dtype) for item in found))


def planned(function: Callable[..., Any], dtype: Any, *operands: Array, lazy: bool = True) -> Deferred:
    """`function` over the op's first operands, which may have gained axes of size 1."""
    shapes, over_windows = [operand.shape for operand in operands], pieces.elementwise(function)

    def piece(window: Window, *sources: Tensor) -> Any:
        pairs = zip(sources, shapes, strict=False)
        return over_windows(window, *(t if t.shape == shape else t.reshaped(shape) for t, shape in pairs))

    return Deferred(np.broadcast_shapes(*shapes), dtype, lambda: function(*operands), lazy, piece=piece)


def applied(
    function: Callable[..., Any], kinds: str, *operands: Array, to: Any = None, lazy: bool = True
) -> Deferred:
    """`function` over broadcast operands of one type."""
    dtype = common_type(*operands)
    require_type(dtype, kinds)

    def compute(*arrays: Array) -> Any:
        if any(array.ndim for array in arrays):
            return function(*map(widened, arrays))
        # NumPy 1 takes a scalar to 64 bits when it meets a Python number, and a uint64 even to float64.
        return np.reshape(function(*(widened(array).reshape(1) for array in arrays)), ())

    return planned(compute, dtype if to is None else np.dtype(to), *operands, lazy=lazy)


def aligned(a: Array, b: Array, broadcast: int, axis: int | None) -> Array:
    """Before opset 7, the second operand's dimensions match those of the first from `axis` on."""
    if not broadcast or axis is None or b.size == 1:
        return b
    require(0 <= axis <= a.ndim - b.ndim, f"axis {axis} is out of range")
    return b.reshape(b.shape + (1,) * (a.ndim - b.ndim - axis))


def unary_kernel(
    kind: str, function: Callable[..., Any], kinds: str = "f", exact: Predicate = never, to: Any = None
) -> None:
    @kernel(kind, exact=exact, data=1)
    def unary(x: Array, **attributes: Any) -> Deferred:
        bound = functools.partial(function, **attributes)
        plan = applied(bound, kinds, x, to=to)
        if attributes:
            bound(widened(np.ones(1, x.dtype)))  # a wrong attribute must fail now, and not in a recipe
        return plan


def binary_kernel(kind: str, function: np.ufunc, kinds: str, exact: Predicate, to: Any = None) -> None:
    @kernel(kind, exact=exact, data=2)
    def binary(a: Array, b: Array, *, broadcast: int = 0, axis: int | None = None) -> Deferred:
        return applied(function, kinds, a, aligned(a, b, broadcast, axis), to=to)
