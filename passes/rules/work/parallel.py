"""Merging linear branches that share an input and are summed into one layer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from ....ir.analysis.quantizers import is_quantized
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axes import same_type
from ....ir.ops.base.construction import static_size
from ....ir.ops.base.history import NUMPY_BROADCASTING
from ....ir.ops.matmul import Gemm
from ....ir.ops.pool import Pool
from ....ir.ops.windows import Window
from ....ir.types.dtypes import WIDE_FLOATS
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from ..weights.affine.cancellation import can_defer
from ..weights.affine.growth import spreads
from ..weights.affine.maps import Affine
from .linear_maps import (
    LINEAR_KINDS,
    LinearMap,
    addend_of,
    affine_of,
    build_layer,
    layer_of,
    needs_its_nans,
    private_op,
)

_SUMS = ("Add", "Sub", "Sum", "Gemm")
# How many ops one sum is searched through, and one branch. That keeps the rule linear in the graph.
_MAX_SUMS, _MAX_STAGES = 32, 8
# How many of the largest branches are tried as the one that absorbs the others.
_MAX_MAINS = 8


@attrs.frozen(eq=False)
class _Term:
    """A term of the whole sum, with its sign. For a Gemm with an addend, the term is only the product."""

    value: Value
    sign: int
    # The ops that compute it from `source`, in order.
    stages: tuple[Op, ...]
    source: Value


@attrs.frozen(eq=False)
class _Sum:
    op: Op
    sign: int
    parts: list[_Sum | _Term]

    def walk(self) -> Iterator[_Sum | _Term]:
        yield self
        for part in self.parts:
            yield from part.walk() if isinstance(part, _Sum) else [part]


# A value, and the sign with which it enters the whole sum.
_Signed: TypeAlias = tuple[Value, int]


def _is_sum(op: Op) -> bool:
    if op.kind == "Gemm":
        return addend_of(op) is not ABSENT and Gemm(op).beta == 1
    return op.kind in _SUMS


def _data_of(op: Op) -> Value | None:
    """What the op reads, if it may be a stage of a branch."""
    if op.kind in (*LINEAR_KINDS, "AveragePool"):
        return op.operands[0] if addend_of(op) is ABSENT else None
    found = affine_of(op)
    return None if found is None else found[0]


def _term(value: Value, sign: int, gemm: Op | None = None) -> _Term:
    stages, source = ([], value) if gemm is None else ([gemm], gemm.operands[0])
    while len(stages) < _MAX_STAGES and (op := private_op(source)) and (x := _data_of(op)) is not None:
        stages.insert(0, op)
        source = x
    return _Term(value, sign, tuple(stages), source)


def _read_sum(op: Op, sign: int, seen: list[Op]) -> _Sum:
    """The sum, flattened through inner sums that have no other use.

    A branch's own bias stays in that branch.
    """
    seen.append(op)
    is_gemm = op.kind == "Gemm"
    parts: list[_Sum | _Term] = [_term(op.result, sign, op)] if is_gemm else []
    for index, value in enumerate(op.operands[2:] if is_gemm else op.operands):
        own = -sign if op.kind == "Sub" and index else sign
        term, inner = _term(value, own), value.private_producer(*_SUMS)
        behind = term.source.private_producer(*_SUMS)
        if inner and behind and _is_sum(inner) and _is_sum(behind) and len(seen) < _MAX_SUMS:
            parts.append(_read_sum(inner, own, seen))
        else:
            parts.append(term)
    return _Sum(op, sign, parts)


def _stage_map(op: Op) -> LinearMap | None:
    if op.kind != "AveragePool":
        return layer_of(op)
    window = Pool(op).plain_window
    if window is None or not (channels := static_size(op.result, 1)) or is_quantized(op):
        return None
    if window.pads_by_size or (window.pads_input and not Pool(op).counts_padding):
        return None
    return LinearMap.mean(channels, window)


def _branch(term: _Term, start: LinearMap | None = None) -> LinearMap | None:
    """The map from the term's source to the term. Without a layer it needs the identity as `start`."""
    made, factor = start, np.ones(())
    for op in term.stages:
        if (found := affine_of(op)) is None:
            if (stage := _stage_map(op)) is None or (made is not None and made.axis != stage.axis):
                return None
            made = stage if made is None else made.then(stage)
            if made is not None:
                made, factor = made._replace(kernel=made.kernel.scaled(factor)), np.ones(())
        elif made is not None:
            if spreads(made.layer, found[1].scale, op):
                return None
            made = made.mapped(found[1], op.result.rank)
        elif not found[1].shape and not found[1].shifts:
            factor = factor * found[1].scale
            continue
        if made is None:
            return None
    return made and made.mapped(Affine(term.sign), None)


