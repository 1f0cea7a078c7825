"""Clip; Relu, Clip, and Min and Max with a number, all seen as one clamp; and the bounds that they give."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..dims.expressions import at_least
from ..graph.attributes import MOVED
from ..graph.op import Op
from ..graph.raw_builder import RawBuilder
from ..graph.value import ABSENT, Value
from ..types.dtypes import IEEE_FLOATS, INTEGER_RANGES, INTEGERS, Array, DType
from .base.axes import broadcasts_into, either_order
from .base.constants import number
from .base.construction import extremum
from .base.conversion import Earlier, Editor, Steps, loose_constant
from .base.elementwise import Elementwise, applied
from .base.kernels import Deferred, common_type, ordered
from .base.marks import decomposition, lowers_from, raises_to
from .base.operator import has_trait, kernel, operator
from .base.refusal import require
from .base.traits import Trait

CLAMPS = ("Relu", "Clip", "Min", "Max")
_BOUND_OPERANDS_SINCE = MOVED["Clip", "min"][0]
_FLOAT_MAX = float(np.finfo(np.float32).max)
_DEPTH = 8


def finite_range(dtype: DType) -> tuple[float, float]:
    """The default bounds of a Clip. They are finite, so they clamp an infinity."""
    if dtype in INTEGER_RANGES:
        return INTEGER_RANGES[dtype]
    largest = float(np.finfo(dtype.numpy).max)
    return -largest, largest


@operator("Clip", Trait.KEEPS_TYPE | Trait.PICKS | Trait.WIDENS)
class Clip(Elementwise):
    data_operands = 1

    @property
    def low(self) -> float | None:
        return self._bound("min", 0)

    @property
    def high(self) -> float | None:
        return self._bound("max", 1)

    @property
    def bounds(self) -> tuple[float | None, float | None]:
        """The lower and the upper bound, or None for one not known. Where they cross, the upper one wins."""
        return self.low, self.high

    @property
    def caps_infinity(self) -> bool:
        return any(bound is not None and _FLOAT_MAX <= abs(bound) < math.inf for bound in self.bounds)

    def _bound(self, name: str, end: int) -> float | None:
        if (operand := self.op.argument(name)) is not ABSENT:
            return number(operand)
        # The attributes are float32 whatever the type of x, and so are their defaults.
        dtype = self.x.dtype if self.op.version >= _BOUND_OPERANDS_SINCE else DType.FLOAT
        has_range = dtype in IEEE_FLOATS or dtype in INTEGER_RANGES
        bound: float | None = self.op.attr(name, finite_range(dtype)[end] if has_range else None)
        return bound

    @decomposition(exact=True)
    def clip_as_extrema(self, build: RawBuilder) -> Value:
        """Clip(x, low, high) -> Min(Max(x, low), high)."""
        y = self.x
        for kind, name, bound in zip(("Max", "Min"), ("min", "max"), self.bounds, strict=True):
            if (operand := self.op.argument(name)) is not ABSENT:
                y = build.op(kind, y, operand)
            # An omitted bound still clamps an infinity.
            elif bound is not None and y.dtype not in INTEGERS:
                y = extremum(build, kind, y, bound)
        return y

    @raises_to(_BOUND_OPERANDS_SINCE, needs_facts=True)
    def float_limits(self, edit: Editor) -> Steps:
        """An omitted bound was the largest float32, and is now the largest number of the operand's type."""
        bounds = zip(("min", "max"), self.bounds, strict=True)
        missing = {MOVED["Clip", name][1]: bound for name, bound in bounds if name not in self.op.attributes}
        yield
        if self.x.dtype == DType.DOUBLE and self.op.version >= 6:
            for position, bound in missing.items():
                edit.put(position, edit.constant(bound, DType.DOUBLE))

    @lowers_from(12)
    def stated_half_bounds(self, form: Earlier) -> None:
        """onnxruntime then computes float16 in float32, whose default bounds would leave an infinity."""
        if self.x.dtype == DType.FLOAT16:
            if form.crosses(_BOUND_OPERANDS_SINCE):
                form.update(min=self.low, max=self.high)
                return
            limits = [loose_constant(np.array(limit, np.float16)) for limit in finite_range(DType.FLOAT16)]
            pairs = zip(map(self.op.operand, (1, 2)), limits, strict=True)
            form.operands[1:] = [limit if bound is ABSENT else bound for bound, limit in pairs]

    @lowers_from(_BOUND_OPERANDS_SINCE)
    def stated_double_bounds(self, form: Earlier) -> None:
        """An omitted bound was the largest float32."""
        require(self.x.dtype != DType.DOUBLE or len(form.attributes) == 2, "of float64 without both bounds")


