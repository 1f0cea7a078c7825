"""Cases for a result whose inputs and outputs have another batch size, other types or other names."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...api import infer
from ...ir.graph.module import Module
from ...ir.types.dtypes import Array, DType
from ...passes.interface.adapters import element_types
from ...passes.interface.batch.inputs import batch_axes
from ...passes.options import Options
from ..inputs.generator import is_plausible
from ..runtime.narrow import widened
from ..runtime.runner import Case, Feeds, RunError, Runner
from .agreement import Tolerance

# The options that change what a model takes and gives. The source can be given the first kind too.
INTERFACE = ("inputs", "outputs", "input_shapes", "dims", "input_values")
ADAPTED = ("batch", "batch_axes", "io_types", "rename")
# Those that change the precision.
RETYPING = ("float16", "float32")
_SAMPLES = 3
# Generated floats are about 1, and would leave an integer input with two or three values.
# The smaller factors are for a model that overflows on the larger ones.
_INTEGER_SCALES = (64, 8, 2)


def given_among(options: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: options[name] for name in names if options.get(name)}


class Adapter:
    """Runs the source sample by sample, on values that the new types hold, and gives what the result must."""

    def __init__(self, source: Module, options: Mapping[str, Any]) -> None:
        chosen = Options.of(given_among(options, *ADAPTED))
        self._names, self._batch = dict(chosen.rename or {}), chosen.batch
        self._types = element_types(source.graph, chosen.io_types or {})
        axes = batch_axes(infer(source).graph, chosen) if chosen.batch else {}
        self._axes = {str(param.name): axis for param, axis in axes.items()}
        sizes = [param.shape[axis] for param, axis in axes.items() if param.shape is not None]
        # None where the source takes any batch, and so can run the new one whole.
        self._old = sizes[0] if sizes and isinstance(sizes[0], int) else None

    @property
    def rebatches(self) -> bool:
        return self._old not in (None, self._batch)

    def source_feeds(self, feeds: Feeds) -> Feeds:
        """The first run of the source for test data that may have another batch."""
        return self._taken(feeds, range(self._old)) if self._old else feeds

    def case(self, runner: Runner, feeds: Feeds, *, is_generated: bool) -> Case:
        """The inputs and outputs of the result, from inputs for the source."""
        for scale in _INTEGER_SCALES if is_generated and self._types else (0,):
            inputs, outputs = self._scaled(runner, feeds, scale)
            if is_plausible([data.parts if isinstance(data, Samples) else data for data in outputs.values()]):
                break
        return self._renamed(inputs), self._renamed(outputs)

    def _scaled(self, runner: Runner, feeds: Feeds, scale: int) -> Case:
        cast = {name: self._cast(name, data, scale) for name, data in feeds.items()}
        feeds = {name: _like(cast[name], data) for name, data in feeds.items()}
        try:
            return self._batched(runner, feeds, vary=True)
        except RunError:
            return self._batched(runner, feeds, vary=False)

    def _renamed(self, tensors: Feeds) -> Feeds:
        return {self._names.get(name, name): self._cast(name, data) for name, data in tensors.items()}

    def _cast(self, name: str, data: Any, scale: int = 0) -> Any:
        if isinstance(data, Samples):
            return Samples([self._cast(name, part) for part in data.parts], data.per_run, data.count)
        dtype = self._types.get(name)
        if dtype is None or not isinstance(data, np.ndarray):
            return data
        if scale and dtype != DType.BOOL and "int" in dtype.numpy_name and data.dtype.kind == "f":
            data = np.minimum(np.abs(data) * scale, np.iinfo(np.int8).max)
        with np.errstate(all="ignore"):
            return widened(data).astype(dtype.numpy)

    def _taken(self, feeds: Feeds, samples: Sequence[int], *, vary: bool = False) -> Feeds:
        """These samples. Past the last they start over, with their elements shifted if they `vary`."""
        taken = dict(feeds)
        for name, axis in self._axes.items():
            whole, size = feeds[name], feeds[name].shape[axis]
            parts = [np.roll(whole.take([sample % size], axis), sample // size * vary) for sample in samples]
            taken[name] = np.concatenate(parts, axis)
        return taken

    def _batched(self, runner: Runner, feeds: Feeds, *, vary: bool) -> Case:
        if not self._axes:
            return feeds, runner.run(feeds)
        given = next(feeds[name].shape[axis] for name, axis in self._axes.items())
        count = self._batch if isinstance(self._batch, int) else given
        if count == self._old and not isinstance(self._batch, int):
            count = _SAMPLES + (count == _SAMPLES)
        together = self._taken(feeds, range(count), vary=vary)
        if self._old in (None, count):
            return together, runner.run(together)
        assert self._old is not None
        starts = range(0, count, self._old)
        runs = [runner.run(self._taken(together, range(start, start + self._old))) for start in starts]
        return together, {name: Samples([run[name] for run in runs], self._old, count) for name in runs[0]}


def _like(data: Any, old: Any) -> Any:
    return data if data is old else widened(data).astype(old.dtype)


class Samples:
    """One output from runs of `per_run` samples each, of which the first `count` make the result's batch."""

    def __init__(self, parts: list[Any], per_run: int, count: int) -> None:
        self.parts, self.per_run, self.count = parts, per_run, count

    def joined(self, got: Any) -> list[Any]:
        """What an output of this shape may hold. An axis that has more than samples allows several ways."""
        first = self.parts[0]
        if not isinstance(got, np.ndarray) or not isinstance(first, np.ndarray):
            return [first]
        if first.shape == got.shape:
            # It depends on no sample, so all runs must have given it.
            is_shared = not any(Tolerance().differ(first, part)[0] for part in self.parts)
            return [first if is_shared else np.stack(self.parts)]
        if not first.ndim:
            return [np.stack(self.parts)]
        sizes = enumerate(zip(first.shape, got.shape, strict=False))
        axis = next((axis for axis, (old, new) in sizes if old != new), 0)
        rows = first.shape[axis] // self.per_run
        ways = []
        for outer in (n for n in range(1, rows + 1 if self.per_run > 1 else 2) if not rows % n):
            with contextlib.suppress(ValueError):
                ways.append(self._along(axis, outer))
        return ways or [first]

    def _along(self, axis: int, outer: int) -> Array:
        shape = self.parts[0].shape
        before = math.prod(shape[:axis]) * outer
        split = (before, self.per_run, math.prod(shape[axis:]) // (outer * self.per_run))
        whole = np.concatenate([part.reshape(split) for part in self.parts], 1)[:, : self.count]
        return whole.reshape(*shape[:axis], shape[axis] // self.per_run * self.count, *shape[axis + 1 :])
