"""Copying a loop's body in front of the loop, once for each iteration."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from ...ir.graph.control import Iteration, Rows, scan_directions, state_offsets
from ...ir.graph.copier import Cloner
from ...ir.graph.op import Op
from ...ir.graph.value import ABSENT, Value
from ...ir.ops.base.refusal import require
from ...ir.types.dtypes import DType
from ...ir.types.value_types import declared_shape
from .rewriter import Rewriter


class Trips:
    """The iterations copied so far. Copies that are unused when the rule returns are erased."""

    def __init__(self, loop: Iteration, op: Op, build: Rewriter) -> None:
        self.loop, self._op, self._build = loop, op, build
        self.count, self.states = 0, [state.initial for state in loop.states]
        # The condition on which a Loop continues.
        self.going = op.operand(1)
        self._rows: list[list[Value]] = [[] for _ in loop.stacked]

    def of_loop(self, number: Callable[[Value], int]) -> Iterator[list[Value]]:
        """The arguments of each iteration of a Loop. The caller must `add` each before it gets the next."""
        (count, condition), (counter, going) = self._op.operands[:2], self.loop.body.params[:2]
        limit = math.inf if count is ABSENT else number(count)
        while self.count < limit and (self.going is ABSENT or number(self.going)):
            index = self._as_declared(self.count, DType.INT64, counter)
            yield [index, self._as_declared(1, DType.BOOL, going), *self.states]
        # Without a condition operand, the specification ignores the body's condition, but onnxruntime does
        # not.
        require(condition is not ABSENT or self.count >= limit, "runtimes disagree on when it ends")

    def of_scan(self, length: int, row: Callable[[Rows, int], Value]) -> Iterator[list[Value]]:
        """Like `of_loop`, for a Scan of this length."""
        scanned = self.loop.scanned
        backwards = scan_directions(self._op, "input", len(scanned))
        for trip in range(length):
            indices = [length - 1 - trip if is_backward else trip for is_backward in backwards]
            yield [*self.states, *itertools.starmap(row, zip(scanned, indices, strict=True))]

    def _as_declared(self, number: int, dtype: DType, param: Value) -> Value:
        """onnxruntime passes a scalar or a vector of one element, whichever the body declares."""
        return self._build.constant(np.full((1,) if declared_shape(param.declared) else (), number), dtype)

    def add(self, arguments: list[Value], constants: Mapping[Value, Value]) -> tuple[list[Op], list[Value]]:
        """Copy the body, with `constants` for its initializers. Returns the new ops and their outputs."""
        op, body, copies = self._op, self.loop.body, []
        values = {**constants, **dict(zip(body.params, arguments, strict=True))}
        cloner = Cloner(values, f"{op.op_type}_{self.count}/")
        for inner in body.ops:
            copies.append(cloner.op(inner, op))
            self._build.adopt(copies[-1])
        outputs = cloner.mapped(body.outputs)
        following = outputs[state_offsets(op)[1] :]
        self.going = outputs[0] if op.kind == "Loop" else ABSENT
        self.states = following[: len(self.states)]
        for rows, row in zip(self._rows, following[len(self.states) :], strict=True):
            rows.append(row)
        self.count += 1
        return copies, outputs

    def stacks(self) -> list[tuple[list[Value], int]]:
        """For each scan output, its rows in order and its axis."""
        backwards = scan_directions(self._op, "output", len(self._rows))
        triples = zip(self._rows, self.loop.stacked, backwards, strict=True)
        return [(rows[::-1] if is_backward else rows, stack.axis) for rows, stack, is_backward in triples]
