"""How the shapes of operands relate, and which axes an op names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from ...dims.expressions import Dim, exact_quotient, product
from ...graph.op import Op
from ...graph.value import Value
from ...types.value_types import Shape


def either_order(op: Op | None) -> tuple[tuple[Value, Value], ...]:
    """The two operands of a commutative op, both ways round. Without an op there are none."""
    if op is None or len(op.operands) != 2:
        return ()
    a, b = op.operands
    return (a, b), (b, a)


def broadcasts_into(small: Shape | None, large: Shape | None) -> bool:
    """Whether broadcasting `small` against `large` provably gives `large`."""
    if small is None or large is None:
        return small == ()
    if not small:
        return True
    pairs = zip(reversed(small), reversed(large), strict=False)
    return len(small) <= len(large) and all(a == 1 or a == b for a, b in pairs)


def same_type(a: Value, b: Value) -> bool:
    """Whether two tensors provably have the same shape and element type."""
    return a.shape is not None and a.type == b.type


def normal_axes(axes: Sequence[int] | None, rank: int | None) -> tuple[int, ...] | None:
    """Axes counted from the front. None if they or the rank are unknown, out of range or repeated."""
    if axes is None or rank is None:
        return None
    counted = {axis % rank: None for axis in axes if -rank <= axis < rank}
    return tuple(counted) if len(counted) == len(axes) else None


def dimension(x: Value, axis: int) -> Dim | None:
    """None if the rank is not known, or the axis is out of range."""
    return x.shape[axis] if x.shape and -len(x.shape) <= axis < len(x.shape) else None


def moves_only_ones(shape: Shape, order: Iterable[int | None]) -> bool:
    """Whether this order of the axes leaves the elements in their order. None is a new axis."""
    moved = [axis for axis in order if axis is not None and shape[axis] != 1]
    return moved == sorted(moved)


def last_two_swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def inverse(perm: Sequence[int]) -> list[int]:
    return [perm.index(axis) for axis in range(len(perm))]


def merged_runs(fine: Shape, coarse: Shape) -> list[range] | None:
    """For each coarse axis, the run of fine axes that it merges, unless one of those is cut through."""
    runs, start = [], 0
    for size in coarse:
        stop = start
        merged: Dim = 1
        while merged != size:
            if stop == len(fine):
                return None
            merged, stop = merged * fine[stop], stop + 1
        runs.append(range(start, stop))
        start = stop
    return runs


def _common_runs(a: Shape, b: Shape) -> Iterator[tuple[int, int]]:
    """From the front, the lengths of runs of axes that provably have as many elements in both shapes."""
    while a or b:
        i, j = int(a[:1] == (1,)), int(b[:1] == (1,))
        if not i and not j:
            i = j = 1
            while (left := product(a[:i])) != (right := product(b[:j])) and i <= len(a) and j <= len(b):
                i, j = (i + 1, j) if exact_quotient(right, left) is not None else (i, j + 1)
            if i > len(a) or j > len(b):
                return
        yield i, j
        a, b = a[i:], b[j:]


def matching_runs(a: Shape, b: Shape) -> list[tuple[int, int]]:
    """The runs that match from either end, with whatever lies between them as one more."""
    front = list(_common_runs(a, b))
    a, b = a[sum(i for i, _ in front) :], b[sum(j for _, j in front) :]
    back = list(_common_runs(a[::-1], b[::-1]))[::-1]
    rest = len(a) - sum(i for i, _ in back), len(b) - sum(j for _, j in back)
    return [*front, rest, *back] if any(rest) else front + back
