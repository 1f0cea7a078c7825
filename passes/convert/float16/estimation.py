"""Estimating the range of every float32 value from the constants, the operators and any measurements."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from ....ir.graph.module import Module
from ....ir.graph.op import Op
from ....ir.graph.region import Region
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.constants import number
from ....ir.ops.clip import Clip
from ....ir.ops.kinds import AVERAGING, BIASED, NORMALIZATIONS, PICKING, RECURRENT, RESHAPES
from ....ir.ops.matmul import Gemm, MatrixProduct
from ....ir.tensors.tensor import Tensor
from ....ir.types.dtypes import INTEGER_RANGES, DType
from ....ir.types.value_types import static
from ..retyping.units import Unit, passed_values, plain_kind
from .operators import BOUNDS, EXPLOSIVE, PRODUCTS, SUMS, is_float32
from .ranges import LARGE_SCALE, SMALLEST, Range, Summary, joined

# State that still grows after this many walks is unbounded. After twice as many, all state is.
_WALKS = 8
_GROWTH = 1.05
_ANYTHING = Range(scale=math.inf, power=math.inf)
# The number of terms that a sum over a dynamic axis is assumed to have.
_TERMS = 1024
_MAX_VIEWS = 8


class Ranges:
    """Walks the ops until loop state and the parameters of functions have settled."""

    def __init__(
        self,
        module: Module,
        roots: Sequence[Region],
        units: Sequence[Unit],
        measured: Mapping[str, tuple[float, float]],
        sampled: Mapping[Value, float],
    ) -> None:
        """`measured` has the ranges on the user's data, and `sampled` the sizes on generated inputs."""
        self._sampled = sampled
        self._module, self._roots, self._measured = module, set(roots), measured
        self._sources = passed_values(units)
        self._known: dict[Value, Range] = {}
        self.summary = functools.cache(Summary.of)
        for param in filter(is_float32, module.graph.params):
            self._set(param, self._input(param))
        for walk in range(2 * _WALKS):
            self._entered: set[Region] = set()
            self._region(module.graph)
            grown = [value for value in self._sources if value.producer is None and self._widen(value, walk)]
            if not grown:
                return
        self._known |= dict.fromkeys(self._sources, _ANYTHING)
        self._entered = set()
        self._region(module.graph)

    def __getitem__(self, value: Value) -> Range:
        if value.tensor is not None and value.dtype == DType.FLOAT:
            return self.summary(value.tensor).range
        return self._known.get(value, Range())

    def _input(self, param: Value) -> Range:
        default = self._module.graph.initializers.get(param)
        if isinstance(default, Tensor) and default.readable:
            return Range(scale=self.summary(default).range.scale or 1.0)
        return Range()

    def _set(self, value: Value, estimate: Range) -> None:
        if value in self._sampled:
            estimate = estimate.sampled(self._sampled[value])
        seen = self._measured.get(value.name or "")
        self._known[value] = estimate if seen is None else estimate.measured(*seen)

    def _passed(self, value: Value) -> Range:
        """On the first walk, nothing has come back from the end of a loop's body."""
        known = [
            source for source in self._sources[value] if source.producer is None or source in self._known
        ]
        return joined([self[source] for source in known])

    def _widen(self, param: Value, walk: int) -> bool:
        old = self[param]
        new = joined([old, self._passed(param)])
        if (new.low, new.high) != (old.low, old.high):
            # State that changes and depends on no activation is a counter, or a schedule.
            is_state = param.home is not None and param.home.parent is not None
            new = new.unbounded()._replace(counts=new.counts or (is_state and new.power == 0))
        if new._replace(scale=old.scale) == old and new.scale <= old.scale * _GROWTH:
            return False
        if param.name in self._measured and walk:
            return False
        self._set(param, new if walk < _WALKS else _ANYTHING._replace(counts=new.counts))
        return True

    def _region(self, region: Region) -> None:
        self._entered.add(region)
        for param in region.params:
            if param in self._sources and param not in self._known:
                self._set(param, self._passed(param))
        for op in region.ops:
            function = self._module.callee(op)
            for inner in [function.body] if function and function.body in self._roots else op.regions:
                if inner not in self._entered:
                    self._region(inner)
            for result in filter(is_float32, op.results):
                self._set(result, self._passed(result) if result in self._sources else self._result(op))

    def _result(self, op: Op) -> Range:
        kind = plain_kind(op)
        if kind in BOUNDS:
            return Range().within(*BOUNDS[kind])
        if (function := _FUNCTIONS.get(kind)) is not None:
            return function(op, self)
        if op.domain or op.regions or kind in RECURRENT or kind == "BatchNormalization":
            return Range()
        whole = joined(self.operands(op))
        return whole if kind in PICKING | AVERAGING | _SELECTING else whole.unbounded()

    def operands(self, op: Op) -> list[Range]:
        return [self[operand] for operand in op.operands if is_float32(operand)]


