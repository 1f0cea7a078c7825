"""Looking for a rule's missing guard among the variants of a case on which it fires."""

from __future__ import annotations

import math
from collections.abc import Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import ModelProto, numpy_helper

from ...api import optimize
from ...api import run as interpret
from ...frontend.loader import lower
from ...ir.errors import Error, OptionError
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.types.value_types import TensorType
from ...output import emit
from ...passes.compose.parts import typed_copy
from ...passes.interpret.single_op import NoKernel
from ...passes.observer import Observer, Rewrite
from ...passes.options import Options
from ...passes.pipeline import plain
from ...passes.rewrite.run import RuleFailure
from ...passes.rewrite.worklist import MISTAKE
from ...passes.rules.operators.assumptions import Assumptions
from ..compare.adapters import ADAPTED, RETYPING, given_among
from ..compare.agreement import Tolerance
from ..compare.rounding import PROBES, is_float, nudged
from ..inputs.small import TRIALS, make_feeds
from ..inputs.text import as_model
from ..runtime.runner import Feeds, RunError, TooSlow, arrays_in, on_inputs
from ..runtime.worker import Session
from ..validate.validator import Validate
from .reduction import Reducer, Sample, invalidity
from .variants import constants, variants

# Most draws give a duplicate or an invalid model, and a small case has few variants at all.
_DRAWS_PER_TRY = 8
# A variant of a loop may never end.
_SECONDS = 0.5
_MAX_ELEMENTS = 1 << 24
# The share of the variants that are optimized with one of their tensors in `keep`.
_KEEPING = 0.1
# On ordinary inputs an output may move by this share of its magnitude, or so many times as far as the last
# bits of the inputs move it.
_DRIFT, _HALF_DRIFT, _NOISE = 5e-4, 5e-2, 20


class Exploration(NamedTuple):
    """How many variants onnx and onnxruntime accepted, and on how many of those the rule fired."""

    tried: int
    fired: int


class _Fault(NamedTuple):
    rule: str
    cause: str


def explore(
    model: str | ModelProto, *, fires: str, seed: int = 0, tries: int = 300, opset: int = 18, **options: Any
) -> Exploration:
    """Optimize up to `tries` variants of a case under the validator, to find a guard that a rule lacks.

    `fires` names the rule, and the options are those of `optimize`. A failure is an AssertionError that
    shows a reduced counterexample.
    """
    source = as_model(model, opset)
    judge = _Judge(source, fires, options)
    judge.optimized(source, [log := _Log()])
    if not judge.rules or not judge.rules <= log.fired:
        raise AssertionError(f"'{fires}' does not fire on the case itself, so there is nothing to vary")
    tried, parents, random = 0, [source], Random(seed)
    for variant in variants(parents, seed, tries * _DRAWS_PER_TRY):
        runs = judge.runs(variant)
        if not runs or not _declare_outputs(variant, runs):
            continue
        names = [name for node in variant.graph.node for name in node.output if name]
        keep = random.sample(names, 1) if names and tried and random.random() < _KEEPING else []
        has_fired, fault = judge.verdict(variant, runs, keep)
        if fault:
            raise AssertionError(judge.report(variant, fault, keep))
        parents += [variant] * has_fired
        if (tried := tried + 1) == tries:
            break
    if not tried:
        raise AssertionError("onnx or onnxruntime rejects the case and all its variants; try it with `check`")
    return Exploration(tried, len(parents) - 1)


class _Run(NamedTuple):
    feeds: Feeds
    outputs: list[Any]


class _Log(Observer):
    """The rules that fired, and the rewrites that the review had to stop."""

    def __init__(self) -> None:
        self.fired: set[str] = set()
        self.mistakes: list[_Fault] = []
        self.has_assumptions = False

    def rewritten(self, rewrite: Rewrite, module: Module) -> None:
        self.fired.add(plain(rewrite.rule))
        self.has_assumptions |= bool(rewrite.assumptions)

    def refused(self, rule: str, op: Op, reason: str) -> None:
        if reason.startswith(MISTAKE):
            self.mistakes.append(_Fault(rule, reason.removeprefix(MISTAKE)))


