"""A whole model: its main graph, local functions and opsets."""

from __future__ import annotations

import graphlib
from collections.abc import Iterator
from typing import TypeAlias

import attrs

from .attributes import Attribute
from .core import Op, Region, Value
from .errors import ModelError, OptionError
from .storage import SourceFile

FunctionKey: TypeAlias = tuple[str, str, str]
# An opset import as the source wrote it: domain, the version that was in force, and its bytes.
Import: TypeAlias = tuple[str, int, bytes]

# Protobuf's parser stops at 100 nested messages, and each region takes three.
MAX_NESTING = 32
# How inferred types are written as value_info: without the names of dimensions, with them, or not at all.
VALUE_INFO_MODES = ("static", "all", "none")
# The lowest IR version that knows each opset, from the opset where it changes.
_IR_VERSIONS = {1: 3, 9: 4, 10: 5, 11: 6, 12: 7, 15: 8, 19: 9, 21: 10, 23: 11, 24: 12, 25: 13, 28: 14}


def ir_version_for(opset: int) -> int:
    return max(ir for since, ir in _IR_VERSIONS.items() if since <= max(opset, 1))


@attrs.define(eq=False, repr=False)
class Function:
    """A model-local function. `defaults` are the attributes that have a default value."""

    domain: str | None
    name: str
    body: Region
    opsets: dict[str, int]
    overload: str | None = None
    attribute_names: tuple[str, ...] = ()
    defaults: dict[str, Attribute] = attrs.Factory(dict)
    imports: list[Import] = attrs.Factory(list)
    extra: bytes = b""

    def __attrs_post_init__(self) -> None:
        self.body.owner = self

    @property
    def key(self) -> FunctionKey:
        return "" if self.domain == "ai.onnx" else self.domain or "", self.name, self.overload or ""


@attrs.define(eq=False, repr=False)
class Module:
    """A model in SSA form. `opsets` maps each domain to its version; `""` is the standard one."""

    graph: Region
    opsets: dict[str, int]
    ir_version: int
    functions: dict[FunctionKey, Function] = attrs.Factory(dict)
    imports: list[Import] = attrs.Factory(list)
    extra: bytes = b""
    path: str | None = None
    files: list[SourceFile] = attrs.Factory(list)
    external_data: bool = False
    # The bytes that the model took when it was read, data files included.
    source_size: int | None = None
    # Set by optimization: optional parts are left out of a file that would outgrow it.
    size_limit: int | None = None
    # Set by optimization: the output is written in normal form, and not as the source had it.
    normalized: bool = False
    # Set by optimization: one of `VALUE_INFO_MODES`.
    value_info_mode: str = "all"
    # Names of the source, which a new value must not take.
    reserved: set[str] = attrs.Factory(set)
    # Names that training information, quantization annotations or sharding refer to.
    pinned: set[str] = attrs.Factory(set)

    def __attrs_post_init__(self) -> None:
        self.graph.owner = self

    @staticmethod
    def empty(*, opset: int, name: str = "main") -> Module:
        """A module with nothing in it, for a `Builder` to fill."""
        return Module(Region(name), {"": opset}, max(ir_version_for(opset), 4))

    @property
    def roots(self) -> list[Region]:
        """The main graph and the function bodies."""
        return [self.graph, *(function.body for function in self.functions.values())]

    def regions(self) -> Iterator[Region]:
        """Every region, function bodies included."""
        for root in self.roots:
            yield from root.regions()

    def walk(self) -> list[Op]:
        """Every op, those in function bodies included."""
        return [op for root in self.roots for op in root.walk()]

    def value(self, name: str) -> Value:
        """The tensor of this name in the main graph or, failing that, in one of its subgraphs."""
        for region in self.graph.regions():
            for port, output in zip(region.ports, region.outputs, strict=True):
                if port.name == name:
                    return output
            for value in region.values():
                if name and value.name == name:
                    return value
        raise OptionError(f"the model has no tensor named '{name}'; `onnxlathe print` shows the names")

    def callee(self, op: Op) -> Function | None:
        """The local function that an op calls."""
        return self.functions.get((op.domain, op.op_type, op.overload or ""))

    def call_order(self) -> list[Function]:
        """The functions, each after those that it calls."""
        calls = {
            function: [callee for op in function.body.walk() if (callee := self.callee(op))]
            for function in self.functions.values()
        }
        try:
            return list(graphlib.TopologicalSorter(calls).static_order())
        except graphlib.CycleError as cycle:
            chain = " -> ".join(function.name for function in reversed(cycle.args[1]))
            raise ModelError(f"functions are recursive ({chain}); rewrite them as a Loop") from None

    def __str__(self) -> str:
        from .printer import Printer

        return Printer().module(self)

    def __repr__(self) -> str:
        return f"Module({self.graph.name!r}, opsets={self.opsets})"


def opsets_of(region: Region) -> dict[str, int]:
    """The opsets in force in a region."""
    owner = region.root.owner
    return owner.opsets if isinstance(owner, Module | Function) else {}
