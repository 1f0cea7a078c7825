"""Ops: their operands, their attributes and their place in the ring of a region."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any

from attrs import Factory, define, field

from ..dims.expressions import Dim
from ..types.value_types import static
from ..wire import fields
from .attributes import MOVED, REGION_KINDS, Attribute
from .members import Part, members
from .metadata import Metadata
from .value import ABSENT, Value, on_assignment, store, store_producer

if TYPE_CHECKING:
    from .region import Region

# The newest standard opset whose operators onnxlathe knows. Ops of a later one are opaque.
NEWEST_OPSET = 29
_ORDER_GAP = 1 << 20
# What every erased op reads.
_NO_OPERANDS: list[Any] = members((), "an op that is still in a module", "operands")


def full_name(op: Op) -> str:
    """The name of the operator in any opset: `Add`, or `ai.graphcore::Scale`."""
    return f"{op.domain}::{op.op_type}" if op.domain else op.op_type


def has_references(op: Op) -> bool:
    """Whether the op takes an attribute from its function's caller."""
    return any(attribute.reference is not None for attribute in op.attributes.values())


def is_opaque(op: Op) -> bool:
    """Whether the op must stay as it is, because its meaning is not known."""
    return op.kind[0] == "?"


def is_standard(op: Op) -> bool:
    """Whether the op is of ONNX's own domain and its meaning is known, so that it can be inferred."""
    return not op.domain and not is_opaque(op)


def ops_inside(op: Op) -> list[Op]:
    """The ops in the regions of an op, at any depth."""
    return [inner for region in op.regions for inner in region.walk()]


def domain_key(written: str | None) -> str:
    """The standard domain is "", however a file spells it."""
    return "" if written is None or written == "ai.onnx" else written


def kind_of(domain: str, op_type: str, version: int) -> str:
    """The key under which rules are registered: `Add`, or `ai.graphcore::Scale`."""
    if domain:
        return f"{domain}::{op_type}"
    return op_type if 0 < version <= NEWEST_OPSET else f"?{op_type}"


