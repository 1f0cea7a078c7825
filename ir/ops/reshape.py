"""Which dimension each entry of a Reshape's target stands for."""

from __future__ import annotations

import attrs

from ..dims.expressions import Dim, at_least, product
from ..graph.op import Op
from ..graph.raw_builder import RawBuilder
from ..graph.value import Value
from ..types.value_types import Shape
from .base.construction import static_size
from .base.positive import is_positive, vanishes_with
from .base.reshape_plan import reshaped_exactly


@attrs.frozen
class Reshape:
    """A Reshape of any opset. In the target, -1 is inferred, and 0 copies a dimension unless `allow_zero`."""

    x: Value
    # None if it is not known.
    target: Shape | None
    allow_zero: bool

    @staticmethod
    def of(op: Op) -> Reshape:
        return Reshape(op.operand(0), op.dims("shape"), bool(op.attr("allowzero", 0)))

    @property
    def solved(self) -> int | None:
        """The position of a -1, which implies that no other dimension is 0 in a run that succeeds."""
        if self.target is None or self.allow_zero or -1 not in self.target:
            return None
        return self.target.index(-1)

    @property
    def may_copy(self) -> bool:
        """Whether an entry may be a 0 that copies a dimension of the operand."""
        if self.allow_zero:
            return False
        return self.target is None or not all(entry == -1 or is_positive(entry) for entry in self.target)

    def sizes(self, source: Shape | None) -> list[Dim | None]:
        """The dimension that each entry gives for an operand of this shape, in the runs that succeed.

        It is None where the entry is inferred or not known.
        """
        target = self.target or ()
        return [_entry_size(target, position, source, self.allow_zero) for position in range(len(target))]

    def gives(self, source: Shape | None, shape: Shape) -> bool:
        """Whether the target, without `allow_zero`, takes `source` to `shape` and never fails on a 0.

        The two shapes must have the same number of elements. A rewrite needs this and not `sizes`, which
        assumes that the op succeeds.
        """
        return self.target is not None and all(
            entry == -1 or _entry_gives(entry, size, (source or ())[position : position + 1])
            for position, (entry, size) in enumerate(zip(self.target, shape, strict=True))
        )


def _entry_gives(entry: Dim, size: Dim, copied: Shape) -> bool:
    """`copied` holds the dimension that a 0 would copy, if the operand has one."""
    if entry == 0:
        return size in copied
    return entry == size and (is_positive(entry) or any(vanishes_with(dim, entry) for dim in copied))


def _entry_size(target: Shape, position: int, source: Shape | None, allow_zero: bool) -> Dim | None:
    entry = target[position]
    if entry == 0 and not allow_zero:
        return source[position] if source is not None and position < len(source) else None
    # If there is a -1, no other entry can be -1.
    if is_positive(entry) or (allow_zero and (at_least(entry, 0) or (entry != -1 and -1 in target))):
        return entry
    if source is None or not at_least(entry, 0):
        return None
    # If the entry is 0, it has nothing to copy and the op fails, or it copies a dimension that is also 0.
    if position >= len(source) or vanishes_with(source[position], entry):
        return entry
    # If the entry is 0, the source is empty. With the other dimensions positive, no copy can make it fit.
    others = [source[i] if e == 0 and i < len(source) else e for i, e in enumerate(target) if i != position]
    return entry if vanishes_with(product(source), entry) and all(map(is_positive, others)) else None


def reshaped(build: RawBuilder, x: Value, target: Value) -> Value:
    """A Reshape to computed dimensions, any of which may be 0."""
    sizes = target.elements()
    if sizes is not None and Reshape(x, sizes, False).gives(x.shape, sizes):
        return build.op("Reshape", x, target)
    return reshaped_exactly(build, x, target, static_size(target, 0), build.opset)
