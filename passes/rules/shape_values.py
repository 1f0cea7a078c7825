"""Computing each shape value once, and from the cheapest source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import attrs

from ...ir.analysis.fusions import can_measure
from ...ir.dims.expressions import INT64_MAX, Dim
from ...ir.graph.op import Op
from ...ir.graph.value import Value
from ...ir.ops.base.history import NUMPY_BROADCASTING
from ...ir.ops.kinds import BROADCASTING, SELECTIONS, SHAPE_ARITHMETIC, UNARY
from ...ir.types.dtypes import NATIVE, DType
from ...ir.types.value_types import Shape, TensorType, Type, static
from ..rewrite.rewriter import Rewriter
from ..rule import rule

# How many ops a rewrite looks back over, and how many sources it tries for each number.
_MAX_CONE, _MAX_SOURCES, _MAX_TENSORS = 48, 6, 2
_MAX_LENGTH = 16


def _is_sizes(value: Value) -> bool:
    return value.dtype == DType.INT64 and value.rank in (0, 1)


@attrs.define
class _Known:
    """The shape values seen so far. An entry may have been erased, or may not be visible from an op."""

    equal: dict[tuple[Type | None, Shape], list[Value]] = attrs.Factory(dict)
    holding: dict[Dim, list[Value]] = attrs.Factory(dict)
    tensors: dict[Dim, list[Value]] | None = None

    def add(self, value: Value, items: Shape) -> None:
        lists = [self.equal.setdefault((value.type, items), [])]
        if _is_sizes(value):
            lists += [self.holding.setdefault(item, []) for item in items if not isinstance(item, int)]
        for values in lists:
            if value not in values:
                values[:] = [*[v for v in values if v.region is not None][: _MAX_SOURCES - 1], value]

    def vectors(self, items: Shape) -> list[Value]:
        return self.equal.get((TensorType(DType.INT64, (len(items),)), items), [])

    def tensors_with(self, size: Dim, build: Rewriter) -> list[Value]:
        """The first few tensors that have this dimension and may be measured, starting with the inputs."""
        if self.tensors is None:
            self.tensors = {}
            for value in [*build.root.params, *(result for op in build.root.walk() for result in op.results)]:
                for dim in value.shape or ():
                    if isinstance(dim, int):
                        continue
                    if len(found := self.tensors.setdefault(dim, [])) < _MAX_TENSORS and can_measure(value):
                        found.append(value)
        return self.tensors.get(size, [])


def _symbolic(op: Op) -> Shape | None:
    items = op.results[0].contents if len(op.results) == 1 else None
    return items if items and static(items) is None else None


@rule(*SHAPE_ARITHMETIC, exact=True)
def equal_shape_values(op: Op, build: Rewriter) -> Value | None:
    """Replaces a computed shape value with an earlier one whose elements are provably equal."""
    if (items := _symbolic(op)) is None:
        return None
    known, result = build.table(_Known), op.result
    for twin in [*op.operands[:1], *known.equal.get((result.type, items), ())]:
        if twin.contents == items and twin.type == result.type and op.sees(twin):
            return twin
    known.add(result, items)
    return None


class _Derivation(NamedTuple):
    """A way to compute a value: its number of ops, the values that it reads, and how to build it."""

    cost: int
    reads: tuple[Value, ...]
    make: Callable[[], Value]


def _as_it_is(value: Value) -> _Derivation:
    return _Derivation(0, (value,), lambda: value)


def _cone(op: Op, staying: Iterable[Value] = ()) -> list[Op]:
    """The ops that are removed along with this one, if the `staying` values are still read."""
    cone, lost = [op], Counter(dict.fromkeys(staying, -1))
    for member in cone:
        for operand in member.operands:
            lost[operand] += 1
            producer = operand.producer
            if producer is None or producer.kind == "Constant" or len(producer.results) != 1:
                continue
            if lost[operand] == len(operand.uses) and not operand.kept and len(cone) < _MAX_CONE:
                cone.append(producer)
    return cone


def _find(run: Shape, shape: Shape) -> int | None:
    return next((start for start in range(len(shape)) if shape[start : start + len(run)] == run), None)


@attrs.define
class _Deriver:
    """Finds derivations among the tensors and shape values that an op sees."""

    build: Rewriter
    tensors: list[Value]
    values: list[Value]

    def derivations(self, items: Shape, rank: int) -> Iterator[_Derivation]:
        yield from self._existing(items, rank)
        yield from self._computed(items, rank)
        if rank and (joined := self._joined(items)) is not None:
            yield joined

    def _existing(self, items: Shape, rank: int) -> list[_Derivation]:
        return [_as_it_is(value) for value in self.values if value.contents == items and value.rank == rank]

    def _computed(self, items: Shape, rank: int) -> Iterator[_Derivation]:
        for tensor in self.tensors:
            if rank and (way := self._shape_of(tensor, items)) is not None:
                yield way
        for value in self.values:
            if (way := self._gather(value, items, rank) or self._affine(value, items, rank)) is not None:
                yield way

    def _ints(self, numbers: Sequence[Dim], rank: int) -> Value:
        return self.build.constant(list(numbers) if rank else numbers[0], DType.INT64)

    def _shape_of(self, tensor: Value, items: Shape) -> _Derivation | None:
        start = None if tensor.shape is None else _find(items, tensor.shape)
        if start is None or (self.build.opset < 15 and items != tensor.shape):
            return None
        end = None if start + len(items) == tensor.rank else start + len(items)
        return _Derivation(1, (tensor,), lambda: self.build.op("Shape", tensor, start=start or None, end=end))

    def _gather(self, value: Value, items: Shape, rank: int) -> _Derivation | None:
        held = value.contents or ()
        if value.rank != 1 or not all(item in held for item in items):
            return None
        positions = list(map(held.index, items))
        return _Derivation(1, (value,), lambda: self.build.op("Gather", value, self._ints(positions, rank)))

    def _affine(self, value: Value, items: Shape, rank: int) -> _Derivation | None:
        """items = value * scales + offsets. A single number broadcasts to any length."""
        held = value.contents or ()
        fits = len(held) in (1, len(items)) and (rank or not value.rank)
        if not fits or self.build.opset < NUMPY_BROADCASTING:
            return None
        pairs = list(zip(items, held * (len(items) // len(held)), strict=True))
        scales = [_scale(item, source) for item, source in pairs]
        offsets = static(tuple(item - source * _scale(item, source) for item, source in pairs))
        if offsets is None or any(abs(number) > INT64_MAX for number in (*offsets, *scales)):
            return None
        steps = [] if set(scales) == {1} else [("Mul", scales)]
        if any(offsets):
            steps.append(("Add", list(offsets)))

        def make() -> Value:
            result = value
            for kind, numbers in steps:
                result = self.build.op(kind, result, self._ints(numbers, rank))
            return result

        return _Derivation(len(steps), (value,), make) if steps else None

    def _joined(self, items: Shape) -> _Derivation | None:
        """A Concat of the longest runs of elements that are constant, already computed, or one op away."""
        pieces: list[_Derivation] = []
        while items:
            for length in reversed(range(1, len(items) + bool(pieces))):
                if (piece := self._piece(items[:length])) is not None:
                    break
            else:
                return None
            pieces.append(piece)
            items = items[length:]
        reads = tuple(value for piece in pieces for value in piece.reads)
        cost = 1 + sum(piece.cost for piece in pieces)
        return _Derivation(
            cost, reads, lambda: self.build.op("Concat", *(piece.make() for piece in pieces), axis=0)
        )

    def _piece(self, run: Shape) -> _Derivation | None:
        if static(run) is not None:
            return _Derivation(0, (), lambda: self._ints(run, 1))
        if existing := self._existing(run, 1):
            return existing[0]
        if isinstance(run[0], int) or isinstance(run[-1], int):
            return None
        return next((way for way in self._computed(run, 1) if way.cost == 1), None)


def _scale(item: Dim, source: Dim) -> int:
    """The factor that makes the source's leading term that of the item."""
    if isinstance(source, int):
        return 1
    lead, coefficient = next(iter(source.terms.items()))
    return 0 if isinstance(item, int) else item.terms.get(lead, 0) // coefficient


