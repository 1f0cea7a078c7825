"""What the operators outside the standard domain have in common."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import ClassVar

from ...dims.expressions import Dim
from ..base.axis_map import AxisMap, by_first_axis
from ..base.facts import Inferred, ShapeError, like
from ..base.operator import Operator, operator

BY_ROW = "n ... -> n ..."
microsoft = functools.partial(operator, domain="com.microsoft")


class Vendor(Operator):
    """No rule moves these ops, so only `--batch` uses their maps, in which the first axis is independent."""

    keeps_layout = True
    # In place of an equation: the operands that are broadcast against each other.
    broadcast: ClassVar[tuple[int, ...]] = ()

    def axis_map(self) -> AxisMap | None:
        """In a vector, the first axis holds the features."""
        if self.broadcast:
            return by_first_axis(self.op, self.broadcast)
        return super().axis_map() if (self.x.rank or 0) > 1 else None

    def multiply_adds(self) -> Dim | None:
        return 0

    def unless_along_first_axis(self, data: Collection[int]) -> AxisMap | None:
        """The map of an op that works along its `axis`, or from there on."""
        is_apart = self.axis % (self.op.result.rank or 1)
        return by_first_axis(self.op, data, broadcasts=False) if is_apart else None


class Contrib(Vendor):
    """One of onnxruntime's own operators that is known to be pure, as its tools write them."""

    @property
    def is_deterministic(self) -> bool:
        return not self.op.regions

    def infer(self) -> Inferred:
        """There is no schema, so an op whose operands do not fit is unknown, and is not assumed to fail."""
        try:
            return self.result_types() if self.op.version == 1 or not self.op.domain else None
        except (ShapeError, IndexError, TypeError, ValueError, ZeroDivisionError, AttributeError):
            return None

    def result_types(self) -> Inferred:
        return like(self.op.operands[0], self.x.shape)
