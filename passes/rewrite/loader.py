"""Keeping the result loadable, although a runtime runs onnx's shape inference on it when it loads it.

That inference also sees code that never runs, and for some ops it is wrong. The source may have escaped it
only because a shape was computed, which the passes have since made constant. So onnx is asked what it makes
of each doubtful op of the finished model, and its answer is compared with our own facts:

    it rejects the op, or gives a wrong number   ->  the operands are hidden from it
    it takes a dimension for another one         ->  the dimension is declared under a name of its own
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Hashable, Iterator
from typing import TypeAlias

import attrs

from ...ir.dims.expressions import Dim, differ, named, symbol_name, unknown
from ...ir.graph.control import Iteration, State, seals
from ...ir.graph.module import opsets_of
from ...ir.graph.op import Op, is_opaque
from ...ir.graph.raw_builder import RawBuilder
from ...ir.graph.region import Port, Region
from ...ir.graph.schemas import disputed_attribute
from ...ir.graph.value import ABSENT, Value, declared_type, store
from ...ir.ops.base.history import NUMPY_BROADCASTING
from ...ir.ops.base.lattice import cannot_be, contradicts, sharpest
from ...ir.ops.base.operator import Operator, has_own_inference, operator_of
from ...ir.ops.kinds import UNARY
from ...ir.types.dtypes import NATIVE, DType
from ...ir.types.value_types import (
    Declaration,
    TensorType,
    Type,
    declared_shape,
    innermost,
    rank_only,
    retyped,
)
from ..infer.engine import Inference
from ..infer.regions import unranked_rows

# Before this opset, onnx's inference is no longer corrected, and it wants one shape from both branches of an
# If.
CORRECTED_SINCE = 11
# tract reads a name that starts with `unk__` as no name, and refuses any other that it cannot derive.
_OWN_NAME = "unk__own_{}"
_HIDING = ("Reshape", "Reshape", "Transpose")
# For each op, the positions of the operands to hide.
_Hidden: TypeAlias = dict[Op, range]


class _Loader:
    """Asks onnx once about each kind of doubtful op."""

    def __init__(self, root: Region) -> None:
        self._root, self._answers = root, dict[Hashable, list[Type | None] | None]()

    def types(self, op: Op) -> list[Type | None] | None:
        """What onnx infers for the results. None if it rejects the op, and empty if it need not be asked."""
        if not _is_doubtful(operator_of(op), self._root):
            return []
        if (question := _question(op)) not in self._answers:
            from ..infer.bridge import infer_types

            self._answers[question] = infer_types(op, strict=True)
        return self._answers[question]


def satisfy_loader(root: Region, inference: Inference, refused: list[Op]) -> bool:
    """Hide what a loader would misjudge, and the operands of the ops that it has `refused` in any case.

    Returns whether anything is hidden, which inferred declarations would then give away.
    """
    _correct_ranks(root, inference)
    names, loader = _own_names(root), _Loader(root)
    hidden = _refused_as_declared(root, inference, loader) | {op: range(len(op.operands)) for op in refused}
    for op in root.walk():
        if op in hidden or op in inference.failures:
            continue
        # Releases of onnx differ here, and the loader's need not be the one that is installed.
        if operator_of(op).is_miscounted:
            hidden[op] = range(1)
            continue
        if (types := loader.types(op)) is None:
            hidden[op] = range(len(op.operands))
            continue
        for result, believed in zip(op.results, types, strict=False):
            if _has_wrong_number(result, believed):
                hidden[op] = range(1)
            else:
                _name_mistaken_dimensions(result, believed, names)
    numbers = itertools.count()
    for op, positions in hidden.items():
        for index in positions:
            if _can_hide(op.operands[index]):
                op.raw_set_operand(index, _hide(op.operands[index], op, f"hidden_{next(numbers)}"))
    return bool(hidden)


def _correct_ranks(root: Region, inference: Inference) -> None:
    """The loader takes every loop to run, so it may see that an output's declared rank is false."""
    if not any(unranked_rows(op) for region in root.regions() if (op := region.parent)):
        return

    def corrected(port: Port, output: Value) -> Port:
        said = declared_shape(port.declared)
        if port.declared is None or said is None or output.rank in (None, len(said)):
            return port
        return Port(port.name, retyped(port.declared, rank_only(output.type)))

    with inference.supposing({}, root.ops, loops_run=True):
        for region in root.regions():
            region.ports = list(map(corrected, region.ports, region.outputs))