_SELECTING = frozenset(
    """ConcatFromSequence DepthToSpace GatherElements GatherND GlobalMaxPool MaxPool ReduceMean SequenceAt
    SequenceConstruct SequenceInsert SpaceToDepth SplitToSequence TopK Where""".split()
)
_Function = Callable[[Op, Ranges], Range]
_FUNCTIONS: dict[str, _Function] = {}


def _estimates(*kinds: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        _FUNCTIONS.update(dict.fromkeys(kinds, function))
        return function

    return register


def _exactly(element: float) -> Range:
    return Range(scale=abs(element) if math.isfinite(element) else 0.0, power=0).within(element, element)


def _viewed(value: Value) -> Value:
    for _ in range(_MAX_VIEWS):
        if (op := value.made_by("Transpose", *RESHAPES)) is not None:
            value = op.operands[0]
    return value


def is_square(op: Op) -> bool:
    """Whether the op multiplies a tensor by itself."""
    kind = plain_kind(op)
    if kind == "Pow":
        return (number(op.operand(1)) or 0) >= 2
    return (kind == "Mul" or kind in PRODUCTS) and _viewed(op.operand(0)) is _viewed(op.operand(1))


def terms_of(op: Op) -> int | None:
    """How many products a layer adds up for each element, if that is known."""
    kind, shape = plain_kind(op), op.operand(1).shape
    if not shape or kind == "Einsum":
        return None
    if kind in ("MatMul", "Gemm"):
        summed = shape[-1:] if MatrixProduct(op).transposes_weight else shape[-2:][:1]
    else:
        summed = (shape[0], *shape[2:]) if kind == "ConvTranspose" else shape[1:]
    sizes = static(summed)
    return None if sizes is None else math.prod(sizes)


@_estimates("Cast", "CastLike")
def _cast(op: Op, ranges: Ranges) -> Range:
    x = op.operands[0]
    if x.dtype == DType.BOOL:
        return Range(0.0, 1.0)
    if x.dtype not in INTEGER_RANGES:
        return ranges[x]
    low, high = INTEGER_RANGES[x.dtype]
    return Range(low, high, math.sqrt(high)) if x.dtype.bits == 8 else Range(power=0, counts=True)


@_estimates("Range")
def _range(op: Op, ranges: Ranges) -> Range:
    return Range(power=0, counts=True)


@_estimates("ConstantOfShape")
def _fill(op: Op, ranges: Ranges) -> Range:
    element = number(op.result)
    return Range() if element is None else _exactly(element)


@_estimates("SequenceEmpty")
def _empty(op: Op, ranges: Ranges) -> Range:
    return _exactly(0.0)


@_estimates("Pad")
def _pad(op: Op, ranges: Ranges) -> Range:
    return joined([*ranges.operands(op), _exactly(op.attr("value", 0.0))])


@_estimates("Resize", "Upsample", "GridSample", "RoiAlign", "MaxRoiPool", "Dropout")
def _sample(op: Op, ranges: Ranges) -> Range:
    return ranges[op.operands[0]].unbounded()


@_estimates("Attention")
def _attention(op: Op, ranges: Ranges) -> Range:
    return joined([ranges[operand] for operand in [*op.operands[1:3], *op.operands[4:6]]]).unbounded()


@_estimates("Neg")
def _neg(op: Op, ranges: Ranges) -> Range:
    return _negated(ranges[op.operands[0]])


def _negated(x: Range) -> Range:
    return x.within(-x.high, -x.low)


@_estimates("Abs")
def _abs(op: Op, ranges: Ranges) -> Range:
    x = ranges[op.operands[0]]
    return x.within(x.least, x.bound)


@_estimates("Relu", "Clip")
def _clip(op: Op, ranges: Ranges) -> Range:
    x = ranges[op.operands[0]]
    low, high = (0.0, math.inf) if op.op_type == "Relu" else Clip(op).bounds
    if low is None or high is None:
        return joined(ranges.operands(op))
    x = x._replace(scale=max(x.scale, low, -high))
    return x.within(min(max(x.low, low), high), min(max(x.high, low), high))


@_estimates("Max", "Min")
def _extreme(op: Op, ranges: Ranges) -> Range:
    parts = ranges.operands(op)
    parts = parts if op.op_type == "Max" else list(map(_negated, parts))
    # A negative constant only limits the others.
    whole = joined([part for part in parts if part.power or part.high > 0] or parts)
    whole = whole.within(max(part.low for part in parts), max(part.high for part in parts))
    return whole if op.op_type == "Max" else _negated(whole)


@_estimates("Add", "Sub", "Sum")
def _add(op: Op, ranges: Ranges) -> Range:
    parts = ranges.operands(op)
    if op.op_type == "Sub":
        parts[-1] = _negated(parts[-1])
    return joined(parts).within(sum(part.low for part in parts), sum(part.high for part in parts))


def _times(a: Range, b: Range) -> Range:
    """A product of two activations is assumed to be an activation too, as in a gate."""
    power = max(a.power, b.power) if a.is_linear and b.is_linear else (a.power + b.power) or 1.0
    counts = (a.counts and not b.power) or (b.counts and not a.power)
    corners = [x * y if x and y else 0.0 for x in (a.low, a.high) for y in (b.low, b.high)]
    return Range(scale=a.scale * b.scale, power=power, counts=counts).within(min(corners), max(corners))


def _raised(x: Range, exponent: float) -> Range:
    def lifted(size: float) -> float:
        try:
            return math.pow(size, exponent)
        except (OverflowError, ValueError):
            return math.inf

    low, high = sorted((lifted(x.least), lifted(x.bound)))
    power = x.power * exponent if exponent else 0.0
    if exponent < 0 and x.power == math.inf:
        power = 1.0  # the reciprocal of Exp, or of a long sum, is what brings such a value back
    is_positive = x.low >= 0 or exponent % 2 != 1
    estimate = Range(scale=lifted(x.scale or 1.0), power=power, counts=x.counts)
    return estimate.within(low if is_positive else -high, high)


@_estimates("Mul", "Div")
def _multiply(op: Op, ranges: Ranges) -> Range:
    a, b = ranges[op.operand(0)], ranges[op.operand(1)]
    if op.op_type == "Mul":
        return _raised(a, 2) if is_square(op) else _times(a, b)
    if (tensor := op.operand(1).tensor) is not None:
        b = b._replace(scale=ranges.summary(tensor).smallest)
    quotient = _times(a, _raised(b, -1))
    return quotient._replace(power=1.0) if b.power == math.inf else quotient


@_estimates("Pow", "Reciprocal", "Sqrt")
def _power(op: Op, ranges: Ranges) -> Range:
    exponent = {"Reciprocal": -1.0, "Sqrt": 0.5}.get(op.op_type) or number(op.operand(1))
    return _explode(op, ranges) if exponent is None else _raised(ranges[op.operands[0]], exponent)


@_estimates("ReduceSumSquare")
def _sum_of_squares(op: Op, ranges: Ranges) -> Range:
    return _raised(ranges[op.operands[0]], 2).within(0.0, math.inf)


@_estimates(*EXPLOSIVE)
def _explode(op: Op, ranges: Ranges) -> Range:
    x = joined(ranges.operands(op))
    estimate = Range(power=math.inf, counts=x.counts)
    if op.op_type != "Exp":
        return estimate
    low, high = (math.exp(limit) if limit < 700 else math.inf for limit in (x.low, x.high))
    return estimate.within(low, high)


@_estimates("Log", "ReduceLogSum")
def _log(op: Op, ranges: Ranges) -> Range:
    return Range(counts=ranges[op.operands[0]].counts)


@_estimates(*SUMS)
def _sum(op: Op, ranges: Ranges) -> Range:
    x = ranges[op.operands[0]]
    before, after = op.operands[0].shape, op.result.shape
    terms = None
    if before is not None and after is not None and op.op_type != "CumSum":
        rest = list(before)
        for dim in after:
            if dim in rest:
                rest.remove(dim)
        terms = None if (sizes := static(tuple(rest))) is None else math.prod(sizes)
    is_long = terms is None or terms * x.scale > LARGE_SCALE
    estimate = x._replace(scale=x.scale * math.sqrt(terms or _TERMS), power=math.inf if is_long else x.power)
    bound = math.inf if terms is None else x.bound * terms
    return estimate.within(0.0 if x.low >= 0 else -bound, bound)


@_estimates(*NORMALIZATIONS)
def _normalize(op: Op, ranges: Ranges) -> Range:
    return Range(scale=max((operand.scale for operand in ranges.operands(op)[1:]), default=1.0))


@_estimates(*PRODUCTS)
def _product(op: Op, ranges: Ranges) -> Range:
    """Training keeps activations near 1, so a moderate gain is assumed to be partly compensated."""
    factors = op.operands if op.op_type == "Einsum" else op.operands[:2]
    alpha, beta = (Gemm(op).alpha, Gemm(op).beta) if op.op_type == "Gemm" else (1.0, 1.0)
    scale, terms = abs(alpha), terms_of(op)
    if terms == 1 and op.op_type == "MatMul":
        return _times(ranges[factors[0]], ranges[factors[1]])
    for factor in factors:
        if factor.tensor is not None and terms:
            scale *= ranges.summary(factor.tensor).rms * math.sqrt(terms)
        else:
            scale *= ranges[factor].scale
    if op.op_type in BIASED and op.operand(2) is not ABSENT:
        scale = max(scale, ranges[op.operands[2]].scale * abs(beta))
    scale = math.sqrt(scale) if SMALLEST <= scale <= LARGE_SCALE else scale
    return Range(scale=scale, power=2 if is_square(op) else 1).unbounded()
