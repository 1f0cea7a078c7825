"""Regions: the main graph, subgraphs and function bodies."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from attrs import Factory, define, field, frozen

from ..dims.expressions import Dim, Symbol, symbols
from ..tensors.tensor import SparseTensor, Tensor
from ..types.dtypes import Array
from ..types.value_types import Declaration, Type
from .attributes import named_regions
from .members import Part, Snapshot, Table, members
from .op import Op
from .value import Value, on_assignment, store, store_home

if TYPE_CHECKING:
    from .doubts import Edits
    from .module import Function, Module


@frozen
class Port:
    """The name and declaration of one output of a region."""

    name: str | None = None
    declared: Declaration | None = None

    @property
    def type(self) -> Type | None:
        return self.declared.type if self.declared else None


class Initializers(Table[Value, Tensor | SparseTensor]):
    """The data of a region's constants and of its inputs' defaults."""

    __slots__ = ("region",)
    region: Region

    def __setitem__(self, value: Value, data: Tensor | SparseTensor | Array) -> None:
        from .assignments import set_initializer

        set_initializer(self.region, value, data)

    def check_removal(self, value: Value) -> None:
        if value.uses and value not in self.region.params:
            from .edits import check_unused

            check_unused(value)

    def __delitem__(self, value: Value) -> None:
        if value not in self:
            raise KeyError(value)
        self.check_removal(value)
        super().__delitem__(value)
        if value.is_constant or value not in self.region.params:
            value.home = None


@define(eq=False, repr=False, weakref_slot=False, on_setattr=on_assignment)
class Region(Part):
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
        self.raw_set_params(self.params)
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
    def label(self) -> str:
        """How a message names the region."""
        if self.name:
            return f"region '{self.name}'"
        if (op := self.parent) is not None:
            attribute = next((name for name, held in named_regions(op.attributes) if held is self), "region")
            return f"the {attribute} of {op.label}"
        if self.owner is None:
            return "an unnamed region"
        function = getattr(self.owner, "name", None)
        return f"the body of function '{function}'" if function else "the main graph"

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
        store_home(value, self)
        dict.__setitem__(self.initializers, value, data)

    def set_output(self, index: int, value: Value, name: str | None = None, type: Type | None = None) -> None:
        """Return another value at one position. The output keeps its name unless one is given."""
        from .edits import set_output

        set_output(self, index, value, name, type)

    def reorder(self, ops: Iterable[Op]) -> None:
        """Put all the region's ops in this order. One in which an op precedes its operands is refused."""
        from .edits import reorder

        reorder(self, list(ops))

    def raw_set_params(self, values: Iterable[Value]) -> None:
        store(self, "params", members(values, self, "params"))

    def raw_erase(self) -> None:
        """Erase all that the region holds."""
        for op in self.ops:
            op.raw_erase()
        self.terminator.raw_set_operands(())
        store(self.terminator, "region", None)
        for value in [*self.params, *self.initializers]:
            value.home = None

    def raw_set_outputs(self, values: Sequence[Value], ports: Sequence[Port]) -> None:
        self.terminator.raw_set_operands(values)
        self.ports = list(ports)

    def __str__(self) -> str:
        from .printer import Printer

        return Printer().region(self)

    def __repr__(self) -> str:
        return f"Region({self.name!r})" if self.name else f"Region({self.label})"


def required_inputs(graph: Region) -> list[Value]:
    """The inputs that have no default."""
    return [param for param in graph.params if param not in graph.initializers]


def input_dims(graph: Region) -> set[Dim]:
    return {dim for param in graph.params if param.shape is not None for dim in param.shape}


def input_symbols(graph: Region) -> set[Symbol]:
    return {symbol for dim in input_dims(graph) for symbol in symbols(dim)}
