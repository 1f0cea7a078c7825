"""The valid ops for which onnxruntime's CPU provider has no kernel, by opset and element type.

The table is generated and committed, so that a run needs no onnxruntime. For each operator it lists the
opsets at which something changes, each with a bit for every type that has no kernel from then on.
"""

from __future__ import annotations

import functools
import itertools
import json
from pathlib import Path

from ....ir.errors import warn
from ....ir.graph.module import Module
from ....ir.graph.op import Op
from ....ir.types.dtypes import DType

OLDEST_IN_RUNTIME, NEWEST_IN_RUNTIME = 7, 28


@functools.cache
def _table() -> dict[str, list[list[int]]]:
    table: dict[str, list[list[int]]] = json.loads(Path(__file__).with_suffix(".json").read_bytes())
    return table


def data_position(op_type: str) -> int:
    """The operand whose type selects the kernel."""
    return 1 if op_type == "Where" else 0


def data_type(op: Op) -> DType:
    """An op without operands, or of an unknown type, is judged as one of float32."""
    return op.operand(data_position(op.op_type)).dtype or DType.FLOAT


def has_kernel(op_type: str, dtype: DType, opset: int) -> bool:
    """False only for a known gap. Whether the opset allows the type at all is a matter of the schema."""
    lacking = [types for since, types in _table().get(op_type, ()) if since <= opset]
    return not (lacking and lacking[-1] >> dtype & 1)


def runs_at(op: Op, opset: int) -> bool:
    return bool(op.domain) or has_kernel(op.op_type, data_type(op), opset)


def is_lost(op: Op, source: int, target: int) -> bool:
    return runs_at(op, source) and not runs_at(op, target)


def may_be_lost(op: Op, target: int) -> bool:
    """Whether the kernel of any type ends between the op's opset and a higher one."""
    changes = itertools.pairwise([[0, 0], *_table().get(op.op_type, ())])
    return any(op.version < since <= target and now & ~before for (_, before), (since, now) in changes)


def missing_kernel(op: Op, opset: int) -> str | None:
    """What onnxruntime lacks to run the op at this opset, if anything."""
    if runs_at(op, opset):
        return None
    dtype = data_type(op)
    what = op.op_type if dtype == DType.FLOAT else f"{op.op_type} on {dtype.numpy_name}"
    return f"onnxruntime has no kernel for {what} at opset {opset}"


def warn_of_missing_kernels(module: Module, source: int) -> None:
    """Name each operator that onnxruntime could run at the opset `source`, but not at a higher one."""
    target = module.opsets.get("", source)
    if target <= source:
        return
    if source <= NEWEST_IN_RUNTIME < target:
        warn(
            f"onnxruntime cannot load a model of opset {target}; choose a target opset of at most "
            f"{NEWEST_IN_RUNTIME} to run it there"
        )
    lost = [op for op in module.walk() if not module.callee(op) and is_lost(op, source, target)]
    for fault, op in {missing_kernel(op, target): op for op in lost}.items():
        newest = max(opset for opset in range(source, target) if runs_at(op, opset))
        warn(f"{fault}, so it cannot load the result; choose the target opset {newest} to run it there")
