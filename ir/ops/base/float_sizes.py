"""Dimensions that are computed through floats without rounding, as in `floor(float(height) * 2.0)`."""

from __future__ import annotations

import math
from typing import NamedTuple

from ...dims.expressions import Dim, at_least, bounds, ceildiv, floordiv, symbols, terms_of
from ...graph.op import Op
from ...graph.value import MAX_ELEMENTS, Value
from ...types.dtypes import INTEGERS, DType
from ...types.value_types import static
from .operator import has_trait
from .traits import Trait

# Whole numbers up to these are exact, and so are their halves, quarters and so on.
_EXACT = {DType.FLOAT: 2**24, DType.DOUBLE: 2**53}
_MAX_DEPTH, _MAX_OPS, _MAX_DENOMINATOR = 8, 32, 2**16
# Sizes for a Resize are assumed to stay exact in float32 if they are multiplied by no more than this.
_MAX_FACTOR = 16
_MAX_USES = 8


class _Ratio(NamedTuple):
    """A number that is not negative. The denominator is a power of two."""

    numerator: Dim
    denominator: int


def truncated(cast: Op) -> list[Dim] | None:
    """The elements of a Cast from floats to integers, if they are exact multiples of dimensions."""
    ratios = _Reader(cast).read(cast.operands[0], _MAX_DEPTH)
    return None if ratios is None else [floordiv(*ratio) for ratio in ratios]


def _only_resizes(value: Value, depth: int = 4) -> bool:
    """Whether the value is used only for the sizes of a Resize."""
    if not depth or not 0 < len(value.uses) <= _MAX_USES:
        return False
    for user, index in value.uses:
        passes_on = user.kind in ("Cast", "Concat") or has_trait(user, Trait.RESHAPES)
        if (user.kind, index) != ("Resize", 3) and not (passes_on and _only_resizes(user.result, depth - 1)):
            return False
    return True


class _Reader:
    def __init__(self, cast: Op) -> None:
        self._cast, self._room = cast, _MAX_OPS

    def read(self, value: Value, depth: int) -> list[_Ratio] | None:
        shape = static(value.shape)
        self._room -= 1
        if value.dtype not in _EXACT or shape is None or len(shape) > 1 or math.prod(shape) > MAX_ELEMENTS:
            return None
        if value.tensor is not None:
            numbers = value.tensor.array().ravel().tolist()
            is_plain = all(0 <= number < math.inf for number in numbers)
            found = [_Ratio(*number.as_integer_ratio()) for number in numbers] if is_plain else None
        elif value.producer is not None and depth and self._room > 0:
            found = self._computed(value.producer, depth - 1)
        else:
            return None
        return found if found and all(self._is_exact(ratio, value.dtype) for ratio in found) else None

    def _is_exact(self, ratio: _Ratio, dtype: DType) -> bool:
        numerator = ratio.numerator
        if ratio.denominator > _MAX_DENOMINATOR or not at_least(numerator, 0):
            return False
        if bounds(numerator)[1] <= _EXACT[dtype]:
            return True
        is_modest = all(len(m) < 2 and abs(c) <= _MAX_FACTOR for m, c in terms_of(numerator).items() if m)
        is_modest = is_modest and abs(terms_of(numerator).get((), 0)) <= _MAX_DENOMINATOR
        return is_modest and all(s.is_size for s in symbols(numerator)) and _only_resizes(self._cast.result)

    def _computed(self, op: Op, depth: int) -> list[_Ratio] | None:
        x = op.operand(0)
        if op.kind == "Cast" and x.dtype in INTEGERS:
            return [_Ratio(item, 1) for item in x.elements() or ()]
        if op.kind in ("Cast", "Identity") or has_trait(op, Trait.RESHAPES):
            return self.read(x, depth)
        if op.kind not in ("Ceil", "Concat", "Div", "Floor", "Mul"):
            return None
        parts = [part for operand in op.operands if (part := self.read(operand, depth))]
        if len(parts) < len(op.operands):
            return None
        if op.kind == "Concat":
            return [ratio for part in parts for ratio in part]
        if op.kind in ("Ceil", "Floor"):
            return [_Ratio((ceildiv if op.kind == "Ceil" else floordiv)(*ratio), 1) for ratio in parts[0]]
        count, found = max(map(len, parts)), []
        left, right = (part * (count // len(part)) for part in parts)
        for a, b in zip(left, right, strict=False):
            if op.kind == "Mul":
                found.append(_Ratio(a.numerator * b.numerator, a.denominator * b.denominator))
            elif isinstance(b.numerator, int) and b.numerator.bit_count() == 1:
                found.append(_Ratio(a.numerator * b.denominator, a.denominator * b.numerator))
        return found if len(found) == count else None
