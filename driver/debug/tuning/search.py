"""The greedy search of `tune`."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import attrs

from ...api import infer, optimize
from ...ir.errors import OptionError
from ...ir.graph.module import Module
from ...output import save
from ...passes.inputs.values import NoInputs
from ...passes.observer import Observer, Rewrite
from ...passes.options import Options
from ...passes.pipeline import plain
from ..compare.agreement import Tolerance, relative_error
from ..inputs.generator import Generator
from ..inputs.given import TestData, read_test_data
from ..runtime.runner import (
    Feeds,
    Libraries,
    Model,
    RunError,
    Runner,
    arrays_in,
    onnxruntime,
    opened,
    scratch_folder,
)
from .timing import Ratio, compared, peak_memory

DEFAULT_SECONDS = 120.0
# Each is tried on top of those that won before it. Rules that pay only together share a row.
_GROUPS = (
    ("conv_in_two_dimensions",),
    ("transposed_conv_by_phases",),
    ("conv_in_two_dimensions", "identity_as_depthwise"),
    ("affine_as_depthwise",),
    ("padded_channels",),
    ("small_power",),
    ("attention_by_heads",),
    ("rows_as_gemm",),
    ("sibling_layers",),
    ("stacked_fine_windows",),
    ("swish",),
)
_MOST_MEMORY = 1.5
# An output may be off by this share of its largest element, or by this multiple of what the runtime's own
# optimizer changes.
_ROUNDING, _ALIKE = 1e-3, 3
_UNCHANGED = Ratio(1.0, 0.0)


class Trial(NamedTuple):
    """`ratio` compares it with the best result before it, if it was timed."""

    rules: tuple[str, ...]
    outcome: str
    ratio: Ratio | None = None


@attrs.define
class Tuning:
    """What was tried on which inputs, and the rules that won with their gain over the default result."""

    feeds: Feeds
    is_generated: bool
    trials: list[Trial] = attrs.Factory(list)
    rules: tuple[str, ...] = ()
    ratio: Ratio = _UNCHANGED


def tune(
    model: Model,
    *,
    sample_data: TestData = None,
    threads: int = 1,
    tune_seconds: float = DEFAULT_SECONDS,
    custom_ops: Libraries = None,
    **options: Any,
) -> dict[str, Any]:
    """Time rules that are off by default in onnxruntime, and return the `options` with the winners enabled.

    The model is not changed: give the result to `optimize`. `sample_data` is as `test_data` for `check`.
    """
    with opened(model) as module:
        return with_winners(
            options, Search(module, options, threads, custom_ops).run(sample_data, tune_seconds)
        )


def with_winners(options: Mapping[str, Any], tuning: Tuning) -> dict[str, Any]:
    return (
        {**options, "enable": [*Options.of(options).enable, *tuning.rules]} if tuning.rules else {**options}
    )


class _Fired(Observer, set[str]):
    def rewritten(self, rewrite: Rewrite, module: Module) -> None:
        self.add(rewrite.rule)


class Search:
    """`report` hears of each group before it is tried. `scratch` is where the candidates are written."""

    def __init__(
        self,
        module: Module,
        options: Mapping[str, Any],
        threads: int,
        custom_ops: Libraries,
        scratch: str | None = None,
        report: Callable[[str], None] = lambda title: None,
    ) -> None:
        onnxruntime("tuning")
        if not isinstance(threads, int) or threads < 1:
            raise OptionError(f"`threads` takes a positive integer, not {threads!r:.60}")
        self._module, self._options, self._given = module, {**options, "observers": ()}, Options.of(options)
        self._threads, self._custom_ops, self._scratch, self._report = threads, custom_ops, scratch, report
        self._peaks: dict[str, int | None] = {}

    def run(self, sample_data: TestData, seconds: float) -> Tuning:
        if not isinstance(seconds, int | float) or not seconds > 0:
            raise OptionError(f"`tune_seconds` takes a positive number, not {seconds!r:.60}")
        self._deadline = time.monotonic() + seconds
        with scratch_folder(self._scratch) as self._folder, contextlib.ExitStack() as self._sessions:
            default = self._optimized(())
            self._default = self._best = self._saved(default, "default")
            try:
                tuning = self._start(default, sample_data)
            except (RunError, NoInputs) as failure:
                raise OptionError(
                    f"cannot tune, since {failure}; give --sample-data on which it runs"
                ) from None
            useful = self._useful()
            for group in _GROUPS:
                new = tuple(name for name in group if name in useful and name not in tuning.rules)
                if new and all(trial.rules != new for trial in tuning.trials):
                    self._report(f"timing {' and '.join(new)}")
                    tuning.trials.append(self._try(tuning, new))
        return tuning

    def _optimized(self, rules: tuple[str, ...], *observers: Observer) -> Module:
        options = {**self._options, "enable": (*self._given.enable, *rules), "observers": observers}
        return optimize(self._module.copy(), **options)

    def _useful(self) -> set[str]:
        """The rules that fire when all are enabled, apart from those that the user has decided on."""
        decided = set(map(plain, (*self._given.enable, *self._given.skip)))
        names = tuple({name: None for group in _GROUPS for name in group if plain(name) not in decided})
        self._optimized(names, fired := _Fired())
        return fired & set(names)

    def _saved(self, module: Module, name: str) -> str:
        save(module, path := os.path.join(self._folder, f"{name}.onnx"))
        return path

    def _open(self, path: str, *, optimized: bool = True) -> Runner:
        return Runner(path, self._folder, self._custom_ops, optimized=optimized, threads=self._threads)

    def _start(self, default: Module, sample_data: TestData) -> Tuning:
        """Of several sets of inputs, the largest is timed."""
        renamed = {new: old for old, new in (self._given.rename or {}).items()}
        sets = given = read_test_data(sample_data, default, renamed)
        if not given:
            with self._open(self._best) as runner:
                sets = [feeds for feeds, _ in Generator(infer(runner.module), runner.run).cases()]
        feeds = max(sets, key=lambda each: sum(array.size for array in arrays_in(each)))
        self._runner = self._sessions.enter_context(self._open(self._best))
        self._expected = self._runner.run(feeds)
        self._rounding: dict[str, float] | None = None
        return Tuning(feeds, not given)

    def _try(self, tuning: Tuning, rules: tuple[str, ...]) -> Trial:
        if time.monotonic() > self._deadline:
            return Trial(rules, "out of time")
        with contextlib.ExitStack() as stack:
            try:
                path = self._saved(self._optimized((*tuning.rules, *rules)), f"trial{len(tuning.trials)}")
                runner = stack.enter_context(self._open(path))
                if self._differs(runner.run(tuning.feeds), tuning.feeds):
                    return Trial(rules, "differs")
                if runner.is_random:
                    # Sizes may depend on what is drawn, so both sessions must have run equally often.
                    self._sessions.close()
                    self._runner = self._sessions.enter_context(self._open(self._best))
                    self._runner.run(tuning.feeds)
                ratio = compared(self._runner, runner, tuning.feeds, self._deadline)
            except (OptionError, RunError):
                return Trial(rules, "fails")
            if ratio is None or ratio.share + ratio.noise >= 1:
                return Trial(rules, "out of time" if ratio is None else "no faster", ratio)
            before, after = (self._peak(each, tuning.feeds) for each in (self._default, path))
            if before and (after is None or after > _MOST_MEMORY * before):
                return Trial(rules, "needs too much memory", ratio)
            self._sessions.close()
            self._sessions.push(stack.pop_all())
        self._runner, self._best = runner, path
        tuning.rules, tuning.ratio = (*tuning.rules, *rules), tuning.ratio.then(ratio)
        return Trial(rules, "kept", ratio)

    def _peak(self, path: str, feeds: Feeds) -> int | None:
        if path not in self._peaks:
            self._peaks[path] = peak_memory(path, feeds, self._threads, self._custom_ops)
        return self._peaks[path]

    def _differs(self, outputs: Feeds, feeds: Feeds) -> bool:
        """Some models amplify rounding, so an output may move as far as the runtime itself moves it."""
        for name, want in self._expected.items():
            if not Tolerance().differ(want, outputs[name])[0]:
                continue
            error = relative_error(want, outputs[name])
            if error is None or (error > _ROUNDING and error > _ALIKE * self._moved(feeds)[name]):
                return True
        return False

    def _moved(self, feeds: Feeds) -> dict[str, float]:
        if self._rounding is None:
            with self._open(self._default, optimized=False) as runner:
                found = runner.run(feeds)
            self._rounding = {
                name: relative_error(self._expected[name], found[name]) or 0.0 for name in found
            }
        return self._rounding
