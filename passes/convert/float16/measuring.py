"""Measuring how large each float32 value gets on generated inputs, with the interpreter."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ....ir.graph.captures import reads
from ....ir.graph.module import Module
from ....ir.graph.op import Op
from ....ir.graph.region import required_inputs
from ....ir.graph.value import Value
from ....ir.ops.gather import Gather
from ....ir.tensors.tensor import SMALL, Tensor
from ....ir.tensors.windows import whole
from ....ir.types.dtypes import Array, DType
from ....ir.types.value_types import static
from ...inputs.sizes import Goal, Planner, Shapes, Sizes
from ...inputs.values import ALL_ONES, BINARY, NoInputs, generated, lookups, tensor_type
from ...interpret.interpreter import CannotRun, Frame, Interpreter, NoKernel
from ...interpret.single_op import blaming
from ...rule import Kernel

# Of a table, this many first rows are looked up, which hold the special tokens, and as many of the largest.
_ROWS = 8
_GOAL = Goal("measured", 0, (Sizes(1, 2 * _ROWS, 32, 32, 3),), Planner.first_goal.fallbacks)
_MAX_SHAPES = 12
# An op with a larger operand or result is passed over, which bounds the memory.
_MAX_ELEMENTS = 1 << 25
_UNSEEN = object()


def measured_sizes(module: Module, kernels: Sequence[Kernel]) -> dict[Value, float]:
    """The largest finite magnitude of each value that was computed. The module must be inferred."""
    params = required_inputs(module.graph)
    runs: list[_Run] = []
    with contextlib.suppress(NoInputs, CannotRun):
        planner = Planner(module, params, [tensor_type(param).shape for param in params])
        rows = {str(param.name): found for param in params if (found := _telling_rows(param))}
        choices = (shapes for shapes in planner.shapes(_GOAL) if sum(map(math.prod, shapes)) <= _MAX_ELEMENTS)
        for shapes, tameness in itertools.product(itertools.islice(choices, _MAX_SHAPES), (BINARY, ALL_ONES)):
            runs.append(run := _Run(module, kernels))
            for feeds in _sets(params, shapes, tameness, rows):
                run.run(feeds)
            if not run.has_failed:
                break
    return max((run.sizes for run in runs), key=len, default={})


def _telling_rows(param: Value) -> list[int]:
    tables = list(lookups(param))
    count, largest = min((rows for _, rows in tables), default=0), []
    for lookup, _ in tables:
        if (table := _table_of(lookup)) is not None and table.dtype == DType.FLOAT and table.size:
            blocks = (block.reshape(len(block), -1) for _, block in table.row_blocks())
            with np.errstate(all="ignore"):
                norms = np.concatenate([np.square(block).sum(1) for block in blocks])
            largest += np.argsort(-norms[:count], kind="stable")[:_ROWS].tolist()
    return list(dict.fromkeys([*range(min(count, _ROWS)), *largest]))


def _sets(
    params: Sequence[Value], shapes: Shapes, tameness: int, rows: dict[str, list[int]]
) -> Iterator[dict[str, Any]]:
    """As many sets of inputs as it takes to look up all the `rows`."""
    for seed in range(2 * _ROWS):
        feeds, is_done = generated(params, shapes, seed, tameness), True
        for name, wanted in rows.items() if tameness == BINARY else ():
            size = feeds[name].size
            part = wanted[seed * size :][:size]
            feeds[name].flat[: len(part)] = np.array(part).astype(feeds[name].dtype)
            is_done = is_done and not wanted[(seed + 1) * size :]
        yield feeds
        if is_done:
            return


def _table_of(op: Op) -> Tensor | None:
    table = op.operands[0].tensor if op.kind == "Gather" else None
    return table if Gather(op).axis == 0 else None


def _is_too_large(value: Value) -> bool:
    return math.prod(static(value.shape) or ()) > _MAX_ELEMENTS


class _Run(Interpreter):
    """Goes on past an op that it cannot compute, with whatever does not depend on that op."""

    max_trips = 256

    def __init__(self, module: Module, kernels: Sequence[Kernel]) -> None:
        super().__init__(module, kernels)
        self.sizes: dict[Value, float] = {}
        self.has_failed = False

    def results(self, op: Op, frame: Frame) -> list[Any]:
        unseen = [_UNSEEN] * len(op.results)
        if any(frame.values.get(value) is _UNSEEN for value in reads(op)):
            return unseen
        try:
            table = _table_of(op)
            if table is not None and table.nbytes > SMALL and op.operands[1] in frame.values:
                with blaming(op.label):
                    return [_rows_of(table, frame.values[op.operands[1]])]
            is_too_large = any(map(_is_too_large, [*op.operands, *op.results]))
            return unseen if is_too_large else super().results(op, frame)
        except CannotRun as failure:
            self.has_failed |= not isinstance(failure, NoKernel) and not op.regions
            return unseen

    def bound(self, value: Value, data: Any) -> None:
        if isinstance(data, np.ndarray) and data.dtype == np.float32 and data.size:
            size = max(-float(data.min()), float(data.max()))
            if not math.isfinite(size):
                size = float(np.abs(data).max(initial=0, where=np.isfinite(data)))
            self.sizes[value] = max(size, self.sizes.get(value, 0.0))


def _rows_of(table: Tensor, indices: Array) -> Array:
    """Only these rows are read."""
    rows, places = np.unique(np.arange(table.shape[0])[indices], return_inverse=True)
    return np.asarray(table.window((rows, *whole(table.shape[1:])))[places.reshape(indices.shape)])
