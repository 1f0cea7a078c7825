"""Generating sets of inputs on which a model runs."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence

import numpy as np

from ...ir.graph.module import Module
from ...ir.graph.region import required_inputs
from ...ir.types.dtypes import FLOATS
from ...passes.inputs.sizes import Goal, Planner, Shapes
from ...passes.inputs.values import ALL_ONES, TAMEST, NoInputs, generated, tensor_type
from ..runtime.narrow import widened
from ..runtime.runner import Case, Feeds, RunError, TooSlow, arrays_in, is_finite, shapes_text

_MAX_ELEMENTS = 1 << 28
_PLAUSIBLE = 1e9
# For a run on large inputs, whose cost inference could not foresee.
_PATIENCE_SECONDS = 20.0


class Generator:
    """Finds inputs by running the model. `skipped` says which sets it found none for, and why."""

    def __init__(self, module: Module, run: Callable[[Feeds, float | None], Feeds]) -> None:
        """The module must be inferred. `run` takes inputs and a time limit, and may raise `RunError`."""
        self._run = run
        self._params = required_inputs(module.graph)
        self._planner = Planner(module, self._params, [tensor_type(param).shape for param in self._params])
        # The level of values that the model last accepted.
        self._tameness = 0
        self._used: list[Shapes] = []
        # The failures that milder values did not cure.
        self._incurable: set[str] = set()
        self.skipped: list[str] = []
        # The first case on which the model gave NaN or infinity, if it then got milder inputs.
        self.non_finite: list[Case] = []

    def first_case(self) -> Case:
        return self._search(self._planner.first_goal)

    def cases(self) -> list[Case]:
        found = []
        for goal in self._planner.goals():
            try:
                found.append(self._search(goal))
            except NoInputs as failure:
                if not found and self.skipped:  # neither of the small sets runs
                    raise
                self.skipped.append(f"the {goal.name} set was left out, since {failure}")
        return found

    def cases_with_ones(self) -> list[Case]:
        """The first of the `cases` again, with each dimension at 1 in turn."""
        found = []
        for shapes in self._planner.with_ones(self._used[0]):
            with contextlib.suppress(RunError):  # many models need more than one element
                found.append(self._draw(self._planner.first_goal, shapes))
        return found

    def _search(self, goal: Goal) -> Case:
        """New shapes are the most useful. A model that accepts no other shapes gets other values instead."""
        failures, limit = [], math.inf
        choices = self._planner.shapes(goal)
        for shapes in sorted(choices, key=self._used.__contains__) if self._used else choices:
            if (elements := sum(map(math.prod, shapes))) > _MAX_ELEMENTS:
                raise NoInputs(f"the inputs have {elements:,} elements, too many to generate")
            if elements > limit:
                continue
            try:
                case = self._draw(goal, shapes)
            except RunError as failure:
                named = dict(zip((str(param.name) for param in self._params), shapes, strict=True))
                failures.append(f"the source does not run on {shapes_text(named) or 'no inputs'}: {failure}")
                limit = elements / 4 if isinstance(failure, TooSlow) else limit
                continue
            self._used.append(shapes)
            return case
        raise NoInputs(failures[0] if failures else "it would take too much memory or time")

    def _draw(self, goal: Goal, shapes: Shapes) -> Case:
        """The most revealing values that the model accepts, if possible without NaN or overflow."""
        running: list[Case] = []
        failures = []
        for tameness in self._levels(goal):
            feeds = generated(self._params, shapes, goal.seed, tameness)
            try:
                outputs = self._run(feeds, _PATIENCE_SECONDS if goal.is_large else None)
            except TooSlow:
                raise
            except RunError as failure:
                failures.append(str(failure))
                if tameness == 0 and self._sizes_are_at_fault(goal, shapes, failures[0]):
                    break
                continue
            if is_plausible(outputs):
                self._tameness = tameness
                self.non_finite = self.non_finite or [case for case in running if not is_finite(case[1])]
                return feeds, outputs
            running = running or [(feeds, outputs)]
        if not running:
            raise RunError(failures[0])
        return running[0]

    def _sizes_are_at_fault(self, goal: Goal, shapes: Shapes, cause: str) -> bool:
        """Whether a model of floats alone fails in the same way on the tamest values."""
        if goal.is_large or not all(param.dtype in FLOATS for param in self._params):
            return False
        if cause not in self._incurable:
            try:
                self._run(generated(self._params, shapes, goal.seed, TAMEST), None)
            except RunError as failure:
                self._incurable.add(str(failure))
        return cause in self._incurable

    def _levels(self, goal: Goal) -> Sequence[int]:
        """A large run is expensive, so it starts at the level where the small ones ended."""
        if goal.is_large:
            return sorted({self._tameness, max(self._tameness, ALL_ONES)})
        return range(TAMEST + 1)


def is_plausible(outputs: object) -> bool:
    arrays = map(widened, arrays_in(outputs))
    return all((np.abs(a) < np.float32(_PLAUSIBLE)).all() for a in arrays if a.dtype.kind in "fc")
