"""Running a model in onnxruntime so that two runs agree."""

from __future__ import annotations

import contextlib
import os
import re
import statistics
import tempfile
import textwrap
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ...frontend.formats import HEAD, is_text
from ...frontend.loader import read
from ...ir.errors import Error, OptionError
from ...ir.graph.coercion import make_attribute
from ...ir.graph.module import Module, files_read
from ...ir.graph.op import Op
from ...ir.ops.kinds import RANDOM
from ...ir.ops.randomness import Dropout
from ...ir.types.dtypes import Array, DType
from ...output import save
from ...passes.option_table import as_tuple
from ...tables import abridged
from .narrow import from_runtime, is_narrow, is_narrow_array, to_runtime, widened

if TYPE_CHECKING:
    from onnx import ModelProto
    from typing_extensions import Self

Model: TypeAlias = "str | os.PathLike[str] | Module | ModelProto"
Feeds: TypeAlias = dict[str, Any]
# A set of inputs, and the outputs for it.
Case: TypeAlias = tuple[Feeds, Feeds]
Libraries: TypeAlias = "str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None"

# The status code, and the place in onnxruntime's own source.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:"
    r"|\S+\.(?:cc|h):\d+ [^()]*\(.*?\)(?: const)?(?: \[with .*?\])? "
)
TOO_NEW = re.compile("official support for domain|Unsupported model IR version|under development")
UNKNOWN_OP = re.compile("is not a registered function/op")
_LACKING = re.compile("No Op registered|Could not find an implementation|not supported|[Uu]nsupported")
_CAUSE_SHOWN, _SHAPES_SHOWN = 300, 4
_TIMED_RUNS, _TIMED_SECONDS = 30, 2.0


class RunError(Error):
    """onnxruntime rejects a model or its inputs."""


class TooSlow(RunError):
    """A run was stopped."""


def _cause(failure: Exception) -> str:
    cause = _NOISE.sub("", " ".join(str(failure).split())).rstrip(".")
    return textwrap.shorten(cause, _CAUSE_SHOWN, placeholder=" ...")


def is_unsupported(cause: str) -> bool:
    """Whether onnxruntime rejects a model for what it lacks, and not because the model is invalid."""
    return any(pattern.search(cause) for pattern in (TOO_NEW, UNKNOWN_OP, _LACKING))


def onnxruntime(purpose: str = "checking") -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise OptionError(f"{purpose} needs onnxruntime; install it with `pip install onnxruntime`") from None
    return onnxruntime


class Loaded:
    """A session in this process, whose failures are `RunError`s and which can exchange the narrow types."""

    def __init__(self, source: str | bytes, options: Any) -> None:
        self._runtime = onnxruntime()
        self._open(source, options)

    def _open(self, source: str | bytes, options: Any) -> None:
        cause = None
        try:
            self._session: Any = _started(source, options)
        except Exception as failure:  # its errors share no base class
            cause = _cause(failure)
        # Raised out here, since the first error's traceback holds the session, and that holds files.
        if cause is not None:
            raise RunError(cause)
        inputs = self._session.get_inputs() + self._session.get_overridable_initializers()
        self._inputs = {info.name for info in inputs}
        self._outputs = [info.name for info in self._session.get_outputs()]
        self._narrow = [info.name for info in self._session.get_outputs() if is_narrow(_dtype(info.type))]

    def run(self, feeds: Feeds, seconds: float | None = None) -> Feeds:
        """The outputs by name. Feeds for inputs that the model lacks are passed over."""
        options = self._runtime.RunOptions()
        options.log_severity_level = 4
        timer = threading.Timer(seconds or 0, setattr, (options, "terminate", True))
        try:
            if seconds is not None:
                timer.start()
            return self._run({name: feeds[name] for name in feeds.keys() & self._inputs}, options)
        except Exception as failure:
            cause = _cause(failure)
        finally:
            timer.cancel()
        raise TooSlow(f"it takes over {seconds:g} s") if options.terminate else RunError(cause)

    def _run(self, feeds: Feeds, options: Any) -> Feeds:
        """onnxruntime gives narrow types only as OrtValues, and sequences and maps only as Python's."""
        outputs: Feeds = {}
        if plain := [name for name in self._outputs if name not in self._narrow]:
            given = {n: to_runtime(self._runtime, a) if is_narrow_array(a) else a for n, a in feeds.items()}
            outputs.update(zip(plain, self._session.run(plain, given, options), strict=True))
        if self._narrow:
            given = {name: to_runtime(self._runtime, array) for name, array in feeds.items()}
            values = self._session.run_with_ort_values(self._narrow, given, options)
            outputs.update(zip(self._narrow, map(from_runtime, values), strict=True))
        return {name: outputs[name] for name in self._outputs}


