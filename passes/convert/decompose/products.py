"""Decompositions of Gemm and Einsum into matrix products."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ....ir.dims.expressions import differ
from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axes import last_two_swapped
from ....ir.ops.base.construction import rank_of, scaled, size_of, static_size, transposed
from ....ir.ops.base.history import BATCHED_GEMM_SINCE
from ....ir.ops.base.refusal import known, require
from ....ir.ops.reshape import reshaped
from ....ir.types.dtypes import DType
from ...rewrite.rewriter import Rewriter
from .rule import decomposes


def _swapped(build: Rewriter, x: Value, rank: int) -> Value:
    """x with its last two axes swapped."""
    return transposed(build, x, last_two_swapped(rank)) if rank > 1 else x


@decomposes("Gemm")
def gemm_as_matmul(op: Op, build: Rewriter) -> Value:
    """Gemm(a, b, c) -> alpha * (a @ b) + beta * c, with a Transpose for transA and transB."""
    a, b = (
        _swapped(build, x, rank_of(x) if op.version >= BATCHED_GEMM_SINCE else 2) if op.attr(flag) else x
        for x, flag in zip(op.operands, ("transA", "transB"), strict=False)
    )
    y, beta = scaled(build, build.op("MatMul", a, b), op.attr("alpha", 1)), op.attr("beta", 1)
    if op.operand(2) is ABSENT or beta == 0:
        return y
    return build.op("Add", y, scaled(build, op.operands[2], beta))


class _Term(NamedTuple):
    """A tensor with a label for each axis. The axes of an ellipsis are numbered from its end."""

    value: Value
    labels: list[str]

    def size(self, label: str) -> int | None:
        return static_size(self.value, self.labels.index(label))


def _labels(text: str, rank: int) -> list[str]:
    head, dots, tail = text.partition("...")
    hidden = rank - len(head + tail)
    require(hidden == 0 or (dots and hidden > 0), "its equation does not fit its operands")
    return [*head, *map(str, reversed(range(hidden))), *tail]


def _arranged(build: Rewriter, term: _Term, order: Sequence[str]) -> Value:
    """The tensor with its axes in this order, and one of size 1 for each label that it lacks."""
    x = transposed(build, term.value, [term.labels.index(label) for label in order if label in term.labels])
    missing = [axis for axis, label in enumerate(order) if label not in term.labels]
    return build.op("Unsqueeze", x, axes=missing) if missing else x


def _summed(build: Rewriter, term: _Term, kept: Collection[str]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    if not axes:
        return term
    total = build.op("ReduceSum", term.value, axes=axes, keepdims=0)
    return _Term(total, [label for label in term.labels if label in kept])


def _merged(build: Rewriter, x: Value, count: int) -> Value:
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


def _diagonals(build: Rewriter, term: _Term) -> _Term:
    """Of a label that is repeated in one operand, only the diagonal counts."""
    for label in dict.fromkeys(term.labels):
        if (count := term.labels.count(label)) > 1:
            size = known(term.size(label) or None, "the size of its diagonal")
            perm = sorted(range(len(term.labels)), key=[each == label for each in term.labels].__getitem__)
            flat = _merged(build, build.op("Transpose", term.value, perm=perm), count)
            step = sum(size**power for power in range(count))
            diagonal = build.op("Slice", flat, starts=[0], ends=[size**count], axes=[-1], steps=[step])
            term = _Term(diagonal, [*(each for each in term.labels if each != label), label])
    return term


def _stretched(build: Rewriter, term: _Term, other: _Term, label: str) -> _Term:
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


def _contracted(build: Rewriter, a: _Term, b: _Term, kept: Collection[str]) -> _Term:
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
    right = _swapped(build, right, rank_of(right))
    y, labels = build.op("MatMul", left, right), [*batch, row, column]
    added = [axis for axis, label in enumerate(labels) if label not in outer]
    return _Term(build.op("Squeeze", y, axes=added) if added else y, [k for k in labels if k in outer])


def _from_first(labels: list[str], term: _Term) -> list[str]:
    return labels[next((at for at, label in enumerate(labels) if label in term.labels), len(labels)) :]


@decomposes("Einsum")
def einsum_as_matmul(op: Op, build: Rewriter) -> Value:
    """Einsum(a, b, ...) -> a MatMul or Mul for each pair, from left to right, with Transposes and sums."""
    given, arrow, wanted = op.attr("equation", "").replace(" ", "").partition("->")
    require(given.count(",") + 1 == len(op.operands), "its equation does not fit its operands")
    terms = [
        _Term(x, _labels(text, rank_of(x))) for x, text in zip(op.operands, given.split(","), strict=True)
    ]
    every = [label for term in terms for label in term.labels]
    if not arrow:
        wanted = "..." + "".join(sorted(k for k in every if k.isalpha() and every.count(k) == 1))
    hidden = len({label for label in every if label.isdigit()}) if "..." in wanted else 0
    output = _labels(wanted, len(wanted.replace("...", "")) + hidden)
    require(len(set(output) & set(every)) == len(output), "its equation does not fit its operands")
    result, *others = (_diagonals(build, term) for term in terms)
    while others:
        term, *others = others
        result = _contracted(build, result, term, [*output, *(k for each in others for k in each.labels)])
    return _arranged(build, _summed(build, result, output), output)
