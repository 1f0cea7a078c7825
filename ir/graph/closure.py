"""Everything that can be reached from somewhere, without recursion and without building a graph."""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def closure(starts: Iterable[T], following: Callable[[T], Iterable[T]]) -> list[T]:
    """The starts and all that follows from them, each once and the nearest first."""
    found = list(seen := dict.fromkeys(starts))
    for item in found:
        for other in following(item):
            if other not in seen:
                seen[other] = None
                found.append(other)
    return found
