"""Running both sides of a fragment, and widening it where the rewrite may rely on what is around it."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Collection, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backend.encoder import Encoder
from ...ir.errors import Error
from ...ir.graph.module import Module
from ...ir.graph.value import Value
from ...ir.ops.base.operator import has_trait, operator_of
from ...ir.ops.base.traits import Trait
from ...ir.tensors.tensor import SMALL, Tensor
from ...ir.types.dtypes import DType
from ...ir.types.value_types import TensorType, innermost, shapeless
from ...output import save
from ...passes.interpret.interpreter import CannotRun, NoKernel
from ...passes.rule import Kernel
from ..compare.sameness import Sameness, Undecided
from ..runtime.mixed import Mixed
from ..runtime.runner import (
    Feeds,
    Libraries,
    RunError,
    TooSlow,
    arrays_in,
    is_finite,
    is_unsupported,
    scratch_folder,
)
from ..runtime.worker import Session
from .fragments import Fragment
from .trials import Trial, Trials

# A fragment is widened by this many levels of producers in turn, and up to this many ops.
_LEVELS, _MAX_OPS = (1, 1, 2, 4, 8, 16, 32), 512
# A larger model goes through a file, which the weights are streamed to.
_MAX_BYTES = 16 << 20
# One run may take this long, and a second more for so many bytes of its inputs and weights.
_SECONDS, _BYTES_PER_SECOND = 2.0, 1 << 20


class Unchecked(Exception):
    """The rewrite can be neither confirmed nor refuted. The message says why."""


class _NoInputs(Unchecked):
    """The ops that compute the inputs of the fragment may help."""


class Mismatch(NamedTuple):
    """How the two sides of a fragment differ on some inputs."""

    cause: str
    feeds: Feeds
    fragment: Fragment


class Judge:
    """Remembers the fragments that held, since a model repeats most of them in every layer."""

    def __init__(self, kernels: Sequence[Kernel], custom_ops: Libraries) -> None:
        self._kernels, self._custom_ops = kernels, custom_ops
        self._terms: dict[Hashable, int] = {}
        self._held: set[Hashable] = set()
        # For a value that was replaced before any had a type, the one that has its facts.
        self.heirs: dict[Value, Value] = {}
        # The results whose facts may follow from ops that a rewrite has since replaced.
        self.rewritten: set[Value] = set()

    def facts_of(self, value: Value) -> Value:
        while value in self.heirs:
            value = self.heirs[value]
        return value

    def mismatch(self, fragment: Fragment, *, is_gentle: bool) -> Mismatch | None:
        """None if the rewrite holds. It may raise `Unchecked`."""
        first: Mismatch | None = None
        obstacle: Unchecked | None = None
        for wider in _widened(fragment):
            try:
                found = self._compare(wider, first.feeds if first else {}, is_gentle)
            except _NoInputs as failure:
                obstacle = failure
                continue
            if found is None:
                return None
            first, obstacle = first or found, None
        if first is None or obstacle is not None or len(wider.nodes) > _MAX_OPS:
            raise obstacle or Unchecked("it differs only on inputs that the ops before it may rule out")
        return self._in_context(first, wider, is_gentle)

    def _in_context(self, first: Mismatch, fragment: Fragment, is_gentle: bool) -> Mismatch | None:
        """A rule may assume that the model runs, so the ops that follow and earlier facts rule inputs out."""
        for longer in _widened(fragment.with_users()):
            try:
                return self._compare(longer, first.feeds, is_gentle, self.rewritten) and first
            except Unchecked as reason:
                if isinstance(reason, _NoInputs) and longer.inputs == fragment.inputs:
                    raise
        return first

    def _key(self, fragment: Fragment, trials: Trials) -> Hashable:
        """Weights that a rule only passes on count by their type, and those that it computed by identity."""
        old, new = ({*found.constants.values()} for found in fragment.walks)
        places: dict[Tensor, int] = {}

        def large(tensor: Tensor) -> Hashable:
            return places.setdefault(tensor, len(places)) if is_passed_on else tensor

        is_passed_on = all(data in old or (isinstance(data, Tensor) and data.nbytes <= SMALL) for data in new)
        return *map(tuple, fragment.terms(self._terms, large)), trials.signature()

    def _compare(
        self, fragment: Fragment, hard: Feeds, is_gentle: bool, trusted: Collection[Value] = ()
    ) -> Mismatch | None:
        """`hard` are the inputs on which a narrower fragment differed. See `_cases` for `trusted`."""
        if fragment.is_trivial:
            return None
        facts = list(map(self.facts_of, fragment.inputs))
        if not all(isinstance(t := innermost(v.type), TensorType) and t.dtype.has_numpy for v in facts):
            raise _NoInputs("the type of an operand is not known, or is not that of a tensor")
        ops = [node.op for node in fragment.nodes]
        if any(has_trait(op, Trait.RANDOM) and not operator_of(op).is_deterministic for op in ops):
            raise Unchecked("it has a random op")
        trials = Trials(fragment, facts, is_gentle=is_gentle)
        if (key := self._key(fragment, trials)) in self._held and not hard:
            return None
        if trials.is_too_large:
            raise Unchecked("its inputs have too many elements")
        with contextlib.ExitStack() as stack:
            types = [shapeless(value.type) for value in facts]
            runnable = functools.partial(
                Runnable,
                kernels=self._kernels,
                custom_ops=self._custom_ops,
                stack=stack,
                is_large=trials.is_large,
            )
            old = runnable(fragment.module(0, types))
            cases = _cases(old, trials, hard, trusted)
            new = runnable(fragment.module(1, types))
            if new.rejection and not old.rejection and not is_unsupported(new.rejection):
                return Mismatch(
                    f"onnxruntime cannot load the new ops: {new.rejection}", cases[0][0], fragment
                )
            outputs = new.run_all([feeds for feeds, _ in cases])
        found = self._first_fault(old, new, cases, outputs)
        if found is None and any(value.dtype == DType.FLOAT16 for op in ops for value in op.results):
            # Where even onnxruntime overflows, a kernel of ours that is wider inside shows nothing.
            found = self._in_real_float16(old, new, [feeds for feeds, wanted in cases if is_finite(wanted)])
        if found is None and not trusted:
            self._held.add(key)
        return found and Mismatch(*found, fragment)

    def _in_real_float16(self, old: Runnable, new: Runnable, feeds: list[Feeds]) -> tuple[str, Feeds] | None:
        """onnxruntime computes most float16 ops in float32, and our interpreter rounds each result."""
        with contextlib.suppress(Unchecked):
            runs = [(given, old.interpreted(given), new.interpreted(given)) for given in feeds]
            runs = [run for run in runs if not any(isinstance(outputs, Error) for outputs in run)]
            return self._first_fault(old, new, [run[:2] for run in runs], [run[2] for run in runs])
        return None

    def _first_fault(
        self, old: Runnable, new: Runnable, cases: list[tuple[Feeds, list[Any]]], outputs: list[Any]
    ) -> tuple[str, Feeds] | None:
        for number, ((feeds, wanted), got) in enumerate(zip(cases, outputs, strict=True)):
            sameness = Sameness(old.module, feeds, self._kernels)
            if isinstance(got, RunError) and not isinstance(got, TooSlow):
                return f"the new ops fail: {got}", feeds
            try:
                if isinstance(got, Error):  # it was stopped, or a kernel of ours declines these values
                    raise Undecided(str(got))
                for index, pair in enumerate(zip(wanted, got, strict=False)):
                    if fault := sameness.fault(index, *pair):
                        return f"the replacement {fault}", feeds
            except Undecided as failure:
                if not number:
                    raise Unchecked(f"it cannot be run to the end: {failure}") from None
        return None


class Runnable:
    """A module in onnxruntime or, if that rejects it, in our interpreter. A large one gets all threads."""

    def __init__(
        self,
        module: Module,
        kernels: Sequence[Kernel],
        custom_ops: Libraries,
        stack: contextlib.ExitStack,
        *,
        is_large: bool,
    ) -> None:
        self.module, self.rejection = module, ""
        self._interpreter = Mixed(module, kernels, custom_ops)
        self._session = None
        if not module.graph.ops:
            return
        try:
            self._session = Session(_encoded(module, stack), custom_ops, 0 if is_large else 1)
        except RunError as failure:
            self.rejection = str(failure)

    def run_all(self, feeds: list[Feeds]) -> list[Any]:
        """The outputs or the error for each set of inputs."""
        if self._session is not None:
            fed = max((sum(array.nbytes for array in arrays_in(given)) for given in feeds), default=0)
            return self._session.run_all(
                feeds, _SECONDS + (fed + _weight_bytes(self.module)) / _BYTES_PER_SECOND
            )
        return list(map(self.interpreted, feeds))

    def interpreted(self, feeds: Feeds) -> Any:
        try:
            return list(self._interpreter.run(feeds).values())
        except NoKernel:
            kinds = sorted({op.op_type for op in self.module.walk() if op.domain}) or ["one of its ops"]
            raise Unchecked(f"there is no kernel for {', '.join(kinds)}") from None
        except CannotRun as failure:
            return failure


def _weight_bytes(module: Module) -> int:
    return sum(data.nbytes for data in module.graph.initializers.values() if isinstance(data, Tensor))


def _encoded(module: Module, stack: contextlib.ExitStack) -> str | bytes:
    if _weight_bytes(module) <= _MAX_BYTES:
        return Encoder(module).model().to_bytes()
    path = os.path.join(stack.enter_context(scratch_folder()), "fragment.onnx")
    save(module, path, external_data=True)
    return path


def _cases(
    old: Runnable, trials: Trials, hard: Feeds, trusted: Collection[Value]
) -> list[tuple[Feeds, list[Any]]]:
    """Inputs with the old ops' outputs, ordinary ones first.

    An input proves nothing if the old ops fail on it, or give a `trusted` value another shape than it has.
    """

    def counts(trial: Trial, outputs: Any) -> bool:
        return not isinstance(outputs, Error) and trials.fits(trial, outputs, trusted)

    for first in trials.first():
        feeds = trials.feeds(first)
        if counts(first, outputs := old.run_all([feeds])[0]):
            break
    else:
        raise _NoInputs("no inputs were found on which the old ops run")
    others = [(trial, trials.feeds(trial)) for trial in trials.others(first)]
    others += [(first, carried) for carried in _carried(hard, feeds, trials.free)]
    runs = zip(others, old.run_all([given for _, given in others]), strict=True)
    return [(feeds, outputs), *((given, found) for (trial, given), found in runs if counts(trial, found))]


def _carried(hard: Feeds, ordinary: Feeds, free: Collection[str]) -> Iterator[Feeds]:
    """The hard values in other inputs, since fresh ones would acquit a wrong rule by luck."""
    for array in hard.values():
        if isinstance(array, np.ndarray) and array.size:
            alike = [name for name in free if getattr(ordinary[name], "dtype", None) == array.dtype]
            if alike:
                yield ordinary | {name: np.resize(array, ordinary[name].shape) for name in alike}


def _widened(fragment: Fragment) -> Iterator[Fragment]:
    """The fragment, and then with ever more of the ops before it. A layer can give any values."""
    yield fragment
    for levels in _LEVELS:
        narrower = fragment
        for _ in range(levels):
            known = {*fragment.inputs, *(result for node in fragment.nodes for result in node.results)}
            added = {
                node.op
                for node in fragment.producers()
                if not has_trait(node.op, Trait.WEIGHS | Trait.RECURS) or known.intersection(node.operands)
            }
            fragment = Fragment(fragment.sides, fragment.inside | added) if added else fragment
        if fragment is narrower or len(narrower.nodes) > _MAX_OPS:
            return
        yield fragment
