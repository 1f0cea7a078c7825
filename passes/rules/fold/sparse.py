"""Converting sparse forms to dense tensors."""

from __future__ import annotations

import math

import numpy as np

from ....ir.errors import warn
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.refusal import Refusal, require
from ....ir.tensors.tensor import SparseTensor, Tensor, packed_size
from ....ir.tensors.windows import strides_of
from ....ir.types.dtypes import Array, DType
from ....ir.types.value_types import MAX_RANK, SparseTensorType, static
from ...rewrite.budget import stored_bytes
from ...rewrite.rewriter import Rewriter
from ...rule import REGION, rule
from .constants import commit
from .evaluation import OverBudget
from .limits import MAX_GROWTH_BYTES, MAX_INTERMEDIATE_BYTES, ledger_of

_INDEX_TYPES = (DType.INT32, DType.INT64)


@rule("ScatterND", "ScatterElements", "Scatter", exact=True)
def scatter_nothing(op: Op, build: Rewriter) -> Value | None:
    """Scatter(data, indices, updates) -> data, if the shapes show that there is nothing to write."""
    # The last axis of ScatterND's indices is a depth: with depth 0, an entry replaces the whole tensor.
    entries = (op.operand(1).shape or ())[: -1 if op.kind == "ScatterND" else None]
    return op.operand(0) if 0 in entries or 0 in (op.operand(2).shape or ()) else None


@rule("ai.onnx.converters.tensorflow::SparseToDense", exact=True)
def sparse_to_dense(op: Op, build: Rewriter) -> Value | list[Value] | None:
    """SparseToDense(indices, shape, values, default) -> a constant, if its entries are constant or absent.

    If there are no entries and the result is too large or has a dynamic shape, it becomes Expand(default,
    shape).
    """
    if len(op.operands) != 4 or len(op.results) != 1:
        return None
    indices, shape, values, default = op.operands
    tensors, failed = [operand.tensor for operand in op.operands], ledger_of(build).failed
    if failed.get(op) == tensors:
        return None
    empty = (indices.shape or ())[:1] == (0,)
    try:
        dense = op.result.tensor or _dense_result(op, empty, build)
    except OverBudget as refusal:
        build.refuse(str(refusal))
        dense = None
    except Refusal as refusal:
        if op not in failed:
            warn(f"{op.label} is left unchanged: {refusal}")
        failed[op] = tensors
        build.refuse(str(refusal))
        return None
    expands = empty and build.opset >= 9 and default.rank == 0 and shape.rank == 1
    if dense is not None and (not expands or build.affords(dense.nbytes, [op])):
        return commit(op, [dense], build)
    if not expands or shape.dtype not in _INDEX_TYPES or indices.dtype != shape.dtype or not values.dtype:
        return None
    return build.op(
        "Expand", default, shape if shape.dtype == DType.INT64 else build.op("Cast", shape, to=DType.INT64)
    )


def _dense_result(op: Op, empty: bool, build: Rewriter) -> Tensor | None:
    """None if an operand is not known yet."""
    indices, shape, values, default = op.operands
    if indices.dtype and shape.dtype:
        require(indices.dtype == shape.dtype, "its indices and its shape differ in type")
        require(shape.dtype in _INDEX_TYPES, "its indices are neither int32 nor int64")
    if values.dtype and default.dtype:
        require(values.dtype == default.dtype, "its values and its default differ in type")
    sizes = static(shape.elements())
    if sizes is None:
        return None
    require(shape.rank == 1, "its shape is not a vector")
    require(min(sizes, default=0) >= 0, "a dimension is negative")
    if default.tensor is None or not (empty or (indices.tensor and values.tensor)):
        return None
    require(default.tensor.size == 1, "its default is not one element")
    fill = default.tensor.array().reshape(())
    if empty or not indices.tensor or not values.tensor:
        return _dense(sizes, np.zeros((0, len(sizes)), np.int64), Tensor.of(fill), fill, build, [op])
    given = indices.tensor.array()
    coordinates = given if given.ndim > 1 else given.reshape(-1, 1)
    require(coordinates.shape[1:] == (len(sizes),), "its indices do not fit the rank of its shape")
    require(values.shape in ((), coordinates.shape[:1]), "it has different numbers of values and indices")
    return _dense(sizes, coordinates, values.tensor, fill, build, [op])


