"""The checks that every rewrite must pass, so that no rule has to repeat them."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator

from ...ir.analysis.effects import computes_packed_weights
from ...ir.analysis.followers import Followers
from ...ir.analysis.rounding import RoundingCone, step_operands
from ...ir.graph.captures import reads
from ...ir.graph.module import Module
from ...ir.graph.op import Op, ops_inside
from ...ir.graph.schemas import violation
from ...ir.graph.value import Value
from ...ir.ops.base.operator import operator_of
from ...ir.ops.base.traits import Trait
from ...ir.ops.kinds import MOVEMENT, PERIODIC, ROUNDING_ALIKE
from ...ir.types.dtypes import FLOATS, DType
from ..options import Options
from ..rule import Rule
from .change import Change
from .portability import COMMON_OPSET, age, faults_of, is_exotic, is_narrow
from .restrictions import Restrictions
from .savings import objection_to

BEFORE_STEP = (
    "it would change the rounding before a step, such as Floor, a Cast to an integer or a comparison"
)
_MAX_MOVES = 16
IN_EXACT_MODE = "a runtime may round it differently"
_HALF = "onnxruntime rounds to float16 only at some ops, so moving any of them changes bits"


class Review:
    """Decides which rewrites of one run are accepted. Each method returns the objection, or None."""

    def __init__(self, module: Module, options: Options, restrictions: Restrictions) -> None:
        self._module, self._options, self._restrictions = module, options, restrictions
        self._kinds = {op.kind: op for op in module.walk()}
        self.refresh()

    def refresh(self) -> None:
        """Recompute which values feed a step. Without inferred types, any value may be a float."""
        self.cone, self._followers = RoundingCone(self._module), Followers(self._module.graph)
        ops = () if PERIODIC.isdisjoint(self._kinds) else self._module.graph.walk()
        self._has_huge_angles = any(operator_of(op).caps_infinity and self._is_angle(op) for op in ops)

    def _is_angle(self, op: Op) -> bool:
        return self._followers.lead_to(op, Trait.PERIODIC)

    @functools.cached_property
    def _newest(self) -> int:
        """A runtime that accepts the source has the operators of this opset."""
        return max([COMMON_OPSET, *map(age, self._kinds.values())])

    def of_op(self, op: Op) -> str | None:
        """Why no rule may be tried on an op. Moving the ops of a region cannot be undone."""
        if self._options.exact and computes_packed_weights(op):
            return "a runtime rounds differently once these weights are an initializer"
        if not op.regions or not (self._options.exact or self.cone.values):
            return None
        if self._options.exact:
            ends = [region.terminator for region in op.regions]
            return _HALF if any(map(_handles_half, [op, *ends, *ops_inside(op)])) else None
        # A value is rounded where it enters or leaves a region, and may not be once the region is inlined.
        crossing = (value for value in [*reads(op), *op.results] if value in self.cone.values)
        is_fed = any(param in self.cone.values for region in op.regions for param in region.params)
        return _HALF if any(map(_is_computed_half, crossing)) or (is_fed and _handles_half(op)) else None

    def of_change(self, rule: Rule, change: Change) -> str | None:
        view = _View(change)
        if rule.decomposes:
            return self._rounding(rule, change, view) if self._options.exact else None
        if self._restrictions and rule.stage != "late" and (objection := self._unwanted(change, view)):
            return objection
        if (self._options.exact or self.cone.values) and (objection := self._rounding(rule, change, view)):
            return objection
        if self._has_huge_angles and (change.rounds or not rule.exact) and any(map(self._is_angle, view.old)):
            return "a Sin, Cos or Tan may get the largest float, whose last bit then decides the result"
        if not rule.is_built_in:
            return None
        # Removing a loop saves the overhead of its iterations, which the cost does not count.
        is_costed = rule.saves_work and change.dissolved is None
        if is_costed and (objection := objection_to(view.erased, view.built)):
            return objection
        return _validity(change, view) or (None if rule.enabled else self._portability(rule, change, view))

    def accepted(self, change: Change) -> None:
        """Record the new paths to a step that the change has created."""
        cone = self.cone
        if change.created:
            cone.extend(operand for op in change.created for operand in step_operands(op))
        if cone.values:
            cone.extend(new for old, new in change.replaced if old in cone.values)
        if cone.values and change.edited:
            cone.extend(operand for op in change.edited if op in cone for operand in op.operands)
            cone.extend(operand for op in change.edited for operand in step_operands(op))

    def _unwanted(self, change: Change, view: _View) -> str | None:
        """An op may also take a form that is ruled out because its operand was replaced."""
        readers = [op for op in change.readers if op not in view.doomed and op not in change.created]
        new = dict.fromkeys([*view.new, *readers])
        if not any(map(self._restrictions.objection, new)):
            return None
        old = dict.fromkeys([*view.old, *readers])
        with change.undone():
            spare = [op.kind for op in old if self._restrictions.objection(op)]
        return self._restrictions.introduced(new, spare)

    def _rounding(self, rule: Rule, change: Change, view: _View) -> str | None:
        if self._options.exact:
            if change.rounds:
                return IN_EXACT_MODE
            if any(_is_written_in_rows(new) for _, new in change.replaced):
                return IN_EXACT_MODE
            return _HALF if rule.is_built_in and any(map(_handles_half, [*view.new, *view.old])) else None
        if rule.exact and not change.rounds:
            olds = (old for old, _ in change.replaced if old in self.cone.values)
            return BEFORE_STEP if rule.is_built_in and any(map(_may_be_unrounded, olds)) else None
        return BEFORE_STEP if any(op in self.cone for op in view.old) else None

    def _portability(self, rule: Rule, change: Change, view: _View) -> str | None:
        if (
            change.created
            and self._options.target_opset is None
            and max(map(age, change.created)) > COMMON_OPSET
        ):
            kinds = {op.kind for op in view.old}
            for op in view.new:
                if age(op) > self._newest and op.kind not in kinds:
                    return f"some runtimes lack {op.kind}; give --target-opset, or --enable {rule.name}"
        touched = [*change.created, *change.readers]
        if not faults_of(touched) or not (faults := faults_of(op for op in touched if op not in view.doomed)):
            return None
        olds = [op for op in [*view.old, *change.readers] if op not in change.created]
        with change.undone():
            known = faults_of(olds)
        return next(
            (f"{new}; give --enable {rule.name} to accept that" for new in faults if new not in known), None
        )


class _View:
    """The ops on both sides of a change, found only if a check needs them."""

    def __init__(self, change: Change) -> None:
        self._change = change

    @functools.cached_property
    def doomed(self) -> dict[Op, None]:
        return self._change.doomed()

    @property
    def erased(self) -> list[Op]:
        return [op for op in self.doomed if op not in self._change.created]

    @property
    def built(self) -> list[Op]:
        return [op for op in self._change.created if op not in self.doomed]

    @functools.cached_property
    def new(self) -> list[Op]:
        return [op for op in [*self._change.created, *self._change.edited] if op not in self.doomed]

    @functools.cached_property
    def old(self) -> list[Op]:
        change = self._change
        replaced = [old.producer for old, _ in change.replaced if old.producer is not None]
        ops = [op for op in [*self.doomed, *replaced, *change.edited] if op not in change.created]
        if change.dissolved is None:
            return ops
        return [*(op for op in ops if op is not change.dissolved), *change.dissolved.regions[0].walk()]


def _validity(change: Change, view: _View) -> str | None:
    for op in [*change.created, *change.edited]:
        if (fault := violation(op)) and op not in view.doomed:
            return fault
    if change.created and any(_narrow_uses(change.created)):
        known = set(_narrow_uses(view.old))
        for kind, dtype in _narrow_uses(view.new):
            if (kind, dtype) not in known and (is_exotic(dtype) or kind not in MOVEMENT):
                return f"runtimes may not support {kind} for {dtype.short}"
    for old, new in change.replaced:
        is_own = new.producer in change.created or new.tensor is not None
        if not is_own and is_exotic(old.dtype) and any(user.is_terminator for user, _ in new.uses):
            return f"the output would need an Identity, which runtimes may not have for {old.dtype.short}"
    return None


def _narrow_uses(ops: Iterable[Op]) -> Iterator[tuple[str, DType]]:
    return ((op.kind, v.dtype) for op in ops for v in [*op.operands, *op.results] if is_narrow(v.dtype))


def _is_written_in_rows(value: Value) -> bool:
    """A Scan's body writes into the stacked result, whose alignment decides what is vectorized."""
    op = value.producer
    if op is None or op.kind in ROUNDING_ALIKE or value.dtype not in FLOATS or op.region is None:
        return False
    scan = op.region.parent
    return scan is not None and scan.kind == "Scan" and value in op.region.outputs


def _handles_half(op: Op) -> bool:
    return any(map(_is_computed_half, [*op.operands, *op.results]))


def _is_computed_half(value: Value) -> bool:
    op = value.producer
    return value.dtype == DType.FLOAT16 and value.tensor is None and op is not None and not _is_constant(op)


def _is_constant(op: Op) -> bool:
    return op.kind in MOVEMENT and all(operand.is_constant for operand in op.operands)


def _may_be_unrounded(value: Value) -> bool:
    """Whether onnxruntime may hold a float16 value in float32, as it does between two arithmetic ops."""
    for _ in range(_MAX_MOVES):
        op = value.producer
        if op is None or not _is_computed_half(value):
            return False
        if op.kind not in MOVEMENT or op.kind == "Concat":
            return op.kind != "Cast" or op.operands[0].dtype != DType.BOOL
        value = op.operands[0]
    return True
