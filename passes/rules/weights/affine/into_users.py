"""Moving an affine map downstream into constants that can absorb it, so that no op has to apply it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from .....ir.graph.op import Op
from .....ir.graph.value import Value
from .....ir.ops.activations import HardSigmoid
from .....ir.ops.kinds import AVERAGING, PICKING
from .....ir.ops.matmul import MatrixProduct
from .....ir.ops.normalization import BatchNormalization
from .....ir.types.dtypes import DType
from ....rewrite.rewriter import Rewriter
from . import into_layers
from .edits import Edit, can_map, carry_out
from .growth import OVERFLOWS, can_rescale, keeps_magnitude
from .maps import Affine, as_affine, is_invertible
from .through_ops import commuted

# The ops that one rewrite may change, which keeps the rule linear in the graph.
_MAX_EDITS = 16

# An edit, and the map that its result still lacks.
Passage: TypeAlias = tuple[Edit | None, Affine]


def _arithmetic(op: Op, index: int, affine: Affine) -> Passage | None:
    """A constant factor takes a scale. A constant term takes a shift, and lets the scale pass."""
    own = as_affine(op)
    if own is None or op.operands[1 - index].tensor is None or not is_invertible(affine.scale):
        return None
    if op.kind in ("Mul", "Div"):
        if affine.shifts or not is_invertible(own[1].scale):
            return None
        return Edit(op, {1 - index: Affine(affine.scale if op.kind == "Mul" else 1 / affine.scale)}), Affine()
    shift = -affine.shift if op.kind == "Sub" else affine.shift
    if op.kind == "Sub" and index == 1 and (affine.scale == -1).all():
        return Edit(op, {0: Affine(1, shift)}, kind="Add"), Affine()
    return Edit(op, {1 - index: Affine(1 / affine.scale, shift / affine.scale)}), affine.linear


def _matmul(op: Op, index: int, affine: Affine) -> Passage | None:
    other = op.operands[1 - index]
    if other.tensor is None:
        return None if affine.shape or affine.shifts else (Edit(op), affine)
    inner = affine.along(-1 - index, op.operands[index].rank)
    if inner is None or min(op.operands[index].rank or 2, other.rank or 0) < 2:
        return None
    edit = Edit(op, {1 - index: inner.linear.followed_by(1 - index)})
    if not affine.shifts:
        return edit, Affine()
    if index == 0 and MatrixProduct(op).can_be_gemm:
        return into_layers.before_gemm(op, affine), Affine()
    user = op.result.sole_user
    if index or user is None or user.kind not in ("Add", "Sub") or as_affine(user) is None:
        return None
    offset = into_layers.product_offset(op, inner.shift)
    return None if offset is None else (edit._replace(early_shift=inner.shift), Affine(1, offset))


def _batch_norm(op: Op, affine: Affine) -> Edit | None:
    channels = affine.along(1, op.result.rank)
    if channels is None or not BatchNormalization(op).is_affine or not is_invertible(channels.scale):
        return None
    if any(operand.dtype != op.result.dtype for operand in op.operands):
        return None
    edit = Edit(op, {1: channels.linear, 3: Affine(1 / channels.scale, -channels.shift / channels.scale)})
    if not channels.shifts:
        return edit
    # Runtimes multiply x and the mean apart, so the shift cancels at the size that it has in the result.
    own = as_affine(op)
    return None if own is None else edit._replace(early_shift=channels.shift * own[1].scale.ravel())


def _hard_sigmoid(op: Op, affine: Affine) -> Edit | None:
    alpha, beta = HardSigmoid(op).line
    line = Affine(alpha * affine.scale, alpha * affine.shift + beta)
    if line.shape or op.result.dtype != DType.FLOAT or not line.is_within_range:
        return None
    attributes = {"alpha": float(line.scale), "beta": float(line.shift)}
    return Edit(op, attributes=attributes, early_shift=alpha * affine.shift)


_SINKS: dict[str, Callable[[Op, Affine], Edit | None]] = {
    "Conv": into_layers.before_convolution,
    "ConvTranspose": into_layers.before_convolution,
    "Gemm": into_layers.before_gemm,
    "BatchNormalization": _batch_norm,
    "HardSigmoid": _hard_sigmoid,
    "Shape": lambda op, _: Edit(op),
}


def _step(op: Op, index: int, affine: Affine) -> Passage | None:
    """The edit that lets the op read x instead of `affine(x)`."""
    if op.kind in ("Add", "Sub", "Mul", "Div"):
        return _arithmetic(op, index, affine)
    if op.kind == "MatMul":
        return _matmul(op, index, affine)
    if index:
        return None
    if op.kind in _SINKS:
        return _SINKS[op.kind](op, affine), Affine()
    after = commuted(op, affine, forward=True)
    early_shift = affine.shift if op.kind in AVERAGING else None
    return None if after is None else (Edit(op, early_shift=early_shift), after)


def _is_possible(edit: Edit) -> bool:
    return all(change.is_within_range and can_map(edit.op, at, change) for at, change in edit.maps.items())


def _stays_in_range(op: Op, lacking: Affine) -> bool:
    """Whether the op may leave this map to its users. One that only picks elements of x cannot overflow."""
    return keeps_magnitude(op) or op.kind in (*PICKING, "Relu") or can_rescale(lacking.scale)


def absorb_downstream(build: Rewriter, root: Op, x: Value, affine: Affine) -> bool:
    """Erase `root`, which computes `affine(x)`, if the ops that follow can absorb the map."""
    edits: dict[Op, Edit] = {}
    pending = [(root.result, affine)]
    while pending:
        value, lacking = pending.pop()
        if not value.uses or len(edits) + len(value.uses) > _MAX_EDITS:
            return False
        for user, index in value.uses:
            if user in edits or user.region is not root.region or len(user.results) != 1 or user.result.kept:
                return False
            edit, rest = _step(user, index, lacking) or (None, lacking)
            if edit is None or not _is_possible(edit):
                return False
            if not _stays_in_range(user, rest):
                build.refuse(OVERFLOWS, root)
                return False
            edits[user] = edit if rest.is_identity else edit._replace(changed=(user.result,))
            if not rest.is_identity:
                pending.append((user.result, rest))
    return carry_out(build, root, list(edits.values()), {root.result: x})
