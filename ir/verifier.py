"""The invariants of the IR."""

from __future__ import annotations

from .attributes import REGION_KINDS
from .core import ABSENT, Op, Region, Value
from .errors import VerifyError
from .module import Module


def verify(module: Module) -> None:
    """Raise `VerifyError` unless each value is defined once, before its uses, and knows them all."""
    for root in module.roots:
        checker = _Checker()
        checker.region(root)
        for value in checker.defined:
            if len(value.uses) != checker.reads.get(value, 0):
                raise VerifyError(f"value '{value.name}' lists a use that no op has")


class _Checker:
    def __init__(self) -> None:
        self.defined: dict[Value, None] = {}
        self.visible: set[Value] = set()
        self.reads: dict[Value, int] = {}

    def define(self, value: Value, region: Region, producer: Op | None) -> None:
        if value in self.defined or value is ABSENT:
            raise VerifyError(f"value '{value.name}' is defined twice")
        if value.producer is not producer or value.region is not region:
            raise VerifyError(f"value '{value.name}' does not point to its definition")
        self.defined[value] = None
        self.visible.add(value)

    def read(self, op: Op) -> None:
        for index, operand in enumerate(op.operands):
            if operand is ABSENT and not op.is_terminator:
                continue
            if operand not in self.visible:
                raise VerifyError(f"{op.label} reads '{operand.name}', which is not defined before it")
            if (op, index) not in operand.uses:
                raise VerifyError(f"value '{operand.name}' does not list its use by {op.label}")
            self.reads[operand] = self.reads.get(operand, 0) + 1

    def region(self, region: Region) -> None:
        params = set(region.params)
        for value in [*region.params, *(v for v in region.initializers if v not in params)]:
            self.define(value, region, None)
        for op in region.ops:
            ordered = op.prev.is_terminator or op.prev.order < op.order
            if op.region is not region or op.prev.next is not op or not ordered:
                raise VerifyError(f"{op.label} is not linked into its region")
            self.read(op)
            held = [
                item for each in op.attributes.values() if each.kind in REGION_KINDS for item in each.items
            ]
            if set(held) != set(op.regions):
                raise VerifyError(f"the graph attributes of {op.label} are not its regions; build a new op")
            for inner in op.regions:
                if inner.owner is not op:
                    raise VerifyError(f"a region of {op.label} belongs to another op")
                self.region(inner)
            for result in op.results:
                self.define(result, region, op)
        self.read(region.terminator)
        if len(region.ports) != len(region.outputs):
            raise VerifyError(f"region '{region.name}' has another number of outputs than it declares")
        self.visible.difference_update(region.values())
