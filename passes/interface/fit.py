"""Whether an inferred op fits its operands and attributes.

Our inference checks only what it needs for the shape of a result. A loader also runs onnx's inference, and
kernels require still more.
"""

from __future__ import annotations

from collections.abc import Mapping

from ...ir.graph.op import Op, is_opaque
from ...ir.graph.schemas import choice_fault
from ...ir.ops.base.facts import ShapeError
from ...ir.ops.base.operator import operator_of


def fault_of(op: Op, failures: Mapping[Op, ShapeError], *, asks_onnx: bool) -> str | None:
    """Why an op cannot run, if that can be proved. Asking onnx takes several times as long as the rest."""
    if op in failures:
        return str(failures[op])
    if op.regions or is_opaque(op) or op.domain not in ("", "ai.onnx.ml"):
        return None
    if op.results and op.result.shape is not None and (fault := next(operator_of(op).faults(), None)):
        return fault
    if not asks_onnx:
        return None
    from ..infer.bridge import infer_types

    if infer_types(op) is None:
        shapes = ", ".join("?" if each.shape is None else str(list(each.shape)) for each in op.operands)
        return f"onnx rejects it with the attributes {op.attrs} and operands of the shapes {shapes}"
    return choice_fault(op)
