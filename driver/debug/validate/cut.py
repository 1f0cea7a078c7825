"""Finding what a rewrite claims: the ops on both sides of it, and the pairs of values that must agree."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator

from ...ir.graph.captures import reads
from ...ir.graph.op import Op, ops_inside
from ...ir.graph.region import Region
from ...ir.graph.value import Value
from ...passes.observer import Rewrite
from .shadow import Body, Node, Record, Shadow, walk


class Cut:
    """Brings the shadow up to date. `before` and `after` are its records on both sides of the rewrite."""

    def __init__(self, shadow: Shadow, rewrite: Rewrite, touched: Iterable[Op]) -> None:
        self.after = shadow.records
        self._holder, self._nested = _holder(rewrite, shadow)
        # An op that has moved out of the holder is found only through the records.
        self._earlier = shadow.update([*touched, *self._nested])
        self._created = set(shadow.added)
        self.before = ChainMap[Value | Region, Record](self._earlier, self.after)
        self._replaced: dict[Value, Value] = {}
        for old, new in reversed(rewrite.replaced):
            self._replaced[old] = self._replaced.get(new, new)
        self.pairs = [(old, new) for old, new in self._replaced.items() if self._is_claim(old, new)]
        edited = dict.fromkeys(self._edited())
        makers = [value.producer for pair in self.pairs for value in pair if value.producer]
        changed = [*edited, *_between(list(edited), [*edited, *shadow.added, *makers])]
        self.inside = {*changed, *shadow.added}
        self.inside.update(old.producer for old, _ in self.pairs if old.producer)
        self.pairs += [(value, value) for op in changed for value in op.results if self._escapes(value)]
        olds = (old for old, _ in self.pairs)
        read = walk(self.before, olds, lambda node: node.op in self.inside or node.op.region is None)
        self.inside.update(node.op for node in read.nodes)
        # A replacement that was there before has to be computed too, unless the old ops read it.
        self.inside.update(new.producer for _, new in self.pairs if new.producer and new not in read.inputs)

    def _is_claim(self, old: Value, new: Value) -> bool:
        """Within a loop, a replacement may hold only by induction, so the whole op is compared."""
        if old not in self.before or old.producer in self._created or not (new.uses or new.kept):
            return False
        record = self.before[old]
        if isinstance(record, Node):
            return record.op not in self._nested
        return self._holder is None or old.producer is self._holder

    def _is_rewired(self, old: Iterable[Value], new: Iterable[Value]) -> bool:
        return [self._replaced.get(value, value) for value in old] != [
            self._replaced.get(value, value) for value in new
        ]

    def _edited(self) -> Iterator[Op]:
        """The ops that remain and have changed by more than reading a replacement."""
        if self._holder is not None and self._holder.region is not None:
            yield self._holder
        for key, old in self._earlier.items():
            new = self.after[key]
            if isinstance(old, Node) and isinstance(new, Node) and new.op not in self._nested:
                is_same = old._replace(operands=(), region=None) == new._replace(operands=(), region=None)
                if not is_same or self._is_rewired(old.operands, new.operands):
                    yield new.op
            elif isinstance(key, Value) and not isinstance(new, Node) and key.uses:
                self.pairs.append((key, key))
            elif isinstance(key, Region) and isinstance(old, Body) and isinstance(new, Body):
                if key.parent is None and len(old.outputs) == len(new.outputs):
                    outputs = zip(old.outputs, new.outputs, strict=True)
                    self.pairs += [(a, b) for a, b in outputs if self._is_rewired([a], [b])]
                elif old.params != new.params or self._is_rewired(old.outputs, new.outputs):
                    yield from [key.parent] if key.parent and key.parent not in self._nested else ()

    def _escapes(self, value: Value) -> bool:
        """Whether an op outside read the value before the rewrite, and still does."""
        for user, index in value.uses:
            if user.is_terminator or user not in self.inside:
                record = self.before.get(user.results[0] if user.results else user.region or value)
                read = record.outputs if isinstance(record, Body) else getattr(record, "operands", ())
                if read[index : index + 1] == (value,) and not self._is_inner(user):
                    return True
        return value.kept

    def _is_inner(self, op: Op) -> bool:
        parent = op.region.parent if op.region else None
        return parent is not None and parent is self._holder


def _holder(rewrite: Rewrite, shadow: Shadow) -> tuple[Op | None, dict[Op, None]]:
    """The rewritten op if it has regions, and all ops that are or were in them."""
    op = rewrite.op
    if op is None or not op.regions:
        return None, {}
    earlier = walk(shadow.records, op.results, lambda node: node.op is op).nodes
    nested = [*(node.op for node in earlier if node.op is not op), *(ops_inside(op) if op.region else ())]
    return op, dict.fromkeys(nested)


def _between(edited: list[Op], later: list[Op]) -> list[Op]:
    """The ops on the paths from an edited op to another part of the rewrite. Their values may change too."""
    if not edited:
        return []
    region = edited[0].region
    first = min(op.order for op in edited if op.region is region)
    found, stack = {}, list(later)
    while stack:
        op = stack.pop()
        if op.region is region and op.order >= first and op not in found:
            found[op] = reads(op)
            stack += [value.producer for value in found[op] if value.producer]
    reached = dict.fromkeys(edited)
    for op in sorted(found, key=lambda op: op.order):
        if any(value.producer in reached for value in found[op]):
            reached[op] = None
    return list(reached)[len(edited) :]
