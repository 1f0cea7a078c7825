"""Whether a result is the same as its source on one set of inputs, as docs/guarantees.md defines that.

Outputs within the tolerance are the same. For others, the source is run again in our interpreter: with the
operands of its arithmetic moved by a last bit, and in float64. That shows how far rounding can move an
element, and whether it overflowed on the way.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...ir.analysis.rounding import RoundingCone
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.ops.base.operator import has_trait
from ...ir.ops.base.traits import Trait
from ...ir.types.dtypes import Array
from ...passes.interpret.interpreter import CannotRun
from ...passes.rule import Kernel
from ..runtime.mixed import Mixed
from ..runtime.narrow import widened
from ..runtime.runner import Feeds, arrays_in
from .agreement import Tolerance, is_identical, structure
from .rounding import EPSILONS, is_float

_PROBES = 8
# An element may move this many times as far as any probe moves it.
_MARGIN = 8
# No rewrite makes a value more than this many times as large.
_GROWTH = 256
_LARGEST_EXPONENT = 700
_EXACT = Trait.MOVES | Trait.PICKS | Trait.STEPS | Trait.MEASURES | Trait.LOCATES


class Undecided(Exception):
    """The outputs differ, and the source cannot be run in the way that would tell whether they may."""


def _is_exhausted(operands: list[Any], results: list[Any]) -> bool:
    """Whether an op took a number that is too large for an exponent, and gave 0 or infinity."""
    given, found = (map(widened, filter(is_float, group)) for group in (operands, results))
    is_large = any((np.isfinite(x) & (np.abs(x) > _LARGEST_EXPONENT)).any() for x in given)
    return is_large and any((np.isinf(y) | (y == 0)).any() for y in found)


class _Probe(Mixed):
    """Runs a module with the operands of its arithmetic changed, and notes whether any is near overflow."""

    def __init__(self, module: Module, kernels: Sequence[Kernel]) -> None:
        super().__init__(module, kernels)
        self._cone, self._random = RoundingCone(module), np.random.default_rng(0)
        self.is_wide = self.nears_overflow = self.exhausts_float64 = False

    def compute(self, op: Op, operands: list[Any]) -> list[Any]:
        if self.is_wide:
            results = super().compute(op, [self._wide(op, at, data) for at, data in enumerate(operands)])
            self.exhausts_float64 |= not has_trait(op, _EXACT) and _is_exhausted(operands, results)
            return results
        if op.kind == "InstanceNormalization" and math.prod(operands[0].shape[2:]) == 1:
            # The op subtracts a mean, which as an operand must be able to move apart from the one pixel.
            twice = self._nudged(np.repeat(operands[0], 2, -1)).astype(np.float64)
            return [super().compute(op, [twice, *operands[1:]])[0][..., :1].astype(operands[0].dtype)]
        if not has_trait(op, _EXACT) and op.kind != "Where" and op not in self._cone:
            # An exponent that is no longer whole would give NaN.
            count = 1 if op.kind == "Pow" else len(operands)
            operands = [*map(self._nudged, operands[:count]), *operands[count:]]
        results = super().compute(op, operands)
        for result in () if has_trait(op, _EXACT) else filter(is_float, results):
            if result.itemsize > 2:  # a 16-bit value may not grow at all
                magnitudes, limit = np.abs(result), np.finfo(result.dtype).max
                self.nears_overflow |= bool(((magnitudes > limit / _GROWTH) & (magnitudes <= limit)).any())
        return results

    def _wide(self, op: Op, position: int, data: Any) -> Any:
        is_argument = position and has_trait(op, Trait.STEPS) and not has_trait(op, Trait.BROADCASTS)
        return data.astype(np.float64) if is_float(data) and not is_argument else data

    def _nudged(self, data: Any) -> Any:
        if not is_float(data):
            return data
        steps = self._random.integers(-1, 2, data.shape) * EPSILONS[data.dtype.name]
        moved = (widened(data) * (1 + steps)).astype(data.dtype)
        return np.asarray(np.where(np.isfinite(widened(np.asarray(moved))), moved, data))


class Sameness:
    """Judges the outputs of a result against those of `source`, for the inputs `feeds`."""

    def __init__(self, source: Module, feeds: Feeds, kernels: Sequence[Kernel] = ()) -> None:
        self._source, self._feeds, self._kernels = source, feeds, kernels

    def fault(self, index: int, want: Any, got: Any) -> str:
        """How the output at this position is not the same, or "". It may raise `Undecided`."""
        if is_identical(want, got):
            return ""
        if structure(want) != structure(got):
            is_same = self._is_guessed(want, got)
        else:
            pairs = enumerate(zip(arrays_in(want), arrays_in(got), strict=True))
            with np.errstate(all="ignore"):
                is_same = all(self._is_allowed(a, b, (index, part)) for part, (a, b) in pairs)
        return "" if is_same else Tolerance().differ(want, got)[0]

    def _is_guessed(self, want: Any, got: Any) -> bool:
        """A runtime can only guess the shape of what a loop with no iterations stacks."""
        are_empty = all(isinstance(side, np.ndarray) and not side.size for side in (want, got))
        return are_empty and want.dtype == got.dtype and any(op.kind == "Loop" for op in self._source.walk())

    def _is_allowed(self, want: Array, got: Array, place: tuple[int, int]) -> bool:
        if not (wrong := Tolerance().wrong(want, got)).any() or widened(want).dtype.kind not in "biuf":
            return not wrong.any()
        a, b = (widened(side).astype(np.float64) for side in (want, got))
        # An infinity that enters a layer may leave it as NaN.
        wrong &= np.isfinite(a) | np.isfinite(b) | (a == -b)
        if not wrong.any():
            return True
        noise = np.zeros_like(a)
        for probe in self._arrays(self._nudged_runs, place, a.shape):
            is_alike = np.isfinite(probe) == np.isfinite(a)
            noise = np.fmax(noise, np.where(is_alike, np.abs(probe - a), np.inf))
        wrong &= ~(np.abs(b - a) <= _MARGIN * noise) & (noise != np.inf)
        if wrong.any() and self._probe.nears_overflow:
            wrong &= np.isfinite(b)
        for wide in self._arrays(self._wide_runs if wrong.any() else [], place, a.shape):
            # Where the source overflowed or underflowed on the way, its own result shows nothing.
            wrong &= ~(np.isfinite(wide) & Tolerance().wrong(want, wide.astype(want.dtype)))
            wrong &= np.isfinite(a) | ~(np.isfinite(wide) | self._probe.exhausts_float64)
        return not wrong.any()

    def _arrays(self, runs: list[list[Any]], place: tuple[int, int], shape: tuple[int, ...]) -> list[Array]:
        found = (list(arrays_in(outputs[place[0]]))[place[1] : place[1] + 1] for outputs in runs)
        return [widened(a).astype(np.float64) for arrays in found for a in arrays if a.shape == shape]

    @functools.cached_property
    def _probe(self) -> _Probe:
        return _Probe(self._source, self._kernels)

    @functools.cached_property
    def _nudged_runs(self) -> list[list[Any]]:
        try:
            return [list(self._probe.run(self._feeds).values()) for _ in range(_PROBES)]
        except CannotRun as failure:
            raise Undecided(str(failure)) from None

    @functools.cached_property
    def _wide_runs(self) -> list[list[Any]]:
        self._probe.is_wide = True
        with contextlib.suppress(CannotRun):
            return [list(self._probe.run(self._feeds).values())]
        return []
