"""Whether two outputs agree."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...ir.types.dtypes import Array
from ...tables import plural
from ..runtime.narrow import widened
from ..runtime.runner import arrays_in

_RTOL, _NARROW_RTOL, _ATOL_AT_LEAST = 1e-4, 1e-2, 1e-6
# For another precision: the error of a whole output, and that of one element as a share of the largest.
# Each of a model's layers adds rounding of about 5e-4.
_OVERALL, _OUTLIER = 2e-2, 0.25
# Elements are compared this many at a time, since each takes several float64 temporaries.
_PIECE = 1 << 20


class Tolerance(NamedTuple):
    """None is the default for an output's type and magnitude."""

    rtol: float | None = None
    atol: float | None = None
    # The default `atol` is `rtol` times this quantile of an output's magnitudes.
    quantile: float = 0.9
    # Whether 0.0 and -0.0 differ.
    signed_zeros: bool = False
    # The most that the norm of the error may be, as a share of the output's.
    overall: float | None = None

    def of_conversion(self) -> Tolerance:
        """For a model of another precision. One outlier passes, unless a tolerance was given."""
        if self.rtol is None and self.atol is None:
            return Tolerance(_OUTLIER, quantile=1.0, overall=_OVERALL)
        return Tolerance(_OVERALL if self.rtol is None else self.rtol, self.atol, 1.0)

    def differ(self, want: Any, got: Any) -> tuple[str, float | None]:
        """What is wrong with an output, if anything, and the largest difference."""
        if structure(want) != structure(got):
            return f"is {structure(got)[:80]} instead of {structure(want)[:80]}", None
        largest = 0.0
        for a, b in zip(arrays_in(want), arrays_in(got), strict=True):
            if widened(a).dtype.kind not in "biufc":
                if not np.array_equal(a, b):
                    return f"has {np.count_nonzero(a != b):,} of {a.size:,} elements changed", None
                continue
            count, gap, is_finite = self._mismatches(a.ravel(), b.ravel())
            largest = max(largest, gap)
            if count:
                where = f"in {count:,} of {plural(a.size, 'element')}"
                if not is_finite:
                    return f"differs {where}, with NaN or infinity on one side", None
                return f"differs by up to {largest:.3g} {where}", largest
            if self.overall is not None and (error := _overall_error(a, b)) > self.overall:
                return f"is off by {error:.1%} overall, and by up to {largest:.3g}", largest
            if self.signed_zeros and _has_other_zeros(widened(a), widened(b)):
                return "is equal, but a zero has the opposite sign", largest
        return "", largest

    def wrong(self, want: Array, got: Array) -> Array:
        """Which elements are outside the tolerance."""
        default = _NARROW_RTOL if want.itemsize < 4 else _RTOL
        rtol, shape = default if self.rtol is None else self.rtol, want.shape
        want, got = widened(want).ravel(), widened(got).ravel()
        if want.dtype.kind not in "fc":
            return np.asarray(want != got).reshape(shape)
        wrong, wide = np.zeros(want.size, bool), np.result_type(want, np.float64)
        with np.errstate(all="ignore"):
            atol = _scaled_atol(want, rtol, self.quantile) if self.atol is None else self.atol
            for start in range(0, want.size, _PIECE):
                a, b = (side[start : start + _PIECE] for side in (want, got))
                # Most elements are clearly close, which their own type shows several times faster.
                (unsure,) = np.nonzero(~(np.abs(a - b) < (atol + rtol * np.abs(a)) / 2))
                a, b = a[unsure].astype(wide), b[unsure].astype(wide)
                wrong[start + unsure] = ~np.isclose(b, a, rtol, atol, equal_nan=True)
        return wrong.reshape(shape)

    def _mismatches(self, want: Array, got: Array) -> tuple[int, float, bool]:
        """How many elements are wrong, the largest finite difference, and whether theirs all are finite."""
        wrong, largest, is_finite = self.wrong(want, got), 0.0, True
        wide = np.result_type(widened(want[:0]), np.float64)
        for start in range(0, want.size, _PIECE):
            a, b = (widened(side[start : start + _PIECE]).astype(wide) for side in (want, got))
            with np.errstate(all="ignore"):
                gaps = np.abs(a - b)
            largest = max(largest, float(gaps.max(initial=0, where=np.isfinite(gaps))))
            is_finite = is_finite and bool(np.isfinite(gaps[wrong[start : start + _PIECE]]).all())
        return int(np.count_nonzero(wrong)), largest, is_finite


def pieces(*arrays: Array) -> Iterator[list[Array]]:
    """The elements of real arrays of one size as float64, a piece at a time."""
    flat = [array.ravel() for array in arrays]
    for start in range(0, flat[0].size, _PIECE):
        yield [widened(elements[start : start + _PIECE]).astype(np.float64) for elements in flat]


def is_identical(want: Any, got: Any) -> bool:
    """Whether all elements are equal, or NaN on both sides."""
    if want is got:
        return True
    pairs = zip(map(widened, arrays_in(want)), map(widened, arrays_in(got)), strict=True)
    return structure(want) == structure(got) and all(((a == b) | (a != a) & (b != b)).all() for a, b in pairs)


def relative_error(want: Any, got: Any) -> float | None:
    """The largest difference over the largest magnitude of `want`. None if that is no finite number."""
    if structure(want) != structure(got):
        return None
    gap = scale = 0.0
    for first, second in zip(arrays_in(want), arrays_in(got), strict=True):
        if widened(first).dtype.kind not in "biuf":
            return None
        for a, b in pieces(first, second):
            with np.errstate(all="ignore"):
                gaps = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
            if not np.isfinite(gaps).all():
                return None
            gap = max(gap, float(gaps.max()))
            scale = max(scale, float(np.abs(a).max(initial=0, where=np.isfinite(a))))
    error = gap / (scale or gap or 1.0)
    return error if np.isfinite(error) else None


def _overall_error(want: Array, got: Array) -> float:
    """Over the finite elements."""
    squares = np.array([0.0, _ATOL_AT_LEAST**2 * max(want.size, 1) / _OVERALL**2])
    for a, b in pieces(want.real, got.real):
        finite = np.isfinite(a) & np.isfinite(b)
        squares += np.square(a[finite] - b[finite]).sum(), np.square(a[finite]).sum()
    return float(np.sqrt(squares[0] / squares[1]))


def _has_other_zeros(want: Array, got: Array) -> bool:
    return want.dtype.kind == "f" and bool(((want == 0) & (np.signbit(want) != np.signbit(got))).any())


def _scaled_atol(want: Array, rtol: float, quantile: float) -> float:
    """An element near zero is often a difference of large ones, and has their rounding."""
    magnitudes = np.abs(want[np.isfinite(want)].astype(np.result_type(want, np.float32), copy=False))
    typical = float(np.quantile(magnitudes, quantile, overwrite_input=True)) if magnitudes.size else 0.0
    return max(rtol * typical, _ATOL_AT_LEAST)


def structure(output: Any) -> str:
    """All of an output but its elements: a tensor, a sequence, a map, or an empty optional."""
    if isinstance(output, list):
        return f"[{', '.join(map(structure, output))}]"
    if isinstance(output, dict):
        return f"a map of {list(output)}"
    return f"{output.dtype}{list(output.shape)}" if isinstance(output, np.ndarray) else type(output).__name__
