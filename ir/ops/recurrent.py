"""RNN, GRU and LSTM: they carry a hidden state along a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..dims.expressions import Dim, product, unknown
from ..graph.raw_builder import RawBuilder
from ..graph.value import ABSENT, Value
from ..types.dtypes import Array
from ..types.value_types import Shape
from .activations import sigmoid
from .base.axis_map import AxisMap, by_equation
from .base.construction import rebuild
from .base.conversion import Editor, Steps
from .base.facts import Inferred, RankError, known_shape, like, unify
from .base.kernels import (
    Deferred,
    in_floats,
    together,
)
from .base.marks import decomposition, raises_to
from .base.operator import Operator, Stated, kernel, operator
from .base.refusal import require, supported
from .base.taps import PYTHON_STEP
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


_ACTIVATIONS: dict[str, Any] = {"relu": lambda x: np.maximum(x, 0), "sigmoid": sigmoid, "tanh": np.tanh}


class _Cell(NamedTuple):
    """One direction of a layer. A step takes x @ W + Wb and the states, and gives the next states."""

    r: Array
    bias: Array
    peepholes: Array
    activations: Sequence[Any]
    linear_before_reset: int

    def rnn(self, given: Array, h: Array) -> list[Array]:
        return [self.activations[0](given + h @ self.r + self.bias)]

    def gru(self, given: Array, h: Array) -> list[Array]:
        (f, g), gates = self.activations, 2 * h.shape[1]
        recurrent = h @ self.r + self.bias
        update, reset = np.split(f(given[:, :gates] + recurrent[:, :gates]), 2, 1)
        if self.linear_before_reset:
            carried = reset * recurrent[:, gates:]
        else:
            carried = (reset * h) @ self.r[:, gates:] + self.bias[gates:]
        return [(1 - update) * g(given[:, gates:] + carried) + update * h]

    def lstm(self, given: Array, h: Array, c: Array) -> list[Array]:
        (f, g, squash), (to_input, to_output, to_forget) = self.activations, self.peepholes.reshape(3, -1)
        enter, leave, forget, new = np.split(given + h @ self.r + self.bias, 4, 1)
        c = f(forget + to_forget * c) * c + f(enter + to_input * c) * g(new)
        return [f(leave + to_output * c) * squash(c), c]


def _recurrent_kernel(kind: str, step: Callable[..., list[Array]], defaults: list[str], states: int) -> None:
    @kernel(kind, since=7, data=3)
    def layer(
        x: Array,
        w: Array,
        r: Array,
        *optional: Array | None,
        hidden_size: int = 0,
        direction: str = "forward",
        layout: int = 0,
        activations: Sequence[str] = (),
        linear_before_reset: int = 0,
        **others: Any,
    ) -> list[Deferred]:
        bias, lengths, first_h, first_c, peepholes = optional + (None,) * (5 - len(optional))
        backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
        names = [name.lower() for name in activations] or defaults * len(backwards)
        is_plain = "clip" not in others and not any(others.values())
        supported(is_plain and {*names} <= {*_ACTIVATIONS}, "it clips, or has unusual gates")
        x = x.swapaxes(0, 1) if layout else x
        (steps, batch, _), (count, gates, hidden) = x.shape, r.shape
        require(
            count == len(backwards) and hidden_size in (0, hidden), "the weights do not fit the attributes"
        )
        ends = np.full((batch, 1), steps) if lengths is None else lengths.reshape(batch, 1)
        require(((ends > 0) & (ends <= steps)).all(), "a sequence is empty or longer than the operand")

        def compute() -> list[Any]:
            data = in_floats(x)
            every = np.zeros((steps, count, batch, hidden), data.dtype)
            last = np.zeros((states, count, batch, hidden), data.dtype)
            for state, first in zip(last, (first_h, first_c), strict=False):
                state[...] = 0 if first is None else first.swapaxes(0, 1) if layout else first
            biases = np.zeros((count, 2 * gates), data.dtype) if bias is None else in_floats(bias)
            holes = np.zeros((count, 3), data.dtype) if peepholes is None else in_floats(peepholes)
            for side, is_backward in enumerate(backwards):
                functions = [_ACTIVATIONS[name] for name in names[side * len(defaults) :][: len(defaults)]]
                cell = _Cell(
                    in_floats(r[side]).T, biases[side, gates:], holes[side], functions, linear_before_reset
                )
                given = data @ in_floats(w[side]).T + biases[side, :gates]
                for time in range(steps)[:: -1 if is_backward else 1]:
                    np.copyto(last[:, side], step(cell, given[time], *last[:, side]), where=time < ends)
                    np.copyto(every[time, side], last[0, side], where=time < ends)
            return [every.transpose(2, 0, 1, 3), *last.swapaxes(1, 2)] if layout else [every, *last]

        one = (batch, count, hidden) if layout else (count, batch, hidden)
        shapes = [(batch, steps, count, hidden) if layout else (steps, *one), *[one] * states]
        work = steps * (batch * (w.size + r.size) + 16 * PYTHON_STEP)
        return together([(shape, x.dtype) for shape in shapes], compute, work)


_recurrent_kernel("GRU", _Cell.gru, ["sigmoid", "tanh"], 1)
_recurrent_kernel("LSTM", _Cell.lstm, ["sigmoid", "tanh", "tanh"], 2)
_recurrent_kernel("RNN", _Cell.rnn, ["tanh"], 1)
