"""Running a model in onnxruntime so that two runs agree."""

from __future__ import annotations

import os
import re
import statistics
import tempfile
import textwrap
import time
from typing import TYPE_CHECKING, Any, TypeAlias

from ..backend.saving import save
from ..frontend.formats import HEAD, is_text
from ..frontend.loading import load, lower
from ..ir.builder import make_attribute
from ..ir.errors import Error, OptionError
from ..ir.module import Module
from ..passes.effects import is_inference_dropout

if TYPE_CHECKING:
    from onnx import ModelProto

Model: TypeAlias = "str | os.PathLike[str] | Module | ModelProto"
Feeds: TypeAlias = dict[str, Any]

_RANDOM = frozenset(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike".split()
)
# The status code, and the place in onnxruntime's own source.
_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:"
    r"|\S+\.(?:cc|h):\d+ [^()]*\(.*?\)(?: const)?(?: \[with .*?\])? "
)
_CAUSE_SHOWN = 300
_TIMED_RUNS, _TIMED_SECONDS = 30, 2.0


class RunError(Error):
    """onnxruntime rejects a model or its inputs."""

    def __init__(self, failure: Exception) -> None:
        cause = _NOISE.sub("", " ".join(str(failure).split())).rstrip(".")
        super().__init__(textwrap.shorten(cause, _CAUSE_SHOWN, placeholder=" ..."))


def onnxruntime() -> Any:
    try:
        import onnxruntime
    except ImportError:
        raise OptionError("checking needs onnxruntime; install it with `pip install onnxruntime`") from None
    return onnxruntime


class Runner:
    """One model in onnxruntime, by default with the runtime's own optimizer off.

    Random ops get one seed, in a temporary copy, so that a model and its rewrite draw alike.
    """

    def __init__(self, model: Model, scratch: str | None = None, *, optimized: bool = False) -> None:
        runtime = onnxruntime()
        options = runtime.SessionOptions()
        options.log_severity_level = 4
        if not optimized:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
            # Packed weights take another path through GEMM, so folding one would change the rounding.
            options.add_session_config_entry("session.disable_prepacking", "1")
        with tempfile.TemporaryDirectory(
            prefix=".onnxlathe-", dir=scratch, ignore_cleanup_errors=True
        ) as folder:
            path, self.is_random = _runnable(model, folder)
            try:
                self._session = runtime.InferenceSession(
                    path, options, ["CPUExecutionProvider"], enable_fallback=0
                )
            except Exception as failure:  # its errors share no base class
                raise RunError(failure) from None
        inputs = [*self._session.get_inputs(), *self._session.get_overridable_initializers()]
        self._inputs = {each.name for each in inputs}

    def run(self, feeds: Feeds) -> Feeds:
        """The outputs by name. Feeds for inputs that the model lacks are passed over."""
        try:
            results = self._session.run(None, {name: feeds[name] for name in feeds.keys() & self._inputs})
        except Exception as failure:
            raise RunError(failure) from None
        return {info.name: result for info, result in zip(self._session.get_outputs(), results, strict=True)}

    def latency(self, feeds: Feeds) -> float:
        """The median seconds of a run, after one to warm up."""
        self.run(feeds)
        times: list[float] = []
        while len(times) < _TIMED_RUNS and (len(times) < 3 or sum(times) < _TIMED_SECONDS):
            start = time.perf_counter()
            self.run(feeds)
            times.append(time.perf_counter() - start)
        return statistics.median(times)


def module_of(model: Model) -> Module:
    if isinstance(model, Module):
        return model
    return load(model) if isinstance(model, str | os.PathLike) else lower(model)


def _runnable(model: Model, folder: str) -> tuple[str, bool]:
    """A binary file of the model, and whether it is random. The user's own file tests the reader too."""
    if isinstance(model, str | os.PathLike):
        path = os.fspath(model)
    else:
        save(module_of(model), path := os.path.join(folder, "model.onnx"))
    module = load(path)
    random = [
        op
        for op in module.walk()
        if op.kind in _RANDOM or (op.kind == "Dropout" and op.version >= 12 and not is_inference_dropout(op))
    ]
    for op in random:
        op.attributes.setdefault("seed", make_attribute(1 if op.kind == "Dropout" else 1.0))
    with open(path, "rb") as file:
        if random or is_text(file.read(HEAD)):
            save(module, path := os.path.join(folder, "seeded.onnx"))
    return path, bool(random)
