"""Writing down what the loader infers for a Scan body's outputs, since onnxruntime allocates by that.

A source may leave the ranks to that inference, which believes declarations that the passes drop. For a few
ops it gives a wrong rank, and the Scan's results then have that one.
"""

from __future__ import annotations

import math

from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.raw_builder import RawBuilder
from ...ir.graph.region import Port, Region
from ...ir.graph.value import Value
from ...ir.ops.base.facts import Facts
from ...ir.ops.base.lattice import sharpest
from ...ir.ops.base.operator import operator_of
from ...ir.types.dtypes import DType
from ...ir.types.value_types import Shape, TensorType, declared_shape, rank_only, retyped, static
from ..infer.engine import Inference
from ..options import Options


class _Believing(Inference):
    """Takes a declared shape where none can be inferred, as the loader does, and shares its errors."""

    has_erred = False

    def assign(self, value: Value, facts: Facts) -> None:
        said = value.declared.type if value.declared else None
        super().assign(value, facts._replace(type=sharpest(facts.type, said)))

    def infer(self, op: Op) -> None:
        super().infer(op)
        reader = operator_of(op)
        if op.region and _is_scanned(op.region) and (reader.is_miscounted or reader.is_irregular):
            from ..infer.bridge import infer_types

            for result, believed in zip(op.results, infer_types(op) or (), strict=False):
                if isinstance(believed, TensorType) and _is_reshaped(result.shape, believed.shape):
                    self.assign(result, Facts(believed))
                    self.has_erred = True


def _is_scanned(region: Region) -> bool:
    return region.parent is not None and region.parent.kind == "Scan"


def _is_reshaped(shape: Shape | None, believed: Shape | None) -> bool:
    """With another number of elements, the Scan fails."""
    old, new = static(shape), static(believed)
    if new is None or old is None:
        return new is not None and shape is None
    return old != new and math.prod(old) == math.prod(new)


def pin_scan_shapes(module: Module) -> None:
    for root in module.roots:
        if bodies := list(filter(_is_scanned, root.regions())):
            loader = _Believing(module, root, Options())
            with loader.supposing({}, root.ops, loops_run=True):
                for body in bodies:
                    body.ports = list(map(_with_rank, body.ports, body.outputs))
                    if loader.has_erred:
                        _reshape_outputs(body)


def _reshape_outputs(body: Region) -> None:
    build = RawBuilder(body.terminator)
    for index, output in enumerate(body.outputs):
        if (shape := static(output.shape)) is not None and all(shape):
            body.terminator.raw_set_operand(
                index, build.op("Reshape", output, build.constant(shape, DType.INT64))
            )


def _with_rank(port: Port, output: Value) -> Port:
    is_known = isinstance(output.type, TensorType) and output.dtype and output.shape is not None
    if declared_shape(port.declared) is not None or not is_known:
        return port
    return Port(port.name, retyped(port.declared, rank_only(output.type)))
