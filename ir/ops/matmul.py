"""The matrix products."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..dims.expressions import Dim, broadcast, product, unknown
from ..graph.raw_builder import RawBuilder
from ..graph.value import ABSENT, Value
from ..types.dtypes import Array
from ..types.value_types import Shape, TensorType, with_rank
from .base.axes import last_two_swapped
from .base.axis_map import (
    AxisMap,
    Layout,
    Rebuild,
    by_equation,
    by_first_axis,
    from_right,
    is_end,
    mapped,
    rebuilt,
)
from .base.construction import dtype_of, rank_of, scaled, transposed
from .base.conversion import Earlier, Editor, Steps, loose_constant, numpy_broadcasting
from .base.facts import Inferred, RankError, broadcast_shapes, known_shape, unify
from .base.faults import broadcast_faults
from .base.history import NUMPY_BROADCASTING
from .base.kernels import Deferred, as_int32, common_type, integral, is_float, widened
from .base.marks import decomposition, lowers_from, raises_to
from .base.operator import Stated, Uncounted, kernel, operator
from .base.refusal import require, supported
from .base.traits import Trait
from .linear import Layer

# From this opset on, the first operand of a Gemm may have any rank.
_BATCHED_GEMM_SINCE = 29
# NumPy multiplies integer matrices without BLAS, about this many times slower.
_WITHOUT_BLAS = 8
_FLOAT_LAYER = Trait.WEIGHS | Trait.MULTIPLIES_MATRICES | Trait.ROUNDS_FREELY

operator("Det GroupedMatMul")(Uncounted)


def product_shape(a: Shape | None, b: Shape | None) -> Shape | None:
    if not a or not b:
        return None
    unify(a[-1], b[-2:][0])
    batch = broadcast_shapes([a[:-2], b[:-2]]) or ()
    return batch + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def swapped(build: RawBuilder, x: Value, rank: int) -> Value:
    """x with its last two axes swapped."""
    return transposed(build, x, last_two_swapped(rank)) if rank > 1 else x


class MatrixProduct(Layer):
    """x @ weight, after the transpositions that the attributes ask for."""

    transposes_weight = Stated("transB", False)
    channel_axis = -1

    @property
    def output_axis(self) -> int:
        return 0 if self.transposes_weight else 1

    @property
    def can_be_gemm(self) -> bool:
        """Whether the op is a Gemm of matrices, or a MatMul that can become one.

        Runtimes have integer kernels for a MatMul of dequantized operands that they lack for Gemm.
        """
        op = self.op
        if op.kind == "Gemm":
            return op.version < _BATCHED_GEMM_SINCE or self.x.rank == 2
        return op.kind == "MatMul" and all(
            x.rank == 2 and not x.made_by("DequantizeLinear") for x in op.operands
        )

    def as_multiplied(self, a: Shape, b: Shape) -> tuple[Shape, Shape]:
        """The shapes of both factors after their transpositions."""

        def turned(shape: Shape, batch: bool, last_two: bool) -> Shape:
            shape = (*shape[1:-1], shape[0], shape[-1]) if batch else shape
            return shape[:-2] + shape[-2:][::-1] if last_two else shape

        batch_a, batch_b = self.op.attr("transBatchA"), self.op.attr("transBatchB")
        return turned(a, batch_a, self.transposes_x), turned(b, batch_b, self.transposes_weight)

    def by_rows(self) -> AxisMap | None:
        """The map of a quantized product, in which only the first axis is independent."""
        scalars = all(
            x is ABSENT or (x.rank or 0) < 2 for x in self.op.operands if x not in (self.x, self.weight)
        )
        if not scalars or self.transposes_x or min(self.x.rank or 0, self.weight.rank or 0) < 2:
            return None
        has_batches = (self.op.result.rank or 0) > 2
        return by_first_axis(self.op, (0, self.op.operands.index(self.weight, 1)) if has_batches else (0,))

    def multiply_adds(self) -> Dim:
        """It uses the shapes of the operands, because the results of most vendor ops cannot be inferred."""
        a, b = self.as_multiplied(known_shape(self.x), known_shape(self.weight))
        inner = a[-1] if isinstance(a[-1], int) else b[-2:][0]
        rank = max(len(a), len(b), 2) - 2
        left, right = (with_rank(shape[:-2], rank) for shape in (a, b))
        return product([*map(broadcast, left, right), *a[-2:-1], inner, b[-1] if len(b) > 1 else 1])


@operator("MatMul", _FLOAT_LAYER)
@operator("MatMulInteger QLinearMatMul")
class MatMul(MatrixProduct):
    @property
    def keeps_layout(self) -> bool:
        return self.has_scales

    def infer(self) -> Inferred:
        return TensorType(self.result_dtype, product_shape(self.x.shape, self.weight.shape))

    def axis_map(self) -> AxisMap | None:
        """b m *, b * n -> b m n. Against a matrix or vector, all other axes of the first factor are alike."""
        op, a, b = self.op, self.x, self.weight
        if self.has_scales:
            return self.by_rows()
        if not a.rank or not b.rank or op.operand(2).rank:
            return None
        batch = tuple(range(max(a.rank, b.rank) - 2))
        m, k, n = range(len(batch), len(batch) + 3)
        first, second = from_right((*batch, m, k), a), from_right((*batch, k, n), b) if b.rank > 1 else (k,)
        zero_point = from_right((n,), op.operand(3)) if op.operand(3).rank == 1 else None
        if (op.operand(3).rank or 0) > 1:
            return None

        def plan(new: Layout) -> Rebuild | None:
            left, right, result = new.operands[0] or (), new.operands[1] or (), new.results[0]
            columns = right[-1:] if len(right) > 1 else ()
            if left[-1] != k or right[-1 - len(columns)] != k or new.operands[3:] not in ((), (zero_point,)):
                return None
            outer = max(left[:-2], right[:-2], key=len)
            is_aligned = is_end(left[:-2], outer) and is_end(right[:-2], outer)
            return rebuilt(op) if is_aligned and result == outer + left[-2:-1] + columns else None

        result = batch + (m,) * (a.rank > 1) + (n,) * (b.rank > 1)
        found = mapped(op, [first, second, None, zero_point], [result], [k], plan, runs=[(k, n)])
        return found and found._replace(stretched=frozenset((0, 1, 3)))


@operator("Gemm", _FLOAT_LAYER | Trait.ADDS_BIAS)
class Gemm(MatrixProduct):
    def infer(self) -> Inferred:
        """onnxruntime takes a vector for x in every opset."""
        dtype, is_general = self.result_dtype, self.op.version >= _BATCHED_GEMM_SINCE
        if is_general and self.x.shape is None:
            return TensorType(dtype)
        a, b = ((unknown(), unknown()) if x.shape is None else x.shape for x in (self.x, self.weight))
        if len(b) != 2 or not (a if is_general else len(a) == 2):
            is_certain = 1 not in (len(a), len(b))
            raise RankError(f"the operands have ranks {len(a)} and {len(b)}", is_certain=is_certain)
        a, b = self.as_multiplied(a, b)
        unify(a[-1], b[0])
        return TensorType(dtype, (*a[:-1], b[1]))

    def faults(self) -> Iterator[str]:
        return broadcast_faults(self.op, 2)

    def axis_map(self) -> AxisMap | None:
        a, b = "* m" if self.transposes_x else "m *", "n *" if self.transposes_weight else "* n"
        return by_equation(self.op, f"{a}, {b}, ~m n -> m n")

    @decomposition()
    def gemm_as_matmul(self, build: RawBuilder) -> Value:
        """Gemm(a, b, c) -> alpha * (a @ b) + beta * c, with a Transpose for transA and transB."""
        a, b = (
            swapped(build, x, rank_of(x) if self.op.version >= _BATCHED_GEMM_SINCE else 2) if turns else x
            for x, turns in ((self.x, self.transposes_x), (self.weight, self.transposes_weight))
        )
        y = scaled(build, build.op("MatMul", a, b), self.alpha)
        if self.bias is ABSENT or self.beta == 0:
            return y
        return build.op("Add", y, scaled(build, self.bias, self.beta))

    @raises_to(NUMPY_BROADCASTING, needs_facts=True)
    def broadcast_as_numpy(self, edit: Editor) -> Steps:
        return numpy_broadcasting(self.op, edit)

    @lowers_from(_BATCHED_GEMM_SINCE)
    def of_matrices(self, form: Earlier) -> None:
        require(self.x.rank == 2, "for a rank other than 2")

    @lowers_from(11)
    def with_bias(self, form: Earlier) -> None:
        if self.bias is ABSENT:
            form.operands[2:] = [loose_constant(np.zeros(1, dtype_of(self.x).numpy))]


@kernel("MatMul", exact=integral, data=2)
def matmul(a: Array, b: Array) -> Deferred:
    dtype, inner = common_type(a, b), a.shape[-1]
    require(is_float(dtype) or dtype.kind in "iu", "the operator is not defined for this type")
    require(inner == b.shape[-2 if b.ndim > 1 else 0], "the inner dimensions differ")
    columns = b.shape[-1:] if b.ndim > 1 else ()
    shape = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + columns
    work = math.prod(shape) * inner * (1 if is_float(dtype) else _WITHOUT_BLAS)
    return Deferred(shape, dtype, lambda: np.matmul(widened(a), widened(b)), False, work)


@kernel("Gemm", since=_BATCHED_GEMM_SINCE, data=3)
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 0,
) -> Deferred:
    """From opset 29 on, `a` may have any rank."""
    require(b.ndim == 2 and is_float(a.dtype), "the operands are not float matrices")
    a, b = a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b.T if transB else b
    plan = matmul(a, b)

    def compute() -> Any:
        product = alpha * (widened(a) @ widened(b))
        return product if c is None or not beta else product + beta * widened(np.broadcast_to(c, plan.shape))

    return plan._replace(compute=compute)


@kernel("Gemm", data=3)
def gemm_of_matrices(a: Array, *others: Array, **attributes: Any) -> Deferred:
    supported(a.ndim == 2, "only onnxruntime takes a vector for a matrix")
    return gemm(a, *others, **attributes)


@kernel("MatMulInteger")
def matmul_integer(a: Array, b: Array, a_zero: Any = None, b_zero: Any = None) -> Deferred:
    supported(a_zero is None or a_zero.size == 1, "runtimes disagree on a zero point for each row")
    left = a.astype(float) - (0 if a_zero is None else a_zero.item())
    return as_int32(matmul(left, b.astype(float) - (0 if b_zero is None else b_zero)))
