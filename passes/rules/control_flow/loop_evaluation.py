"""Evaluating a Loop or Scan of constants, one iteration at a time, with the kernels of constant folding."""

from __future__ import annotations

from typing import Any

from ....ir.graph.captures import reads
from ....ir.graph.control import Iteration, Rows, scan_length, trip_count
from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.refusal import Refusal, known, require
from ....ir.tensors.tensor import SparseTensor, Tensor
from ....ir.types.dtypes import Array
from ...interpret.calls import is_used
from ...interpret.interpreter import Frame, Interpreter
from ...interpret.single_op import CannotRun, blaming, on_constants
from ...rewrite.review import BEFORE_STEP, IN_EXACT_MODE
from ...rewrite.rewriter import Rewriter
from ..fold.constants import entry_for
from ..fold.evaluation import Evaluation
from ..fold.intervals import is_unrounded
from ..fold.limits import MAX_INTERMEDIATE_BYTES, ledger_of

# How many ops may be evaluated for one loop, and for all loops of a run together.
MAX_LOOP_OPS, MAX_RUN_OPS = 4096, 16384
_TOO_LONG = "its iterations take too many ops to evaluate"


class _Spent:
    ops = 0


class _Folder(Interpreter):
    """Runs one loop within the limits of folding, and only where runtimes would give the same."""

    def __init__(self, op: Op, loop: Iteration, build: Rewriter) -> None:
        super().__init__(build.module)
        self._build, self._body, self._trips = build, loop.body, 0
        self._size, self._spent = len(loop.body.walk()) + 1, build.table(_Spent, lasting=True)
        self._arrays: dict[Tensor | SparseTensor, Array] = {}
        count = trip_count(op) if op.kind == "Loop" else scan_length(op)
        self._require_room(count if isinstance(count, int) else 1)

    def _require_room(self, trips: int) -> None:
        require((self._trips + trips) * self._size <= MAX_LOOP_OPS, _TOO_LONG)
        require(self._spent.ops + trips * self._size <= MAX_RUN_OPS, _TOO_LONG)

    def bound(self, value: Value, data: Any) -> None:
        if value is self._body.params[0]:
            self._require_room(1)
            self._trips += 1
            self._spent.ops += self._size

    def read(self, stored: Tensor | SparseTensor) -> Array:
        if not isinstance(stored, Tensor) or not stored.readable:
            raise Refusal("a value in its body is not available")
        if stored not in self._arrays:
            self._arrays[stored] = self._held(stored)
        return self._arrays[stored]

    def _held(self, tensor: Tensor) -> Array:
        require(tensor.nbytes <= MAX_INTERMEDIATE_BYTES, "a value is too large")
        ledger_of(self._build).hold(tensor.nbytes)
        return tensor.array()

    def compute(self, op: Op, operands: list[Any]) -> list[Any]:
        if not any(map(is_used, op.results)):
            return []
        build, copy = self._build, on_constants(op, operands)
        with blaming(op.label):
            entry = known(entry_for(copy, build), "a kernel to fold it")
            if (build.options.exact or build.is_before_step(op)) and not entry.exact(copy):
                require(not build.options.exact, IN_EXACT_MODE)
                require(is_unrounded(copy, entry), BEFORE_STEP)
            return [tensor and self._held(tensor) for tensor in Evaluation(copy, entry, build).results()]

    def stacked(self, rows: list[Array], output: Rows) -> Array:
        nbytes = sum(row.nbytes for row in rows)
        require(nbytes <= MAX_INTERMEDIATE_BYTES, f"its result of {nbytes:,} bytes is too large")
        ledger_of(self._build).hold(nbytes)
        return super().stacked(rows, output)

    def folded(self, op: Op) -> list[Tensor | None]:
        arrays = self.results(op, Frame({v: self.read(v.tensor) for v in reads(op) if v.tensor}, {}))
        require(self._trips, "it has no iterations")
        return [
            Tensor.of(x) if is_used(result) else None for result, x in zip(op.results, arrays, strict=True)
        ]


def computed(op: Op, loop: Iteration, build: Rewriter) -> list[Tensor | None] | None:
    failed, sources = ledger_of(build).failed, [value.tensor for value in reads(op)]
    if failed.get(op) == sources:
        return None
    try:
        return _Folder(op, loop, build).folded(op)
    except (CannotRun, Refusal) as failure:  # a malformed loop may never be reached
        build.refuse(str(failure.__cause__ or failure))
    failed[op] = sources
    return None
