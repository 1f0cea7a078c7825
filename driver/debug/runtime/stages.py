"""Running a main graph a few ops at a time, so that its inner tensors can be seen in bounded memory."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from ...ir.analysis.effects import is_deterministic
from ...ir.graph.captures import reads
from ...ir.graph.closure import closure
from ...ir.graph.cutout import Cutout
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.value import Value, stored_data
from ...ir.tensors.tensor import Tensor
from ...ir.types.dtypes import DType, dtype_of
from ...ir.types.value_types import SequenceType, TensorType, Type, shapeless
from .runner import Feeds, RunError, Runner, arrays_in

Tensors: TypeAlias = dict[Value, Any]
# Makes a `Runner`, with the scratch folder and the custom ops of the check.
Start: TypeAlias = Callable[..., Runner]

# A stage ends at this many ops, or once its weights and results are expected to take this many bytes.
_OPS, _BYTES = 32, 64 << 20


def computed(module: Module) -> dict[str, Value]:
    """The outputs, and the other named results of the main graph that are not constant, in program order."""
    graph = module.graph
    varying, found = set(graph.params), {}
    for op in graph.ops:
        if not is_deterministic(op) or not varying.isdisjoint(reads(op)):
            varying.update(op.results)
            found.update({result.name: result for result in op.results if result.name and result.uses})
    return found | {str(port.name): value for port, value in zip(graph.ports, graph.outputs, strict=True)}


class Stages:
    """The ops that some values need, each as late as the order of those values allows."""

    def __init__(self, module: Module, wanted: Collection[Value], feeds: Feeds) -> None:
        self.module, self._wanted = module, set(wanted)
        params = module.graph.params
        self.given: Tensors = {param: feeds[param.name] for param in params if param.name in feeds}
        self._reads: dict[Op, list[Value]] = {}
        self._ops: list[Op] = []
        for value in wanted:
            self._schedule(value)
        self._readers = Counter(value for values in self._reads.values() for value in values)

    def _schedule(self, wanted: Value) -> None:
        found, stack = [], [wanted]
        while stack:
            op = stack.pop().producer
            if op is not None and op not in self._reads:
                self._reads[op] = list(dict.fromkeys(reads(op)))
                stack += self._reads[op]
                found.append(op)
        self._ops += _just_in_time(sorted(found, key=lambda op: op.order), self._reads)

    def is_read_later(self, value: Value) -> bool:
        return self._readers[value] > 0

    def stages(self, live: Mapping[Value, Any], cuts: Collection[Value] = ()) -> Iterator[Stage]:
        """Each stage is to be run before the next is taken, since `live` tells how large tensors have become.

        No stage both computes and reads one of the `cuts`, so the caller can put another tensor in its place.
        """
        ops: list[Op] = []
        made: set[Value] = set()
        size = largest = 0
        for op in self._ops:
            needed = self._reads[op]
            if len(ops) == _OPS or size > _BYTES or any(value in made and value in cuts for value in needed):
                yield self._stage(ops)
                ops, made, size, largest = [], set(), 0, 0
            ops.append(op)
            made.update(op.results)
            largest = max([largest, *(a.nbytes for value in needed for a in arrays_in(live.get(value)))])
            size += sum(value.tensor.nbytes for value in needed if value.tensor is not None)
            size += sum(result.nbytes if isinstance(result.nbytes, int) else largest for result in op.results)
        if ops:
            yield self._stage(ops)

    def _stage(self, ops: list[Op]) -> Stage:
        needed = [value for op in ops for value in self._reads[op]]
        self._readers.subtract(needed)
        outer = [value for value in dict.fromkeys(needed) if value.producer not in ops]
        inputs = [value for value in outer if value.producer is not None or value in self.given]
        results = (result for op in ops for result in op.results)
        outputs = [value for value in results if value in self._wanted or self.is_read_later(value)]
        return Stage(self.module, ops, inputs, [value for value in outer if value not in inputs], outputs)


def _just_in_time(ops: list[Op], needs: Mapping[Op, list[Value]]) -> list[Op]:
    """Exporters put all Constant ops first, which would hold every weight at once."""
    waiting = {op for op in ops[:-1] if not needs[op]}
    ordered: list[Op] = []
    for op in ops:
        if needs[op] or op is ops[-1]:
            makers = dict.fromkeys(value.producer for value in needs[op])
            ordered += [*(maker for maker in makers if maker in waiting and maker is not None), op]
            waiting.difference_update(makers)
    return ordered


class Stage:
    """Some ops as a model of their own."""

    def __init__(
        self, module: Module, ops: list[Op], inputs: list[Value], stored: list[Value], outputs: list[Value]
    ) -> None:
        self._module, self._ops, self._stored = module, ops, stored
        self.inputs, self.outputs = inputs, outputs

    def inputs_of(self, output: Value) -> list[Value]:
        """The inputs that an output depends on."""
        needed = closure(
            [output], lambda value: reads(op) if (op := value.producer) and op in self._ops else ()
        )
        return [value for value in self.inputs if value in needed]

    @contextlib.contextmanager
    def opened(self, start: Start) -> Iterator[Callable[[Mapping[Value, Any]], Tensors]]:
        """A function from the inputs to the outputs. Random ops draw the same numbers at each call."""
        runner: Runner | None = None

        def run(tensors: Mapping[Value, Any]) -> Tensors:
            nonlocal runner
            if runner is None or runner.is_random:
                stack.close()
                runner = stack.enter_context(start(self._model(tensors), pooled=False))
            found = runner.run({f"in {index}": tensors[value] for index, value in enumerate(self.inputs)})
            return dict(zip(self.outputs, found.values(), strict=True))

        with contextlib.ExitStack() as stack:
            yield run

    def _model(self, tensors: Mapping[Value, Any]) -> Module:
        for value in self._stored:
            if value not in self._module.graph.initializers:
                raise RunError(f"the input '{value.name}' is in only one of the models")
        names = {value: f"in {index}" for index, value in enumerate(self.inputs)}
        model = Cutout(self._ops, self.outputs).module(
            self._module,
            lambda value: names.get(value) or str(value.name),
            lambda value: _type_of(value, tensors[value] if value in names else None),
            [f"out {index}" for index in range(len(self.outputs))],
            names,
        )
        model.value_info_mode = "none"
        return model


def _type_of(value: Value, data: Any) -> Type | None:
    """With its actual shape, onnxruntime would refuse a branch that this input does not take."""
    if isinstance(data, np.ndarray) and isinstance(value.type, TensorType | None):
        return TensorType(_dtype(data))
    if isinstance(data, list) and data and isinstance(data[0], np.ndarray) and value.type is None:
        return SequenceType(TensorType(_dtype(data[0])))
    return shapeless(value.type)


def _dtype(array: np.ndarray) -> DType:
    return DType.STRING if array.dtype.kind in "OSU" else dtype_of(array.dtype)


class Stream:
    """The tensors of one run, computed when they are asked for. Each can be taken once."""

    def __init__(self, module: Module, wanted: Iterable[Value], feeds: Feeds, start: Start) -> None:
        self._wanted = dict.fromkeys(wanted)
        self._plan, self._start = Stages(module, self._wanted, feeds), start
        self._live, self._ready = dict(self._plan.given), dict(self._plan.given)
        self._stages = self._plan.stages(self._live)

    def take(self, value: Value) -> Any:
        if value.producer is None:
            return at_rest(value, self._plan.given)
        while value not in self._ready:
            stage = next(self._stages)
            with stage.opened(self._start) as run:
                found = run(self._live)
            self._ready |= {made: data for made, data in found.items() if made in self._wanted}
            self._live |= found
            for done in [*stage.inputs, *stage.outputs]:
                if not self._plan.is_read_later(done):
                    del self._live[done]
        return self._ready.pop(value)


def at_rest(value: Value, given: Tensors) -> Any:
    """The data of an output that no op computes."""
    if value in given:
        return given[value]
    data = stored_data(value)
    return data.array() if isinstance(data, Tensor) else None
