"""Shrinking a model for as long as it still shows a fault."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...api import optimize
from ...backend.encoder import Encoder
from ...backend.files import check_destination
from ...backend.layout import Layout, read_at_load
from ...ir.errors import Error, OptionError
from ...ir.graph.cutout import Cutout, Interface
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.region import required_inputs
from ...ir.graph.value import Value, store
from ...passes.compose.parts import typed_copy
from ..compare.commands import Command
from ..inputs.given import TestData, read_test_data
from ..runtime.mixed import Mixed
from ..runtime.runner import Feeds, Model, module_of, scratch_folder
from . import shrinking
from .reproducer import inputs_path, write_reproducer


class Sample(NamedTuple):
    """A model, and the values of its inputs if they are known."""

    module: Module
    feeds: Feeds | None


def reduce(
    model: Model,
    command: str | Callable[[Module], bool],
    *,
    match: str | None = None,
    timeout: float | None = None,
    test_data: TestData = None,
    output: str | os.PathLike[str] | None = None,
    progress: Callable[[Module], object] | None = None,
) -> Module:
    """A small model on which a command still fails. `model` is not changed.

    `command` is a shell line with `{}` for a model's path, or a function that says whether a module fails.
    Each smaller model goes to `progress` and to the path `output`, and its `test_data` beside it as .npz.
    """
    if callable(command) and (match is not None or timeout is not None):
        raise OptionError("`match` and `timeout` are for a shell command; leave them out for a function")
    shell = None if callable(command) else Command(command, match, timeout)
    if output is not None:
        check_destination(os.fspath(output))
    module, reason = module_of(model), "the function returns False"
    source = Sample(module, next(iter(read_test_data(test_data, module)), None))

    def fails(sample: Sample) -> bool:
        nonlocal reason
        if shell is None:
            return callable(command) and command(sample.module.copy())
        with scratch_folder() as folder:
            write_reproducer(*sample, path := os.path.join(folder, "model.onnx"))
            verdict = shell.judge(path)
        reason = verdict.detail
        return not verdict

    def found(sample: Sample) -> None:
        if output is not None and write_reproducer(*sample, os.fspath(output)) is None and source.feeds:
            with contextlib.suppress(FileNotFoundError):  # it holds the inputs of an earlier model
                os.remove(inputs_path(os.fspath(output)))
        if progress is not None:
            progress(sample.module)

    if not fails(source):
        raise OptionError(f"there is nothing to reduce, since {reason} on the model itself")
    found(source)
    return Reducer(source, fails, found).run().module


def invalidity(model: Any) -> str | None:
    """Why onnx's full check rejects a ModelProto or its bytes, if it does."""
    import onnx

    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as failure:
        return str(failure)
    return None


def _skeleton(module: Module) -> bytes:
    """The model without its large weights. onnx's checker does not look for a file whose name has a `#`."""
    return Encoder(module, Layout("#weights", inline=read_at_load(module))).model().to_bytes()


