"""Raising a module's standard opset, without reading its weights."""

from __future__ import annotations

from collections.abc import Sequence

from ....ir.errors import OptionError
from ....ir.graph.module import Module, highest_opset, ir_version_for, opsets_of
from ....ir.graph.op import NEWEST_OPSET, Op, has_references, kind_of
from ....ir.graph.region import Region
from ....ir.graph.value import store
from ....ir.ops.base.conversion import Callers, Editor, Steps
from ....ir.ops.base.refusal import Refusal
from ....ir.wire import codec, fields
from ...infer.engine import Inference
from ...options import Options
from .changes import changes_of
from .gaps import is_lost, may_be_lost

LOWEST_OPSET = 9


def raise_opset(module: Module, target: int, drafts: Sequence[Region] = ()) -> None:
    """Convert every op, in regions and functions too. If one cannot be, no op is changed.

    `drafts` are regions that are being built for the main graph, and that no op holds yet.
    """
    current = highest_opset(module)
    if not current <= target <= NEWEST_OPSET or target < 1:
        lowest = min(current, LOWEST_OPSET)
        raise OptionError(
            f"cannot convert from opset {current} to {target}; choose one from {lowest} to {NEWEST_OPSET}"
        )
    if target != module.opsets.get(""):
        require_no_training_info(module)
    ops = [*module.walk(), *(op for draft in drafts for op in draft.walk())]
    ops = [op for op in ops if not op.domain and not module.callee(op)]
    pending = _checked_steps(module, ops, target)

    for root in module.roots:
        dict.__setitem__(opsets_of(root), "", target)  # the ops are converted below
    for op, steps in pending:
        if op.version < target:  # or an earlier conversion has written it anew
            next(steps, None)
    for op in ops:
        store(op, "version", target)
        op.attributes = {name: each for name, each in op.attributes.items() if name != "consumed_inputs"}
        if not has_references(op):
            store(op, "kind", kind_of("", op.op_type, target))
    module.ir_version = max(module.ir_version, ir_version_for(target))


def rises_freely(module: Module, target: int) -> bool:
    """Whether every op can be raised to this opset, and onnxruntime still has a kernel for it there."""
    trial = module.copy()
    suspects = [op for op in trial.walk() if not trial.callee(op) and may_be_lost(op, target)]
    if any(op.operands and not op.operands[0].dtype for op in suspects):
        for root in trial.roots:
            Inference(trial, root, Options()).run(forget_constants=True)
    if any(is_lost(op, op.version, target) for op in suspects):
        return False
    try:
        raise_opset(trial, target)
    except OptionError:
        return False
    return True


def _checked_steps(module: Module, ops: list[Op], target: int) -> list[tuple[Op, Steps]]:
    """The conversions that are due, each run up to its first edit."""
    due = [
        (op, change) for op in ops for change in changes_of(op.op_type) if op.version < change.at <= target
    ]
    for root in dict.fromkeys(op.region.root for op, change in due if change.needs_facts and op.region):
        inference = Inference(module, module.graph if root.owner is None else root, Options())
        inference.run(forget_constants=True)
        if root.owner is None:
            inference.region(root)
    callers = Callers(module)
    pending = [(op, change.function(op, Editor(op, target, callers))) for op, change in due]
    for (op, steps), (_, change) in zip(pending, due, strict=True):
        try:
            next(steps, None)
        except Refusal as obstacle:
            raise OptionError(
                f"{op.label} cannot be converted to opset {target}: {obstacle}; "
                f"export the model for that opset, or stay below {change.at}"
            ) from None
    return pending


def require_no_training_info(module: Module) -> None:
    if codec.has_field(module.extra, fields.Model.TRAINING_INFO):
        raise OptionError(
            "the graphs in the model's training_info cannot be converted; keep the model's opset"
        )
