"""The observer that checks each rewrite by itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import attrs

from ...ir.dims.expressions import Dim, named
from ...ir.errors import printable
from ...ir.graph.module import Module
from ...ir.graph.op import Op, ops_inside
from ...ir.graph.value import declared_type
from ...ir.types.value_types import map_shapes
from ...passes.observer import Observer, Rewrite
from ...passes.options import Options
from ...passes.pipeline import PREPARE, RETYPINGS
from ...passes.rule import Kernel
from ...tables import before_and_after
from ..runtime.runner import Feeds, Libraries, on_inputs, onnxruntime
from ..runtime.worker import warm_up
from .cut import Cut
from .facts import false_fact
from .fragments import Fragment, Side
from .judge import Judge, Mismatch, Unchecked
from .shadow import Shadow

# The name that a false fact is reported under.
INFERENCE = "inference"


@attrs.frozen(eq=False)
class Failure:
    """A rewrite that does not hold. `model` is a small model of the old ops, which takes `inputs`."""

    rule: str
    number: int
    cause: str
    inputs: Feeds
    model: Module
    op: str | None = None
    before: str = ""
    after: str = ""

    @property
    def summary(self) -> str:
        who = "inference" if self.rule == INFERENCE else f"rewrite {self.number}, by {self.rule},"
        where = f" at {self.op}" if self.op else ""
        return printable(f"{who} is wrong{where}: {self.cause}{on_inputs(self.inputs, ', on inputs')}")

    def __str__(self) -> str:
        return "\n".join([self.summary, *before_and_after(self.before.splitlines(), self.after.splitlines())])


class _Claim(NamedTuple):
    rewrite: Rewrite
    op: str | None
    fragment: Fragment


class Validate(Observer):
    """Runs the old and the new ops of each rewrite on the same inputs. This is testing, and not proof.

    `held` counts the rewrites that agree, `failures` lists those that do not, and `unchecked` counts the
    reasons for which others could not be judged. `dead_code` counts those that changed nothing that is used.
    The check of the inferred facts counts as one more rewrite.
    """

    def __init__(self, kernels: Kernel | Iterable[Kernel] = (), *, custom_ops: Libraries = None) -> None:
        onnxruntime()
        self._kernels, self._custom_ops = Options.of({"kernels": kernels}).kernels, custom_ops
        # What held in one run of this observer need not be tried in the next.
        self._judge = Judge(self._kernels, custom_ops)
        self._reset()

    def _reset(self) -> None:
        self.held = self.dead_code = self._count = 0
        self.failures: list[Failure] = []
        self.unchecked = Counter[str]()
        self._judge.heirs.clear()
        # Until the first inference no value has a type to make inputs from, so the claims wait.
        self._waiting: list[_Claim] | None = []

    def started(self, module: Module) -> None:
        warm_up()
        self._reset()
        self._shadow, self._interface = Shadow(module), _interface(module)
        self._opset, self._functions = module.opsets.get("", 18), dict(module.functions)

    def inferred(self, module: Module) -> None:
        self._judge.rewritten.clear()
        waiting, self._waiting = self._waiting, None
        if waiting is None:
            return
        for claim in waiting:
            self._check(claim)
        try:
            if found := false_fact(module, self._kernels, self._custom_ops):
                self.failures.append(Failure(INFERENCE, self._count, *found, module.copy()))
            else:
                self.held += 1
        except Unchecked as reason:
            self.unchecked[str(reason)] += 1

    def rewritten(self, rewrite: Rewrite, module: Module) -> None:
        self._count = rewrite.number
        if rewrite.op is None:
            self._whole(rewrite, module, is_counted=True)
            return
        touched = [rewrite.op, *rewrite.created, *rewrite.edited]
        touched += [inner for op in rewrite.created for inner in ops_inside(op)]
        if not self._claim(rewrite, Cut(self._shadow, rewrite, touched), module):
            self.dead_code += 1
        self._judge.rewritten.update(result for op in touched for result in op.results)
        if self._waiting is not None:
            self._judge.heirs.update(rewrite.replaced)

    def pass_finished(self, name: str, module: Module) -> None:
        """Raising the opset is no numbered rewrite, nor is an edit that a rule made past its builder."""
        self._whole(Rewrite(self._count, name, None), module, is_counted=False)

    def _whole(self, rewrite: Rewrite, module: Module, *, is_counted: bool) -> None:
        interface, self._interface = self._interface, _interface(module)
        ops: list[Op] = [*(root.terminator for root in module.roots), *module.walk()]
        is_comparable = interface == self._interface and all(rewrite.rule != each.name for each in RETYPINGS)
        if not is_comparable or (rewrite.rule == PREPARE and self._opset == module.opsets.get("", 18)):
            self._shadow.update(ops)
            if is_counted:
                self.unchecked[f"{rewrite.rule} changes the types or the interface"] += 1
        elif not self._claim(rewrite, Cut(self._shadow, rewrite, ops), module):
            self.dead_code += is_counted

    def _claim(self, rewrite: Rewrite, cut: Cut, module: Module) -> bool:
        """Check what a rewrite claims, now or later. Returns whether it claims anything."""
        olds, news = ([pair[side] for pair in cut.pairs] for side in (0, 1))
        before = Side(cut.before, olds, self._opset, self._functions)
        self._opset = module.opsets.get("", 18)
        if len(self._functions) != len(module.functions):
            self._functions = self._functions | module.functions
        if not cut.pairs:
            return False
        fragment = Fragment([before, Side(cut.after, news, self._opset, self._functions)], cut.inside)
        label = rewrite.op.label if rewrite.op and not rewrite.op.is_terminator else None
        if self._waiting is None:
            self._check(_Claim(rewrite, label, fragment))
        else:
            self._waiting.append(_Claim(rewrite, label, fragment.frozen()))
        return True

    def _check(self, claim: _Claim) -> None:
        try:
            mismatch = self._judge.mismatch(claim.fragment, is_gentle=bool(claim.rewrite.assumptions))
        except Unchecked as reason:
            self.unchecked[str(reason)] += 1
            return
        if mismatch is None:
            self.held += 1
        else:
            self.failures.append(self._failure(claim, mismatch))

    def _failure(self, claim: _Claim, mismatch: Mismatch) -> Failure:
        sizes: dict[Dim, Dim] = {}

        def size(dim: Dim) -> Dim:
            return dim if isinstance(dim, int) else sizes.setdefault(dim, named(f"size{len(sizes)}"))

        facts = map(self._judge.facts_of, mismatch.fragment.inputs)
        types = [map_shapes(value.type, lambda shape: tuple(map(size, shape))) for value in facts]
        before, after = (mismatch.fragment.module(side, types) for side in (0, 1))
        rewrite, texts = claim.rewrite, (str(before.graph), str(after.graph))
        return Failure(rewrite.rule, rewrite.number, mismatch.cause, mismatch.feeds, before, claim.op, *texts)

    def to_dict(self) -> dict[str, Any]:
        """The counts, with the `reasons` for those that are unchecked and the `failures` as text."""
        counts = {"held": self.held, "failed": len(self.failures), "unchecked": self.unchecked.total()}
        fields = ("rule", "number", "op", "cause", "before", "after")
        failures = [{name: getattr(failure, name) for name in fields} for failure in self.failures]
        reasons = dict(self.unchecked.most_common())
        return counts | {"dead_code": self.dead_code, "reasons": reasons, "failures": failures}

    def __str__(self) -> str:
        text = f"{self.held:,} held, {len(self.failures):,} failed"
        reasons = "; ".join(f"{count:,} since {reason}" for reason, count in self.unchecked.most_common())
        return printable(f"{text}, {self.unchecked.total():,} unchecked" + f" ({reasons})" * bool(reasons))


def _interface(module: Module) -> object:
    graph = module.graph
    return [(param, declared_type(param)) for param in graph.params], [port.name for port in graph.ports]
