"""Cast and CastLike."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..dims.expressions import differ
from ..graph.op import Op
from ..graph.raw_builder import RawBuilder
from ..graph.value import Value
from ..types.dtypes import FLOATS, INTEGERS, NATIVE, Array, DType
from ..types.value_types import TensorType
from .base.constants import number
from .base.construction import cast, dtype_of, rebuild
from .base.conversion import Earlier, Editor, Steps, goes_below
from .base.elementwise import BASIC, Elementwise, decided, planned, tracked
from .base.facts import Facts, Inferred, fitted
from .base.float_sizes import truncated
from .base.kernels import Deferred, fits, is_float, widened
from .base.marks import decomposition, lowers_from, raises_to
from .base.operator import kernel, operator
from .base.refusal import Unspecified, require
from .base.traits import Trait
from .clip import bounds_of, finite_range

# From this opset on, a saturating Cast to an FNUZ float takes an infinity to the largest number, not to NaN.
_SATURATED_INFINITY_SINCE = 24
_FNUZ = (DType.FLOAT8E4M3FNUZ, DType.FLOAT8E5M2FNUZ)
_WITHOUT_INFINITY = (*_FNUZ, DType.FLOAT8E4M3FN, DType.FLOAT4E2M1, DType.FLOAT8E8M0)
_CASTABLE = NATIVE | {DType.BFLOAT16}


def _named_type(to: int | str) -> DType:
    """Before opset 6, `to` was the name of the type."""
    return DType[to] if isinstance(to, str) else DType(int(to))


@operator("Cast", Trait.UNARY | BASIC)
@operator("CastLike", Trait.TRACKED)
class Cast(Elementwise):
    traits = Trait.STEPS
    data_operands = 1

    @property
    def target(self) -> DType:
        return self.op.operands[1].dtype if self.op.kind == "CastLike" else _named_type(self.op.attr("to"))

    @property
    def may_saturate_infinity(self) -> bool:
        """Whether it may take an infinity to an FNUZ float with saturation. The op may be opaque."""
        op, x = self.op, self.x
        to = op.attr("to") if op.op_type == "Cast" else op.operand(1).dtype
        if op.attr("saturate") == 0 or to not in _FNUZ or x.dtype in _WITHOUT_INFINITY:
            return False
        return any(map(math.isinf, bounds_of(x)))

    def infer(self) -> Inferred:
        x, dtype = self.op.operands[0], self.target
        type_ = TensorType(dtype, x.shape)
        if x.dtype in FLOATS and dtype in INTEGERS:
            whole = number(x) if x.tensor and x.tensor.size == 1 else None
            if isinstance(whole, float) and whole.is_integer():
                return Facts(type_, (fitted(int(whole), dtype),))
            if dtype in (DType.INT32, DType.INT64) and (sizes := truncated(self.op)):
                return Facts(type_, tuple(fitted(size, dtype) for size in sizes))
        if dtype == DType.BOOL and x.dtype != DType.BOOL:
            return tracked(lambda a: decided(differ(a, 0), a == 0), [x], type_)
        return tracked(lambda a: a, [x], type_)

    @decomposition(keeps_operator=True, only="Cast")
    def saturate_before_cast(self, build: RawBuilder) -> list[Value] | None:
        """Cast(x) -> Cast(Clip(x)) to an FNUZ float below opset 24, where an infinity would become NaN."""
        if not goes_below(self.op, build, _SATURATED_INFINITY_SINCE) or not self.may_saturate_infinity:
            return None
        x = self.x if dtype_of(self.x) == DType.DOUBLE else cast(build, self.x, DType.FLOAT)
        least, most = finite_range(DType.FLOAT16)  # beyond the range of every 8-bit float
        return rebuild(build, self.op, [build.op("Clip", x, min=least, max=most)])

    @decomposition(exact=True, only="CastLike")
    def cast_like_as_cast(self, build: RawBuilder) -> Value:
        """CastLike(x, y) -> Cast(x) to the type of y."""
        dtype = dtype_of(self.op.operands[1])
        # onnxruntime rejects a Cast with a rounding mode that its type does not use, but not such a CastLike.
        round_mode = self.op.attr("round_mode") if dtype == DType.FLOAT8E8M0 else None
        return build.op("Cast", self.x, to=int(dtype), **{**self.op.attributes, "round_mode": round_mode})

    @raises_to(6, only="Cast")
    def numbered_type(self, edit: Editor) -> Steps:
        to = edit.literal("to")
        require(isinstance(to, int) or to in DType.__members__, "its type is unknown")
        yield
        edit.update(to=to if isinstance(to, int) else DType[to])

    @raises_to(_SATURATED_INFINITY_SINCE, needs_facts=True)
    def no_infinity(self, edit: Editor) -> Steps:
        """An infinity became NaN by the specification, but the largest number in onnxruntime."""
        reason = "it may take an infinity to an FNUZ float, and runtimes disagree on that"
        require(not self.may_saturate_infinity, reason)
        yield

    @lowers_from(19)
    def no_saturation(self, form: Earlier) -> None:
        """It concerns only the 8-bit floats, which came with it."""
        form.update(saturate=None)

    @lowers_from(_SATURATED_INFINITY_SINCE)
    def no_saturated_infinity(self, form: Earlier) -> None:
        """`round_mode` concerns only float8e8m0, which came with it."""
        require(not self.may_saturate_infinity, "that saturates an infinity to an FNUZ float")
        form.update(round_mode=None)


def _converted(x: Array, dtype: np.dtype[Any]) -> Deferred:
    truncates = is_float(x.dtype) and dtype.kind in "iu"

    def compute(x: Array) -> Array:
        source = widened(x)
        if truncates and not fits(source, dtype):
            raise Unspecified("a float is out of the integer type's range", source.astype(dtype))
        # Runtimes go to the half types by way of float32.
        if dtype.itemsize == 2 and is_float(dtype) and x.dtype != np.float64:
            source = source.astype(np.float32, copy=False)
        return source.astype(dtype, copy=False)

    if x.dtype == dtype:
        return Deferred(x.shape, dtype, None)
    return planned(compute, dtype, x, lazy=not truncates)


def _is_plain(op: Op) -> bool:
    return op.operand(0).dtype in _CASTABLE and Cast(op).target in _CASTABLE


def _is_not_to_half(op: Op) -> bool:
    """onnxruntime skips the rounding where it computes the next op in float32 anyway."""
    return Cast(op).target not in (DType.FLOAT16, DType.BFLOAT16)


@kernel("Cast", exact=_is_not_to_half, data=1, accepts=_is_plain)
def cast_to(x: Array, *, to: int | str, saturate: int = 1, round_mode: str = "up") -> Deferred:
    """`saturate` and `round_mode` concern the 8-bit floats alone."""
    return _converted(x, _named_type(to).numpy)


@kernel("CastLike", exact=_is_not_to_half, data=2, accepts=_is_plain)
def cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "up") -> Deferred:
    return _converted(x, like.dtype)
