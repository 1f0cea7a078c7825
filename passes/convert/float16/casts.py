"""Converting the chosen units to float16, with Casts where the two types meet."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from ....ir.graph.coercion import make_attribute
from ....ir.graph.module import Module, opsets_of
from ....ir.graph.op import Op
from ....ir.graph.region import Port, Region
from ....ir.graph.value import Value, raw_rewire, store
from ....ir.tensors import pieces
from ....ir.tensors.tensor import SMALL, Tensor
from ....ir.types.dtypes import DType
from ....ir.types.value_types import Declaration, OptionalType, SequenceType, TensorType, Type, retyped
from .choice import float16_source, narrows, takes_either
from .operators import TYPE_ATTRIBUTES
from .units import Unit, Use, is_float32


def retype(module: Module, roots: Sequence[Region], chosen: Sequence[Unit]) -> None:
    regions = [region for root in roots for region in root.regions()]
    values = [value for region in regions for value in region.values() if is_float32(value)]
    half_reads = {use for unit in chosen for use in unit.reads}
    made_half = {value for unit in chosen for value in unit.makes if not float16_source(value)}
    for unit in chosen:
        if not unit.passes and unit.op.kind in TYPE_ATTRIBUTES and unit.op.result in made_half:
            _set_type_attribute(unit.op)
        for op, index in unit.reads:
            if op.is_terminator and op.region is not None:
                port = op.region.ports[index]
                op.region.ports[index] = Port(port.name, _declared(port.declared))
    for value in values:
        uses = [use for use in value.uses if not takes_either(use[0])]
        half = [use for use in uses if use in half_reads or narrows(use[0])]
        single = [use for use in uses if use not in half_reads and not narrows(use[0])]
        if value in made_half:
            _halve(value)
            _convert(module, value, single, DType.FLOAT)
        elif any(use in half_reads for use in half):
            _serve_half(module, value, half)
    for op in [op for region in regions for op in region.ops if op.kind == "Cast"][::-1]:
        _drop_if_needless(op)


def _serve_half(module: Module, value: Value, uses: list[Use]) -> None:
    """A large constant that is also read in float32 is stored once, and cast."""
    tensor, home = value.tensor, value.home
    if (source := float16_source(value)) is not None:
        raw_rewire(uses, source)
    elif tensor is None or home is None or not value.is_constant:
        _convert(module, value, uses, DType.FLOAT16)
    elif len(uses) == len(value.uses) and not value.kept:
        _halve(value)
        _store(value, tensor, home)
    elif tensor.nbytes <= SMALL:
        raw_rewire(uses, copy := Value(_name(module, value, DType.FLOAT16)))
        _store(copy, tensor, home)
    else:
        _convert(module, value, uses, DType.FLOAT16)


def _rounded(tensor: Tensor) -> Tensor:
    piece = pieces.elementwise(lambda part: part.astype(np.float16))
    return Tensor.pieced(DType.FLOAT16, tensor.shape, piece, [tensor])


def _store(value: Value, tensor: Tensor, home: Region) -> None:
    rounded = _rounded(tensor)
    if value.home is None:
        home.add_initializer(value, rounded)
    else:
        # It keeps its place, so that the file is read in order.
        dict.__setitem__(home.initializers, value, rounded)
    value.make_constant(rounded)


def _set_type_attribute(op: Op) -> None:
    name = TYPE_ATTRIBUTES[op.kind]
    if name != "value":
        op.attributes[name] = make_attribute(int(DType.FLOAT16))
    else:
        op.attributes[name] = make_attribute(_rounded(op.attr(name) or Tensor.of([0], DType.FLOAT)))


def _halved(type_: Type | None) -> Type | None:
    if isinstance(type_, SequenceType | OptionalType):
        return attrs.evolve(type_, element=_halved(type_.element))
    return TensorType(DType.FLOAT16, type_.shape) if isinstance(type_, TensorType) else type_


def _declared(declared: Declaration | None) -> Declaration | None:
    return declared and retyped(declared, _halved(declared.type))


def _halve(value: Value) -> None:
    store(value, "type", _halved(value.type))
    store(value, "tensor", None)
    value.declared, value.fill = _declared(value.declared), None


def _name(module: Module, value: Value, dtype: DType) -> str | None:
    name = f"{value.name}_{dtype.numpy_name}"
    return name if value.name and name not in module.reserved else None


def _convert(module: Module, value: Value, uses: Sequence[Use], dtype: DType) -> None:
    """Have the uses read one Cast of the value."""
    if not uses:
        return
    anchor = _first_reader(value, [user for user, _ in uses])
    assert anchor.region is not None
    result = Value(_name(module, value, dtype), TensorType(dtype, value.shape))
    opset = opsets_of(anchor.region)[""]
    Op("Cast", [value], [result], {"to": make_attribute(int(dtype))}, version=opset).move_before(anchor)
    raw_rewire(uses, result)


def _first_reader(value: Value, users: Sequence[Op]) -> Op:
    """Where a Cast goes: into a branch that holds all its readers, but never into a loop."""
    region = value.region
    while True:
        outer = {op for user in users if (op := user.ancestor_in(region)) is not None}
        first = min(outer, key=lambda op: (op.is_terminator, op.order))
        branches = first.regions if len(outer) == 1 and first.kind == "If" else ()
        region = next((arm for arm in branches if all(user.ancestor_in(arm) for user in users)), None)
        if region is None:
            return first


def _drop_if_needless(cast: Op) -> None:
    x, result = cast.operands[0], cast.result
    if result.kept:
        return
    if x.dtype == result.dtype and x.dtype in (DType.FLOAT16, DType.FLOAT):
        raw_rewire(result.uses, x)
    elif narrows(cast) and (source := float16_source(x)) is not None and x.dtype == DType.FLOAT:
        raw_rewire(result.uses, source)
    if not result.uses:
        cast.raw_erase()
