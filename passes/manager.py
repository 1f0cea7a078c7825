"""Running the passes over a module."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import attrs

from ..ir.collector import collector_paused
from ..ir.errors import OptionError, VerifyError
from ..ir.graph.module import Module, Opsets, highest_opset
from ..ir.graph.value import store
from ..ir.graph.verifier import type_faults, verify, verify_types
from .convert.decompose.outputs import copy_outputs
from .convert.demands import KernelWish, free_kept_ops, lower_target, opset_for, restrictions_of
from .interface import adapters, fixed_inputs, ports
from .interface.declarations import redeclare
from .observer import Rewrite, listening
from .options import Options
from .pipeline import FLOAT16, INLINE, LOWER, SETTLE, TIDYING, available, candidates, plain, select
from .rewrite.faults import Faults
from .rewrite.review import Review
from .rewrite.run import RuleFailure, Run
from .rewrite.worklist import Worklist
from .rule import Pass, Rule
from .rules.operators.attention_assumptions import Assumptions

if TYPE_CHECKING:
    from .convert.targets.target import Target

# Each round is linear in the graph. Real models settle in two or three.
_MAX_ROUNDS = 64
# The passes that remove the calls, dead branches, sequences and no-ops that hide a batch axis.
_BEFORE_BATCH = (INLINE, "dead-code", "fold", "cleanup", "control-flow", "shapes")


class PassManager:
    """One run of the optimizer."""

    def __init__(self, module: Module, options: Options) -> None:
        options = fixed_inputs.resolved(module.graph, options)
        target = None
        if options.target is not None:
            from .convert.targets.target import read_target

            target = read_target(options.target)
            options = _for_target(module, options, target)
        self._module, self._options = module, options
        self._kernels = KernelWish(options.target_opset)
        self._restrictions = restrictions_of(module, options, target, self._kernels)
        self._passes = select(options, lowering=bool(self._restrictions))
        self._run = Run(module, options, self._restrictions)
        self._float16: Pass | None = None
        if options.float16 and FLOAT16.name not in map(plain, options.skip):
            from .convert.float16.stage import Float16

            conversion = Float16(module, options)
            self._float16 = attrs.evolve(FLOAT16, function=conversion.convert)
            if options.keep_float32:
                self._run.on_rewrite.append(conversion)
        self._assumptions = self._run.tables[Assumptions] = Assumptions()
        if options.target_opset is not None:
            self._run.on_rewrite.append(self._assumptions)
        self._worklists: list[Worklist] = []
        self._active: list[Rule] = []
        self._faults = Faults()
        self._has_facts = False

    @property
    def stage_count(self) -> int:
        """How often observers hear of a finished pass. `prepare` and each settling count as one."""
        has_late = any(each.stage == "late" for each in self._passes) or bool(self._restrictions)
        passes = sum(each.name != LOWER for each in self._passes) + bool(self._restrictions)
        return 2 + passes + has_late + 2 * (self._float16 is not None)

    def run(self, *, in_place: bool = True) -> None:
        """Optimize the module. `in_place` says that the caller still has it if this raises."""
        saved = self._module.copy() if in_place and self._options.may_fail_midway else None
        try:
            self._optimize()
        except BaseException:
            if saved is not None:
                _restore(self._module, saved)
            raise

    def _optimize(self) -> None:
        module, options = self._module, self._options
        source_opset = module.opsets.get("", 0)
        with collector_paused():
            for observer in listening(options.observers, "planned"):
                opset = max(options.target_opset or 1, source_opset)
                observer.planned(candidates(options, self._passes, opset))
            redeclare(module)
            self._source_faults = type_faults(module) if options.verify_each else {}
            for observer in options.observers:
                observer.started(module)
            with self._stage("prepare"):
                ports.prepare(module, options)
                if options.target_opset is not None:
                    from .convert.opset.higher import raise_opset

                    # For a lower target, this only gives the functions and the main graph one opset.
                    raise_opset(module, max(options.target_opset, highest_opset(module)))
                self._adapt()
            self._start()
            self._run_passes()
            if options.target_opset is not None:
                from .convert.opset.gaps import warn_of_missing_kernels

                warn_of_missing_kernels(module, source_opset)
                self._assumptions.warn(module)
            if module.source_size is not None and module.size_limit is None:
                module.size_limit = module.source_size + self._run.budget.total
            for observer in options.observers:
                observer.finished(module)

    def _adapt(self) -> None:
        module, options = self._module, self._options
        if options.input_values:
            fixed_inputs.fix_inputs(module.graph, options.input_values)
        if options.batch is not None:
            from .interface.batch import rebatch

            rebatch(module, options, self._simplify)
        adapters.adapt(module, options)

    def _simplify(self) -> None:
        """A separate run without the observers, the choice of passes and the rewrite limit."""
        module, given = self._module, self._options
        shared = ("exact", "input_shapes", "keep_functions", "kernels", "shapes")
        options = Options(passes=_BEFORE_BATCH, **{name: getattr(given, name) for name in shared})
        inner = PassManager(module, options)
        inner._start()
        inner._run_passes()

    def _run_passes(self) -> None:
        late = [each for each in self._passes if each.stage == "late" and each.name != LOWER]
        for each in self._passes:
            if each.stage != "late":
                with self._stage(each.name):
                    self._run_pass(each)
        if late or self._restrictions:
            with self._stage(SETTLE):
                self._settle()
        if late:
            self._active = []
            for each in late:
                with self._stage(each.name):
                    self._run_pass(each)
            self._active = [rule for each in self._passes if each.name in TIDYING for rule in each.rules]
        if self._restrictions:
            with self._stage(LOWER):
                self._lower(late)
        if self._float16 is not None:
            with self._stage(SETTLE):
                self._settle()
            # No rule runs after it, since moving an op across a Cast would undo the choice of types.
            self._active = []
            with self._stage(FLOAT16.name):
                self._run_pass(self._float16)
        with self._stage(SETTLE):
            self._settle()
            if self._options.drop_unused_inputs:
                adapters.drop_unused_inputs(self._module.graph)
            has_fault = self._faults.finish(self._worklists[0])
            self._enforce()
            if self._restrictions and not self._run.exhausted:
                copy_outputs(self._module, self._restrictions)
                self._restrictions.warn(self._module.walk())
            ports.finish(self._module, self._options, has_fault=has_fault)

    def _lower(self, late: list[Pass]) -> None:
        """Decompose at the module's own opset, so that it is valid after every rewrite, and then convert it.

        The active rules clean up afterwards. The review keeps them from undoing a decomposition.
        """
        module, run = self._module, self._run
        if run.exhausted:
            return
        free_kept_ops(module, self._options, self._restrictions)
        self._kernels.begin(module)
        self._start()
        before = run.count
        self._decompose()
        if run.count > before and any(each.rules for each in late):
            # They take turns only once, since a late rule may undo a decomposition.
            tidying, self._active = self._active, []
            for each in late:
                self._run_pass(attrs.evolve(each, function=None))
            self._active = tidying
            self._decompose()
        if (target := lower_target(module, self._options)) is None:
            return
        from .convert.opset.lower import lower_opset

        self._settle()
        self._enforce()
        if not run.exhausted:
            lower_opset(module, target)
            self._start()
            run.count_rewrite(LOWER, Rewrite(run.count + 1, LOWER, None))

    def _decompose(self) -> None:
        for each in self._passes:
            if each.name == LOWER:
                self._run_pass(each)

    def _enforce(self) -> None:
        """A run that is stopped by `rewrite_limit` returns its partial result."""
        if self._restrictions and not self._run.exhausted:
            remedy = "allow them, or export the model without them"
            if self._options.exact:
                remedy = "exact mode leaves out the decompositions that round differently"
            self._restrictions.enforce(self._module.walk(), remedy)

    @contextlib.contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        for observer in self._options.observers:
            observer.pass_started(name, self._module)
        yield
        if self._options.verify_each:
            self._verify(name)
        for observer in self._options.observers:
            observer.pass_finished(name, self._module)

    def _verify(self, name: str) -> None:
        try:
            verify(self._module)
            if self._options.verify_each:
                verify_types(self._module, self._source_faults)
        except VerifyError as failure:
            raise VerifyError(f"after pass {name}: {failure}") from None

    def _start(self) -> None:
        self._run.review = Review(self._module, self._options, self._restrictions)
        self._worklists = [Worklist(self._run, root) for root in self._module.roots]
        self._has_facts = False

    def _live_worklists(self) -> Iterator[Worklist]:
        """Those of functions that were removed are left out."""
        roots = set(self._module.roots)
        for worklist in self._worklists:
            if worklist.root in roots:
                yield worklist
                roots = roots if worklist.root is not self._module.graph else set(self._module.roots)

    def _infer(self) -> None:
        for worklist in self._live_worklists():
            worklist.infer(forget_constants=not self._has_facts)
        self._has_facts = True
        for observer in self._options.observers:
            observer.inferred(self._module)
        self._run.review.refresh()
        self._faults.hold(self._live_worklists())

    def _run_pass(self, each: Pass) -> None:
        if self._run.exhausted or (each.name == INLINE and not self._module.functions):
            return
        # In exact mode even the removal of dead code depends on types.
        if (each.needs_facts or (self._options.exact and each.name != INLINE)) and not self._has_facts:
            self._infer()
        if each.function is not None:
            self._run_function(each)
        self._active += [rule for rule in each.rules if rule not in self._active]
        growing = each.name == INLINE
        # Inlining starts from the main graph, which then has no call left.
        for worklist in self._worklists[:1] if growing else self._live_worklists():
            worklist.run(self._active, each.rules, growing=growing)
        self._faults.hold(self._live_worklists())

    def _run_function(self, each: Pass) -> None:
        assert each.function is not None
        number = self._run.count + 1
        try:
            each.function(self._module)
        except Exception as failure:
            raise RuleFailure(each.name, None, number, failure) from failure
        self._verify(each.name)
        redeclare(self._module)
        self._start()
        self._run.count_rewrite(each.name, Rewrite(number, each.name, None))

    def _settle(self) -> None:
        """The last round sees what a second run would see, so a second run changes nothing."""
        run = self._run
        skipped = SETTLE in map(plain, self._options.skip)
        for left in reversed(range(_MAX_ROUNDS)):
            before = run.count
            if left == _MAX_ROUNDS // 2:
                size = len(self._module.walk())
            self._infer()
            if skipped:
                return
            for worklist in self._live_worklists():
                worklist.run(self._active, self._active)
            if run.count == before:
                return
        # Rules that undo each other make no progress. A long chain of loops may advance by one loop a round.
        if len(self._module.walk()) + _MAX_ROUNDS // 2 > size:
            raise run.cycle(run.count - before)


def _for_target(module: Module, options: Options, target: Target) -> Options:
    """The options with the target's opset and choice of rules. What the user gave wins."""
    passes = available(options)
    # What each name stands for: a pass for its rules, if it has any.
    names = {plain(rule.name): [rule.name] for each in passes for rule in each.rules}
    names |= {plain(each.name): [rule.name for rule in each.rules] or [each.name] for each in passes}
    for key, listed in (("enable", target.enable), ("skip", target.skip)):
        if unknown := next((f"'{name}'" for name in listed if plain(name) not in names), None):
            fault = f'"{key}": unknown pass or rule {unknown}'
            raise OptionError(f"target '{target.name}': {fault}; --list-passes names them")
    wanted = {
        each for name in (*options.enable, *(options.passes or ())) for each in names.get(plain(name), ())
    }
    return attrs.evolve(
        options,
        target_opset=opset_for(module, options, target),
        enable=(*options.enable, *target.enable),
        skip=(
            *options.skip,
            *(each for name in target.skip for each in names[plain(name)] if each not in wanted),
        ),
    )


def _restore(module: Module, saved: Module) -> None:
    """Give a module the contents of a copy that was made of it."""
    for field in attrs.fields(Module):
        store(module, field.name, getattr(saved, field.name))
    assert isinstance(module.opsets, Opsets)
    module.graph.owner = module.opsets.owner = module
