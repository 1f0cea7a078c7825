"""What must stay in float32: whatever would overflow, underflow or feed a step."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Sequence

from ....ir.analysis.rounding import step_operands
from ....ir.graph.attributes import Kind
from ....ir.graph.module import Module
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.kinds import BIASED, MOVEMENT, NORMALIZATIONS, QUANTIZERS
from ....ir.ops.resize import RESIZES
from ..retyping.units import Unit, Use, passed_values, plain_kind
from .estimation import Ranges, is_square, terms_of
from .operators import (
    ALWAYS_FLOAT32,
    EXACT,
    HEAVY,
    POLES,
    POSITIONS,
    QUANTIZED,
    is_float32,
    lacks_float16_kernel,
)
from .ranges import LARGE_SCALE, LARGEST, SMALLEST, Range

# The operand to which a mask may have been added.
_MASKED = {"Softmax": 0, "Attention": 3}


class Reason(enum.Enum):
    """Why an op stays in float32."""

    NAMED = "it is named by --keep-float32 or --keep"
    STEP = "its rounding would reach a step or a quantizer"
    POSITION = "it computes or reads positions or angles"
    TOTAL = "it adds to a running total"
    MASK = "it reads an input that may be a mask"
    POLE = "small values matter to a division, root or logarithm"
    UNDERFLOW = "its values may underflow"
    OVERFLOW = "its values may overflow"
    OPERATOR = "the operator is not safe in float16"
    FIXED = "its types cannot change"
    CASTS = "converting it would add Casts"


_ORDER = list(Reason)
_TOLERANT = (Reason.OVERFLOW, Reason.UNDERFLOW, Reason.OPERATOR, Reason.MASK)


def _misfit(range_: Range) -> Iterator[Reason]:
    if range_.counts:
        yield Reason.POSITION
    elif not range_.fits:
        yield Reason.UNDERFLOW if 0 < range_.scale < SMALLEST else Reason.OVERFLOW


class Hazards:
    """Decides for each unit whether float16 would harm it."""

    def __init__(self, module: Module, ops: Sequence[Op], units: Sequence[Unit], ranges: Ranges) -> None:
        self._ranges = ranges
        self._passed = passed_values(units)
        steps = [
            value for op in ops for value in (op.operands if op.kind in QUANTIZED else step_operands(op))
        ]
        # The values that are not made in float16, but may be read in it.
        self._wide = {
            **dict.fromkeys(self._cone(self._poles(ops), self._is_clear_of_zero, last=False), Reason.POLE),
            **dict.fromkeys((value for unit in units for value in _accumulated(unit)), Reason.TOTAL),
            **dict.fromkeys(
                self._cone(_operands_at(POSITIONS, ops), _sums_products, last=False), Reason.POSITION
            ),
            **dict.fromkeys(self._cone(steps, _has_weights), Reason.STEP),
        }
        self._masks = _mask_uses(ops, filter(is_float32, module.graph.params))

    def reason(self, unit: Unit) -> Reason | None:
        """Of several, the first in the order of their definition."""
        return min(self._reasons(unit), key=_ORDER.index, default=None)

    def spares(self, constant: Value, reason: Reason) -> bool:
        """Whether an op that stays in float32 for this reason can do with a rounded constant."""
        if reason == Reason.POLE:
            # Terms of both signs cancel, so the smallest of them matter no more than any other.
            found = self._ranges[constant]
            return (found.low < 0 < found.high or found.least >= SMALLEST) and found.fits
        return reason in _TOLERANT and self._ranges[constant].fits

    def _reasons(self, unit: Unit) -> Iterator[Reason]:
        op, ranges = unit.op, self._ranges
        if not unit.passes:
            yield from self._of_operator(op)
        for value in unit.makes:
            if value.kept:
                yield Reason.NAMED
            if value in self._wide:
                yield self._wide[value]
            yield from _misfit(ranges[value])
        for (user, index), value in zip(unit.reads, unit.operands, strict=True):
            if (user, index) in self._masks:
                yield Reason.MASK
            if value.made_by(*QUANTIZERS):
                yield Reason.STEP
            # A bias that vanishes is below the rounding of the sum.
            if not (op.kind in BIASED and index == 2 and ranges[value].bound < SMALLEST):
                yield from _misfit(ranges[value])

    def _of_operator(self, op: Op) -> Iterator[Reason]:
        kind = plain_kind(op)
        if kind in RESIZES:  # their scales are float32 by their schema
            return
        if kind in QUANTIZED or kind in EXACT or step_operands(op):
            yield Reason.STEP
        if kind in POSITIONS:
            yield Reason.POSITION
        if kind in ALWAYS_FLOAT32 or lacks_float16_kernel(op) or is_square(op):
            yield Reason.OPERATOR
        if kind in POLES and self._may_vanish(op.operand(POLES[kind])):
            yield Reason.POLE
        for name, attribute in op.attributes.items():
            number = attribute.value if attribute.kind == Kind.FLOAT and name != "epsilon" else 0
            if number and not SMALLEST <= abs(number) <= LARGEST:
                yield Reason.OPERATOR

    def _may_vanish(self, value: Value) -> bool:
        if value.tensor is not None and is_float32(value):
            return self._ranges.summary(value.tensor).smallest < SMALLEST or self._ranges[value].least == 0
        return self._ranges[value].least < SMALLEST

    def _poles(self, ops: Sequence[Op]) -> Iterator[Value]:
        """The values whose small elements matter: those before a pole, and those before a large factor."""
        yield from _operands_at(POLES, [op for op in ops if not is_square(op)])
        for op in ops:
            if op.kind in ("Mul", "Div") and is_float32(op.result):
                scale = self._ranges[op.result].scale
                yield from (x for x in op.operands if self._ranges[x].scale * LARGE_SCALE < scale)

    def _is_clear_of_zero(self, op: Op) -> bool:
        """Squares and normalizations stay anyway, and what they read is an activation like any other."""
        if op.kind == "Gather" and op.operands[0].is_constant and self.spares(op.operands[0], Reason.POLE):
            return True
        return is_square(op) or op.kind in NORMALIZATIONS or _is_layer(op) or not self._may_vanish(op.result)

    def _cone(self, seeds: Iterable[Value], ends: Callable[[Op], bool], *, last: bool = True) -> set[Value]:
        """The seeds and their sources, back to the ops that end it. `last` includes the results of those."""
        cone: set[Value] = set()
        pending = list(seeds)
        while pending:
            value = pending.pop()
            if value in cone or not is_float32(value):
                continue
            op = value.producer
            if value in self._passed:
                pending += self._passed[value]
            elif op is not None and not ends(op):
                pending += op.operands
            elif op is not None and not last:
                continue
            cone.add(value)
        return cone


def _operands_at(positions: dict[str, int], ops: Iterable[Op]) -> Iterator[Value]:
    return (op.operand(positions[kind]) for op in ops if (kind := plain_kind(op)) in positions)


def _is_layer(op: Op) -> bool:
    return plain_kind(op) in HEAVY or bool(op.domain)


def _has_weights(op: Op) -> bool:
    return _is_layer(op) and (bool(op.domain) or any(operand.producer is None for operand in op.operands))


def _sums_products(op: Op) -> bool:
    """An outer product, such as that of positions and frequencies, is not a layer."""
    return _is_layer(op) and terms_of(op) != 1


def _mask_uses(ops: Sequence[Op], inputs: Iterable[Value]) -> set[Use]:
    """The path of each input that is added before a Softmax. It may hold the lowest float32."""
    terms = [(op, _MASKED[kind]) for op in ops if (kind := plain_kind(op)) in _MASKED]
    readers: dict[Value, list[Use]] = {}
    while terms:
        user, index = terms.pop()
        value = user.operand(index)
        if value not in readers and (op := value.producer) is not None:
            if op.kind == "Add" or op.kind in MOVEMENT:
                terms += [(op, position) for position in range(len(op.operands))]
            elif op.kind == "Gemm":
                terms.append((op, 2))
        readers.setdefault(value, []).append((user, index))
    uses: set[Use] = set()
    pending = list(inputs)
    while pending:
        for use in readers.pop(pending.pop(), ()):
            uses.add(use)
            pending += use[0].results if plain_kind(use[0]) not in _MASKED else ()
    return uses


def _accumulated(unit: Unit) -> list[Value]:
    """State to which each iteration adds. In float16 the sum would stop growing."""
    if unit.passes and unit.op.kind in ("Loop", "Scan") and len(unit.makes) == 2:
        adding = unit.operands[1].made_by("Add", "Sub", "Sum")
        if adding is not None and unit.makes[0] in adding.operands:
            return [*unit.makes, adding.result]
    return []
