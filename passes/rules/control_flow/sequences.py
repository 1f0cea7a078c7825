"""Replacing sequences and optionals of known structure with plain values."""

from __future__ import annotations

import itertools

from ....ir.graph.op import Op
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.axes import dimension
from ....ir.ops.base.operator import op_axis
from ....ir.ops.base.positive import is_filled
from ....ir.ops.base.reshape_plan import reshape_plan
from ....ir.ops.sequences import ConcatFromSequence, SplitToSequence
from ....ir.types.dtypes import DType
from ....ir.types.value_types import SequenceType, TensorType, static, with_axis
from ...rewrite.rewriter import Rewriter
from ...rule import rule

# Each insertion copies the list of elements, so a longer sequence is left unchanged.
_MAX_LENGTH = 256


def _items(sequence: Value) -> list[Value] | None:
    op = sequence.made_by("SequenceConstruct", "SequenceEmpty")
    return list(op.operands) if op is not None and len(op.operands) < _MAX_LENGTH else None


def _position(value: Value, length: int, default: int, *, may_append: bool = False) -> int | None:
    numbers = (default,) if value is ABSENT else static(value.elements())
    if not numbers or not -length <= numbers[0] < length + may_append:
        return None
    return numbers[0] + length if numbers[0] < 0 else numbers[0]


@rule("SequenceInsert", "SequenceErase", exact=True)
def edit_known_sequence(op: Op, build: Rewriter) -> Value | None:
    """SequenceInsert(s) or SequenceErase(s) -> SequenceConstruct.

    The elements of s must be known, and the position must be constant.
    """
    items = _items(op.operands[0])
    if items is None:
        return None
    if op.kind == "SequenceInsert":
        at = _position(op.operand(2), len(items), len(items), may_append=True)
        edited = [] if at is None else [*items[:at], op.operands[1], *items[at:]]
    else:
        at = _position(op.operand(1), len(items), -1)
        edited = [] if at is None else items[:at] + items[at + 1 :]
    return build.op("SequenceConstruct", *edited) if edited else None


def _chunk_ends(split: Op) -> list[int] | None:
    """Where each chunk of a SplitToSequence ends along its axis."""
    shape, given = split.operands[0].shape, split.operand(1)
    sizes = (1,) if given is ABSENT else static(given.elements())
    if shape is None or (axis := op_axis(split)) is None or not sizes:
        return None
    if given.rank:
        return list(itertools.accumulate(sizes))
    total = shape[axis]
    if not isinstance(total, int) or sizes[0] < 1 or total > sizes[0] * _MAX_LENGTH:
        return None
    return [min(start + sizes[0], total) for start in range(0, total, sizes[0])]


@rule("SequenceLength", exact=True)
def known_length(op: Op, build: Rewriter) -> Value | None:
    """SequenceLength(s) -> a constant, if s has known elements or is a split into a known number of parts."""
    split = op.operands[0].made_by("SplitToSequence")
    items = _items(op.operands[0]) if split is None else _chunk_ends(split)
    return None if items is None else build.constant(len(items), DType.INT64)


@rule("SequenceAt", exact=True)
def known_element(op: Op, build: Rewriter) -> Value | None:
    """SequenceAt(s, i) -> element i, if the elements of s are known.

    If s is the result of a split, the chunk becomes a Slice or Gather.
    """
    sequence, index = op.operands
    if (items := _items(sequence)) is not None:
        at = _position(index, len(items), 0)
        return None if at is None else items[at]
    split, rows = sequence.made_by("SplitToSequence"), static(index.elements())
    if split is None or rows is None or len(rows) != 1:
        return None
    x, axis, keeps = split.operands[0], SplitToSequence(split).axis, SplitToSequence(split).keeps_axis
    if split.operand(1) is ABSENT:
        return build.op("Gather", x, build.constant(rows if keeps else rows[0], DType.INT64), axis=axis)
    ends = _chunk_ends(split) if keeps else None
    if ends is None or (at := _position(index, len(ends), 0)) is None:
        return None
    return build.op("Slice", x, starts=[ends[at - 1] if at else 0], ends=[ends[at]], axes=[axis])


@rule("SplitToSequence", exact=True, since=13)
def split_by_computed_sizes(op: Op, build: Rewriter) -> bool:
    """SplitToSequence(x, sizes) -> Split(x, sizes).

    The sequence must have a known length and be read only at constant positions.
    """
    sizes, uses = op.operand(1), op.result.uses
    count = dimension(sizes, 0) if sizes.rank == 1 and sizes.dtype == DType.INT64 else None
    if not isinstance(count, int) or not 0 < count <= _MAX_LENGTH or sizes.tensor is not None:
        return False
    places = {}
    for user, _ in uses:
        at = _position(user.operands[1], count, 0) if user.kind == "SequenceAt" else None
        if at is None or user.result.kept:
            return False
        places[user] = at
    parts = build.multi("Split", count, *op.operands, axis=SplitToSequence(op).axis)
    for user, at in places.items():
        build.replace_op(user, [parts[at]])
    return bool(places)


@rule("ConcatFromSequence", exact=True)
def concat_known_sequence(op: Op, build: Rewriter) -> Value | None:
    """ConcatFromSequence(s) -> Concat, if the elements of s are known."""
    items, axis = _items(op.operands[0]), ConcatFromSequence(op).axis
    if not items:
        return None
    if not ConcatFromSequence(op).new_axes:
        return build.op("Concat", *items, axis=axis)
    shape = items[0].shape
    if any(item is not items[0] and (shape is None or item.rank != len(shape)) for item in items):
        return None  # onnxruntime stacks empty elements of any shape, and Concat needs one rank
    are_alike = all(item.shape == shape for item in items) or all(map(is_filled, items))
    if are_alike and shape is not None and (at := axis % (len(shape) + 1)) < len(shape):
        joined = with_axis(shape, at, shape[at] * len(items))
        if plan := reshape_plan(joined, (*shape[:at], len(items), *shape[at:]), build.opset):
            return plan(build, build.op("Concat", *items, axis=at))
    return build.op("Concat", *(build.op("Unsqueeze", item, axes=[axis]) for item in items), axis=axis)


def _content(optional: Value) -> Value | None:
    """What an optional is known to hold; `ABSENT` if it is known to be empty."""
    if optional is ABSENT or isinstance(optional.type, TensorType | SequenceType):
        return optional
    op = optional.made_by("Optional")
    return None if op is None else op.operand(0)


@rule("OptionalHasElement", "OptionalGetElement", exact=True)
def known_optional(op: Op, build: Rewriter) -> Value | None:
    """OptionalGetElement(Optional(x)) -> x, and OptionalHasElement of a known optional -> a constant."""
    content = _content(op.operand(0))
    if content is not None and op.kind == "OptionalHasElement":
        return build.constant(content is not ABSENT)
    return None if content is ABSENT or not build.can_forward(op.result) else content
