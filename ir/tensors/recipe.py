"""Recipes: tensor contents that are computed only when they are needed."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from ..types.dtypes import Array
from . import pieces, windows
from .windows import Window

# The elements that are computed at once: few enough to stay in the cache from one step to the next.
PIECE = 1 << 18
# Each band of a transposed result reads its whole source, so this size sets the number of passes.
BAND = 64 << 20
_COARSE = 8


@attrs.frozen(eq=False)
class Recipe:
    """Contents computed on demand. `steps` counts the recipes that one evaluation runs.

    With `piecewise`, `compute(window)` gives a part at the cost of that part. Without, `compute()` gives
    everything. A recipe is `transposed` if a step changes the order of the axes, and `coarse` if a
    reshape follows that: any piece may then be a thin strip of the source, so pieces are larger.
    """

    compute: Callable[..., Array]
    steps: int = 1
    piecewise: bool = False
    transposed: bool = False
    coarse: bool = False

    @staticmethod
    def over(
        compute: Callable[[Window], Array], steps: int, piece: pieces.Piece, sources: Sequence[Recipe]
    ) -> Recipe:
        """The piecewise recipe that applies a piece to sources, of which these are recipes themselves."""
        transposed = any(source.transposed for source in sources)
        coarse = any(source.coarse for source in sources) or (
            transposed and isinstance(piece, pieces.Reshaping)
        )
        return Recipe(compute, steps, True, transposed or isinstance(piece, pieces.Transposition), coarse)

    def window(self, window: Sequence[range | Array], dtype: np.dtype[Any]) -> Array:
        """A window of a piecewise recipe, with no more than a piece of any step in memory beside it."""
        shape, limit = tuple(map(len, window)), PIECE * (_COARSE if self.coarse else 1)
        if math.prod(shape) <= limit:
            return self.compute(tuple(map(_vector, window)))
        result = np.empty(shape, dtype)
        for box in (windows.tiles if self.transposed else windows.slabs)(shape, limit):
            part = tuple(_vector(positions[cut]) for positions, cut in zip(window, box, strict=True))
            windows.assign(result[box], self.compute(part))
        return result


def _vector(positions: range | Array) -> Array:
    return np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions
