"""Inlining local functions."""

from __future__ import annotations

from ...ir.errors import warn
from ...ir.graph.attributes import REGION_KINDS
from ...ir.graph.copier import Cloner
from ...ir.graph.module import MAX_NESTING, Function, Module
from ...ir.graph.op import Op, full_name, ops_inside
from ...ir.graph.region import Region
from ...ir.graph.schemas import same_schema
from ...ir.graph.value import Value, store
from ..rewrite.rewriter import Rewriter
from ..rule import rule

# Nested calls that double at each level can expand to more ops than fit in memory.
MAX_INLINED_OPS = 500_000


class _Sizes:
    """For each function, the number of ops and the nesting that it has when fully inlined."""

    def __init__(self, module: Module) -> None:
        self.of: dict[Function, tuple[int, int]] = {}
        for function in module.call_order():
            self.of[function] = self._region(function.body, module)
        self.too_many = self._region(module.graph, module)[0] > len(module.walk()) + MAX_INLINED_OPS
        if self.too_many:
            warn(f"inlining would add more than {MAX_INLINED_OPS} ops, so the functions are kept")

    def _region(self, region: Region, module: Module) -> tuple[int, int]:
        count = depth = 0
        for op in region.ops:
            count += 1
            if (callee := module.callee(op)) is not None:
                count, depth = count + self.of[callee][0], max(depth, self.of[callee][1])
            for inner in op.regions:
                inner_count, inner_depth = self._region(inner, module)
                count, depth = count + inner_count, max(depth, inner_depth + 1)
        return count, depth


def _depth(op: Op) -> int:
    parent = op.region.parent if op.region else None
    return 0 if parent is None else 1 + _depth(parent)


def _obstacle(op: Op, function: Function, build: Rewriter) -> str | None:
    module = build.module
    sizes = build.table(_Sizes, module)
    if sizes.too_many:
        return f"inlining would add more than {MAX_INLINED_OPS:,} ops"
    if _depth(op) + sizes.of[function][1] >= MAX_NESTING:
        return "the regions would nest too deeply"
    if len(op.operands) > len(function.body.params) or len(op.results) > len(function.body.outputs):
        return "the call has more operands or results than the function"
    attributes = [*op.attributes.values(), *function.defaults.values()]
    if any(attribute.kind in REGION_KINDS for attribute in attributes):
        return "the call passes a graph as an attribute"
    for inner in function.body.walk():
        version = module.opsets.get(inner.domain, inner.version)
        changes_opset = version != inner.version and not module.callee(inner)
        if changes_opset and not same_schema(full_name(inner), inner.version, version):
            return f"its {inner.op_type} has a different meaning in the model's opset"
    return None


@rule(exact=True)
def inline_call(op: Op, build: Rewriter) -> list[Value] | None:
    """Replaces a call of a local function with its body, using the call's operands and attributes."""
    module = build.module
    function = module.callee(op) if module.functions and build.root is module.graph else None
    if function is None:
        return None
    if (reason := _obstacle(op, function, build)) is not None:
        build.refuse(reason)
        return None
    arguments = {param: op.operand(index) for index, param in enumerate(function.body.params)}
    prefix = f"{op.name or (op.results and op.result.name) or function.name}/"[-64:]
    before = op.prev
    outputs = Cloner(arguments, prefix, function.defaults | op.attributes).body(function.body, op)
    while (before := before.next) is not op:
        for copy in [before, *ops_inside(before)]:
            store(copy, "version", module.opsets.setdefault(copy.domain, copy.version))
        build.adopt(before)
    for result, output in zip(op.results, outputs, strict=False):
        if output.producer in build.change.created and result.name and (output.name or "").startswith(prefix):
            store(output, "name", None)  # the call's own name is the one that users know
    return outputs[: len(op.results)]
