"""Kernels for the operators that Graphcore's tools write."""

from __future__ import annotations

import numpy as np

from ..types.dtypes import Array
from .arithmetic import modulo
from .base.elementwise import unary_kernel
from .base.kernels import Deferred, ieee
from .base.operator import Operator, kernel, operator
from .base.refusal import require
from .reductions import mean, summed

operator("Fmod IdentityLoss Scale", domain="ai.graphcore")(Operator)
unary_kernel("ai.graphcore::Scale", lambda x, scale: x * scale)


@kernel("ai.graphcore::Fmod", exact=ieee, data=2)
def c_remainder(a: Array, b: Array) -> Deferred:
    return modulo(a, b, fmod=1)


@kernel("ai.graphcore::IdentityLoss", exact=lambda op: op.attr("reduction") == "None", data=1)
def identity_loss(x: Array, *, reduction: str = "Mean") -> Deferred:
    if reduction == "None":
        return Deferred(x.shape, x.dtype, None)
    require(reduction in ("Sum", "Mean"), "the reduction is not Sum, Mean or None")
    return Deferred((), x.dtype, lambda: summed(np.sum if reduction == "Sum" else mean, x), lazy=False)
