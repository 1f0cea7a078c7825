"""`build.inline`: inserting one model into another.

Every step that can fail is applied to a private copy of the guest model, whose ops are then moved into the
host. The only step in between raises the host's opset, and it either succeeds completely or changes nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import attrs

from ...ir.errors import OptionError
from ...ir.graph.builder import Builder
from ...ir.graph.coercion import tensor_of
from ...ir.graph.doubts import Doubt, edits_of, element_type, outdate_results
from ...ir.graph.edits import check_values
from ...ir.graph.module import Function, Module, Opsets, files_read, stored_tensors
from ...ir.graph.op import Op, full_name, is_standard
from ...ir.graph.region import Port, Region
from ...ir.graph.schemas import same_schema
from ...ir.graph.value import Value, raw_rewire, store
from ...ir.graph.verifier import verify
from ...ir.tensors.storage import Unresolved
from ...ir.tensors.tensor import Tensor
from ...ir.types.value_types import Declaration, TensorType, Type, may_be_equal, retyped, static_only
from ..convert.opset.higher import raise_opset
from ..infer.engine import Inference
from ..interface.declarations import redeclare
from ..manager import PassManager
from ..options import Options
from ..pipeline import INLINE


def inline(build: Builder, other: Module, inputs: Mapping[str, Any]) -> list[Value]:
    if not isinstance(other, Module):
        raise OptionError(f"`inline` takes a Module, not {type(other).__name__}; use `load` or `lower`")
    opsets = build._opsets
    if not isinstance(opsets, Opsets):
        raise OptionError("this region does not belong to a module; make its builder with `subgraph`")
    arguments = _arguments(build, other, inputs)
    guest = _private_copy(other)
    # A rule's change must be undoable, and a function cannot change the model around it.
    host = opsets.owner if isinstance(opsets.owner, Module) and not build._in_rule else None
    if host is None and guest.functions:
        PassManager(guest, Options(passes=INLINE.name)).run()
        if any(guest.callee(op) for op in guest.graph.walk()):
            raise OptionError("a rule or function cannot add local functions; inline into the graph instead")
        guest.functions.clear()
    _specialize(guest, arguments)
    if isinstance(opsets.owner, Module):
        _separate_functions(opsets.owner, guest)
    raised = _match_opsets(guest, opsets, may_raise=host is not None)
    if host is not None and "" in raised:
        raise_opset(host, raised.pop(""), [region for region in opsets.drafts if region.owner is None])
    for domain, version in raised.items():
        _set_version(opsets.owner, domain, version)
    for domain in _domains(guest):
        opsets.setdefault(domain, guest.opsets.get(domain, 1))
    if isinstance(opsets.owner, Module):
        _take_over(opsets.owner, guest)
    bound = {param: arguments[param.name] for param in guest.graph.params if param.name in arguments}
    _rename(guest, None if build._in_rule else opsets.root)
    return _move(build, guest.graph, bound)


def _arguments(build: Builder, other: Module, inputs: Mapping[str, Any]) -> dict[str, Value | Tensor]:
    graph = other.graph
    params = {param.name: param for param in graph.params}
    if not isinstance(inputs, Mapping):
        raise OptionError(f"`inline` takes the inputs by name, as in {{'{next(iter(params), 'x')}': value}}")
    arguments: dict[str, Value | Tensor] = {}
    for name, given in inputs.items():
        if name not in params:
            raise OptionError(f"{graph.label} has no input '{name}'; it has {', '.join(map(str, params))}")
        if isinstance(given, Value) or given is None:
            (given,) = check_values([given])
            if build.region.root.owner is not None and not build._anchor.sees(given):
                raise OptionError(
                    f"the value for '{name}' is not defined at this position; build after its definition"
                )
        elif not isinstance(given, Tensor):
            given = tensor_of(given, params[name].dtype)
        _check_fit(params[name], _type_of(given))
        arguments[name] = given
    for key, param in params.items():
        if key not in arguments and param not in graph.initializers:
            raise OptionError(f"input '{key}' of {graph.label} has no default; give it a value")
    return arguments


def _type_of(given: Value | Tensor) -> Type | None:
    if isinstance(given, Tensor):
        return TensorType(given.dtype, given.shape)
    return given.type or (TensorType(dtype) if (dtype := element_type(given)) else None)


def _check_fit(param: Value, given: Type | None) -> None:
    wanted, start = param.type, f"input '{param.name}' takes"
    if wanted is not None and given is not None and type(wanted) is not type(given):
        raise OptionError(f"{start} a {type(wanted).__name__}, not a {type(given).__name__}; convert it")
    if not isinstance(wanted, TensorType) or not isinstance(given, TensorType):
        return
    if wanted.dtype and given.dtype and wanted.dtype != given.dtype:
        raise OptionError(f"{start} {wanted.dtype.short}, not {given.dtype.short}; add a Cast")
    if wanted.shape is not None and given.shape is not None and not may_be_equal(wanted.shape, given.shape):
        raise OptionError(f"{start} the shape {list(wanted.shape)}, not {list(given.shape)}; reshape it")


def _private_copy(other: Module) -> Module:
    guest = other.copy()
    verify(guest)
    redeclare(guest)
    if any(isinstance(tensor.storage, Unresolved) for tensor in stored_tensors(guest)):
        raise OptionError(f"the weights of {other.graph.label} were not read; `load` its file")
    guest.extra, guest.pinned = b"", set()
    return guest


def _specialize(guest: Module, arguments: Mapping[str, Value | Tensor]) -> None:
    """Infer the guest for these arguments. Its dimension names may mean something else in the host."""

    def anonymous(declared: Declaration | None) -> Declaration | None:
        return declared and retyped(declared, static_only(declared.type))

    for region in guest.graph.regions():
        region.ports = [Port(port.name, anonymous(port.declared)) for port in region.ports]
        for value in region.values():
            value.declared, value.kept = anonymous(value.declared), False
            store(value, "type", static_only(value.type))
        region.value_info = [
            (made, made.declared) for op in region.ops for made in op.results if made.declared
        ]
    for param in guest.graph.params:
        given = arguments.get(param.name or "")
        if given is not None and given.shape is not None and given.dtype:
            param.declared = Declaration(_type_of(given))
    for root in guest.roots:
        Inference(guest, root, Options()).run(forget_constants=True)


def _separate_functions(host: Module, guest: Module) -> None:
    """Rename those of the guest's functions whose names the host uses."""
    ops = guest.walk()
    for op in ops:
        if host.callee(op) and not guest.callee(op):
            raise OptionError(f"{op.label} would call the model's function of that name; rename the op")
    if not guest.functions:
        return
    taken = {key[:2] for key in host.functions} | {(op.domain, op.op_type) for op in host.walk()}
    own = {key[:2] for key in guest.functions} | {(op.domain, op.op_type) for op in ops}
    calls = [(op, function) for op in ops if (function := guest.callee(op))]
    for (domain, name, _), function in guest.functions.items():
        if (domain, name) in taken:
            names = ((domain, f"{name}_{count}") for count in itertools.count(1))
            own.add(fresh := next(option for option in names if option not in taken and option not in own))
            store(function, "name", fresh[1])
    guest.functions = {function.key: function for function in guest.functions.values()}
    for op, function in calls:
        store(op, "op_type", function.name)
        op.make_opaque()


