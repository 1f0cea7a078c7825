"""Constant scales for Resize."""

from __future__ import annotations

import numpy as np

from ....ir.dims.expressions import exact_quotient
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.resize import Resize
from ...rewrite.portability import introduces
from ...rewrite.rewriter import Rewriter
from ...rule import rule

_IMAGE_RANK = 4


@introduces("scaled channels")
@rule("Resize", exact=True, since=11)
def constant_resize_scales(op: Op, build: Rewriter) -> Value | None:
    """Resize(x, sizes=k * Shape(x)) -> Resize(x, scales=k), where k holds whole numbers and x is an image.

    Runtimes multiply by the scales in float32, which is not precise enough for a long signal.
    """
    resize = Resize(op)
    shape, sizes = resize.x.shape, resize.sizes
    if shape is None or sizes is None or len(shape) < _IMAGE_RANK or resize.sizes_operand.tensor is not None:
        return None
    if resize.crops:  # by the specification, scales then apply to the region and not to x
        return None
    factors = [exact_quotient(sizes[axis], shape[axis]) for axis in resize.axes or ()]
    if not all(isinstance(factor, int) and factor > 0 for factor in factors):
        return None
    scales = build.constant(np.array(factors, np.float32))
    return build.op("Resize", resize.x, op.operand(1), scales, **op.attributes)
