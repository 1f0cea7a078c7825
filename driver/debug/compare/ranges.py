"""Measuring the range of each tensor on test data, for the conversion to float16."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...api import optimize
from ...ir.errors import OptionError
from ...ir.graph.module import Module
from ...ir.graph.value import Value
from ...passes.interpret.interpreter import CannotRun
from ...passes.rule import Kernel
from ..inputs.given import TestData, read_test_data
from ..runtime.mixed import Mixed
from ..runtime.runner import Libraries, Model, opened
from .adapters import ADAPTED, INTERFACE, Adapter, given_among


def measure_ranges(
    model: Model, test_data: TestData, *, custom_ops: Libraries = None
) -> dict[str, tuple[float, float]]:
    """The least and the greatest element of each float32 tensor by name, for `optimize(..., ranges=...)`.

    `test_data` and `custom_ops` are as for `check`. Tensors in subgraphs are measured too, over all
    iterations. The interpreter runs the model.
    """
    return ranges_for(model, test_data, {}, custom_ops)


def ranges_for(
    model: Model, test_data: TestData, options: Mapping[str, Any], custom_ops: Libraries
) -> dict[str, tuple[float, float]]:
    """The ranges for a run with these options, some of which change the inputs."""
    with opened(model) as source:
        chosen = given_among(options, *INTERFACE, "float32")
        module = optimize(source.copy(), passes="inline", shapes=options.get("shapes"), **chosen)
        renamed = options.get("rename") or {}
        sets = read_test_data(test_data, module, renamed)
        if not sets:
            raise OptionError("there is no test data to measure ranges on; give at least one set of inputs")
        if given_among(options, *ADAPTED):
            sets = list(map(Adapter(module, options).source_feeds, sets))
        run = _Extremes(module, options.get("kernels") or (), custom_ops)
        try:
            for feeds in sets:
                run.run(feeds)
        except CannotRun as failure:
            raise OptionError(
                f"cannot measure ranges, since the model does not run on the test data: {failure}; "
                "give other data, or none"
            ) from None
    return {renamed.get(name, name): ends for name, ends in run.ranges.items()}


class _Extremes(Mixed):
    max_trips = None

    def __init__(self, module: Module, kernels: Sequence[Kernel], custom_ops: Libraries) -> None:
        super().__init__(module, kernels, custom_ops)
        self.ranges: dict[str, tuple[float, float]] = {}

    def bound(self, value: Value, data: Any) -> None:
        if not (value.name and isinstance(data, np.ndarray) and data.dtype == np.float32 and data.size):
            return
        low, high = float(data.min()), float(data.max())
        if math.isnan(low):
            low, high = -math.inf, math.inf
        before = self.ranges.get(value.name, (low, high))
        self.ranges[value.name] = min(low, before[0]), max(high, before[1])