def _domains(guest: Module) -> dict[str, None]:
    return dict.fromkeys(op.domain for op in guest.walk())


def _match_opsets(guest: Module, opsets: Opsets, *, may_raise: bool) -> dict[str, int]:
    """Convert the guest to the host's opsets, and return those to which the host must be raised instead."""
    raised: dict[str, int] = {}
    for domain in _domains(guest):
        ours, theirs = opsets.get(domain), guest.opsets.get(domain)
        if ours is None or theirs is None or ours == theirs:
            continue
        if not domain and (theirs < ours or may_raise):
            target = max(ours, theirs)
            if theirs < target:
                raise_opset(guest, target)
            else:
                raised[domain] = target
        elif (obstacle := _first_to_differ(guest, domain, ours)) is None:
            _set_version(guest, domain, ours)
        elif may_raise and _first_to_differ(opsets.owner, domain, theirs) is None:
            raised[domain] = theirs
        else:
            remedy = (
                "export both models with the same opset"
                if domain
                else "raise the older opset first with `target_opset`"
            )
            raise OptionError(
                f"{obstacle.label} belongs to opset {theirs}, and may differ at the model's opset "
                f"{ours}; {remedy}"
            )
    return raised


def _first_to_differ(owner: Module | Function, domain: str, version: int) -> Op | None:
    assert isinstance(owner, Module)
    ops = (op for op in owner.walk() if op.domain == domain and not owner.callee(op))
    return next((op for op in ops if not same_schema(full_name(op), op.version, version)), None)


