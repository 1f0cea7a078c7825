"""A Pad that becomes the padding of the convolutions and pools that read it."""

from __future__ import annotations

from typing import Any

from ....ir.core import Op, Value
from ....ir.dtypes import INTEGER_RANGES
from ....ir.types import static
from ...affine.edits import rebuild
from ...ops.clip import clamp_of
from ...ops.pad import Pad
from ...ops.portability import introduces
from ...ops.traits import POOLS
from ...rewrite.rewriter import Rewriter
from ...rule import rule


def _spatial_pads(pad: Pad) -> tuple[int, ...] | None:
    """The amounts as a Conv lists them, if none crops and none is on the batch or the channels."""
    widths = pad.widths
    if widths is None or any(width != (0, 0) for width in widths[:2]):
        return None
    pads = static(tuple(width[side] for side in (0, 1) for width in widths[2:]))
    return None if pads is None or min(pads, default=0) < 0 else pads


def _lowest(x: Value) -> float:
    """A number that no integer element is below."""
    clamp = clamp_of(x.producer) if x.producer else None
    return clamp.low if clamp else INTEGER_RANGES[x.dtype][0]


def _attributes(op: Op, x: Value, pads: tuple[int, ...], fill: float) -> dict[str, Any] | None:
    """The attributes with which the op pads x by itself to the same effect."""
    mode, own = op.attr("auto_pad", "NOTSET"), op.attr("pads") or [0] * len(pads)
    has_window = op.kind == "Conv" or (op.kind in POOLS and op.has("kernel_shape"))
    if not has_window or len(op.results) != 1 or op.result.kept or len(own) != len(pads):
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
    pad = Pad.of(op)
    x, fill, pads = pad.x, pad.value, _spatial_pads(pad)
    if fill is None or pads is None:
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
