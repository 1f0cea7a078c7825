"""Patterns: trees of ops to match, with the guards that every rule needs built in."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...ir.errors import OptionError
from ...ir.graph.coercion import make_attribute
from ...ir.graph.op import Op
from ...ir.graph.value import ABSENT, Value
from ...ir.ops.base.axes import broadcasts_into
from ...ir.ops.base.constants import number
from ...ir.ops.kinds import COMMUTATIVE
from ...ir.types.dtypes import FLOATS
from ..rule import Outcome, Rule, Stage, rule
from .rewriter import CheckedRewriter, Rewriter

Bindings: TypeAlias = dict[str, Any]


class Constant(NamedTuple):
    """A value whose contents are known."""

    name: str


class P:
    """A pattern for an op of one of the `kinds`, with a pattern for each operand.

    An operand pattern is another `P`, a name for the value (`"_"` for no name), `P.constant(name)`, a number
    that must fill a constant exactly, a list of the integers that the constant must hold, or None for an
    omitted operand. A final `...` allows more operands. `name` names the op itself, and other keywords are
    attributes that it must have. Unless it is `shared`, an inner op must be in the root's region and have no
    user outside the match.
    """

    def __init__(
        self,
        kinds: str | Iterable[str],
        /,
        *operands: Operand | EllipsisType,
        name: str | None = None,
        shared: bool = False,
        **attributes: Any,
    ) -> None:
        self._kinds = (kinds,) if isinstance(kinds, str) else tuple(kinds)
        self._is_open = operands[-1:] == (...,)
        self._operands = [each for each in operands if each is not ...]
        self._inner = [each for each in operands if isinstance(each, P)]
        self._numbers = [
            (index, each) for index, each in enumerate(operands) if isinstance(each, int | float)
        ]
        self._name, self._shared = name, shared
        self._attributes = {key: make_attribute(value).value for key, value in attributes.items()}
        for each in operands[: -1 if self._is_open else None]:
            if not isinstance(each, P | str | int | float | list | tuple | None):
                raise OptionError(f"{each!r} cannot be an operand of a pattern; give a P, a name or a number")

    @staticmethod
    def constant(name: str) -> Constant:
        """An operand whose contents are known, so that its `tensor` is set."""
        return Constant(name)

    def match(self, op: Op) -> Bindings | None:
        """The values and ops by their names, if the pattern matches with `op` as its root."""
        return next(_Matcher(self, op).matches(), None)

    def mismatch(self, op: Op) -> str | None:
        """Where the pattern fails with `op` as its root, or None if it matches."""
        matcher = _Matcher(self, op)
        return str(matcher) if next(matcher.matches(), None) is None else None

    def _is_near(self, op: Op) -> bool:
        """Whether the op kinds and the numbers match. This rejects most roots without running a matcher."""
        if op.kind not in self._kinds:
            return False
        for inner in self._inner:
            for operand in op.operands:
                producer = operand.producer
                if producer is not None and producer.kind in inner._kinds and inner._is_near(producer):
                    break
            else:
                return False
        for index, wanted in self._numbers:
            for operand in op.operands if op.kind in COMMUTATIVE else op.operands[index : index + 1]:
                if (operand.tensor is not None or operand.fill is not None) and _holds(operand, wanted, op):
                    break
            else:
                return False
        return True

    def _names(self) -> set[str]:
        names = {self._name} if self._name else set()
        for each in self._operands:
            if isinstance(each, P):
                names |= each._names()
            elif isinstance(each, str | Constant):
                names.add(each if isinstance(each, str) else each.name)
        return names

    def __repr__(self) -> str:
        operands = [*map(_shown, self._operands), *["..."] * self._is_open]
        return f"{'|'.join(self._kinds)}({', '.join(operands)})"


Operand: TypeAlias = P | Constant | str | float | Sequence[int] | None
# A pattern that is still to be matched, against an operand of an op.
_Goal: TypeAlias = tuple[Operand, P, Op, int]
_Matched: TypeAlias = tuple[tuple[P, Op], ...]


def _shown(operand: Operand) -> str:
    return operand.name if isinstance(operand, Constant) else str(operand)


class _Matcher:
    """Finds the matches at one root by backtracking. `str` says where the furthest attempt failed."""

    def __init__(self, pattern: P, root: Op) -> None:
        self._pattern, self._root = pattern, root
        self.progress = -1
        self._failure: tuple[str, tuple[object, ...]] = "", ()

    def __str__(self) -> str:
        text, parts = self._failure
        return text.format(*parts)

    def _fail(self, progress: int, text: str, *parts: object) -> None:
        if progress > self.progress:
            self.progress, self._failure = progress, (text, parts)

    def matches(self) -> Iterator[Bindings]:
        if self._root.kind not in self._pattern._kinds:
            self._fail(0, "the op is not {}", self._pattern)
            return iter(())
        return self._match_op(self._pattern, self._root, [], {}, (), 0)

    def _match_op(
        self, pattern: P, op: Op, goals: list[_Goal], bound: Bindings, matched: _Matched, progress: int
    ) -> Iterator[Bindings]:
        for key, wanted in pattern._attributes.items():
            if op.attr(key, op.ints(key) if key not in op.attributes else None) != wanted:
                return self._fail(progress, "in {}, {} is not {}", pattern, key, wanted)
        count = len(pattern._operands)
        if not pattern._is_open and any(operand is not ABSENT for operand in op.operands[count:]):
            return self._fail(progress, "in {}, the op has more operands", pattern)
        if pattern._name is not None:
            if bound.get(pattern._name, op) not in (op, op.results[0]):
                return self._fail(progress, "in {}, the op is not the same as {}", pattern, pattern._name)
            bound = bound | {pattern._name: op}
        orders: list[Sequence[int]] = [range(count)]
        if count == len(op.operands) == 2 and op.kind in COMMUTATIVE:
            orders.append((1, 0))
        for order in orders:
            more = [(each, pattern, op, index) for each, index in zip(pattern._operands, order, strict=True)]
            yield from self._solve(more + goals, bound, (*matched, (pattern, op)), progress + 1)
        return None

    def _solve(
        self, goals: list[_Goal], bound: Bindings, matched: _Matched, progress: int
    ) -> Iterator[Bindings]:
        for done, (wanted, parent, op, index) in enumerate(goals):
            value = op.operand(index)
            if isinstance(wanted, P):
                producer = value.made_by(*wanted._kinds)
                if producer is not None and producer.results[0] is value:
                    rest = goals[done + 1 :]
                    yield from self._match_op(wanted, producer, rest, bound, matched, progress + done + 1)
                    return
            elif isinstance(wanted, str | Constant):
                name = wanted if isinstance(wanted, str) else wanted.name
                if value is ABSENT or (value.tensor is None and isinstance(wanted, Constant)):
                    return self._fail(progress + done, "in {}, {} is {}", parent, name, _lack(value))
                if name == "_" or _is_same(bound.get(name, value), value):
                    bound = bound if name == "_" else {name: value} | bound
                    continue
            elif _holds(value, wanted, op):
                continue
            return self._fail(progress + done, "in {}, an operand is not {}", parent, wanted)
        if self._is_private(matched, bound, progress + len(goals)):
            yield bound
        return None

    def _is_private(self, matched: _Matched, bound: Bindings, progress: int) -> bool:
        erased = {self._root, *(op for pattern, op in matched if not pattern._shared)}
        for pattern, op in matched[1:]:
            if pattern._shared:
                continue
            if op.region is not self._root.region:
                self._fail(progress, "{} is in another region", pattern)
                return False
            if any(value.kept or any(user not in erased for user, _ in value.uses) for value in op.results):
                self._fail(progress, "{} has another user, or must be kept", pattern)
                return False
            # The replacement may read a named value, which would keep the op alive.
            if op.results[0] in bound.values():
                self._fail(progress, "{} is also a named operand", pattern)
                return False
        return True


def _lack(value: Value) -> str:
    return "omitted" if value is ABSENT else "not constant"


def _is_same(bound: Value | Op, value: Value) -> bool:
    return (bound.results[0] if isinstance(bound, Op) else bound) is value


def _holds(value: Value, wanted: float | Sequence[int] | None, op: Op) -> bool:
    """A number matches as the operand's type rounds it, and must not broadcast the other operands."""
    if wanted is None:
        return value is ABSENT
    if isinstance(wanted, Sequence):
        return value.elements() == tuple(wanted)
    found = number(value)
    if found is None or found != (
        float(np.array(wanted, value.dtype.numpy)) if value.dtype in FLOATS else wanted
    ):
        return False
    others = (other for other in op.operands if other is not value)
    return value.rank == 0 or any(broadcasts_into(value.shape, other.shape) for other in others)


