"""Moving an affine map upstream into constants that can absorb it, so that no op has to apply it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from .....ir.graph.op import Op
from .....ir.graph.value import Value
from .....ir.ops.base.axes import broadcasts_into
from .....ir.ops.concat import Concat, Split
from .....ir.types.dtypes import Array
from ....rewrite.rewriter import Rewriter
from . import into_layers
from .edits import Edit, can_map, carry_out
from .growth import OVERFLOWS, can_grow, can_rescale, keeps_magnitude
from .maps import Affine, coefficients, is_invertible, is_power_of_two
from .through_ops import commuted

# The ops that one search may look at, which keeps the rules linear in the graph.
_MAX_STEPS = 48
# Each part's map rebuilds a Split and the weights before it, so a wider one would take quadratic time.
_MAX_PARTS = 16

# For each value, the map that its users need applied, and how many of its uses need that map.
Wanted: TypeAlias = dict[Value, tuple[Affine, int]]


def _sum(op: Op, affine: Affine) -> Iterator[Edit]:
    """Both terms take the scale, and one takes the shift: the constant, if there is one."""
    constant = [index for index in (0, 1) if op.operands[index].tensor is not None]
    for index in constant or ((0, 1) if affine.shifts else (0,)):
        shift = -affine.shift if op.kind == "Sub" and index else affine.shift
        yield Edit(op, {index: Affine(affine.scale, shift), 1 - index: affine.linear}, gain=affine.scale)


def _is_integer_product(value: Value) -> bool:
    """Quantization magnifies other rounding to whole steps, so its scales take only powers of two."""
    cast = value.made_by("Cast")
    return cast is not None and cast.operands[0].made_by("MatMulInteger", "ConvInteger") is not None


def _product(op: Op, affine: Affine) -> Iterator[Edit]:
    """One factor takes the scale. A shift passes only a constant factor."""
    if any(map(_is_integer_product, op.operands)) and not is_power_of_two(affine.scale):
        return
    for index in (1, 0):
        factor = coefficients(op.operands[index]) if op.operands[index].tensor is not None else None
        if factor is None:
            continue
        if not is_invertible(affine.scale):
            return
        divisor = op.kind == "Div" and index == 1
        scale = 1 / affine.scale if divisor else affine.scale
        if not affine.shifts and is_invertible(factor[factor != 0]):
            yield Edit(op, {index: Affine(scale)})
        elif is_invertible(factor) and (divisor or op.kind == "Mul"):
            shift = affine.shift / affine.scale * (factor if divisor else 1 / factor)
            yield Edit(op, {index: Affine(scale), 1 - index: Affine(1, shift)})
        return
    if not affine.shifts:
        yield from (Edit(op, {index: affine}) for index in ((0, 1) if op.kind == "Mul" else (0,)))


def _matmul(op: Op, affine: Affine) -> Iterator[Edit]:
    a, b = op.operands
    if affine.shifts:
        if edit := into_layers.after_gemm(op, affine):
            yield edit
        return
    # A vector operand drops an axis from the result.
    matrices = not affine.shape or ((a.rank or 0) >= 2 and (b.rank or 0) >= 2)
    for index in (1, 0) if b.tensor is not None else (0, 1):
        if matrices and affine.along(index - 2, op.result.rank) is not None:
            yield Edit(op, {index: affine})


def _concat(op: Op, affine: Affine) -> Iterator[Edit]:
    rank = op.result.rank or 0
    if not affine.shape or Concat(op).axis % rank not in affine.varying(rank):
        yield Edit(op, dict.fromkeys(range(len(op.operands)), affine))
    elif (found := Concat(op).sections) is not None:
        axis, sizes = found

        def part(index: int) -> Affine:
            span = range(sum(sizes[:index]), sum(sizes[: index + 1]))
            return affine.rearranged(rank, lambda a: a.take(span, axis) if a.shape[axis] > 1 else a)

        yield Edit(op, {index: part(index) for index in range(len(sizes))})


def _split(op: Op, affines: Sequence[Affine]) -> Iterator[Edit]:
    whole = op.operands[0]
    if not affines[0].shape and all(map(affines[0].equals, affines)):
        yield Edit(op, {0: affines[0]})
    elif (found := Split(op).sections) is not None:
        (axis, sizes), rank = found, whole.rank or 0
        vectors = [vector for affine in affines if (vector := affine.along(axis, rank))]

        def joined(parts: Sequence[Array]) -> Array:
            return np.concatenate([np.broadcast_to(a, size) for a, size in zip(parts, sizes, strict=True)])

        if len(vectors) == len(affines):
            together = Affine(joined([v.scale for v in vectors]), joined([v.shift for v in vectors]))
            yield Edit(op, {0: together.followed_by(rank - 1 - axis)})


_LAYERS: dict[str, Callable[[Op, Affine], Edit | None]] = {
    "Conv": into_layers.after_convolution,
    "ConvTranspose": into_layers.after_convolution,
    "Gemm": into_layers.after_gemm,
    "BatchNormalization": into_layers.after_normalization,
    "InstanceNormalization": into_layers.after_normalization,
    "LayerNormalization": into_layers.after_normalization,
    "RMSNormalization": into_layers.after_normalization,
    "Neg": lambda op, f: Edit(op, {0: Affine(f.scale, -f.shift)}),
    "Where": lambda op, f: Edit(op, {1: f, 2: f}),
}
_CHOICES = {"Add": _sum, "Sub": _sum, "Mul": _product, "Div": _product, "MatMul": _matmul, "Concat": _concat}


def _ways(op: Op, affines: Sequence[Affine]) -> Iterator[Edit]:
    """The possible edits that apply these maps to the op's results."""
    if op.kind == "Split":
        yield from _split(op, affines)
    elif len(affines) > 1:
        return
    elif op.kind in _CHOICES:
        yield from _CHOICES[op.kind](op, affines[0])
    elif op.kind in _LAYERS:
        if edit := _LAYERS[op.kind](op, affines[0]):
            yield edit
    elif before := commuted(op, affines[0], forward=False):
        yield Edit(op, {0: before})


