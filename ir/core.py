"""Values, ops and regions: the three mutable classes of the IR.

A user's edit goes through `editing` or `assigning`, which check it and outdate what followed from the old
state. The passes keep the facts right themselves, so they use `store`, `rewire`, `discard` and the like.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from typing import TYPE_CHECKING, Any

from attrs import Factory, define, field, frozen

from .attributes import MOVED, REGION_KINDS, Attribute
from .dims import Dim
from .dtypes import INTEGERS, Array, DType
from .members import Snapshot, Table, members
from .tensor import SparseTensor, Tensor
from .types import Declaration, Shape, TensorType, Type, static

if TYPE_CHECKING:
    from .module import Function, Module
    from .tracking import Edits

# The newest standard opset whose operators onnxlathe knows. Ops of a later one are opaque.
NEWEST_OPSET = 29
# Integer tensors of up to this many elements are tracked element by element.
MAX_ELEMENTS = 64
TRACKED_TYPES = INTEGERS | {DType.BOOL}
_ORDER_GAP = 1 << 20
_DOCUMENTED = frozenset(
    "name type tensor producer op_type domain kind version operands results regions region params "
    "initializers".split()
)
# What every erased op reads.
_NO_OPERANDS: list[Any] = members((), "an op that is still in a module")
# Sets a member, and does nothing else.
store = object.__setattr__


def _assigned(target: Value | Op | Region, member: Any, new: Any) -> Any:
    """Reading a member stays as quick as reading a slot, which a property would not be."""
    if member.name not in _DOCUMENTED:
        return new
    from .assigning import assign

    assign(target, member.name, new)
    return getattr(target, member.name)


@define(eq=False, repr=False, weakref_slot=False, on_setattr=_assigned, init=False)
class Value:
    """An SSA value: a result of an op, or a parameter or initializer of a region.

    The name is a hint. `""` marks a result that the op omits.
    """

    name: str | None = None
    type: Type | None = None
    producer: Op | None = None
    uses: dict[tuple[Op, int], None] = field(init=False)
    # The contents, where they are the same in every run.
    tensor: Tensor | None = None
    # The elements of a short integer tensor, in row-major order.
    contents: tuple[Dim, ...] | None = None
    # The one element that a tensor of any shape is filled with.
    fill: Array | None = None
    home: Region | None = None
    declared: Declaration | None = None
    kept: bool = False

    def __init__(
        self,
        name: str | None = None,
        type: Type | None = None,
        producer: Op | None = None,
        *,
        tensor: Tensor | None = None,
        contents: tuple[Dim, ...] | None = None,
        fill: Array | None = None,
        home: Region | None = None,
        declared: Declaration | None = None,
        kept: bool = False,
    ) -> None:
        store(self, "__class__", _OpenValue)
        self.name, self.type, self.producer = name, type, producer
        self.tensor, self.contents, self.fill = tensor, contents, fill
        self.home, self.declared, self.kept = home, declared, kept
        self.uses = {}
        self.__class__ = Value

    @property
    def region(self) -> Region | None:
        """The region that defines the value; None once it is erased."""
        return self.home if self.producer is None else self.producer.region

    @property
    def dtype(self) -> DType:
        """The element type of a tensor, else `DType.UNDEFINED`."""
        return self.type.dtype if type(self.type) is TensorType else DType.UNDEFINED

    @property
    def shape(self) -> Shape | None:
        """The dimensions of a tensor whose rank is known."""
        return self.type.shape if type(self.type) is TensorType else None

    @property
    def rank(self) -> int | None:
        """The number of dimensions, if known."""
        shape = self.shape
        return None if shape is None else len(shape)

    @property
    def nbytes(self) -> Dim | None:
        """The bytes that a tensor takes, symbolic where its sizes are. None if that is not known."""
        if self.tensor is not None:
            return self.tensor.nbytes
        shape, bits = self.shape, self.dtype.bits
        if shape is None or not bits or self.dtype == DType.STRING:
            return None
        count: Dim = 1
        for dim in shape:
            count = count * dim
        return count * (bits // 8) if bits >= 8 else (count * bits + 7) // 8

    @property
    def is_constant(self) -> bool:
        """Whether this is an initializer that no input overrides."""
        return self.producer is None and self.tensor is not None

    @property
    def users(self) -> list[Op]:
        """The ops that read the value, each once. A region's outputs count as its terminator."""
        return list(dict.fromkeys(op for op, _ in self.uses))

    @property
    def sole_user(self) -> Op | None:
        """The op that holds the value's only use, so that the value goes when it does."""
        return next(iter(self.uses))[0] if len(self.uses) == 1 and not self.kept else None

    def made_by(self, *kinds: str) -> Op | None:
        """The producer, if it is of one of these kinds."""
        op = self.producer
        return op if op is not None and op.kind in kinds else None

    def private_producer(self, *kinds: str) -> Op | None:
        """The producer, if it is of one of these kinds and is erased along with the value's only user.

        Both stand in one region, so that a rewrite moves no work into a loop.
        """
        op, user = self.made_by(*kinds), self.sole_user
        return op if op is not None and user is not None and user.region is op.region else None

    def private_user(self, *kinds: str) -> Op | None:
        """The only user, if it is of one of these kinds, stands in this region, and may be replaced."""
        user = self.sole_user
        if user is None or user.kind not in kinds or user.region is not self.region:
            return None
        return None if any(result.kept for result in user.results) else user

    def elements(self) -> tuple[Dim, ...] | None:
        """The elements of a short integer tensor, as far as they are tracked."""
        tensor = self.tensor
        if self.contents is None and tensor and tensor.dtype in TRACKED_TYPES and tensor.size <= MAX_ELEMENTS:
            store(self, "contents", tuple(map(int, tensor.array().ravel().tolist())))
        return self.contents

    def replace_uses(self, new: Value, *, except_: Op | Iterable[Op] | None = None) -> None:
        """Make every user, in any region, read `new` instead. The ops in `except_` stay as they are."""
        from .editing import replace_uses

        replace_uses(self, new, except_)

    def make_constant(self, data: Tensor | SparseTensor) -> None:
        """Know what follows from being an initializer that no input overrides, and nothing else."""
        if isinstance(data, Tensor):
            store_type(self, TensorType(data.dtype, data.shape))
        elif data.values is not None:
            store_type(self, TensorType(data.values.dtype, data.shape))
        _set_tensor(self, data if isinstance(data, Tensor) and data.readable else None)
        if self.contents is not None or self.fill is not None:
            self.contents = self.fill = None

    def __repr__(self) -> str:
        return f"Value({self.name!r}, {self.type})"