def _refused_as_declared(root: Region, inference: Inference, loader: _Loader) -> _Hidden:
    """The loader believes what a body declares for its parameters, and a Scan's initial shapes."""
    hidden: _Hidden = {}
    for body in root.regions():
        if (parent := body.parent) is None:
            continue
        scan = Iteration.of(parent) if parent.kind == "Scan" else None
        hidden |= dict.fromkeys(_refuted_rows(body), range(1))
        states = scan.states if scan else []
        first = {state.param: state.initial for state in states}
        believed = {
            param: sharpest(_as_written(declared_type(param), param), first.get(param, param).type)
            for param in body.params
        }
        differs = any(_numbers(type_) != _numbers(param.type) for param, type_ in believed.items())
        with inference.supposing(believed, body.ops) if differs else contextlib.nullcontext():
            if any(map(_seems_to_change, states, body.ports)) or (differs and _refuted_rows(body)):
                # The scanned operands stay visible, since onnxruntime may need them for the states' shapes.
                hidden[parent] = range(len(states))
            for op in body.walk() if differs else ():
                if op in inference.failures or operator_of(op).is_miscounted or loader.types(op) is None:
                    hidden[op] = range(len(op.operands))
    return hidden


def _refuted_rows(body: Region) -> list[Op]:
    """The ops that seal a Scan's disputed rows, where the row is known not to be as it is declared."""
    copies = ((port, op) for port, op in seals(body) if op.op_type == "Identity")
    return [op for port, op in copies if cannot_be(port.type, op.operand(0).type)]


def _seems_to_change(state: State, port: Port) -> bool:
    """The loader wants a Scan's state to keep its initial shape, also by what the body declares of it."""
    initial, param, following, _ = state
    later = following.type, _as_written(port.type, following), _as_written(declared_type(param), param)
    return any(cannot_be(type_, initial.type) for type_ in later)


def _as_written(declared: Type | None, value: Value) -> Type | None:
    """A declaration that inference contradicts is corrected before the loader sees it."""
    return value.type if contradicts(declared, value.type) else declared


def _numbers(type_: Type | None) -> list[int | None] | None:
    shape = inner.shape if isinstance(inner := innermost(type_), TensorType) else None
    return None if shape is None else [size if isinstance(size, int) else None for size in shape]


def _is_doubtful(reader: Operator, root: Region) -> bool:
    """Importing onnx takes longer than most runs, so it is not asked where the tests show that it agrees."""
    op = reader.op
    if op.regions or not op.operands or op.kind in UNARY:
        return False
    if is_opaque(op):
        return not op.domain and (op.region is not root or disputed_attribute(op) is not None)
    if not has_own_inference(op):  # then onnx is imported already
        return op.domain in ("", "ai.onnx.ml") and opsets_of(root).get("", 0) >= NUMPY_BROADCASTING
    is_unproven = op.region is not root or op.version < CORRECTED_SINCE
    return not op.domain and (is_unproven or reader.is_irregular)


def _question(op: Op) -> Hashable:
    """Equal for ops of which onnx says the same. The frontend makes one object of equal attributes."""
    operands = [(operand.type, operand.tensor, operand.contents) for operand in op.operands]
    return op.kind, len(op.results), *op.attributes.items(), *operands


def _has_wrong_number(result: Value, believed: Type | None) -> bool:
    if not isinstance(believed, TensorType) or believed.shape is None or result.shape is None:
        return False
    if len(believed.shape) != len(result.shape):
        return True
    pairs = zip(believed.shape, result.shape, strict=True)
    return any(isinstance(said, int) and differ(said, size) for said, size in pairs)