@kernel("Clip", since=_BOUND_OPERANDS_SINCE, exact=ordered, data=1)
def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Deferred:
    """An omitted bound is the type's largest finite number. The upper bound wins over the lower."""
    bounds = [bound for bound in (low, high) if bound is not None]
    common_type(x, *bounds)
    require(all(b.size == 1 and not np.isnan(b).any() for b in bounds), "a bound is not a single number")
    if x.dtype.kind in "iu":
        least, most = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    else:
        most = np.nextafter(np.array(np.inf, x.dtype), np.array(0, x.dtype)).item()
        least = -most
    return clip_by_attributes(
        x, min=least if low is None else low.item(), max=most if high is None else high.item()
    )


@kernel("Clip", exact=ordered, data=1)
def clip_by_attributes(x: Array, *, min: float = -_FLOAT_MAX, max: float = _FLOAT_MAX) -> Deferred:
    return applied(lambda x: np.minimum(np.maximum(x, min), max), "fiu", x)


class Clamp(NamedTuple):
    """`min(max(x, low), high)` with low <= high. A NaN stays NaN."""

    x: Value
    low: float
    high: float

    def of(self, number: float) -> float:
        return min(max(number, self.low), self.high)


def clamp_of(op: Op) -> Clamp | None:
    """The op as a clamp, if its bounds are numbers and it keeps the shape."""
    dtype = op.result.dtype if op.kind in CLAMPS else DType.UNDEFINED
    if dtype not in IEEE_FLOATS and dtype not in INTEGER_RANGES:
        return None
    x = op.operands[0]
    least, most = INTEGER_RANGES.get(dtype, (-math.inf, math.inf))
    low: float | None = None
    high: float | None = None
    if op.kind == "Relu":
        low, high = 0, most
    elif op.kind == "Clip" and (op.version >= _BOUND_OPERANDS_SINCE or dtype == DType.FLOAT):
        low, high = Clip(op).bounds
    elif op.kind in ("Min", "Max"):
        for data, other in either_order(op):
            if (bound := number(other)) is not None and broadcasts_into(other.shape, data.shape):
                x, low, high = (data, bound, most) if op.kind == "Max" else (data, least, bound)
                break
    if low is None or high is None or math.isnan(low) or math.isnan(high):
        return None
    return Clamp(x, min(low, high), high)


def bounds_of(value: Value, depth: int = _DEPTH) -> tuple[float, float]:
    """Bounds on the elements that are not NaN."""
    op, tensor, dtype = value.producer, value.tensor, value.dtype
    least, most = (0, 1) if dtype == DType.BOOL else INTEGER_RANGES.get(dtype, (-math.inf, math.inf))
    if tensor is not None and tensor.size and dtype != DType.STRING:
        low, high = float(tensor.array().min()), float(tensor.array().max())
        return (least, most) if math.isnan(low) else (low, high)
    if op is None or not depth:
        return least, most
    if has_trait(op, Trait.LOCATES):
        return 0, most
    if op.kind == "Range" and dtype in INTEGERS and (number(op.operand(2)) or 0) > 0:
        return (0 if at_least((op.operands[0].elements() or [-1])[0], 0) else least), most
    if (clamp := clamp_of(op)) is not None:
        low, high = bounds_of(clamp.x, depth - 1)
        return clamp.of(low), clamp.of(high)
    return bounds_of(op.operands[0], depth - 1) if has_trait(op, Trait.SELECTS) else (least, most)
