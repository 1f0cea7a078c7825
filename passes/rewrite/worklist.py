"""The driver that visits ops and applies rules until none fires."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.errors import ModelError
from ...ir.graph.op import Op
from ...ir.graph.region import Region
from ...ir.graph.value import Value
from ...ir.ops.base.facts import UnknownRank
from ..infer.engine import Inference
from ..observer import Rewrite
from ..rule import REGION, Outcome, Rule
from .change import Change
from .pool import ConstantPool
from .queue import Queue
from .rewriter import CheckedRewriter, Rewriter
from .run import RuleFailure, Run
from .sweep import sweep

# Rules that undo each other are stopped after this many rewrites for each op, plus a fixed number.
_REWRITES_PER_OP, _REWRITES_AT_LEAST = 20, 1000
# The ops of a decomposition raise that limit, unless they descend from the source through more rewrites than
# this. So rules that undo a decomposition cannot raise it for ever.
_MAX_GENERATIONS = 8
MISTAKE = "the rule is wrong here: "


class Worklist:
    """Applies rules in one main graph or function body."""

    def __init__(self, run: Run, root: Region) -> None:
        self.root, self.queue = root, Queue()
        self._run = run
        self._build = Rewriter(run, root, self.queue, ConstantPool(root), None)
        self._growing = False
        # The number of rewrites at which rules count as undoing each other.
        self._cycling = 0
        self._generations: dict[Op, int] = {}
        # The ops and their kinds, which stay listed until the next rewrite.
        self._listed: tuple[int | None, list[Op], list[str]] = None, [], []

    @property
    def inference(self) -> Inference | None:
        return self._build.inference

    def infer(self, *, forget_constants: bool) -> None:
        """Run inference from scratch, which invalidates the state that rules have cached."""
        inference = Inference(self._run.module, self.root, self._run.options)
        inference.run(forget_constants=forget_constants)
        self.queue.stale.clear()
        self._build = Rewriter(self._run, self.root, self.queue, self._build.pool, inference)

    def run(self, active: Sequence[Rule], new: Sequence[Rule], *, growing: bool = False) -> None:
        """Try the `new` rules on every op, and all `active` ones on the ops that rewrites touch.

        `growing` says that the rules add ops by design and have a limit of their own.
        """
        run, queue, inference = self._run, self.queue, self.inference
        opset = max(self._build.opset, 1)
        every, fresh = (
            _RulesByKind([rule for rule in given if rule.since <= opset]) for given in (active, new)
        )
        if self._listed[0] != run.count:
            ops = _in_order(self.root, [])
            self._listed = run.count, ops, [op.kind for op in ops]
        _, ops, kinds = self._listed
        queue.seed([op for op, kind in zip(ops, kinds, strict=True) if fresh[kind]])
        self._growing, self._generations = growing, {}
        self._cycling = run.count + _REWRITES_AT_LEAST + _REWRITES_PER_OP * len(ops)
        limit, stale = run.options.rewrite_limit, queue.stale
        while queue.order and run.count != limit:
            op, touched = queue.pop()
            if op.region is None:
                continue
            if op in stale:
                stale.discard(op)
                if inference is not None:
                    for value in inference.update(op):
                        queue.push_users(value)
            if not self._is_held(op):
                self._visit(op, (every if touched else fresh)[op.kind])
            if run.count == self._cycling and not growing:
                raise run.cycle()

    def _is_held(self, op: Op) -> bool:
        run = self._run
        if (op.regions or run.options.exact) and (objection := run.review.of_op(op)):
            for observer in run.options.observers:
                observer.refused("exact", op, objection)
            return True
        for result in op.results:  # noqa: SIM110 (a generator would cost a tenth of the visit)
            if result.kept:
                return True
        return False

    def _visit(self, op: Op, rules: list[Rule]) -> None:
        """Try the rules in turn, until one fires."""
        build, run = self._build, self._run
        build.at(op)
        waiting, has_user_rules, explains = len(self.queue.order), run.options.rules, run.on_miss
        for rule in rules:
            is_checked = has_user_rules and not rule.is_built_in
            try:
                outcome = rule.function(op, CheckedRewriter(build) if is_checked else build)
                if not outcome and build.pending is None and not explains:
                    continue
                fired = _apply(outcome, op, build)
                if fired and (mistake := _mistake(build)):
                    if not rule.is_built_in or not self._can_undo(op):
                        raise TypeError(mistake)
                    build.refuse(f"{MISTAKE}{mistake}")
                    fired = False
            except Exception as failure:
                if not (isinstance(failure, UnknownRank) and rule.is_built_in and self._can_undo(op)):
                    self._conclude(None, accepted=False)
                    if isinstance(failure, ModelError):  # unreadable weights are no fault of the rule
                        raise
                    raise RuleFailure(rule.name, op, run.count + 1, failure) from failure
                build.refuse(str(failure))
                fired = False
            change = build.change
            if fired and self._can_undo(op) and (objection := run.review.of_change(rule, change)):
                build.refuse(objection)
                fired = False
            self._report(rule, op, change, fired=fired)
            if fired:
                self._accept(rule, op)
                return
            if change.edits:
                self._conclude(None, accepted=False)
                self.queue.truncate(waiting)  # nothing changed, so nothing needs another visit
            build.pending = None
            build.at(op)

    def _can_undo(self, op: Op) -> bool:
        """Inlining and most rules for regions move ops, which cannot be undone."""
        return (not op.regions or self._build.change.dissolved is op) and not self._growing

    def _report(self, rule: Rule, op: Op, change: Change, *, fired: bool) -> None:
        reason = None if change.mismatch is None else str(change.mismatch)
        for refused, reason in change.refusals:
            for observer in self._run.options.observers:
                observer.refused(rule.name, refused or op, reason)
        if not fired:
            for observer in self._run.on_miss:
                observer.missed(rule.name, op, reason)

    def _accept(self, rule: Rule, op: Op) -> None:
        run = self._run
        record = Rewrite(run.count + 1, rule.name, op) if run.on_rewrite else None
        created = self._conclude(record, accepted=True)
        if run.restrictions:
            generation = self._generations.get(op, 0) + 1
            self._generations.update(dict.fromkeys([op, *created], generation))
            if rule.decomposes and generation <= _MAX_GENERATIONS:
                self._cycling += _REWRITES_PER_OP * len(created)
        if op.region is not None and not op.is_terminator:
            self.queue.push(op)
        for each in reversed(created):
            self.queue.push(each, first=True)
        if record is not None:
            record.created = created
        run.count_rewrite(rule.name, record)

    def _conclude(self, record: Rewrite | None, *, accepted: bool) -> list[Op]:
        """Keep or undo a rule's change, erase what is then unused, and return the new ops that remain."""
        change, self._build.pending = self._build.change, None
        if accepted:
            self._run.review.accepted(change)
            change.growth -= sweep(change.released, self.queue, record)
            if record is not None:
                record.replaced, record.edited = change.replaced, change.readers
                record.assumptions = change.assumptions
        else:
            change.undo()
        built = [result for op in change.created for result in op.results]
        built += change.constants
        change.growth -= sweep(built, self.queue, record)
        if not self._growing:
            self._run.budget.spend(change.growth)
        return [op for op in change.created if op.region is not None]


