"""Data movement that changes nothing."""

from __future__ import annotations

from ....ir.graph.op import Op
from ....ir.graph.value import TRACKED_TYPES, Value
from ....ir.ops.base.axes import dimension, same_type
from ....ir.ops.base.constants import number
from ....ir.ops.base.facts import broadcast_shapes
from ....ir.ops.base.positive import is_filled
from ....ir.ops.concat import Concat
from ....ir.ops.expand import constant_expansion
from ....ir.ops.kinds import BROADCASTING, RESHAPES
from ....ir.ops.pad import Pad
from ....ir.ops.reductions import Reduce
from ....ir.ops.resize import RESIZES, Resize
from ....ir.ops.slice import Slice
from ....ir.types.dtypes import NATIVE, DType
from ....ir.types.value_types import Shape, static
from ...rewrite.patterns import P, rewrites
from ...rewrite.rewriter import Rewriter
from ...rule import rule


@rule(*RESHAPES, "Expand", "Tile", exact=True)
def same_shape(op: Op, build: Rewriter) -> Value | None:
    """Removes a Reshape, Flatten, Squeeze, Unsqueeze, Expand or Tile that does not change the shape."""
    x = op.operands[0]
    return x if same_type(x, op.result) or (op.kind == "Tile" and number(op.operands[1]) == 1) else None


@rule("Slice", exact=True)
def whole_slice(op: Op, build: Rewriter) -> Value | None:
    """Slice(x) -> x, if it takes every element in order."""
    x, cut = op.operands[0], Slice(op).windows
    if cut is None or not same_type(x, op.result):
        return None
    return x if all(window.step > 0 or dimension(x, axis) == 1 for axis, window in cut.items()) else None


@rule("Gather", exact=True)
def whole_gather(op: Op, build: Rewriter) -> Value | None:
    """Gather(x, [0, 1, ..., n - 1]) -> x, if the axis has dimension n."""
    x, indices = op.operands
    if indices.rank != 1 or not same_type(x, op.result):
        return None
    if (counting := indices.made_by("Range")) is not None:
        return x if (number(counting.operands[0]), number(counting.operands[2])) == (0, 1) else None
    positions = indices.elements()
    return x if positions is not None and positions == tuple(range(len(positions))) else None


@rule("Pad", exact=True)
def no_padding(op: Op, build: Rewriter) -> Value | None:
    """Pad(x) -> x, if all pads are zero."""
    pads = static(Pad(op).pads)
    return op.operands[0] if pads is not None and not any(pads) else None


@rule("Split", exact=True)
def single_part(op: Op, build: Rewriter) -> Value | None:
    """Split(x) -> x, if there is only one part."""
    return op.operands[0] if len(op.results) == 1 and same_type(op.operands[0], op.result) else None


@rule("Concat", exact=True)
def empty_parts(op: Op, build: Rewriter) -> Value | None:
    """Removes an operand of Concat that is empty along the concatenation axis."""
    axis = Concat(op).axis
    parts = [part for part in op.operands if not part.shape or part.shape[axis % len(part.shape)] != 0]
    if op.operands[0] not in parts and Concat(op).may_leave_gap and not any(map(is_filled, parts)):
        # If all are empty, onnxruntime takes the first one's other dimensions.
        parts.insert(0, op.operands[0])
    return build.op("Concat", *parts, axis=axis) if 0 < len(parts) < len(op.operands) else None


@rule(*RESIZES, exact=True)
def same_size(op: Op, build: Rewriter) -> Value | None:
    """Resize(x) -> x, if the scales are 1 or the sizes equal the shape of x."""
    return op.operand(0) if Resize(op).resampled_axes == () else None


@rule("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin")
def reduce_single_element(op: Op, build: Rewriter) -> Value | None:
    """Reduce(x) -> x for a sum, mean, product, minimum or maximum over axes of dimension 1.

    The result is squeezed if the op drops those axes.
    """
    x, axes = op.operands[0], Reduce(op).axes
    if axes is None or any(dimension(x, axis) != 1 for axis in axes):
        return None
    return x if Reduce(op).keeps_dims or not axes else build.op("Squeeze", x, axes=axes)


def _unexpanded(value: Value) -> tuple[Value | None, Shape | None]:
    """The value that this one repeats, and its shape. A filled tensor has no such value yet."""
    if (expand := value.made_by("Expand")) is not None:
        return expand.operands[0], expand.operands[0].shape
    return None, () if value.producer and value.fill is not None and value.dtype in NATIVE else None


def _may_hide_zero_divisor(op: Op) -> bool:
    """onnxruntime refuses an integer divisor of zero even if the result is empty."""
    if op.kind not in ("Div", "Mod") or op.result.dtype not in TRACKED_TYPES or number(op.operands[1]):
        return False
    return not is_filled(op.result)


@rule(*sorted(BROADCASTING), exact=True, since=8)
def implied_expand(op: Op, build: Rewriter) -> bool:
    """f(Expand(x), y) -> f(x, y), if the broadcasting of f gives the same shape.

    The same holds for a tensor that is filled with one value.
    """
    # A scalar takes another code path, which may round differently or pick the other of 0.0 and -0.0.
    picks = op.kind in ("Max", "Min", "Where") and op.result.dtype not in TRACKED_TYPES
    if op.result.shape is None or (build.options.exact and picks):
        return False
    for index, operand in enumerate(op.operands[:8]):
        source, shape = _unexpanded(operand)
        if shape is None or (index and _may_hide_zero_divisor(op)):
            continue
        shapes = [shape if position == index else other.shape for position, other in enumerate(op.operands)]
        if broadcast_shapes(shapes) == op.result.shape:
            operands = list(op.operands)
            operands[index] = source or build.constant(operand.fill)
            build.set_operands(op, operands)
            if op.kind in ("Pow", "Mod"):
                build.approximates()
            return True
    return False


@rewrites(P("Expand", P("Expand", "x", "_", shared=True), "target"), exact=True)
def expand_chain(op: Op, build: Rewriter, x: Value, target: Value) -> Value | None:
    """Expand(Expand(x, a), b) -> Expand(x, b), if b covers a."""
    shape = op.result.shape
    covers = shape is not None and broadcast_shapes([x.shape, target.elements()]) == shape
    return build.op("Expand", x, target) if covers else None


@rule("Expand", exact=True)
def constant_expand_target(op: Op, build: Rewriter) -> Value | None:
    """Expand(x, shape) -> Expand(x, constant), with 1 for each dimension that x already has."""
    x, target = op.operands
    shape = op.result.shape
    if target.producer is None or x.shape is None or shape is None:
        return None
    sizes = constant_expansion(x.shape, shape)
    return None if sizes is None else build.op("Expand", x, build.constant(sizes, DType.INT64))
