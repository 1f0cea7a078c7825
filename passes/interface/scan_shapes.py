"""Writing down what the loader infers for a Scan body's outputs, since onnxruntime allocates by that.

A source may leave the ranks to that inference, which believes declarations that the passes drop or correct.
Where it finds a wrong rank for a row of one element, onnxruntime stacks the rows with that rank, and other
runtimes with the real one. Such a row is declared as it was believed, and hidden from all inference.
"""

from __future__ import annotations

import itertools

import attrs

from ...ir.dims.expressions import differ, unknown
from ...ir.graph.control import Iteration, seals, state_count
from ...ir.graph.module import Module
from ...ir.graph.op import Op
from ...ir.graph.raw_builder import RawBuilder
from ...ir.graph.region import Port, Region
from ...ir.graph.value import Value, set_declared, store
from ...ir.ops.base.facts import Facts
from ...ir.ops.base.lattice import cannot_be, join, sharpest
from ...ir.ops.base.operator import operator_of
from ...ir.types.dtypes import NATIVE
from ...ir.types.value_types import TensorType, Type, declared_shape, rank_only, retyped
from ..infer.engine import Inference
from ..options import Options


class _Believing(Inference):
    """Takes a value's declared shape where none can be inferred, as the loader does."""

    # Whether the loader may come to other shapes, so that it is worth importing onnx to ask.
    has_doubts = False

    def assign(self, value: Value, facts: Facts) -> None:
        said = value.declared.type if value.declared else None
        self.has_doubts |= cannot_be(said, facts.type)
        super().assign(value, facts._replace(type=sharpest(facts.type, said)))

    def infer(self, op: Op) -> None:
        super().infer(op)
        reader = operator_of(op)
        self.has_doubts = (
            self.has_doubts or op in self.failures or reader.is_miscounted or reader.is_irregular
        )


def pin_scan_shapes(module: Module) -> None:
    numbers = itertools.count()
    for root in module.roots:
        if not (bodies := _scan_bodies(root)):
            continue
        with (inference := _Believing(module, root, Options())).supposing({}, root.ops, loops_run=True):
            is_doubtful = inference.has_doubts or any(map(_has_false_port, bodies))
            loaded = _as_loaded(module, root, bodies) if is_doubtful else {}
            for body in (body for body in bodies if body not in loaded):
                body.ports = list(map(_with_rank, body.ports, body.outputs))
        if not loaded:
            continue
        with Inference(module, root, Options()).supposing({}, root.ops, loops_run=True):
            for body, types in loaded.items():
                for index, believed in enumerate(types):
                    is_disputed = _is_misjudged(body.outputs[index], believed)
                    if is_disputed and index in _stacked(body):
                        _seal(body, index, f"sealed_{next(numbers)}")
                    body.ports[index] = _declaring(body.ports[index], believed, is_binding=is_disputed)


def _scan_bodies(root: Region) -> list[Region]:
    """A body whose rows an earlier run has sealed stays as it is."""
    scans = [op for op in root.walk() if op.kind == "Scan"]
    return [body for op in scans if not _is_pinned(op) for body in op.regions]


def _is_pinned(scan: Op) -> bool:
    loop = Iteration.of(scan)
    return loop is not None and bool(seals(loop.body))


def _stacked(body: Region) -> range:
    """Positions among the outputs. A state is not allocated ahead, and so keeps its real shape."""
    assert body.parent is not None
    return range(state_count(body.parent), len(body.outputs))


def _has_false_port(body: Region) -> bool:
    """Whether an output's declaration contradicts its value, or the initial value of its state."""
    assert body.parent is not None
    initial = body.parent.operands[: state_count(body.parent)]
    pairs = [*zip(body.ports, body.outputs, strict=True), *zip(body.ports, initial, strict=False)]
    return any(cannot_be(port.type, value.type) for port, value in pairs)


def _as_loaded(module: Module, root: Region, bodies: list[Region]) -> dict[Region, list[TensorType]]:
    """The types that onnxruntime believes the outputs to have, for each body that it runs."""
    # onnx writes nothing into a function, so there the declarations alone count.
    seen: list[list[Type | None]] = [[None] * len(body.ports) for body in bodies]
    if root is module.graph:
        from ..infer.bridge import infer_outputs

        seen = infer_outputs(module, bodies)
    loaded = {}
    for body, types in zip(bodies, seen, strict=True):
        beliefs = list(filter(None, map(_belief, (port.type for port in body.ports), types)))
        if len(beliefs) == len(types) and (None not in types or root is not module.graph):
            loaded[body] = beliefs
    return loaded


def _belief(said: Type | None, seen: Type | None) -> TensorType | None:
    """onnxruntime forgets the dimensions in which the two differ, and refuses an output without a rank."""
    type_ = join(said, seen) if cannot_be(said, seen) else sharpest(said, seen)
    return type_ if isinstance(type_, TensorType) and type_.shape is not None else None


def _is_misjudged(row: Value, believed: TensorType) -> bool:
    """onnxruntime accepts another shape than it believes only between a scalar and one element."""
    if row.dtype not in NATIVE or any(size != 1 for size in believed.shape or ()):
        return False
    if row.shape is None:
        return True
    return bool(row.shape) != bool(believed.shape) and not any(differ(size, 1) for size in row.shape)


def _seal(body: Region, index: int, name: str) -> None:
    """Keep inference and the rules from the row. It is hidden from the loader at the end, if need be."""
    row = body.outputs[index]
    same = RawBuilder(body.terminator).op("Identity", row)
    body.terminator.prev.make_opaque()
    store(same, "name", name)  # a second run seals the row anew, and must give the same name
    set_declared(same, TensorType(row.dtype))
    body.terminator.raw_set_operand(index, same)


def _declaring(port: Port, believed: TensorType, *, is_binding: bool) -> Port:
    """onnx makes up names for the dimensions that it does not know, so only its numbers are written."""
    shape = tuple(size if isinstance(size, int) else unknown() for size in believed.shape or ())
    said = declared_shape(port.declared)
    numbers = (old == new for old, new in zip(said or (), shape, strict=False) if isinstance(old, int))
    if said is not None and not is_binding and all(numbers):
        return port
    declared = retyped(port.declared, TensorType(believed.dtype, shape))
    return Port(port.name, attrs.evolve(declared, is_binding=is_binding))


def _with_rank(port: Port, output: Value) -> Port:
    """A declaration stays, unless it has a size that the loader finds to be false."""
    said = declared_shape(port.declared)
    if not isinstance(output.type, TensorType) or not output.dtype or output.shape is None:
        return port
    if said is not None and (len(said) != len(output.shape) or not any(map(differ, said, output.shape))):
        return port
    return Port(port.name, retyped(port.declared, rank_only(output.type)))
