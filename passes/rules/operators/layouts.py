"""Looking through chains of reshapes, transposes and scalar factors, using their inferred shapes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ....ir.dims.expressions import product
from ....ir.graph.value import Value
from ....ir.ops.base.facts import known_shape
from ....ir.ops.kinds import RESHAPES
from ....ir.ops.transpose import Transpose
from ....ir.types.dtypes import DType
from ....ir.types.value_types import Shape
from ...rewrite.rewriter import Rewriter
from .formulas import is_safe_factor, scaled

_MAX_STEPS = 12


class View(NamedTuple):
    """`source` times `factor` holds the elements of a later value.

    `order` locates that value's axes in it.
    """

    source: Value
    order: tuple[int, ...]
    factor: float


def _views(value: Value, sizes: Shape) -> Iterator[View]:
    order, factor = tuple(axis for axis, size in enumerate(sizes) if size != 1), 1.0
    for _ in range(_MAX_STEPS):
        yield View(value, order, factor)
        op = value.producer
        if op is None or value.kept:
            return
        if op.kind in RESHAPES:
            value = op.operands[0]
        elif op.kind == "Transpose":
            if (before := Transpose(op).undone(tuple(sizes[axis] for axis in order))) is None:
                return
            value, order = op.operands[0], tuple(order[at] for at in before)
        elif (step := scaled(op)) and step[1] > 0 and is_safe_factor(factor * step[1]):
            value, factor = step[0], factor * step[1]
        else:
            return


def ordered(value: Value, axes: Iterable[int], *, scaling: bool = True) -> list[View]:
    """The values, earliest first, that hold this one's elements with its axes in the given order.

    With `scaling`, they may also differ from it by a positive factor.
    """
    sizes = value.shape
    if sizes is None or 0 in sizes:
        return []
    order = tuple(axis for axis in axes if sizes[axis] != 1)
    views = [view for view in _views(value, sizes) if view.order == order and (scaling or view.factor == 1)]
    return views[::-1]


def earliest(value: Value, *groups: Sequence[int], scaling: bool = True) -> View | None:
    """The first of the `ordered` values in which each group of axes is one axis."""
    views = ordered(value, itertools.chain(*groups), scaling=scaling)
    shape = tuple(product(known_shape(value)[axis] for axis in group) for group in groups) if views else None
    return next((view for view in views if view.source.shape == shape), None)


def size_ops(*axes: tuple[Value, int]) -> int:
    """How many ops `sizes_of` takes at most."""
    dynamic = sum(not isinstance(known_shape(value)[axis], int) for value, axis in axes)
    return dynamic + 1 if dynamic else 0


def sizes_of(build: Rewriter, *axes: tuple[Value, int], then: Sequence[int] = ()) -> Value:
    """A shape operand that holds the dimensions of these axes, followed by some constants."""
    parts = []
    for value, axis in axes:
        size = known_shape(value)[axis]
        parts.append(
            build.constant([size], DType.INT64)
            if isinstance(size, int)
            else build.op("Shape", value, start=axis, end=axis + 1)
        )
    return build.op("Concat", *parts, *(build.constant([size], DType.INT64) for size in then), axis=0)
