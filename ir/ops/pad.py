"""What a Pad adds to each axis, and with what."""

from __future__ import annotations

import math
from typing import NamedTuple

from ..dims.expressions import Dim
from ..graph.op import Op
from ..graph.value import ABSENT, Value
from .base.axes import normal_axes
from .base.constants import number


class Pad(NamedTuple):
    """A Pad of any opset. A part that is not known, or that does not fit the others, is None."""

    op: Op
    x: Value
    mode: str
    # The axes that the op names, and their amounts as it lists them: all before, then all after.
    axes: tuple[int, ...] | None
    pads: tuple[Dim, ...] | None

    @staticmethod
    def of(op: Op) -> Pad:
        x, pads = op.operand(0), op.dims("pads")
        if op.has("axes"):
            axes = normal_axes(op.ints("axes"), x.rank)
        elif x.rank is not None:
            axes = tuple(range(x.rank))
        else:
            axes = None if pads is None else tuple(range(len(pads) // 2))
        return Pad(op, x, op.attr("mode", "constant"), axes, pads)

    @property
    def widths(self) -> tuple[tuple[Dim, Dim], ...] | None:
        """The amounts before and after, for every axis of x. A negative one crops."""
        if self.axes is None or self.pads is None or len(self.pads) != 2 * len(self.axes):
            return None
        named = dict(zip(self.axes, zip(self.pads, self.pads[len(self.axes) :], strict=False), strict=True))
        return tuple(named.get(axis, (0, 0)) for axis in range(self.x.rank or len(self.axes)))

    @property
    def value(self) -> int | float | None:
        """The number that fills the new elements. Only the constant mode has one."""
        if self.mode != "constant":
            return None
        operand = self.op.argument("value")
        value: int | float | None = self.op.attr("value", 0) if operand is ABSENT else number(operand)
        return value

    @property
    def adds_zeros(self) -> bool:
        """Whether the new elements are 0, and not -0.0."""
        value = self.value
        return value is not None and value == 0 and math.copysign(1, value) > 0
