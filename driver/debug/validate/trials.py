"""Inputs for a fragment: they satisfy the inferred facts, and have the sizes and values that break rules."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...ir.dims.expressions import Atom, Dim, Symbol, dim_text, symbols
from ...ir.graph.value import Value
from ...ir.ops.base.operator import has_trait
from ...ir.ops.base.traits import Trait
from ...ir.tensors.tensor import Tensor
from ...ir.types.dtypes import FLOATS, INTEGER_RANGES, INTEGERS, Array, DType
from ...ir.types.value_types import OptionalType, SequenceType, TensorType, Type, innermost
from ...passes.inputs.sizes import number_of
from ..runtime.runner import Feeds
from .fragments import Fragment

_PRIMES = (3, 2, 5, 7)
# In elements of the inputs and weights. The time of a larger fragment goes into its arithmetic.
_LARGE_FRAGMENT = 1 << 18
# For a fragment that runs at none of the small sizes.
_ROUND = (4, 8, 12, 16, 32, 64, 96, 256)
_MAX_ROUND_ELEMENTS = 1 << 22
# Several sets of inputs and outputs are in memory at once.
_MAX_FIRST_ELEMENTS = 1 << 27
_RANKS = (2, 1, 3, 0, 4)
_MAX_SYMBOLS, _MAX_CONSTANTS, _LARGEST_CONSTANT = 4, 2, 600
# In elements of the inputs: of one trial at sizes that could be smaller, and of all trials together.
_MAX_ELEMENTS, _BUDGET = 1 << 16, 1 << 20
_LEAST_TRIALS = 2
# What stands for a huge number in float16: its square overflows.
_HUGE_HALF = 2000


@functools.cache
def _noise(seed: int) -> Array:
    """Standard normal numbers, which a tensor of any size repeats. Their count is a prime."""
    return np.random.default_rng(seed).standard_normal(4099, np.float32)


def _sparse(noise: Array, *numbers: float) -> Array:
    """A few elements only, so that one that spreads shows."""
    noise, count = noise.copy(), min(len(noise), len(numbers))
    noise[np.argsort(noise[:64])[:count]] = numbers[:count]
    return noise


class Style(NamedTuple):
    """Floats and integers from standard normal numbers. Unless `is_shared`, each input has other numbers."""

    floats: Callable[[Array], Array]
    integers: Callable[[Array], Array]
    is_shared: bool = False
    is_gentle: bool = True


def _indices(noise: Array) -> Array:
    return np.asarray(np.abs(noise * 2) % 2)


def _signed(noise: Array) -> Array:
    return noise * 4


ORDINARY = Style(lambda noise: noise, _indices)
_TAME = Style(lambda noise: np.abs(noise) + 0.5, np.zeros_like)
_TRUE = Style(_TAME.floats, np.ones_like)
_LARGE = Style(lambda noise: noise * 100, _signed)
# The first ones are those that a large fragment gets.
_STYLES = (
    Style(np.zeros_like, np.zeros_like),
    Style(lambda noise: _sparse(noise, math.nan), _indices, is_gentle=False),
    Style(lambda noise: np.rint(noise * 3) / 2, lambda noise: np.abs(noise * 3), is_shared=True),
    _LARGE,
    Style(lambda noise: -np.abs(noise), lambda noise: -1 - np.abs(noise * 2)),
    _TRUE,
    Style(lambda noise: _sparse(noise, math.inf, -math.inf), _signed, is_gentle=False),
    Style(lambda noise: noise * 1e-3, lambda noise: noise * 100),
    Style(lambda noise: noise * 1e30, _signed, is_gentle=False),
)
# Its integers would be taken for sizes, so it is only for a fragment that has nothing but arithmetic.
_LARGE_INTEGERS = Style(lambda noise: noise * 1e4, lambda noise: noise.astype(np.float64) * (2**27 + 1))


class Trial(NamedTuple):
    """A number for each symbol, the rank of any input that has no known one, and the kind of values."""

    numbers: dict[Atom, Dim]
    rank: int
    style: Style = ORDINARY


def _dims(value: Value) -> tuple[Dim, ...]:
    type_ = innermost(value.type)
    return (*((isinstance(type_, TensorType) and type_.shape) or ()), *(value.contents or ()))


class Trials:
    """With `is_gentle`, no dimension is 0 and no number is huge or NaN."""

    def __init__(self, fragment: Fragment, facts: Sequence[Value], *, is_gentle: bool) -> None:
        self._fragment, self._facts, self._is_gentle = fragment, facts, is_gentle
        found = (symbol for value in facts for dim in _dims(value) for symbol in symbols(dim))
        self._symbols = list(dict.fromkeys(found))

    @functools.cached_property
    def is_large(self) -> bool:
        size = self._size(self._at(itertools.cycle(_PRIMES))) or 0
        return size + self._weights > _LARGE_FRAGMENT

    @property
    def is_too_large(self) -> bool:
        return (self._size(self._at(itertools.repeat(1))) or 0) > _MAX_FIRST_ELEMENTS

    @property
    def _weights(self) -> int:
        return sum(data.size for found in self._fragment.walks for data in _dense(found.constants.values()))

    def _at(self, sizes: Iterator[int]) -> Trial:
        return Trial(self._within_bounds(dict(zip(self._symbols, sizes, strict=False))), _RANKS[0])

    def signature(self) -> Hashable:
        """All that the trials depend on, apart from the ops."""
        names = {symbol: f"s{index}" for index, symbol in enumerate(self._symbols)}

        def text(dims: Sequence[Dim] | None) -> Hashable:
            return dims and tuple(dim_text(dim, lambda symbol: names.get(symbol, "?")) for dim in dims)

        limits = [(symbol.low, symbol.high, text(symbol.positive)) for symbol in self._symbols]
        inputs = [(type(v.type), v.dtype, v.rank, text(_dims(v)), repr(v.fill)) for v in self._facts]
        return self._is_gentle, *limits, *inputs

    def first(self) -> Iterator[Trial]:
        """Ordinary inputs, to find sizes at which the fragment runs at all."""
        primes = sorted(_PRIMES) if self.is_large else _PRIMES
        ladder = [itertools.cycle(primes), *map(itertools.repeat, (2, 1, *_ROUND))]
        for index, sizes in enumerate(ladder if self._symbols else ladder[:1]):
            trial = self._at(sizes)
            for rank in _RANKS if self._has_unknown_rank and index < 2 else _RANKS[:1]:
                limit = _MAX_FIRST_ELEMENTS if index < 3 else _MAX_ROUND_ELEMENTS
                if (size := self._size(trial)) is not None and size <= limit:
                    yield trial._replace(rank=rank)
                    if any(value.dtype in INTEGERS and value.contents is None for value in self._facts):
                        yield trial._replace(rank=rank, style=_TAME)
                    if any(value.dtype == DType.BOOL for value in self.free.values()):
                        yield trial._replace(rank=rank, style=_TRUE)

    def others(self, first: Trial) -> list[Trial]:
        """Other values at these sizes, and other sizes, as far as the budget goes."""
        size = self._size(first) or 0
        styles = [first._replace(style=style) for style in self._styles()]
        sized = [first._replace(numbers=numbers) for numbers in self._other_numbers(first.numbers)]
        sized += [first._replace(rank=rank) for rank in _RANKS if self._has_unknown_rank]
        trials, seen = [], {repr(first[:2])}
        for trial in sized:
            elements = self._size(trial)
            if elements is not None and elements <= max(size, _MAX_ELEMENTS) and repr(trial[:2]) not in seen:
                seen.add(repr(trial[:2]))
                trials.append(trial)
        mixed = [trial for pair in itertools.zip_longest(styles, trials) for trial in pair if trial]
        return mixed[: max(_BUDGET // (size + self._weights // 8 + 1), _LEAST_TRIALS)]

    @property
    def _has_unknown_rank(self) -> bool:
        return any(isinstance(t := innermost(v.type), TensorType) and t.shape is None for v in self._facts)

    @functools.cached_property
    def free(self) -> dict[str, Value]:
        """The inputs whose elements are read, and are not given by the facts."""
        nodes, inputs = self._fragment.nodes, self._fragment.inputs
        read = {value for node in nodes if not has_trait(node.op, Trait.MEASURES) for value in node.operands}
        read.update(root for side in self._fragment.sides for root in side.roots)
        return {
            f"in{at}": facts
            for at, (value, facts) in enumerate(zip(inputs, self._facts, strict=True))
            if value in read and facts.contents is None and facts.fill is None
        }

    def _styles(self) -> list[Style]:
        nodes, free = self._fragment.nodes, self.free.values()
        styles = [style for style in _STYLES if style.is_gentle or not self._is_gentle] if free else []
        if self._is_gentle and any(value.dtype == DType.FLOAT16 for value in free):
            styles.remove(_LARGE)  # a sum of their products is infinite
        is_arithmetic = all(has_trait(node.op, Trait.UNARY | Trait.BROADCASTS) for node in nodes)
        return styles + [_LARGE_INTEGERS] * (is_arithmetic and any(v.dtype in INTEGERS for v in free))

    def _other_numbers(self, first: dict[Atom, Dim]) -> Iterator[dict[Atom, Dim]]:
        some, least = self._symbols[:_MAX_SYMBOLS], int(self._is_gentle)
        changes = [{symbol: number} for number in (1, least) for symbol in some]
        changes += [dict.fromkeys(self._symbols, number) for number in (1, 2, least, -1, *self._around())]
        for change in changes if some else ():
            yield self._within_bounds({**first, **change})

    def _around(self) -> list[int]:
        """The sizes next to the constants of the fragment, where a slice or a window stops fitting."""
        tensors = [data for found in self._fragment.walks for data in _dense(found.constants.values())]
        short = [data.array().ravel() for data in tensors if data.dtype in INTEGERS and data.size <= 8]
        numbers = [abs(int(number)) for array in short for number in array]
        numbers += [abs(n) for node in self._fragment.nodes for n in _listed(node.attributes.values())]
        largest = sorted({n for n in numbers if 2 < n <= _LARGEST_CONSTANT})[-_MAX_CONSTANTS:]
        return [number + offset for number in largest for offset in (-1, 0, 1)]

    def _within_bounds(self, numbers: dict[Any, Any]) -> dict[Atom, Dim]:
        def bounded(symbol: Symbol, number: int) -> int:
            low = max(symbol.low, int(self._is_gentle)) if symbol.is_size else symbol.low
            return min(max(number, low), symbol.high)

        return {symbol: bounded(symbol, number) for symbol, number in numbers.items()}

    def _size(self, trial: Trial) -> int | None:
        """The elements of all inputs, or None if the numbers contradict the facts."""
        sums = [number_of(known, trial.numbers) for symbol in self._symbols for known in symbol.positive]
        shapes = [self._shape(innermost(value.type), trial) for value in self._facts]
        contents = [number_of(dim, trial.numbers) for value in self._facts for dim in value.contents or ()]
        if any(total is not None and total < 1 for total in sums) or None in shapes or None in contents:
            return None
        return sum(math.prod(shape or ()) for shape in shapes)

    def _shape(self, type_: Type | None, trial: Trial) -> tuple[int, ...] | None:
        assert isinstance(type_, TensorType)
        if type_.shape is None:
            return (4, 3, 2, 3)[4 - trial.rank :]
        sizes = [number_of(dim, trial.numbers) for dim in type_.shape]
        known = tuple(size for size in sizes if size is not None and size >= 0)
        return known if len(known) == len(sizes) else None

    def fits(self, trial: Trial, outputs: Sequence[Any], values: Collection[Value]) -> bool:
        """Whether those outputs of the old ops that are among the values have their inferred shapes."""
        pairs = zip(self._fragment.sides[0].roots, outputs, strict=True)
        shapes = [(root.shape, data.shape) for root, data in pairs if root in values and root.shape]
        sizes = (pair for known, found in shapes for pair in zip(known, found, strict=False))
        return all(number_of(dim, trial.numbers) in (None, size) for dim, size in sizes)

    def feeds(self, trial: Trial) -> Feeds:
        return {f"in{at}": self._data(value, value.type, trial, at) for at, value in enumerate(self._facts)}

    def _data(self, value: Value, type_: Type | None, trial: Trial, seed: int) -> Any:
        if isinstance(type_, OptionalType):
            return self._data(value, type_.element, trial, seed)
        if isinstance(type_, SequenceType):
            return [self._data(value, type_.element, trial, seed + index) for index in range(2)]
        assert isinstance(type_, TensorType)
        shape, dtype = self._shape(type_, trial) or (), type_.dtype
        if value.contents is not None:
            numbers = [number_of(dim, trial.numbers) for dim in value.contents]
            return np.array(numbers, np.int64).astype(dtype.numpy).reshape(shape)
        if value.fill is not None:
            return np.full(shape, value.fill, dtype.numpy)
        return _values(dtype, shape, trial.style, 0 if trial.style.is_shared else seed)


def _values(dtype: DType, shape: tuple[int, ...], style: Style, seed: int) -> Array:
    count = math.prod(shape)
    # Each style starts elsewhere, so that a single number takes both signs.
    start = (ORDINARY, _TAME, _LARGE_INTEGERS, *_STYLES).index(style)
    noise = np.resize(_noise(seed % 16)[start : start + count], count)
    with np.errstate(all="ignore"):
        if dtype == DType.STRING:
            data = np.array(["a", "b", "c d"]).take((noise * 9).astype(int), mode="wrap")
        elif dtype == DType.BOOL:
            data = np.array([start % 2 or style is _TRUE]) if count == 1 else style.floats(noise) > 0
        elif dtype in FLOATS or "float" in dtype.numpy_name:
            data = style.floats(noise)
            if dtype.bits <= 16 and dtype != DType.BFLOAT16:
                data = np.where(np.isfinite(data) & (np.abs(data) > _HUGE_HALF), noise * _HUGE_HALF, data)
        else:
            data = np.trunc(style.integers(noise)).clip(*INTEGER_RANGES.get(dtype, (0, 1)))
        return np.asarray(data.astype(dtype.numpy, copy=False).reshape(shape))


def _dense(tensors: Any) -> Iterator[Tensor]:
    return (data for data in tensors if isinstance(data, Tensor) and data.readable)


def _listed(attributes: Any) -> Iterator[int]:
    lists = (attribute.items for attribute in attributes if isinstance(attribute.value, tuple))
    return (item for items in lists for item in items[:8] if isinstance(item, int))
