"""Running one kernel: from an op with known operands to a tensor for each result."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.kernels import Deferred, Kernel
from ....ir.ops.base.refusal import Refusal, require
from ....ir.tensors.pieces import Piece
from ....ir.tensors.tensor import SMALL, Tensor, packed_size
from ....ir.types.dtypes import Array, DType, dtype_of
from ....ir.types.value_types import TensorType, static
from ...interpret.calls import force, is_used, keywords_of, plans_of
from ...rewrite.rewriter import Rewriter
from .limits import MANY_PARTS, MAX_GROWTH_BYTES, MAX_INTERMEDIATE_BYTES, ledger_of

_POINTER = 8


class OverBudget(Refusal):
    """Unlike other refusals, this one may be temporary, since an operand can lose its other users."""

    def __init__(self, nbytes: int) -> None:
        super().__init__(f"its {nbytes:,} bytes would grow the file past the size threshold")


class Evaluation:
    """Every size is checked before anything of that size is allocated."""

    def __init__(self, op: Op, entry: Kernel, build: Rewriter) -> None:
        self._op, self._entry, self._build = op, entry, build
        self._operands = [operand.tensor for operand in op.operands]
        self._sources = [tensor for tensor in self._operands if tensor is not None]
        self._operand_bytes = sum(tensor.nbytes for tensor in self._sources)
        self._keywords = keywords_of(op) | ({"outputs": len(op.results)} if entry.counted else {})

    def results(self) -> list[Tensor | None]:
        """None stands for a result that nothing reads."""
        op, data = self._op, self._entry.data
        inferred = [(v.dtype, shape) for v in op.results if (shape := static(v.shape)) is not None]
        self._admit(sum(packed_size(dtype, math.prod(shape)) for dtype, shape in inferred))
        require(self._operand_bytes <= ledger_of(self._build).operand_limit, "its operands are too large")
        unread = [t is not None and k < data and t.nbytes > SMALL for k, t in enumerate(self._operands)]
        outcomes = self._call(unread)
        used = [(k, result) for k, result in enumerate(op.results) if is_used(result)]
        require(used[-1][0] < len(outcomes), "the kernel gives too few results")
        for index, result in used:
            _check_type(result, dtype_of(outcomes[index].dtype), outcomes[index].shape)
        sizes = {index: self._size(outcomes[index]) for index, _ in used}
        self._admit(sum(sizes.values()))

        tensors: list[Tensor | None] = [None] * len(op.results)
        for index, size in sizes.items():
            outcome = outcomes[index]
            deferrable = outcome.lazy and outcome.dtype.kind != "O"
            if outcome.compute and outcome.piece and deferrable and (size > SMALL or any(unread)):
                tensors[index] = self._pieced(outcome, outcome.piece, size)
                continue
            if size > SMALL:
                ledger_of(self._build).spend(0, sum(map(_recomputed, self._sources)))
            if outcome.compute is None:
                tensors[index] = self._held(self._sources[0].reshaped(outcome.shape))
            elif deferrable and size > SMALL:
                tensors[index] = self._deferred(index, outcome)
            else:
                ledger_of(self._build).spend(outcome.work, size)
                ledger_of(self._build).hold(size)
                if any(unread):
                    outcomes, unread = self._call(()), []
                tensors[index] = Tensor.of(force(outcomes[index]))
        return tensors

    def record(self) -> None:
        """Compute the results that are read, and leave the op in place."""
        for result, tensor in zip(self._op.results, self.results(), strict=True):
            if tensor is not None:
                self._build.record_contents(result, tensor)

    def _admit(self, nbytes: int) -> None:
        if nbytes > MAX_INTERMEDIATE_BYTES and not self._build.affords(nbytes, [self._op]):
            raise OverBudget(nbytes)
        require(
            nbytes <= self._operand_bytes + MAX_GROWTH_BYTES, f"its result of {nbytes:,} bytes is too large"
        )

    def _size(self, plan: Deferred) -> int:
        """For strings, the size is only a bound."""
        count = math.prod(plan.shape)
        if plan.dtype.kind != "O":
            return packed_size(dtype_of(plan.dtype), count)
        texts = [tensor.storage for tensor in self._sources if isinstance(tensor.storage, tuple)]
        return count * (_POINTER + sum(max(map(len, items), default=0) for items in texts))

    def _call(self, unread: Sequence[bool]) -> list[Deferred]:
        arrays: list[Array | None] = []
        for index, tensor in enumerate(self._operands):
            if tensor is not None and unread and unread[index]:
                arrays.append(np.broadcast_to(np.zeros((), tensor.dtype.numpy), tensor.shape))
                continue
            if tensor is not None and tensor.nbytes > SMALL:
                ledger_of(self._build).spend(0, tensor.nbytes + _recomputed(tensor))
            arrays.append(None if tensor is None else tensor.array())
        return plans_of(self._entry.function(*arrays, **self._keywords))

    def _pieced(self, plan: Deferred, piece: Piece, size: int) -> Tensor:
        ledger, sources = ledger_of(self._build), list(self._sources)
        count = math.prod(plan.shape)
        if count * MANY_PARTS <= sources[0].size:
            sources[0] = ledger.for_cutting(sources[0])
        for source in sources:
            if source.piecewise:
                ledger.spend(0, min(source.nbytes, size) * source.steps)
            else:
                ledger.spend(0, source.nbytes + _recomputed(source))
        return self._held(Tensor.pieced(dtype_of(plan.dtype), plan.shape, piece, sources))

    def _deferred(self, index: int, plan: Deferred) -> Tensor:
        # The recipe outlives the run, so it holds neither the op nor the rewriter.
        function, keywords = self._entry.function, self._keywords
        present = [tensor is not None for tensor in self._operands]

        def compute(*arrays: Array) -> Array:
            given = iter(arrays)
            operands = [next(given) if there else None for there in present]
            return force(plans_of(function(*operands, **keywords))[index])

        return self._held(Tensor.derived(dtype_of(plan.dtype), plan.shape, compute, self._sources))

    def _held(self, tensor: Tensor) -> Tensor:
        """The end of a long chain of recipes is computed at once."""
        if isinstance(tensor.storage, bytes) and tensor.storage is not self._sources[0].storage:
            ledger_of(self._build).hold(tensor.nbytes)
        return tensor


def _recomputed(tensor: Tensor) -> int:
    """About how many bytes are written each time that a recipe is read."""
    return tensor.nbytes * tensor.steps


def _check_type(result: Value, dtype: DType, shape: tuple[int, ...]) -> None:
    require(min(shape, default=0) >= 0, "a dimension is negative")
    known = result.shape
    agrees = (
        isinstance(result.type, TensorType | None)
        and result.dtype in (dtype, DType.UNDEFINED)
        and (known is None or len(known) == len(shape))
        and all(a == b for a, b in zip(known or (), shape, strict=False) if isinstance(a, int))
    )
    if not agrees:
        raise Refusal(f"the kernel gives {dtype.short}{list(shape)}, which is not the result's type")
