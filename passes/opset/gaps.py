"""The operators that onnxruntime can run at some opsets and not at later ones.

This is a table so that the warning needs no onnxruntime. A test compares it with the installed one.
"""

from __future__ import annotations

import logging
from collections.abc import Container
from typing import NamedTuple

from ...ir.dtypes import DType
from ...ir.module import Module

_log = logging.getLogger("onnxlathe")

NEWEST_IN_RUNTIME = 28


class Gap(NamedTuple):
    """The opsets at which the CPU provider `runs` an op whose first operand has one of `dtypes`, or any."""

    runs: Container[int]
    dtypes: tuple[DType, ...] = ()


# Without a kernel for a type, an op runs only at the opsets for which ONNX gives it a function body.
GAPS = {
    **dict.fromkeys(
        """Bernoulli GlobalLpPool MaxRoiPool Multinomial RandomNormal RandomNormalLike RandomUniform
        RandomUniformLike RoiAlign""".split(),
        Gap(range(22)),
    ),
    **dict.fromkeys(
        "DequantizeLinear OptionalGetElement OptionalHasElement QuantizeLinear".split(), Gap(range(28))
    ),
    **dict.fromkeys(
        "Elu HardSigmoid HardSwish Mish Selu Softplus Softsign ThresholdedRelu".split(),
        Gap((18,), (DType.DOUBLE,)),
    ),
    "LeakyRelu": Gap((16, 17, 18), (DType.DOUBLE,)),
    "MeanVarianceNormalization": Gap(set(range(11, NEWEST_IN_RUNTIME + 1)) - {13, 18}, (DType.FLOAT16,)),
    "PRelu": Gap((16, 17, 18), (DType.DOUBLE, DType.INT32, DType.INT64, DType.UINT32)),
    "ReduceLogSumExp": Gap((18, 28), (DType.BFLOAT16, DType.UINT32, DType.UINT64)),
    "Relu": Gap((18,), (DType.INT64,)),
    "Swish": Gap(range(25)),
}


def is_lost(op_type: str, dtype: DType | None, source: int, target: int) -> bool:
    gap = GAPS.get(op_type)
    if gap is None or (gap.dtypes and dtype not in gap.dtypes):
        return False
    return source in gap.runs and target not in gap.runs


def warn_of_missing_kernels(module: Module, source: int) -> None:
    """Name each operator that onnxruntime could run at the opset `source`, but not at the module's."""
    target = module.opsets.get("", source)
    if source <= NEWEST_IN_RUNTIME < target:
        _log.warning(
            "onnxruntime cannot load a model of opset %d; choose a target opset of at most %d to "
            "run it there",
            target,
            NEWEST_IN_RUNTIME,
        )
    lost = {}
    for op in module.walk():
        dtype = op.operands[0].dtype if op.operands else None
        if not op.domain and not module.callee(op) and is_lost(op.op_type, dtype, source, target):
            gap = GAPS[op.op_type]
            lost[f"{op.op_type} on {dtype.numpy_name}" if dtype and gap.dtypes else op.op_type] = gap
    step = 1 if source > target else -1
    for what, gap in lost.items():
        _log.warning(
            "onnxruntime has no kernel for %s at opset %d, so it cannot load the result; "
            "choose the target opset %d to run it there",
            what,
            target,
            next(opset for opset in range(target, source + step, step) if opset in gap.runs),
        )
