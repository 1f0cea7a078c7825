"""Finding the first rewrite after which a model is wrong."""

from __future__ import annotations

import bisect as search
import contextlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import attrs

from ...api import optimize
from ...backend.files import check_destination
from ...ir.errors import Error, OptionError, VerifyError, printable
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.printer import Line, Printer
from ...ir.graph.verifier import verify
from ...passes.observer import Observer, Rewrite
from ...passes.option_table import as_tuple
from ...passes.rewrite.run import RuleFailure
from ...tables import before_and_after, plural
from ..compare.commands import CommandJudge
from ..compare.reference import Reference, Verdict
from ..inputs.given import TestData
from ..observe.changes import aligned
from ..runtime.runner import Feeds, Libraries, as_file, module_of, opened, scratch_folder
from .reduction import Reducer, Sample
from .reproducer import write_reproducer

if TYPE_CHECKING:
    from onnx import ModelProto

Judge = Reference | CommandJudge

# The options that control how rules behave. The others were already applied to the model that is cut.
_KEPT_OPTIONS = (
    "avoid_ops",
    "only_ops",
    "float16",
    "float32",
    "int32",
    "max_rank",
    "ranges",
    "target",
    "target_opset",
    "enable",
    "exact",
    "kernels",
    "rules",
    "shapes",
    "size_threshold",
    "value_info",
)


@attrs.frozen(kw_only=True)
class Culprit:
    """The rewrite that `bisect` found. Number 0, without a rule, is what happens before any rewrite."""

    number: int
    rule: str | None
    op: str | None
    failure: str
    before: tuple[str, ...]
    after: tuple[str, ...]
    # How many results were checked to find it.
    runs: int
    reproducer: str | None = None
    test_data: str | None = None
    # Whether the rule alone fails on the reproducer.
    reproduces: bool = False

    def __str__(self) -> str:
        if self.rule is None:
            return f"The check fails before any rewrite, so no rule is at fault: {printable(self.failure)}"
        lines = [
            f"Rewrite {self.number} is the first bad one, found in {plural(self.runs, 'run')}.",
            f"  rule:    {self.rule}",
            f"  op:      {self.op or 'the whole module'}",
            f"  failure: {self.failure}",
        ]
        lines += before_and_after(self.before, self.after)
        return "\n".join(map(printable, [*lines, f"Avoid it with --skip {self.rule}"]))


def bisect(
    source: str | os.PathLike[str] | ModelProto,
    *,
    reproducer: str | os.PathLike[str] | None = None,
    test_data: TestData = None,
    rtol: float | None = None,
    atol: float | None = None,
    custom_ops: Libraries = None,
    command: str | None = None,
    **options: Any,
) -> Culprit | None:
    """Search the rewrites of `optimize(source, **options)` for the first that fails `check` or raises.

    Returns None if the whole run passes. A small model that shows the fault goes to the path
    `reproducer`, and its inputs beside it as .npz. A shell `command`, with `{}` for a model's path,
    judges by its exit status in place of `check`.
    """
    if isinstance(source, Module):
        raise OptionError("bisection optimizes the source many times; give its path or a ModelProto")
    if reproducer is not None:
        check_destination(os.fspath(reproducer))
    if command is not None and any(given is not None for given in (test_data, rtol, atol, custom_ops)):
        raise OptionError(
            "a command replaces the built-in check; leave out test data, tolerances and custom ops"
        )

    def reference_for(model: Any, data: TestData, given: dict[str, Any]) -> Judge:
        if command is not None:
            return CommandJudge(command, model, given)
        return Reference(model, data, rtol, atol, given, None, custom_ops)

    found = _Search(source, options, reference_for)
    return found.run(test_data, None if reproducer is None else os.fspath(reproducer))


class _Counter(Observer):
    count = 0

    def rewritten(self, rewrite: Rewrite, module: Module) -> None:
        self.count = rewrite.number


