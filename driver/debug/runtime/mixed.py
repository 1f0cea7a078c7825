"""Running a model that onnxruntime cannot load, such as one with a user's operator."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ...backend.encoder import Encoder
from ...ir.graph.cutout import alone
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.value import ABSENT
from ...ir.types.dtypes import DType, dtype_of
from ...ir.types.value_types import TensorType
from ...passes.interpret.calls import user_entry
from ...passes.interpret.data import decoded, encoded
from ...passes.interpret.interpreter import CannotRun, Interpreter, NoKernel
from ...passes.rule import Kernel
from .runner import Feeds, Libraries, Loaded, Model, RunError, Runner, is_finite, is_random, session_options
from .worker import Session


class Mixed(Interpreter):
    """Our interpreter, which hands each op that it has no kernel for to onnxruntime."""

    max_trips: int | None = 1 << 12

    def __init__(self, module: Module, kernels: Sequence[Kernel] = (), custom_ops: Libraries = None) -> None:
        super().__init__(module, kernels)
        self._custom_ops = custom_ops

    def compute(self, op: Op, operands: list[Any]) -> list[Any]:
        try:
            return super().compute(op, operands)
        except NoKernel as lack:
            return self._handed_over(op, operands, lack)

    def _handed_over(self, op: Op, operands: list[Any], lack: CannotRun) -> list[Any]:
        """onnxruntime's results. `lack` is raised if it cannot take the op either."""
        pairs = zip(op.operands, operands, strict=True)
        if not all(value is ABSENT or isinstance(data, np.ndarray) for value, data in pairs):
            raise lack
        types = [None if data is None else TensorType(dtype_of(data.dtype)) for data in operands]
        try:
            run = self._session(op, Encoder(alone(op, types)).model().to_bytes())
        except RunError:
            raise lack from None
        feeds = {f"i{at}": decoded(data) for at, data in enumerate(operands) if data is not None}
        try:
            found = map(encoded, run(feeds))
        except RunError as failure:
            raise CannotRun(f"{op.label} fails: {failure}") from None
        return [None if result.name == "" else next(found) for result in op.results]

    def _session(self, op: Op, model: bytes) -> Callable[[Feeds], Iterable[Any]]:
        return Session(model, self._custom_ops).run


class _Rounding(Mixed):
    """Runs what onnxruntime has run. Each result has its declared type, whichever of the two computes it.

    `overflow` names the first op of a run that made an infinity in float16 from finite operands.
    """

    max_trips = None
    overflow: str | None = None

    def __init__(self, module: Module, kernels: Sequence[Kernel], custom_ops: Libraries) -> None:
        super().__init__(module, kernels, custom_ops)
        # A random op keeps its session, and so draws the numbers that it draws in a session of the model.
        self._drawing: dict[Op, Loaded] = {}

    def compute(self, op: Op, operands: list[Any]) -> list[Any]:
        try:
            if is_random(op):
                raise CannotRun(f"{op.label} is random")
            results = Interpreter.compute(self, op, operands)
        except CannotRun as lack:  # onnxruntime also accepts operands that the specification does not
            results = self._handed_over(op, operands, lack)
        halves = [data for data in results if isinstance(data, np.ndarray) and data.dtype == np.float16]
        if self.overflow is None and operands and not is_finite(halves) and is_finite(operands):
            self.overflow = op.label
        return results

    def _session(self, op: Op, model: bytes) -> Callable[[Feeds], Iterable[Any]]:
        if not is_random(op):
            return super()._session(op, model)
        if op not in self._drawing:
            self._drawing[op] = Loaded(model, session_options(None, optimized=False))
        return lambda feeds: self._drawing[op].run(feeds).values()


class MixedRunner(Runner):
    """A runner that turns to the interpreter if onnxruntime lacks an op that has one of these kernels.

    onnxruntime computes most float16 ops in float32. So a model with such ops must run there, but gets its
    outputs from the interpreter, which rounds each result as a GPU does. `unrounded` says why that failed.
    """

    unrounded: str | None = None

    def __init__(
        self,
        model: Model,
        scratch: str | None = None,
        custom_ops: Libraries = None,
        kernels: Sequence[Kernel] = (),
        **flags: Any,
    ) -> None:
        self._kernels, self._custom_ops = kernels, custom_ops
        self._interpreter: Mixed | None = None
        super().__init__(model, scratch, custom_ops, **flags)
        self.is_half = computes_in_float16(self.module)
        rounds = self.is_half and not flags.get("optimized")
        self._rounding = _Rounding(self.module, kernels, custom_ops) if rounds else None

    @property
    def overflow(self) -> str | None:
        return self._rounding.overflow if self._rounding else None

    def _open(self, source: str | bytes, options: Any) -> None:
        try:
            super()._open(source, options)
        except RunError:
            if not needs_kernels(self.module, self._kernels):
                raise
            self._interpreter = Mixed(self.module, self._kernels, self._custom_ops)
            self._inputs = {str(param.name) for param in self.module.graph.params}

    def _run(self, feeds: Feeds, options: Any) -> Feeds:
        outputs = super()._run(feeds, options) if self._interpreter is None else self._interpreter.run(feeds)
        if self._rounding is not None:
            self._rounding.overflow = None
            try:
                return self._rounding.run(feeds)
            except CannotRun as failure:
                self.unrounded = str(failure)
        return outputs


def computes_in_float16(module: Module) -> bool:
    """Any such value starts as an input, as a constant or from an op that names its type."""
    values = [*module.graph.params, *(value for region in module.regions() for value in region.initializers)]
    if any(value.dtype == DType.FLOAT16 for value in values):
        return True
    named = (op.attr(name) for op in module.walk() for name in ("to", "dtype", "output_dtype", "value"))
    return any(getattr(held, "dtype", held) == DType.FLOAT16 for held in named)


def needs_kernels(module: Module, kernels: Sequence[Kernel]) -> bool:
    """Whether the module has a vendor op that one of a user's kernels computes."""
    return bool(kernels) and any(op.domain and user_entry(op, kernels) for op in module.walk())
