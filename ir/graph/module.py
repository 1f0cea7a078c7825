"""A whole model: its main graph, local functions and opsets."""

from __future__ import annotations

import graphlib
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, TypeAlias

import attrs

from ..errors import ModelError, OptionError
from ..tensors.storage import SourceFile
from ..tensors.tensor import Tensor
from ..wire import fields
from .attributes import STRUCTURED_KINDS, Attribute, Kind, items_in, regions_in
from .closure import closure
from .members import Part, Table
from .metadata import Field, Metadata
from .op import Op, domain_key
from .region import Region
from .schemas import Draft, changes_meaning, schema_of, violation
from .value import Value, store

FunctionKey: TypeAlias = tuple[str, str, str]
# An opset import as the source wrote it: domain, the version that was in force, and its bytes.
Import: TypeAlias = tuple[str, int, bytes]

# Protobuf's parser stops at 100 nested messages, and each region takes three.
MAX_NESTING = 32
# The lowest IR version that knows each opset, from the opset where it changes.
_IR_VERSIONS = {1: 3, 9: 4, 10: 5, 11: 6, 12: 7, 15: 8, 19: 9, 21: 10, 23: 11, 24: 12, 25: 13, 28: 14}


def ir_version_for(opset: int) -> int:
    return max(ir for since, ir in _IR_VERSIONS.items() if since <= max(opset, 1))


class Opsets(Table[str, int]):
    """The opset version of each domain. Ops follow a change of version that does not alter their meaning."""

    __slots__ = ("drafts", "owner")
    owner: Module | Function
    # The regions from `Builder.subgraph`, whose ops are of these versions even before an op holds them.
    drafts: list[Region]

    @property
    def root(self) -> Region:
        return self.owner.graph if isinstance(self.owner, Module) else self.owner.body

    def _ops(self, domain: str) -> list[Op]:
        roots = [self.root, *(region for region in self.drafts if region.owner is None)]
        return [op for root in roots for op in root.walk() if op.domain == domain]

    def __setitem__(self, domain: str, version: int) -> None:
        if not isinstance(domain, str) or not isinstance(version, int) or version < 1:
            raise OptionError(
                f"an opset needs a domain and a version of at least 1, not {domain!r}: {version!r}"
            )
        ops = self._ops(domain) if self.get(domain, version) != version else []
        for op in ops:
            if _changes(op, version):
                raise OptionError(f"{op.label} differs at opset {version}; convert it with `target_opset`")
        super().__setitem__(domain, version)
        for op in ops:
            op.raw_set_version(version)
        if not domain and isinstance(self.owner, Module):
            self.owner.ir_version = max(self.owner.ir_version, ir_version_for(version))

    def check_removal(self, domain: str) -> None:
        if ops := self._ops(domain):
            raise OptionError(f"{ops[0].label} needs the opset of '{domain}'; erase its ops first")

    def __delitem__(self, domain: str) -> None:
        self.check_removal(domain)
        super().__delitem__(domain)


def _changes(op: Op, version: int) -> bool:
    """Whether the op would be invalid at another opset, or might mean something else."""
    old, new = schema_of(op.kind, op.version), schema_of(op.kind, version)
    if old is None or new is None:
        return old is not new
    if changes_meaning(op.op_type, op.version, version):
        return True
    differs = old.attributes != new.attributes or len(old.operands.formals) != len(new.operands.formals)
    draft = Draft(op.kind, op.op_type, version, op.operands, op.results, op.attributes)
    return differs or violation(draft) is not None


def _adopt(owner: Module | Function, root: Region) -> None:
    root.owner, opsets = owner, Opsets(owner.opsets)
    opsets.owner, opsets.drafts = owner, []
    store(owner, "opsets", opsets)


def _set_opsets(owner: Module | Function, _: object, given: Mapping[str, int]) -> dict[str, int]:
    opsets = owner.opsets
    assert isinstance(opsets, Opsets)
    opsets._replace(given, kept=given)
    return opsets


def _set_root(owner: Module | Function, _: object, region: Region) -> Region:
    if not isinstance(region, Region) or region.owner not in (None, owner):
        raise OptionError(
            f"{region!r} is not a region, or already has an owner; edit the existing region in place"
        )
    region.owner = owner
    return region


def _set_ir_version(module: Module, _: object, version: int) -> int:
    if not isinstance(version, int) or version < 1:
        raise OptionError(f"`ir_version` must be a positive integer, not {version!r}")
    return version


def _set_key(function: Function, member: Any, text: str | None) -> str | None:
    if text != getattr(function, member.name):
        raise OptionError(
            f"calls refer to function '{function.name}' by its {member.name}, so that cannot change"
        )
    return text


@attrs.define(eq=False, repr=False)
class Function(Part):
    """A model-local function. `defaults` are the attributes that have a default value."""

    domain: str | None = attrs.field(on_setattr=_set_key)
    name: str = attrs.field(on_setattr=_set_key)
    body: Region = attrs.field(on_setattr=_set_root)
    opsets: dict[str, int] = attrs.field(on_setattr=_set_opsets)
    overload: str | None = attrs.field(default=None, on_setattr=_set_key)
    attribute_names: tuple[str, ...] = ()
    defaults: dict[str, Attribute] = attrs.Factory(dict)
    imports: list[Import] = attrs.Factory(list)
    extra: bytes = b""

    def __attrs_post_init__(self) -> None:
        _adopt(self, self.body)

    @property
    def key(self) -> FunctionKey:
        return domain_key(self.domain), self.name, self.overload or ""

    def _attribute_kind(self, name: str) -> Kind | None:
        """What a call must give for an attribute, as its default or its readers tell."""
        if name in self.defaults:
            return self.defaults[name].kind
        read = (attribute for op in self.body.walk() for attribute in op.attributes.values())
        return next((attribute.kind for attribute in read if attribute.reference == name), None)


