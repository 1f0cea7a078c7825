"""What a kernel is and may return, and the checks that kernels share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...graph.op import Op
from ...graph.value import ABSENT
from ...tensors.pieces import Piece
from ...tensors.tensor import SMALL
from ...types.dtypes import INTEGERS, WIDE_FLOATS, Array, DType
from .refusal import require

Predicate: TypeAlias = Callable[[Op], bool]
# As `data`: every operand.
ALL = 1 << 31
_WHOLE = INTEGERS | {DType.BOOL}
_IEEE = _WHOLE | WIDE_FLOATS


class Deferred(NamedTuple):
    """A result that is described but not yet allocated.

    `lazy` promises that `compute` is cheap and cannot fail, so that it may run when the file is written.
    `work` counts the multiplications beyond one for each element. Without `compute`, the result is the
    first operand under another shape. `piece` gives the same result window by window, from the tensors of
    the operands that are present. It outlives the run, so it holds no large array.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    compute: Callable[[], Any] | None
    lazy: bool = True
    work: int = 0
    piece: Piece | None = None


def eager(shape: Sequence[int], dtype: Any, compute: Callable[[], Any], work: int = 0) -> Deferred:
    """A result that is computed as soon as its size and its work are accepted."""
    return Deferred(tuple(shape), np.dtype(dtype), compute, False, work)


def together(
    types: Sequence[tuple[Sequence[int], Any]], compute: Callable[[], Sequence[Any]], work: int = 0
) -> list[Deferred]:
    """Eager results of these shapes and element types, which one call computes."""
    once = functools.cache(compute)

    def pick(index: int) -> Any:
        return once()[index]

    return [eager(*type_, functools.partial(pick, index), work) for index, type_ in enumerate(types)]


def always(_: Op) -> bool:
    return True


def never(_: Op) -> bool:
    return False


def integral(op: Op) -> bool:
    return all(v is ABSENT or v.dtype in _WHOLE for v in op.operands)


def ieee(op: Op) -> bool:
    """onnxruntime keeps more than 16 bits between ops on half types, so those are left out."""
    return all(v is ABSENT or v.dtype in _IEEE for v in op.operands)


def ordered(op: Op) -> bool:
    """Runtimes differ in which of two zeros is the larger, and in what a NaN does to a comparison."""
    floats = [v.tensor for v in op.operands if v.tensor and v.dtype in WIDE_FLOATS]
    if not ieee(op) or any(tensor.nbytes > SMALL for tensor in floats):
        return False
    return not any((np.isnan(x) | (np.signbit(x) & (x == 0))).any() for x in (t.array() for t in floats))


class Kernel(NamedTuple):
    """One way to compute an op: `function(*arrays, **attributes)` gives an array or a plan for each result.

    Only a plan's `compute` looks at the elements of the first `data` operands, so the plan is made from
    stand-ins, before a weight is read. `exact` says whether an op matches a runtime bit for bit. With
    `counted`, the function is told the number of results as `outputs`.
    """

    function: Callable[..., Any]
    exact: Predicate = never
    since: int = 1
    data: int = 0
    accepts: Predicate = always
    counted: bool = False


def ints(given: Any) -> list[int]:
    """The integers of an attribute, or of the operand that it became."""
    if isinstance(given, np.ndarray):
        require(given.dtype.kind in "iu" and given.ndim <= 1, "an operand is not a list of integers")
        return list(given.reshape(-1).tolist())
    return list(given) if isinstance(given, tuple | list) else [given]


def one_axis(axis: Any, rank: int) -> int:
    (number,) = ints(axis)
    require(-rank <= number < rank, f"axis {number} is out of range")
    return number % rank


def distinct_axes(axes: Any, rank: int) -> tuple[int, ...]:
    counted = tuple(one_axis(axis, rank) for axis in ints(axes))
    require(len(set(counted)) == len(counted), "an axis is repeated")
    return counted


def common_type(*arrays: Array) -> np.dtype[Any]:
    dtype = arrays[0].dtype
    require(all(array.dtype == dtype for array in arrays), "the operands differ in type")
    return dtype


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether this is one of the four types that arithmetic is defined on."""
    return dtype.char in "efd" or (dtype.itemsize == 2 and dtype.name == "bfloat16")


def require_type(dtype: np.dtype[Any], kinds: str) -> None:
    """`kinds` are NumPy's letters: f, i, u, b and O."""
    is_listed = "f" in kinds if is_float(dtype) else dtype.kind != "f" and dtype.kind in kinds
    require(is_listed, "the operator is not defined for this type")


def widened(x: Array) -> Array:
    """Half types are computed in float32 and rounded once."""
    return x.astype(np.float32) if x.dtype.itemsize == 2 and is_float(x.dtype) else x


def in_floats(x: Array) -> Array:
    """`widened`, for an operator that takes only floats."""
    require_type(x.dtype, "f")
    return widened(x)


def fits(numbers: Array, dtype: np.dtype[Any]) -> bool:
    """Whether floats, once truncated, are all in the range of an integer type."""
    if not numbers.size:
        return True
    low, high, limits = float(numbers.min()), float(numbers.max()), np.iinfo(dtype)
    return math.isfinite(low + high) and limits.min <= int(low) and int(high) <= limits.max


def whole(numbers: Array, dtype: np.dtype[Any]) -> Array:
    """Integers that were computed in float64, as runtimes do for some ops, if none lost a digit."""
    require(fits(numbers, dtype) and (np.abs(numbers) < 2.0**53).all(), "an integer overflows")
    return numbers.astype(dtype)


def as_int32(plan: Deferred) -> Deferred:
    """The plan of a product of integers that is computed in float64."""
    compute, dtype = plan.compute, np.dtype(np.int32)
    assert compute is not None
    return eager(plan.shape, dtype, lambda: whole(np.asarray(compute()), dtype), plan.work)
