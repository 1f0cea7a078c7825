"""Col2Im: each column holds one block of an image, and overlapping blocks are summed."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..dims.expressions import floordiv, product
from ..types.dtypes import Array
from .base.facts import Inferred, elements, like
from .base.kernels import Deferred, ints, require_type, widened
from .base.operator import Operator, kernel, operator
from .base.refusal import require

# The kernel holds the coordinates of each element of one channel.
_MAX_PLACES = 1 << 20


@operator("Col2Im")
class Col2Im(Operator):
    equation = "n ... -> n ..."

    def infer(self) -> Inferred:
        """[n, c * product(block), columns] -> [n, c, *image]."""
        image, block = map(elements, self.op.operands[1:])
        if self.x.shape is None or image is None or block is None:
            return super().infer()
        samples, rows, _ = self.x.shape
        return like(self.x, (samples, floordiv(rows, product(block)), *image))


@kernel("Col2Im", data=1)
def col2im(x: Array, image: Array, block: Array, **window: tuple[int, ...]) -> Deferred:
    require_type(x.dtype, "f")
    sizes, taps, count = ints(image), ints(block), len(image)
    strides, dilations = (np.array(window.get(name, (1,) * count)) for name in ("strides", "dilations"))
    before, after = np.reshape(window.get("pads", (0, 0) * count), (2, count))
    positions = (before + sizes + after - dilations * (block - 1) - 1) // strides + 1
    require(min(*taps, *strides, *dilations, *positions) > 0, "the blocks do not fit the image")
    columns = x.reshape(len(x), -1, *taps, *positions)
    require(x.shape[2] == math.prod(positions), "the columns do not match the positions of the blocks")
    require(math.prod(columns.shape[2:]) <= _MAX_PLACES, "it has too many blocks")
    shape = (*columns.shape[:2], *sizes)

    def compute() -> Array:
        tap, position = np.split(np.indices(columns.shape[2:]), 2)
        places = np.moveaxis(tap, 0, -1) * dilations + np.moveaxis(position, 0, -1) * strides - before
        inside = ((places >= 0) & (places < sizes)).all(-1)
        addends = widened(columns)[:, :, inside]
        total = np.zeros(shape, addends.dtype)
        targets: Any = (..., *places[inside].T)
        np.add.at(total, targets, addends)
        return total.astype(x.dtype)

    return Deferred(shape, x.dtype, compute, lazy=False, work=x.size * count)
