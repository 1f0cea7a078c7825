"""Casts that change nothing, and chains of casts."""

from __future__ import annotations

import numpy as np

from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.cast import Cast
from ....ir.types.dtypes import FLOATS, INTEGER_RANGES, INTEGERS, NATIVE, DType
from ...rewrite.patterns import P, rewrites
from ...rewrite.rewriter import Rewriter
from ...rule import rule

# The bits of precision and of exponent.
_FORMATS = {DType.FLOAT16: (11, 5), DType.BFLOAT16: (8, 8), DType.FLOAT: (24, 8), DType.DOUBLE: (53, 11)}
_NUMBERS = NATIVE | FLOATS


def holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of one type is exactly a value of another."""
    if narrow == DType.BOOL or narrow == wide:
        return wide in _NUMBERS
    if narrow in FLOATS:
        return wide in FLOATS and all(a >= b for a, b in zip(_FORMATS[wide], _FORMATS[narrow], strict=True))
    if narrow not in INTEGERS:
        return False
    low, high = INTEGER_RANGES[narrow]
    if wide in FLOATS:
        return high < 1 << _FORMATS[wide][0]
    return wide in INTEGERS and INTEGER_RANGES[wide][0] <= low and high <= INTEGER_RANGES[wide][1]


@rule("Cast", "CastLike", exact=True)
def cast_to_same_type(op: Op, build: Rewriter) -> Value | None:
    """Cast(x) -> x, if x has that type. Casts between 8-bit floats may saturate, so they are kept."""
    x = op.operands[0]
    return x if x.dtype == op.result.dtype and x.dtype in _NUMBERS | {DType.STRING} else None


@rule("Cast", exact=True)
def unused_saturation(op: Op, build: Rewriter) -> Value | None:
    """Removes `saturate=0` from a Cast to a type that never saturates.

    onnxruntime refuses such a Cast, unless it happens to merge it with one of its own.
    """
    if op.attr("saturate") != 0 or op.result.dtype not in _NUMBERS:
        return None
    return build.op("Cast", op.operands[0], to=op.result.dtype)


@rule("CastLike", exact=True)
def cast_like_known_type(op: Op, build: Rewriter) -> Value | None:
    """CastLike(x, y) -> Cast(x), if the type of y is known."""
    return Cast(op).cast_like_as_cast(build) if op.operands[1].dtype else None


@rewrites(P("Cast", P("ConstantOfShape", "shape", name="fill")), exact=True)
def cast_of_fill(op: Op, build: Rewriter, shape: Value, fill: Op) -> Value | None:
    """Cast(ConstantOfShape(s, c)) -> ConstantOfShape(s, c), if the new type represents c exactly."""
    element, dtype = fill.result.fill, op.result.dtype
    if element is None or not {dtype, fill.result.dtype} <= NATIVE:
        return None
    with np.errstate(all="ignore"):
        cast = element.astype(dtype.numpy)
    is_exact = cast.item() == element.item()
    return build.op("ConstantOfShape", shape, value=cast.reshape(1)) if is_exact else None


@rewrites(P("Cast", P("Cast", "x", shared=True)), exact=True, since=6)
def cast_chain(op: Op, build: Rewriter, x: Value) -> Value | None:
    """Cast(Cast(x)) -> Cast(x), if the inner Cast is lossless."""
    middle, last = op.operands[0].dtype, op.result.dtype
    if last not in _NUMBERS or not holds(middle, x.dtype):
        return None
    # An integer that does not fit wraps around, where the same number as a float is undefined.
    if x.dtype in INTEGERS and middle in FLOATS and last in INTEGERS and not holds(last, x.dtype):
        return None
    return x if last == x.dtype else build.op("Cast", x, to=last)
