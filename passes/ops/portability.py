"""Valid ONNX that a widely used runtime refuses or computes wrongly. A default run does not introduce it.

tests/consumers runs each form in the runtime that is named here.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...ir.core import ABSENT, Op
from ...ir.dtypes import INTEGERS, DType
from ...ir.schemas import first_opset
from ..rule import Rule, off_by_default

# OpenCV, tract, MNN and OpenVINO all have the operators up to this opset that a rule may introduce.
COMMON_OPSET = 20


class Form(NamedTuple):
    """A way to use an operator, and what goes wrong with it."""

    fault: str
    matches: Callable[[Op], object] = lambda op: True


def _is_bias_after_activation(op: Op) -> bool:
    """MNN moves it into the bias of a convolution that it has already fused with the activation."""
    activated = any(operand.made_by("Relu", "Clip") and (operand.rank or 0) > 2 for operand in op.operands)
    constants = (operand.tensor for operand in op.operands if operand.tensor is not None)
    return activated and any(1 < tensor.size == max(tensor.shape) != tensor.shape[-1] for tensor in constants)


FORMS = {
    "Add": Form("MNN computes a bias by channel after Relu or Clip wrongly", _is_bias_after_activation),
    "AveragePool": Form(
        "OpenCV and MNN compute an AveragePool that counts its padding wrongly",
        lambda op: op.attr("count_include_pad") and any(op.attr("pads", ())),
    ),
    "GRU": Form("OpenCV refuses a GRU without an initial state", lambda op: op.operand(5) is ABSENT),
    "Gemm": Form("MNN computes a Gemm with transA wrongly", lambda op: op.attr("transA")),
    "LpNormalization": Form("OpenCV refuses LpNormalization"),
    "LpPool": Form("OpenCV, tract and MNN refuse a padded LpPool", lambda op: any(op.attr("pads", ()))),
    **dict.fromkeys(("ReduceL1", "ReduceL2"), Form("MNN cannot run a division by ReduceL1 or ReduceL2")),
}


def introduces(kind: str, *, always: bool = False) -> Callable[[Rule], Rule]:
    """Mark a rule that may build one of the `FORMS`, or an operator newer than `COMMON_OPSET`."""
    lacking = f"some runtimes lack {kind}, so it needs a target opset or an operator as new in the source"
    return off_by_default(FORMS[kind].fault if kind in FORMS else lacking, partly=not always)


def fault_of(op: Op) -> str | None:
    form = FORMS.get(op.kind)
    return form.fault if form is not None and form.matches(op) else None


def age(op: Op) -> int:
    """The opset that introduced a standard operator, and 0 for any other."""
    return 0 if op.domain else first_opset(op.kind) or 0


def is_narrow(dtype: DType) -> bool:
    """Runtimes have far fewer kernels for these types than the schemas allow."""
    return 0 < dtype.bits < 16 and dtype != DType.BOOL


def is_exotic(dtype: DType) -> bool:
    """For these narrow types, even the ops that only move elements are often missing."""
    return is_narrow(dtype) and dtype not in INTEGERS
