"""Comparing what two models compute in onnxruntime."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import attrs

from ...api import infer, optimize
from ...ir.errors import OptionError, printable
from ...ir.graph.region import required_inputs
from ...passes.inputs.values import NoInputs
from ...passes.options import Options
from ...passes.rule import Kernel
from ...tables import plural
from ..inputs.generator import Generator
from ..inputs.given import TestData, read_test_data
from ..runtime.mixed import MixedRunner
from ..runtime.runner import (
    TOO_NEW,
    UNKNOWN_OP,
    Case,
    Feeds,
    Libraries,
    Model,
    RunError,
    Runner,
    is_finite,
    on_inputs,
    onnxruntime,
    opened,
)
from .adapters import ADAPTED, INTERFACE, RETYPING, Adapter, Samples, given_among
from .agreement import Tolerance
from .divergence import Trace, trace
from .sameness import Sameness, Undecided

# Differences within this factor are of the same order.
_ALIKE = 3
# A run in stages has to show at least this share of a difference to explain it. Random ops draw anew there.
_EXPLAINED = 0.1


@attrs.frozen
class Verdict:
    """The outcome of a check, true only if it passed.

    `output` is the one that failed, and `difference` the largest absolute one there or, after
    a pass, in any output. Each is None where there is none to give. `skipped` has a sentence
    for each set of generated inputs that could not be run. `amplifier` is set if the check passed
    although an output differs: every rewrite holds, and this op amplifies their rounding.
    """

    status: Literal["passed", "failed", "not checked"]
    detail: str
    output: str | None = None
    difference: float | None = None
    skipped: tuple[str, ...] = ()
    amplifier: str | None = None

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
    custom_ops: Libraries = None,
    kernels: Kernel | Iterable[Kernel] = (),
) -> Verdict:
    """Run two models (paths, modules or ModelProtos) in onnxruntime, and compare their outputs.

    `test_data` is an .npz file or a mapping of input names to arrays, or a list of these; without
    it, inputs are generated at several sizes. Floats must be within `atol + rtol * abs(expected)`.
    Unless one of these is given, rounding that the model amplifies passes too, and the verdict says so.
    `custom_ops` is the path of a custom-op library for onnxruntime, or a list of them. A vendor op that
    onnxruntime lacks is computed by one of the `kernels`.
    """
    options = {"kernels": kernels}
    return Reference(source, test_data, rtol, atol, options, None, custom_ops, guesses=True).judge(result)


class Reference:
    """What a source model computes, kept to judge any number of results.

    `options` are those that the results were optimized with. `scratch` is where copies go. If the
    options are not known, it `guesses` that a result of another precision than the source is a conversion.
    """

    def __init__(
        self,
        source: Model,
        test_data: TestData = None,
        rtol: float | None = None,
        atol: float | None = None,
        options: Mapping[str, Any] | None = None,
        scratch: str | None = None,
        custom_ops: Libraries = None,
        guesses: bool = False,
    ) -> None:
        onnxruntime()
        options = options or {}
        with opened(source) as module:
            if interface := given_among(options, *INTERFACE):
                source = optimize(module, passes=(), **interface)
            given = read_test_data(test_data, module, options.get("rename"))
            adapter = Adapter(module, options) if given_among(options, *ADAPTED) else None
            if options.get("freeze_initializers"):
                names = [str(param.name) for param in required_inputs(module.graph)]
                given = [{name: feeds[name] for name in names} for feeds in given]
        if options.get("exact") and rtol is None and atol is None:
            rtol = atol = 0.0
        self._scratch, self._forgives = scratch, rtol is None and atol is None and adapter is None
        self._source, self._tolerance = source, Tolerance(rtol, atol)
        self._guesses, self._is_half = guesses, False
        if given_among(options, *RETYPING):
            self._expect_conversion()
        self._kernels = Options.of({"kernels": options.get("kernels")}).kernels
        self.runner = functools.partial(
            MixedRunner, scratch=scratch, custom_ops=custom_ops, kernels=self._kernels
        )
        self.cases: list[Case] = []
        # Why there are no cases, and the inputs on which a result last failed.
        self.obstacle = ""
        self.failing: Feeds | None = None
        self._origin = "given" if given else "generated"
        self._skipped: tuple[str, ...] = ()
        self._non_finite: list[Case] = []
        try:
            with self.runner(source) as runner:
                self._is_half = runner.is_half
                first = [adapter.source_feeds(feeds) for feeds in given] if adapter else given
                self.cases = self._own_cases = _run_given(runner, first) if given else self._generate(runner)
            if adapter is not None:
                self._adapt(adapter, given)
        except RunError as failure:
            remedy = "; give its library with --custom-ops" * bool(UNKNOWN_OP.search(str(failure)))
            self.obstacle = f"onnxruntime cannot load the source: {failure}{remedy}"
        except NoInputs as failure:
            self.obstacle = f"{failure}; give --test-data"

    def _expect_conversion(self) -> None:
        self._tolerance, self._forgives = self._tolerance.of_conversion(), False

    def _adapt(self, adapter: Adapter, given: list[Feeds]) -> None:
        """From here on the cases are those of the result. A fresh session draws as the result's will."""
        sets, self.cases = given or [feeds for feeds, _ in self.cases], []
        with self.runner(self._source) as runner:
            if runner.is_random and adapter.rebatches:
                self.obstacle = "random ops draw different numbers for another batch size"
                return
            try:
                self.cases = [adapter.case(runner, feeds, is_generated=not given) for feeds in sets]
            except RunError as failure:
                raise NoInputs(f"the source does not run on the inputs of the result: {failure}") from None

    def _generate(self, runner: Runner) -> list[Case]:
        generator = Generator(infer(runner.module), runner.run)
        cases = generator.cases() + generator.cases_with_ones()
        self._non_finite = generator.non_finite if self._forgives else []
        cases += self._non_finite
        self._skipped = tuple(generator.skipped)
        if not runner.is_random:
            return cases
        # A seeded op draws on from run to run, so the cases need a session without failed tries.
        with self.runner(self._source) as fresh:
            return [(feeds, fresh.run(feeds)) for feeds, _ in cases]

    def judge(self, result: Model) -> Verdict:
        if not self.cases:
            return Verdict("not checked", self.obstacle)
        verdict = self._compare(result, self.cases)
        if verdict.output is not None and not self._repeats:
            return Verdict("not checked", "the outputs of the source differ from run to run")
        if verdict.output is not None and verdict.difference:
            if self._forgives and (traced := self._tell_rounding(result, verdict)) is not None:
                return traced
            noise = self._noise.get(verdict.output, 0.0)
            if noise * _ALIKE >= verdict.difference:
                hint = f"onnxruntime's own optimizer moves it by up to {noise:.3g}, so this may be rounding"
                return attrs.evolve(verdict, detail=f"{verdict.detail}; {hint}")
        return verdict

    def trace(self, result: Model, feeds: Feeds, *, until_fault: bool = False) -> Trace:
        return trace(self._source, result, feeds, self.runner, self._tolerance, self._scratch, until_fault)

    def latency(self, model: Model) -> float | None:
        """The seconds that a model takes on the first case with the runtime's optimizer on, if it runs."""
        if not self.cases:
            return None
        try:
            with self.runner(model, optimized=True) as runner:
                return runner.latency(self.cases[0][0])
        except RunError:
            return None

    def _tell_rounding(self, result: Model, first: Verdict) -> Verdict | None:
        """A pass if amplified rounding explains every failing case. Otherwise the fault, if one is found."""
        amplifier = None
        with self.runner(result) as runner:
            verdicts = [self._compare_cases(runner, [case]) for case in self.cases]
        for (feeds, expected), verdict in zip(self.cases, verdicts, strict=True):
            if verdict:
                continue
            self.failing = feeds
            if verdict.output is None or not verdict.difference:
                return verdict
            found = self.trace(result, feeds, until_fault=True)
            if (fault := found.first_fault) is not None:
                cause = f"'{fault.tensor}' is off by more than rounding even on the source's own values"
                return attrs.evolve(verdict, detail=f"{verdict.detail}; {cause}")
            outputs = [found.layers.get(name) for name in expected]
            if found.stopped or any(layer is None or layer.error is None for layer in outputs):
                return None
            layer = found.amplifier(verdict.output)
            if (
                layer is None
                or (found.layers[verdict.output].difference or 0) < _EXPLAINED * verdict.difference
            ):
                return None
            amplifier = amplifier or layer.op or layer.other_op
        detail = (
            f"every rewrite holds, but {amplifier} amplifies rounding, so {first.detail}; --exact avoids it"
        )
        largest = max(verdict.difference or 0.0 for verdict in verdicts)
        detail = "; ".join([detail, *self._skipped])
        return Verdict("passed", detail, None, largest, self._skipped, amplifier) if amplifier else None

    @functools.cached_property
    def _noise(self) -> dict[str, float]:
        """How far each output moves under another optimizer. It explains a failure, and never excuses one."""
        noise: dict[str, float] = {}
        with contextlib.suppress(RunError), self.runner(self._source, optimized=True) as runner:
            for feeds, expected in self._own_cases:
                for name, got in runner.run(feeds).items():
                    noise[name] = max(noise.get(name, 0.0), Tolerance().differ(expected[name], got)[1] or 0.0)
        return noise

    @functools.cached_property
    def _repeats(self) -> bool:
        failing, verdict = self.failing, self._compare(self._source, self._own_cases)
        self.failing = failing
        return bool(verdict)

    def _compare(self, result: Model, cases: list[Case]) -> Verdict:
        try:
            with self.runner(result) as runner:
                if self._guesses and runner.is_half != self._is_half and self._forgives:
                    self._expect_conversion()
                return self._compare_cases(runner, cases)
        except RunError as failure:
            status: Any = "not checked" if TOO_NEW.search(str(failure)) else "failed"
            return Verdict(status, f"onnxruntime cannot load the result: {failure}")

    def _compare_cases(self, runner: MixedRunner, cases: list[Case]) -> Verdict:
        largest = 0.0
        for feeds, expected in cases:
            verdict = self._compare_case(runner, feeds, expected)
            if not verdict:
                self.failing = feeds
                detail = verdict.detail + on_inputs(feeds, ", on inputs")
                if runner.overflow is not None:
                    detail += f"; {runner.overflow} is the first op that overflows float16"
                return attrs.evolve(verdict, detail=detail)
            largest = max(largest, verdict.difference or 0.0)
        agreement = f"largest difference {largest:.2g}" if largest else "equal outputs"
        detail = f"{agreement} on {plural(len(self.cases), 'set')} of {self._origin} inputs"
        skipped = self._skipped
        if runner.unrounded is not None:
            doubt = f"float16 was not rounded as on a GPU, so an overflow would not show: {runner.unrounded}"
            if not self._is_half:
                return Verdict("not checked", doubt)
            skipped += (doubt,)
        return Verdict("passed", "; ".join([detail, *skipped]), None, largest, skipped)

    def _compare_case(self, runner: Runner, feeds: Feeds, expected: Feeds) -> Verdict:
        try:
            outputs = runner.run(feeds)
        except RunError as failure:
            return Verdict("failed", f"the result does not run: {failure}")
        largest = 0.0
        for name, want in expected.items():
            if name not in outputs:
                return Verdict("failed", f"output '{name}' is missing", name)
            ways = want.joined(outputs[name]) if isinstance(want, Samples) else [want]
            found = (self._tolerance.differ(way, outputs[name]) for way in ways)
            fault, difference = min(found, key=lambda outcome: bool(outcome[0]))
            if fault and self._forgives and not is_finite(expected):
                fault = "" if self._is_same_beside_nan(feeds, expected, outputs, name) else fault
                difference = None
            if fault:
                return Verdict("failed", f"output '{name}' {fault}", name, difference)
            largest = max(largest, difference or 0.0)
        return Verdict("passed", "", None, largest)

    def _is_same_beside_nan(self, feeds: Feeds, expected: Feeds, outputs: Feeds, name: str) -> bool:
        """Where the source gives NaN or infinity, a tolerance cannot say what may change."""
        with opened(self._source) as source, contextlib.suppress(Undecided):
            sameness = Sameness(source, feeds, self._kernels)
            return not sameness.fault(list(expected).index(name), expected[name], outputs[name])
        # Doubt is no failure on a set that milder inputs have replaced.
        return any(feeds is replaced for replaced, _ in self._non_finite)


def _run_given(runner: Runner, given: list[Feeds]) -> list[Case]:
    cases = []
    for number, feeds in enumerate(given, 1):
        try:
            cases.append((feeds, runner.run(feeds)))
        except RunError as failure:
            which = f"set {number} of " * (len(given) > 1)
            raise OptionError(
                f"the source does not run on {which}the test data: {failure}; give other data"
            ) from None
    return cases