def _weights(term: _Term) -> list[int]:
    """The size of each layer's weight."""
    layers = (op for op in term.stages if op.kind in LINEAR_KINDS)
    return [tensor.size for op in layers if (tensor := op.operands[1].tensor)]


def _skips(terms: Sequence[_Term], frame: LinearMap, total: Value) -> dict[_Term, LinearMap]:
    """The terms that only scale and shift their source, if the frame has a tap for that."""
    identity = LinearMap.mean(frame.kernel.inputs, Window.point(len(frame.window.kernel)))
    # In a matrix, the diagonal would dwarf the other weights, which a quantizer with one scale then loses.
    if not frame.window.kernel or not frame.holds(identity):
        return {}
    maps = {term: _branch(term, identity) for term in terms if all(map(affine_of, term.stages))}
    return {term: made for term, made in maps.items() if made and can_defer(made.bias, total)}


def _merged(terms: Sequence[_Term], total: Value, *, is_whole: bool) -> tuple[LinearMap, list[_Term]] | None:
    """One map for several terms of one source, and those terms, with the main one first.

    A term without a layer is exact, and may cancel another before anything rounds. So it is merged only if
    the whole sum is.
    """
    maps = {term: made for term in terms if (made := _branch(term))}
    for main in sorted(maps, key=lambda term: (-maps[term].kernel.size, len(_weights(term))))[:_MAX_MAINS]:
        frame, alike = maps[main], [t for t in terms if t is not main and same_type(t.value, main.value)]
        held = {term: maps[term] for term in alike if term in maps and frame.holds(maps[term])}
        skips = _skips(alike, frame, total) if is_whole else {}
        if len(held) + len(skips) + 1 == len(terms):
            held |= skips
        chosen = [main, *held]
        if held and frame.layer and frame.kernel.size <= sum(sum(_weights(term)) for term in chosen):
            return frame.plus(list(held.values())), chosen
    return None


def _rebuilt(build: Rewriter, part: _Sum | _Term, changes: dict[_Term, _Signed | None]) -> _Signed | None:
    """The sum with some terms replaced or left out. The others are added in the order that they were."""
    if isinstance(part, _Term):
        return changes.get(part, (part.value, part.sign))
    op = part.op
    if not any(inner in changes for inner in part.walk()):
        return op.result, part.sign
    found = [_rebuilt(build, inner, changes) for inner in part.parts]
    if op.kind == "Gemm" and part.parts[0] not in changes:
        found[0] = build.op("Gemm", *op.operands[:2], name=op.name, **op.attributes), part.sign
    left = [signed for signed in found if signed is not None]
    if not left:
        return None
    total, sign = left[0]
    if len(left) > 2 and all(own == sign for _, own in left):
        return build.op("Sum", *(value for value, _ in left)), sign
    for value, own in left[1:]:
        if own == sign:
            total = build.op("Add", total, value)
        else:
            total, sign = build.op("Sub", *((total, value) if sign > 0 else (value, total))), 1
    return total, sign


def _adds_computed(op: Op) -> bool:
    """Whether two terms are not constant, here or in an inner sum. Only then can two share a source."""
    computed = [value for value in op.operands if value.tensor is None]
    return op.kind == "Gemm" or len(computed) != 1 or computed[0].private_producer(*_SUMS) is not None


@rule(*_SUMS, since=NUMPY_BROADCASTING)
def parallel_layers(op: Op, build: Rewriter) -> Value | None:
    """x @ w + x @ a @ b * s -> x @ (w + a @ b * s), and Conv(x, w) + Conv(x, v) + x -> Conv(x, w + v + 1).

    The window of w must cover that of v. The sum may have other terms.
    """
    if op.result.dtype not in WIDE_FLOATS or not op.result.shape or not _is_sum(op) or not _adds_computed(op):
        return None
    tree = _read_sum(op, 1, [])
    by_source: dict[Value, list[_Term]] = {}
    for part in tree.walk():
        if isinstance(part, _Term):
            by_source.setdefault(part.source, []).append(part)
    for x, terms in by_source.items():
        if len(terms) < 2 or not any(map(_weights, terms)) or is_quantized(op):
            continue
        found = _merged(terms, op.result, is_whole=len(by_source) == 1)
        if found is None or needs_its_nans(op, build):
            continue
        made, chosen = found
        merged = build_layer(build, made, x, [stage for term in chosen for stage in term.stages])
        if merged is not None:
            total = _rebuilt(build, tree, {**dict.fromkeys(chosen), chosen[0]: (merged, 1)})
            return total and total[0]
    return None
