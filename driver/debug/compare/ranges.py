"""Measuring the range of each tensor on test data, for the conversion to float16."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ...api import optimize
from ...ir.errors import OptionError
from ...ir.graph.builder import Builder
from ...ir.graph.control import Iteration, is_branch, state_offsets
from ...ir.graph.op import Op
from ...ir.graph.region import Port, Region
from ...ir.graph.value import Value
from ...ir.types.dtypes import DType
from ...ir.types.value_types import TensorType
from ..inputs.given import TestData, read_test_data
from ..runtime.runner import Libraries, Model, RunError, Runner, opened
from .adapters import ADAPTED, INTERFACE, Adapter, given_among

# Sizes are operands of Reshape from opset 5 on, and Max broadcasts from 8 on.
_LEAST_OPSET = 8


def measure_ranges(
    model: Model, test_data: TestData, *, custom_ops: Libraries = None
) -> dict[str, tuple[float, float]]:
    """The least and the greatest element of each float32 tensor by name, for `optimize(..., ranges=...)`.

    `test_data` and `custom_ops` are as for `check`. Tensors in subgraphs are measured too, over all
    iterations. Each is reduced as soon as it is made, so this takes about the memory of a plain run.
    """
    return ranges_for(model, test_data, {}, custom_ops)


def ranges_for(
    model: Model, test_data: TestData, options: Mapping[str, Any], custom_ops: Libraries
) -> dict[str, tuple[float, float]]:
    """The ranges for a run with these options, some of which change the inputs."""
    with opened(model) as source:
        chosen = given_among(options, *INTERFACE)
        if source.opsets.get("", 0) < _LEAST_OPSET:
            chosen["target_opset"] = _LEAST_OPSET
        module = optimize(source.copy(), passes="inline", shapes=options.get("shapes"), **chosen)
        renamed = options.get("rename") or {}
        sets = read_test_data(test_data, module, renamed)
        if not sets:
            raise OptionError("there is no test data to measure ranges on; give at least one set of inputs")
        if given_among(options, *ADAPTED):
            sets = list(map(Adapter(module, options).source_feeds, sets))
        names, extremes = _watch(module.graph)
        module.graph.raw_set_outputs([extremes], [Port("measured extremes")])
        try:
            with _InOrder(module, None, custom_ops) as runner:
                found = np.max([next(iter(runner.run(feeds).values())) for feeds in sets], axis=0)
        except RunError as failure:
            raise OptionError(
                f"cannot measure ranges, since the model does not run on the test data: {failure}; "
                "give other data, or none"
            ) from None
    ranges: dict[str, tuple[float, float]] = {}
    rows = np.where(np.isnan(found), math.inf, found).reshape(-1, 2)[1:].tolist()
    for name, (low, high) in zip(names, rows, strict=True):
        # The bounds cross for a tensor that was empty, or in a branch that did not run.
        if -low <= high:
            key = renamed.get(name, name)
            before = ranges.get(key, (-low, high))
            ranges[key] = min(-low, before[0]), max(high, before[1])
    return ranges


class _InOrder(Runner):
    """By default onnxruntime may put off the reductions, and hold every tensor until then."""

    def _open(self, source: str | bytes, options: Any) -> None:
        options.execution_order = self._runtime.ExecutionOrder.PRIORITY_BASED
        super()._open(source, options)


def _watch(region: Region) -> tuple[list[str], Value]:
    """Have a region compute a vector of `-least` and `greatest` for each name, after a pair of padding."""
    names: list[str] = []
    end, ops = Builder(region), region.ops
    parts = [_unseen(end, 1)]

    def reduce(values: list[Value], build: Builder) -> None:
        for value in values:
            if value.name and value.dtype == DType.FLOAT and not value.is_constant:
                flat = build.op("Reshape", value, build.constant([-1], DType.INT64))
                names.append(value.name)
                parts.extend([build.op("Neg", build.op("ReduceMin", flat)), build.op("ReduceMax", flat)])

    reduce(list(region.params), Builder(ops[0]) if ops else end)
    for op in ops:
        results, after = list(op.results), Builder.after(op)
        if is_branch(op) or Iteration.of(op):
            inner, extremes = _watch_branches(op) if op.kind == "If" else _watch_loop(op)
            names += inner
            parts.append(after.op("Gather", extremes, after.constant(np.arange(2, 2 * len(inner) + 2))))
        reduce(results, after)
    return names, end.op("Concat", *parts, axis=0, result_type=_vector(len(names)))


def _watch_branches(op: Op) -> tuple[list[str], Value]:
    then, otherwise = op.attr("then_branch"), op.attr("else_branch")
    (first, a), (second, b) = _watch(then), _watch(otherwise)
    vector, left, right = _vector(len(first) + len(second)), Builder(then), Builder(otherwise)
    a = left.op("Concat", a, _unseen(left, len(second)), axis=0, result_type=vector)
    b = right.op("Concat", _unseen(right, len(first)), b, axis=0, result_type=vector)
    return first + second, op.add_result(a, b)


def _watch_loop(op: Op) -> tuple[list[str], Value]:
    body = op.regions[0]
    names, extremes = _watch(body)
    param, result = op.add_state(_unseen(Builder(op), len(names) + 1))
    following = Builder(body).op("Max", param, extremes, result_type=_vector(len(names)))
    body.set_output(state_offsets(op)[1] + op.results.index(result), following)
    return names, result


def _vector(count: int) -> TensorType:
    return TensorType(DType.FLOAT, (2 * count + 2,))


def _unseen(build: Builder, count: int) -> Value:
    return build.constant(np.full(2 * count, -np.inf, np.float32))
