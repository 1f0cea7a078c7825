"""What inference says about a result, and the steps that many operators take to find it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...dims.expressions import (
    MAX_SIZE,
    Dim,
    Expr,
    at_least,
    bounds,
    broadcast,
    differ,
    from_atom,
    number_between,
    product,
    unknown,
)
from ...graph.op import Op
from ...graph.value import MAX_ELEMENTS, TRACKED_TYPES, Value
from ...tensors.tensor import Tensor
from ...types.dtypes import INTEGER_RANGES, Array, DType
from ...types.value_types import Shape, TensorType, Type, static
from .constants import uniform

# Dimensions are assumed not to overflow int32 when they are multiplied by no more than this.
_INT32_FACTOR = 16


class Facts(NamedTuple):
    type: Type | None
    contents: tuple[Dim, ...] | None = None
    fill: Array | None = None
    tensor: Tensor | None = None


class ShapeError(Exception):
    """The op cannot run on these operands. Unless `is_certain` is set, some runtime may still run it."""

    def __init__(self, reason: str, *, is_certain: bool = True) -> None:
        super().__init__(reason)
        self.is_certain = is_certain


class RankError(ShapeError):
    """The op cannot run on operands of these ranks, whatever their dimensions."""


class UnknownRank(ValueError):
    """A built-in rule that raises this does not fire. Facts reach the ops after a rewrite only in turn."""


# Facts or a type for the first result, or a list with one for each.
Inferred: TypeAlias = Facts | Type | list[Any] | None


def like(value: Value, shape: Sequence[Dim] | None) -> TensorType:
    """A tensor of the value's element type."""
    return TensorType(value.dtype, None if shape is None else tuple(shape))


def moved(value: Value, shape: Sequence[Dim] | None, contents: Sequence[Dim] | None = None) -> Facts:
    """A result whose elements all come from one operand, so that a fill carries over."""
    tensor = value.tensor
    fill = uniform(value) if tensor is not None and tensor.size == 1 else value.fill
    return Facts(like(value, shape), None if contents is None else tuple(contents), fill)


def known_shape(value: Value) -> Shape:
    if value.shape is None:
        raise UnknownRank("the rank is unknown")
    return value.shape


def unknowns(count: int | None) -> Shape | None:
    return None if count is None else tuple(unknown() for _ in range(count))


def any_number(dtype: DType) -> Dim:
    return number_between(*INTEGER_RANGES.get(dtype, (0, 1)))


def element_count(shape: Sequence[Dim] | None) -> int | None:
    """The number of elements, if it is small enough to track them."""
    sizes = static(None if shape is None else tuple(shape))
    count = None if sizes is None else product(sizes)
    return count if isinstance(count, int) and count <= MAX_ELEMENTS else None


def elements(value: Value) -> tuple[Dim, ...] | None:
    """The elements of a short integer tensor. Unknown ones get symbols, so that two reads agree."""
    known = value.elements()
    if known is None and value.dtype in TRACKED_TYPES and (count := element_count(value.shape)) is not None:
        known = value.contents = tuple(any_number(value.dtype) for _ in range(count))
        claim(value, known, -MAX_ELEMENTS)
    return known


def as_array(value: Value, items: Sequence[Dim]) -> Array:
    """The elements in the value's shape, so that NumPy can rearrange them."""
    return np.array(items, object).reshape(static(value.shape) or ())


def argument(op: Op, name: str) -> tuple[Dim, ...] | None:
    """Like `Op.dims`, with symbols for the elements of an operand that nothing is known about."""
    return op.dims(name) if name in op.attributes else elements(op.argument(name))


def claim(value: Value, dims: Sequence[Dim], start: int = 0) -> None:
    """Make `value` the origin of the unknowns that appear here first."""
    for position, dim in enumerate(dims, start):
        if not isinstance(dim, int):
            for symbol in dim.symbols:
                if symbol.origin is None:
                    symbol.origin = value, position


def fitted(dim: Dim, dtype: DType) -> Dim:
    """The number if it cannot overflow the type, else an unknown."""
    low, high = bounds(dim)
    least, most = INTEGER_RANGES.get(dtype, (0, 1))
    if least <= low and high <= most:
        return dim
    # A product of dimensions counts the elements of some tensor, and no tensor overflows int64.
    if dtype == DType.INT64 and not isinstance(dim, int):
        modest = all(abs(coefficient) <= MAX_SIZE for coefficient in dim.terms.values())
        if modest and all(symbol.is_size for symbol in dim.symbols):
            return dim
    if dtype == DType.INT32 and not isinstance(dim, int) and _is_like_a_size(dim):
        return dim
    return any_number(dtype)


def _is_like_a_size(dim: Expr) -> bool:
    """Whether each term is at most a small multiple of the number of elements of one tensor."""
    if not all(symbol.is_size and symbol.origin for symbol in dim.symbols):
        return False
    for monomial, coefficient in dim.terms.items():
        factors = [symbol for atom in monomial for symbol in from_atom(atom).symbols]
        sources = {symbol.origin[0] for symbol in factors if symbol.origin}
        if len(monomial) > 1 and (len(sources) > 1 or len(set(factors)) < len(factors)):
            return False
        if any(atom.high > MAX_SIZE or atom.low < 0 for atom in monomial):
            return False
        shapes = [source.shape or () for source in sources if isinstance(source, Value)]
        fixed = min((math.prod(n for n in shape if isinstance(n, int)) for shape in shapes), default=2**16)
        if abs(coefficient) > _INT32_FACTOR * fixed:
            return False
    return True


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def check_axes(axes: Sequence[int] | None, rank: int | None) -> None:
    """Raise for an axis that is out of range. Runtimes differ on one that is repeated."""
    if axes is not None and rank is not None and len({axis_of(axis, rank) for axis in axes}) < len(axes):
        raise ShapeError(f"an axis is repeated in {list(axes)}", is_certain=False)


def unify(a: Dim, b: Dim) -> Dim:
    """The more informative of two dimensions that the op requires to be equal."""
    if a == b:
        return a
    if differ(a, b):
        raise ShapeError(f"dimensions {a} and {b} must be equal")
    return simpler(a, b)


def simpler(a: Dim, b: Dim) -> Dim:
    """Of two forms of one number, the one with older unknowns, then the shorter, then the first."""
    if isinstance(a, int) or isinstance(b, int):
        return a if isinstance(a, int) else b
    first, second = ((max(s.serial for s in dim.symbols), len(dim.key)) for dim in (a, b))
    return b if second < first else a


def sized(dim: Dim) -> Dim:
    """A computed dimension. A negative one means that the op fails."""
    if at_least(-dim, 1):
        raise ShapeError(f"a dimension would be {dim}")
    return dim


def given_shape(value: Value) -> Shape | None:
    """The dimensions that a shape operand holds."""
    items = elements(value)
    return None if items is None else tuple(map(sized, items))


def broadcast_shapes(shapes: Sequence[Shape | None]) -> Shape | None:
    total: Shape = ()
    for shape in shapes:
        if shape is None:
            return None
        long, short = (total, shape) if len(total) >= len(shape) else (shape, total)
        lead = len(long) - len(short)
        total = long if long[lead:] == short else long[:lead] + tuple(map(_broadcast, long[lead:], short))
    return total


def _broadcast(a: Dim, b: Dim) -> Dim:
    if isinstance(a, int) and isinstance(b, int) and a != b and 1 not in (a, b):
        raise ShapeError(f"dimensions {a} and {b} do not broadcast")
    return broadcast(a, b)
