"""Whether constants may be summed ahead of time, judged element by element."""

from __future__ import annotations

import numpy as np

from ...ir.core import Op, Value
from ...ir.dtypes import Array

# Data is taken to be of order 1, and may lose this factor of its precision to a constant that cancels.
_MAX_LOSS = 128
# A term that is smaller than another by this factor keeps fewer than four digits in their sum.
_DROWNS = 1024
_MAX_OPS = 512
# These make much of a small difference in their first operand, and Div of one in its second.
_MAGNIFYING = frozenset(
    """Acos Acosh Asin Atanh GroupNormalization InstanceNormalization LayerNormalization Log Log1p
    LpNormalization MeanVarianceNormalization Pow RMSNormalization Reciprocal ReduceLogSum Sqrt""".split()
)
# These sum many terms with weights, so one term's last digits are lost in any case.
_MIXING = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def can_cancel(amount: Array) -> bool:
    """Whether the amount may be added to data and taken away again."""
    return bool((np.abs(amount) <= _MAX_LOSS).all())


def can_sum(first: Array, second: Array, result: Value) -> bool:
    """Whether `(x + first) + second` may become `x + (first + second)` in what `result` is computed from.

    Not where large ones cancel, as in `(x + 2**23) - 2**23`, which rounds x. Nor where the second would
    drown, as in `(1 - p) + 1e-8`, unless only layers see it: among many trained biases a few are always tiny.
    """
    if not can_cancel(np.where(second == 0, 0, first / np.maximum(np.abs(first + second), 1))):
        return False
    drowns = (second != 0) & (np.abs(first) > _DROWNS * np.abs(second))
    return not (drowns.any() and _is_magnified(result, by_outputs=True))


def can_defer(shift: Array, result: Value) -> bool:
    """Whether a layer may read x for `x + shift`, and add the shift's share to its result.

    Where x is close to `-shift` the source loses nothing, while the products of x round at its full size.
    """
    return not shift.any() or (can_cancel(shift) and not _is_magnified(result, by_outputs=False))


def _is_magnified(value: Value, *, by_outputs: bool) -> bool:
    """Whether a small error in the value may grow before the next layer, or reach an output that counts."""
    pending = [value]
    seen: set[Op] = set()
    while pending:
        for user, index in pending.pop().uses:
            if user.kind in _MAGNIFYING or (user.kind == "Div" and index) or user.regions or user.domain:
                return True
            if user.is_terminator and (by_outputs or (user.region and user.region.parent)):
                return True
            if user not in seen and user.kind not in (*_MIXING, "Shape"):
                seen.add(user)
                pending += user.results
            if len(seen) > _MAX_OPS:
                return True
    return False
