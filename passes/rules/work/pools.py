"""Moving a layer after a mean, a sum or an average pool, where the tensor is smaller."""

from __future__ import annotations

from collections.abc import Sequence

from ....ir.analysis.enlargements import keeps_constants
from ....ir.analysis.quantizers import touches_quantizer
from ....ir.dims.expressions import at_least, product
from ....ir.graph.attributes import REDUCTIONS
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axes import broadcasts_into, either_order
from ....ir.ops.base.construction import rebuild
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.history import NUMPY_BROADCASTING
from ....ir.ops.base.operator import axis_map
from ....ir.ops.base.positive import has_pixels
from ....ir.ops.base.traits import Trait
from ....ir.ops.kinds import LAYERS, having
from ....ir.ops.linear import as_layer
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .pointwise import QUANTIZED, Pointwise


@rule(*having(Trait.SUMS), since=NUMPY_BROADCASTING)
def layer_after_pooling(op: Op, build: Rewriter) -> Value | None:
    """Mean(x @ w + b) -> Mean(x) @ w + b.

    The same holds for Gemm and a 1x1 Conv, and for average pools. After a sum over n positions, the bias
    becomes n * b.
    """
    layer, addend = _layer_behind(op.operands[0])
    found = axis_map(op) if layer else None
    if layer is None or found is None:
        return None
    axes = [axis for axis, label in enumerate(found.operands[0] or ()) if label in found.mixed]
    if layer.axis in axes:
        return None
    if layer.op.kind == "Conv" and op.kind == "AveragePool" and not has_pixels(op.result):
        build.refuse("the pool may leave no pixels, and a Conv refuses such an image")
        return None
    x, weight, bias = (layer.op.operand(index) for index in range(3))
    if touches_quantizer(layer.op.operands, [op.result]):
        build.refuse(QUANTIZED)
        return None
    may_be_empty = _may_be_empty(layer, axes)
    terms = [term.tensor for term in (bias, addend) if term is not ABSENT]
    if may_be_empty and not all(term is not None and term.is_finite() for term in [*terms, layer.weight]):
        build.refuse("there may be no positions, and a weight or bias that is not finite would then give NaN")
        return None
    is_scaled = bool(terms) and (may_be_empty or not keeps_constants(op))
    if is_scaled and (op.kind not in REDUCTIONS or as_layer(layer.op).beta != 1):
        build.refuse("the bias would contribute a different amount")
        return None
    # Only a MatMul with a matrix takes an operand of any rank, and keeps that rank.
    squeezes = op.result.rank != x.rank and (layer.op.kind != "MatMul" or weight.rank != 2)
    (pooled,) = rebuild(build, op, [x, *op.operands[1:]], **({"keepdims": 1} if squeezes else {}))
    (result,) = rebuild(build, layer.op, [pooled, weight, ABSENT if is_scaled else bias])
    for term in (bias if is_scaled else ABSENT, addend):
        if term is not ABSENT:
            term = build.op("Reshape", term, shape=[-1] + [1] * ((x.rank or 0) - layer.axis - 1))
            term = build.op("Mul", term, _bias_factor(build, op, x, axes)) if is_scaled else term
            result = build.op("Add", result, term)
    return build.op("Squeeze", result, axes=axes) if squeezes else result


def _layer_behind(value: Value) -> tuple[Pointwise | None, Value]:
    """The layer that feeds only this value, and the per-channel bias that an Add gives it, if any."""
    if (add := value.private_producer("Add")) is None:
        return Pointwise.of(value.private_producer(*LAYERS)), ABSENT
    for result, addend in either_order(add):
        layer = Pointwise.of(result.private_producer(*LAYERS))
        if layer and broadcasts_into(addend.shape, layer.shape_for((1,) * (result.rank or 0))):
            return layer, addend
    return None, ABSENT


def _may_be_empty(layer: Pointwise, axes: Sequence[int]) -> bool:
    """A mean over no positions contains no bias. A convolution does not run on an empty image."""
    shape = known_shape(layer.op.result)
    return not all(at_least(shape[axis], 1) for axis in axes if layer.op.kind != "Conv" or axis < layer.axis)


def _bias_factor(build: Rewriter, reduction: Op, x: Value, axes: Sequence[int]) -> Value:
    """How many times the result contains the bias: n in a sum of n positions, and min(n, 1) in a mean."""
    if isinstance(known := product(known_shape(x)[axis] for axis in axes), int):
        count = build.constant(known, x.dtype)
    else:
        sizes = build.op("Gather", build.op("Shape", x), build.constant(list(axes)))
        count = build.op("Cast", sizes if len(axes) == 1 else build.op("ReduceProd", sizes), to=int(x.dtype))
    return build.op("Min", count, build.constant([1], x.dtype)) if keeps_constants(reduction) else count
