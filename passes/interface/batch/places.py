"""Where the samples lie in a tensor."""

from __future__ import annotations

from typing import NamedTuple

from ....ir.dims.expressions import MAX_SIZE, Dim, Symbol, exact_quotient, from_atom, product
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.axis_map import ADDED
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.operator import specified_map
from ....ir.ops.base.refusal import Refusal
from ....ir.ops.kinds import RESHAPES
from ....ir.types.value_types import Shape, with_axis

# How many ops back a tensor is followed to prove that all samples get the same part of it.
_REACH = 8


class Blocked(Refusal):
    """An op cannot work on another batch."""

    def __init__(self, op: Op, reason: str = "mixes samples") -> None:
        super().__init__(f"{op.label} {reason}")


class Place(NamedTuple):
    """The axis splits into `[outer, samples, rest]`. With a source batch of 1, any place can be chosen."""

    axis: int
    outer: Dim = 1

    def before(self, shape: Shape) -> Dim:
        """The number of runs that each sample has in memory."""
        return product(shape[: max(self.axis, 0)]) * self.outer


# A new first axis, for a tensor of which every axis is in use.
FRONT = Place(ADDED)


class Batch(NamedTuple):
    """The number of samples in the source and in the result."""

    old: int
    new: Dim
    opset: int
    # Set while it is undecided which states of a loop get samples, so that `is_shared` has no answer yet.
    is_trial: bool = False

    @staticmethod
    def of(old: int, new: int | str, opset: int) -> Batch:
        size = new if isinstance(new, int) else from_atom(Symbol(new, 1, MAX_SIZE, is_size=True))
        return Batch(old, size, opset)

    def shape(self, shape: Shape, place: Place | None) -> Shape:
        """The shape that a tensor of the source gets."""
        if place is None or place == FRONT:
            return shape if place is None else (self.new, *shape)
        return with_axis(shape, place.axis, shape[place.axis] // self.old * self.new)

    def places(self, shape: Shape, before: Dim) -> list[Place]:
        """The places that have the samples in this order in memory."""
        found = []
        for axis, size in enumerate(shape):
            outside = product(shape[:axis])
            outer = None if outside == 0 else exact_quotient(before, outside)
            if outer is not None and outer != 0 and exact_quotient(size, outer * self.old) is not None:
                found.append(Place(axis, outer))
        return found

    def is_shared(self, value: Value, place: Place, reach: int = _REACH) -> bool:
        """Whether a tensor that depends on no sample provably has the same part for each of them."""
        shape, op = value.shape or (), value.producer
        if self.old == 1 or self.is_trial or value.fill is not None:
            return True
        if value.tensor is not None and isinstance(before := place.before(shape), int):
            length = value.tensor.size // (before * self.old or 1)
            parts = value.tensor.array().reshape(before, self.old, length)
            return all(parts[:, 0].tobytes() == parts[:, index].tobytes() for index in range(1, self.old))
        if op is None or not reach or (found := specified_map(op)) is None:
            return False
        if op.kind in RESHAPES:
            sources = self.places(known_shape(op.operands[0]), place.before(shape))
            return bool(sources) and self.is_shared(op.operands[0], sources[0], reach - 1)
        label = found.results[op.results.index(value)][place.axis]
        return label not in found.mixed and all(
            known_shape(operand)[labels.index(label)] == 1
            or self.is_shared(operand, Place(labels.index(label), place.outer), reach - 1)
            for operand, labels in zip(op.operands, found.operands, strict=True)
            if labels and label in labels
        )


def can_move(shape: Shape | None, place: Place) -> bool:
    """Whether the dimensions around a place can be computed from those of the tensor."""
    return shape is not None and (isinstance(place.outer, int) or place.outer == shape[place.axis])