def _own_names(root: Region) -> Iterator[Dim]:
    ports = (port for region in root.regions() for port in region.ports)
    declarations = [*(port.declared for port in ports), *(param.declared for param in root.params)]
    used = {symbol_name(size) for declared in declarations for size in declared_shape(declared) or ()}
    return (named(name) for name in map(_OWN_NAME.format, itertools.count()) if name not in used)


def _name_mistaken_dimensions(result: Value, believed: Type | None, names: Iterator[Dim]) -> None:
    """A runtime gives tensors the same buffer if it believes that their dimensions have the same names."""
    op, shape = result.producer, result.shape
    if not isinstance(believed, TensorType) or believed.shape is None or shape is None or op is None:
        return
    given = {size for operand in op.operands for size in operand.shape or () if not isinstance(size, int)}
    mistaken = [said in given and said != size for said, size in zip(believed.shape, shape, strict=True)]
    if not any(mistaken) or op.region is None:
        return

    def corrected(declared: Declaration | None) -> Declaration:
        old = declared_shape(declared)
        sizes = list(old if old is not None and len(old) == len(shape) else map(_number_or_unknown, shape))
        for axis in itertools.compress(range(len(shape)), mistaken):
            if not isinstance(sizes[axis], int) and symbol_name(sizes[axis]) is None:
                sizes[axis] = next(names)
        return attrs.evolve(retyped(declared, TensorType(result.dtype, tuple(sizes))), is_binding=True)

    region = op.region
    if any(user is region.terminator for user, _ in result.uses):
        # Nothing reads an output of the model that has no other use.
        if region.parent is not None or len(result.uses) > 1:
            region.ports = [
                attrs.evolve(port, declared=corrected(port.declared)) if output is result else port
                for port, output in zip(region.ports, region.outputs, strict=True)
            ]
    else:
        result.declared = corrected(None)


def _number_or_unknown(size: Dim) -> Dim:
    return size if isinstance(size, int) else unknown()


def _can_hide(value: Value) -> bool:
    """Whether the value is a tensor that a loader knows something about, and that every runtime reshapes."""
    if value is ABSENT or value.dtype not in NATIVE or value.shape is None:
        return False
    for kind in _HIDING:
        if (op := value.made_by(kind)) is None:
            return True
        value = op.operands[-1]
    return False


def _switch(op: Op) -> Value | None:
    """The condition or iteration number that decides at run time whether the op runs."""
    region = op.region
    while region is not None and (parent := region.parent) is not None:
        if parent.kind == "Loop" and region.params:
            return region.params[0]
        if parent.kind == "If" and parent.operand(0).tensor is None and parent.operand(0).rank in (0, 1):
            return parent.operands[0]
        region = parent.region
    return None


def _hide(x: Value, reader: Op, name: str) -> Value:
    """Reshape(x, Reshape(s, Transpose(Shape(s)))) for s = Shape(x).

    That is x, but onnx cannot tell its rank, since it follows no numbers through a Transpose. The other
    runtimes fold these ops. With Abs in its place, OpenCV would refuse them.
    """
    build = RawBuilder(reader)
    before = reader.prev
    shape = build.op("Shape", x)
    rank = build.op("Shape", shape)
    if (switch := _switch(reader)) is not None:
        # A runtime that folds constants while it loads cannot fold this 0.
        number = build.op("Cast", switch, to=DType.INT64)
        rank = build.op("Add", rank, build.op("Sub", number, number))
    same = build.op("Reshape", x, build.op("Reshape", shape, build.op("Transpose", rank, perm=[0])))
    # A second run removes these ops and adds them again, and must then give them the same names.
    steps = itertools.count()
    while (before := before.next) is not reader:
        store(before.result, "name", f"{name}_{next(steps)}")
    store(same, "type", TensorType(x.dtype))
    return same
