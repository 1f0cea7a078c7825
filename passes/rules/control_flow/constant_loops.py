"""Evaluating a Loop or Scan of constants, one iteration at a time, with the kernels of constant folding."""

from __future__ import annotations

import numpy as np

from ....ir.errors import Error
from ....ir.graph.captures import reads
from ....ir.graph.control import Iteration, trip_count
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.refusal import Refusal, require
from ....ir.ops.kinds import QUANTIZERS
from ....ir.tensors.tensor import Tensor
from ....ir.types.dtypes import Array
from ...interpret.calls import is_used
from ...rewrite.review import BEFORE_STEP, IN_EXACT_MODE
from ...rewrite.rewriter import Rewriter
from ...rewrite.trips import Trips
from ...rule import rule
from ..fold.constants import commit, entry_for
from ..fold.evaluation import Evaluation
from ..fold.intervals import is_unrounded
from ..fold.limits import MAX_INTERMEDIATE_BYTES, ledger_of

# How many ops may be evaluated for one loop, and for all loops of a run together.
MAX_LOOP_OPS, MAX_RUN_OPS = 4096, 16384
_TOO_LONG = "its iterations take too many ops to evaluate"


class _Spent:
    ops = 0


def _tensor(value: Value) -> Tensor:
    if value.tensor is None or not value.tensor.readable:
        raise Refusal("a value in its body is not available")
    return value.tensor


def _array(value: Value) -> Array:
    require(_tensor(value).nbytes <= MAX_INTERMEDIATE_BYTES, "an operand is too large")
    return _tensor(value).array()


class _Trips(Trips):
    """Computes copies of a body. Nothing reads them afterwards, so the rewriter erases them."""

    def __init__(self, loop: Iteration, op: Op, build: Rewriter) -> None:
        super().__init__(loop, op, build)
        self._constants = {value: build.constant(_tensor(value)) for value in list(loop.body.initializers)}
        self._size, self._spent = len(loop.body.walk()) + 1, build.table(_Spent, lasting=True)

    def require_room(self, trips: int) -> None:
        """Refuse unless the limits allow this many more iterations."""
        require((self.count + trips) * self._size <= MAX_LOOP_OPS, _TOO_LONG)
        require(self._spent.ops + trips * self._size <= MAX_RUN_OPS, _TOO_LONG)

    def run(self, arguments: list[Value]) -> None:
        self.require_room(1)
        self._spent.ops += self._size
        build, (copies, outputs) = self._build, self.add(arguments, self._constants)
        for output in outputs:  # only results with a user are computed
            build.op("Identity", output)
        for inner, copy in zip(self.loop.body.ops, copies, strict=True):
            if any(map(is_used, copy.results)):
                self._compute(copy, is_exact=build.options.exact or build.is_before_step(inner))

    def _compute(self, op: Op, *, is_exact: bool) -> None:
        build = self._build
        if (entry := entry_for(op, build)) is None:
            raise Refusal(f"{op.op_type} in its body cannot be folded")
        if is_exact and not entry.exact(op):
            require(not build.options.exact, IN_EXACT_MODE)
            require(is_unrounded(op, entry), BEFORE_STEP)
        if build.inference is not None:  # the shapes that a kernel's results must have
            build.inference.infer(op)
        Evaluation(op, entry, build).record()

    def results(self) -> list[Tensor]:
        require(self.count, "it has no iterations")
        tensors = list(map(_tensor, self.states))
        for values, axis in self.stacks():
            rows = list(map(_tensor, values))
            nbytes = sum(row.nbytes for row in rows)
            require(nbytes <= MAX_INTERMEDIATE_BYTES, f"its result of {nbytes:,} bytes is too large")
            ledger_of(self._build).hold(nbytes)
            tensors.append(Tensor.of(np.stack([row.array() for row in rows], axis), rows[0].dtype))
        return tensors


def _number(value: Value) -> int:
    number: int = _array(value).item()
    return number


def _run(op: Op, trips: _Trips, build: Rewriter) -> None:
    if op.kind == "Loop":
        trips.require_room(count if isinstance(count := trip_count(op), int) else 1)
        for arguments in trips.of_loop(_number):
            trips.run(arguments)
            _number(trips.going)  # the last condition must be well-formed too
        return
    arrays = {rows: np.moveaxis(_array(rows.whole), rows.axis, 0) for rows in trips.loop.scanned}
    length = max(map(len, arrays.values()))
    trips.require_room(length)
    for arguments in trips.of_scan(
        length, lambda rows, at: build.constant(arrays[rows][at, ...], rows.whole.dtype)
    ):
        trips.run(arguments)


def _computed(op: Op, loop: Iteration, build: Rewriter) -> list[Tensor | None] | None:
    failed, sources = ledger_of(build).failed, [value.tensor for value in reads(op)]
    if None in sources or failed.get(op) == sources:
        return None
    try:
        with np.errstate(all="ignore"):
            trips = _Trips(loop, op, build)
            _run(op, trips, build)
            pairs = zip(op.results, trips.results(), strict=True)
            return [tensor if is_used(result) else None for result, tensor in pairs]
    except Error:
        raise
    except Exception as failure:  # a malformed loop fails in many ways, and may never be reached
        build.refuse(str(failure) if isinstance(failure, Refusal) else f"an iteration raised {failure!r}")
    failed[op] = sources
    return None


@rule("Loop", "Scan", exact=True)
def loop_of_constants(op: Op, build: Rewriter) -> list[Value] | None:
    """Replaces a Loop or Scan that reads only constants with its results.

    Every op in every iteration must be one that constant folding can evaluate.
    """
    if any(operand.tensor is None and operand is not ABSENT for operand in op.operands):
        return None
    if (loop := Iteration.of(op)) is None or not any(map(is_used, op.results)):
        return None
    for inner in loop.body.ops:
        if inner.regions or inner.kind in QUANTIZERS or any(result.kept for result in inner.results):
            return None
    tensors = [result.tensor if is_used(result) else None for result in op.results]
    is_known = all(result.tensor is not None for result in op.results if is_used(result))
    found = tensors if is_known else _computed(op, loop, build)
    return commit(op, found, build) if found else None
