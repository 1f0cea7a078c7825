"""Merging a Pad into the padding of the convolutions and pools that read it."""

from __future__ import annotations

import itertools
from typing import Any, TypeAlias

from ....ir.dims.expressions import Dim
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axis_map import Rebuild
from ....ir.ops.base.constants import number
from ....ir.ops.base.construction import rebuild
from ....ir.ops.base.operator import axis_map
from ....ir.ops.base.positive import is_positive
from ....ir.ops.clip import bounds_of
from ....ir.ops.kinds import POOLS, RESHAPES
from ....ir.ops.pad import Pad
from ....ir.ops.pool import Pool
from ....ir.ops.windows import Window
from ....ir.types.dtypes import INTEGER_RANGES
from ....ir.types.value_types import static
from ...rewrite.portability import introduces
from ...rewrite.rewriter import Rewriter
from ...rule import rule

Widths: TypeAlias = tuple[tuple[Dim, Dim], ...]
_MAX_MOVES = 4


def _after_moves(pad: Pad) -> tuple[Value, Widths | None, list[Rebuild]]:
    """Follow the padded tensor through reshapes and Transposes that leave the padded axes whole.

    Returns the last tensor, its widths, and how to make the same moves without the padding.
    """
    value, widths, shape, moves = pad.op.result, pad.widths, pad.x.shape, list[Rebuild]()
    while len(moves) < _MAX_MOVES and (user := value.private_user("Transpose", *RESHAPES)):
        axes = axis_map(user) if user.operands[0] is value else None
        if widths is None or shape is None or axes is None:
            break
        before = zip(axes.operands[0] or (), widths, shape, axes.layout.source, strict=True)
        padded = {label: (width, size, whole) for label, width, size, whole in before if width != (0, 0)}
        after = dict(zip(axes.results[0], axes.layout.shape, strict=True))
        leaders = axes.leaders.values()
        if any(after.get(label) != whole or label in leaders for label, (*_, whole) in padded.items()):
            break
        smaller = tuple(padded[label][1] if label in padded else size for label, size in after.items())
        if (move := axes.plan(axes.resized(shape, smaller))) is None:
            break
        widths = tuple(padded[label][0] if label in padded else (0, 0) for label in after)
        value, shape, moves = user.result, smaller, [*moves, move]
    return value, widths, moves


def _spatial_pads(widths: Widths | None) -> tuple[int, ...] | None:
    """The amounts as a Conv lists them, if none crops and none is on the batch or the channels."""
    if widths is None or any(width != (0, 0) for width in widths[:2]):
        return None
    pads = static(tuple(width[side] for side in (0, 1) for width in widths[2:]))
    return None if pads is None or min(pads, default=0) < 0 else pads


def _attributes(op: Op, pad: Pad, pads: tuple[int, ...], fill: float) -> dict[str, Any] | None:
    """The attributes that make the op's own padding equivalent to the Pad."""
    has_window = op.kind in ("Conv", "ConvInteger") or (op.kind in POOLS and not Pool(op).is_global)
    if not has_window or len(op.results) != 1 or op.result.kept:
        return None
    x, window = pad.x, Window.of(op)
    own = window.pads or (0,) * len(pads)
    if len(own) != len(pads) or window.pads_by_size or (window.auto_pad == "VALID" and any(own)):
        return None
    total = [a + b for a, b in zip(own, pads, strict=True)]
    attributes: dict[str, Any] = {"pads": total, "auto_pad": None}
    if op.kind == "ConvInteger":  # which pads with its zero point
        return attributes if fill == (0 if op.operand(2) is ABSENT else number(op.operands[2])) else None
    # Whether a NaN wins in a window of floats depends on the elements beside it, padding included.
    if not (x.dtype in INTEGER_RANGES and fill <= bounds_of(x)[0] if op.kind == "MaxPool" else fill == 0):
        return None
    if op.kind == "Conv":
        return attributes
    # A pool refuses an image without pixels, even if its own padding fills it.
    if x.shape is None:
        return None
    if not all(map(is_positive, itertools.compress(x.shape, map(any, pad.widths or ())))):
        return None
    # With ceil_mode, a last window that starts in the padding is dropped, but not one in the data.
    if window.ceil_mode and any(stride != 1 for stride in window.strides):
        return None
    # Each window must hold some of x. onnxruntime also refuses pads as large as the kernel.
    kernel = window.kernel * 2
    if len(kernel) != len(total) or any(amount >= size for amount, size in zip(total, kernel, strict=True)):
        return None
    if window.is_dilated:
        return None
    if op.kind == "AveragePool":
        if op.version < 7 or (any(own) and not Pool(op).counts_padding):
            return None
        attributes["count_include_pad"] = 1
    return attributes


@introduces("padded AveragePool")
@rule("Pad", since=2)
def pad_into_window(op: Op, build: Rewriter) -> bool:
    """Conv(Pad(x, p), pads=q) -> Conv(x, pads=p + q), if the Pad adds zeros.

    The same holds for AveragePool and LpPool. For ConvInteger the padding value must be the zero point, and
    for a MaxPool of integers it must not exceed any element. Reshapes and Transposes may lie between the two
    ops.
    """
    pad = Pad(op)
    padded, widths, moves = _after_moves(pad)
    x, fill, pads = pad.x, pad.value, _spatial_pads(widths)
    if fill is None or pads is None:
        return False
    changes = []
    for user, index in padded.uses:
        if index or (attributes := _attributes(user, pad, pads, fill)) is None:
            return False
        changes.append((user, attributes))
    for move in moves:
        (x,) = move(build, [x])
    for user, attributes in changes:
        build.at(user)
        build.replace_op(user, rebuild(build, user, [x, *user.operands[1:]], **attributes))
    return bool(changes)
