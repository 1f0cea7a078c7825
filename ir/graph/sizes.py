"""The operands whose contents set the shape of a result, and the constants that they come from."""

from __future__ import annotations

from ..tensors.tensor import Tensor
from ..types.dtypes import DType
from .attributes import REDUCTIONS
from .module import Module, calls_among
from .op import Op
from .value import ABSENT, Value, stored_data

_POSITIONS = {
    **dict.fromkeys("BlackmanWindow ConstantOfShape HammingWindow HannWindow".split(), (0,)),
    **dict.fromkeys("AffineGrid CenterCropPad Expand OneHot Reshape Split SplitToSequence".split(), (1,)),
    **dict.fromkeys([*REDUCTIONS, "Squeeze", "Tile", "TopK", "Unpack", "Unsqueeze", "Upsample"], (1,)),
    "Col2Im": (1, 2),
    "DFT": (1, 2),
    "MelWeightMatrix": (0, 1),
    "Pad": (1, 3),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
}
# Before this opset, onnx's inference also reads the indices of a OneHot, to reject negative ones.
_NEGATIVE_INDICES_SINCE = 11


def sizing_operands(op: Op) -> list[Value]:
    """The operands whose contents shape inference reads."""
    positions = () if op.domain else _POSITIONS.get(op.op_type, ())
    if positions and op.op_type == "OneHot" and op.version < _NEGATIVE_INDICES_SINCE:
        positions = (0, *positions)
    return [op.operand(position) for position in positions if op.operand(position) is not ABSENT]


def sizing_tensors(module: Module) -> set[Tensor]:
    """The constants whose contents shape inference may read while a runtime loads the model.

    A runtime infers again after it has inlined calls and removed ops that do nothing, so this includes the
    integers that a sizing operand is computed from.
    """
    ops = module.walk()
    operands = {operand for op in ops for operand in sizing_operands(op)}
    arguments: dict[Value, list[Value]] = {}
    for function, calls in calls_among(ops, module).items():
        for position, param in enumerate(function.body.params):
            arguments[param] = [call.operand(position) for call in calls]
    tensors, pending = set[Tensor](), list(operands)
    seen: set[Value | Op] = set()
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        data = _data(value)
        if isinstance(data, Tensor) and (value in operands or data.dtype in (DType.INT32, DType.INT64)):
            tensors.add(data)
        pending += arguments.get(value, ())
        op = value.producer
        if op is not None and op not in seen and op.kind not in ("Shape", "Size"):
            seen.add(op)
            callee = module.callee(op)
            pending += op.operands if callee is None else callee.body.outputs
    return tensors


def _data(value: Value) -> object:
    """What the file stores for an initializer or the result of a Constant."""
    if value.producer is not None:
        return value.producer.attr("value") if value.producer.op_type == "Constant" else None
    return stored_data(value)
