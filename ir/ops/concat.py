"""Concat and Split."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Sequence

from ..dims.expressions import Dim, unknown
from ..graph.value import Value
from ..types.value_types import TensorType
from .base.facts import ShapeError, axis_of, like, unify
from .base.positive import is_positive


def joined(parts: Sequence[Value], axis: int) -> TensorType:
    """The type of these tensors concatenated along an axis."""
    first = next((part for part in parts if part.dtype), parts[0])
    shapes = [part.shape for part in parts if part.shape is not None]
    if not shapes:
        return like(first, None)
    if len(set(map(len, shapes))) > 1:
        raise ShapeError("the operands differ in rank")
    axis = axis_of(axis, len(shapes[0]))
    counts = Counter(shapes)
    columns = list(zip(*counts, strict=True))
    length = (
        sum(shape[axis] * count for shape, count in counts.items())
        if len(shapes) == len(parts)
        else unknown()
    )
    # An operand that adds nothing along the axis may have any other dimensions, as a dummy cache does.
    adding = [shape for shape in counts if is_positive(shape[axis])]
    is_complete = len(shapes) == len(parts)

    def common(index: int) -> Dim:
        sizes = columns[index]
        functools.reduce(unify, sizes)  # a runtime refuses to load operands that it sees to differ
        if adding:
            return functools.reduce(unify, (shape[index] for shape in adding))
        return sizes[0] if is_complete and len(set(sizes)) == 1 else unknown()

    return like(first, [length if index == axis else common(index) for index in range(len(columns))])
