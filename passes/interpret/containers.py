"""The operators on sequences and optionals. Constants are tensors, so folding has no use for these."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir.ops.base.kernels import one_axis
from ...ir.ops.base.refusal import known, require
from ...ir.types.dtypes import Array


def _insert(items: list[Array], item: Array, position: Array | None = None) -> list[Array]:
    index = len(items) if position is None else position.item()
    require(abs(index) <= len(items), "the position is out of range")
    return [*items[:index], item, *items[index:]]


def _erase(items: list[Array], position: Array | None = None) -> list[Array]:
    rest = list(items)
    del rest[-1 if position is None else position.item()]
    return rest


def _split(x: Array, split: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Array]:
    axis = one_axis(axis, x.ndim)
    if split is not None and split.ndim:
        require(split.sum() == x.shape[axis] and (split >= 0).all(), "the sizes do not add up")
        return np.split(x, np.cumsum(split), axis)[:-1]
    width = 1 if split is None else split.item()
    require(width > 0, "the size of a chunk is not positive")
    chunks = np.split(x, range(0, x.shape[axis], width), axis)[1:]
    return chunks if keepdims else [chunk.squeeze(axis) for chunk in chunks]


def _concat(items: list[Array], *, axis: int, new_axis: int = 0) -> Array:
    return np.stack(items, axis) if new_axis else np.concatenate(items, axis)


# Each gives the op's one result.
CONTAINER_OPS: dict[str, Callable[..., Any]] = {
    "ConcatFromSequence": _concat,
    "Identity": lambda x: x,
    "Optional": lambda x=None, type=None: x,
    "OptionalGetElement": lambda x: known(x, "the element of an empty optional"),
    "OptionalHasElement": lambda x=None: np.array(x is not None),
    "SequenceAt": lambda items, position: items[position.item()],
    "SequenceConstruct": lambda *items: list(items),
    "SequenceEmpty": lambda dtype=None: [],
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda items: np.array(len(items), np.int64),
    "SplitToSequence": _split,
}