class _OpenValue(Value):
    """What a value is while it is made. Two changes of class cost less than a `store` for each member."""

    __slots__ = ()
    __setattr__ = store


ABSENT = Value("")
"""Stands for an omitted operand. Nothing is known about it, and it records no uses."""


def kind_of(domain: str, op_type: str, version: int) -> str:
    """The key under which rules are registered: `Add`, or `ai.graphcore::Scale`."""
    if domain:
        return f"{domain}::{op_type}"
    return op_type if 0 < version <= NEWEST_OPSET else f"?{op_type}"


@define(eq=False, repr=False, weakref_slot=False, on_setattr=_assigned, init=False)
class Op:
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
        self.operands, self.results = members(operands, self), members(results, self)
        self.__class__ = Op
        for index, operand in enumerate(operands):
            if operand is not ABSENT:
                operand.uses[self, index] = None
        for result in results:
            _set_producer(result, self)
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
        return [each for each in self.regions if each.owner is self and each.live_lender is None]

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        """The attributes by name. Setting or deleting one is `set_attr`."""
        from .editing import Attrs

        return Attrs(self)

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
        return ABSENT if moved is None else self.operand(moved[1])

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
        from .editing import set_attr

        set_attr(self, name, value)

    def set_operand(self, index: int, value: Value) -> None:
        """Read another value at one position."""
        from .editing import set_operand

        set_operand(self, index, value)

    def add_result(self, *outputs: Value) -> Value:
        """Add a last result. Give the value that each region returns for it, `then_branch` first."""
        from .editing import add_result

        return add_result(self, outputs)

    def add_state(self, initial: Value) -> tuple[Value, Value]:
        """Have a Loop or Scan carry one more value, and return the new parameter and result."""
        from .editing import add_state

        return add_state(self, initial)

    def remove_result(self, index: int) -> None:
        """Remove an unused result, with the outputs of the regions and the state that belong to it."""
        from .editing import remove_result

        remove_result(self, index)

    def rewire(self, index: int, value: Value) -> None:
        """Read an equal value at one position, so that all that is known still holds."""
        self.operands[index].uses.pop((self, index), None)
        list.__setitem__(self.operands, index, value)
        if value is not ABSENT:
            value.uses[self, index] = None

    def set_operands(self, values: Sequence[Value]) -> None:
        """Read other values, any number of them. The old list stays as it is."""
        new: list[Value] = members(values, self)
        for index, operand in enumerate(self.operands):
            operand.uses.pop((self, index), None)
        _set_operands(self, new)
        for index, operand in enumerate(new):
            if operand is not ABSENT:
                operand.uses[self, index] = None

    def set_results(self, values: Iterable[Value]) -> None:
        store(self, "results", members(values, self))
        for value in self.results:
            _set_producer(value, self)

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
        from .editing import erase

        erase(self)

    def discard(self) -> None:
        """Erase the op, whoever reads it. A region goes back to the op that it came from, if that is left."""
        for region in self.regions:
            if region.owner is not self:
                continue
            if (lender := region.live_lender) is not None:
                region.owner, region.lender = lender, None
            else:
                region.discard()
        for index, operand in enumerate(self.operands):
            operand.uses.pop((self, index), None)
        _set_operands(self, _NO_OPERANDS)
        self._unlink()

    def ancestor_in(self, region: Region | None) -> Op | None:
        """This op or the one around it that stands directly in `region`."""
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
store_type, _set_tensor, _set_home, _set_producer = (
    vars(Value)[name].__set__ for name in ("type", "tensor", "home", "producer")
)
_set_region, _set_prev, _set_next, _set_order, _set_operands = (
    vars(Op)[name].__set__ for name in ("region", "prev", "next", "order", "operands")
)


