"""The driver that visits ops and applies rules until none fires."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from ...ir.core import Op, Region, Value
from ...ir.errors import ModelError, RuleError
from ...ir.module import Module
from ..observer import Rewrite
from ..options import Options
from ..rule import REGION, Outcome, Rule
from .change import Change
from .rewriter import Rewriter

# Rules that undo each other are stopped after this many rewrites for each op, and so many more.
_REWRITES_PER_OP, _REWRITES_AT_LEAST = 20, 1000
_RECENT = 50


class RuleFailure(RuleError):
    """A rule or pass raised. `number` is the number that its rewrite would have had."""

    def __init__(self, rule: str, op: Op | None, number: int, cause: Exception) -> None:
        where = f" on {op.label}" if op else ""
        super().__init__(f"{rule}{where} raised {type(cause).__name__}: {cause}; avoid it with --skip {rule}")
        self.rule, self.op, self.number = rule, op, number


class Worklist:
    """Numbers the rewrites of one run, and stops at the limit."""

    def __init__(self, module: Module, options: Options) -> None:
        self._module, self._options = module, options
        self.count = 0
        self._limit = options.rewrite_limit
        self._allowance = 0
        self._recent: deque[str] = deque(maxlen=_RECENT)
        # The ops of one root and their kinds, which stay listed until the next rewrite.
        self._listed: tuple[tuple[Region, int] | None, list[Op], list[str]] = None, [], []

    @property
    def exhausted(self) -> bool:
        return self.count == self._limit

    def run(
        self, build: Rewriter, active: Sequence[Rule], new: Sequence[Rule], *, growing: bool = False
    ) -> None:
        """Try the `new` rules on every op, and all `active` ones on the ops that rewrites touch.

        `growing` says that the rules add ops by design and have a limit of their own.
        """
        opset = max(build.opset, 1)
        every, fresh = (
            _RulesByKind([rule for rule in given if rule.since <= opset]) for given in (active, new)
        )
        if self._listed[0] != (build.root, self.count):
            ops = _in_order(build.root, [])
            self._listed = (build.root, self.count), ops, [op.kind for op in ops]
        _, ops, kinds = self._listed
        self._allowance = -1 if growing else _REWRITES_AT_LEAST + _REWRITES_PER_OP * len(ops)
        queue, queued, stale = build.queue, build.queued, build.stale
        seeds = [op for op, kind in zip(ops, kinds, strict=True) if fresh[kind] and op not in queued]
        queue.extend(seeds)
        queued.update(dict.fromkeys(seeds, False))
        while queue and self.count != self._limit:
            op = queue.popleft()
            touched = queued.pop(op)
            if op.region is None:
                continue
            if op in stale:
                stale.discard(op)
                for value in build.inference.update(op) if build.inference else ():
                    build.sharpened(value)
            if not self._is_held(op, build):
                self._visit(op, (every if touched else fresh)[op.kind], build)

    def _is_held(self, op: Op, build: Rewriter) -> bool:
        if (op.regions or self._options.exact) and (objection := build.review.of_op(op)):
            build.rule = "exact"
            build.refuse(objection, op)
            return True
        for result in op.results:  # noqa: SIM110 (a generator would cost a tenth of the visit)
            if result.kept:
                return True
        return False

    def _visit(self, op: Op, rules: list[Rule], build: Rewriter) -> None:
        """Try the rules in turn, until one fires."""
        build.at(op)
        observed, waiting = self._options.observers, len(build.queue)
        for rule in rules:
            build.rule = rule.name
            if observed:
                build.record = Rewrite(self.count + 1, rule.name, op)
            try:
                outcome = rule.function(op, build)
                if not outcome and not build.change:
                    continue
                fired = _apply(outcome, op, build)
            except Exception as failure:
                _finish(build, accepted=False)
                if isinstance(failure, ModelError):  # weights that cannot be read are no fault of the rule
                    raise
                raise RuleFailure(rule.name, op, self.count + 1, failure) from failure
            # Inlining and the rules for regions move ops, which cannot be undone.
            reviewed = fired and not op.regions and self._allowance >= 0
            if reviewed and (objection := build.review.of_change(rule, build.change)):
                build.refuse(objection, op)
                fired = False
            if self._conclude(fired, op, build):
                return
            build.at(op)
            while build.queue and len(build.queue) > waiting:  # nothing changed, so nothing is due again
                del build.queued[build.queue.pop()]

    def _conclude(self, fired: bool, op: Op, build: Rewriter) -> bool:
        created = _finish(build, accepted=fired)
        build.budget.spend(0 if self._allowance < 0 else build.growth)  # inlining has a limit of its own
        build.growth = 0
        if not fired:
            return False
        if op.region is not None and not op.is_terminator:
            build.enqueue(op)
        for each in reversed(created):
            build.enqueue(each, first=True)
        if build.record is not None:
            build.record.created = created
        self.count_rewrite(build.rule, build.record)
        return True

    def count_rewrite(self, name: str, record: Rewrite | None) -> None:
        self.count += 1
        if record is not None:
            for observer in self._options.observers:
                observer.rewritten(record, self._module)
        self._recent.append(name)
        self._allowance -= 1
        if not self._allowance:
            raise self.cycle()

    def cycle(self, last: int = _RECENT) -> RuleError:
        names = ",".join(sorted(set(list(self._recent)[-last:])))
        return RuleError(f"rules keep firing without settling: {names}; correct them, or use --skip on one")


def _apply(outcome: Outcome, op: Op, build: Rewriter) -> bool:
    if not outcome or outcome is True:
        return bool(outcome)
    values = [outcome] if isinstance(outcome, Value) else list(outcome)
    if len(values) != len(op.results) or not all(isinstance(value, Value) for value in values):
        raise TypeError(f"the rule must return None or {len(op.results)} value(s)")
    if values == op.results:
        return False
    if any(operand.producer is op for built in build.change.created for operand in built.operands):
        raise ValueError("new ops stand in front of the op, so they cannot read its results")
    build.replace_op(op, values)
    return True


def _finish(build: Rewriter, *, accepted: bool) -> list[Op]:
    """Keep or undo a rule's change, erase what is then unused, and return the new ops that stay."""
    change, build.change = build.change, Change()
    if accepted:
        build.review.accepted(change)
        build.sweep(change.released)
        if build.record is not None:
            build.record.replaced = change.replaced
    else:
        change.undo()
    build.sweep([*(result for op in change.created for result in op.results), *change.constants])
    return [op for op in change.created if op.region is not None]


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
