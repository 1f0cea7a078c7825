"""Changing the batch size of a model that was exported with a fixed one.

Each tensor that depends on the samples is assigned a place for them, and each op is rewritten to process all
samples at once. Everything else, including shape arithmetic, computes what it did in the source.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ....ir.dims.expressions import Dim
from ....ir.errors import OptionError
from ....ir.graph.module import Module
from ....ir.graph.region import Port, Region
from ....ir.graph.value import Value, declared_type, store
from ....ir.ops.base.facts import known_shape
from ....ir.ops.base.history import NUMPY_BROADCASTING
from ....ir.types.value_types import Declaration, TensorType, map_shapes, retyped
from ...infer.engine import Inference
from ...options import Options
from .inputs import batch_axes
from .places import Batch, Blocked
from .planner import Plan


def rebatch(module: Module, options: Options, simplify: Callable[[], None]) -> None:
    """Give the model `options.batch` samples.

    If an op blocks that, `simplify` is called to try to remove it.
    """
    assert options.batch is not None
    _infer(module, options)
    axes = batch_axes(module.graph, options)
    old = next(known_shape(param)[axis] for param, axis in axes.items())
    batch = Batch.of(old if isinstance(old, int) else 1, options.batch, module.opsets.get("", 0))
    _check_name(module.graph, batch.new, axes)
    if not isinstance(old, int):
        _set_dynamic(module.graph, batch.new, axes)
        return
    if old == options.batch:
        return
    if 0 < batch.opset < NUMPY_BROADCASTING:
        raise OptionError(f"the batch size cannot change at opset {batch.opset}; give --target-opset")
    try:
        plan = Plan(module.graph, batch, axes)
    except Blocked:
        simplify()
        _infer(module, options)
        try:
            plan = Plan(module.graph, batch, axes)
        except Blocked as blocked:
            raise OptionError(
                f"the batch size cannot change, since {blocked}; "
                "export the model with the new size, or correct the inputs' axes with --batch-axes"
            ) from None
    plan.apply()
    _infer(module, options)


def _check_name(graph: Region, new: Dim, axes: Mapping[Value, int]) -> None:
    if isinstance(new, int):
        return
    for param in graph.params:
        if any(size == new and axis != axes.get(param) for axis, size in enumerate(param.shape or ())):
            raise OptionError(f"input '{param.name}' has another dimension named '{new}'; give another name")


def _set_dynamic(graph: Region, new: Dim, axes: Mapping[Value, int]) -> None:
    """A model that takes any batch only needs to declare the new one."""
    types = [(declared_type(param), axis) for param, axis in axes.items()]
    olds = {type_.shape[axis] for type_, axis in types if isinstance(type_, TensorType) and type_.shape}

    def declared(said: Declaration) -> Declaration:
        type_ = map_shapes(said.type, lambda shape: tuple(new if size in olds else size for size in shape))
        return said if type_ == said.type else retyped(said, type_)

    for param in graph.params:
        param.declared = declared(param.declared or Declaration(param.type))
        store(param, "type", param.declared.type)
    graph.ports = [Port(port.name, port.declared and declared(port.declared)) for port in graph.ports]


def _infer(module: Module, options: Options) -> None:
    Inference(module, module.graph, options).run(forget_constants=True)
