"""RNN, GRU and LSTM: they carry a hidden state along a sequence."""

from __future__ import annotations

from ..dims.expressions import Dim, product, unknown
from ..graph.raw_builder import RawBuilder
from ..graph.value import ABSENT, Value
from ..types.value_types import Shape
from .base.axis_map import AxisMap, by_equation
from .base.construction import rebuild
from .base.conversion import Editor, Steps
from .base.facts import Inferred, RankError, known_shape, like, unify
from .base.marks import decomposition, raises_to
from .base.operator import Operator, Stated, operator
from .base.traits import Trait


@operator("GRU LSTM RNN", Trait.RECURS | Trait.ROUNDS_FREELY)
class Recurrent(Operator):
    is_batch_first = Stated("layout", False)

    def infer(self) -> Inferred:
        x, states = self.op.operands[0], (self.op.operand(5), self.op.operand(6))
        for operand in (x, *states):
            if operand.rank not in (None, 3):
                raise RankError(f"an operand has rank {operand.rank}, not 3")
        first, second, _ = x.shape or (unknown(), unknown(), 0)
        directions = 2 if self.op.attr("direction") == "bidirectional" else 1
        hidden = self.op.attr("hidden_size") or unknown()
        every: Shape
        last: Shape
        if self.is_batch_first:
            batch_axis, every, last = 0, (first, second, directions, hidden), (first, directions, hidden)
        else:
            batch_axis, every, last = 1, (first, directions, second, hidden), (directions, second, hidden)
        for state in states:
            if state.shape is not None:
                unify(last[batch_axis], state.shape[batch_axis])
        return [like(x, every), like(x, last), like(x, last)]

    def axis_map(self) -> AxisMap | None:
        equation = "* n *, -, -, -, n, * n *, * n * -> * * n *, * n *, * n *"
        return None if self.is_batch_first else by_equation(self.op, equation)

    def multiply_adds(self) -> Dim:
        """Each step of each sequence uses every element of W and R once."""
        x, w, r = map(known_shape, self.op.operands[:3])
        return product(x[:2]) * (product(w) + product(r))

    @decomposition(exact=True, keeps_operator=True)
    def recurrence_by_time(self, build: RawBuilder) -> list[Value] | None:
        """Replaces a batch-first recurrent layer with a time-first one between Transposes."""
        if not self.is_batch_first:
            return None
        operands = [
            build.op("Transpose", x, perm=[1, 0, 2]) if index in (0, 5, 6) and x is not ABSENT else x
            for index, x in enumerate(self.op.operands)
        ]
        results = enumerate(rebuild(build, self.op, operands, layout=None))
        return [build.op("Transpose", y, perm=[1, 0, 2] if index else [2, 0, 1, 3]) for index, y in results]

    @raises_to(7)
    def no_sequence_flag(self, edit: Editor) -> Steps:
        yield
        edit.update(output_sequence=None)