def _apply(outcome: Outcome, op: Op, build: Rewriter) -> bool:
    if not outcome or outcome is True:
        return bool(outcome)
    values = [outcome] if isinstance(outcome, Value) else list(outcome)
    if len(values) != len(op.results) or not all(isinstance(value, Value) for value in values):
        raise TypeError(f"the rule must return None or {len(op.results)} value(s)")
    if values == op.results:
        return False
    if any(operand.producer is op for built in build.change.created for operand in built.operands):
        raise ValueError("new ops are inserted before the matched op, so they cannot read its results")
    build.replace_op(op, values)
    return True


def _mistake(build: Rewriter) -> str | None:
    """How the types show that a change is wrong, if they do."""
    change, failures = build.change, build.inference.failures if build.inference else None
    if change.misfit or not failures:
        return change.misfit
    failing = [op for op in change.created if op in failures and failures[op].is_certain]
    # A new branch may never be taken, as in a function body that has one for each rank.
    failing = [op for op in failing if op.region is None or op.region.parent not in change.created]
    if not failing:
        return None
    doomed = change.doomed()
    if any(op in failures and op not in change.created for op in doomed):
        return None
    return next((f"its {op.op_type} cannot run: {failures[op]}" for op in failing if op not in doomed), None)


def _in_order(region: Region, found: list[Op]) -> list[Op]:
    for op in region.ops:
        found.append(op)
        for inner in op.regions:
            _in_order(inner, found)
    if region.initializers or region.parent is None:
        found.append(region.terminator)
    return found


class _RulesByKind(dict[str, list[Rule]]):
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules

    def __missing__(self, kind: str) -> list[Rule]:
        self[kind] = [
            rule for rule in self._rules if kind in rule.kinds or (not rule.kinds and kind != REGION)
        ]
        return self[kind]
