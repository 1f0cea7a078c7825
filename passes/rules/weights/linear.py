"""Choosing between Gemm and MatMul for a linear layer, whichever takes fewer ops."""

from __future__ import annotations

from ....ir.dims.expressions import at_least
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axes import broadcasts_into
from ....ir.ops.base.construction import rebuild
from ....ir.ops.base.history import NUMPY_BROADCASTING
from ....ir.ops.base.reshape_plan import reshape_plan
from ....ir.ops.kinds import RESHAPES
from ....ir.ops.matmul import MatrixProduct
from ....ir.ops.transpose import Transpose
from ....ir.tensors.weights import permuted
from ....ir.types.dtypes import IEEE_FLOATS
from ...rewrite.patterns import P, rewrites
from ...rewrite.portability import introduces
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .affine.edits import can_replace


@introduces("broadcast addend")
@rewrites(P("Add", P(("MatMul", "Gemm"), "_", "_", name="product"), "addend"), since=NUMPY_BROADCASTING)
def matmul_add_to_gemm(op: Op, build: Rewriter, product: Op, addend: Value) -> list[Value] | None:
    """a @ b + c -> Gemm(a, b, c) for matrices, unless c broadcasts the product."""
    value = product.result
    if value.dtype not in IEEE_FLOATS or not broadcasts_into(addend.shape, value.shape):
        return None
    if not MatrixProduct(product).can_be_gemm:
        return None
    return rebuild(build, product, [*product.operands[:2], addend], "Gemm", beta=None)


@introduces("transA")
@rule("Transpose", since=NUMPY_BROADCASTING)
def transpose_into_gemm(op: Op, build: Rewriter) -> bool:
    """Gemm(Transpose(a), b) -> Gemm(a, b, transA=1). The same holds for b, and for a MatMul of matrices."""
    x, result = op.operands[0], op.result
    if Transpose(op).perm != (1, 0) or result.dtype not in IEEE_FLOATS or x.made_by("DequantizeLinear"):
        return False
    for user, index in result.uses:
        if index > 1 or not MatrixProduct(user).can_be_gemm or user.result.kept:
            return False
    users = result.users
    for user in users:
        layer = MatrixProduct(user)
        flags = ("transA", layer.x, layer.transposes_x), ("transB", layer.weight, layer.transposes_weight)
        flipped = {name: int(not is_set) for name, operand, is_set in flags if operand is result}
        operands = [x if operand is result else operand for operand in user.operands]
        build.at(user)
        build.replace_op(user, rebuild(build, user, operands, "Gemm", **flipped))
    return bool(users)


_FLATTEN = P(RESHAPES, "x", ..., name="flatten", shared=True)


@rewrites(P(RESHAPES, P(("MatMul", "Gemm"), _FLATTEN, ..., name="gemm"), ...), since=NUMPY_BROADCASTING)
def flattened_gemm_to_matmul(op: Op, build: Rewriter, x: Value, flatten: Op, gemm: Op) -> Value | None:
    """Reshape(Gemm(Reshape(x, [-1, K]), w, b), [..., N]) -> x @ w + b, where x has shape [..., K].

    An x of another shape is reshaped first, if that saves an op or a computed Reshape target.
    """
    layer = MatrixProduct(gemm)
    if op.result.dtype not in IEEE_FLOATS or not (gemm.kind == "MatMul" or layer.can_be_gemm):
        return None
    if layer.transposes_x or layer.alpha != 1:
        return None
    weight, bias, shape = layer.weight, layer.bias, op.result.shape
    if shape is None or len(shape) < 3 or weight.shape is None or len(weight.shape) != 2:
        return None
    inner, columns = weight.shape[layer.input_axis], weight.shape[layer.output_axis]
    rows = (*shape[:-1], inner)
    plan = reshape_plan(x.shape, rows, build.opset)
    if plan is None or shape[-1] != columns:
        return None
    if x.shape != rows:
        gains = bias is ABSENT or (op.operand(1).producer is not None and not layer.transposes_weight)
        if not gains or not at_least(columns, 1) or flatten.result.sole_user is None:
            return None
    if bias is not ABSENT and (layer.beta != 1 or not broadcasts_into(bias.shape, (1, columns))):
        return None
    if layer.transposes_weight:
        if (tensor := weight.tensor) is None:
            return None
        turned = permuted(tensor, (1, 0))
        if not can_replace(build, op, [(weight, turned)]):
            return None
        weight = build.constant(turned)
    product = build.op("MatMul", plan(build, x), weight)
    return product if bias is ABSENT else build.op("Add", product, bias)
