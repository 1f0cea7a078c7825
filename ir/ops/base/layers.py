"""What the attributes of a network's layers mean, and the constants in their formulas."""

from __future__ import annotations

import math

from ...graph.op import Op

# The approximate Gelu takes the Tanh of GELU_SLOPE * (x + GELU_CUBIC * x**3).
GELU_SLOPE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715
# Between [batch, length, heads, size] and [batch, heads, length, size].
SWAP_HEADS = (0, 2, 1, 3)
# For each operator and mode, how it permutes the tensor of rank 6 in which the blocks have their own axes.
BLOCK_PERMS = {
    ("DepthToSpace", "DCR"): (0, 3, 4, 1, 5, 2),
    ("DepthToSpace", "CRD"): (0, 1, 4, 2, 5, 3),
    ("SpaceToDepth", "DCR"): (0, 3, 5, 1, 2, 4),
    ("SpaceToDepth", "CRD"): (0, 1, 3, 5, 2, 4),
}


def padded_axes(op: Op) -> set[int]:
    """The spatial axes, counted from 0, along which a convolution or pool may read beyond its input."""
    if op.attr("auto_pad", "NOTSET") in ("NOTSET", "VALID"):
        pads = op.attr("pads", ())
        return {index % max(len(pads) // 2, 1) for index, amount in enumerate(pads) if amount}
    kernel = op.attr("kernel_shape") or (op.operand(1).shape or (0, 0, 0))[2:]
    return {axis for axis, size in enumerate(kernel) if size != 1}


def is_inference_norm(op: Op) -> bool:
    """Whether a BatchNormalization uses its stored statistics, one for each channel."""
    per_channel = all(operand.rank == 1 for operand in op.operands[1:])
    return per_channel and len(op.results) == 1 and not op.attr("training_mode", 0)


def epsilon_of(normalization: Op) -> float:
    epsilon: float = normalization.attr("epsilon", 1e-5)
    return epsilon


def hard_sigmoid_line(op: Op) -> tuple[float, float]:
    """The alpha and beta of Clip(alpha * x + beta, 0, 1)."""
    return op.attr("alpha", 0.2), op.attr("beta", 0.5)
