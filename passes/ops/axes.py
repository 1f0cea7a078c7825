"""How the shapes of operands relate, and which axes an op names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...ir.core import Op, Value
from ...ir.types import Shape, static


def either_order(op: Op) -> Iterator[tuple[Value, Value]]:
    """The two operands of a commutative op, both ways round."""
    if len(op.operands) == 2:
        a, b = op.operands
        yield from ((a, b), (b, a))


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


def reduced_axes(op: Op) -> tuple[int, ...] | None:
    """The axes that a Reduce op reduces, in order; None if they are not known."""
    rank = op.operands[0].rank
    axes = op.ints("axes") if op.has("axes") else ()
    if axes == () and rank is not None and not op.attr("noop_with_empty_axes", 0):
        return tuple(range(rank))
    counted = normal_axes(axes, rank)
    return None if counted is None else tuple(sorted(counted))


def permutation(op: Op) -> tuple[int, ...] | None:
    """The perm of a Transpose, which reverses the axes by default."""
    perm: tuple[int, ...] | None = op.attr("perm")
    rank = op.operands[0].rank
    if perm is None:
        return None if rank is None else tuple(reversed(range(rank)))
    return perm if sorted(perm) == list(range(len(perm))) else None


def sections(op: Op, parts: Sequence[Value], whole: Value) -> tuple[int, tuple[int, ...]] | None:
    """The axis of a Concat or Split, and the sizes of the parts along it, if none is empty."""
    axes = normal_axes([op.attr("axis", 0)], whole.rank)
    if axes is None or any(part.rank != whole.rank for part in parts):
        return None
    sizes = static(tuple((part.shape or ())[axes[0]] for part in parts))
    return None if sizes is None or 0 in sizes else (axes[0], sizes)
