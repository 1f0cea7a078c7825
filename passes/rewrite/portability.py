"""Valid ONNX that a widely used runtime refuses or computes wrongly. A default run does not introduce it.

tests/consumers runs each form in the runtime that is named here.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from ...ir.graph.op import Op
from ...ir.graph.schemas import first_opset
from ...ir.graph.value import ABSENT
from ...ir.ops.matmul import Gemm
from ...ir.ops.pad import Pad
from ...ir.ops.pool import Pool
from ...ir.ops.resize import Resize
from ...ir.types.dtypes import INTEGERS, DType
from ..rule import Rule, off_by_default

# OpenCV, tract, MNN and OpenVINO all have the operators up to this opset that a rule may introduce.
COMMON_OPSET = 20


class Form(NamedTuple):
    """A way to use an operator, and what goes wrong with it."""

    kind: str
    fault: str
    matches: Callable[[Op], object] = lambda op: True


def _is_bias_after_activation(op: Op) -> bool:
    """MNN moves it into the bias of a convolution that it has already fused with the activation."""
    activated = any(operand.made_by("Relu", "Clip") and (operand.rank or 0) > 2 for operand in op.operands)
    constants = (operand.tensor for operand in op.operands if operand.tensor is not None)
    return activated and any(1 < tensor.size == max(tensor.shape) != tensor.shape[-1] for tensor in constants)


def _has_broadcast_addend(op: Op) -> bool:
    addend = op.operand(2)
    return addend is not ABSENT and addend.tensor is None and addend.shape != op.result.shape


def _pads_leading_axes(op: Op) -> bool:
    pad = Pad(op)
    return pad.mode != "constant" and any(width != (0, 0) for width in (pad.widths or ())[:2])


def _scales_leading_axes(op: Op) -> bool:
    resize = Resize(op)
    return resize.sizes_operand is ABSENT and any(axis < 2 for axis in resize.resampled_axes or ())


_NORM = "MNN cannot run a division by ReduceL1 or ReduceL2"
# Keyed by the name that rules use for each form.
FORMS = {
    "bias after activation": Form(
        "Add", "MNN miscomputes a per-channel bias after Relu or Clip", _is_bias_after_activation
    ),
    "padded AveragePool": Form(
        "AveragePool",
        "OpenCV and MNN miscompute an AveragePool that counts its padding",
        lambda op: Pool(op).counts_padding and any(Pool(op).window.pads),
    ),
    "padded LpPool": Form(
        "LpPool", "OpenCV, tract and MNN refuse a padded LpPool", lambda op: any(Pool(op).window.pads)
    ),
    "integer Clip": Form(
        "Clip", "OpenCV miscomputes a Clip of integers", lambda op: op.result.dtype in INTEGERS
    ),
    "stateless GRU": Form(
        "GRU", "OpenCV refuses a GRU without an initial state", lambda op: op.operand(5) is ABSENT
    ),
    "transA": Form("Gemm", "MNN miscomputes a Gemm with transA", lambda op: Gemm(op).transposes_x),
    "broadcast addend": Form(
        "Gemm", "OpenCV miscomputes a Gemm that broadcasts a non-constant addend", _has_broadcast_addend
    ),
    "mirrored channels": Form(
        "Pad", "OpenCV refuses a reflect or edge Pad of the first two axes", _pads_leading_axes
    ),
    "scaled channels": Form(
        "Resize", "OpenCV miscomputes a Resize that scales the first two axes", _scales_leading_axes
    ),
    "Mish": Form("Mish", "MNN refuses Mish"),
    "LpNormalization": Form("LpNormalization", "OpenCV refuses LpNormalization"),
    "ReduceL1": Form("ReduceL1", _NORM),
    "ReduceL2": Form("ReduceL2", _NORM),
}
FORM_KINDS = frozenset(form.kind for form in FORMS.values())
_BY_KIND = {kind: [form for form in FORMS.values() if form.kind == kind] for kind in FORM_KINDS}


def introduces(name: str, *, always: bool = False) -> Callable[[Rule], Rule]:
    """Mark a rule that may build one of the `FORMS`, or an operator that is newer than `COMMON_OPSET`."""
    lacking = (
        f"some runtimes lack {name}, so it is introduced only if a target opset is given or the source "
        "already uses an operator that is as new"
    )
    return off_by_default(FORMS[name].fault if name in FORMS else lacking, partly=not always)


def faults_of(ops: Iterable[Op]) -> list[str]:
    return [
        form.fault for op in ops if op.kind in FORM_KINDS for form in _BY_KIND[op.kind] if form.matches(op)
    ]


def age(op: Op) -> int:
    """The opset that introduced a standard operator, and 0 for any other."""
    return 0 if op.domain else first_opset(op.kind) or 0


def is_narrow(dtype: DType) -> bool:
    """Runtimes have far fewer kernels for these types than the schemas allow."""
    return 0 < dtype.bits < 16 and dtype != DType.BOOL


def is_exotic(dtype: DType) -> bool:
    """For these narrow types, even the ops that only move elements are often missing."""
    return is_narrow(dtype) and dtype not in INTEGERS
