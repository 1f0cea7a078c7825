"""Constant targets for Reshape, and chains of ops that only change the shape."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from ....ir.arithmetic import at_least
from ....ir.builder import Builder
from ....ir.core import Op, Value
from ....ir.dims import product
from ....ir.types import Shape, static
from ...ops.axes import permutation
from ...ops.reshape import Reshape
from ...ops.traits import RESHAPES
from ...rewrite.rewriter import Rewriter
from ...rule import rule

# Builds the op that gives a value its new shape.
Reshaper: TypeAlias = Callable[[Builder, Value], Value]
_MAX_USERS = 8


def constant_target(source: Shape | None, shape: Shape, solved: int | None = None) -> list[int] | None:
    """The target with 0 and -1 that reshapes `source` to `shape` in every run, if there is one.

    A -1 is ambiguous beside an empty axis. `solved` is a position where the model had one already.
    """
    target = []
    for position, size in enumerate(shape):
        if isinstance(size, int) and size > 0:
            target.append(size)
        elif source is not None and position < len(source) and source[position] == size:
            target.append(0)
        elif -1 in target or size == 0:
            return None
        elif position == solved or all(
            at_least(other, 1) for other in shape[:position] + shape[position + 1 :]
        ):
            target.append(-1)
        else:
            return None
    return target


def _extra_ones(short: Shape, long: Shape) -> list[int] | None:
    """The positions of the ones that `long` has beyond `short`, if it differs in nothing else."""
    extra, matched = [], 0
    for position, size in enumerate(long):
        if matched < len(short) and size == short[matched]:
            matched += 1
        elif size == 1:
            extra.append(position)
        else:
            return None
    return extra if matched == len(short) else None


def reshape_plan(
    source: Shape | None, shape: Shape | None, opset: int, solved: int | None = None
) -> Reshaper | None:
    """How one op without dynamic operands, or none, takes a tensor from one shape to another."""
    if shape is None:
        return None
    if source == shape:
        return lambda _, x: x
    if source is not None and (added := _extra_ones(source, shape)):
        return lambda build, x: build.op("Unsqueeze", x, axes=added)
    if source is not None and (removed := _extra_ones(shape, source)):
        return lambda build, x: build.op("Squeeze", x, axes=removed)
    if (target := constant_target(source, shape, solved)) is not None:
        return lambda build, x: build.op("Reshape", x, shape=target)
    if source is None or len(shape) != 2 or opset < 9:
        return None
    for axis in range(len(source) + 1):
        if (product(source[:axis]), product(source[axis:])) == shape:
            return lambda build, x, axis=axis: build.op("Flatten", x, axis=axis)  # type: ignore[misc]
    return None


def _solved(op: Op) -> int | None:
    return Reshape.of(op).solved if op.kind == "Reshape" else None


def keeps_order(op: Op) -> bool:
    """Whether the op only changes the shape. A Transpose does if it moves nothing but axes of size 1."""
    if op.kind != "Transpose":
        return op.kind in RESHAPES
    shape, perm = op.operands[0].shape, permutation(op)
    if shape is None or perm is None or len(perm) != len(shape):
        return False
    moved = [axis for axis in perm if shape[axis] != 1]
    return moved == sorted(moved)


def _with_same_target(op: Op, source: Value, build: Rewriter) -> Value | None:
    """A Reshape's own target serves another operand too, unless a 0 in it copies another size."""
    if op.kind != "Reshape":
        return None
    reshape = Reshape.of(op)
    target = reshape.target
    if not reshape.may_copy:
        return build.op("Reshape", source, op.operands[1], **op.attributes)
    if target is None or op.result.shape is None:
        return None
    sizes = reshape.sizes(source.shape)
    if all(entry == -1 or a == b for entry, a, b in zip(target, sizes, op.result.shape, strict=True)):
        return build.op("Reshape", source, op.operands[1])
    if op.version >= 14 and target == op.result.shape:
        return build.op("Reshape", source, op.operands[1], allowzero=1)
    return None


@rule(*RESHAPES, "Transpose", exact=True, since=5)
def reshape_chain(op: Op, build: Rewriter) -> Value | None:
    """Two of Reshape, Flatten, Squeeze and Unsqueeze in a row -> one, or none."""
    inner = op.operands[0].producer
    if inner is None or not keeps_order(inner) or not keeps_order(op):
        return None
    source = inner.operands[0]
    if source.shape is not None and source.shape == op.result.shape:
        return source
    # Where the first op stays for another user, only a Reshape gains: it may then equal a sibling.
    uses = inner.result.uses
    goes = len(uses) <= _MAX_USERS and all(index == 0 and keeps_order(user) for user, index in uses)
    if not goes and (op.kind != "Reshape" or inner.kind == "Transpose"):
        return None
    plan = reshape_plan(source.shape, op.result.shape, build.opset, _solved(op))
    return plan(build, source) if plan else _with_same_target(op, source, build)


@rule("Reshape", exact=True, since=5)
def constant_reshape_target(op: Op, build: Rewriter) -> Value | None:
    """Reshape(x, computed) -> Reshape(x, constant), with 0 for a size that stays and -1 for the rest."""
    x, shape = op.operands[0], op.result.shape
    if op.operands[1].producer is None or shape is None or static(Reshape.of(op).target) is not None:
        return None
    if (target := constant_target(x.shape, shape, _solved(op))) is not None:
        return build.op("Reshape", x, shape=target)
    plan = reshape_plan(x.shape, shape, build.opset)
    return plan(build, x) if plan else None
