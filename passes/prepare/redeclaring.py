"""Bringing the declared types up to date after a user's edits."""

from __future__ import annotations

from ...ir.clone import Cloner
from ...ir.core import ABSENT, Op, Port, Region, Value, set_declared, store
from ...ir.dims import Dim, symbols
from ...ir.module import Module
from ...ir.op import is_opaque
from ...ir.tracking import Doubt, Edits, outdate_results
from ...ir.types import Declaration, TensorType, Type, rank_only, retyped
from ...ir.verifier import verify
from ..inference.engine import Inference
from ..inference.facts import unknowns
from ..ops.control import Iteration
from ..options import Options

# The limit on ops inferred for one call. Nested calls that double at each level can expand to far more.
_MAX_OPS_IN_CALL = 20_000


def redeclare(module: Module) -> None:
    """Verify an edited module, infer it anew, and correct the declarations that the edits outdated."""
    if all(root.edits is None for root in module.roots):
        return
    verify(module)
    _outdate_calls(module)
    for root in module.roots:
        if (edits := root.edits) is not None and edits.are_pending:
            _infer(module, root, edits)
            sizes = {dim for param in root.params for dim in param.shape or ()}
            for region in root.regions():
                _correct(region, edits, sizes)
            edits.values.clear()
            edits.outputs.clear()
            edits.element_types.clear()
            edits.left.clear()


def _outdate_calls(module: Module) -> None:
    """An edit that reaches the outputs of a function reaches the results of its calls."""
    doubts: dict[Region, Doubt] = {}
    for root in [*(function.body for function in module.call_order()), module.graph]:
        if doubts:
            for op in root.walk():
                if (callee := module.callee(op)) is not None and callee.body in doubts:
                    outdate_results(op, doubts[callee.body])
        outputs = root.edits.outputs if root.edits else {}
        if reached := [doubt for (region, _), doubt in outputs.items() if region is root]:
            doubts[root] = max(reached)


def _types_of_call(module: Module, call: Op, room: int) -> tuple[list[Type | None], int]:
    """Infer a copy of the callee for the call's operands. `room` counts down the ops that are left."""
    function, scratch = module.callee(call), Region()
    assert function is not None
    arguments = {
        param: ABSENT if given is ABSENT else Value(None, given.type, tensor=given.tensor, home=scratch)
        for param, given in ((param, call.operand(at)) for at, param in enumerate(function.body.params))
    }
    cloner = Cloner(arguments, "", function.defaults | call.attributes)
    outputs = cloner.body(function.body, scratch.terminator)
    inference, room = Inference(module, scratch, Options()), room - len(cloner.values)
    for op in scratch.ops:
        if module.callee(op) is not None and room > 0:
            types, room = _types_of_call(module, op, room)
            for result, type_ in zip(op.results, types, strict=False):
                store(result, "type", type_)
        else:
            inference.infer(op)
    scratch.discard()
    return [output.type for output in outputs], room


def _declare_calls(module: Module, edits: Edits, inference: Inference) -> None:
    """Inference learns a call's result types only from declarations, so doubtful ones are recomputed."""
    for op in module.graph.walk():
        if module.callee(op) is None:
            if not op.regions:
                inference.infer(op)
        elif any(edits.values.get(result) for result in op.results):
            types, _ = _types_of_call(module, op, _MAX_OPS_IN_CALL)
            for result, type_ in zip(op.results, types, strict=False):
                if type_ is not None and edits.values.get(result):
                    store(result, "type", type_)
                    set_declared(result, type_)


def _infer(module: Module, root: Region, edits: Edits) -> None:
    """A stale declaration must not make inference distrust those of vendor ops, so it is put aside."""
    aside = {}
    for value, doubt in edits.values.items():
        if doubt and (op := value.producer) and not op.domain and not is_opaque(op):
            aside[value], value.declared = (value.declared, value.type), None
            store(value, "type", None)
    inference = Inference(module, root, Options())
    inference.run(forget_constants=True)
    if module.functions and root is module.graph:
        _declare_calls(module, edits, inference)
        Inference(module, root, Options()).run(forget_constants=True)
    for value, (declared, type_) in aside.items():
        value.declared = declared
        if value.type is None:
            store(value, "type", type_)


def _correct(region: Region, edits: Edits, sizes: set[Dim]) -> None:
    for value in region.values():
        if value.declared is not None and (doubt := edits.values.get(value)):
            value.declared = _current(value.declared, value.type, doubt, sizes)
    if region.value_info is not None:
        listed = {value for value, _ in region.value_info} | set(region.outputs)
        region.value_info = [
            (value, value.declared or said)
            if isinstance(value, Value) and value in edits.values
            else (value, said)
            for value, said in region.value_info
        ]
        # No runtime can work out the type that an op of an unknown domain gives.
        results = [result for op in region.ops if op.domain for result in op.results if result not in listed]
        region.value_info += [
            (each, each.declared) for each in results if each.declared and each.declared.type
        ]
    for index, (port, value) in enumerate(zip(region.ports, region.outputs, strict=True)):
        stack = _stack_type(value) if (region, value) in edits.outputs else None
        if port.declared is not None and (doubt := edits.outputs.get((region, value))):
            region.ports[index] = Port(port.name, _current(port.declared, stack or value.type, doubt, sizes))
        elif stack is not None:
            region.ports[index] = Port(port.name, Declaration(stack))


def _stack_type(value: Value) -> Type | None:
    """Inference leaves the rank open if a Loop may make no trip, but onnx requires it of an output."""
    op = value.producer
    loop = Iteration.of(op) if op is not None and op.kind == "Loop" and value.shape is None else None
    if loop is None:
        return None
    for result, row, _ in loop.stacked:
        if result is value and row.shape is not None:
            return TensorType(row.dtype, unknowns(len(row.shape) + 1))
    return None


def _current(declared: Declaration, inferred: Type | None, doubt: Doubt, sizes: set[Dim]) -> Declaration:
    """The declaration without the parts that inference does not confirm.

    `sizes` are the inputs' dimensions.
    """
    said = declared.type
    if not isinstance(said, TensorType) or not isinstance(inferred, TensorType):
        type_ = inferred or said
    elif inferred.shape is None:
        left = said if doubt < Doubt.TYPE else rank_only(said)
        assert isinstance(left, TensorType)
        type_ = TensorType(inferred.dtype or said.dtype, left.shape)
    elif said.shape is None or len(said.shape) != len(inferred.shape):
        type_ = TensorType(inferred.dtype or said.dtype, inferred.shape)
    else:
        pairs = zip(said.shape, inferred.shape, strict=True)
        shape = tuple(old if _stays(old, new, doubt, sizes) else new for old, new in pairs)
        type_ = TensorType(inferred.dtype or said.dtype, shape)
    return declared if type_ == said else retyped(declared, type_)


def _stays(said: Dim, inferred: Dim, doubt: Doubt, sizes: set[Dim]) -> bool:
    """A dimension name that no input has is only a label, and claims nothing."""
    if isinstance(said, int) or said in sizes:
        return False
    return doubt < Doubt.TYPE or not all(symbol.name for symbol in symbols(inferred))
