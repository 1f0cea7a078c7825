"""Sampling one axis of an array anew, as Resize does."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...types.dtypes import Array
from .refusal import Unsupported, require

_ROUNDINGS: dict[str, Any] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
}


def origins(mode: str, old: int, new: int, scale: float, dtype: Any = np.float64) -> Any:
    """Where each of the new positions lies among the old ones, computed in `dtype`."""
    at, ratio = np.arange(new, dtype=dtype), dtype(scale)
    if mode == "asymmetric":
        return at / ratio
    if mode == "align_corners":
        require(math.isclose(old * scale, new, rel_tol=1e-6), "runtimes disagree on where its corners are")
        return at * (old - 1) / max(new - 1, 1)
    if mode == "pytorch_half_pixel" and new == 1:
        return at
    if mode not in ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric"):
        raise Unsupported(f"its coordinates are {mode}")
    offset = old / 2 * (1 - new / (old * scale)) if mode == "half_pixel_symmetric" else 0
    return offset + (at + 0.5) / ratio - 0.5


def nearest(mode: str, rounding: str, old: int, new: int, scale: float) -> Any:
    """The old position that each new one copies."""
    single, double = (
        _ROUNDINGS[rounding](origins(mode, old, new, scale, dtype)).clip(0, old - 1)
        for dtype in (np.float32, np.float64)
    )
    require(np.array_equal(single, double), "runtimes disagree on a position that lies on a tie")
    return single.astype(np.intp)


def interpolated(x: Array, axis: int, at: Array, cubic: float | None, width: float, inside_only: int) -> Any:
    """A linear filter, or a cubic one with this coefficient, stretched by `width` and centred on `at`."""
    reach = math.ceil(width * (1 if cubic is None else 2))
    places = np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]
    gap = np.abs(places - at) / width
    weights = np.maximum(1 - gap, 0)
    if cubic is not None:
        far = cubic * (gap - 1) * (gap - 2) ** 2 * (gap < 2)
        weights = np.where(gap <= 1, ((cubic + 2) * gap - (cubic + 3)) * gap**2 + 1, far)
    inside = places.clip(0, x.shape[axis] - 1).astype(np.intp)
    if inside_only:
        weights = weights * (inside == places)
    weights = (weights / weights.sum(0)).astype(x.dtype).reshape(*weights.shape, *[1] * (x.ndim - 1 - axis))
    return sum(np.take(x, taken, axis) * weight for taken, weight in zip(inside, weights, strict=True))
