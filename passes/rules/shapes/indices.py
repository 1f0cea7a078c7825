"""Gathers and scatters whose indices just enumerate a tensor in order."""

from __future__ import annotations

from ....ir.analysis.ramps import Ramp, coordinates, counting, ramp, summed
from ....ir.dims.expressions import at_least, product
from ....ir.graph.op import Op
from ....ir.graph.value import Value, store
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.history import ALLOW_ZERO_SINCE, SLICE_OPERANDS_SINCE
from ....ir.ops.base.operator import op_axis
from ....ir.ops.base.positive import is_positive
from ....ir.ops.base.reshape_plan import reshape_plan
from ....ir.ops.gather import GatherND
from ....ir.ops.kinds import RESHAPES
from ....ir.ops.scatter import Scatter
from ....ir.types.value_types import Shape, TensorType
from ...rewrite.rewriter import Rewriter
from ...rule import rule


def _reshaped(build: Rewriter, x: Value, shape: Shape | None) -> Value | None:
    """x in another shape, using at most one op. That op may read the tensor that x was reshaped from."""
    inner = x.made_by(*RESHAPES)
    for source in [inner.operands[0], x] if inner else [x]:
        if plan := reshape_plan(source.shape, shape, build.opset):
            return plan(build, source)
    return None


def _visits_all(indices: Value, shape: Shape | None) -> bool:
    """Whether the rows of the indices list each position in the first axes of a shape once, in order."""
    columns, grid = coordinates(indices), (indices.shape or ())[:-1]
    if columns is None or shape is None or len(columns) > len(shape):
        return False
    # A negative index would count from the end of its own axis.
    if not all(at_least(term, 0) for column in columns for term in (column.offset, *column.strides)):
        return False
    sizes = shape[: len(columns)]
    places = summed([column.times(product(sizes[axis + 1 :])) for axis, column in enumerate(columns)])
    return product(grid) == product(sizes) and places == counting(grid)


@rule("Gather", exact=True, since=5)
def gather_in_order(op: Op, build: Rewriter) -> Value | None:
    """Gather(x, i) -> Reshape(x), if i enumerates the whole axis in order.

    An example is Flatten(x)[row * n + column].
    """
    x, indices = op.operands
    axis = op_axis(op)
    if axis is None or indices.shape is None or product(indices.shape) != known_shape(x)[axis]:
        return None
    return _reshaped(build, x, op.result.shape) if ramp(indices) == counting(indices.shape) else None


@rule("Gather", exact=True, since=SLICE_OPERANDS_SINCE)
def gather_of_row_starts(op: Op, build: Rewriter) -> Value | None:
    """Flatten(x)[row * n + column] -> Reshape(x[:, :t]), for all rows of x and the first t columns.

    That the last index is in range proves t <= n, so x must provably have a row. Decoders read their mask so.
    """
    flat, indices = op.operands
    flatten, total, grid = flat.made_by(*RESHAPES), indices.private_producer("Add"), indices.shape
    if flatten is None or total is None or grid is None or op_axis(op) != 0:
        return None
    x, axes = flatten.operands[0], [axis for axis, size in enumerate(grid) if size != 1]
    if x.shape is None or len(x.shape) != 2 or len(axes) != 2 or product((flat.shape or ())[1:]) != 1:
        return None
    (rows, length), (row_axis, column_axis) = x.shape, axes
    strides = tuple({row_axis: length, column_axis: 1}.get(axis, 0) for axis in range(len(grid)))
    if grid[row_axis] != rows or not is_positive(rows) or ramp(indices) != Ramp(0, strides):
        return None
    columns = next((term for term in total.operands if product(term.shape or ()) == grid[column_axis]), None)
    if columns is None:
        return None
    shape = rows, grid[column_axis]
    plan = reshape_plan(shape, op.result.shape, build.opset)
    assert plan is not None, "the result only has more axes of dimension 1"
    position = column_axis - len(grid) + (columns.rank or 0)
    end = build.op("Gather", build.op("Shape", columns), build.constant([position]))
    starts = build.op("Slice", x, starts=[0], ends=end, axes=[1])
    store(starts, "type", TensorType(x.dtype, shape))
    return plan(build, starts)


@rule("GatherND", exact=True)
def gather_by_ranges(op: Op, build: Rewriter) -> Value | None:
    """x[Range(m), Range(n)] -> Reshape(x), or Reshape(x[:m, :n]) if x may be larger than m by n."""
    x, indices = op.operands
    if GatherND(op).batch_dims:
        return None
    if _visits_all(indices, x.shape):
        return _reshaped(build, x, op.result.shape)
    return _corner(build, x, indices) if build.opset >= ALLOW_ZERO_SINCE else None


def _corner(build: Rewriter, x: Value, indices: Value) -> Value | None:
    """The Reshape also serves an empty result, whose other ranges may exceed x."""
    columns, grid = coordinates(indices), (indices.shape or ())[:-1]
    if columns is None or x.shape is None or len(columns) != x.rank:
        return None
    axes = [axis for axis, size in enumerate(grid) if size != 1]
    units = [Ramp(0, tuple(int(axis == own) for axis in range(len(grid)))) for own in axes]
    # Any valid index into an axis of dimension 1 selects its only element.
    long = [axis for axis, size in enumerate(x.shape) if size != 1 or columns[axis] in units]
    if [columns[axis] for axis in long] != units or (target := _expand_target(indices, grid)) is None:
        return None
    if cut := {axis: own for axis, own in zip(long, axes, strict=True) if grid[own] != x.shape[axis]}:
        ends = build.op("Gather", target, build.constant(list(cut.values()), target.dtype))
        x = build.op("Slice", x, starts=[0] * len(cut), ends=ends, axes=list(cut))
    return build.op("Reshape", x, target, allowzero=1)


def _expand_target(indices: Value, grid: Shape) -> Value | None:
    """The shape that the columns of the indices were expanded to, if they are removed with their user."""
    if (concat := indices.private_producer("Concat")) is None:
        return None
    for column in concat.operands:
        reshape = column.private_producer(*RESHAPES)
        expand = reshape.operands[0].private_producer("Expand") if reshape else None
        if expand and expand.operands[1].elements() == grid:
            return expand.operands[1]
    return None


@rule("ScatterND", exact=True)
def scatter_over_everything(op: Op, build: Rewriter) -> Value | None:
    """ScatterND(x, i, updates) -> updates, if i lists every position of x in order."""
    x, indices, updates = op.operands
    if not Scatter(op).overwrites or not _visits_all(indices, x.shape):
        return None
    return _reshaped(build, updates, x.shape)
