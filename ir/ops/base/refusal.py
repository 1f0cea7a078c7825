"""Declining to fold, decompose or convert an op."""

from __future__ import annotations

from typing import Any, TypeVar

T = TypeVar("T")


class Refusal(Exception):
    """The op is left unchanged. The message says why."""


class Unsupported(Refusal):
    """A kernel does not compute this form of an op, which may well be valid."""


class Unspecified(Refusal):
    """The results are up to the runtime, so nothing is folded. A run goes on with the usual ones."""

    def __init__(self, reason: str, *usual: Any) -> None:
        super().__init__(reason)
        self.usual = list(usual)


def supported(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Refusal(reason)


def known(fact: T | None, what: str) -> T:
    if fact is None:
        raise Refusal(f"{what} is not known")
    return fact
