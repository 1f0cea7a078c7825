"""The axis maps of elementwise ops, and of ops that work along the axes that they name."""

from __future__ import annotations

from ...graph.attributes import REDUCTIONS
from ...graph.op import Op
from ...types.value_types import static
from ..base.axes import normal_axes, reduced_axes, stated_axis
from ..base.axis_map import AxisMap, Layout, Rebuild, every_axis, from_right, is_end, mapped, rebuilt
from ..base.history import NUMPY_BROADCASTING, ONE_AXIS_SINCE, SOFTMAXES
from ..base.traits import Trait
from ..kinds import ARG_REDUCTIONS, BROADCASTING, UNARY, having
from .maps import maps


@maps(*UNARY, *BROADCASTING, "PRelu", "Clip", "CastLike")
def elementwise(op: Op) -> AxisMap | None:
    """b s d, d -> b s d"""
    data = op.operands[:1] if op.kind in ("Clip", "CastLike") else op.operands
    if len(data) > 1 and op.version < NUMPY_BROADCASTING:
        return None
    labels = every_axis(op.result)

    def plan(new: Layout) -> Rebuild | None:
        is_one_sided = op.kind == "PRelu" and new.source != new.shape
        return None if is_one_sided else rebuilt(op)

    return mapped(op, [from_right(labels, each) for each in data], [labels], (), plan, broadcasts=True)


@maps("QuantizeLinear", "DequantizeLinear")
def quantizer(op: Op) -> AxisMap | None:
    """b c d, c, c -> b c d, or with one scale for the whole tensor"""
    labels, scale = every_axis(op.result), op.operand(1)
    if scale.shape in ((), (1,)):
        return mapped(op, [labels], [labels], (), lambda _: rebuilt(op))
    axes = normal_axes([stated_axis(op)], len(labels))
    if axes is None or op.attr("block_size"):
        return None

    def plan(new: Layout) -> Rebuild | None:
        are_vectors = all(each in (axes, None) for each in new.operands[1:])
        return rebuilt(op, axis=new.results[0].index(axes[0])) if are_vectors else None

    return mapped(op, [labels, axes, axes], [labels], (), plan)


@maps(*having(Trait.ALONG_AXIS))
def along_axis(op: Op) -> AxisMap | None:
    """b * d -> b * d"""
    labels = every_axis(op.operands[0])
    axes = normal_axes([stated_axis(op)], len(labels))
    if axes is None:
        return None
    count = len(op.operands) if op.kind == "Concat" else 1

    def plan(new: Layout) -> Rebuild | None:
        if any(each != new.results[0] for each in new.operands[:count]):
            return None
        return rebuilt(op, axis=new.results[0].index(axes[0]))

    return mapped(op, [labels] * count, [labels] * len(op.results), axes, plan)


@maps("CumSum", "CumProd")
def running(op: Op) -> AxisMap | None:
    """b * d -> b * d, with the axis as an operand"""
    labels = every_axis(op.result)
    axes = normal_axes(static(op.operand(1).elements()), len(labels))
    if axes is None:
        return None
    return mapped(op, [labels], [labels], axes, lambda new: rebuilt(op, {1: new.results[0].index(axes[0])}))


@maps(*SOFTMAXES)
def softmax(op: Op) -> AxisMap | None:
    return along_axis(op) if op.version >= ONE_AXIS_SINCE else _trailing(op, stated_axis(op), names_axis=True)


@maps("LayerNormalization", "RMSNormalization")
def normalization(op: Op) -> AxisMap | None:
    return _trailing(op, stated_axis(op), names_axis=True, count=len(op.operands))


@maps("Trilu")
def triangle(op: Op) -> AxisMap | None:
    return _trailing(op, -2, names_axis=False)


def _trailing(op: Op, first: int, *, names_axis: bool, count: int = 1) -> AxisMap | None:
    """b s * -> b s *, where the axes from `first` on are mixed and must stay last."""
    labels = every_axis(op.result)
    axes = normal_axes([first], len(labels))
    if axes is None:
        return None
    mixed = labels[axes[0] :]

    def plan(new: Layout) -> Rebuild | None:
        result = new.results[0]
        if new.operands[0] != result or not all(is_end(each, result) for each in (mixed, *new.operands)):
            return None
        moved = names_axis and first >= 0 and len(result) != len(labels)
        return rebuilt(op, axis=len(result) - len(mixed)) if moved else rebuilt(op)

    operands = [from_right(labels, each) for each in op.operands[:count]]
    return mapped(op, operands, [labels] * len(op.results), mixed, plan)


@maps(*REDUCTIONS, *ARG_REDUCTIONS)
def reduction(op: Op) -> AxisMap | None:
    """b * d -> b d, or b * d with `keepdims`"""
    labels, has_one = every_axis(op.operands[0]), op.kind in ARG_REDUCTIONS
    axes = normal_axes([stated_axis(op)], len(labels)) if has_one else reduced_axes(op)
    if not axes:
        return None

    def plan(new: Layout) -> Rebuild:
        positions = sorted(map((new.operands[0] or ()).index, axes))
        return rebuilt(op, axis=positions[0]) if has_one else rebuilt(op, axes=positions)

    result = labels if op.attr("keepdims", 1) else tuple(label for label in labels if label not in axes)
    return mapped(op, [labels], [result], axes, plan)
