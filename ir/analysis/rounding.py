"""Finding the floats whose last bit can change a result by a whole step, as before Floor or a comparison."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..graph.control import is_branch, loop_states, state_offsets
from ..graph.module import Function, Module, calls_among
from ..graph.op import Op
from ..graph.region import Region
from ..graph.value import ABSENT, Value
from ..ops.base.operator import has_trait
from ..ops.base.traits import Trait
from ..ops.kinds import STEPS
from ..types.dtypes import FLOATS, DType
from ..types.value_types import TensorType


def may_round(value: Value) -> bool:
    """A sequence, or a value of unknown type, may hold floats."""
    return value is not ABSENT and (value.dtype in FLOATS or not value.dtype)


def step_operands(op: Op) -> Sequence[Value]:
    """The float operands in which an op's result is discontinuous."""
    if op.kind not in STEPS or not op.results:
        return ()
    operands = op.operands
    if op.kind in ("Cast", "CastLike"):
        to = op.result.dtype
        is_float = type(op.result.type) is TensorType and "float" in to.numpy_name
        operands = [] if is_float or to == DType.UNDEFINED else operands[:1]
    elif op.kind in ("Resize", "Upsample"):
        operands = operands[1:3]  # the scales, which give the sizes
    elif op.kind == "OneHot":
        operands = operands[:2]
    return [operand for operand in operands if may_round(operand)]


class RoundingCone:
    """The values whose last bit can reach a step. Only rewrites that keep every bit may change their ops.

    It only grows, so it stays safe while the module is edited, as long as new paths are passed to `extend`.
    """

    def __init__(self, module: Module) -> None:
        self._module = module
        self.values: set[Value] = set()
        ops = module.walk()
        self._calls = calls_among(ops, module)
        self.extend(operand for op in ops if op.kind in STEPS for operand in step_operands(op))

    def __contains__(self, op: Op) -> bool:
        """Whether the op's rounding must be preserved. Nothing is known about how a vendor op rounds."""
        return (
            not self.values.isdisjoint(op.results)
            and not has_trait(op, Trait.ROUNDS_FREELY)
            and not op.domain
        )

    def extend(self, values: Iterable[Value]) -> None:
        """Add these values, and all that their last bit depends on."""
        pending = list(values)
        while pending:
            value = pending.pop()
            if value not in self.values and may_round(value) and not value.is_constant:
                self.values.add(value)
                pending += self._sources(value)

    def _sources(self, value: Value) -> Sequence[Value]:
        op = value.producer
        if op is None:
            return () if value.home is None else self._arguments(value, value.home)
        if has_trait(op, Trait.ROUNDS_FREELY):
            return ()
        if (function := self._module.callee(op) if self._calls else None) is not None:
            position = op.results.index(value)
            return function.body.outputs[position : position + 1]
        if not op.regions:
            return op.operands[:1] if op.kind == "CastLike" else op.operands
        position = op.results.index(value)
        if is_branch(op):
            return [region.outputs[position] for region in op.regions]
        if (states := loop_states(op)) is None:
            return _everything(op)
        if position < len(states):
            return [states[position][1]]
        return [op.regions[0].outputs[state_offsets(op)[1] + position]]

    def _arguments(self, param: Value, region: Region) -> Sequence[Value]:
        """What a parameter of a subgraph or function may be bound to."""
        owner = region.owner
        if isinstance(owner, Module) or owner is None or param not in region.params:
            return ()
        position = region.params.index(param)
        if isinstance(owner, Function):
            return [call.operand(position) for call in self._calls.get(owner, ())]
        if (states := loop_states(owner)) is None:
            return _everything(owner)
        return [owner.operands[position], *(following for _, own, following, _ in states if own is param)]


def _everything(op: Op) -> list[Value]:
    return [*op.operands, *(output for region in op.regions for output in region.outputs)]
