"""Bringing the declared types up to date after a user's edits."""

from __future__ import annotations

from ...ir.dims.expressions import Dim, symbols
from ...ir.graph.control import Iteration
from ...ir.graph.doubts import Doubt, Edits, outdate_results
from ...ir.graph.module import Module
from ...ir.graph.op import Op, is_standard
from ...ir.graph.region import Port, Region, input_dims
from ...ir.graph.value import Value, set_declared, store
from ...ir.graph.verifier import verify
from ...ir.ops.base.facts import ShapeError, unknowns
from ...ir.types.value_types import Declaration, TensorType, Type, rank_only, retyped
from ..options import Options
from .calls import CallInference
from .mistakes import affected, check_edits, reconsider


def redeclare(module: Module) -> None:
    """Verify an edited module, infer it anew, and correct the declarations that the edits outdated."""
    if all(root.edits is None for root in module.roots):
        return
    verify(module)
    _outdate_calls(module)
    for root in module.roots:
        if (edits := root.edits) is None:
            continue
        if edits.values or edits.outputs:
            check_edits(module, root, edits, _infer(module, root, edits))
            _declare_calls(module, edits)
            sizes = input_dims(root)
            for region in root.regions():
                _correct(region, edits, sizes)
        elif edits.built:
            _check_copy(module, root)
        edits.settle()


def _check_copy(module: Module, root: Region) -> None:
    """Check new ops where no declaration is in doubt, so that the types stay as the user gave them."""
    copy = module.copy()
    twin = copy.roots[module.roots.index(root)]
    assert twin.edits is not None
    check_edits(copy, twin, twin.edits, _infer(copy, twin, twin.edits))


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


def _infer(module: Module, root: Region, edits: Edits) -> dict[Op, ShapeError]:
    """Returns the ops that cannot run.

    A stale declaration must not make inference distrust those of vendor ops, so it is put aside.
    """
    reconsider(module, affected(root, edits))
    aside = {}
    for value, doubt in edits.values.items():
        if doubt and (op := value.producer) and is_standard(op):
            aside[value], value.declared = (value.declared, value.type), None
            store(value, "type", None)
    inference = CallInference(module, root, Options())
    inference.run(forget_constants=True)
    for value, (declared, type_) in aside.items():
        value.declared = declared
        if value.type is None:
            store(value, "type", type_)
    return inference.failures


def _declare_calls(module: Module, edits: Edits) -> None:
    """The passes learn a call's result types only from declarations."""
    for value, doubt in edits.values.items():
        if doubt and value.type is not None and value.producer and module.callee(value.producer):
            set_declared(value, value.type)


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
            (result, result.declared) for result in results if result.declared and result.declared.type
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
