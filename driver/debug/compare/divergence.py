"""Comparing two models at the tensors that have the same name in both.

Those tensors divide the second model into parts. Each part is run on that model's own values, which shows how
an error grows, and on the first model's values, which shows where it arises.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from ...api import infer
from ...ir.graph.value import Value
from ..runtime.narrow import widened
from ..runtime.runner import Feeds, Model, RunError, as_file, opened, scratch_folder
from ..runtime.stages import Stage, Stages, Start, Stream, Tensors, at_rest, computed
from .agreement import Tolerance, is_identical, relative_error, structure
from .rounding import PROBES, is_rounding, nudged


@attrs.frozen(kw_only=True)
class Layer:
    """One tensor that both models compute. Errors are relative to its largest magnitude in the first."""

    tensor: str
    # What computes it in each model; None for an input or a constant.
    op: str | None
    other_op: str | None
    # How it is outside the tolerance, or "".
    fault: str
    difference: float | None
    error: float | None
    # The error when its part reads the values of the first model, and whether that is rounding.
    local_error: float | None
    holds: bool
    # Of the shared tensors that the part reads, the one with the largest error.
    after: str | None


@attrs.frozen
class Trace:
    """The layers in the first model's order, and why they end early if they do."""

    layers: dict[str, Layer]
    stopped: str | None = None

    @property
    def first_divergence(self) -> Layer | None:
        return next((layer for layer in self.layers.values() if layer.fault), None)

    @property
    def first_fault(self) -> Layer | None:
        return next((layer for layer in self.layers.values() if not layer.holds), None)

    def amplifier(self, output: str) -> Layer | None:
        """The layer at which the error grows by the largest factor on its way to an output."""
        found, most, layer = None, 1.0, self.layers.get(output)
        while layer is not None and layer.after is not None:
            earlier = self.layers[layer.after]
            if (gain := _size(layer) / max(_size(earlier), layer.local_error or 0.0)) > most:
                found, most = layer, gain
            layer = earlier
        return found


def _size(layer: Layer) -> float:
    """A tensor of another shape, or with a NaN, is as wrong as can be."""
    return 1.0 if layer.error is None else layer.error


def trace(
    a: Model,
    b: Model,
    feeds: Feeds,
    start: Start,
    tolerance: Tolerance,
    scratch: str | None,
    until_fault: bool,
) -> Trace:
    """Run both models in stages. Only the live tensors and the weights of one stage are in memory."""
    layers: dict[str, Layer] = {}
    stopped = None
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(scratch_folder(scratch))
        # Names in a module are hints, so it is the files that are compared.
        paths = as_file(a, folder, "a.onnx"), as_file(b, folder, "b.onnx")
        first, second = (infer(stack.enter_context(opened(path))) for path in paths)
        ours, theirs = computed(first), computed(second)
        pairs = {theirs[name]: value for name, value in ours.items() if name in theirs}
        source = Stream(first, pairs.values(), feeds, start)
        try:
            for layer in _Follower(Stages(second, pairs, feeds), pairs, source, tolerance).layers(start):
                layers[layer.tensor] = layer
                if until_fault and not layer.holds:
                    break
        except RunError as failure:
            stopped = f"a stage does not run: {failure}"
    return Trace({name: layers[name] for name in ours if name in layers}, stopped)


class _Follower:
    """Runs the second model, and keeps each of its live tensors in several versions."""

    def __init__(self, plan: Stages, pairs: dict[Value, Value], source: Stream, tolerance: Tolerance) -> None:
        self._plan, self._pairs, self._source, self._tolerance = plan, pairs, source, tolerance
        # What the model itself computes, and what it computes from the nearest values of the source.
        self._own, self._local = dict(plan.given), dict(plan.given)
        # For a tensor inside a part, the same from nudged values of the source.
        self._probes: dict[Value, list[Any]] = {}
        self._worst: dict[Value, Layer | None] = {}
        self._random = np.random.default_rng(0)

    def layers(self, start: Start) -> Iterator[Layer]:
        for stage in self._plan.stages(self._own, self._pairs):
            yield from self._run(stage, start)
            for value in [*stage.inputs, *stage.outputs]:
                if not self._plan.is_read_later(value):
                    del self._own[value], self._local[value]
                    self._probes.pop(value, None)
        for value, other in self._pairs.items():
            if value.producer is None:
                want, data = self._source.take(other), at_rest(value, self._plan.given)
                yield self._layer(value, want, data, data, is_rounding(want, data, [], []), None)

    def _run(self, stage: Stage, start: Start) -> list[Layer]:
        shared = [value for value in stage.outputs if value in self._pairs]
        wanted = {value: self._source.take(self._pairs[value]) for value in shared}
        with stage.opened(start) as run:
            own = local = run(self._own)
            if not all(is_identical(self._own[value], self._local[value]) for value in stage.inputs):
                local = run(self._local)
            probes: list[Tensors] = []
            if shared != stage.outputs or not all(
                is_identical(wanted[value], local[value]) for value in shared
            ):
                # If a probe does not run, it cannot show that an error is rounding.
                with contextlib.suppress(RunError):
                    for index in range(PROBES):
                        probes.append(run({value: self._probe(value, index) for value in stage.inputs}))
        layers = []
        for value in stage.outputs:
            inputs = stage.inputs_of(value)
            earlier = (self._worst.get(operand) for operand in inputs)
            worst = max((layer for layer in earlier if layer and _size(layer)), key=_size, default=None)
            moved = [probe[value] for probe in probes]
            self._own[value], self._local[value] = own[value], local[value]
            if value not in wanted:
                self._probes[value], self._worst[value] = moved, worst
                continue
            want = _converted(wanted[value], local[value])
            holds = is_rounding(want, local[value], moved, [self._local[operand] for operand in inputs])
            layers.append(self._layer(value, want, own[value], local[value], holds, worst))
            self._worst[value] = layers[-1]
            if structure(want) == structure(local[value]):
                self._local[value] = want
        return layers

    def _probe(self, value: Value, index: int) -> Any:
        known = self._probes.get(value)
        if known is None:
            return nudged(self._local[value], self._random)
        return known[index] if index < len(known) else self._local[value]

    def _layer(
        self, value: Value, want: Any, own: Any, local: Any, holds: bool, worst: Layer | None
    ) -> Layer:
        is_equal, is_locally_equal = is_identical(want, own), is_identical(want, local)
        fault, difference = ("", 0.0) if is_equal else self._tolerance.differ(want, own)
        op, other_op = self._pairs[value].producer, value.producer
        return Layer(
            tensor=str(value.name),
            op=op.label if op else None,
            other_op=other_op.label if other_op else None,
            fault=fault,
            difference=difference,
            error=0.0 if is_equal else relative_error(want, own),
            local_error=0.0 if is_locally_equal else relative_error(want, local),
            holds=holds,
            after=worst.tensor if worst else None,
        )


def _converted(want: Any, got: Any) -> Any:
    """A model that was converted to other floats often keeps its names, and is compared in its own type."""
    if not all(isinstance(side, np.ndarray) and widened(side).dtype.kind == "f" for side in (want, got)):
        return want
    with np.errstate(all="ignore"):
        return want.astype(got.dtype, copy=False)
