"""The walk that runs a module: regions, control flow and calls of functions."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir.graph.attributes import Attribute
from ...ir.graph.captures import reads
from ...ir.graph.control import Iteration, Rows, is_branch, scan_directions
from ...ir.graph.module import Function, Module
from ...ir.graph.op import Op, has_references
from ...ir.graph.region import Region
from ...ir.graph.value import ABSENT, Value
from ...ir.ops.base.refusal import Unsupported, require
from ...ir.tensors.tensor import SparseTensor, Tensor
from ...ir.types.dtypes import Array
from ...ir.types.value_types import declared_shape
from ..rule import Kernel
from .data import decoded, dense, fed, no_rows
from .single_op import CannotRun, NoKernel, blaming, compute, stand_in

__all__ = ["CannotRun", "Frame", "Interpreter", "NoKernel"]


class Frame(NamedTuple):
    """The live values of the main graph or of one call, and the attributes of that call."""

    values: dict[Value, Any]
    arguments: Mapping[str, Attribute]


class Interpreter:
    """Runs a module without changing it. It relies on no inferred fact. `data.py` describes the data."""

    # The most iterations that one Loop may take.
    max_trips: int | None = None

    def __init__(self, module: Module, kernels: Sequence[Kernel] = ()) -> None:
        self.module, self.kernels = module, kernels
        self._schedules: dict[Region, list[tuple[Op, list[Value]]]] = {}
        self._kept: dict[str, Any] = {}

    def run(self, feeds: Mapping[str, Any], keep: Sequence[str] = ()) -> dict[str, Any]:
        """The outputs in order, and then the values named in `keep`, each as it was last computed."""
        graph = self.module.graph
        if unknown := feeds.keys() - {param.name for param in graph.params}:
            raise CannotRun(f"the model has no input '{min(map(str, unknown))}'")
        arguments = [self._argument(param, feeds) for param in graph.params]
        self._schedules, self._kept = {}, self._initially_kept(keep)
        outputs = self._region(graph, arguments, Frame({}, {}))
        names = [
            port.name or value.name or "" for port, value in zip(graph.ports, graph.outputs, strict=True)
        ]
        found = dict(zip(names, outputs, strict=True))
        found |= {name: data for name, data in self._kept.items() if name not in found}
        return {name: decoded(data) for name, data in found.items()}

    def compute(self, op: Op, operands: list[Any]) -> list[Any]:
        """The results of one op that has no regions and is no call. An absent operand is None."""
        return compute(op, operands, self.kernels)

    def bound(self, value: Value, data: Any) -> None:
        """Called whenever a parameter or a result gets its data."""

    def read(self, stored: Tensor | SparseTensor) -> Array:
        """Called whenever an op needs a constant. The walk does not keep it."""
        return dense(stored) if isinstance(stored, SparseTensor) else stored.array()

    def stacked(self, rows: list[Array], output: Rows) -> Array:
        """A scan output, from its rows."""
        return np.stack(rows, output.axis) if rows else no_rows(output.row, output.axis)

    def results(self, op: Op, frame: Frame) -> list[Any]:
        """Run an op of any kind on the values of a frame."""
        with blaming(op.label):
            operands = [self._data(operand, frame) for operand in op.operands]
            if op.regions:
                return self._control(op, operands, frame)
        function = self.module.callee(op)
        resolved = stand_in(op, arguments=frame.arguments) if has_references(op) else op
        return (
            self.compute(resolved, operands) if function is None else self._call(resolved, function, operands)
        )

    def _argument(self, param: Value, feeds: Mapping[str, Any]) -> Any:
        with blaming(f"with the feed {param.label}"):
            if param.name is not None and param.name in feeds:
                return fed(feeds[param.name], param.type)
            require(param in self.module.graph.initializers, "it is missing")
            return self.read(self.module.graph.initializers[param])

    def _initially_kept(self, names: Sequence[str]) -> dict[str, Any]:
        """A value that is never computed, as in a branch that is not taken, stays None."""
        if not names:
            return {}
        graph, ops = self.module.graph, self.module.walk()
        values = [*graph.params, *(value for op in ops for value in [*op.operands, *op.results])]
        if unknown := set(names) - {value.name for value in values} - {port.name for port in graph.ports}:
            raise CannotRun(f"the model has no value '{min(unknown)}' to keep")
        stored = {value.name: data for value, data in graph.initializers.items()}
        return {name: self.read(stored[name]) if name in stored else None for name in names}

    def _data(self, value: Value, frame: Frame) -> Any:
        if value is ABSENT or value in frame.values:
            return frame.values.get(value)
        if value.home is None or value not in value.home.initializers:
            raise CannotRun(f"{value.label} has no data")
        return self.read(value.home.initializers[value])

    def _bind(self, values: Sequence[Value], items: Sequence[Any], frame: Frame) -> None:
        for value, data in zip(values, items, strict=False):
            if value.name != "":
                frame.values[value] = data
                if value.name in self._kept:
                    self._kept[value.name] = data
                self.bound(value, data)

    def _region(self, region: Region, arguments: Sequence[Any], frame: Frame) -> list[Any]:
        if region not in self._schedules:
            self._schedules[region] = _schedule(region)
        self._bind(region.params, arguments, frame)
        for op, last_read in self._schedules[region]:
            self._bind(op.results, self.results(op, frame), frame)
            for value in last_read:
                frame.values.pop(value, None)
        outputs = [self._data(output, frame) for output in region.outputs]
        for output in region.outputs:
            if output.region is region:
                frame.values.pop(output, None)
        return outputs

    def _call(self, op: Op, function: Function, operands: list[Any]) -> list[Any]:
        omitted = [None] * (len(function.body.params) - len(operands))
        return self._region(function.body, operands + omitted, Frame({}, function.defaults | op.attributes))

    def _control(self, op: Op, operands: list[Any], frame: Frame) -> list[Any]:
        if is_branch(op):
            return self._region(op.attr("then_branch" if operands[0].item() else "else_branch"), [], frame)
        if op.kind == "SequenceMap":
            columns = [x if isinstance(x, list) else [x] * len(operands[0]) for x in operands]
            rows = [self._region(op.regions[0], row, frame) for row in zip(*columns, strict=True)]
            return [[row[index] for row in rows] for index in range(len(op.results))]
        if (loop := Iteration.of(op)) is None:
            raise Unsupported("its regions have a form that is not known")
        iterate = self._loop if op.kind == "Loop" else self._scan
        states, rows = iterate(op, loop, operands, frame)
        for index, is_backward in enumerate(scan_directions(op, "output", len(loop.stacked))):
            column = [row[index] for row in rows]
            states.append(self.stacked(column[::-1] if is_backward else column, loop.stacked[index]))
        return states

    def _loop(
        self, op: Op, loop: Iteration, operands: list[Any], frame: Frame
    ) -> tuple[list[Any], list[Any]]:
        """The last states, and the rows that each iteration gave."""
        count, condition, *states = operands
        limit, going = math.inf if count is None else count.item(), condition is None or condition.item()
        # onnxruntime passes a scalar or a vector of one element, whichever the body declares.
        shapes = [(1,) if declared_shape(param.declared) else () for param in loop.body.params[:2]]
        rows: list[Any] = []
        while going and len(rows) < limit:
            require(len(rows) != self.max_trips, f"it takes more than {self.max_trips} iterations")
            counters = np.full(shapes[0], len(rows), np.int64), np.full(shapes[1], True)
            again, *outputs = self._region(loop.body, [*counters, *states], frame)
            going, states = again.item(), outputs[: len(states)]
            rows.append(outputs[len(states) :])
        # Without a condition operand, the specification ignores the body's condition. onnxruntime heeds it.
        require(condition is not None or len(rows) >= limit, "runtimes disagree on when it ends")
        return states, rows

    def _scan(
        self, op: Op, loop: Iteration, operands: list[Any], frame: Frame
    ) -> tuple[list[Any], list[Any]]:
        states, wholes = operands[: len(loop.states)], operands[len(loop.states) :]
        scanned = zip(wholes, loop.scanned, scan_directions(op, "input", len(wholes)), strict=True)
        columns = [np.moveaxis(x, rows.axis, 0)[:: -1 if backward else 1] for x, rows, backward in scanned]
        require(len(set(map(len, columns))) == 1, "its scanned operands differ in length")
        rows = []
        for trip in range(len(columns[0])):
            outputs = self._region(loop.body, [*states, *(column[trip, ...] for column in columns)], frame)
            states = outputs[: len(states)]
            rows.append(outputs[len(states) :])
        return states, rows


def _schedule(region: Region) -> list[tuple[Op, list[Value]]]:
    """Each op, with the region's own values that nothing reads after it."""
    needed, steps = set(region.outputs), []
    for op in reversed(region.ops):
        last = [
            value for value in [*reads(op), *op.results] if value.region is region and value not in needed
        ]
        needed.update(last)
        steps.append((op, last))
    return steps[::-1]