class _Judge:
    """Runs and optimizes the variants of one case."""

    def __init__(self, source: ModelProto, fires: str, options: dict[str, Any]) -> None:
        self.rules = set(map(plain, fires.split()))
        self._fires, self._options = fires, options
        self._validate = Validate(kernels=Options.of(options).kernels)
        self._constants = {name: numpy_helper.to_array(tensor) for name, tensor in constants(source).items()}

    def optimized(self, model: ModelProto, observers: list[Observer], keep: Sequence[str] = ()) -> ModelProto:
        kept = [*Options.of(self._options).keep, *keep]
        options: dict[str, Any] = self._options | {"observers": observers, "keep": kept}
        return optimize(model, **options)

    def runs(self, model: ModelProto) -> list[_Run]:
        """The generated inputs on which onnxruntime runs the model, with its outputs."""
        try:
            onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
            session = Session(model.SerializeToString())
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RunError):
            return []
        shapes = (info.type.tensor_type.shape.dim for info in model.graph.input)
        if any(math.prod(dim.dim_value or 1 for dim in dims) > _MAX_ELEMENTS for dims in shapes):
            return []
        trials = []
        for trial in range(TRIALS):
            feeds = make_feeds(model, trial)
            # Random numbers seldom make a valid shape, so an input that was a constant keeps its value.
            for name, data in self._constants.items():
                if name in feeds and (feeds[name].shape, feeds[name].dtype) == (data.shape, data.dtype):
                    feeds[name] = data
            trials.append(feeds)
        first = session.run_all(trials[:1], _SECONDS)
        if isinstance(first[0], TooSlow):
            return []
        answers = zip(trials, first + session.run_all(trials[1:], _SECONDS), strict=True)
        return [_Run(feeds, outputs) for feeds, outputs in answers if not isinstance(outputs, RunError)]

    def verdict(self, model: ModelProto, runs: list[_Run], keep: Sequence[str]) -> tuple[bool, _Fault | None]:
        """Whether the rule fires on a model, and what goes wrong."""
        log, validate = _Log(), self._validate
        try:
            result = self.optimized(model, [log, validate], keep)
        except RuleFailure as failure:
            return True, _Fault(failure.rule, str(failure))
        except OptionError:  # the options do not suit this variant, as when an op cannot be lowered
            return False, None
        except Error as failure:
            return True, _Fault(self._fires, f"the optimizer raises: {failure}")
        if log.mistakes:
            return True, log.mistakes[0]
        if self.rules.isdisjoint(log.fired):
            return False, None
        if validate.failures:
            return True, _Fault(validate.failures[0].rule, str(validate.failures[0]))
        if opset := self._options.get("target_opset"):  # raising it is no rewrite
            log.has_assumptions |= bool(Assumptions().converting(typed_copy(lower(model)), opset))
        # A rule that announces an assumption may fail where a dimension is 0.
        cause = _breakage(result, [] if log.has_assumptions else runs)
        if cause is None and not log.has_assumptions and not given_among(self._options, *ADAPTED, *RETYPING):
            cause = _drift(model, result, runs[0])
        fired = ", ".join(sorted(log.fired))
        return True, _Fault(self._fires, f"{cause}; the rules that fired: {fired}") if cause else None

    def report(self, model: ModelProto, fault: _Fault, keep: Sequence[str]) -> str:
        def still_fails(sample: Sample) -> bool:
            nonlocal fault
            if not all(isinstance(param.type, TensorType) for param in sample.module.graph.params):
                return False  # a cut made an input of a sequence, and only tensors are generated
            runs = self.runs(candidate := emit(sample.module))
            found = self.verdict(candidate, runs, keep)[1] if runs else None
            if found is None or found.rule != fault.rule:
                return False
            fault = found
            return True

        text = onnx.printer.to_text(emit(Reducer(Sample(lower(model), None), still_fails).run().module))
        case = "the case" + f" with keep={list(keep)}" * bool(keep)
        return f"{fault.rule} is wrong on a variant of {case}: {fault.cause}\n\nThe variant, reduced:\n{text}"


