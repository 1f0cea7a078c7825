"""Constant folding: one rule over the kernels of all operators."""

from __future__ import annotations

import numpy as np

from ....ir.analysis.effects import is_deterministic
from ....ir.errors import Error, warn
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.constants import known_tensor
from ....ir.ops.base.kernels import Kernel
from ....ir.ops.base.refusal import Refusal
from ....ir.ops.kinds import QUANTIZERS
from ....ir.tensors.tensor import Tensor
from ...interpret.calls import Declined, builtin_entry, is_used, user_entry
from ...rewrite.review import BEFORE_STEP, IN_EXACT_MODE
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .evaluation import Evaluation, OverBudget
from .intervals import is_unrounded
from .limits import ledger_of
from .reference import reference_entry


@rule("Constant", exact=True)
def constant_op(op: Op, build: Rewriter) -> Value | None:
    """Replaces a Constant op with an initializer."""
    tensor = op.result.tensor if len(op.results) == 1 else None
    if tensor is None or not ("value" in op.attributes or build.affords(tensor.nbytes, [op])):
        return None
    return build.constant(tensor)


@rule(exact=True)
def fold_constants(op: Op, build: Rewriter) -> list[Value] | None:
    """Replaces an op whose operands are all constant with its results, if they fit the size threshold.

    Random ops are kept, and so are quantizers that feed other ops. Exact mode folds only what matches a
    runtime bit for bit, and keeps the last op before the weights of a matrix product.
    """
    for operand in op.operands:
        if operand.tensor is None and operand is not ABSENT:
            # A kept op is never replaced by its constant.
            if not operand.kept or (tensor := known_tensor(operand)) is None:
                return None
            build.record_contents(operand, tensor)
    return _fold(op, build)


def _fold(op: Op, build: Rewriter) -> list[Value] | None:
    if op.regions or op.kind == "Constant" or not any(map(is_used, op.results)):
        return None
    own = _user_entry(op, build) if build.options.kernels else None
    entry = own or _builtin_entry(op, build)
    if entry is None:
        return None
    if build.options.exact and not entry.exact(op):
        build.refuse(IN_EXACT_MODE)
        return None
    if build.is_before_step(op) and not entry.exact(op) and not is_unrounded(op, entry):
        build.refuse(BEFORE_STEP)
        return None
    tensors = [result.tensor if is_used(result) else None for result in op.results]
    if own or any(tensor is None and is_used(v) for v, tensor in zip(op.results, tensors, strict=True)):
        tensors = _evaluate(op, entry, build, is_own=own is not None)
    return commit(op, tensors, build) if tensors else None


def commit(op: Op, tensors: list[Tensor | None], build: Rewriter) -> list[Value] | None:
    """Make constants for the results. If the op has to be kept, later folds still see their contents."""
    nbytes = sum(tensor.nbytes for tensor in tensors if tensor is not None)
    if build.affords(nbytes, [op]):
        return [ABSENT if tensor is None else build.constant(tensor) for tensor in tensors]
    build.refuse(str(OverBudget(nbytes)))
    for result, tensor in zip(op.results, tensors, strict=True):
        if tensor is not None and result.tensor is None:
            build.record_contents(result, tensor)
    return None


def _evaluate(op: Op, entry: Kernel, build: Rewriter, *, is_own: bool) -> list[Tensor | None]:
    failed, operands = ledger_of(build).failed, [operand.tensor for operand in op.operands]
    if failed.get(op) == operands:
        return []
    try:
        with np.errstate(all="ignore"):
            return Evaluation(op, entry, build).results()
    except OverBudget as refusal:
        build.refuse(str(refusal))
        return []
    except Error:
        raise
    # A malformed op can fail in many ways, and may be in a branch that never runs.
    except Exception as failure:
        reason = str(failure) if isinstance(failure, Refusal) else f"its kernel raised {failure!r}"
        is_expected = not is_own or isinstance(failure, Declined)
    failed[op] = operands
    build.refuse(reason)
    warn(f"{op.label} stays: {reason}", is_debug=is_expected)
    return []


def entry_for(op: Op, build: Rewriter) -> Kernel | None:
    return _user_entry(op, build) or _builtin_entry(op, build)


def _user_entry(op: Op, build: Rewriter) -> Kernel | None:
    entry = user_entry(op, build.options.kernels)
    return None if entry is None or (op.kind == op.op_type and not is_deterministic(op)) else entry


def _builtin_entry(op: Op, build: Rewriter) -> Kernel | None:
    if not op.domain and not is_deterministic(op):
        return None
    if op.kind in QUANTIZERS:
        end = build.module.graph.terminator
        if any(user is not end for result in op.results for user, _ in result.uses):
            return None
    return builtin_entry(op) or reference_entry(op)
