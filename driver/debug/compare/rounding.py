"""Deciding whether the error of one part of a model is only rounding.

A fixed tolerance cannot decide this, because a long sum can round by more than a wrong epsilon changes the
result. So the part is also run on inputs that are perturbed in their last bit, and the change in its result
is the yardstick for its error.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.types.dtypes import Array
from ..runtime.narrow import widened
from ..runtime.runner import arrays_in
from .agreement import Tolerance, is_identical, pieces

PROBES = 4
# The allowed multiple of the rounding error: in the root mean square, the maximum, and each element.
_OVERALL, _LARGEST, _EACH = 2, 8, 16
# At so many of the elements, all probes may happen to land close to the result.
_UNLUCKY = 1e-3
# A rounded constant shifts or scales all elements alike, by up to this many last bits.
_BIAS = 4
EPSILONS = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}


def is_float(data: object) -> bool:
    return isinstance(data, np.ndarray) and data.dtype.name in EPSILONS


def nudged(data: Any, random: np.random.Generator) -> Any:
    """Floats moved up or down by a last bit. Whole numbers stay, since they may be sizes or indices."""
    if isinstance(data, list):
        return [nudged(item, random) for item in data]
    if not is_float(data):
        return data
    plain = widened(data)
    signs = random.integers(0, 2, data.shape, np.int8) * np.int8(2) - np.int8(1)
    with np.errstate(all="ignore"):
        moved = plain + plain * signs * plain.dtype.type(EPSILONS[data.dtype.name])
        return np.where(plain == np.rint(plain), plain, moved).astype(data.dtype)


def is_rounding(want: Any, got: Any, probes: Sequence[Any], inputs: Sequence[Any]) -> bool:
    """`probes` are what the part gives in place of `got` when its `inputs` are nudged."""
    if is_identical(want, got):
        return True
    # A part that itself amplifies this much could hide any mistake.
    if Tolerance().differ(want, got)[0]:
        return False
    moved = [list(arrays_in(probe)) for probe in probes]
    for index, (a, b) in enumerate(zip(arrays_in(want), arrays_in(got), strict=True)):
        alike = [arrays[index] for arrays in moved if index < len(arrays) and arrays[index].shape == a.shape]
        terms = [x for x in arrays_in(list(inputs)) if (x.shape, x.dtype) == (a.shape, a.dtype)]
        if not (_is_within(a, b, alike, terms) if a.dtype.name in EPSILONS else np.array_equal(a, b)):
            return False
    return True


def _is_within(want: Array, got: Array, probes: list[Array], terms: list[Array]) -> bool:
    epsilon, count = EPSILONS[want.dtype.name], max(want.size, 1)
    sums, peaks, outliers = np.zeros(5), np.zeros(2), 0
    for piece in pieces(want, got, *probes, *terms):
        a, b, *others = (np.where(np.isfinite(part), part, 0) for part in piece)
        error, noise = b - a, np.zeros_like(a)
        for other in others[: len(probes)]:
            noise = np.maximum(noise, np.abs(other - b))
        noise += epsilon * np.abs(a)
        with np.errstate(all="ignore"):
            sums += [(error * error).sum(), (noise * noise).sum(), (a * a).sum(), error.sum(), error @ a]
        peaks = np.maximum(peaks, [np.abs(error).max(), noise.max()])
        # Where terms cancel, as in the tail of Gelu, an element has the rounding of its input.
        for term in others[len(probes) :]:
            noise = np.maximum(noise, epsilon * np.abs(term))
        outliers += int(np.count_nonzero(np.abs(error) > _EACH * noise))
    error_size, noise_size, size = np.sqrt(sums[:3] / count)
    # Rounding averages out over the elements, and a mistake does not.
    bias = max(abs(sums[3]), abs(sums[4]) / size if size else 0.0) / count
    return bool(
        np.isfinite(sums).all()
        and error_size <= _OVERALL * noise_size
        and peaks[0] <= _LARGEST * peaks[1]
        and outliers <= _UNLUCKY * count
        and bias <= _BIAS * (epsilon * size + noise_size / math.sqrt(count))
    )
