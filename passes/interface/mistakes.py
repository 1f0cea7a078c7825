"""Finding the ops that a user's edits made impossible. A fault that the model had before is not one."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from ...ir.errors import VerifyError
from ...ir.graph.copier import original_of
from ...ir.graph.doubts import Edits
from ...ir.graph.module import Module
from ...ir.graph.op import Op, has_references, is_opaque, kind_of
from ...ir.graph.region import Region
from ...ir.graph.value import store
from ...ir.ops.base.facts import ShapeError
from ...ir.ops.base.lattice import contradicts
from ...ir.ops.base.operator import has_own_inference
from ..options import Options
from .calls import CallInference
from .fit import fault_of


def reconsider(module: Module, ops: Iterable[Op]) -> None:
    """Let inference look again at the ops that it found malformed, since an edit may have mended them."""
    for op in ops:
        if is_opaque(op) and not op.is_terminator and not has_references(op) and module.callee(op) is None:
            store(op, "kind", kind_of(op.domain, op.op_type, op.version))


def affected(root: Region, edits: Edits) -> list[Op]:
    """The ops that were built or edited, or that follow from an edit."""
    return [
        op
        for op in root.walk()
        if op in edits.built or op in edits.ops or any(result in edits.values for result in op.results)
    ]


def check_edits(module: Module, root: Region, edits: Edits, failures: dict[Op, ShapeError]) -> None:
    """Raise `VerifyError` for the first op that fails because of the edits. Inference must have run."""
    has_new_inputs = any(param in edits.values for param in root.params)
    faults = {}
    for op in affected(root, edits):
        _check_given_types(op, edits)
        is_edited = op in edits.built or op in edits.ops
        if not is_edited and _may_be_ruled_out(op, has_new_inputs):
            continue
        asks_onnx = (
            is_edited
            or not has_own_inference(op)
            or any(operand.is_constant and operand in edits.values for operand in op.operands)
        )
        if fault := fault_of(op, failures, asks_onnx=asks_onnx):
            faults[op] = fault
    if not faults:
        return
    twins, old_failures = _before(module, root)
    for op, fault in faults.items():
        if op in edits.built or (op in twins and not fault_of(twins[op], old_failures, asks_onnx=True)):
            raise VerifyError(f"{op.label} is not valid after the edits: {fault}")


def _check_given_types(op: Op, edits: Edits) -> None:
    """A type that the user gave a result, and that no later edit outdated, must be possible."""
    for result in op.results:
        is_given = not edits.values.get(result) and (result in edits.values or op in edits.built)
        if is_given and result.declared is not None and contradicts(result.declared.type, result.type):
            made = "another type" if result.shape is None else f"the shape {list(result.shape)}"
            raise VerifyError(
                f"the type given to {result.label} is impossible, since {op.op_type} gives {made}"
            )


def _may_be_ruled_out(op: Op, has_new_inputs: bool) -> bool:
    """Whether the op is in a branch that is never taken, or that inputs of new types may no longer take."""
    region = op.region
    while region is not None and (parent := region.parent) is not None:
        if parent.kind == "If":
            against = (0,) if region is parent.attr("then_branch") else (1,)
            if has_new_inputs or parent.operand(0).elements() == against:
                return True
        region = parent.region
    return False


def _before(module: Module, root: Region) -> tuple[dict[Op, Op], dict[Op, ShapeError]]:
    """The ops of a root as they were before the edits, and those among them that failed."""
    originals = {top: (top.edits and top.edits.original) or original_of(top) for top in module.roots}
    functions = {
        key: attrs.evolve(function, body=originals[function.body].root)
        for key, function in module.functions.items()
    }
    before = attrs.evolve(module, graph=originals[module.graph].root, functions=functions)
    original = originals[root]
    reconsider(before, original.root.walk())
    inference = CallInference(before, original.root, Options())
    inference.run(forget_constants=True)
    return original.twins, inference.failures
