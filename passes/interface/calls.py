"""Inference that looks into local functions, for the steps that run before any call is inlined."""

from __future__ import annotations

from ...ir.graph.copier import Cloner
from ...ir.graph.module import Function, calls_among
from ...ir.graph.op import Op
from ...ir.graph.region import Region
from ...ir.graph.value import ABSENT, Value
from ...ir.ops.base.facts import Facts, Inferred, ShapeError
from ..infer.engine import Inference
from .fit import fault_of

# The limit on ops inferred for one call. Nested calls that double at each level can expand to far more.
_MAX_OPS_IN_CALL = 20_000


class CallInference(Inference):
    """Infers a copy of the callee for each call. Its `failures` include calls and malformed ops."""

    _depth = _room = 0

    def run_with_bodies(self) -> None:
        """Infer the main graph, and each function from the facts on which all its calls agree."""
        module = self._module
        self.run(forget_constants=True)
        calls = calls_among(module.walk() if module.functions else [], module)
        for function in reversed(module.call_order()):
            self._forget = True
            for position, param in enumerate(function.body.params):
                given = {
                    (v.type, v.elements())
                    for call in calls.get(function, ())
                    for v in [call.operand(position)]
                }
                self.assign(param, Facts(*given.pop()) if len(given) == 1 else Facts(None))
            self.region(function.body)

    def _call(self, op: Op) -> Inferred:
        if self._depth == 0:
            self._room = _MAX_OPS_IN_CALL
        if (function := self._module.callee(op)) is not None and self._room > 0:
            return self._through(op, function)
        return super()._call(op)

    def _set_aside(self, malformed: Op) -> None:
        super()._set_aside(malformed)
        self.failures[malformed] = ShapeError("its attributes do not fit its operands")

    def _through(self, call: Op, function: Function) -> Inferred:
        scratch = Region()
        arguments = {
            param: _stand_in(call.operand(position), scratch)
            for position, param in enumerate(function.body.params)
        }
        cloner = Cloner(arguments, "", function.defaults | call.attributes)
        outputs = cloner.body(function.body, scratch.terminator)
        self._room -= len(cloner.values)
        outer, self.failures = self.failures, {}
        self._depth += 1
        self.region(scratch)
        self._depth -= 1
        inner, self.failures = self.failures, outer
        outer.pop(call, None)
        edited = {} if function.body.edits is None else function.body.edits.ops
        for op, copy in zip(function.body.ops, scratch.ops, strict=True):
            if fault := fault_of(copy, inner, asks_onnx=op in edited):
                outer.setdefault(call, ShapeError(f"in its function, {op.label} fails: {fault}"))
        scratch.raw_erase()
        return [Facts(output.type, output.elements()) for output in outputs]


def _stand_in(operand: Value, home: Region) -> Value:
    if operand is ABSENT:
        return operand
    return Value(None, operand.type, tensor=operand.tensor, contents=operand.contents, home=home)
