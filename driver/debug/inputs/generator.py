"""Generating sets of inputs on which a model runs."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...ir.errors import Error
from ...ir.graph.module import Module
from ...ir.graph.region import required_inputs
from ...ir.graph.value import Value
from ...ir.ops.gather import Gather
from ...ir.ops.kinds import RESHAPES
from ...ir.types.dtypes import INTEGERS, Array, DType
from ...ir.types.value_types import OptionalType, SequenceType, TensorType, Type, innermost
from ..runtime.narrow import widened
from ..runtime.runner import Case, Feeds, RunError, TooSlow, arrays_in, shapes_text
from .sizes import Goal, Planner, Shapes

_MAX_ELEMENTS = 1 << 28
# An input with this few elements is often a length, a scale or a switch, which must not be near 0.
_FEW = 4
_ALL_ONES, _TAMEST = 3, 4
_MOST_ROWS = 100
_PLAUSIBLE = 1e9
# For a run on large inputs, whose cost inference could not foresee.
_PATIENCE_SECONDS = 20.0


class NoInputs(Error):
    """Inputs of this type or size cannot be generated, or the model runs on none of them."""


class Generator:
    """Finds inputs by running the model. `skipped` says which sets it found none for, and why."""

    def __init__(self, module: Module, run: Callable[[Feeds, float | None], Feeds]) -> None:
        """The module must be inferred. `run` takes inputs and a time limit, and may raise `RunError`."""
        self._run = run
        self._params = required_inputs(module.graph)
        self._planner = Planner(module, self._params, [_tensor_type(param).shape for param in self._params])
        # The level of values that the model last accepted.
        self._tameness = 0
        self._used: list[Shapes] = []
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
            feeds = self._feeds(shapes, goal.seed, tameness)
            try:
                outputs = self._run(feeds, _PATIENCE_SECONDS if goal.is_large else None)
            except TooSlow:
                raise
            except RunError as failure:
                failures.append(str(failure))
                continue
            if is_plausible(outputs):
                self._tameness = tameness
                self.non_finite = self.non_finite or [case for case in running if not is_finite(case[1])]
                return feeds, outputs
            running = running or [(feeds, outputs)]
        if not running:
            raise RunError(failures[0])
        return running[0]

    def _levels(self, goal: Goal) -> Sequence[int]:
        """A large run is expensive, so it starts at the level where the small ones ended."""
        if goal.is_large:
            return sorted({self._tameness, max(self._tameness, _ALL_ONES)})
        return range(_TAMEST + 1)

    def _feeds(self, shapes: Shapes, seed: int, tameness: int) -> Feeds:
        random, feeds = np.random.default_rng(seed), {}
        for param, shape in zip(self._params, shapes, strict=True):
            level = max(tameness, _ALL_ONES) if _is_counted(param) else tameness
            dtype = _tensor_type(param).dtype
            # A mask or a token type that must be 0 or 1 is no reason to look up only two tokens.
            if level < 2 and (rows := min(_tables(param), default=0)) > 0:
                values = np.asarray(random.integers(0, min(rows, _MOST_ROWS), shape), dtype.numpy)
            else:
                values = _values(dtype, shape, random, seed, level)
            feeds[str(param.name)] = _wrapped(param.type, values)
        return feeds


def is_finite(outputs: object) -> bool:
    return all(np.isfinite(a).all() for a in map(widened, arrays_in(outputs)) if a.dtype.kind in "fc")


def is_plausible(outputs: object) -> bool:
    arrays = map(widened, arrays_in(outputs))
    return all((np.abs(a) < np.float32(_PLAUSIBLE)).all() for a in arrays if a.dtype.kind in "fc")


def _tables(value: Value, reach: int = 3) -> Iterator[int]:
    """The number of rows of each table that an integer input is an index into."""
    if value.dtype not in INTEGERS or not reach:
        return
    for op in value.users:
        if op.kind == "Gather" and op.operands[0] is not value and (shape := op.operands[0].shape):
            if isinstance(rows := shape[Gather(op).axis % len(shape)], int):
                yield rows
        elif op.kind in (*RESHAPES, "Cast") and op.operands[0] is value:
            yield from _tables(op.result, reach - 1)


def _is_counted(value: Value, is_sum: bool = False, reach: int = 5) -> bool:
    """Whether this is a mask whose sum one of the runtime's own operators uses as a length, unchecked."""
    if value.dtype not in INTEGERS or not reach:
        return False
    return any(
        is_sum
        if op.domain
        else any(_is_counted(result, is_sum or op.kind == "ReduceSum", reach - 1) for result in op.results)
        for op in value.users
    )


def _tensor_type(param: Value) -> TensorType:
    type_ = innermost(param.type)
    if not isinstance(type_, TensorType) or not type_.dtype.numpy_name:
        raise NoInputs(f"no values can be generated for the type of input '{param.name}'")
    return type_


def _wrapped(type_: Type | None, array: Array) -> Any:
    if isinstance(type_, OptionalType):
        return _wrapped(type_.element, array)
    return [_wrapped(type_.element, array)] * 2 if isinstance(type_, SequenceType) else array


def _values(
    dtype: DType, shape: tuple[int, ...], random: np.random.Generator, seed: int, tameness: int
) -> Array:
    """By level, integers are 0..7, then 0..1, all 1 and all 0. Floats become small, then positive."""
    count = math.prod(shape)
    alternating = (np.arange(min(count, _FEW)) + seed) % 2 == 0
    data: Array
    if dtype == DType.STRING:
        data = random.choice(["a", "b", "c d"], count)
    elif dtype == DType.BOOL:
        data = alternating if count <= _FEW else random.random(count) < 0.5
    elif "int" in dtype.numpy_name:
        least = int(count <= _FEW)
        low, high = ((least, 7), (least, 1), (least, 1), (1, 1), (0, 0))[tameness]
        data = random.integers(low, high, count, endpoint=True)
    elif tameness > 2:
        data = random.uniform(0.25, 1, count)
    elif count <= _FEW:
        data = random.uniform(0.5, 1.5, count) * np.where(alternating, 1, -1)
    else:
        data = random.standard_normal(count, np.float32) * (0.1 if tameness == 2 else 1)
    return data.astype(dtype.numpy).reshape(shape)