def _declare_outputs(model: ModelProto, runs: list[_Run]) -> bool:
    """Give the outputs the types and ranks that they had in the runs. Returns whether the model is valid."""
    inferred = onnx.shape_inference.infer_shapes(model).graph.output
    for index, info in enumerate(model.graph.output):
        arrays = [run.outputs[index] for run in runs]
        if not all(isinstance(array, np.ndarray) for array in arrays):
            info.CopyFrom(inferred[index])
            continue
        if len({array.ndim for array in arrays}) > 1:
            return False
        dtype = onnx.helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
        info.type.CopyFrom(onnx.helper.make_tensor_type_proto(dtype, [None] * arrays[0].ndim))
    return not invalidity(model)


def _breakage(result: ModelProto, runs: list[_Run]) -> str | None:
    """Why the result does not load, or does not run where its source did."""
    if cause := invalidity(result):
        return f"onnx's checker rejects the result: {cause}"
    where = ""
    try:
        session = Session(result.SerializeToString())
        for run in runs:
            where = on_inputs(run.feeds, " on")
            session.run(run.feeds)
    except RunError as failure:
        return f"onnxruntime rejects the result{where}: {failure}"
    return None


def _drift(source: ModelProto, result: ModelProto, run: _Run) -> str | None:
    """How the result loses digits on ordinary inputs.

    The validator allows for the rounding of every op. That also excuses a rewrite of `(x + 2**23) - 2**23`,
    whose rounding is its purpose, so here only the inputs are moved. Without a float input, nothing shows
    how far rounding may move an output.
    """
    feeds, wanted = run
    if not any(map(is_float, feeds.values())):
        return None
    is_half = any(array.itemsize < 4 for array in arrays_in([*feeds.values(), wanted]) if is_float(array))
    outputs = Session(result.SerializeToString()).run(feeds)
    for info, want, got in zip(source.graph.output, wanted, outputs, strict=False):
        if not is_float(want) or not is_float(got) or want.shape != got.shape or not np.isfinite(want).all():
            continue
        gap = Tolerance().differ(want, got)[1]
        limit = (_HALF_DRIFT if is_half else _DRIFT) * max(float(np.abs(want).max(initial=0)), 1)
        if gap is None or gap <= limit or not _is_ordinary(source, feeds):
            continue
        if gap > _NOISE * _noise(source, run, info.name):
            return f"output '{info.name}' differs by {gap:.3g}{on_inputs(feeds, ' on')}"
    return None


def _is_ordinary(source: ModelProto, feeds: Feeds) -> bool:
    """Whether the specification defines the run, and no tensor is empty.

    Otherwise onnxruntime may leave an output unwritten, which then differs by chance.
    """
    names = [name for node in source.graph.node for name in node.output if name]
    try:
        values = interpret(source, feeds, keep=names)
    except Error as failure:
        return isinstance(failure, NoKernel)
    return all(array.size for array in arrays_in([*feeds.values(), *values.values()]))


def _noise(source: ModelProto, run: _Run, name: str) -> float:
    """How far the last bits of the inputs move an output."""
    index, random = [info.name for info in source.graph.output].index(name), np.random.default_rng(0)
    moved = [{key: nudged(data, random) for key, data in run.feeds.items()} for _ in range(2 * PROBES)]
    answers = Session(source.SerializeToString()).run_all(moved, _SECONDS)
    found = (
        None if isinstance(a, RunError) else Tolerance().differ(run.outputs[index], a[index])[1]
        for a in answers
    )
    return max(np.inf if gap is None else gap for gap in found)
