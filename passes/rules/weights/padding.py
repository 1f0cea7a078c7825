"""A Pad that becomes the padding of the convolutions and pools that read it."""

from __future__ import annotations

from typing import Any

from ....ir.core import ABSENT, Op, Value
from ....ir.dtypes import INTEGER_RANGES
from ...affine.edits import rebuild
from ...ops.axes import normal_axes
from ...ops.clip import clamp_of
from ...ops.constants import number
from ...ops.portability import introduces
from ...rewrite.rewriter import Rewriter
from ...rule import rule

_WINDOWS = ("Conv", "AveragePool", "LpPool", "MaxPool")


def _spatial_pads(pad: Op) -> list[int] | None:
    """The amounts as a Conv lists them, if none crops and none is on the batch or the channels."""
    pads, rank = pad.ints("pads"), pad.operands[0].rank
    if pads is not None and not pad.has("axes"):
        rank = len(pads) // 2
    axes = normal_axes(pad.ints("axes") if pad.has("axes") else range(rank or 0), rank)
    if pads is None or rank is None or axes is None or len(pads) != 2 * len(axes):
        return None
    begins, ends = [0] * rank, [0] * rank
    for place, axis in enumerate(axes):
        begins[axis], ends[axis] = pads[place], pads[place + len(axes)]
    return None if min(pads, default=0) < 0 or any(begins[:2] + ends[:2]) else begins[2:] + ends[2:]


def _lowest(x: Value) -> float:
    """A number that no integer element is below."""
    clamp = clamp_of(x.producer) if x.producer else None
    return clamp.low if clamp else INTEGER_RANGES[x.dtype][0]


def _attributes(op: Op, x: Value, pads: list[int], fill: float) -> dict[str, Any] | None:
    """The attributes with which the op pads x by itself to the same effect."""
    mode, own = op.attr("auto_pad", "NOTSET"), op.attr("pads") or [0] * len(pads)
    if op.kind not in _WINDOWS or len(op.results) != 1 or op.result.kept or len(own) != len(pads):
        return None
    if mode != "NOTSET" and (mode != "VALID" or any(own)):
        return None
    total = [a + b for a, b in zip(own, pads, strict=True)]
    attributes: dict[str, Any] = {"pads": total, "auto_pad": None}
    # Whether a NaN wins in a window of floats depends on the elements beside it, padding included.
    if not (x.dtype in INTEGER_RANGES and fill <= _lowest(x) if op.kind == "MaxPool" else fill == 0):
        return None
    if op.kind == "Conv":
        return attributes
    # With ceil_mode, a last window that starts in the padding is dropped, but not one in the data.
    if op.attr("ceil_mode", 0) and any(stride != 1 for stride in op.attr("strides", ())):
        return None
    # Each window must hold some of x. onnxruntime also refuses pads as large as the kernel.
    kernel = op.attr("kernel_shape", ()) * 2
    if len(kernel) != len(total) or any(amount >= size for amount, size in zip(total, kernel, strict=True)):
        return None
    if any(step != 1 for step in op.attr("dilations", ())):
        return None
    if op.kind == "AveragePool":
        if op.version < 7 or (any(own) and not op.attr("count_include_pad", 0)):
            return None
        attributes["count_include_pad"] = 1
    return attributes


@introduces("padded AveragePool")
@rule("Pad", since=2)
def pad_into_window(op: Op, build: Rewriter) -> bool:
    """Conv(Pad(x, p), pads=q) -> Conv(x, pads=p + q) for zeros, and so for AveragePool and LpPool.
    A MaxPool of integers takes a value that no element is below."""
    x, value = op.operands[0], op.argument("value")
    fill = op.attr("value", 0) if value is ABSENT else number(value)
    pads = _spatial_pads(op)
    if op.attr("mode", "constant") != "constant" or fill is None or pads is None:
        return False
    changes = []
    for user, index in op.result.uses:
        if index or (attributes := _attributes(user, x, pads, fill)) is None:
            return False
        changes.append((user, attributes))
    for user, attributes in changes:
        build.at(user)
        build.replace_op(user, rebuild(build, user, [x, *user.operands[1:]], **attributes))
    return bool(changes)
