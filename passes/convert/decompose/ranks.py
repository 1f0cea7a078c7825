"""Computing with fewer axes, for `max_rank`.

Each op is rebuilt between reshapes. The next op reads through the reshape that restores the high rank, so
that one is left without users.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from ....ir.dims.expressions import Dim, product
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.axis_map import AxisMap, Labels, Layout
from ....ir.ops.base.construction import rebuild
from ....ir.ops.base.operator import specified_map
from ....ir.ops.base.refusal import known, require
from ....ir.ops.base.reshape_plan import reshape_plan
from ....ir.ops.kinds import BROADCASTING, RESHAPES, ROUNDING_ALIKE
from ....ir.ops.transpose import Transpose
from ....ir.types.value_types import Shape, static
from ...rewrite.rewriter import Rewriter
from .rule import decomposes

_DYNAMIC = "its dimensions are dynamic, which --input-shapes would change"
# The dimensions of one tensor by label, in the order of its axes.
Sizes = dict[int, Dim]


def _limit(op: Op, build: Rewriter) -> int | None:
    """The highest rank that is allowed, if the op exceeds it."""
    limit = build.options.max_rank
    ranks = (value.rank or 0 for value in (*op.operands, *op.results))
    return limit if limit is not None and max(ranks, default=0) > limit else None


def _in_shape(build: Rewriter, x: Value, shape: Sequence[Dim] | None) -> Value:
    wanted = tuple(known(shape, "its shape"))
    while (view := x.made_by(*RESHAPES)) is not None and (x.rank or 0) > (build.options.max_rank or 0):
        x = view.operands[0]
    if x.tensor is not None and x.shape != wanted:
        return build.constant(x.tensor.reshaped(known(static(wanted), "its shape")))
    plan = reshape_plan(x.shape, wanted, build.opset)
    require(plan, _DYNAMIC)
    assert plan is not None
    return plan(build, x)


@decomposes(*RESHAPES, exact=True)
def reshape_of_high_rank(op: Op, build: Rewriter) -> Value | None:
    """Reshape(Reshape(x)) -> Reshape(x), where the rank between the two is above --max-rank."""
    limit = _limit(op, build)
    if limit is None or (op.result.rank or 0) > limit or not op.operands[0].made_by(*RESHAPES):
        return None
    return _in_shape(build, op.operands[0], op.result.shape)


@decomposes("Transpose", exact=True)
def transpose_in_steps(op: Op, build: Rewriter) -> Value | None:
    """Splits a Transpose above --max-rank into steps, each of which swaps two runs of axes."""
    if (limit := _limit(op, build)) is None or limit < 3:
        return None
    y, shape = op.operands[0], known(op.operands[0].shape, "its shape")
    wanted = [axis for axis in known(Transpose(op).perm, "its perm") if shape[axis] != 1]
    order = sorted(wanted)
    while len(runs := _runs(order, wanted)) > 1:
        if len(runs) <= limit:
            moved = sorted(runs, key=lambda run: wanted.index(run[0]))
        else:
            # The first run that is out of place comes forward. Without a fourth axis, all behind it do too.
            start = next(at for at, axis in enumerate(order) if axis != wanted[at])
            first = order.index(wanted[start])
            stop = first + next(len(run) for run in runs if run[0] == wanted[start])
            cuts = [0, start, first, stop if limit > 3 else len(order), len(order)]
            done, passed, forward, rest = (order[a:b] for a, b in itertools.pairwise(cuts))
            runs = [run for run in (done, passed, forward, rest) if run]
            moved = [run for run in (done, forward, passed, rest) if run]
        y = _in_shape(build, y, [product(shape[axis] for axis in run) for run in runs])
        y = build.op("Transpose", y, perm=list(map(runs.index, moved)))
        order = [axis for run in moved for axis in run]
    return _in_shape(build, y, op.result.shape)


def _runs(order: list[int], wanted: list[int]) -> list[list[int]]:
    """The axes in `order`, grouped where they follow each other in `wanted` too."""
    runs: list[list[int]] = []
    neighbours = set(itertools.pairwise(wanted))
    for axis in order:
        if runs and (runs[-1][-1], axis) in neighbours:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs


@decomposes("Expand", exact=True)
def expand_in_steps(op: Op, build: Rewriter) -> Value | None:
    """Splits an Expand above --max-rank into one for each axis that grows."""
    if _limit(op, build) is None:
        return None
    shape = known(op.result.shape, "its shape")
    return _in_shape(build, _expanded(build, op.operands[0], shape), shape)


def _expanded(build: Rewriter, x: Value, shape: Shape) -> Value:
    """The elements of x broadcast to the shape, in a rank of at most 3."""
    own = known(x.shape, "its shape")
    sizes = [*[1] * (len(shape) - len(own)), *own]
    for axis, size in enumerate(shape):
        if sizes[axis] != size:
            require((build.options.max_rank or 0) >= 3, "repeating along an axis takes a rank of 3")
            require(sizes[axis] == 1 and isinstance(size, int), _DYNAMIC)
            rows = _in_shape(build, x, [product(sizes[:axis]), 1, product(sizes[axis + 1 :])])
            x, sizes[axis] = build.op("Expand", rows, [1, size, 1]), size
    return x


@decomposes(exact=True)
def merge_axes(op: Op, build: Rewriter) -> list[Value] | None:
    """f(x) -> Reshape(f(Reshape(x))) above --max-rank, with the axes merged that f treats alike."""
    if (limit := _limit(op, build)) is None or op.kind in (*RESHAPES, "Transpose", "Expand"):
        return None
    axes = specified_map(op)
    require(axes, "its axes cannot be merged")
    assert axes is not None
    values, labelled = [*op.operands, *op.results], [*axes.operands, *axes.results]
    tensors = [_sizes(value, labels) for value, labels in zip(values, labelled, strict=True)]
    while max(map(len, tensors)) > limit:
        fewer = next(_with_fewer_axes(axes, tensors), None)
        if fewer is None and op.kind in BROADCASTING:
            return _on_vectors(op, build)
        require(fewer, "its axes cannot be merged")
        tensors = fewer or []
    count, shapes = len(op.operands), [tuple(sizes.values()) for sizes in tensors]
    operands = tuple(
        None if old is None else tuple(new) for old, new in zip(axes.operands, tensors, strict=False)
    )
    planned = axes.plan(Layout(operands, tuple(map(tuple, tensors[count:])), shapes[0], shapes[count]))
    require(planned, "its axes cannot be merged")
    assert planned is not None
    given = zip(op.operands, operands, shapes, strict=False)
    results = planned(
        build, [x if labels is None else _in_shape(build, x, shape) for x, labels, shape in given]
    )
    if op.kind not in ROUNDING_ALIKE:
        build.approximates()
    pairs = zip(results, op.results, strict=True)
    return [new if old.name == "" else _in_shape(build, new, old.shape) for new, old in pairs]


def _sizes(value: Value, labels: Labels | None) -> Sizes:
    return dict(zip(labels or (), value.shape or (), strict=False))


def _with_fewer_axes(axes: AxisMap, tensors: list[Sizes]) -> Iterator[list[Sizes]]:
    """Each way to be rid of one label: first those of dimension 1, and then by merging it into the next."""
    free = [label for label in max(tensors, key=len) if label not in axes.mixed]
    for label in free:
        if all(sizes.get(label, 1) == 1 for sizes in tensors):
            yield [{each: size for each, size in sizes.items() if each != label} for sizes in tensors]
    for outer, inner in itertools.pairwise(free):
        pairs = {(sizes.get(outer, 1), sizes.get(inner, 1)) for sizes in tensors} - {(1, 1)}
        have = [sizes for sizes in tensors if outer in sizes]
        if len(pairs) == 1 and all((outer, inner) in itertools.pairwise(sizes) for sizes in have):
            yield [
                {
                    k: size * sizes.get(outer, 1) if k == inner else size
                    for k, size in sizes.items()
                    if k != outer
                }
                for sizes in tensors
            ]


def _on_vectors(op: Op, build: Rewriter) -> list[Value]:
    """Where the operands are broadcast along every other axis, they are first expanded."""
    shape = known(op.result.shape, "its shape")
    operands = [
        _in_shape(build, x, ())
        if product(x.shape or ()) == 1
        else _in_shape(build, _expanded(build, x, shape), [product(shape)])
        for x in op.operands
    ]
    return [_in_shape(build, rebuild(build, op, operands)[0], shape)]
