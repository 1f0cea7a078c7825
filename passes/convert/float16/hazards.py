"""What must stay in float32: whatever would overflow, underflow or feed a step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from ....ir.analysis.rounding import step_operands
from ....ir.graph.attributes import Kind
from ....ir.graph.module import Module
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.kinds import BIASED, MOVEMENT, NORMALIZATIONS, QUANTIZERS
from ....ir.ops.resize import RESIZES
from .estimation import Ranges, is_square, terms_of
from .operators import ALWAYS_FLOAT32, HEAVY, POLES, POSITIONS, QUANTIZED, lacks_float16_kernel, plain_kind
from .ranges import LARGE_SCALE, LARGEST, SMALLEST
from .units import Unit, Use, is_float32, passed_values

# The operand to which a mask may have been added.
_MASKED = {"Softmax": 0, "Attention": 3}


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
            *self._cone(_operands_at(POSITIONS, ops), _sums_products, last=False),
            *self._cone(self._poles(ops), self._is_clear_of_zero, last=False),
            *self._cone(steps, _has_weights),
            *(value for unit in units for value in _accumulated(unit)),
        }
        self._masks = _mask_uses(ops, filter(is_float32, module.graph.params))

    def __contains__(self, unit: Unit) -> bool:
        op, ranges = unit.op, self._ranges
        if not unit.passes and self._is_unsafe(op):
            return True
        for value in unit.makes:
            if value.kept or value in self._wide or not ranges[value].fits:
                return True
        for (user, index), value in zip(unit.reads, unit.operands, strict=True):
            if (user, index) in self._masks or value.made_by(*QUANTIZERS):
                return True
            # A bias that vanishes is below the rounding of the sum.
            is_lost_anyway = op.kind in BIASED and index == 2 and ranges[value].bound < SMALLEST
            if not ranges[value].fits and not is_lost_anyway:
                return True
        return False

    def _is_unsafe(self, op: Op) -> bool:
        kind = plain_kind(op)
        if kind in ALWAYS_FLOAT32 or kind in POSITIONS or step_operands(op):
            return kind not in RESIZES  # their scales are float32 by their schema
        if lacks_float16_kernel(op) or is_square(op):
            return True
        if kind in POLES and self._may_vanish(op.operand(POLES[kind])):
            return True
        numbers = [
            attribute.value
            for name, attribute in op.attributes.items()
            if attribute.kind == Kind.FLOAT and name != "epsilon"
        ]
        return any(number and not SMALLEST <= abs(number) <= LARGEST for number in numbers)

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