@attrs.define
class _Search:
    """Visits ops from last to first, so that all users of a value are decided before its producer."""

    root: Op
    kinds: Collection[str] | None
    steps: int = _MAX_STEPS

    def want(self, wanted: Wanted, value: Value, affine: Affine) -> bool:
        earlier, count = wanted.get(value, (affine, 0))
        wanted[value] = affine, count + 1
        producer = value.producer
        return (
            producer is not None
            and producer.region is self.root.region
            and (self.kinds is None or producer.kind in self.kinds)
            and len(value.uses) - count <= self.steps
            and len(producer.results) <= _MAX_PARTS
            and not any(result.kept for result in producer.results)
            and earlier.equals(affine)
            and broadcasts_into(affine.shape, value.shape)
        )

    def passes_on(self, wanted: Wanted, edit: Edit) -> bool:
        for index, change in edit.maps.items():
            value = edit.op.operands[index]
            if not change.is_within_range:
                return False
            if not (can_map(edit.op, index, change) if value.tensor else self.want(wanted, value, change)):
                return False
        return True

    def solve(self, wanted: Wanted) -> list[Edit] | None:
        if not wanted:
            return []
        op = max((value.producer for value in wanted if value.producer), key=lambda op: op.order)
        changed = tuple(result for result in op.results if result in wanted)
        self.steps -= 1
        if self.steps < 0 or any(wanted[result][1] != len(result.uses) for result in changed):
            return None
        for edit in _ways(op, [wanted[value][0] if value in wanted else Affine() for value in op.results]):
            rest = {value: entry for value, entry in wanted.items() if value not in changed}
            if self.passes_on(rest, edit) and (edits := self.solve(rest)) is not None:
                return [*edits, edit._replace(changed=changed)]
        return None


def _stays_in_range(edits: Sequence[Edit]) -> bool:
    """Whether each value that the edits scale stays about as large as it was, or as the last one is."""
    covered = set(edits[-1].changed)
    for edit in reversed(edits):
        op = edit.op
        is_covered = keeps_magnitude(op) and covered.issuperset(edit.changed)
        allows = can_rescale if op.kind in ("Mul", "Div", "MatMul") else can_grow
        for index, change in edit.operands.items():
            if not isinstance(change, Affine) or op.operand(index).tensor is not None:
                continue
            if is_covered:
                covered.add(op.operand(index))
            elif not allows(change.scale):
                return False
    return True


def absorb_upstream(
    build: Rewriter, root: Op, value: Value, affine: Affine, kinds: Collection[str] | None = None
) -> Value | None:
    """Compute `affine(value)` by copying the ops that produce the value, with other constants.

    If it returns None, nothing was built. The caller must remove the value's only use. `kinds` limits the ops
    that may change.
    """
    search, wanted = _Search(root, kinds), Wanted()
    if value.sole_user is None or not search.want(wanted, value, affine):
        return None
    edits, moved = search.solve(wanted), dict[Value, Value]()
    if not edits:
        return None
    if not _stays_in_range(edits):
        build.refuse(OVERFLOWS, root)
        return None
    return moved[value] if carry_out(build, root, edits, moved) else None
