"""Reading the single number that a value holds."""

from __future__ import annotations

import numpy as np

from ...graph.value import Value
from ...tensors.recipe import Recipe
from ...tensors.tensor import SMALL, Tensor
from ...types.dtypes import NATIVE, Array, DType
from ...types.value_types import static


def uniform(value: Value) -> Array | None:
    """The one element, as a 0-d array, that fills the value bit for bit. An empty constant has none."""
    tensor = value.tensor
    if value.fill is not None or tensor is None:
        return value.fill
    if (
        not tensor.size
        or tensor.dtype.bits < 8
        or (tensor.nbytes > SMALL and isinstance(tensor.storage, Recipe))
    ):
        return None
    width, sample = tensor.dtype.bits // 8, tensor.sample()
    element = sample[:width]
    if sample != element * (len(sample) // width):
        return None
    if tensor.nbytes > len(sample) and any(
        c != element * (len(c) // width) for c in map(bytes, tensor.chunks())
    ):
        return None
    value.fill = np.frombuffer(element, tensor.dtype.numpy).reshape(())
    return value.fill


def number(value: Value) -> int | float | None:
    """The number that fills the value, whatever its shape. The conversion to Python is exact."""
    element = value.fill if value.tensor is None else uniform(value)
    if element is None:
        return None
    if value.dtype == DType.BFLOAT16:
        return float(element)
    return element.item() if value.dtype in NATIVE else None


def known_tensor(value: Value) -> Tensor | None:
    """The value's tensor, or one of its tracked elements if all of them are numbers."""
    if value.tensor is not None or (numbers := static(value.contents)) is None:
        return value.tensor
    return Tensor.of(numbers, value.dtype).reshaped(static(value.shape) or ())
