"""Contents of a tensor that are computed when they are needed."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from .dtypes import Array


@attrs.frozen(eq=False)
class Recipe:
    """Contents computed on demand. `steps` counts the recipes that one evaluation runs."""

    compute: Callable[[], Array]
    steps: int = 1
