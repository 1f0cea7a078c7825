"""The invariants of the IR."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from ..errors import VerifyError
from .attributes import regions_in
from .control import state_offsets
from .doubts import Edits, typed
from .module import Module
from .op import Op
from .region import Region, required_inputs
from .schemas import type_violation, violation
from .value import ABSENT, Value


def verify(module: Module) -> None:
    """Raise `VerifyError` unless each value is defined once, before its uses, and knows them all.

    The ops that were built or edited must also keep to their schemas. Those of the source need not.
    """
    for key, function in module.functions.items():
        if key != function.key:
            raise VerifyError(f"function {function.key} is listed as {key}; calls find it by its own name")
    # A value that another root reads is reported there, which says more than its stray use does.
    checkers = {root: _Checker() for root in module.roots}
    for root, checker in checkers.items():
        checker.region(root)
    for root, checker in checkers.items():
        for value, reads in checker.reads.items():
            if len(value.uses) != reads:
                raise VerifyError(f"{value.label} lists a use that no op has")
        if root.edits is not None:
            for op, fault in _edit_faults(module, root.edits):
                raise VerifyError(f"{op.label} is not valid after the edits: {fault}")


def _edit_faults(module: Module, edits: Edits) -> Iterator[tuple[Op, str]]:
    for op, before in edits.ops.items():
        if op.region is None or before is not None:
            continue
        if fault := violation(typed(op)) or _interface_fault(op) or _call_fault(module, op):
            yield op, fault
    for op in edits.retyped:
        if op.region is not None and op not in edits.ops and (fault := type_violation(typed(op))):
            yield op, fault


def _call_fault(module: Module, op: Op) -> str | None:
    """A call may omit operands and results at the end, and cannot have more than its function."""
    if (function := module.callee(op)) is None:
        return None
    if len(op.operands) > len(function.body.params):
        return f"its function takes {len(function.body.params)} value(s), not {len(op.operands)}"
    if len(op.results) > len(function.body.outputs):
        return f"its function returns {len(function.body.outputs)} value(s), not {len(op.results)}"
    return None


def _interface_fault(op: Op) -> str | None:
    """Whether the regions of an If, Loop or Scan take and return as many values as the op needs."""
    if op.kind not in ("If", "Loop", "Scan") or (op.kind == "Scan" and op.version < 9):
        return None
    params, outputs = 0 if op.kind == "If" else len(op.operands), state_offsets(op)[1] + len(op.results)
    for region in op.regions:
        if len(region.outputs) != outputs:
            return f"{region.label} returns {len(region.outputs)} value(s) and must return {outputs}"
        if not len(required_inputs(region)) <= params <= len(region.params):
            return f"{region.label} takes {len(region.params)} value(s) and must take {params}"
    return None


def type_faults(module: Module) -> dict[str, str]:
    """Each way in which the element types in a module break a schema or a declaration, with one place."""
    faults = {fault: op.label for op in module.walk() if (fault := type_violation(typed(op)))}
    for port, value in zip(module.graph.ports, module.graph.outputs, strict=True):
        said = getattr(port.declared and port.declared.type, "dtype", None)
        if said and value.dtype and said != value.dtype:
            faults[f"it is declared as {said.short} and holds {value.dtype.short}"] = (
                f"output '{port.name}'" if port.name else value.label
            )
    return faults


def verify_types(module: Module, known: Collection[str]) -> None:
    """Raise `VerifyError` for a fault in the types that is not among those `known` from the source."""
    for fault, place in type_faults(module).items():
        if fault not in known:
            raise VerifyError(f"{place} has the wrong type: {fault}")


class _Checker:
    def __init__(self) -> None:
        self.visible: set[Value] = set()
        # For each value that is defined, how often it is read.
        self.reads: dict[Value, int] = {}

    def define(self, value: Value, region: Region, producer: Op | None) -> None:
        if value in self.reads or value is ABSENT:
            raise VerifyError(f"{value.label} is defined twice")
        if value.producer is not producer or (producer is None and value.home is not region):
            raise VerifyError(f"{value.label} does not point to its definition")
        self.reads[value] = 0
        self.visible.add(value)

    def read(self, op: Op) -> None:
        for index, operand in enumerate(op.operands):
            if operand is ABSENT and not op.is_terminator:
                continue
            if operand not in self.visible:
                raise VerifyError(f"{op.label} reads {operand.label}, which is not defined before it")
            if (op, index) not in operand.uses:
                raise VerifyError(f"{operand.label} does not list its use by {op.label}")
            self.reads[operand] += 1

    def region(self, region: Region) -> None:
        params = set(region.params)
        for value in [*region.params, *(stored for stored in region.initializers if stored not in params)]:
            self.define(value, region, None)
        for op in region.ops:
            ordered = op.prev.order < op.order or op.prev.is_terminator
            if op.region is not region or op.prev.next is not op or not ordered:
                raise VerifyError(f"{op.label} is not linked into its region")
            self.read(op)
            if op.attributes or op.regions:
                self.regions(op)
            for result in op.results:
                self.define(result, region, op)
        self.read(region.terminator)
        if len(region.ports) != len(region.outputs):
            raise VerifyError(f"{region.label} has a different number of outputs than it declares")
        if region.parent is not None:
            self.visible.difference_update(region.values())

    def regions(self, op: Op) -> None:
        held = regions_in(op.attributes)
        if (held or op.regions) and set(held) != set(op.regions):
            raise VerifyError(f"the graph attributes of {op.label} are not its regions; use `set_attr`")
        for inner in op.regions:
            if inner.owner is not op:
                raise VerifyError(
                    f"a region of {op.label} belongs to another op; erase the op that it was taken from"
                )
            self.region(inner)
