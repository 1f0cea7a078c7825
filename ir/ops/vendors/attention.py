"""onnxruntime's attention operators.

A cache may be a buffer of which only a part is in use. So the length of the present is unknown, and so is the
cost where it depends on that part.
"""

from __future__ import annotations

from ...dims.expressions import Dim, floordiv, product, unknown
from ...graph.value import ABSENT
from ..attention import cached_length
from ..base.axes import dimension
from ..base.axis_map import AxisMap, by_equation
from ..base.facts import Inferred, known_shape, like
from .vendor import Contrib, microsoft


@microsoft("Attention QAttention")
class ProjectingAttention(Contrib):
    """One matrix makes the queries, keys and values."""

    def axis_map(self) -> AxisMap | None:
        rest = "n ..., * n ..., ~n ..." if self.op.op_type == "Attention" else "-, -, n ..., -, -, * n ..."
        return by_equation(self.op, f"n ..., -, -, {rest} -> n ..., * n ...")

    def _width(self, part: int) -> Dim:
        """Of the queries, keys or values."""
        widths = self.op.attr("qkv_hidden_sizes")
        is_stated = isinstance(widths, tuple) and isinstance(widths[part], int)
        return widths[part] if is_stated else floordiv(known_shape(self.op.operands[1])[1], 3)

    def result_types(self) -> Inferred:
        x, weights = self.op.operands[:2]
        typed = x if self.op.op_type == "Attention" else self.op.operands[2]
        if x.shape is None or weights.shape is None:
            return like(typed, None)
        (batch, length, _), heads, width = x.shape, self.positive_attr("num_heads"), self._width(2)
        cached = unknown(), unknown() if self.op.has("qkv_hidden_sizes") else floordiv(width, heads)
        return [like(typed, (batch, length, width)), like(typed, (2, batch, heads, *cached))]

    def multiply_adds(self) -> Dim | None:
        (batch, length, _), (rows, columns) = map(known_shape, self.op.operands[:2])
        if self.op.attr("past_present_share_buffer"):
            return None
        keys = length + cached_length(self.op.operand(8 if self.op.op_type == "QAttention" else 4))
        return batch * length * (rows * columns + keys * (columns - self._width(1)))


@microsoft("MultiHeadAttention")
class MultiHeadAttention(Contrib):
    equation = "n ..., n ..., n ..., -, n ..., ~n ..., n ..., n ... -> n ..., n ..., n ..."

    def result_types(self) -> Inferred:
        query, key, value = map(self.op.operand, range(3))
        if query.shape is None or (value is not ABSENT and value.shape is None):
            return like(query, None)
        heads = self.positive_attr("num_heads")
        if value.shape is None:  # the values are packed with the keys or the queries
            width = query.shape[2] * query.shape[4] if query.rank == 5 else query.shape[2]
        else:
            width = value.shape[1] * value.shape[3] if value.rank == 4 else value.shape[2]
        presents = [
            like(query, (query.shape[0], heads, unknown(), floordiv(new.shape[2], heads)))
            if new.shape and new.rank == 3
            else None
            for new in (key, value)
        ]
        return [like(query, (*query.shape[:2], width)), *presents]

    def multiply_adds(self) -> Dim | None:
        query, key, value = map(known_shape, self.op.operands[:3])
        if self.op.operand(8) is not ABSENT:  # the length that is in use
            return None
        values = value[2] if len(value) == 3 else value[1] * value[3]
        return product([*query[:2], key[-2] + cached_length(self.op.operand(6)), query[2] + values])


@microsoft("GroupQueryAttention")
class GroupQueryAttention(Contrib):
    equation = "n ..., n ..., n ..., n ..., n ..., n ..., -, -, -, n ..., ~n ... -> n ..., n ..., n ..."

    def axis_map(self) -> AxisMap | None:
        """onnxruntime runs only one sample if several tokens follow a past."""
        return super().axis_map() if self.op.operand(3) is ABSENT or dimension(self.x, 1) == 1 else None

    @property
    def _head_size(self) -> Dim:
        """Without keys of their own, the keys and values are packed with the queries."""
        packed = 2 * self.positive_attr("kv_num_heads") if self.op.operand(1) is ABSENT else 0
        return floordiv(known_shape(self.x)[2], self.positive_attr("num_heads") + packed)

    @property
    def _result_shape(self) -> tuple[Dim, Dim, Dim]:
        batch, length, width = known_shape(self.x)
        return (
            batch,
            length,
            self._head_size * self.positive_attr("num_heads") if self.op.operand(1) is ABSENT else width,
        )

    def result_types(self) -> Inferred:
        op, query = self.op, self.x
        if query.shape is None:
            return like(query, None)
        batch, groups, size = query.shape[0], self.positive_attr("kv_num_heads"), self._head_size
        presents = [
            like(past, (batch, groups, unknown(), past.shape[3])) if past.shape else None
            for past in (op.operand(3), op.operand(4))
        ]
        if op.operand(3) is ABSENT and not op.attr("kv_cache_bit_width"):
            presents = [like(query, (batch, groups, unknown(), size)) for _ in presents]
        return [like(query, self._result_shape), *presents]

    def multiply_adds(self) -> Dim:
        (keys,) = self.op.operand(6).elements() or ()
        return product([*self._result_shape, keys, 2])
