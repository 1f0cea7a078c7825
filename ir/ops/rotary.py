"""RotaryEmbedding: it rotates pairs of elements of each head by angles that depend on the position."""

from __future__ import annotations

from ..graph.raw_builder import RawBuilder
from ..graph.value import ABSENT, Value
from .base.axis_map import AxisMap, by_equation
from .base.construction import static_size
from .base.marks import decomposition
from .base.operator import Operator, Stated, operator
from .base.traits import Trait


@operator("RotaryEmbedding", Trait.KEEPS_TYPE)
class RotaryEmbedding(Operator):
    # 0 if it is not stated.
    heads = Stated("num_heads", 0)
    # How many elements of a head are rotated. 0 stands for all.
    rotated_width = Stated("rotary_embedding_dim", 0)

    @property
    def positions(self) -> Value:
        return self.op.operand(3)

    def axis_map(self) -> AxisMap | None:
        x = "b s *" if self.op.result.rank == 3 else f"b {'*' if self.heads else 'h'} s *"
        tables = "b s *, b s *" if self.positions is ABSENT else "-, -, b s"
        return by_equation(self.op, f"{x}, {tables} -> {x}")

    @decomposition()
    def rotary_as_halves(self, build: RawBuilder) -> Value | None:
        """RotaryEmbedding(x, cos, sin) -> Concat(a * cos - b * sin, a * sin + b * cos).

        Here a and b are the halves of a head. Unlike the operator's function body, this has no empty tensor,
        on which OpenCV and MNN fail.
        """
        x, cos, sin = self.op.operands[:3]
        width, is_packed = static_size(x, -1), x.rank == 3
        heads = self.heads if is_packed else 1
        if not (width and heads):
            return None
        size = width // heads
        turned = self.rotated_width or size
        if any(2 * (static_size(table, -1) or 0) != turned for table in (cos, sin)):
            return None
        if self.positions is not ABSENT:
            cos, sin = (build.op("Gather", table, self.positions, axis=0) for table in (cos, sin))
        cos, sin = (build.op("Unsqueeze", table, axes=[2 if is_packed else 1]) for table in (cos, sin))
        if is_packed:
            x = build.op("Reshape", x, shape=[0, 0, heads, size])

        def part(start: int, end: int, step: int = 1) -> Value:
            return build.op("Slice", x, starts=[start], ends=[end], axes=[3], steps=[step])

        half, is_interleaved = turned // 2, self.op.attr("interleaved", 0)
        a, b = (
            (part(0, turned, 2), part(1, turned, 2))
            if is_interleaved
            else (part(0, half), part(half, turned))
        )
        parts = [
            build.op("Sub", build.op("Mul", a, cos), build.op("Mul", b, sin)),
            build.op("Add", build.op("Mul", a, sin), build.op("Mul", b, cos)),
        ]
        if is_interleaved:
            pairs = build.op("Concat", *(build.op("Unsqueeze", column, axes=[4]) for column in parts), axis=4)
            parts = [build.op("Reshape", pairs, shape=[0, 0, 0, turned])]
        if turned < size:
            parts.append(part(turned, size))
        y = build.op("Concat", *parts, axis=3) if len(parts) > 1 else parts[0]
        return build.op("Reshape", y, shape=[0, 0, width]) if is_packed else y