def _set_version(owner: Module | Function, domain: str, version: int) -> None:
    """For a version that is known to change no op."""
    assert isinstance(owner, Module)
    for opsets in [owner.opsets, *(function.opsets for function in owner.functions.values())]:
        if domain in opsets:
            dict.__setitem__(opsets, domain, version)
    for op in owner.walk():
        if op.domain == domain:
            op.raw_set_version(version)


def _take_over(host: Module, guest: Module) -> None:
    host.functions.update(guest.functions)
    host.ir_version = max(host.ir_version, guest.ir_version, 4)
    known = set(files_read(host))
    host.borrowed += [file for file in [*guest.files[1:], *guest.borrowed] if file not in known]
    host.external_data = host.external_data or guest.external_data
    if host.source_size is not None:
        host.source_size += guest.source_size or 0
    host.size_limit = None


def _rename(guest: Module, root: Region | None) -> None:
    """Names that the host has get a suffix. Without a `root`, all are dropped."""
    taken = {} if root is None else _names_in(root)

    def free(name: str | None) -> str | None:
        if not name or root is None:
            return None if name else name
        fresh = name
        while fresh in taken:
            taken[name] += 1
            fresh = f"{name}_{taken[name]}"
        taken[fresh] = 0
        return fresh

    graph = guest.graph
    for region in graph.regions():
        before = [value.name for value in region.outputs]
        for value in region.values():
            if region is not graph or value.producer or value in graph.initializers:
                store(value, "name", free(value.name))
        region.ports = [
            attrs.evolve(port, name=value.name if port.name == name else None)
            for port, value, name in zip(region.ports, region.outputs, before, strict=True)
        ]
    for op in graph.walk():
        store(op, "name", free(op.name))


def _names_in(root: Region) -> dict[str, int]:
    edits = edits_of(root)
    if not edits.names:
        for region in root.regions():
            named: list[Value | Op | Port] = [*region.values(), *region.ops, *region.ports]
            edits.names.update((part.name, 0) for part in named if part.name)
    return edits.names


def _move(build: Builder, graph: Region, bound: Mapping[Value, Value | Tensor]) -> list[Value]:
    for value in dict.fromkeys([*graph.params, *graph.initializers]):
        if not value.uses:
            continue
        new = bound[value] if value in bound else graph.initializers[value]
        if isinstance(new, Tensor) and new.readable:
            new = build.constant(new, name=value.name if value in graph.initializers else None)
        elif not isinstance(new, Value):
            data, new = new, Value(value.name)
            build.region.add_initializer(new, data)
            new.make_constant(data)
        raw_rewire(value.uses, new)
    outputs, ops = list(graph.outputs), graph.ops
    graph.raw_set_outputs((), ())
    for op in ops:
        if is_standard(op):
            for result in op.results:
                result.declared = None
        build._insert(op)
    build._note_built(ops)
    if not build._in_rule:
        for op in ops:
            outdate_results(op, Doubt.CONTENTS)
    return outputs
