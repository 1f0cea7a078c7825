"""Constant targets for Reshape, and chains of ops that only change the shape."""

from __future__ import annotations

from ....ir.dims.expressions import product
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.axes import moves_only_ones
from ....ir.ops.base.history import ALLOW_ZERO_SINCE
from ....ir.ops.base.reshape_plan import constant_target, reshape_plan
from ....ir.ops.kinds import RESHAPES
from ....ir.ops.reshape import Reshape
from ....ir.ops.transpose import Transpose
from ....ir.types.value_types import static
from ...rewrite.rewriter import Rewriter
from ...rule import rule

_MAX_USERS = 8


def _solved(op: Op) -> int | None:
    return Reshape(op).solved if op.kind == "Reshape" else None


def keeps_order(op: Op) -> bool:
    """Whether the op only changes the shape. A Transpose does if it moves only axes of dimension 1."""
    if op.kind != "Transpose":
        return op.kind in RESHAPES
    shape, perm = op.operands[0].shape, Transpose(op).perm
    return shape is not None and perm is not None and moves_only_ones(shape, perm)


def _with_same_target(op: Op, source: Value, build: Rewriter) -> Value | None:
    """A Reshape's target also serves another operand, unless a 0 in it would copy another dimension."""
    if op.kind != "Reshape":
        return None
    reshape = Reshape(op)
    target = reshape.target
    if not reshape.may_copy:
        is_alike = reshape.solves_alike(source.shape)
        return build.op("Reshape", source, op.operands[1], **op.attributes) if is_alike else None
    if target is None or op.result.shape is None:
        return None
    if reshape.gives(source.shape, op.result.shape):
        return build.op("Reshape", source, op.operands[1])
    if op.version >= ALLOW_ZERO_SINCE and target == op.result.shape:
        return build.op("Reshape", source, op.operands[1], allowzero=1)
    return None


@rule(*RESHAPES, "Transpose", exact=True, since=5)
def reshape_chain(op: Op, build: Rewriter) -> Value | None:
    """Merges two consecutive Reshape, Flatten, Squeeze or Unsqueeze ops, or removes both if they cancel."""
    inner = op.operands[0].producer
    if inner is None or not keeps_order(inner) or not keeps_order(op):
        return None
    source = inner.operands[0]
    if source.shape is not None and source.shape == op.result.shape:
        return source
    # If another user keeps the first op alive, only a Reshape benefits: it may then duplicate a sibling.
    uses = inner.result.uses
    goes = len(uses) <= _MAX_USERS and all(index == 0 and keeps_order(user) for user, index in uses)
    if not goes and (op.kind != "Reshape" or inner.kind == "Transpose"):
        return None
    plan = reshape_plan(source.shape, op.result.shape, build.opset, _solved(op))
    return plan(build, source) if plan else _with_same_target(op, source, build)


@rule("Reshape", exact=True, since=5)
def constant_reshape_target(op: Op, build: Rewriter) -> Value | None:
    """Reshape(x, computed) -> Reshape(x, constant).

    The constant holds 0 for a dimension that is copied from x, and -1 for the one that remains or is the only
    dynamic one.
    """
    x, shape = op.operands[0], op.result.shape
    if op.operands[1].producer is None or shape is None or static(Reshape(op).target) is not None:
        return None
    if (target := constant_target(x.shape, shape, _solved(op))) is not None:
        # A 0 gives onnxruntime the dimension's name, with which it chooses slower kernels and buffers.
        is_lone = [size for size in target if size < 1] == [0]
        if is_lone and x.shape is not None and product(x.shape) == product(shape):
            target[target.index(0)] = -1
        return build.op("Reshape", x, shape=target)
    plan = reshape_plan(x.shape, shape, build.opset)
    return plan(build, x) if plan else None


@rule("Squeeze", exact=True)
def sorted_squeeze_axes(op: Op, build: Rewriter) -> Value | None:
    """Sorts the axes of a Squeeze below opset 11, where onnx infers a wrong rank from unsorted ones."""
    axes = list(op.ints("axes") or ())
    if op.version >= 11 or axes == sorted(axes):
        return None
    return build.op("Squeeze", op.operands[0], axes=sorted(axes))
