"""Lowering a module's standard opset, once each of its ops can be written there."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ....ir.errors import OptionError
from ....ir.graph.module import Function, Module, highest_opset, ir_version_for, opsets_of
from ....ir.graph.op import NEWEST_OPSET, Op
from ....ir.graph.value import ABSENT, store
from ....ir.ops.base.history import IDENTITY_SINCE
from ....ir.ops.base.refusal import Refusal
from ....ir.tensors.tensor import SparseTensor
from ....ir.types.dtypes import DType
from ....ir.types.value_types import OptionalType
from .earlier import written_at
from .higher import LOWEST_OPSET, require_no_training_info

# The IR version that came with each element type and those numbered after it, and with each ai.onnx.ml opset.
_IR_OF_TYPES = {
    DType.FLOAT8E4M3FN: 9,
    DType.UINT4: 10,
    DType.FLOAT4E2M1: 11,
    DType.FLOAT8E8M0: 12,
    DType.UINT2: 13,
    DType.FLOAT6E2M3: 14,
}
_IR_OF_ML = {3: 8, 4: 9, 5: 10}


def check_target(module: Module, current: int, target: int) -> None:
    if current > NEWEST_OPSET:
        raise OptionError(f"the operators of opset {current} are not known; keep the model's opset")
    if target < LOWEST_OPSET:
        raise OptionError(
            f"cannot convert from opset {current} to {target}; choose {min(current, LOWEST_OPSET)} or later"
        )
    require_no_training_info(module)


def lack(module: Module, target: int, op: Op) -> str | None:
    """Why the opset `target` cannot hold an op."""
    if not _is_due(module, op, target):
        return None
    try:
        written_at(op, target)
    except Refusal as failure:
        return str(failure)
    return None


def _is_due(module: Module, op: Op, target: int) -> bool:
    return not op.domain and op.version > target and not module.callee(op)


def lower_opset(module: Module, target: int) -> None:
    """Convert every op, in regions and functions too, and set the IR version to match."""
    _check_outputs(module, target)
    for form in [written_at(op, target) for op in module.walk() if _is_due(module, op, target)]:
        op, old = form.op, form.op.operands
        assert op.region is not None
        for operand in form.operands:
            if operand is not ABSENT and operand.region is None and operand.tensor is not None:
                op.region.add_initializer(operand, operand.tensor)
        store(op, "op_type", form.op_type)
        op.raw_set_operands(form.operands)
        op.raw_set_results(form.results)
        op.attributes = form.attributes
        store(op, "version", target)
        for value in old:
            if value.is_constant and value.home is not None and not value.uses and not value.kept:
                del value.home.initializers[value]
    for root in module.roots:
        dict.__setitem__(opsets_of(root), "", target)  # the ops are converted above
    module.ir_version = min(module.ir_version, max(version for version, _ in _ir_versions_needed(module)))


def lower_ir_version(module: Module, wanted: int) -> None:
    needed, cause = max(_ir_versions_needed(module))
    if wanted < min(needed, module.ir_version):
        raise OptionError(f"IR version {wanted} cannot express {cause}; choose {needed} or later")
    module.ir_version = min(module.ir_version, wanted)


def _check_outputs(module: Module, target: int) -> None:
    """An output that no op of its region makes is written as an Identity, which once took only tensors."""
    for region in module.regions():
        for value, count in Counter(region.outputs).items():
            is_copied = count > 1 or value.producer is None or value.region is not region
            if is_copied and target < IDENTITY_SINCE.get(type(value.type), 0):
                raise OptionError(
                    f"opset {target} has no Identity to return {value.label}, which is not a "
                    f"tensor; choose a target opset of {IDENTITY_SINCE[type(value.type)]} or later"
                )


def _ir_versions_needed(module: Module) -> Iterator[tuple[int, str]]:
    """Each version with the feature that came with it."""
    opset, ml_opset = highest_opset(module), module.opsets.get("ai.onnx.ml", 0)
    yield ir_version_for(opset), f"opset {opset}, which --target-opset can lower"
    if module.pinned:
        yield module.ir_version, "the model's annotations"
    values = [value for region in module.regions() for value in region.values()]
    newest = max((value.dtype for value in values), default=DType.UNDEFINED)
    if any(isinstance(value.type, OptionalType) for value in values):
        yield 8, "an optional value"
    stored = (data for region in module.regions() for data in region.initializers.values())
    if any(isinstance(data, SparseTensor) for data in stored):
        yield 6, "a sparse tensor"
    yield from ((ir, f"the type {newest.short}") for dtype, ir in _IR_OF_TYPES.items() if dtype <= newest)
    yield from ((ir, f"ai.onnx.ml {ml_opset}") for since, ir in _IR_OF_ML.items() if since <= ml_opset)
    yield from ((_ir_version_of(each), f"the function {each.name}") for each in module.functions.values())


def _ir_version_of(function: Function) -> int:
    if function.overload:
        return 10
    return 9 if function.defaults else 8
