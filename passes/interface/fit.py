"""Whether an inferred op fits its operands and attributes.

Our inference checks only what it needs for the shape of a result. A loader also runs onnx's inference, and
kernels require still more.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

from ...ir.dims.expressions import differ
from ...ir.graph.op import Op, is_opaque
from ...ir.graph.schemas import choice_fault
from ...ir.ops.base.facts import ShapeError
from ...ir.ops.base.operator import OPERATORS, operator_of
from ...ir.types.value_types import Shape

# The positions of the operands that have one element for each channel of the result.
_PER_CHANNEL = {"Conv": (2,), "ConvTranspose": (2,), "InstanceNormalization": (1, 2), "QLinearConv": (8,)}
# The positions of the operands that are broadcast to the result.
_BROADCAST = {"Gemm": (2,), "LayerNormalization": (1, 2), "PRelu": (1,), "RMSNormalization": (1,)}
_BROADCASTS_SINCE = 7


def fault_of(op: Op, failures: Mapping[Op, ShapeError], *, asks_onnx: bool) -> str | None:
    """Why an op cannot run, if that can be proved. Asking onnx takes several times as long as the rest."""
    if op in failures:
        return str(failures[op])
    if op.regions or is_opaque(op) or op.domain not in ("", "ai.onnx.ml"):
        return None
    if op.results and (shape := op.result.shape) is not None:
        old = itertools.chain(_operand_faults(op, shape), _attribute_faults(op, shape))  # TRANSITION
        for fault in operator_of(op).faults() if op.kind in OPERATORS else old:
            return fault
    if not asks_onnx:
        return None
    from ..infer.bridge import infer_types

    if infer_types(op) is None:
        shapes = ", ".join("?" if each.shape is None else str(list(each.shape)) for each in op.operands)
        return f"onnx rejects it with the attributes {op.attrs} and operands of the shapes {shapes}"
    return choice_fault(op)


def _operand_faults(op: Op, shape: Shape) -> Iterator[str]:
    for position in _PER_CHANNEL.get(op.kind, ()):
        operand = op.operand(position)
        if operand.shape is not None and _differs(operand.shape, shape[1:2]):
            yield f"{operand.label} has the shape {list(operand.shape)} and needs {list(shape[1:2])}"
    for position in _BROADCAST.get(op.kind, ()) if op.version >= _BROADCASTS_SINCE else ():
        operand = op.operand(position)
        if operand.shape is not None and not _may_broadcast(operand.shape, shape):
            yield f"{operand.label} has the shape {list(operand.shape)}, which does not fit {list(shape)}"
    if op.kind in ("QuantizeLinear", "DequantizeLinear") and not op.attr("block_size"):
        scale, axis = op.operand(1).shape, op.attr("axis", 1)
        if scale and differ(scale[0], 1) and (not _has_axis(shape, axis) or _differs(scale, (shape[axis],))):
            yield f"scales of the shape {list(scale)} do not fit axis {axis} of {list(shape)}"


def _attribute_faults(op: Op, shape: Shape) -> Iterator[str]:
    if op.kind in ("Conv", "ConvTranspose") and (weights := op.operand(1).shape):
        kernel, group = op.attr("kernel_shape", weights[2:]), op.attr("group", 1)
        if _differs(kernel, weights[2:]):
            yield f"kernel_shape {list(kernel)} does not fit weights of the shape {list(weights)}"
        if group < 1 or (isinstance(weights[0], int) and weights[0] % group):
            yield f"weights of the shape {list(weights)} cannot form {group} groups"
    if op.kind in ("CumSum", "LpNormalization"):
        axes = op.operand(1).elements() if op.kind == "CumSum" else op.ints("axis")
        for axis in axes or ():
            if isinstance(axis, int) and not _has_axis(shape, axis):
                yield f"axis {axis} is out of range for rank {len(shape)}"


def _has_axis(shape: Shape, axis: int) -> bool:
    return -len(shape) <= axis < len(shape)


def _differs(a: Shape, b: Shape) -> bool:
    return len(a) != len(b) or any(map(differ, a, b))


def _may_broadcast(a: Shape, b: Shape) -> bool:
    pairs = zip(reversed(a), reversed(b), strict=False)
    return not any(differ(left, right) and differ(left, 1) and differ(right, 1) for left, right in pairs)
