"""Giving a pool a form whose number of windows all runtimes agree on."""

from __future__ import annotations

from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.construction import rebuild
from ....ir.ops.base.facts import known_shape
from ....ir.ops.pool import Pool
from ....ir.types.value_types import static
from ...rewrite.rewriter import Rewriter
from ...rule import rule


@rule("MaxPool", "AveragePool", "LpPool")
def miscounted_ceil_mode(op: Op, build: Rewriter) -> list[Value] | None:
    """Replaces `ceil_mode` with padding, where onnx counts a last window that onnxruntime leaves out.

    Otherwise the image's shape would have to be hidden from the loader, which takes five ops.
    """
    pool = Pool(op)
    window = pool.window
    if not window.ceil_mode or window.auto_pad != "NOTSET" or not pool.is_miscounted:
        return None
    if (sizes := static((*known_shape(pool.x)[2:], *known_shape(op.result)[2:]))) is None:
        return None
    image, counts = sizes[: len(window.kernel)], sizes[len(window.kernel) :]
    begins, ends = [], []
    for axis, (size, count) in enumerate(zip(image, counts, strict=True)):
        begin, end = window.padding(axis)
        needed = (count - 1) * window.strides[axis] + window.extent(axis) - size - begin
        if needed > end and (pool.counts_padding or needed >= window.kernel[axis]):
            return None
        begins.append(begin)
        ends.append(max(end, needed))
    return rebuild(build, op, op.operands, pads=begins + ends, ceil_mode=None)