class Reducer:
    """`fails` sees only valid models, or those with the one fault that onnx already finds in the source."""

    def __init__(
        self,
        source: Sample,
        fails: Callable[[Sample], bool],
        found: Callable[[Sample], object] = lambda _: None,
    ) -> None:
        self._fails, self._found, self._best = fails, found, source
        self._adopt(Sample(typed_copy(source.module), source.feeds))
        skeleton = _skeleton(self._module)
        self._tried, self._excused = {hashlib.sha256(skeleton).digest()}, _cause(invalidity(skeleton))

    def _adopt(self, sample: Sample) -> None:
        self._module, self._values = sample.module, sample.feeds and dict(sample.feeds)
        self._interface = Interface(self._module)
        for region in self._module.graph.regions():
            for value in region.values():
                store(value, "name", value.name if value.name == "" else self._interface.name(value))

    def try_only(self, positions: list[int]) -> bool:
        """Whether the likely culprits fail alone. They are given by their positions in `Module.walk`."""
        ops = self._module.walk()
        return bool(positions) and self._try(self._cut(_outermost([ops[position] for position in positions])))

    def run(self) -> Sample:
        if self._module.functions:
            self._try(self._edited(lambda module: optimize(module, passes="inline")))
        while self._remove_ops() | any(map(self._try, self._candidates())):
            pass
        return self._best

    def _try(self, module: Module | None) -> bool:
        if module is None or not module.graph.outputs:
            return False
        digest = hashlib.sha256(skeleton := _skeleton(module)).digest()
        if digest in self._tried or _cause(invalidity(skeleton)) not in (None, self._excused):
            return False
        self._tried.add(digest)
        if not self._fails(sample := Sample(module, self._feeds_of(module))):
            return False
        self._best = sample
        self._found(sample)
        self._adopt(Sample(module.copy(), sample.feeds))
        return True

    def _feeds_of(self, candidate: Module) -> Feeds | None:
        """The values that reach the candidate's inputs in the best model. Our interpreter cannot crash."""
        if (known := self._values) is None:
            return None
        params = {str(param.name): param for param in required_inputs(candidate.graph)}
        if missing := params.keys() - known.keys():
            given = {param.name for param in self._module.graph.params}
            with contextlib.suppress(Error):
                known |= Mixed(self._module).run(
                    {name: known[name] for name in given & known.keys() if name}, [*missing]
                )
        if any(known.get(name) is None for name in params):
            return None
        return {name: _fitted(known[name], param) for name, param in params.items()}

    def _cut(self, ops: list[Op]) -> Module | None:
        """Only a result that none of the ops reads becomes a new output, which keeps fusions possible."""
        inside, returned = set(ops), set(self._module.graph.outputs)
        outputs = [
            value
            for value in Cutout.of(ops).outputs
            if value in returned or not any(user.ancestor_in(value.region) in inside for user in value.users)
        ]
        return _as_module(Cutout(ops, outputs), self._module, self._interface)

    def _remove_ops(self) -> bool:
        """Remove halves of the main graph, then quarters, and so on down to single ops."""
        ops, has_removed = self._ops(), False
        size = len(ops)
        while size > 1:
            size = -(-size // 2)
            for start in reversed(range(0, len(ops), size)):
                if self._try(self._cut(ops[:start] + ops[start + size :])):
                    ops, has_removed = self._ops(), True
        return has_removed

    def _ops(self) -> list[Op]:
        return [op for op in self._module.graph.ops if op.kind != "Constant"]

    def _candidates(self) -> Iterator[Module | None]:
        module, outputs = self._module, self._module.graph.outputs
        yield self._cut(self._ops())
        for dropped in range(len(outputs)):
            yield _as_module(
                Cutout.needed_for(outputs[:dropped] + outputs[dropped + 1 :]), module, self._interface
            )
        for region in (region for op in self._ops() for region in op.regions):
            yield self._cut([op for op in region.ops if op.kind != "Constant"])
        yield from map(self._edited, shrinking.edits(module))
        for weight in shrinking.large_weights(module):
            yield _as_module(Cutout.needed_for(outputs), module, self._interface, [weight])

    def _edited(self, edit: Callable[[Module], object]) -> Module | None:
        module = self._module.copy()
        try:
            edit(module)
            module = typed_copy(module)
        except Error:
            return None
        return _as_module(Cutout.needed_for(module.graph.outputs), module, Interface(module))


def _as_module(cutout: Cutout, source: Module, interface: Interface, fed: Sequence[Value] = ()) -> Module:
    made = cutout._replace(outputs=list(dict.fromkeys(cutout.outputs))).module(
        source, interface.name, interface.type, fed=fed
    )
    made.value_info_mode = "none"
    return made


def _outermost(ops: list[Op]) -> list[Op]:
    """The ops of the first one's region that are or hold these ops."""
    found = {outer for op in ops if (outer := op.ancestor_in(ops[0].region)) and not outer.is_terminator}
    return sorted(found, key=lambda op: op.order)


def _cause(invalidity: str | None) -> str | None:
    return invalidity and invalidity.splitlines()[0]


def _fitted(data: Any, param: Value) -> Any:
    """An input whose dimensions were shrunk takes the first of its values."""
    if not isinstance(data, np.ndarray) or param.shape is None or param.rank != data.ndim:
        return data
    return np.asarray(data[tuple(slice(size if isinstance(size, int) else None) for size in param.shape)])
