"""Declaring the ranks of a Scan body's outputs, without which onnxruntime does not run it.

A source may leave them to the loader's inference, which believes declarations that the passes drop.
"""

from __future__ import annotations

from ...ir.graph.module import Module
from ...ir.graph.region import Port, Region
from ...ir.graph.value import Value
from ...ir.ops.base.facts import Facts
from ...ir.ops.base.lattice import sharpest
from ...ir.types.value_types import TensorType, declared_shape, rank_only, retyped
from ..infer.engine import Inference
from ..options import Options


class _Believing(Inference):
    """Takes a value's declared shape where none can be inferred, as the loader does."""

    def assign(self, value: Value, facts: Facts) -> None:
        said = value.declared.type if value.declared else None
        super().assign(value, facts._replace(type=sharpest(facts.type, said)))


def declare_scan_ranks(module: Module) -> None:
    for root in module.roots:
        if bodies := list(filter(_lacks_rank, root.regions())):
            with _Believing(module, root, Options()).supposing({}, root.ops, loops_run=True):
                for body in bodies:
                    body.ports = list(map(_with_rank, body.ports, body.outputs))


def _lacks_rank(region: Region) -> bool:
    is_scanned = region.parent is not None and region.parent.kind == "Scan"
    return is_scanned and any(declared_shape(port.declared) is None for port in region.ports)


def _with_rank(port: Port, output: Value) -> Port:
    is_known = isinstance(output.type, TensorType) and output.dtype and output.shape is not None
    if declared_shape(port.declared) is not None or not is_known:
        return port
    return Port(port.name, retyped(port.declared, rank_only(output.type)))
