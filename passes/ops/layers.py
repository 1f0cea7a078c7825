"""What the attributes of convolutions, pools and normalizations mean."""

from __future__ import annotations

from ...ir.core import Op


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
