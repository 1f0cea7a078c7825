"""Computing an op in a wider type, where an opset or a runtime lacks its own."""

from __future__ import annotations

from ....ir.graph.attributes import REDUCTIONS
from ....ir.graph.op import Op
from ....ir.graph.schemas import schema_of
from ....ir.graph.value import Value
from ....ir.ops.base.construction import cast, rebuild
from ....ir.ops.base.positive import is_filled
from ....ir.ops.base.traits import Trait
from ....ir.ops.kinds import having
from ....ir.types.dtypes import INTEGER_RANGES, INTEGERS, DType
from ...rewrite.rewriter import Rewriter
from ..opset.gaps import data_position, has_kernel
from .rule import decomposes

# For a type, one that holds all its values.
_WIDER = {
    **dict.fromkeys((DType.BOOL, DType.INT8, DType.UINT8, DType.INT16, DType.UINT16), DType.INT32),
    **dict.fromkeys((DType.FLOAT16, DType.BFLOAT16), DType.FLOAT),
    DType.UINT32: DType.INT64,
}


def _takes(op: Op, dtype: DType, opset: int) -> bool:
    """Whether an opset allows the operator on data of this type, and onnxruntime has a kernel for that."""
    if (schema := schema_of(op.kind, opset)) is None:
        return False
    variable = schema.operands.formals[data_position(op.kind)].variable
    return schema.allows(variable, dtype) and has_kernel(op.kind, dtype, opset)


@decomposes(*having(Trait.WIDENS))
def in_wider_type(op: Op, build: Rewriter) -> Value | None:
    """f(x) -> Cast(f(Cast(x))) through a wider type, if the target opset or onnxruntime lacks f for x."""
    opset, position = build.options.target_opset or op.version, data_position(op.kind)
    narrow = op.operands[position].dtype
    if narrow not in _WIDER or len(op.results) != 1:
        return None
    wide = DType.FLOAT if op.kind == "MaxPool" else _WIDER[narrow]
    if _takes(op, narrow, opset) or not _takes(op, wide, opset):
        return None
    operands = [
        cast(build, x, wide) if k >= position and x.dtype == narrow else x for k, x in enumerate(op.operands)
    ]
    (y,) = rebuild(build, op, operands)
    # The maximum of no elements is the least number of its type.
    if narrow == DType.BOOL and op.kind in REDUCTIONS:
        return build.op("Greater", y, 0)
    if narrow in INTEGERS and op.kind in ("ReduceMax", "ReduceMin") and not is_filled(op.operands[0]):
        least, most = INTEGER_RANGES[narrow]
        y = build.op("Max", y, least) if op.kind == "ReduceMax" else build.op("Min", y, most)
    return cast(build, y, op.result.dtype)
