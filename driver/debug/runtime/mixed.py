"""Running a model that onnxruntime cannot load, such as one with a user's operator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...backend.encoder import Encoder
from ...ir.graph.module import Module, ir_version_for, opsets_of
from ...ir.graph.op import Op
from ...ir.graph.raw_builder import RawBuilder
from ...ir.graph.region import Port, Region
from ...ir.graph.value import ABSENT, Value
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
            if not all(data is None or isinstance(data, np.ndarray) for data in operands):
                raise
            try:
                session = Session(_alone(op, operands), self._custom_ops)
            except RunError:
                raise lack from None
        feeds = {f"in{at}": decoded(data) for at, data in enumerate(operands) if data is not None}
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


def _alone(op: Op, operands: list[Any]) -> bytes:
    """A model of one op, for operands of these element types."""
    opsets = {"": 18} | (opsets_of(op.region) if op.region else {}) | {op.domain: op.version}
    model = Module(Region("op"), opsets, max(ir_version_for(opsets[""]), 8), normalized=True)
    build = RawBuilder(model)
    inputs = [
        ABSENT if data is None else build.input(f"in{at}", TensorType(dtype_of(data.dtype)))
        for at, data in enumerate(operands)
    ]
    results = [Value("" if result.name == "" else None) for result in op.results]
    Op(op.op_type, inputs, results, op.attributes, op.domain, op.version).move_before(model.graph.terminator)
    outputs = [result for result in results if result.name != ""]
    model.graph.raw_set_outputs(outputs, [Port(f"out{at}") for at in range(len(outputs))])
    return Encoder(model).model().to_bytes()
