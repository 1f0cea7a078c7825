"""Ops that must keep their layout, because onnxruntime's kernels depend on it."""

from __future__ import annotations

from ...graph.module import Module
from ...graph.op import Op
from ...graph.value import Value
from ...types.dtypes import FLOATS
from ..resize import RESIZES, Resize
from .positive import has_pixels


def is_model_input(x: Value) -> bool:
    """InstanceNormalization crashes on an image without pixels, unless that is an input of the model."""
    return x.home is not None and isinstance(x.home.owner, Module)


def keeps_layout(op: Op) -> bool:
    """Whether the op may give other results, or crash, on a transposed or sliced operand."""
    x = op.operand(0)
    if op.kind in ("ReduceMax", "ReduceMin"):
        # Whether a NaN wins depends on the order in which the kernel meets the elements.
        return x.dtype in FLOATS
    if op.kind == "InstanceNormalization":
        return is_model_input(x) and not has_pixels(x)
    if op.kind in RESIZES and x.dtype in FLOATS:
        # A NaN spreads to its neighbour in the next sample or channel.
        resize = Resize.of(op)
        return any(axis < 2 for axis in {*resize.interpolated_axes} - {*(resize.resampled_axes or ())})
    return False
