"""The last resort: the function by which ONNX defines an operator."""

from __future__ import annotations

import itertools

from ....ir.graph.builder import Builder
from ....ir.graph.copier import Cloner
from ....ir.graph.module import Module
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value, store
from ....ir.ops.base.construction import narrowed
from ....ir.ops.base.operator import operator_of
from ....ir.ops.base.refusal import require
from ...rewrite.rewriter import Rewriter
from .rule import decomposes


@decomposes()
def function_body(op: Op, build: Rewriter) -> list[Value] | None:
    """Replaces an operator that ONNX defines as a function with the body of that function."""
    if op.domain:
        return None
    from ...infer.bridge import NEEDS_NEWER_ONNX, defining_function, has_outdated_body
    from ..opset.higher import raise_opset

    require(not has_outdated_body(op), f"only a function of onnx could replace it, and {NEEDS_NEWER_ONNX}")
    operands = operator_of(op).specified_operands(build)
    types = [new.type or old.type for new, old in zip(operands, op.operands, strict=True)]
    if (function := defining_function(op, types)) is None:
        return None
    # The body may be written for an earlier opset, so it is converted in a module of its own.
    scratch = Module.empty(opset=function.opsets[""])
    inputs = {x: Builder(scratch).input(f"x{k}", x.type) for k, x in enumerate(operands) if x is not ABSENT}
    given = itertools.chain(operands, itertools.repeat(ABSENT))
    arguments = {param: inputs.get(x, ABSENT) for param, x in zip(function.body.params, given, strict=False)}
    cloner = Cloner(arguments, "", function.defaults | op.attributes)
    outputs = cloner.body(function.body, scratch.graph.terminator)
    require(len(outputs) >= len(op.results), "its function lacks one of its results")
    for output in outputs[: len(op.results)]:
        Builder(scratch).output(output)
    has_scan = any(inner.kind == "Scan" for inner in scratch.walk())
    require(not has_scan or None not in (x.rank for x in inputs), "onnxruntime needs the ranks for a Scan")
    raise_opset(scratch, op.version)

    before, prefix = op.prev, f"{op.name or op.result.name or op.op_type}/"[-64:]
    cloner = Cloner({inner: outer for outer, inner in inputs.items()}, prefix)
    results = cloner.body(scratch.graph, op)
    while (before := before.next) is not op:
        build.adopt(before)
    for result in results:
        if result.producer in build.change.created:
            store(result, "name", None)  # it takes the name that users know
    if operands and operands[0].dtype != op.operands[0].dtype:
        return [narrowed(build, new, old) for new, old in zip(results, op.results, strict=True)]
    return results
