"""The edits that make a model smaller without cutting it. Each is made on a copy, and may break it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ...ir.graph.coercion import make_attribute
from ...ir.graph.control import is_branch
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.raw_builder import RawBuilder
from ...ir.graph.region import Port
from ...ir.graph.value import ABSENT, Value, raw_rewire, set_declared, store
from ...ir.tensors.tensor import Tensor
from ...ir.types.dtypes import INTEGERS
from ...ir.types.value_types import map_shapes

_LARGE_BYTES = 1024


def edits(module: Module) -> Iterator[Callable[[Module], None]]:
    """Ops are known by their positions, which a copy has too."""
    ops = module.graph.walk()
    for position, op in enumerate(ops):
        yield from (partial(_inline_branch, position, arm) for arm in range(2 * is_branch(op)))
    for position, op in enumerate(ops):
        if op.results and op.result.uses:
            alike = (at for at, x in enumerate(op.operands) if x is not ABSENT and x.dtype == op.result.dtype)
            yield from (partial(_bypass, position, at) for at in alike)
    sizes = {size for weight in large_weights(module) for size in weight.shape or () if isinstance(size, int)}
    for size in sorted(sizes, reverse=True):
        yield from (partial(_resize, size, smaller) for smaller in (1, 2, 4, 8, 16) if smaller < size)


def large_weights(module: Module) -> list[Value]:
    return [
        value for value in module.graph.values() if (data := _tensor(value)) and data.nbytes > _LARGE_BYTES
    ]


def _tensor(value: Value) -> Tensor | None:
    """The data of an initializer or a Constant."""
    data = value.producer.attr("value") if value.producer and value.made_by("Constant") else value.tensor
    return data if isinstance(data, Tensor) and (value.is_constant or value.made_by("Constant")) else None


def _replace(op: Op, values: list[Value], module: Module) -> None:
    """Give the results other values, and erase all that is then unused."""
    for result, value in zip(op.results, values, strict=False):
        raw_rewire(result.uses, value)
    for other in reversed(module.graph.walk()):
        if other.region is not None and not any(result.uses for result in other.results):
            other.raw_erase()


def _inline_branch(position: int, arm: int, module: Module) -> None:
    op = module.graph.walk()[position]
    branch = op.regions[arm]
    for value, data in list(branch.initializers.items()):
        module.graph.add_initializer(value, data)
    for inner in branch.ops:
        inner.move_before(op)
    _replace(op, list(branch.outputs), module)


def _bypass(position: int, operand: int, module: Module) -> None:
    op = module.graph.walk()[position]
    _replace(op, [op.operands[operand]], module)


def _resize(old: int, new: int, module: Module) -> None:
    """A size changes wherever it occurs, so that the weights still fit each other and the inputs."""

    def changed(shape: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(new if size == old else size for size in shape)

    for value in module.graph.values():
        if (tensor := _tensor(value)) is not None and tensor.readable:
            data = tensor.window(tuple(map(np.arange, changed(tensor.shape))))
            is_shape = tensor.dtype in INTEGERS and tensor.dtype.bits > 16 and tensor.nbytes <= _LARGE_BYTES
            smaller = Tensor.of(np.where(data == old, new, data) if is_shape else data, tensor.dtype)
            raw_rewire(value.uses, RawBuilder(module).constant(smaller, name=value.name))
            store(value, "name", None)
        elif value.producer is None:
            set_declared(value, map_shapes(value.type, changed))
    for op in module.graph.ops:
        if op.attr("group") == old:
            op.attributes["group"] = make_attribute(new)
    module.graph.ports = [Port(port.name) for port in module.graph.ports]
