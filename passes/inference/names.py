"""The names of input dimensions that are formulas, such as `past + seq`."""

from __future__ import annotations

from collections.abc import Mapping

from ...ir.core import Region
from ...ir.dims import Dim


def named_sum(name: str, sizes: Mapping[str, Dim]) -> Dim | None:
    """The dimension that a name describes as a sum of other dimensions.

    A name with a number is only a label: exporters write `past + 1` on masks that take any number of tokens.
    """
    words = [word.strip() for word in name.split("+")]
    return sum(sizes[word] for word in words) if all(word in sizes for word in words) else None


def has_switch(graph: Region) -> bool:
    """Whether an input selects a branch. The other branch's inputs then get dummies of any size."""
    return any(user.kind == "If" for param in graph.params for user, _ in param.uses)
