"""Writing down what the loader infers for a Scan body's outputs, since onnxruntime allocates by that.

A source may leave the ranks to that inference, which believes declarations that the passes drop or correct.
Where it finds a wrong rank and the elements still fit, the Scan's results have that rank.
"""

from __future__ import annotations

import math

from ...ir.dims.expressions import differ
from ...ir.graph.control import state_count
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.raw_builder import RawBuilder
from ...ir.graph.region import Port, Region
from ...ir.graph.value import Value, store
from ...ir.ops.base.facts import Facts
from ...ir.ops.base.lattice import sharpest
from ...ir.ops.base.operator import operator_of
from ...ir.types.dtypes import DType
from ...ir.types.value_types import Shape, TensorType, declared_shape, rank_only, retyped, static
from ..infer.engine import Inference
from ..options import Options


class _Believing(Inference):
    """Takes a value's declared shape where none can be inferred, as the loader does."""

    def assign(self, value: Value, facts: Facts) -> None:
        said = value.declared.type if value.declared else None
        super().assign(value, facts._replace(type=sharpest(facts.type, said)))


class _Erring(_Believing):
    """Also shares the loader's errors within a Scan. It did not see what contradicts a parameter's rank."""

    def assign(self, value: Value, facts: Facts) -> None:
        said = declared_shape(value.declared)
        super().assign(value, facts)
        if value.producer is None and _is_scanned(value.home) and _has_other_rank(value.shape, said):
            super().assign(value, Facts(TensorType(value.dtype, said)))

    def infer(self, op: Op) -> None:
        super().infer(op)
        reader = operator_of(op)
        if _is_scanned(op.region) and not op.regions and (reader.is_miscounted or reader.is_irregular):
            from ..infer.bridge import infer_types

            for result, believed in zip(op.results, infer_types(op) or (), strict=False):
                self.assign(result, Facts(believed))


def _is_scanned(region: Region | None) -> bool:
    return region is not None and region.parent is not None and region.parent.kind == "Scan"


def _has_other_rank(shape: Shape | None, other: Shape | None) -> bool:
    return shape is not None and other is not None and len(shape) != len(other)


def pin_scan_shapes(module: Module) -> None:
    for root in module.roots:
        if not (bodies := list(filter(_is_scanned, root.regions()))):
            continue
        with _Erring(module, root, Options()).supposing({}, root.ops, loops_run=True):
            believed = {body: _stacked_shapes(body) for body in bodies}
        with _Believing(module, root, Options()).supposing({}, root.ops, loops_run=True):
            for body in bodies:
                for index, shape in believed[body].items():
                    if shape is not None and _is_reshaped((output := body.outputs[index]).shape, shape):
                        body.terminator.raw_set_operand(index, _reshaped(output, shape, body))
                body.ports = list(map(_with_rank, body.ports, body.outputs))


def _stacked_shapes(body: Region) -> dict[int, tuple[int, ...] | None]:
    """By position among the outputs. A state is not allocated ahead, and so keeps its real shape."""
    assert body.parent is not None
    shapes = {}
    for index in range(state_count(body.parent), len(body.outputs)):
        said, found = declared_shape(body.ports[index].declared), body.outputs[index].shape
        # Some writers declare a scalar where they do not know the shape.
        shapes[index] = static(said if said and _has_other_rank(found, said) else found)
    return shapes


def _reshaped(output: Value, shape: tuple[int, ...], body: Region) -> Value:
    build = RawBuilder(body.terminator)
    same = build.op("Reshape", output, build.constant(shape, DType.INT64))
    store(same, "type", TensorType(output.dtype, shape))
    return same


def _is_reshaped(real: Shape | None, believed: tuple[int, ...]) -> bool:
    """The Reshape would fail on another number of elements, where other runtimes run the source."""
    if real is None:
        return all(believed)
    sizes = static(real)
    return sizes is not None and len(sizes) != len(believed) and math.prod(sizes) == math.prod(believed) > 0


def _with_rank(port: Port, output: Value) -> Port:
    """A declaration stays, unless it has a size that the loader finds to be false."""
    said = declared_shape(port.declared)
    if not isinstance(output.type, TensorType) or not output.dtype or output.shape is None:
        return port
    if said is not None and (len(said) != len(output.shape) or not any(map(differ, said, output.shape))):
        return port
    return Port(port.name, retyped(port.declared, rank_only(output.type)))
