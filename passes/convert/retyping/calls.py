"""Element types inside functions, which follow from the calls."""

from __future__ import annotations

from ....ir.graph.module import Function, Module
from ....ir.graph.op import Op, has_references
from ....ir.graph.region import Region
from ....ir.graph.schemas import schema_of
from ....ir.ops.base.facts import Facts, Inferred
from ....ir.types.value_types import Type, shapeless
from ...infer.engine import Inference
from ...options import Options

Signatures = dict[Function, dict[tuple[Type | None, ...], list[Type | None]]]


def infer_through_calls(module: Module, options: Options) -> list[Region]:
    """Infer all types, and return the main graph and the functions that every call gives the same ones."""
    signatures: Signatures = {}
    _ThroughCalls(module, module.graph, options, signatures).run(forget_constants=True)
    generic = {function for function in module.functions.values() if len(signatures.get(function, ())) != 1}
    order = module.call_order()[::-1]
    for function in order:
        if function in generic:
            generic.update(callee for op in function.body.walk() if (callee := module.callee(op)))
    return [module.graph, *(function.body for function in order if function not in generic)]


class _ThroughCalls(Inference):
    def __init__(self, module: Module, root: Region, options: Options, signatures: Signatures) -> None:
        super().__init__(module, root, options)
        self._options, self._signatures = options, signatures

    def _call(self, op: Op) -> Inferred:
        function = self._module.callee(op)
        if function is None:
            return list(_by_schema(op)) if has_references(op) else super()._call(op)
        body, known = function.body, self._signatures.setdefault(function, {})
        types = tuple(shapeless(op.operand(index).type) for index in range(len(body.params)))
        if types not in known:
            inner = _ThroughCalls(self._module, body, self._options, self._signatures)
            for param, type_ in zip(body.params, types, strict=True):
                inner.assign(param, Facts(type_))
            inner.region(body)
            known[types] = [shapeless(output.type) for output in body.outputs]
        return list(known[types])


def _by_schema(op: Op) -> list[Type | None]:
    """A result has the type of an operand with the same type variable, whatever the attributes are."""
    schema = None if op.domain or op.regions else schema_of(op.op_type, op.version)
    types: list[Type | None] = []
    for index in range(len(op.results)):
        formal = schema.results.formal(index) if schema else None
        like = schema.sharing(formal.variable, op.operands) if schema and formal else []
        types.append(shapeless(like[0].type) if like else None)
    return types