def rewrites(
    *patterns: P, exact: bool = False, since: int = 1, stage: Stage = "normal"
) -> Callable[[Callable[..., Outcome]], Rule]:
    """Make a rule of `function(op, build, **named)`, which is called for each match until it fires.

    `op` is the root of the match. The function takes those of the patterns' names that it needs.
    """
    if not patterns or not all(isinstance(each, P) for each in patterns):
        raise OptionError('`rewrites` takes patterns; write `@rewrites(P("Neg", "x"))`')

    def decorate(function: Callable[..., Outcome]) -> Rule:
        taken = _taken_names(function, patterns)

        @functools.wraps(function)
        def apply(op: Op, build: Rewriter) -> Outcome:
            furthest: _Matcher | None = None
            rewriter = build.rewriter if isinstance(build, CheckedRewriter) else build
            has_matched, explains = False, rewriter._run.on_miss
            for pattern in patterns:
                # Only the matcher can tell an observer where a pattern fails.
                if not explains and not pattern._is_near(op):
                    continue
                matcher = _Matcher(pattern, op)
                for bound in matcher.matches():
                    has_matched = True
                    if outcome := function(op, build, **{key: bound[key] for key in taken if key in bound}):
                        return outcome
                if furthest is None or matcher.progress > furthest.progress:
                    furthest = matcher
            if explains and not has_matched:
                rewriter.change.mismatch = furthest
            return None

        kinds = dict.fromkeys(kind for pattern in patterns for kind in pattern._kinds)
        return rule(*kinds, exact=exact, since=since, stage=stage)(apply)

    return decorate


def _taken_names(function: Callable[..., Outcome], patterns: Sequence[P]) -> set[str]:
    names = [pattern._names() - {"_"} for pattern in patterns]
    parameters = list(inspect.signature(function).parameters.values())[2:]
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return set().union(*names)
    for each in parameters:
        if each.default is each.empty and not all(each.name in known for known in names):
            raise OptionError(
                f"{function.__name__} takes '{each.name}', which one of its patterns does not bind; "
                "add that name to the pattern"
            )
    return {each.name for each in parameters}