def _dense(
    shape: tuple[int, ...], indices: Array, values: Tensor, fill: Array, build: Rewriter, going: list[Op]
) -> Tensor:
    """`fill` with `values` at `indices`, flat positions or rows of coordinates. The last one wins."""
    count = math.prod(shape)
    bounds = shape if indices.ndim == 2 else (count,)
    if values.dtype == DType.STRING:
        nbytes = count * (len(fill.item()) + 8) + values.nbytes * (1 if values.shape else len(indices))
    else:
        nbytes = packed_size(values.dtype, count)
    if nbytes > MAX_GROWTH_BYTES or (nbytes > MAX_INTERMEDIATE_BYTES and not build.affords(nbytes, going)):
        raise OverBudget(nbytes)
    require(len(shape) <= MAX_RANK and math.prod(filter(None, shape)) < 1 << 56, "its shape is too large")
    require(((indices >= 0) & (indices < np.array(bounds, np.int64))).all(), "an index is out of range")
    strides = np.array(strides_of(shape), np.int64)
    positions = indices @ strides if indices.ndim == 2 else indices
    if values.dtype == DType.STRING:
        ledger_of(build).hold(nbytes)

    def compute(entries: Array) -> Array:
        dense = np.full(count, fill, entries.dtype)
        dense[positions] = entries
        return dense

    return Tensor.derived(values.dtype, shape, compute, [values])


def _densified(sparse: SparseTensor, build: Rewriter, going: list[Op]) -> Tensor:
    values, indices = sparse.values, sparse.indices
    if values is None or not values.readable or (indices is not None and not indices.readable):
        raise Refusal("its data is not available")
    positions = np.zeros(0, np.int64) if indices is None else indices.array()
    forms = ((values.size,), (values.size, len(sparse.shape)))
    well_formed = positions.dtype.kind == "i" and positions.shape in forms and len(values.shape) == 1
    require(well_formed and min(sparse.shape, default=0) >= 0, "it is malformed")
    zero = np.array(b"", object) if values.dtype == DType.STRING else np.zeros((), values.dtype.numpy)
    return _dense(sparse.shape, positions, values, zero, build, going)


@rule("Constant", exact=True)
def sparse_constant(op: Op, build: Rewriter) -> list[Value] | None:
    """Constant(sparse_value) -> a dense initializer, if that fits the size threshold."""
    sparse = op.attr("sparse_value")
    if not isinstance(sparse, SparseTensor) or len(op.results) != 1:
        return None
    try:
        return commit(op, [op.result.tensor or _densified(sparse, build, [op])], build)
    except Refusal as refusal:
        build.refuse(str(refusal))
        return None


@rule(REGION, exact=True)
def sparse_initializer(op: Op, build: Rewriter) -> bool:
    """Replaces a sparse initializer with a dense one, if that fits the size threshold."""
    region, changed = build.region, False
    for value, data in list(region.initializers.items()):
        if not isinstance(data, SparseTensor) or not _read_as_dense(value) or value in region.params:
            continue
        try:
            dense = _densified(data, build, [])
        except Refusal:
            continue
        # Growth is counted only when the rule returns, so what it has added so far is not yet charged.
        if build.affords(dense.nbytes - stored_bytes(data) + max(build.change.growth, 0), []):
            value.declared, changed = None, True
            build.replace(value, build.constant(dense))
            build.release([value])
    return changed


def _read_as_dense(value: Value) -> bool:
    """A runtime densifies it for standard ops. Any other op, or an output of sparse type, needs it sparse."""
    if value.kept or not value.uses:
        return False
    for user, index in value.uses:
        declared = user.region.ports[index].type if user.is_terminator and user.region else None
        if user.domain or isinstance(declared, SparseTensorType):
            return False
    return True