@rule(*SHAPE_ARITHMETIC, exact=True)
def cheapest_shape_source(op: Op, build: Rewriter) -> Value | None:
    """Recomputes a shape value with fewer ops: as a part of a Shape, a Gather, a Concat or a*n + b."""
    items = _symbolic(op)
    if items is None or not _is_sizes(op.result) or len(items) > _MAX_LENGTH or len(cone := _cone(op)) < 2:
        return None
    known = build.table(_Known)
    sizes = [item for item in dict.fromkeys(items) if not isinstance(item, int)]
    nearby = [operand for member in cone for operand in member.operands]
    ends = (run for cut in range(1, len(items)) for run in (items[:cut], items[cut:]))
    values = [value for run in ends for value in known.vectors(run)]
    values += [*(value for size in sizes for value in known.holding.get(size, ())), *nearby]
    values = [v for v in dict.fromkeys(values) if v.contents and _is_sizes(v) and op.sees(v)]
    tensors = [tensor for size in sizes for tensor in known.tensors_with(size, build) if op.sees(tensor)]
    tensors += [shape.operands[0] for value in values if (shape := value.made_by("Shape"))]
    deriver = _Deriver(build, list(dict.fromkeys(tensors)), [v for v in values if not v.tensor])
    best, most = None, 0
    for way in deriver.derivations(items, int(op.result.rank == 1)):
        if len(cone) - way.cost > most and (saved := len(_cone(op, way.reads)) - way.cost) > most:
            best, most = way, saved
    return best.make() if best else None


@rule(*SELECTIONS, *sorted(BROADCASTING | UNARY), exact=True, since=9)
def refill(op: Op, build: Rewriter) -> Value | None:
    """A reshape, slice or elementwise op whose result is filled with one value -> ConstantOfShape.

    The result's shape must be available, and the rewrite must save ops.
    """
    result = op.result
    if result.fill is None or result.shape is None or result.dtype not in NATIVE:
        return None
    for shape in build.table(_Known).vectors(result.shape):
        if shape.contents == result.shape and op.sees(shape) and len(_cone(op, [shape])) > 1:
            return build.op("ConstantOfShape", shape, value=result.fill.reshape(1))
    return None
