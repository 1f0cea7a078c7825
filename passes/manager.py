"""Running the passes over a module."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import attrs

from ..ir.collector import collector_paused
from ..ir.errors import OptionError, VerifyError
from ..ir.graph.module import Module, Opsets, highest_opset
from ..ir.graph.value import store
from ..ir.graph.verifier import type_faults, verify, verify_types
from .choice import candidates, choose, with_target
from .convert.decompose.outputs import copy_outputs
from .convert.demands import KernelWish, free_kept_ops, lower_target, opset_for, restrictions_of
from .interface import adapters, fixed_inputs, ports
from .interface.declarations import redeclare
from .interface.scan_shapes import pin_scan_shapes
from .observer import Rewrite, listening
from .options import Options
from .pipeline import CLEARING, FLOAT16, FLOAT32, INLINE, INT32, LOWER, PREPARE, SETTLE
from .rewrite.faults import Faults
from .rewrite.review import Review
from .rewrite.run import RuleFailure, Run
from .rewrite.worklist import Worklist
from .rule import Pass, Rule
from .rules.operators.assumptions import Assumptions

# Each round is linear in the graph. Real models settle in two or three.
_MAX_ROUNDS = 64


class Phase(NamedTuple):
    """A row of the schedule. Observers hear of those that have a name."""

    name: str | None
    run: Callable[[], None]
    when: bool = True


class PassManager:
    """One run of the optimizer."""

    def __init__(self, module: Module, options: Options) -> None:
        options = fixed_inputs.resolved(module.graph, options)
        target = None
        if options.target is not None:
            from .convert.targets.target import read_target

            target = read_target(options.target)
            options = attrs.evolve(
                with_target(options, target), target_opset=opset_for(module, options, target)
            )
        self._module, self._options = module, options
        self._kernels = KernelWish(options.target_opset)
        self._restrictions = restrictions_of(module, options, target, self._kernels)
        self._choice = choose(options, lowering=bool(self._restrictions))
        self._run = Run(module, options, self._restrictions)
        self._float16 = FLOAT16
        if FLOAT16 in self._choice.retypings:
            from .convert.float16.stage import Float16

            conversion = Float16(module, options)
            self._float16 = attrs.evolve(FLOAT16, function=conversion.convert)
            if options.keep_float32:
                self._run.on_rewrite.append(conversion)
        self._assumptions = Assumptions()
        if options.target_opset is not None or options.target is not None:
            self._run.on_rewrite.append(self._assumptions)
        self._worklists: list[Worklist] = []
        self._active: list[Rule] = []
        self._faults = Faults()
        self._has_facts = False

    def _schedule(self) -> list[Phase]:
        """Everything that a run does, in order. A pass adds its rules to those that are in force."""
        choice, restricted = self._choice, bool(self._restrictions)
        late, narrows = bool(choice.late), INT32 in choice.retypings or FLOAT16 in choice.retypings
        asked = {name for pass_ in choice.late for name in pass_.tidied_by}
        tidying = [rule for each in choice.normal for rule in each.rules if each.tidies or rule.name in asked]
        phases = [
            Phase(PREPARE, self._prepare),
            Phase(None, self._start),
            Phase(FLOAT32.name, self._widen, when=FLOAT32 in choice.retypings),
            *map(self._phase_of, choice.normal),
            Phase(SETTLE, self._settle, when=late or restricted),
            # Late rules run alone, and then only rules that undo none of their work stay in force.
            Phase(None, partial(self._put_in_force, []), when=late),
            *map(self._phase_of, choice.late),
            Phase(None, partial(self._put_in_force, tidying), when=late),
            Phase(LOWER, self._lower, when=restricted),
            Phase(SETTLE, self._settle, when=narrows),
            # No rule runs after these two, since moving an op across a Cast would undo the choice of types.
            Phase(None, partial(self._put_in_force, []), when=narrows),
            Phase(INT32.name, self._narrow_integers, when=INT32 in choice.retypings),
            Phase(FLOAT16.name, partial(self._run_pass, self._float16), when=FLOAT16 in choice.retypings),
            Phase(SETTLE, self._finish),
        ]
        return [phase for phase in phases if phase.when]

    def _phase_of(self, pass_: Pass) -> Phase:
        return Phase(pass_.name, partial(self._run_pass, pass_))

    def _put_in_force(self, rules: list[Rule]) -> None:
        self._active = rules

    @property
    def stage_count(self) -> int:
        """How often observers hear of a finished pass."""
        return sum(phase.name is not None for phase in self._schedule())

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
                observer.planned(candidates(options, self._choice, opset))
            redeclare(module)
            self._source_faults = type_faults(module) if options.verify_each else {}
            for observer in options.observers:
                observer.started(module)
            for phase in self._schedule():
                self._run_phase(phase)
            if options.target_opset is not None:
                from .convert.opset.gaps import warn_of_missing_kernels

                warn_of_missing_kernels(module, source_opset)
            self._assumptions.warn(module)
            if module.source_size is not None and module.size_limit is None:
                module.size_limit = module.source_size + self._run.budget.total
            for observer in options.observers:
                observer.finished(module)

    def _prepare(self) -> None:
        module, options = self._module, self._options
        ports.prepare(module, options)
        if options.target_opset is not None:
            from .convert.opset.higher import raise_opset

            # For a lower target, this only gives the functions and the main graph one opset.
            opset = max(options.target_opset, highest_opset(module))
            self._assumptions.converting(module, opset)
            raise_opset(module, opset)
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
        passes = [pass_.name for pass_ in CLEARING]
        inner = PassManager(module, Options(passes=passes, **{name: getattr(given, name) for name in shared}))
        for phase in inner._schedule()[1:]:  # the module is prepared already
            phase.run()

    def _widen(self) -> None:
        from .convert.retyping.float32 import to_float32

        if not self._options.keep_functions:
            self._run_pass(INLINE)
        self._run_pass(attrs.evolve(FLOAT32, function=partial(to_float32, self._options)))

    def _narrow_integers(self) -> None:
        from .convert.retyping.int32 import to_int32

        self._run_pass(attrs.evolve(INT32, function=partial(to_int32, self._options)))

    def _finish(self) -> None:
        self._settle()
        if self._options.drop_unused_inputs:
            adapters.drop_unused_inputs(self._module.graph)
        has_fault = self._faults.finish(self._worklists[0])
        self._enforce()
        if self._restrictions and not self._run.exhausted:
            copy_outputs(self._module, self._restrictions)
            self._restrictions.warn(self._module.walk())
        if self._run.count:
            for region in self._module.regions():
                ports.order_initializers(region)
        if self._options.ir_version is not None:
            from .convert.opset.lower import lower_ir_version

            lower_ir_version(self._module, self._options.ir_version)
        ports.finish(self._module, self._options, has_fault=has_fault)

    def _lower(self) -> None:
        """Decompose at the module's own opset, so that it is valid after every rewrite, and then convert it.

        The active rules clean up afterwards. The review keeps them from undoing a decomposition.
        """
        module, run, late = self._module, self._run, self._choice.late
        if run.exhausted:
            return
        self._kernels.begin(module)
        free_kept_ops(module, self._options, self._restrictions)
        self._start()
        before = run.count
        self._decompose()
        if run.count > before and any(pass_.rules for pass_ in late):
            # They take turns only once, since a late rule may undo a decomposition.
            tidying, self._active = self._active, []
            for pass_ in late:
                self._run_pass(attrs.evolve(pass_, function=None))
            self._active = tidying
            self._decompose()
        if (target := lower_target(module, self._options)) is None:
            return
        from .convert.opset.lower import lower_opset

        self._settle()
        self._enforce()
        if not run.exhausted:
            assumptions = self._assumptions.converting(module, target)
            lower_opset(module, target)
            self._start()
            run.count_rewrite(LOWER, Rewrite(run.count + 1, LOWER, None, assumptions=assumptions))

    def _decompose(self) -> None:
        for pass_ in self._choice.lowering:
            self._run_pass(pass_)

    def _enforce(self) -> None:
        """A run that is stopped by `rewrite_limit` returns its partial result."""
        if self._restrictions and not self._run.exhausted:
            remedy = "allow them, or export the model without them"
            if self._options.exact:
                remedy = "exact mode leaves out the decompositions that round differently"
            self._restrictions.enforce(self._module.walk(), remedy)

    def _run_phase(self, phase: Phase) -> None:
        if phase.name is None:
            phase.run()
            return
        for observer in self._options.observers:
            observer.pass_started(phase.name, self._module)
        phase.run()
        if self._options.verify_each:
            self._verify(phase.name)
        for observer in self._options.observers:
            observer.pass_finished(phase.name, self._module)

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
        if not self._has_facts:
            pin_scan_shapes(self._module)
        for worklist in self._live_worklists():
            worklist.infer(forget_constants=not self._has_facts)
        self._has_facts = True
        for observer in self._options.observers:
            observer.inferred(self._module)
        self._run.review.refresh()
        self._faults.hold(self._live_worklists())

    def _run_pass(self, pass_: Pass) -> None:
        if self._run.exhausted or not pass_.when(self._module):
            return
        # In exact mode even the removal of dead code depends on types.
        if (pass_.needs_facts or (self._options.exact and not pass_.inlines)) and not self._has_facts:
            self._infer()
        if pass_.function is not None:
            self._run_function(pass_)
        self._active += [rule for rule in pass_.rules if rule not in self._active]
        # Inlining starts from the main graph, which then has no call left.
        for worklist in self._worklists[:1] if pass_.inlines else self._live_worklists():
            worklist.run(self._active, pass_.rules, growing=pass_.inlines)
        if pass_.inlines:
            ports.keep_overwritten(self._module)
        self._faults.hold(self._live_worklists())

    def _run_function(self, pass_: Pass) -> None:
        assert pass_.function is not None
        number = self._run.count + 1
        try:
            pass_.function(self._module)
        except Exception as failure:
            is_built_in = all(own.function is not pass_.function for own in self._options.rules)
            if is_built_in and isinstance(failure, OptionError):
                raise
            raise RuleFailure(pass_.name, None, number, failure) from failure
        self._verify(pass_.name)
        redeclare(self._module)
        self._start()
        self._run.count_rewrite(pass_.name, Rewrite(number, pass_.name, None))

    def _settle(self) -> None:
        """The last round sees what a second run would see, so a second run changes nothing."""
        run = self._run
        for left in reversed(range(_MAX_ROUNDS)):
            before = run.count
            if left == _MAX_ROUNDS // 2:
                size = len(self._module.walk())
            self._infer()
            if not self._choice.settles:
                return
            for worklist in self._live_worklists():
                worklist.run(self._active, self._active)
            if run.count == before:
                return
        # Rules that undo each other make no progress. A long chain of loops may advance by one loop a round.
        if len(self._module.walk()) + _MAX_ROUNDS // 2 > size:
            raise run.cycle(run.count - before)


def _restore(module: Module, saved: Module) -> None:
    """Give a module the contents of a copy that was made of it."""
    for field in attrs.fields(Module):
        store(module, field.name, getattr(saved, field.name))
    assert isinstance(module.opsets, Opsets)
    module.graph.owner = module.opsets.owner = module