class Runner(Loaded):
    """One model in onnxruntime for a `with` block, by default with the runtime's own optimizer off.

    Random ops get one seed, in a temporary copy, so that a model and its rewrite draw alike.
    `module` is the runner's own copy of the model. An output keeps the session's whole memory pool
    alive, unless `pooled` is off.
    """

    def __init__(
        self,
        model: Model,
        scratch: str | None = None,
        custom_ops: Libraries = None,
        *,
        optimized: bool = False,
        pooled: bool = True,
        threads: int = 0,
    ) -> None:
        options = session_options(custom_ops, optimized, threads, packs=optimized, pooled=pooled)
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(scratch_folder(scratch))
            path = as_file(model, folder)
            self.module = stack.enter_context(opened(path))
            self.is_random = _seed(self.module)
            with open(path, "rb") as file:
                if self.is_random or is_text(file.read(HEAD)):
                    save(self.module, path := os.path.join(folder, "seeded.onnx"))
            super().__init__(path, options)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Windows cannot delete or replace a file that a session has mapped."""
        self._session = None
        self._stack.close()

    def latency(self, feeds: Feeds) -> float:
        """The median seconds of a run, after one to warm up."""
        self.run(feeds)
        times: list[float] = []
        while len(times) < _TIMED_RUNS and (len(times) < 3 or sum(times) < _TIMED_SECONDS):
            start = time.perf_counter()
            self.run(feeds)
            times.append(time.perf_counter() - start)
        return statistics.median(times)


def scratch_folder(parent: str | None = None) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=".onnxlathe-", dir=parent, ignore_cleanup_errors=True)


def module_of(model: Model) -> Module:
    return model if isinstance(model, Module) else read(model)


@contextlib.contextmanager
def opened(model: Model) -> Iterator[Module]:
    """The model as a module. Files that are opened for it are closed afterwards."""
    module = module_of(model)
    try:
        yield module
    finally:
        if module is not model:
            close(module)


def close(module: Module) -> None:
    for file in files_read(module):
        file.close()


def arrays_in(output: Any) -> Iterator[Array]:
    """The tensors of an output, which may be a sequence, a map or an empty optional."""
    if isinstance(output, list | dict):
        for item in output.values() if isinstance(output, dict) else output:
            yield from arrays_in(item)
    elif output is not None:
        yield np.asarray(output)


def is_finite(outputs: object) -> bool:
    return all(np.isfinite(a).all() for a in map(widened, arrays_in(outputs)) if a.dtype.kind in "fc")


def shapes_text(shapes: Mapping[str, Sequence[int]]) -> str:
    return abridged([f"{name}{list(shape)}" for name, shape in shapes.items()], _SHAPES_SHOWN)


def on_inputs(feeds: Mapping[str, Any], words: str) -> str:
    """The end of a message: the words and the shapes of the tensors among the inputs, if there are any."""
    shapes = {name: data.shape for name, data in feeds.items() if isinstance(data, np.ndarray)}
    return f"{words} {shapes_text(shapes)}" if shapes else ""


def session(model: ModelProto | str | os.PathLike[str]) -> Any:
    """A bare session on one thread, with the runtime's own optimizer off.

    Unlike a `Runner`, it gets the model without our reader and writer, and it packs weights as a user's does.
    """
    source = os.fspath(model) if isinstance(model, str | os.PathLike) else model.SerializeToString()
    return _started(source, session_options(None, optimized=False, threads=1))


def _started(source: str | bytes, options: Any) -> Any:
    return onnxruntime().InferenceSession(source, options, ["CPUExecutionProvider"], enable_fallback=0)


def session_options(
    custom_ops: Libraries, optimized: bool, threads: int = 0, *, packs: bool = True, pooled: bool = True
) -> Any:
    runtime = onnxruntime()
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    options.enable_cpu_mem_arena = pooled
    # The threads of a session that waits for its turn must not take the processor.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if not packs:
        # Packed weights take another path through GEMM, so folding one would change the rounding.
        options.add_session_config_entry("session.disable_prepacking", "1")
    if not optimized:
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    for library in as_tuple(custom_ops):
        if not os.path.isfile(library):
            raise OptionError(f"{os.fspath(library)}: no such file; check the path of the custom-op library")
        try:
            # A bare name would be sought on the system's library path.
            options.register_custom_ops_library(os.path.abspath(library))
        except Exception as failure:
            raise OptionError(
                f"{os.fspath(library)}: onnxruntime cannot register it ({_cause(failure)}); "
                "give a shared library that exports RegisterCustomOps"
            ) from None
    return options


def _dtype(type_text: str) -> DType | None:
    """The element type of onnxruntime's `tensor(bfloat16)`."""
    return DType.__members__.get(type_text.removeprefix("tensor(").removesuffix(")").upper())


def as_file(model: Model, folder: str, name: str = "model.onnx") -> str:
    """The user's own file is used where there is one, which tests the reader too."""
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    save(module_of(model), path := os.path.join(folder, name))
    return path


def is_random(op: Op) -> bool:
    is_inert = op.kind == "Dropout" and (op.version < 12 or Dropout(op).is_deterministic)
    return op.kind in RANDOM and not is_inert


def _seed(module: Module) -> bool:
    """Give each random op a seed, and tell whether there is any."""
    random = list(filter(is_random, module.walk()))
    for op in random:
        op.attributes.setdefault("seed", make_attribute(1 if op.kind == "Dropout" else 1.0))
    return bool(random)
