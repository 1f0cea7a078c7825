"""Running a model that onnxruntime cannot load, such as one with a user's operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backend.encoder import Encoder
from ...ir.graph.cutout import alone
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.value import ABSENT
from ...ir.types.dtypes import dtype_of
from ...ir.types.value_types import TensorType
from ...passes.interpret.calls import user_entry
from ...passes.interpret.data import decoded, encoded
from ...passes.interpret.interpreter import CannotRun, Interpreter, NoKernel
from ...passes.rule import Kernel
from .runner import Feeds, Libraries, Model, RunError, Runner
from .worker import Session


class Mixed(Interpreter):
    """Our interpreter, which hands each op that it has no kernel for to onnxruntime."""

    max_trips = 1 << 12

    def __init__(self, module: Module, kernels: Sequence[Kernel] = (), custom_ops: Libraries = None) -> None:
        super().__init__(module, kernels)
        self._custom_ops = custom_ops

    def compute(self, op: Op, operands: list[Any]) -> list[Any]:
        try:
            return super().compute(op, operands)
        except NoKernel as lack:
            pairs = zip(op.operands, operands, strict=True)
            if not all(value is ABSENT or isinstance(data, np.ndarray) for value, data in pairs):
                raise
            types = [None if data is None else TensorType(dtype_of(data.dtype)) for data in operands]
            try:
                session = Session(Encoder(alone(op, types)).model().to_bytes(), self._custom_ops)
            except RunError:
                raise lack from None
        feeds = {f"i{at}": decoded(data) for at, data in enumerate(operands) if data is not None}
        try:
            found = map(encoded, session.run(feeds))
        except RunError as failure:
            raise CannotRun(f"{op.label} fails: {failure}") from None
        return [None if result.name == "" else next(found) for result in op.results]


class MixedRunner(Runner):
    """A runner that turns to the interpreter if onnxruntime lacks an op that has one of these kernels."""

    def __init__(
        self,
        model: Model,
        scratch: str | None = None,
        custom_ops: Libraries = None,
        kernels: Sequence[Kernel] = (),
        **flags: bool,
    ) -> None:
        self._kernels, self._custom_ops = kernels, custom_ops
        self._interpreter: Mixed | None = None
        super().__init__(model, scratch, custom_ops, **flags)

    def _open(self, source: str | bytes, options: Any) -> None:
        try:
            super()._open(source, options)
        except RunError:
            if not needs_kernels(self.module, self._kernels):
                raise
            self._interpreter = Mixed(self.module, self._kernels, self._custom_ops)
            self._inputs = {str(param.name) for param in self.module.graph.params}

    def _run(self, feeds: Feeds, options: Any) -> Feeds:
        return super()._run(feeds, options) if self._interpreter is None else self._interpreter.run(feeds)


def needs_kernels(module: Module, kernels: Sequence[Kernel]) -> bool:
    """Whether the module has a vendor op that one of a user's kernels computes."""
    return bool(kernels) and any(op.domain and user_entry(op, kernels) for op in module.walk())
