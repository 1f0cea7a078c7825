"""Cutting the main graph at named tensors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from ...ir.errors import OptionError
from ...ir.graph.builder import tensor_type
from ...ir.graph.cutout import Cutout, interface_type
from ...ir.graph.module import Module
from ...ir.graph.region import Port
from ...ir.graph.value import Value, raw_rewire, store
from ...ir.types.value_types import Declaration, TensorType, Type
from ..options import Options
from .calls import CallInference


def _named(module: Module, names: Iterable[str]) -> dict[str, Value]:
    values = {name: module.value(name) for name in names}
    for name, value in values.items():
        if value.region is not module.graph:
            raise OptionError(f"'{name}' is inside a subgraph; cut at tensors of the main graph")
    return values


def _full_type(name: str, value: Value) -> Type:
    type_ = interface_type(value)
    if type_ is None or (isinstance(type_, TensorType) and (not type_.dtype or type_.shape is None)):
        raise OptionError(
            f"the type or rank of '{name}' cannot be inferred; cut elsewhere, or give input shapes"
        )
    return type_


def cut(module: Module, options: Options, shapes: Mapping[str, Sequence[int | str | None]]) -> None:
    """Make `options.inputs` and `options.outputs` the interface. `shapes` are those of new inputs.

    An old input stays if the outputs still need it.
    """
    graph = module.graph
    inputs, outputs = _named(module, options.inputs), _named(module, options.outputs)
    CallInference(module, graph, options).run(forget_constants=True)
    types: dict[str, Type] = {}
    for name, value in inputs.items():
        is_given = name in shapes and value.dtype
        types[name] = tensor_type(value.dtype, shapes[name]) if is_given else _full_type(name, value)
    for name, value in inputs.items():
        if name in shapes and value.rank not in (None, len(shapes[name])):
            raise OptionError(
                f"'{name}' has rank {value.rank}; give that many dimensions, not {len(shapes[name])}"
            )
    ports = [Port(name, Declaration(_full_type(name, value))) for name, value in outputs.items()]
    if outputs:
        graph.raw_set_outputs(list(outputs.values()), ports)
    kept = [value for value in map(module.value, options.keep) if value.region is graph]
    given = set(inputs.values())
    cutout = Cutout.needed_for([*graph.outputs, *kept], given.__contains__)
    ops, needed = set(cutout.ops), set(cutout.sources) - given
    params = []
    for name, value in inputs.items():
        param = Value(name, types[name], home=graph, declared=Declaration(types[name]))
        raw_rewire(value.uses, param)
        store(value, "name", None)
        params.append(param)
    params += [param for param in graph.params if param in needed]
    for op in reversed(graph.ops):
        if op not in ops:
            op.raw_erase()
    for value in [*graph.params, *graph.initializers]:
        if value not in needed:
            dict.pop(graph.initializers, value, None)
            value.home = None
    graph.raw_set_params(params)
