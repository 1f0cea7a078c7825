"""Which ops always give the same results for the same operands, down to the bit."""

from __future__ import annotations

from ..graph.op import Op
from ..graph.value import ABSENT
from ..ops.base.operator import operator_of
from ..ops.kinds import BROADCASTING, MOVEMENT, UNARY
from ..types.dtypes import FLOATS

# For these, most of what is asked about, no reader has to be made.
_PURE = UNARY | BROADCASTING | MOVEMENT


def is_deterministic(op: Op) -> bool:
    """False for random and unknown ops, and for calls and regions, which may hold one."""
    if op.kind not in _PURE and not operator_of(op).is_deterministic:
        return False
    return not op.regions or all(is_deterministic(inner) for region in op.regions for inner in region.ops)


# The operands that onnxruntime packs ahead of time when they are initializers.
_PACKED = {
    ("GRU", 2),
    ("LSTM", 2),
    *((kind, 1) for kind in ("ConvTranspose", "GRU", "Gemm", "LSTM", "MatMul")),
}


def computes_packed_weights(op: Op) -> bool:
    """Whether folding the op would switch a user to a kernel that sums in another order."""
    if op.kind == "Constant" or any(v.tensor is None and v is not ABSENT for v in op.operands):
        return False
    floats = (result for result in op.results if result.dtype in FLOATS)
    return any((user.kind, index) in _PACKED for result in floats for user, index in result.uses)
