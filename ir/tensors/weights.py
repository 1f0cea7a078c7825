"""Constants that rearrange other constants. A large one is read only when it is written."""

from __future__ import annotations

from collections.abc import Sequence

from ..types.dtypes import Array
from ..types.value_types import with_axis
from . import pieces
from .tensor import SMALL, Tensor


def permuted(tensor: Tensor, perm: Sequence[int]) -> Tensor:
    if tensor.nbytes <= SMALL:
        return Tensor.of(tensor.array().transpose(perm), tensor.dtype)
    shape = tuple(tensor.shape[axis] for axis in perm)
    return Tensor.pieced(tensor.dtype, shape, pieces.Transposition(tuple(perm)), [tensor])


def taken(tensor: Tensor, axis: int, places: Array) -> Tensor:
    """These places of one axis."""
    if tensor.nbytes <= SMALL:
        return Tensor.of(tensor.array().take(places, axis), tensor.dtype)
    shape = with_axis(tensor.shape, axis, len(places))
    return Tensor.pieced(tensor.dtype, shape, pieces.remapped({axis: places.take}), [tensor])


def concatenated(tensors: Sequence[Tensor], axis: int) -> Tensor:
    sizes = [tensor.shape[axis] for tensor in tensors]
    shape = with_axis(tensors[0].shape, axis, sum(sizes))
    return Tensor.pieced(tensors[0].dtype, shape, pieces.concatenation(sizes, axis), tensors)