class _OpenOp(Op):
    """What an op is while it is made, as `_OpenValue` is for a value."""

    __slots__ = ()
    __setattr__ = store


@frozen
class Port:
    """The name and declaration of one output of a region."""

    name: str | None = None
    declared: Declaration | None = None


class Initializers(Table[Value, Tensor | SparseTensor]):
    """The data of a region's constants and of its inputs' defaults."""

    __slots__ = ("region",)
    region: Region

    def __setitem__(self, value: Value, data: Tensor | SparseTensor | Array) -> None:
        from .assigning import set_initializer

        set_initializer(self.region, value, data)

    def check_removal(self, value: Value) -> None:
        if value.uses and value not in self.region.params:
            from .editing import check_unused

            check_unused(value)

    def __delitem__(self, value: Value) -> None:
        if value not in self:
            raise KeyError(value)
        self.check_removal(value)
        super().__delitem__(value)
        if value.is_constant or value not in self.region.params:
            value.home = None


@define(eq=False, repr=False, weakref_slot=False, on_setattr=_assigned)
class Region:
    """A graph, subgraph or function body: parameters, initializers, ops in order, and outputs.

    A parameter that is also among the initializers has a default and is not a constant.
    """

    name: str | None = None
    params: list[Value] = Factory(list)
    initializers: Initializers = Factory(Initializers)
    ports: list[Port] = Factory(list)
    # The source's value_info, in order. None has the inferred types written instead.
    value_info: list[tuple[Value | str | None, Declaration]] | None = None
    # Before IR 4 the inputs list the initializers too; this is their order in the source.
    listed: list[Value] = Factory(list)
    extra: bytes = b""
    owner: Op | Function | Module | None = None
    # Closes the ring of ops.
    terminator: Op = field(init=False)
    # The op that the region was moved from.
    lender: Op | None = field(init=False, default=None)
    # What users have done to a main graph or function body.
    edits: Edits | None = field(init=False, default=None)

    def __attrs_post_init__(self) -> None:
        self.terminator = Op("return")
        store(self.terminator, "region", self)
        self.set_params(self.params)
        store(self, "initializers", Initializers(self.initializers))
        self.initializers.region = self

    @property
    def ops(self) -> list[Op]:
        """The ops in order, as a list that stays valid while the region is edited."""
        ops, end = [], self.terminator
        op = end.next
        while op is not end:
            ops.append(op)
            op = op.next
        return Snapshot(ops)

    @property
    def outputs(self) -> list[Value]:
        """The values that the region returns."""
        return self.terminator.operands

    @outputs.setter
    def outputs(self, values: Sequence[Value]) -> None:
        self.terminator.operands = list(values)

    @property
    def live_lender(self) -> Op | None:
        """The op that the region was moved from, unless that is erased or has another in its place."""
        op = self.lender
        return op if op is not None and op.region is not None and self in op.regions else None

    @property
    def parent(self) -> Op | None:
        """The op that holds a nested region."""
        return self.owner if isinstance(self.owner, Op) else None

    @property
    def root(self) -> Region:
        """The main graph or function body that the region is part of."""
        region = self
        while (parent := region.parent) is not None and parent.region is not None:
            region = parent.region
        return region

    def walk(self) -> list[Op]:
        """The ops here and in nested regions, each before those that it holds."""
        found = []
        for op in self.ops:
            found.append(op)
            for region in op.regions:
                found += region.walk()
        return found

    def regions(self) -> Iterator[Region]:
        """This region and all in it, outermost first."""
        yield self
        for op in self.ops:
            for region in op.regions:
                yield from region.regions()

    def values(self) -> list[Value]:
        """The values defined directly in this region."""
        results = [result for op in self.ops for result in op.results]
        return [*dict.fromkeys([*self.params, *self.initializers]), *results]

    def add_initializer(self, value: Value, data: Tensor | SparseTensor) -> None:
        """Make `value` an initializer here, taking it from the region that held it."""
        if value.home is not None:
            dict.pop(value.home.initializers, value, None)
        _set_home(value, self)
        dict.__setitem__(self.initializers, value, data)

    def set_output(self, index: int, value: Value, name: str | None = None, type: Type | None = None) -> None:
        """Return another value at one position. The output keeps its name unless one is given."""
        from .editing import set_output

        set_output(self, index, value, name, type)

    def set_params(self, values: Iterable[Value]) -> None:
        store(self, "params", members(values, self))

    def discard(self) -> None:
        """Erase all that the region holds."""
        for op in self.ops:
            op.discard()
        self.terminator.set_operands(())
        store(self.terminator, "region", None)
        for value in [*self.params, *self.initializers]:
            value.home = None

    def set_outputs(self, values: Sequence[Value], ports: Sequence[Port]) -> None:
        self.terminator.set_operands(values)
        self.ports = list(ports)

    def __str__(self) -> str:
        from .printer import Printer

        return Printer().region(self)

    def __repr__(self) -> str:
        return f"Region({self.name!r})"
