"""The marks that make a method of an operator a decomposition, or a conversion between opsets.

A mark holds for all operators of the class, or with `only` for those that it names.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from .operator import Operator, definition_of
from .refusal import require

Method = TypeVar("Method", bound=Callable[..., Any])


class Decomposition(NamedTuple):
    exact: bool
    keeps_operator: bool
    needs: tuple[str, ...]


class Raising(NamedTuple):
    at: int
    needs_facts: bool


class Lowering(NamedTuple):
    at: int


Mark = TypeVar("Mark", Decomposition, Raising, Lowering)


def _marking(mark: object, only: str) -> Callable[[Method], Method]:
    def attach(method: Method) -> Method:
        vars(method).setdefault("marks", []).append((mark, only.split()))
        return method

    return attach


def decomposition(
    *, exact: bool = False, keeps_operator: bool = False, only: str = "", needs: str = ""
) -> Callable[[Method], Method]:
    """`method(self, build)` returns what replaces an op that is not allowed, or None, or raises a `Refusal`.

    It becomes a rule of the pass `lower`, with the method's name and docstring. One that `keeps_operator`
    only gives the op another form, and is tried first. The new ops need not be allowed, since they are
    decomposed in turn, but none of them may decompose back into this operator. Where there is a choice,
    `needs` names the operators that must be allowed, or decompose into allowed ones, for this one to be
    taken.
    """
    return _marking(Decomposition(exact, keeps_operator, tuple(needs.split())), only)


def raises_to(at: int, *, needs_facts: bool = False, only: str = "") -> Callable[[Method], Method]:
    """`method(self, edit: Editor)` takes an op across the change of opset `at`.

    It checks, yields once, and then edits, so all ops are checked before the first is edited. A version that
    only adds types, or attributes whose defaults keep the old meaning, needs no conversion.
    """
    return _marking(Raising(at, needs_facts), only)


def retired(at: int, *, only: str = "") -> Callable[..., Iterator[None]]:
    """A method that refuses to take an op across the change of opset `at`."""

    def refuse(self: Operator, edit: object) -> Iterator[None]:
        require(False, f"its form in opset {self.op.version} has no well-defined successor")
        yield

    return raises_to(at, only=only)(refuse)


def lowers_from(at: int, *, only: str = "") -> Callable[[Method], Method]:
    """`method(self, form: Earlier)` writes an op without the change of opset `at`, or raises a `Refusal`."""
    return _marking(Lowering(at), only)


def marked(kind: str, wanted: type[Mark]) -> Iterator[tuple[Mark, Callable[..., Any]]]:
    """An operator's methods that have such a mark, in the order in which they are written."""
    members: dict[str, Any] = {}
    for base in reversed(definition_of(kind).reader.__mro__):
        members |= vars(base)
    for method in members.values():
        for mark, only in getattr(method, "marks", ()):
            if isinstance(mark, wanted) and (not only or kind in only):
                yield mark, method