@attrs.define(eq=False, repr=False)
class Module:
    """A model in SSA form. `opsets` maps each domain to its version; `""` is the standard one."""

    graph: Region = attrs.field(on_setattr=_set_root)
    opsets: dict[str, int] = attrs.field(on_setattr=_set_opsets)
    ir_version: int = attrs.field(on_setattr=_set_ir_version)
    functions: dict[FunctionKey, Function] = attrs.Factory(dict)
    imports: list[Import] = attrs.Factory(list)
    extra: bytes = b""
    path: str | None = None
    files: list[SourceFile] = attrs.Factory(list)
    # The data files of the models that were inlined.
    borrowed: list[SourceFile] = attrs.field(factory=list, kw_only=True)
    external_data: bool = False
    # The bytes that the model took when it was read, data files included.
    source_size: int | None = None
    # Set by optimization: optional parts are left out of a file that would outgrow it.
    size_limit: int | None = None
    # Set by optimization: the output is written in normal form, and not as the source had it.
    normalized: bool = False
    # Set by optimization: the option `value_info`.
    value_info_mode: str = "all"
    # Names of the source, which a new value must not take.
    reserved: set[str] = attrs.Factory(set)
    # Names that training information, quantization annotations or sharding refer to.
    pinned: set[str] = attrs.Factory(set)

    doc_string = Field(fields.Model.DOC_STRING, "")
    domain = Field(fields.Model.DOMAIN, "")
    model_version = Field(fields.Model.MODEL_VERSION, 0)
    producer_name = Field(fields.Model.PRODUCER_NAME, "")
    producer_version = Field(fields.Model.PRODUCER_VERSION, "")

    def __attrs_post_init__(self) -> None:
        _adopt(self, self.graph)

    @property
    def metadata(self) -> MutableMapping[str, str]:
        """The model's `metadata_props`."""
        return Metadata(self, fields.Model.METADATA_PROPS)

    @metadata.setter
    def metadata(self, entries: Mapping[str, str]) -> None:
        Metadata(self, fields.Model.METADATA_PROPS).assign(dict(entries))

    @staticmethod
    def empty(*, opset: int, name: str = "main") -> Module:
        """A module with nothing in it, for a `Builder` to fill."""
        return Module(Region(name), {"": opset}, max(ir_version_for(opset), 4))

    def copy(self) -> Module:
        """An equal module that can be edited independently. The weights are shared, and stay on disk."""
        from .copier import copy_module

        return copy_module(self)

    def outline(self, ops: Iterable[Op] | Op, kind: str) -> Op:
        """Move ops of one region into a new local function `domain::Name`, and return the call.

        What they read from outside, weights included, becomes the operands of the call.
        """
        from ...passes.compose.outline import outline

        return outline(self, ops, kind)

    def __copy__(self) -> Module:
        return self.copy()

    def __reduce_ex__(self, protocol: object) -> Any:
        from .pickling import dumped, restored

        return restored, (dumped(self),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Module:
        from .copier import copy_module

        return copy_module(self, memo)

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

    def mark_calls(self) -> None:
        """Keep the rules away from the calls of local functions. Raises if those are recursive."""
        if self.functions:
            self.call_order()
            for op in filter(self.callee, self.walk()):
                op.make_opaque()

    def __str__(self) -> str:
        from .printer import Printer

        return Printer(whole=True).module(self)

    def __repr__(self) -> str:
        return f"Module({self.graph.name!r}, opsets={self.opsets})"


def opsets_of(region: Region) -> dict[str, int]:
    """The opsets in force in a region."""
    owner = region.root.owner
    return owner.opsets if isinstance(owner, Module | Function) else {}


def highest_opset(module: Module) -> int:
    """The standard opset of the main graph, or that of a function if it is later."""
    return max(opsets_of(root).get("", 0) for root in module.roots)


def calls_among(ops: Iterable[Op], module: Module) -> dict[Function, list[Op]]:
    """The calls of each local function that some of these ops call."""
    calls: dict[Function, list[Op]] = {}
    if module.functions:
        for op in ops:
            if (function := module.callee(op)) is not None:
                calls.setdefault(function, []).append(op)
    return calls


def called_by(ops: Iterable[Op], functions: Mapping[FunctionKey, Function]) -> list[Function]:
    """Those of the functions that the ops call, directly or not."""

    def callees(callers: Iterable[Op]) -> Iterator[Function]:
        keys = ((op.domain, op.op_type, op.overload or "") for op in callers)
        return (functions[key] for key in keys if key in functions)

    def inner(function: Function) -> Iterator[Function]:
        return callees(
            op for region in [function.body, *regions_in(function.defaults)] for op in region.walk()
        )

    return closure(callees(ops), inner) if functions else []


def stored_tensors(module: Module) -> Iterator[Tensor]:
    """The dense tensors in initializers and attributes."""
    for region in module.regions():
        held = [item for op in region.ops for item in items_in(op.attributes, STRUCTURED_KINDS)]
        items = [*region.initializers.values(), *held]
        yield from (item for item in items if isinstance(item, Tensor))


def require_module(module: object) -> None:
    if not isinstance(module, Module):
        raise OptionError(
            f"expected a Module and got {type(module).__name__}; get one from `load` or `lower`"
        )


def files_read(module: Module) -> list[SourceFile]:
    """The module's own files, and those of the models that were inlined."""
    return [*module.files, *module.borrowed]


def has_pending_edits(module: Module) -> bool:
    """Whether any declarations or new ops wait for inference."""
    return any(root.edits is not None and root.edits.are_pending for root in module.roots)
