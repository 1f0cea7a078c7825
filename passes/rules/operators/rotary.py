"""Fusing decomposed RotaryEmbedding.

The operator needs tables of shape exactly [batch, length, pairs]. Building them takes a few ops, so all
rotations that share a pair of tables are fused together, and only if that removes more ops than it adds.
"""

from __future__ import annotations

from ....ir.graph.op import Op
from ....ir.graph.value import Value
from ....ir.ops.base.facts import known_shape
from ....ir.ops.rotary import RotaryEmbedding
from ....ir.types.dtypes import DType
from ....ir.types.value_types import Shape
from ...rewrite.patterns import P, rewrites
from ...rewrite.portability import introduces
from ...rewrite.rewriter import Rewriter
from ...rule import rule
from .formulas import build_before, position, replace_result
from .layouts import size_ops, sizes_of
from .rotations import Rotation, has_one_angle_per_pair, joined, part, rotation, width


def _length_axis(found: Rotation) -> int | None:
    """The axis of x along which the angles change. They must be the same for all heads."""
    shape = found.value.shape
    if shape is None or len(shape) != 4:
        return 1 if found.value.rank == 3 else None
    for heads, length in ((1, 2), (2, 1)):
        tables = map(known_shape, (found.cos, found.sin))
        if isinstance(shape[heads], int) and shape[heads] and all(_size(t, heads - 4) == 1 for t in tables):
            return length
    return None


def _size(shape: Shape, axis: int) -> object:
    return shape[axis] if len(shape) >= -axis else 1


def _key(found: Rotation) -> tuple[object, ...] | None:
    """A key that is equal for rotations that can share their tables."""
    if (axis := _length_axis(found)) is None:
        return None
    shape = known_shape(found.value)
    extent = len(shape), axis, shape[0], shape[axis]
    return found.cos, found.sin, found.interleaved, found.doubled, found.value.region, extent


def _siblings(found: Rotation) -> list[Rotation]:
    """The rotations by the same tables, in order."""
    ends = dict.fromkeys(times.result.sole_user for times in found.sin.users if times.kind == "Mul")
    key = _key(found)
    same = [other for end in ends if end and (other := rotation(end)) and _key(other) == key]
    return sorted(same, key=lambda other: position(other.value))


def _heads_axis(table: Value, found: Rotation, axis: int) -> int | None:
    """The axis of a table that stands for the heads, if it has one."""
    heads = -1 - axis
    return heads if found.value.rank == 4 and (table.rank or 0) >= -heads else None


def _needs_expand(table: Value, found: Rotation, axis: int) -> bool:
    shape, full = known_shape(table), known_shape(found.value)
    return len(shape) != len(full) or (shape[0], shape[axis]) != (full[0], full[axis])


def _table_ops(found: Rotation, axis: int) -> int:
    count, expands = 0, False
    for table in (found.cos, found.sin):
        expand = _needs_expand(table, found, axis)
        reshaping = found.doubled + (_heads_axis(table, found, axis) is not None)
        count += expand + (0 if table.is_constant else reshaping)
        expands = expands or expand
    return count + expands * size_ops((found.x, 0), (found.x, axis))


def _table(build: Rewriter, table: Value, found: Rotation, axis: int) -> Value:
    heads, expand = _heads_axis(table, found, axis), _needs_expand(table, found, axis)
    total = width(table) or 0
    if heads is not None:
        table = build.op("Squeeze", table, axes=[heads])
    if found.doubled:
        end, step = (total, 2) if found.interleaved else (total // 2, 1)
        table = build.op("Slice", table, starts=[0], ends=[end], axes=[-1], steps=[step])
    if expand:
        table = build.op("Expand", table, sizes_of(build, (found.x, 0), (found.x, axis), then=[1]))
    return table


def _rotate(build: Rewriter, found: Rotation, axis: int, tables: list[Value]) -> Value:
    x, interleaved = found.x, 1 if found.interleaved else None
    shape = known_shape(found.value)
    if axis == 2 or len(shape) == 3:
        if x.rank != len(shape):
            x = build.op("Reshape", x, shape=[*[0] * (len(shape) - 1), shape[-1]])
        heads = 1 if len(shape) == 3 else None
        return build.op("RotaryEmbedding", x, *tables, interleaved=interleaved, num_heads=heads)
    _, _, count, size = shape
    packed = build.op("Reshape", x, shape=[0, 0, count * size])
    rotated = build.op("RotaryEmbedding", packed, *tables, interleaved=interleaved, num_heads=count)
    return build.op("Reshape", rotated, shape=[0, 0, count, size])


@introduces("RotaryEmbedding")
@rule("Add", "Sub", since=23)
def rotary_embedding(op: Op, build: Rewriter) -> bool:
    """x * cos + Concat(-b, a) * sin -> RotaryEmbedding(x, cos, sin), where a and b are the halves of x.

    It also matches Concat(a*cos - b*sin, a*sin + b*cos). In both forms, a and b may instead be the even and
    odd elements of x.
    """
    if (found := rotation(op)) is None:
        return False
    if op.result.dtype not in (DType.FLOAT, DType.FLOAT16):
        build.refuse(f"onnxruntime has no RotaryEmbedding for {op.result.dtype.short}")
        return False
    if (axis := _length_axis(found)) is None:
        build.refuse("RotaryEmbedding needs a batch, a length, and a fixed number of heads with equal angles")
        return False
    if not has_one_angle_per_pair(found):
        build.refuse("the two elements of a pair may have different angles")
        return False
    group = _siblings(found)
    ops_for_each = 3 if found.value.rank == 4 and axis == 1 else 1
    if sum(member.ops - ops_for_each for member in group) <= _table_ops(found, axis):
        build.refuse("RotaryEmbedding would take as many ops to prepare its tables as it saves")
        return False
    build_before(build, group[0].value)
    tables = [_table(build, table, group[0], axis) for table in (found.cos, found.sin)]
    # Backwards, since one rotation's result may be the next one's operand.
    for member in reversed(group):
        build_before(build, member.value)
        replace_result(build, member.value, _rotate(build, member, axis, tables))
    return True


@rewrites(P("Concat", P("RotaryEmbedding", "head", ..., name="rotate"), "tail"), since=23)
def partial_rotary_embedding(op: Op, build: Rewriter, head: Value, tail: Value, rotate: Op) -> Value | None:
    """Concat(RotaryEmbedding(x[..., :n]), x[..., n:]) -> RotaryEmbedding(x) with rotary_embedding_dim n."""
    if joined(op) is None or RotaryEmbedding(rotate).rotated_width or op.result.rank != 4:
        return None
    front, back = part(head), part(tail)
    if front is None or back is None or front[0] is not back[0]:
        return None
    count, every = len(front[1]), range(width(front[0]) or 0)
    if not count or count % 2 or len(every) % 2 or (front[1], back[1]) != (every[:count], every[count:]):
        return None
    attributes = {**rotate.attributes, "rotary_embedding_dim": count}
    return build.op("RotaryEmbedding", front[0], *rotate.operands[1:], **attributes)