@define(eq=False, repr=False, weakref_slot=False, on_setattr=on_assignment, init=False)
class Op(Part):
    """One operation. `version` is the opset in force for its domain.

    `kind` selects rules. An op that must stay as it is has a kind that starts with `?`.
    """

    op_type: str
    operands: list[Value] = Factory(list)
    results: list[Value] = Factory(list)
    attributes: dict[str, Attribute] = Factory(dict)
    domain: str = ""
    version: int = 0
    name: str | None = None
    overload: str | None = None
    # How the source wrote the standard domain: not at all, "" or "ai.onnx".
    spelling: str | None = None
    extra: bytes = b""
    kind: str = field(init=False)
    regions: tuple[Region, ...] = field(init=False, default=())
    region: Region | None = field(init=False, default=None)
    prev: Op = field(init=False)
    next: Op = field(init=False)
    # Grows along the region, so that two ops compare in O(1).
    order: int = field(init=False, default=0)

    def __init__(
        self,
        op_type: str,
        operands: Sequence[Value] = (),
        results: Sequence[Value] = (),
        attributes: dict[str, Attribute] | None = None,
        domain: str = "",
        version: int = 0,
        name: str | None = None,
        overload: str | None = None,
        spelling: str | None = None,
        extra: bytes = b"",
    ) -> None:
        store(self, "__class__", _OpenOp)
        self.op_type, self.domain, self.version = op_type, domain, version
        self.name, self.overload, self.spelling = name, overload, spelling
        self.attributes, self.extra = {} if attributes is None else attributes, extra
        self.kind = kind_of(domain, op_type, version)
        self.regions, self.region, self.order = (), None, 0
        self.prev = self.next = self
        self.operands, self.results = members(operands, self, "operands"), members(results, self, "results")
        self.__class__ = Op
        for index, operand in enumerate(operands):
            if operand is not ABSENT:
                operand.uses[self, index] = None
        for result in results:
            store_producer(result, self)
        for attribute in self.attributes.values():
            if attribute.kind in REGION_KINDS:
                self.hold(self.regions + attribute.items)
            if attribute.reference is not None:
                self.make_opaque()

    def hold(self, regions: tuple[Region, ...]) -> None:
        """Become the parent of these regions. One that another op held is moved here."""
        store(self, "regions", regions)
        for region in regions:
            if region.owner is not self:
                region.lender, region.owner = region.parent, self

    @property
    def own_regions(self) -> list[Region]:
        """The regions that are erased with the op: not those that it gave away, or would give back."""
        return [region for region in self.regions if region.owner is self and region.live_lender is None]

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        """The attributes by name. Setting or deleting one is `set_attr`."""
        from .edits import Attrs

        return Attrs(self)

    @property
    def metadata(self) -> MutableMapping[str, str]:
        """The node's `metadata_props`."""
        return Metadata(self, fields.Node.METADATA_PROPS)

    @metadata.setter
    def metadata(self, entries: Mapping[str, str]) -> None:
        Metadata(self, fields.Node.METADATA_PROPS).assign(dict(entries))

    @property
    def result(self) -> Value:
        """The first result."""
        return self.results[0]

    @property
    def is_terminator(self) -> bool:
        """Whether the operands are the outputs of a region."""
        return self.kind == "?return"

    @property
    def label(self) -> str:
        """How a message names the op."""
        name = self.name or next((result.name for result in self.results if result.name), None)
        return f"{self.op_type} '{name}'" if name else self.op_type

    def make_opaque(self) -> None:
        """Keep every rule away from this op."""
        store(self, "kind", f"?{self.op_type}")

    def operand(self, index: int) -> Value:
        """The operand at a position, or `ABSENT`."""
        return self.operands[index] if index < len(self.operands) else ABSENT

    def attr(self, name: str, default: Any = None) -> Any:
        """The value of an attribute, or the default."""
        attribute = self.attributes.get(name)
        return default if attribute is None else attribute.value

    def argument(self, name: str) -> Value:
        """The operand that was the attribute `name` in earlier opsets, or `ABSENT`."""
        moved = MOVED.get((self.op_type, name))
        return ABSENT if moved is None or moved[1] >= len(self.operands) else self.operands[moved[1]]

    def has(self, name: str) -> bool:
        """Whether `name` is given, as an attribute or as the operand that it became."""
        return name in self.attributes or self.argument(name) is not ABSENT

    def dims(self, name: str) -> tuple[Dim, ...] | None:
        """Like `ints`, with symbolic elements."""
        if name in self.attributes:
            return self.attributes[name].items
        return self.argument(name).elements()

    def ints(self, name: str) -> tuple[int, ...] | None:
        """The integers in an attribute or the operand that it became; None if absent or unknown."""
        return static(self.dims(name))

    def set_attr(self, name: str, value: Any) -> None:
        """Set an attribute, or the operand that a later opset made of it. None removes it."""
        from .edits import set_attr

        set_attr(self, name, value)

    def set_operand(self, index: int, value: Value) -> None:
        """Read another value at one position."""
        from .edits import set_operand

        set_operand(self, index, value)

    def add_result(self, *outputs: Value) -> Value:
        """Add a last result. Give the value that each region returns for it, `then_branch` first."""
        from .edits import add_result

        return add_result(self, outputs)

    def add_state(self, initial: Value) -> tuple[Value, Value]:
        """Have a Loop or Scan carry one more value, and return the new parameter and result."""
        from .edits import add_state

        return add_state(self, initial)

    def remove_result(self, index: int) -> None:
        """Remove an unused result, with the outputs of the regions and the state that belong to it."""
        from .edits import remove_result

        remove_result(self, index)

    def raw_set_operand(self, index: int, value: Value) -> None:
        """Read an equal value at one position, so that all that is known still holds."""
        self.operands[index].uses.pop((self, index), None)
        list.__setitem__(self.operands, index, value)
        if value is not ABSENT:
            value.uses[self, index] = None

    def raw_set_operands(self, values: Sequence[Value]) -> None:
        """Read other values, any number of them. The old list stays as it is."""
        new: list[Value] = members(values, self, "operands")
        for index, operand in enumerate(self.operands):
            operand.uses.pop((self, index), None)
        _set_operands(self, new)
        for index, operand in enumerate(new):
            if operand is not ABSENT:
                operand.uses[self, index] = None

    def raw_set_results(self, values: Iterable[Value]) -> None:
        store(self, "results", members(values, self, "results"))
        for value in self.results:
            store_producer(value, self)

    def raw_set_version(self, version: int) -> None:
        """Belong to another opset, in which the op means the same."""
        store(self, "version", version)
        if not is_opaque(self):
            store(self, "kind", kind_of(self.domain, self.op_type, version))

    def move_before(self, anchor: Op) -> None:
        """Put the op in front of another, in that one's region."""
        if self.next is not self:
            self._unlink()
        before = anchor.prev
        _set_region(self, anchor.region)
        _set_prev(self, before)
        _set_next(self, anchor)
        _set_next(before, self)
        _set_prev(anchor, self)
        low = 0 if before.is_terminator else before.order
        if anchor.is_terminator:
            _set_order(self, low + _ORDER_GAP)
        elif anchor.order - low > 1:
            _set_order(self, (low + anchor.order) // 2)
        else:
            self._spread(low)

    def _spread(self, low: int) -> None:
        """Renumber just enough ops from here on to open a gap: amortized O(log n)."""
        run, stop = [self], self.next
        while not stop.is_terminator and stop.order - low <= (len(run) + 1) ** 2:
            run.append(stop)
            stop = stop.next
        step = _ORDER_GAP if stop.is_terminator else (stop.order - low) // (len(run) + 1)
        for count, op in enumerate(run, 1):
            _set_order(op, low + count * step)

    def _unlink(self) -> None:
        _set_next(self.prev, self.next)
        _set_prev(self.next, self.prev)
        _set_prev(self, self)
        _set_next(self, self)
        _set_region(self, None)

    def erase(self) -> None:
        """Remove the op with everything in its regions. Raises if a result is still used."""
        from .edits import erase

        erase(self)

    def raw_erase(self) -> None:
        """Erase the op even if it is used.

        A moved region returns to its original op, if that still exists.
        """
        for region in self.regions:
            if region.owner is not self:
                continue
            if (lender := region.live_lender) is not None:
                region.owner, region.lender = lender, None
            else:
                region.raw_erase()
        for index, operand in enumerate(self.operands):
            operand.uses.pop((self, index), None)
        _set_operands(self, _NO_OPERANDS)
        self._unlink()

    def ancestor_in(self, region: Region | None) -> Op | None:
        """This op, or the enclosing op, that is directly in `region`."""
        op: Op | None = self
        while op is not None and op.region is not region:
            op = op.region.parent if op.region is not None else None
        return op

    def sees(self, value: Value) -> bool:
        """Whether the value is defined before this op, here or in an enclosing region."""
        region = value.region
        here = None if region is None else self.ancestor_in(region)
        if here is None:
            return False
        return value.producer is None or here.is_terminator or value.producer.order < here.order

    def __str__(self) -> str:
        from .printer import Printer

        return Printer().whole_op(self)

    def __repr__(self) -> str:
        return f"Op({self.label})"


# For the members that are written most: the slots' own setters, which take half as long as `store`.
_set_region, _set_prev, _set_next, _set_order, _set_operands = (
    vars(Op)[name].__set__ for name in ("region", "prev", "next", "order", "operands")
)


class _OpenOp(Op):
    """What an op is while it is made, as `_OpenValue` is for a value."""

    __slots__ = ()
    __setattr__ = store
