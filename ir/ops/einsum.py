"""Einsum: a sum of products whose axes are named by an equation."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ..dims.expressions import Dim, broadcast, differ, product, unknown
from ..graph.op import Op
from ..graph.raw_builder import RawBuilder
from ..graph.value import Value
from ..types.dtypes import Array, DType
from ..types.value_types import Shape
from .base.axis_map import AxisMap, by_equation
from .base.construction import rank_of, size_of, static_size, transposed
from .base.facts import Inferred, broadcast_shapes, known_shape, like
from .base.kernels import (
    ALL,
    Deferred,
    common_type,
    eager,
    widened,
)
from .base.marks import decomposition
from .base.operator import Operator, kernel, operator
from .base.refusal import Refusal, known
from .base.traits import Trait
from .matmul import swapped
from .reshape import reshaped

_MISFIT = "its equation does not fit its operands"


@operator("Einsum", Trait.ROUNDS_FREELY)
class Einsum(Operator):
    """`inputs` has the text for each operand, and `output` that for the result, unless it is implicit."""

    def __init__(self, op: Op) -> None:
        super().__init__(op)
        self.inputs: list[str] = []  # without an equation, no operands fit
        self.output: str | None = ""
        if isinstance(equation := op.attr("equation"), str):
            inputs, arrow, output = equation.replace(" ", "").partition("->")
            self.inputs, self.output = inputs.split(","), output if arrow else None

    @property
    def has_ellipsis(self) -> bool:
        return any("." in text for text in self.inputs)

    def labels(self, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
        """The labels of each operand's axes, and of the result's. Raises ValueError if they do not fit."""
        terms = [_labels(text, rank) for text, rank in zip(self.inputs, ranks, strict=True)]
        every, wanted = [label for term in terms for label in term], self.output
        if wanted is None:
            wanted = "..." + "".join(sorted(k for k in every if k.isalpha() and every.count(k) == 1))
        hidden = len({label for label in every if label.isdigit()}) if "..." in wanted else 0
        output = _labels(wanted, len(wanted.replace("...", "")) + hidden)
        if len(set(output) & set(every)) != len(output):
            raise ValueError(_MISFIT)
        return terms, output

    def _terms(self) -> tuple[list[list[str]], list[str]] | None:
        """The `labels`, if the equation or the operands tell the ranks."""
        if not self.has_ellipsis and self.output is not None:
            return list(map(list, self.inputs)), list(self.output)
        ranks = [operand.rank for operand in self.op.operands]
        return None if None in ranks else self.labels([rank or 0 for rank in ranks])

    def _sizes(self) -> list[list[Shape]] | None:
        """For each axis of the result, the dimensions that the operands have for it."""
        if (found := self._terms()) is None:
            return None
        sizes: dict[str, list[Shape]] = {}
        for term, operand in zip(found[0], self.op.operands, strict=True):
            for letter, size in zip(term, operand.shape or [unknown() for _ in term], strict=True):
                sizes.setdefault(letter, []).append((size,))
        return [sizes[letter] for letter in found[1]]

    @property
    def is_miscounted(self) -> bool:
        return any(map(_is_stretched, self._sizes() or ()))

    def infer(self) -> Inferred:
        if (axes := self._sizes()) is None:
            return like(self.x, None)
        shapes = (None if _is_stretched(sizes) else broadcast_shapes(sizes) for sizes in axes)
        return like(self.x, [shape[0] if shape else unknown() for shape in shapes])

    def axis_map(self) -> AxisMap | None:
        terms, output = self._terms() or ([], [])
        if not terms or any(len(set(term)) < len(term) for term in terms):
            return None
        spaced = (" ".join(letter if letter in output else "*" for letter in term) for term in terms)
        return by_equation(self.op, f"{', '.join(spaced)} -> {' '.join(output)}")

    def multiply_adds(self) -> Dim:
        """Operands are multiplied from left to right, and an index is summed once nothing else has it."""
        shapes = list(map(known_shape, self.op.operands))
        terms, output = self.labels(list(map(len, shapes)))
        last_use = {label: position for position, term in enumerate([*terms, output]) for label in term}
        held, *others = (dict(zip(*pair, strict=True)) for pair in zip(terms, shapes, strict=True))
        count: Dim = 0
        for position, sizes in enumerate(others, 1):
            shared = {label: broadcast(held[label], size) for label, size in sizes.items() if label in held}
            held = {
                label: size for label, size in (held | sizes).items() if last_use[label] > position
            } | shared
            count += product(held.values())
        return count

    @decomposition()
    def einsum_as_matmul(self, build: RawBuilder) -> Value:
        """Einsum(a, b, ...) -> a MatMul or Mul for each pair, left to right, with Transposes and sums."""
        try:
            labels, output = self.labels(list(map(rank_of, self.op.operands)))
        except ValueError:
            raise Refusal(_MISFIT) from None
        result, *others = (_diagonals(build, term) for term in map(_Term, self.op.operands, labels))
        while others:
            term, *others = others
            result = _contracted(
                build, result, term, [*output, *(k for later in others for k in later.labels)]
            )
        return _arranged(build, _summed(build, result, output), output)


def _is_stretched(sizes: list[Shape]) -> bool:
    """onnx takes each dimension from its first operand, and its checker rejects any other declaration."""
    return sizes[0] == (1,) and len(set(sizes)) > 1


def _labels(text: str, rank: int) -> list[str]:
    """The axes of an ellipsis are numbered from its end."""
    head, dots, tail = text.partition("...")
    hidden = rank - len(head + tail)
    if hidden < 0 or (hidden and not dots):
        raise ValueError(_MISFIT)
    return [*head, *map(str, reversed(range(hidden))), *tail]


class _Term(NamedTuple):
    """A tensor with a label for each axis."""

    value: Value
    labels: list[str]

    def size(self, label: str) -> int | None:
        return static_size(self.value, self.labels.index(label))


def _arranged(build: RawBuilder, term: _Term, order: Sequence[str]) -> Value:
    """The tensor with its axes in this order, and one of size 1 for each label that it lacks."""
    x = transposed(build, term.value, [term.labels.index(label) for label in order if label in term.labels])
    missing = [axis for axis, label in enumerate(order) if label not in term.labels]
    return build.op("Unsqueeze", x, axes=missing) if missing else x


def _summed(build: RawBuilder, term: _Term, kept: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    if not axes:
        return term
    total = build.op("ReduceSum", term.value, axes=axes, keepdims=0)
    return _Term(total, [label for label in term.labels if label in kept])


def _merged(build: RawBuilder, x: Value, count: int) -> Value:
    """The last `count` axes as one."""
    if count == 1:
        return x
    first = rank_of(x) - count
    sizes = [static_size(x, axis) or 0 for axis in range(first, first + count)]
    if all(sizes):
        return build.op("Reshape", x, shape=[0] * first + [math.prod(sizes)])
    # A -1 would be ambiguous next to an empty axis, and a product of 0 would copy a dimension.
    total = build.op("ReduceProd", size_of(build, x, list(range(first, first + count))))
    target = build.op("Concat", size_of(build, x, list(range(first))), total, axis=0)
    return reshaped(build, x, target)


def _diagonals(build: RawBuilder, term: _Term) -> _Term:
    """Of a label that is repeated in one operand, only the diagonal counts."""
    for label in dict.fromkeys(term.labels):
        if (count := term.labels.count(label)) > 1:
            size = known(term.size(label) or None, "the size of its diagonal")
            perm = sorted(range(len(term.labels)), key=[own == label for own in term.labels].__getitem__)
            flat = _merged(build, build.op("Transpose", term.value, perm=perm), count)
            step = sum(size**power for power in range(count))
            diagonal = build.op("Slice", flat, starts=[0], ends=[size**count], axes=[-1], steps=[step])
            term = _Term(diagonal, [*(own for own in term.labels if own != label), label])
    return term


def _stretched(build: RawBuilder, term: _Term, other: _Term, label: str) -> _Term:
    """A symbolic dimension may be a 1 that broadcasts, which the inner axis of a MatMul does not."""
    axis, other_axis = term.labels.index(label), other.labels.index(label)
    size = term.value.shape[axis] if term.value.shape else None
    if size is not None and (
        differ(size, 1) or (other.value.shape and other.value.shape[other_axis] == size)
    ):
        return term
    ones = build.constant([1] * (len(term.labels) - 1 - axis), DType.INT64)
    shape = build.op("Concat", size_of(build, other.value, [other_axis]), ones, axis=0)
    return _Term(build.op("Expand", term.value, shape), term.labels)


def _contracted(build: RawBuilder, a: _Term, b: _Term, kept: Collection[str]) -> _Term:
    """The product of two terms, summed over all labels but the kept ones."""
    # A size of 1 broadcasts, so the other term can be summed alone.
    inner = [k for k in a.labels if k in b.labels and k not in kept and 1 not in (a.size(k), b.size(k))]
    a, b = (_summed(build, term, [*kept, *inner]) for term in (a, b))
    for label in inner:
        a, b = _stretched(build, a, b, label), _stretched(build, b, a, label)
    outer = [label for label in dict.fromkeys(a.labels + b.labels) if label not in inner]
    if not inner:
        return _Term(build.op("Mul", _arranged(build, a, outer), _arranged(build, b, outer)), outer)
    row = next((label for label in reversed(outer) if label not in b.labels), "row")
    column = next((label for label in reversed(outer) if label not in a.labels), "column")
    batch = [label for label in outer if label not in (row, column)]
    # Leading axes that a term lacks broadcast without being added.
    left, right = (
        _merged(build, _arranged(build, term, [*_from_first(batch, term), free, *inner]), len(inner))
        for term, free in ((a, row), (b, column))
    )
    right = swapped(build, right, rank_of(right))
    y, labels = build.op("MatMul", left, right), [*batch, row, column]
    added = [axis for axis, label in enumerate(labels) if label not in outer]
    return _Term(build.op("Squeeze", y, axes=added) if added else y, [k for k in labels if k in outer])


def _from_first(labels: list[str], term: _Term) -> list[str]:
    return labels[next((at for at, label in enumerate(labels) if label in term.labels), len(labels)) :]


@kernel("Einsum", data=ALL)
def einsum(*operands: Array, equation: str) -> Deferred:
    inputs, arrow, output = equation.replace(" ", "").replace("...", ".").partition("->")
    sizes: dict[str, tuple[int, ...]] = {}
    for term, x in zip(inputs.split(","), operands, strict=True):
        rest = x.shape
        for label in term:
            count = x.ndim - len(term) + 1 if label == "." else 1
            sizes[label], rest = np.broadcast_shapes(sizes.get(label, ()), rest[:count]), rest[count:]
    if not arrow:
        output = "".join(sorted(label for label in sizes if label == "." or inputs.count(label) == 1))
    shape = [size for label in output for size in sizes.get(label, ())]
    work = math.prod(map(math.prod, sizes.values())) * len(operands)
    return eager(
        shape,
        common_type(*operands),
        lambda: np.einsum(equation, *map(widened, operands), optimize=True),
        work,
    )
