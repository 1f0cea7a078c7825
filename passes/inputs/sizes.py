"""The shapes of generated inputs: small ones, large and irregular ones, and those of a cache."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from ...ir.dims.expressions import Atom, Dim, Symbol, substitute, unknown
from ...ir.graph.module import Module
from ...ir.graph.value import Value
from ...ir.types.value_types import Shape
from .relations import Relations, batches_in, pasts, readings, symbols_in

Shapes: TypeAlias = tuple[tuple[int, ...], ...]

# In elements: the inputs, the largest tensor of a run, and all of its tensors, which stand for its time.
_MAX_INPUTS, _MAX_TENSOR, _MAX_WORK = 1 << 25, 1 << 27, 1 << 32
# A model that names no dimension may have several for each of a hundred inputs.
_MAX_ONES = 32


class Sizes(NamedTuple):
    """A number for each kind of dimension. A `length` is the only other dynamic axis of its input.

    An input with several has `columns` in the last, and `rows` in the rest. `step` makes names differ.
    """

    batch: int
    length: int
    rows: int
    columns: int
    past: int
    step: int = 0


class Goal(NamedTuple):
    """One set of inputs, with the sizes to try for it in turn.

    Boolean switches are on for an even `seed`, so a merged decoder runs both of its branches.
    """

    name: str
    seed: int
    ladder: tuple[Sizes, ...]
    fallbacks: tuple[Sizes, ...] = ()
    is_large: bool = False


# Most models run on the first of these. Some need sizes that agree, and images and audio need large ones.
_ROUND = (32, 64, 48, 96, 224, 256, 288, 320, 512, 576)
_FALLBACKS = (
    *(Sizes(batch, 1, 5, 6, 3) for batch in (2, 3)),
    *(Sizes(size, size, size, size, size) for size in (2, 3)),
    *(Sizes(1, size, rows, size, size) for size in _ROUND for rows in (size, 1)),
    Sizes(1, 1, 1, 1, 1),
)
# Irregular sizes come first, then those that fit a table of positions or a stride, then smaller ones.
_LARGE = (
    Sizes(1, 521, 375, 500, 131, 2),
    Sizes(1, 512, 374, 502, 0),
    Sizes(1, 251, 352, 480, 67, 2),
    Sizes(1, 256, 384, 512, 0),
    Sizes(1, 131, 187, 250, 67, 2),
    Sizes(1, 128, 160, 224, 0),
    Sizes(1, 77, 256, 256, 0),
    Sizes(1, 64, 48, 500, 0),
    Sizes(1, 61, 32, 500, 0),
    Sizes(1, 37, 37, 50, 11, 2),
    Sizes(1, 32, 32, 64, 0),
)
_FIRST = (Sizes(2, 5, 5, 6, 3, 1), Sizes(1, 5, 5, 6, 3, 1))
_SECOND = (Sizes(3, 8, 8, 9, 4, 1), Sizes(1, 8, 8, 9, 4, 1))
_EMPTY = (Sizes(2, 7, 5, 6, 0, 1), Sizes(1, 7, 5, 6, 0))
_STEP = tuple(Sizes(batch, 1, 5, 6, past) for past in (300, 70, 9) for batch in (2, 1))


class Planner:
    """Chooses numbers for the dimensions of `shapes`, which are those of `params` in an inferred module."""

    first_goal = Goal("first small", 0, _FIRST, _FALLBACKS)

    def __init__(self, module: Module, params: Sequence[Value], shapes: Sequence[Shape | None]) -> None:
        made = collections.Counter(result.shape for op in module.walk() for result in op.results)
        self._dynamic = {shape: count for shape, count in made.items() if shape and symbols_in([shape])}
        self._shapes = [(unknown(), unknown()) if shape is None else shape for shape in shapes]
        self._past = pasts(params, symbols_in(self._shapes))
        self._readings = readings(module, self._shapes, self._past)
        self._choices: dict[Shapes, tuple[Sizes, Relations]] = {}

    def goals(self) -> Iterator[Goal]:
        """Those that make sense for the model."""
        yield self.first_goal
        yield Goal("second small", 1, _SECOND, _FALLBACKS)
        if symbols_in([shape[1:] or shape for shape in self._shapes]):
            yield Goal("large", 3, _LARGE, is_large=True)
        if self._past:
            yield Goal("empty-cache", 5, _EMPTY, (Sizes(1, 1, 5, 6, 0),))
            yield Goal("one-token", 2, _STEP, is_large=True)

    def shapes(self, goal: Goal) -> Iterator[Shapes]:
        """The distinct shapes to try for a goal. Only its very first may be of any size."""
        seen = set()
        # The likeliest relations are tried at every size, since a runtime may accept wrong ones.
        choices = [(sizes, relations) for relations in self._readings for sizes in goal.ladder]
        choices += itertools.product(goal.fallbacks, self._readings)
        for index, (sizes, relations) in enumerate(choices):
            numbers = self._numbers(sizes, relations)
            shapes = self._at(numbers)
            if shapes in seen or any(size < 0 for shape in shapes for size in shape):
                continue
            seen.add(shapes)
            self._choices.setdefault(shapes, (sizes, relations))
            if (not index and not goal.is_large) or self._is_affordable(shapes, numbers):
                yield shapes

    def with_ones(self, shapes: Shapes) -> list[Shapes]:
        """Earlier shapes with each dimension at 1 in turn, and with those that depend on it adjusted."""
        sizes, relations = self._choices[shapes]
        numbers, found = self._numbers(sizes, relations), dict[Shapes, None]()
        for size in symbols_in(self._shapes)[:_MAX_ONES]:
            # A related dimension may also be a 1 that broadcasts.
            changed: dict[Atom, Dim] = {**numbers, size: 1}
            changed |= {other: substitute(dim, changed) for other, dim in relations.items() if other != size}
            if size.low <= 1 and all(number >= 0 for shape in self._at(changed) for number in shape):
                found[self._at(changed)] = None
        return [other for other in found if other != shapes]

    def _at(self, numbers: dict[Atom, Dim]) -> Shapes:
        return tuple(tuple(number_of(dim, numbers, -1) for dim in shape) for shape in self._shapes)

    def _numbers(self, sizes: Sizes, relations: Relations) -> dict[Atom, Dim]:
        numbers: dict[Atom, Dim] = {}
        batches = batches_in(self._shapes)
        steps = itertools.count(0, sizes.step)
        for shape in sorted(self._shapes, key=len, reverse=True):
            related = [substitute(dim, relations) for dim in shape]
            batch = symbols_in([tuple(related[:1])]) if len(shape) > 1 else []
            borrowed = batches - set(symbols_in([shape]))
            axes = [size for size in symbols_in([shape[bool(batch) :]]) if size not in self._past]
            for size in symbols_in([tuple(related)]):
                if size in numbers:
                    continue
                if size in self._past:
                    number = sizes.past
                elif size in batch or size in borrowed:
                    number = sizes.batch
                elif len(axes) > 1:
                    number = sizes.columns if size == axes[-1] else sizes.rows
                else:
                    number = sizes.length + (next(steps) if size.name else 0)
                numbers[size] = _within_bounds(size, number)
        return numbers | {size: substitute(dim, numbers) for size, dim in relations.items()}

    def _is_affordable(self, shapes: Shapes, numbers: dict[Atom, Dim]) -> bool:
        if sum(map(math.prod, shapes)) > _MAX_INPUTS:
            return False
        work = 0
        for shape, count in self._dynamic.items():
            elements = math.prod(max(number_of(dim, numbers, -1), 1) for dim in shape)
            work += elements * count
            if elements > _MAX_TENSOR:
                return False
        return work <= _MAX_WORK


def _within_bounds(size: Symbol, number: int) -> int:
    """Inference knows that a kernel must fit. The sum keeps unequal sizes unequal."""
    return number if number >= size.low else size.low + number


def number_of(dim: Dim, numbers: dict[Atom, Dim], otherwise: Any = None) -> Any:
    """The dimension at these sizes, if they decide it."""
    with contextlib.suppress(ZeroDivisionError):
        if isinstance(number := substitute(dim, numbers), int):
            return number
    return otherwise
