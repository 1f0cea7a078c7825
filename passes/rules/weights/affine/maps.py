"""`x * scale + shift` with constant coefficients, and the ops that compute such a map."""

from __future__ import annotations

from collections.abc import Callable

import attrs
import numpy as np

from .....ir.graph.op import Op
from .....ir.graph.value import Value
from .....ir.ops.base.axes import broadcasts_into
from .....ir.ops.base.constants import uniform
from .....ir.ops.normalization import BatchNormalization
from .....ir.types.dtypes import WIDE_FLOATS, Array
from .....ir.types.value_types import with_rank

AFFINE_KINDS = ("Mul", "Div", "Add", "Sub", "Neg", "BatchNormalization")
# Coefficients are read while matching, so a constant with more elements than this is not used as one.
MAX_COEFFICIENTS = 1 << 18
# Three factors within this range neither overflow nor underflow a float.
_RANGE = 2.0**40


def is_within_range(array: Array) -> bool:
    """Whether the largest element is finite and far from both ends of a float's range, or zero."""
    largest = float(np.abs(array).max(initial=0)) if array.ndim else abs(float(array))
    return largest == 0 or 1 / _RANGE <= largest <= _RANGE


def is_invertible(array: Array) -> bool:
    """Whether every element is within range and none is zero."""
    return is_within_range(array) and bool((np.abs(array) >= 1 / _RANGE).all() if array.ndim else array)


def is_power_of_two(array: Array) -> bool:
    """Whether a product with each element is exact."""
    return bool((np.abs(np.frexp(array)[0]) == 0.5).all())


def _compact(data: Array | float) -> Array:
    """In doubles, without leading ones in the shape, and 0-d if all elements are equal."""
    array = np.asarray(data, np.float64)
    if array.ndim and array.flat[-1] == array.flat[0] and (array == array.flat[0]).all():
        return np.asarray(array.flat[0])
    while array.shape[:1] == (1,):
        array = array[0]
    return array


@attrs.frozen(eq=False)
class Affine:
    """`x * scale + shift`. The coefficients broadcast against x from the right."""

    scale: Array = attrs.field(default=1.0, converter=_compact)
    shift: Array = attrs.field(default=0.0, converter=_compact)

    @property
    def scales(self) -> bool:
        return bool(self.scale.ndim) or float(self.scale) != 1  # only unequal elements have axes

    @property
    def shifts(self) -> bool:
        return bool(self.shift.ndim or self.shift)

    @property
    def is_identity(self) -> bool:
        return not self.scales and not self.shifts

    @property
    def shape(self) -> tuple[int, ...]:
        a, b = self.scale.shape, self.shift.shape
        return np.broadcast_shapes(a, b) if a and b and a != b else a or b

    @property
    def is_within_range(self) -> bool:
        is_nonzero = bool(self.scale.ndim or self.scale)
        return is_nonzero and is_within_range(self.scale) and is_within_range(self.shift)

    @property
    def linear(self) -> Affine:
        """The scale alone."""
        return Affine(self.scale)

    def equals(self, other: Affine) -> bool:
        pairs = (self.scale, other.scale), (self.shift, other.shift)
        return all(a is b or np.array_equal(a, b) for a, b in pairs)

    def varying(self, rank: int) -> set[int]:
        """The axes of x along which a coefficient changes."""
        shape = self.shape
        return {axis for axis, size in enumerate(shape, rank - len(shape)) if size != 1}

    def rearranged(self, rank: int, change: Callable[[Array], Array]) -> Affine:
        """The coefficients, padded to the rank of x and rearranged in the same way as its elements."""
        parts = (self.scale, self.shift)
        return Affine(*(change(a.reshape(with_rank(a.shape, rank))) if a.ndim else a for a in parts))

    def along(self, axis: int, rank: int | None) -> Affine | None:
        """The coefficients as vectors, if they change along no other axis."""
        if not self.shape:
            return self
        if rank is None or self.varying(rank) != {axis % rank}:
            return None
        return Affine(self.scale.ravel(), self.shift.ravel())

    def followed_by(self, axes: int) -> Affine:
        """The coefficient vectors placed on the axis that has this many axes after it."""
        return self.rearranged(1, lambda vector: vector.reshape(-1, *[1] * axes))


def coefficients(value: Value) -> Array | None:
    """The contents of a small constant, or the number that fills a value, in doubles."""
    tensor = value.tensor
    if value.fill is None and (tensor is None or not 0 < tensor.size <= MAX_COEFFICIENTS):
        return None
    array = uniform(value)
    if array is None and tensor is not None:
        array = tensor.array()
    return np.asarray(array, np.float64)


def _batch_norm(op: Op) -> Affine | None:
    norm, rank, parameters = BatchNormalization(op), op.operands[0].rank, op.operands[1:]
    vectors = [vector for vector in map(coefficients, parameters) if vector is not None]
    if len(vectors) != 4:
        return None
    gamma, beta, mean, variance = vectors
    if rank is None or rank < 2 or not norm.is_affine or len({vector.shape for vector in parameters}) > 1:
        return None
    scale = gamma / np.sqrt(variance + norm.epsilon)
    return Affine(scale, beta - mean * scale).followed_by(rank - 2)


def _arithmetic(op: Op, index: int) -> Affine | None:
    other = op.operands[1 - index]
    constant = coefficients(other) if broadcasts_into(other.shape, op.operands[index].shape) else None
    if constant is None:
        return None
    match op.kind, index:
        case "Mul", _:
            return Affine(constant)
        case "Add", _:
            return Affine(1, constant)
        case "Sub", 0:
            return Affine(1, -constant)
        case "Sub", 1:
            return Affine(-1, constant)
        case "Div", 0:
            return Affine(1 / constant)
    return None


def as_affine(op: Op) -> tuple[Value, Affine] | None:
    """The x and the map, if this op of `AFFINE_KINDS` is in range, on wide floats, and keeps x's shape."""
    if op.result.dtype not in WIDE_FLOATS:
        return None
    index = int(len(op.operands) == 2 and op.operands[0].tensor is not None)
    x = op.operands[index]
    other = op.operands[-1 - index]
    if x.tensor is not None or (other is not x and other.tensor is None and other.fill is None):
        return None
    with np.errstate(all="ignore"):
        if op.kind == "BatchNormalization":
            affine = _batch_norm(op)
        else:
            affine = Affine(-1) if op.kind == "Neg" else _arithmetic(op, index)
    if affine is None or not affine.is_within_range or not broadcasts_into(affine.shape, x.shape):
        return None
    return x, affine
