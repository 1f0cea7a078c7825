"""Folding a step function, such as Floor, together with the inexact arithmetic before it."""

from __future__ import annotations

import numpy as np

from ....ir.analysis.rounding import step_operands
from ....ir.errors import Error
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.kernels import Kernel
from ....ir.ops.base.refusal import Refusal, require
from ....ir.ops.base.traits import Trait
from ....ir.ops.kinds import having
from ....ir.tensors.tensor import Tensor
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .constants import commit, entry_for
from .intervals import NEAR_STEP, Interval, bounded, exactly

_MAX_OPS = 32


def _constant_cone(step: Op, build: Rewriter) -> dict[Op, Kernel] | None:
    """The ops that compute the step from constants alone, with their kernels, each after its operands."""
    ops: dict[Op, None] = {}
    pending = [step]
    while pending:
        op = pending.pop()
        ops[op] = None
        for operand in op.operands:
            if operand.tensor is not None or operand is ABSENT:
                continue
            producer = operand.producer
            if producer is None or producer.region is not step.region or len(producer.results) != 1:
                return None
            pending += [] if producer in ops else [producer]
        if len(ops) > _MAX_OPS or op.regions:
            return None
    entries = {op: entry for op in sorted(ops, key=lambda op: op.order) if (entry := entry_for(op, build))}
    return entries if 1 < len(entries) == len(ops) else None


@rule(*having(Trait.STEPS), exact=True)
def fold_clear_of_steps(op: Op, build: Rewriter) -> list[Value] | None:
    """Floor(Log(constants)) -> a constant, if no element is within rounding error of a step.

    The same holds for every other step function, and for any elementwise arithmetic before it.
    """
    if build.options.exact or len(op.results) != 1 or not step_operands(op):
        return None
    if (cone := _constant_cone(op, build)) is None:
        return None
    known: dict[Value, Interval] = {}
    try:
        with np.errstate(all="ignore"):
            for member, entry in cone.items():
                operands = [known.get(operand) or exactly(operand) for operand in member.operands]
                known[member.result] = bounded(member, entry, operands)
            low, high = result = known[op.result]
            # Between its steps, a remainder is as smooth as other arithmetic.
            require(result.is_exact or (op.kind == "Mod" and not build.is_before_step(op)), NEAR_STEP)
    except Error:
        raise
    except Exception as failure:  # a malformed op fails in many ways
        build.refuse(str(failure) if isinstance(failure, Refusal) else f"a kernel raised {failure!r}")
        return None
    return commit(op, [Tensor.of(low if result.is_exact else low + (high - low) / 2)], build)