class _Witness(Observer):
    """Keeps the IR on both sides of one rewrite, and where its ops stood."""

    def __init__(self, number: int) -> None:
        self._number, self._printer = number, Printer()
        self._lines: list[Line] = []
        self._positions: dict[Op, int] = {}
        self.rule: str | None = None
        self.op: Op | None = None
        self.before: tuple[str, ...] = ()
        self.after: tuple[str, ...] = ()
        # Positions in `Module.walk`, which another run that stops before the rewrite has too.
        self.involved: list[int] = []
        self._count = 0

    def _look(self, module: Module) -> None:
        if self._count == self._number - 1:
            self._lines = self._printer.lines(module)
            self._positions = {op: index for index, op in enumerate(module.walk())}

    def pass_started(self, name: str, module: Module) -> None:
        self._look(module)

    def rewritten(self, rewrite: Rewrite, module: Module) -> None:
        self._count = rewrite.number
        self._look(module)
        if rewrite.number != self._number:
            return
        marked = list(aligned(self._lines, self._printer.lines(module)))
        self.before, self.after = (
            tuple(str(line).strip() for m, line in marked if m == side) for side in "-+"
        )
        makers = [new.producer for _, new in rewrite.replaced]
        self._blame(rewrite.rule, rewrite.op, [*(op for op, _ in rewrite.erased), *makers])

    def raised(self, failure: RuleFailure) -> None:
        op = failure.op
        self.before = (self._printer.op(op),) if op is not None and not op.is_terminator else ()
        self._blame(failure.rule, op, [])

    def _blame(self, rule: str, op: Op | None, others: list[Op | None]) -> None:
        if op is not None and op.is_terminator:
            op = op.region.parent if op.region else None
        self.rule, self.op = rule, op
        self.involved = [self._positions[part] for part in [op, *others] if part in self._positions]


@attrs.define
class _Search:
    source: str | os.PathLike[str] | ModelProto
    options: dict[str, Any]
    reference_for: Callable[[Any, TestData, dict[str, Any]], Judge]

    def _optimized(self, limit: int | None, *observers: Observer) -> Module:
        watching = [*as_tuple(self.options.get("observers")), *observers]
        changed: dict[str, Any] = {"rewrite_limit": limit, "observers": watching, "verify_each": False}
        return optimize(module_of(self.source), **self.options | changed)

    def run(self, test_data: TestData, path: str | None) -> Culprit | None:
        reference, counter = self.reference_for(self.source, test_data, self.options), _Counter()
        try:
            verdict = _judge(reference, self._optimized(self.options.get("rewrite_limit"), counter))
        except RuleFailure as failure:
            cause = failure.__cause__
            return self._blame(
                failure.number, f"it raised {type(cause).__name__}: {cause}", 1, reference, path
            )
        if verdict.status == "not checked":
            raise OptionError(f"there is no check to bisect by, since {verdict.detail}")
        if verdict:
            return None
        verdicts = {counter.count: verdict}

        def fails(limit: int) -> bool:
            verdicts[limit] = _judge(reference, self._optimized(limit))
            return not verdicts[limit]

        number = search.bisect_left(range(counter.count), True, key=fails)
        return self._blame(number, verdicts[number].detail, len(verdicts), reference, path)

    def _blame(self, number: int, cause: str, runs: int, reference: Judge, path: str | None) -> Culprit:
        witness = _Witness(number)
        try:
            self._optimized(number, witness)
        except RuleFailure as failure:
            witness.raised(failure)
        culprit = Culprit(
            number=number,
            rule=witness.rule,
            op=witness.op.label if witness.op else None,
            failure=cause,
            before=witness.before,
            after=witness.after,
            runs=runs,
        )
        if path is None or witness.rule is None:
            return culprit
        feeds = reference.failing or next((feeds for feeds, _ in reference.cases), None)
        module = self._optimized(number - 1)
        rule = witness.rule
        smallest = Sample(module, feeds)

        def fails(sample: Sample) -> bool:
            nonlocal smallest
            reproduces, data = self._try_alone(rule, *sample)
            smallest = Sample(sample.module, data) if reproduces else smallest
            return reproduces

        reducer = Reducer(smallest, fails)
        reproduces = reducer.try_only(witness.involved) or fails(smallest)
        if reproduces:
            reducer.run()
        return attrs.evolve(
            culprit, reproducer=path, test_data=write_reproducer(*smallest, path), reproduces=reproduces
        )

    def _try_alone(self, rule: str, cut: Module, data: Feeds | None) -> tuple[bool, Feeds | None]:
        """Whether the rule fails on the cut as its file will have it, and the inputs to see that on."""
        options = {name: self.options[name] for name in _KEPT_OPTIONS if name in self.options}
        with scratch_folder() as folder, contextlib.suppress(Error):
            path = as_file(cut, folder)
            reference = self.reference_for(path, data, options)
            data = next((feeds for feeds, _ in reference.cases), data)
            try:
                with opened(path) as module:
                    verdict = _judge(reference, optimize(module, passes=rule, **options))
            except RuleFailure:
                return True, data
            return verdict.status == "failed", reference.failing or data
        return False, data


def _judge(reference: Judge, module: Module) -> Verdict:
    try:
        verify(module)
    except VerifyError as failure:
        return Verdict("failed", f"the IR is not valid: {failure}")
    return reference.judge(module)
