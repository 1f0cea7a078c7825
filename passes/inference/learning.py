"""What an op that always runs proves about sizes, given that the model runs without error."""

from __future__ import annotations

from collections.abc import Iterator

from ...ir.core import Op
from ...ir.dims import Dim, Symbol
from .reshaping import entry_size

TEACHERS = frozenset({"Pad", "Reshape"})


def _lower_bounds(op: Op) -> Iterator[tuple[Dim | None, int]]:
    source = op.operand(0).shape
    if op.kind == "Pad":
        # A Pad cannot crop more than there is.
        pads = op.dims("pads")
        if source and pads and len(pads) == 2 * len(source) and not op.has("axes"):
            yield from ((size + pads[axis] + pads[axis + len(source)], 0) for axis, size in enumerate(source))
    elif (target := op.dims("shape")) is not None and not op.attr("allowzero", 0):
        # Beside a -1 no size is 0, and past the operand's rank a 0 has nothing to copy.
        first = 0 if -1 in target else len(target if source is None else source)
        for position in range(first, len(target)):
            yield entry_size(target, position, source, False), 1


def learn(op: Op) -> list[Symbol]:
    """Raise the lower bounds that the op proves, and return the symbols that gained."""
    learned = []
    for size, least in _lower_bounds(op):
        if size is None or isinstance(size, int):
            continue
        offset = size.terms.get((), 0)
        (monomial, coefficient), *others = (term for term in size.terms.items() if term[0])
        if not others and coefficient > 0 and offset < least:  # then no factor can be 0
            for atom in monomial:
                if isinstance(atom, Symbol) and atom.low == 0:
                    atom.low = 1
                    learned.append(atom)
    return learned
