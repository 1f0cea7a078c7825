"""Comparing what two models compute in onnxruntime."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import attrs
import numpy as np

from ..api import optimize
from ..ir.dtypes import Array
from ..ir.errors import OptionError, printable
from ..ir.module import Module
from ..tables import plural
from . import inputs
from .inputs import NoInputs, TestData
from .runtime import Feeds, Model, RunError, Runner, module_of, onnxruntime

_RTOL, _HALF_RTOL, _ATOL_AT_LEAST = 1e-4, 1e-2, 1e-6
_PLAUSIBLE = 1e9
_TOO_NEW = re.compile(r"official support for domain|Unsupported model IR version|under development")
# The options that change what a model takes and gives.
_INTERFACE = ("inputs", "outputs", "input_shapes")


@attrs.frozen
class Verdict:
    """The outcome of a check, true only if it passed.

    `output` is the one that failed, and `difference` the largest absolute one there or, after
    a pass, in any output. Each is None where there is none to give.
    """

    status: Literal["passed", "failed", "not checked"]
    detail: str
    output: str | None = None
    difference: float | None = None

    def __bool__(self) -> bool:
        return self.status == "passed"

    def __str__(self) -> str:
        return f"{self.status} ({printable(self.detail)})"


def check(
    source: Model,
    result: Model,
    *,
    test_data: TestData = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Verdict:
    """Run two models (paths, modules or ModelProtos) in onnxruntime, and compare their outputs.

    `test_data` is an .npz file or a mapping of input names to arrays, or a list of these; without
    it, inputs are generated at two sizes. Floats must be within `atol + rtol * abs(expected)`.
    """
    return Reference(source, test_data, rtol, atol).judge(result)


class Reference:
    """What a source model computes, kept to judge any number of results.

    `options` are those that the results were optimized with. `scratch` is where copies go.
    """

    def __init__(
        self,
        source: Model,
        test_data: TestData = None,
        rtol: float | None = None,
        atol: float | None = None,
        options: Mapping[str, Any] | None = None,
        scratch: str | None = None,
    ) -> None:
        onnxruntime()
        options, module = options or {}, module_of(source)
        if interface := {name: options[name] for name in _INTERFACE if options.get(name)}:
            source = module = optimize(module, passes=(), **interface)
        if options.get("exact") and rtol is None and atol is None:
            rtol = atol = 0.0
        self._source, self._rtol, self._atol, self._scratch = source, rtol, atol, scratch
        self.cases: list[tuple[Feeds, Feeds]] = []
        # Why there are no cases, and the inputs on which a result last failed.
        self.obstacle = ""
        self.failing: Feeds | None = None
        given = inputs.read(test_data, module)
        if options.get("freeze_initializers"):
            given = [{str(p.name): feeds[str(p.name)] for p in inputs.required(module)} for feeds in given]
        self._origin = "given" if given else "generated"
        try:
            runner = Runner(source, scratch)
        except RunError as failure:
            self.obstacle = f"onnxruntime cannot load the source: {failure}"
            return
        try:
            chosen = given or self._generate(module, runner)
            # A seeded op draws on from run to run, so the cases need a session without failed tries.
            if not given and runner.is_random:
                runner = Runner(source, scratch)
            self.cases = [(feeds, runner.run(feeds)) for feeds in chosen]
        except (RunError, NoInputs) as failure:
            if given:
                raise OptionError(
                    f"the source does not run on the test data: {failure}; give other data"
                ) from None
            self.obstacle = f"the source does not run on generated inputs: {failure}; give --test-data"

    @staticmethod
    def _generate(module: Module, runner: Runner) -> list[Feeds]:
        """Two sets that the model takes, if possible without NaN or overflow in its outputs."""
        chosen: list[Feeds] = []
        failures = []
        for draws in inputs.candidates(module):
            running = []
            for feeds in draws:
                try:
                    outputs = runner.run(feeds)
                except RunError as failure:
                    failures.append(failure)
                    continue
                running.append(feeds)
                if all(
                    (np.abs(a) < np.float32(_PLAUSIBLE)).all()
                    for a in _arrays(outputs)
                    if a.dtype.kind in "fc"
                ):
                    running = [feeds]
                    break
            chosen += running[:1]
            if len(chosen) == 2:
                break
        if not chosen:
            raise failures[0]
        return chosen

    def judge(self, result: Model) -> Verdict:
        if not self.cases:
            return Verdict("not checked", self.obstacle)
        verdict = self._compare(result)
        if verdict.output is not None and not self._repeats:
            return Verdict("not checked", "the outputs of the source differ from run to run")
        return verdict

    @functools.cached_property
    def _repeats(self) -> bool:
        return bool(self._compare(self._source))

    def _compare(self, result: Model) -> Verdict:
        try:
            runner = Runner(result, self._scratch)
        except RunError as failure:
            status: Any = "not checked" if _TOO_NEW.search(str(failure)) else "failed"
            return Verdict(status, f"onnxruntime cannot load the result: {failure}")
        largest = 0.0
        for feeds, expected in self.cases:
            verdict = self._compare_case(runner, feeds, expected)
            if not verdict:
                self.failing = feeds
                shapes = [f"{name}{list(a.shape)}" for name, a in feeds.items() if isinstance(a, np.ndarray)]
                shown = ", ".join(shapes[:4]) + ", ..." * (len(shapes) > 4)
                return attrs.evolve(verdict, detail=verdict.detail + f", on inputs {shown}" * bool(shown))
            largest = max(largest, verdict.difference or 0.0)
        agreement = f"largest difference {largest:.2g}" if largest else "equal outputs"
        return Verdict(
            "passed",
            f"{agreement} on {plural(len(self.cases), 'set')} of {self._origin} inputs",
            None,
            largest,
        )

    def _compare_case(self, runner: Runner, feeds: Feeds, expected: Feeds) -> Verdict:
        try:
            outputs = runner.run(feeds)
        except RunError as failure:
            return Verdict("failed", f"the result does not run: {failure}")
        largest = 0.0
        for name, want in expected.items():
            fault, difference = self._differ(want, outputs[name]) if name in outputs else ("is missing", None)
            if fault:
                return Verdict("failed", f"output '{name}' {fault}", name, difference)
            largest = max(largest, difference or 0.0)
        return Verdict("passed", "", None, largest)

    def _differ(self, want: Any, got: Any) -> tuple[str, float | None]:
        """What is wrong with an output, if anything, and the largest difference."""
        if _structure(want) != _structure(got):
            return f"is {_structure(got)[:80]} instead of {_structure(want)[:80]}", None
        largest = 0.0
        for a, b in zip(_arrays(want), _arrays(got), strict=True):
            if a.dtype.kind not in "biufc":
                if not np.array_equal(a, b):
                    return f"has {np.count_nonzero(a != b):,} of {a.size:,} elements changed", None
                continue
            wrong, gaps = self._mismatches(a.ravel(), b.ravel())
            largest = max(largest, float(gaps.max(initial=0, where=np.isfinite(gaps))))
            if count := np.count_nonzero(wrong):
                where = f"in {count:,} of {plural(a.size, 'element')}"
                if not np.isfinite(gaps[wrong]).all():
                    return f"differs {where}, with NaN or infinity on one side", None
                return f"differs by up to {largest:.3g} {where}", largest
        return "", largest

    def _mismatches(self, want: Array, got: Array) -> tuple[Array, Array]:
        wide = np.result_type(want, np.float64)
        with np.errstate(all="ignore"):
            a, b = want.astype(wide), got.astype(wide)
            if want.dtype.kind not in "fc":
                return want != got, np.abs(a - b)
            rtol = self._rtol if self._rtol is not None else _HALF_RTOL if want.itemsize < 4 else _RTOL
            atol = self._atol
            if atol is None:
                # An element near zero is often a difference of large ones, and has their rounding.
                magnitudes = np.abs(a[np.isfinite(a)])
                atol = max(
                    rtol * float(np.quantile(magnitudes, 0.9)) if magnitudes.size else 0, _ATOL_AT_LEAST
                )
            return ~np.isclose(b, a, rtol, atol, equal_nan=True), np.abs(a - b)


def _structure(output: Any) -> str:
    """All of an output but its elements: a tensor, a sequence, a map, or an empty optional."""
    if isinstance(output, list):
        return f"[{', '.join(map(_structure, output))}]"
    if isinstance(output, dict):
        return f"a map of {list(output)}"
    return f"{output.dtype}{list(output.shape)}" if isinstance(output, np.ndarray) else type(output).__name__


def _arrays(output: Any) -> Iterator[Array]:
    if isinstance(output, list | dict):
        for item in output.values() if isinstance(output, dict) else output:
            yield from _arrays(item)
    elif output is not None:
        yield np.asarray(output)
