"""Converting the chosen units to a narrower type, with Casts where the two types meet."""

from __future__ import annotations

from collections.abc import Sequence, Set

import attrs

from ....ir.graph.coercion import make_attribute
from ....ir.graph.module import Module, opsets_of
from ....ir.graph.op import Op
from ....ir.graph.region import Port, Region
from ....ir.graph.value import Value, raw_rewire, store
from ....ir.tensors import pieces
from ....ir.tensors.tensor import SMALL, Tensor
from ....ir.types.dtypes import DType
from ....ir.types.value_types import Declaration, OptionalType, SequenceType, TensorType, Type, retyped
from .units import TYPE_ATTRIBUTES, Narrowing, Unit, Use


def retype(
    module: Module, roots: Sequence[Region], change: Narrowing, chosen: Sequence[Unit], stored: Set[Value]
) -> None:
    """`stored` are constants that become narrow whoever reads them."""
    for root in roots:
        if "" not in opsets_of(root):
            opsets_of(root)[""] = max(opsets_of(other).get("", 0) for other in roots)
    regions = [region for root in roots for region in root.regions()]
    values = [value for region in regions for value in region.values() if change.applies_to(value)]
    narrow_reads = {use for unit in chosen for use in unit.reads}
    made_narrow = {value for unit in chosen for value in unit.makes if not change.source(value)}
    for unit in chosen:
        if not unit.passes and unit.op.kind in TYPE_ATTRIBUTES and unit.op.result in made_narrow:
            _set_type_attribute(unit.op, change.narrow)
        for op, index in unit.reads:
            if op.is_terminator and op.region is not None:
                port = op.region.ports[index]
                op.region.ports[index] = Port(port.name, declared_as(port.declared, change.narrow))
    for value in values:
        uses = [use for use in value.uses if not change.is_moot_for(use[0])]
        narrow = [use for use in uses if use in narrow_reads or change.is_done_by(use[0])]
        wide = [use for use in uses if use not in narrow_reads and not change.is_done_by(use[0])]
        if value in made_narrow or value in stored:
            tensor = value.tensor
            set_element_type(value, change.narrow)
            if value in stored and tensor is not None and value.home is not None:
                _store(value, converted(tensor, change.narrow), value.home)
            _convert(module, value, wide, change.wide)
        elif any(use in narrow_reads for use in narrow):
            _serve(module, value, narrow, change)
    for op in [op for region in regions for op in region.ops if op.kind == "Cast"][::-1]:
        _drop_if_needless(op, change)


def _serve(module: Module, value: Value, uses: list[Use], change: Narrowing) -> None:
    """Give the uses a narrow value. A large constant that is also read wide is stored once, and cast."""
    tensor, home = value.tensor, value.home
    if (source := change.source(value)) is not None:
        raw_rewire(uses, source)
    elif tensor is None or home is None or not value.is_constant:
        _convert(module, value, uses, change.narrow)
    elif len(uses) == len(value.uses) and not value.kept:
        set_element_type(value, change.narrow)
        _store(value, converted(tensor, change.narrow), home)
    elif tensor.nbytes <= SMALL:
        raw_rewire(uses, copy := Value(_name(module, value, change.narrow)))
        _store(copy, converted(tensor, change.narrow), home)
    else:
        _convert(module, value, uses, change.narrow)


def converted(tensor: Tensor, dtype: DType) -> Tensor:
    piece = pieces.elementwise(lambda part: part.astype(dtype.numpy))
    return Tensor.pieced(dtype, tensor.shape, piece, [tensor])


def _store(value: Value, tensor: Tensor, home: Region) -> None:
    if value.home is None:
        home.add_initializer(value, tensor)
    else:
        # It keeps its place, so that the file is read in order.
        dict.__setitem__(home.initializers, value, tensor)
    value.make_constant(tensor)


def _set_type_attribute(op: Op, dtype: DType) -> None:
    name = TYPE_ATTRIBUTES[op.kind]
    if name != "value":
        op.attributes[name] = make_attribute(int(dtype))
    else:
        op.attributes[name] = make_attribute(converted(op.attr(name) or Tensor.of([0]), dtype))


def _of_elements(type_: Type | None, dtype: DType) -> Type | None:
    if isinstance(type_, SequenceType | OptionalType):
        return attrs.evolve(type_, element=_of_elements(type_.element, dtype))
    return TensorType(dtype, type_.shape) if isinstance(type_, TensorType) else type_


def declared_as(declared: Declaration | None, dtype: DType) -> Declaration | None:
    return declared and retyped(declared, _of_elements(declared.type, dtype))


def set_element_type(value: Value, dtype: DType) -> None:
    store(value, "type", _of_elements(value.type, dtype))
    store(value, "tensor", None)
    value.declared, value.fill = declared_as(value.declared, dtype), None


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


def _drop_if_needless(cast: Op, change: Narrowing) -> None:
    x, result = cast.operands[0], cast.result
    if result.kept:
        return
    if x.dtype == result.dtype and x.dtype in change:
        raw_rewire(result.uses, x)
    elif change.is_done_by(cast) and (source := change.source(x)) is not None and x.dtype == change.wide:
        raw_rewire(result.uses, source)
    if not result.uses:
        cast.raw_erase()
