"""Folding through onnx's reference evaluator, for the listed forms of an op and within limits."""

from __future__ import annotations

import functools
import math

from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT
from ....ir.ops.base.kernels import ALL, Deferred, Kernel
from ....ir.ops.base.refusal import require
from ....ir.types.value_types import static
from ...interpret.reference import ALLOWED, Allowed, evaluated, require_listed_form
from .limits import MAX_REFERENCE_ELEMENTS, MAX_REFERENCE_WORK, MAX_WORK


def reference_entry(op: Op) -> Kernel | None:
    allowed = ALLOWED.get(op.kind)
    if allowed is None:
        return None
    # The operands are read only once they have proved small enough, and the evaluator runs only once.
    results = functools.cache(lambda: _evaluate(op, allowed))
    return Kernel(lambda *_, **__: results(), data=ALL)


def _evaluate(op: Op, allowed: Allowed) -> list[Deferred]:
    require_listed_form(op, allowed)
    values = [value for value in [*op.operands, *op.results] if value is not ABSENT]
    elements = sum(math.prod(static(value.shape) or ()) for value in values)
    require(elements <= MAX_REFERENCE_ELEMENTS, "it is too large for the reference evaluator")
    work = allowed.work(op)
    require(work <= MAX_REFERENCE_WORK, "it is too slow in the reference evaluator")
    arrays, cost = evaluated(op, allowed), work * (MAX_WORK // MAX_REFERENCE_WORK)
    return [Deferred(array.shape, array.dtype, array.view, False, cost // len(arrays)) for array in arrays]
