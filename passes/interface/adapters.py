"""Renaming and casting the inputs and outputs, and removing what a deployment does not need."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from ...ir.errors import OptionError
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.raw_builder import RawBuilder
from ...ir.graph.region import Port, Region
from ...ir.graph.schemas import violation
from ...ir.graph.value import Value, store
from ...ir.tensors.tensor import Tensor
from ...ir.types.dtypes import DType
from ...ir.types.value_types import Declaration, TensorType, Type, retyped
from ...ir.wire import fields
from ...ir.wire.codec import without_fields
from ..options import Options
from .fixed_inputs import matched


def adapt(module: Module, options: Options) -> None:
    """Names are changed last, so that every other option refers to the names in the source."""
    if options.io_types:
        retype_ports(module.graph, options.io_types)
    if options.rename:
        _rename(module, options.rename)
    if options.strip_metadata:
        _strip_metadata(module)


def _names(graph: Region) -> list[str]:
    names = [param.name for param in graph.params] + [port.name for port in graph.ports]
    return list(dict.fromkeys(map(str, names)))


def _check_names(graph: Region, given: Mapping[str, object], option: str) -> None:
    names = _names(graph)
    if unknown := [name for name in given if name not in names]:
        raise OptionError(
            f"`{option}` names '{unknown[0]}', which is not an input or output; "
            f"give one of {', '.join(names)}"
        )


def element_types(graph: Region, given: Mapping[str, object]) -> dict[str, DType]:
    """The type that `io_types` gives to each input or output."""
    defaults = {param.name for param in graph.params if param in graph.initializers}
    found = matched(given, [name for name in _names(graph) if name not in defaults])
    _check_names(graph, found, "io_types")
    return {name: _element_type(type_) for name, type_ in found.items()}


def _element_type(given: object) -> DType:
    if isinstance(given, DType):
        return given
    text = np.dtype(given).name if isinstance(given, type | np.dtype) else str(given).lower()
    for dtype in DType:
        if dtype.numpy_name and text in (dtype.name.lower(), dtype.numpy_name):
            return dtype
    raise OptionError(f"'{text}' is not an element type; give one such as uint8, int32, float16 or float32")


def retype_ports(graph: Region, given: Mapping[str, object]) -> None:
    """Add Casts at the model's inputs and outputs, so that it still computes in its original types."""
    types = element_types(graph, given)
    for param in graph.params:
        if (dtype := types.get(str(param.name), param.dtype)) == param.dtype:
            continue
        if param in graph.initializers:
            raise OptionError(
                f"input '{param.name}' has a default value, so its type cannot change; give "
                "--freeze-initializers"
            )
        uses, old = list(param.uses), param.type
        store(param, "type", _of_type(old, dtype, param.name))
        param.declared = param.declared and _declared(param.declared, dtype, param.name)
        param.contents = None
        assert isinstance(old, TensorType)
        cast = _cast(graph.terminator.next, param, old.dtype, param.name)
        for user, index in uses:
            if user is not graph.terminator or graph.ports[index].name != param.name:
                user.raw_set_operand(index, cast)
    for index, (port, value) in enumerate(zip(graph.ports, list(graph.outputs), strict=True)):
        if port.name not in types:
            continue
        dtype, declared = types[port.name], port.declared or Declaration(value.type)
        graph.ports[index] = Port(port.name, _declared(declared, dtype, port.name))
        if value.dtype != dtype:
            cast = _cast(graph.terminator, value, dtype, port.name)
            graph.terminator.raw_set_operand(index, cast)
            if value.name == port.name:
                store(value, "name", None)
                store(cast, "name", port.name)


def _of_type(type_: Type | None, dtype: DType, name: str | None) -> TensorType:
    if not isinstance(type_, TensorType):
        raise OptionError(f"'{name}' is not a tensor, so it cannot be cast; leave it out of `io_types`")
    return TensorType(dtype, type_.shape)


def _declared(declared: Declaration, dtype: DType, name: str | None) -> Declaration:
    new = _of_type(declared.type, dtype, name)
    return declared if new == declared.type else retyped(declared, new)


def _cast(anchor: Op, value: Value, dtype: DType, name: str | None) -> Value:
    cast = RawBuilder(anchor).op("Cast", value, to=int(dtype))
    store(cast, "type", TensorType(dtype, value.shape))
    assert cast.producer is not None
    if fault := violation(cast.producer):
        raise OptionError(f"'{name}' cannot be cast: {fault}; give another type or --target-opset")
    return cast


def _rename(module: Module, given: Mapping[str, str]) -> None:
    """All names change at once, so two may be swapped. An inner tensor gives up a name that is needed."""
    graph = module.graph
    _check_names(graph, given, "rename")
    taken = {name for name in _names(graph) if name not in given}
    values = [value for region in graph.regions() for value in region.values()]
    taken |= {str(value.name) for value in values if value.kept and value.name not in given}
    for old, new in given.items():
        if not isinstance(new, str) or not new:
            raise OptionError(f"'{old}' cannot be renamed to {new!r}; give a name")
        if old in module.pinned:
            raise OptionError(f"annotations in the model refer to '{old}', so it cannot be renamed")
        if new in taken:
            raise OptionError(f"'{old}' cannot be renamed, since the name '{new}' is taken; give another")
        taken.add(new)
    interface, new_names = {*graph.params, *graph.outputs}, set(given.values())
    for value in values:
        if value in interface and value.name in given:
            store(value, "name", given[str(value.name)])
        elif value.name in new_names:
            store(value, "name", None)
    graph.ports = [Port(given.get(str(port.name), port.name), port.declared) for port in graph.ports]
    module.reserved |= new_names


def drop_unused_inputs(graph: Region) -> None:
    unused = {param for param in graph.params if not param.uses and not param.kept}
    graph.raw_set_params([param for param in graph.params if param not in unused])
    for param in unused:
        dict.pop(graph.initializers, param, None)


def _strip_metadata(module: Module) -> None:
    """Remove doc strings and `metadata_props`, where exporters leave stack traces and paths."""
    module.extra = _stripped(module.extra, fields.Model)
    for function in module.functions.values():
        function.extra = _stripped(function.extra, fields.Function)
    for region in module.regions():
        region.extra = _stripped(region.extra, fields.Graph)
        region.ports = [Port(port.name, _plain(port.declared)) for port in region.ports]
        for value in region.values():
            value.declared = _plain(value.declared)
        for value, data in list(region.initializers.items()):
            if isinstance(data, Tensor) and data.extra != (extra := _stripped(data.extra, fields.Tensor)):
                region.add_initializer(value, plain := attrs.evolve(data, extra=extra))
                store(value, "tensor", plain if value.tensor is data else value.tensor)
        for op in region.ops:
            op.extra = _stripped(op.extra, fields.Node)


def _plain(declared: Declaration | None) -> Declaration | None:
    if declared is None or not declared.extra:
        return declared
    return attrs.evolve(declared, extra=_stripped(declared.extra, fields.ValueInfo))


def _stripped(message: bytes, kind: Any) -> bytes:
    return without_fields(message, kind.DOC_STRING, kind.METADATA_PROPS)
