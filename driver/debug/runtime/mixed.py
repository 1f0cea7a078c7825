"""Running a model that onnxruntime cannot load, such as one with a user's operator."""

from __future__ import annotations

import functools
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
from ...passes.interpret.interpreter import CannotRun, Interpreter, NoKernel
from ...passes.rule import Kernel
from .runner import Libraries, RunError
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
        try:
            found = iter(session.run({f"in{at}": data for at, data in enumerate(operands) if data is not None}))
        except RunError as failure:
            raise CannotRun(f"{op.label} fails: {failure}") from None
        return [None if result.name == "" else next(found) for result in op.results]


def _alone(op: Op, operands: list[Any]) -> bytes:
    """A model of one op, for operands of these element types."""
    opsets = {"": 18} | (opsets_of(op.region) if op.region else {}) | {op.domain: op.version}
    model = Module(Region("op"), opsets, max(ir_version_for(opsets[""]), 10), normalized=True)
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
