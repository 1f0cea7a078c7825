"""Whether constants may be summed or multiplied ahead of time, judged element by element."""

from __future__ import annotations

import numpy as np

from .....ir.graph.op import Op
from .....ir.graph.value import Value
from .....ir.ops.kinds import AVERAGING, BIASED, LAYERS, MAGNIFYING
from .....ir.ops.linear import as_layer
from .....ir.ops.normalization import BatchNormalization
from .....ir.tensors.tensor import SMALL
from .....ir.types.dtypes import Array
from .maps import Affine, coefficients

# Data is assumed to be of order 1, and may lose this factor of its precision to a constant that cancels.
_MAX_LOSS = 128
# A term that is smaller than another by this factor keeps fewer than four digits in their sum.
_DROWNS = 1024
# A term that is smaller by this factor keeps at most two digits, which is rare among trained numbers.
_VANISHES = 1 << 16
# A value that reaches more ops than this before the next layers counts as magnified.
_MAX_OPS = 96
_SUMS = ("Add", "Sub")


def can_cancel(amount: Array) -> bool:
    """Whether the amount can be added to data and subtracted again without losing too much precision."""
    return bool((np.abs(amount) <= _MAX_LOSS).all())


def can_shift(op: Op, index: int, change: Affine, root: Op) -> bool:
    """Whether an operand may take the shift that `root` adds before or after the op."""
    shift, tensor = change.shift, op.operand(index).tensor
    own = [] if tensor is None else [tensor.array().astype(np.float64) * change.scale]
    if op.order > root.order:
        return all(_can_sum(shift, term, op) for term in own)
    # The shift also meets whatever the op cancels: a mean, or other data.
    if op.kind == "BatchNormalization":
        own.append(-_offset(op) * change.scale)
    elif op.kind in (*AVERAGING, "InstanceNormalization") or (op.kind in _SUMS and tensor is None):
        own.append(change.scale)
    if op.kind == "InstanceNormalization" and (shift != shift.flat[0]).any():
        # A few of many trained shifts are always tiny. That matters only where an error is magnified.
        is_tiny = np.abs(shift) * _DROWNS < 1
        if is_tiny.any() and not _is_magnified(root.result, by_outputs=False):
            shift = np.where(is_tiny, 0, shift)
    return all(_can_sum(term, shift, root) for term in own)


def _can_sum(first: Array, second: Array, last: Op) -> bool:
    """Whether `(x + first) + second` may become `x + (first + second)`, where `last` adds the second.

    It may not if a large first constant cancels, either with the second as in `(x + 2**23) - 2**23` or with x
    as in `(x - 101325) + 0.3`. It may not if the second would be rounded away, as in `(1 - p) + 1e-8`, unless
    only layers read the result, since a few of many trained biases are always tiny. Nor may it if a large
    second rounds the first away, as in `(x + 0.3) + 2**23`, which is how models round to integers.
    """
    first = np.where(second == 0, 0, first)
    if not can_cancel(first / np.maximum(np.minimum(np.abs(first + second), np.abs(second)), 1)):
        return False
    vanishes = (np.abs(first) > _VANISHES * np.abs(second)) | ((first != 0) & (np.abs(second) > _DROWNS))
    if last.kind in _SUMS and vanishes.any():
        return False
    drowns = np.abs(first) > _DROWNS * np.abs(second)
    return not (drowns.any() and _is_magnified(last.result, by_outputs=True))


def can_round(op: Op, last: Op, gain: Array | float = 1.0) -> bool:
    """Whether what the op adds its constant to may round differently, in a rewrite that ends at `last`.

    `(x - 101325) * 3` is exact near the mean, and `x * 3 - 303975` is not. Before a Log the same holds for
    `(1 - p) * 3`, but not for the trained bias of a layer, whose products round in any case. `gain` scales
    the op's result. A large gain, as in `(x - 1) / 1e-6`, indicates that x is near the mean.
    """
    offset = _offset(op)
    if not offset.any():
        return True
    if not can_cancel(offset) or (np.abs(offset * gain) > _DROWNS).any():
        return False
    is_bias = op.kind not in _SUMS or any(operand.made_by(*LAYERS) for operand in op.operands)
    is_trained = is_bias and bool((offset != offset.flat[0]).any())
    return is_trained or not _is_magnified(last.result, by_outputs=False)


def can_distribute(op: Op, last: Op) -> bool:
    """Whether the op may take an inexact scale in its operands: `Log((a - b) * 3)` needs the difference."""
    if op.kind not in _SUMS or any(term.tensor or term.made_by(*LAYERS) for term in op.operands):
        return True
    return not _is_magnified(last.result, by_outputs=False)


def can_scale(op: Op, index: int, scale: Array, last: Op) -> bool:
    """Whether scaling a constant causes no underflow that matters.

    Elements of dead channels often underflow.
    """
    tensor = op.operand(index).tensor
    if tensor is None:
        return True
    limits = np.finfo(tensor.dtype.numpy)
    # A large weight is not read.
    own = np.asarray(tensor.array() if tensor.nbytes <= SMALL else limits.eps, np.float64)
    underflows = (np.abs(own * scale) < limits.tiny) & (np.abs(own) >= limits.tiny) & (scale != 0)
    return not (underflows.any() and _is_magnified(last.result, by_outputs=False))


def _offset(op: Op) -> Array:
    """The constant that may cancel data in the op, in the units of its result; 0 if there is none."""
    if op.kind == "BatchNormalization" and BatchNormalization(op).is_affine:
        gamma, _, mean, variance = map(coefficients, op.operands[1:])
        if gamma is not None and mean is not None and variance is not None:
            with np.errstate(all="ignore"):
                return np.asarray(mean * gamma / np.sqrt(variance + BatchNormalization(op).epsilon))
    if op.kind not in _SUMS and op.kind not in BIASED:
        return np.asarray(0.0)
    terms = op.operands if op.kind in _SUMS else op.operands[2:]
    found = (array for term in terms if (array := coefficients(term)) is not None)
    return np.asarray(next(found, 0.0) * (as_layer(op).beta if op.kind == "Gemm" else 1.0))


def can_defer(shift: Array, result: Value) -> bool:
    """Whether a layer may read x instead of `x + shift`, and add the shift's contribution to its result.

    If x is close to `-shift`, the source loses nothing, while products of x round at its full magnitude.
    """
    return not shift.any() or (can_cancel(shift) and not _is_magnified(result, by_outputs=False))


def _is_magnified(value: Value, *, by_outputs: bool) -> bool:
    """Whether a small error in the value may grow before the next layer, or reach an output that counts."""
    pending = [value]
    seen: set[Op] = set()
    while pending:
        for user, index in pending.pop().uses:
            if user.kind in MAGNIFYING or (user.kind == "Div" and index) or user.regions or user.domain:
                return True
            if user.is_terminator and (by_outputs or (user.region and user.region.parent)):
                return True
            # A layer sums many terms with weights, so one term's last digits are lost in any case.
            if user not in seen and user.kind not in (*LAYERS, "Shape"):
                seen.add(user)
                pending += user.results
            if len(seen) > _MAX_OPS:
                return True
    return False
