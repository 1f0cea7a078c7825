"""Assignments to documented members of the IR. Each takes effect everywhere, or raises at once."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..dims.expressions import Expr
from ..errors import OptionError
from ..tensors.tensor import SparseTensor, Tensor
from ..types.dtypes import DType
from ..types.value_types import TensorType, Type, may_be_equal, retyped
from .attributes import Attribute, Kind
from .coercion import tensor_of
from .doubts import (
    Doubt,
    edits_of,
    element_type,
    keep_original,
    outdate_results,
    outdate_uses,
    type_source,
    watch,
)
from .edits import check_unused, set_operands, set_operator, set_results
from .module import Module
from .op import Op
from .region import Port, Region
from .sizes import sizing_operands
from .value import ABSENT, MAX_ELEMENTS, TRACKED_TYPES, Value, set_declared, store, stored_data


def assign(target: Value | Op | Region, member: str, new: Any) -> None:
    if target is ABSENT:
        raise OptionError(
            "ABSENT is shared by all omitted operands; give the op a real operand with `set_operand`"
        )
    if member == "name" and not isinstance(new, str | None):
        raise OptionError(f"a name must be a string or None, not {type(new).__name__}; convert it with `str`")
    if isinstance(target, Value) and target.region is None:
        store(target, member, new)  # it is not part of a module yet
    elif (action := _ACTIONS.get((type(target), member))) is not None:
        action(target, new)
    elif member == "name":
        store(target, member, new)
    else:
        raise OptionError(f"`{member}` of {target!r} cannot be assigned; {_REMEDIES[member]}")


def check_name(region: Region, name: object, value: Value | None) -> None:
    """Raise unless `value` can be an input or output of the region under this name."""
    if not isinstance(name, str) or not name:
        raise OptionError(f"an input or output needs a name, not {name!r}")
    if region.parent is None and region.owner is not None:
        inputs = (param for param in region.params if param.name == name)
        outputs = (region.outputs[index] for index, port in enumerate(region.ports) if port.name == name)
        if any(holder is not value for holder in (*inputs, *outputs)):
            raise OptionError(f"another input or output is named '{name}'; rename that one first")


def _rename(value: Value, name: str | None) -> None:
    region = value.region
    assert region is not None
    owner = region.root.owner
    if isinstance(owner, Module) and value.name in owner.pinned and name != value.name:
        raise OptionError(f"annotations or training information refer to '{value.name}'; keep its name")
    places = [index for user, index in value.uses if user is region.terminator]
    is_input = value.producer is None and not value.is_constant and value in region.params
    named = [index for index in places if region.ports[index].name == value.name]
    places = (named or ([] if is_input else sorted(places)[:1])) if name else []
    if places or (is_input and isinstance(region.owner, Module)):
        check_name(region, name, value)
    for index in places:
        region.ports[index] = Port(name, region.ports[index].declared)
    store(value, "name", name)


def check_form(type_: object) -> None:
    if not isinstance(type_, Type):
        raise OptionError(f"{type_!r} is not a type; make one with `tensor_type(dtype, shape)`")
    if isinstance(type_, TensorType):
        sized = isinstance(type_.shape, tuple) and all(isinstance(dim, int | Expr) for dim in type_.shape)
        if not isinstance(type_.dtype, DType) or not (sized or type_.shape is None):
            raise OptionError(f"{type_!r} is malformed; make it with `tensor_type(dtype, shape)`")


def _fits(data: Tensor | SparseTensor, type_: Type | None) -> bool:
    if not isinstance(type_, TensorType) or not isinstance(data, Tensor):
        return type_ is None or isinstance(data, SparseTensor)
    return type_.dtype == data.dtype and (type_.shape is None or may_be_equal(type_.shape, data.shape))


def check_type(value: Value, type_: Type) -> None:
    check_form(type_)
    data = stored_data(value)
    if data is not None and not _fits(data, type_):
        raise OptionError(f"{value.label} holds {data!r}, which is not of that type; give it other data")
    if value.producer is not None and isinstance(type_, TensorType) and type_.dtype:
        source = type_source(value)
        made = source if isinstance(source, DType) else next(filter(None, map(element_type, source)), None)
        if made and made != type_.dtype:
            raise OptionError(
                f"{value.producer.label} gives {made.short}, not {type_.dtype.short}; "
                "change its operands first, or add a Cast"
            )


def _retype(value: Value, type_: Type | None) -> None:
    if type_ is not None:
        check_type(value, type_)
    if value.is_constant:
        return
    assert value.region is not None
    keep_original(value.region)
    if type_ is None and value.home is not None and isinstance(value.home.owner, Module):
        raise OptionError(f"input {value.label} needs a type; `tensor_type(dtype)` leaves the shape open")
    # A first type for a result, as for a vendor op, contradicts nothing that is known.
    changes = type_ != value.type and (value.type is not None or value.producer is None)
    value.contents = value.fill = None
    if value.producer is not None:
        store(value, "tensor", None)
    _declare(value, type_, Doubt.TYPE if changes else Doubt.CONTENTS)


def _declare(value: Value, type_: Type | None, doubt: Doubt) -> None:
    """Update every declaration of the value's type to this type."""
    assert value.region is not None
    outdate_uses(list(value.uses), doubt)
    store(value, "type", type_)
    set_declared(value, type_)
    edits = edits_of(value.region)
    edits.values[value] = Doubt.NONE
    edits.element_types.pop(value, None)
    for user, index in value.uses:
        if user.is_terminator and (region := user.region) is not None and type_ is not None:
            port = region.ports[index]
            region.ports[index] = Port(port.name, retyped(port.declared, type_))
            edits.outputs.pop((region, value), None)


def _as_data(value: Value, data: Any) -> Tensor | SparseTensor:
    """An array has its own element type, and Python's numbers take that of the value."""
    if isinstance(data, SparseTensor):
        return data
    if data is None or isinstance(data, Value):
        raise OptionError(f"{value.label} needs a Tensor or an array; to compute it, use `replace_uses`")
    return tensor_of(data, DType.UNDEFINED if isinstance(data, np.ndarray | np.generic) else value.dtype)


def _set_tensor(value: Value, data: Any) -> None:
    home, op = value.home, value.producer
    if op is not None and op.kind == "Constant" and isinstance(tensor := _as_data(value, data), Tensor):
        watch(op)
        op.attributes = {"value": Attribute(Kind.TENSOR, tensor)}
        outdate_results(op, _doubt(value, tensor))
        value.make_constant(tensor)
    elif op is not None:
        raise OptionError(f"{op.label} computes this value; use `replace_uses(build.constant(...))`")
    elif home is not None and (value.is_constant or value not in home.params):
        set_initializer(home, value, data)
    else:
        raise OptionError(f"{value.label} is an input; give it a default through `region.initializers`")


def _doubt(value: Value, data: Tensor) -> Doubt:
    sets_sizes = data.dtype in TRACKED_TYPES and data.size <= MAX_ELEMENTS
    is_same = value.type == TensorType(data.dtype, data.shape)
    # The scales of Resize and the bounds of Range are floats that set sizes.
    scales = any(value in sizing_operands(user) for user, _ in value.uses)
    return Doubt.CONTENTS if is_same and not sets_sizes and not scales else Doubt.TYPE


def _can_define(region: Region, value: object) -> bool:
    """Whether this is a value that no op and no other region defines."""
    if not isinstance(value, Value) or value is ABSENT:
        return False
    return value.producer is None and value.home in (None, region)


def set_initializer(region: Region, value: Value, given: Any) -> None:
    if not _can_define(region, value):
        raise OptionError(
            f"{value!r} is not an input or initializer of this region; use `module.value` or `build.constant`"
        )
    data = _as_data(value, given)
    keep_original(region)
    if not value.is_constant and value in region.params:
        if not _fits(data, value.type):
            raise OptionError(f"{data!r} does not fit input {value.label}; change the input's type first")
        dict.__setitem__(region.initializers, value, data)
        return
    doubt = _doubt(value, data) if isinstance(data, Tensor) else Doubt.TYPE
    value.home, before = region, value.type
    dict.__setitem__(region.initializers, value, data)
    value.make_constant(data)
    owner = region.root.owner
    if isinstance(owner, Module) and owner.normalized and value.name in owner.pinned:
        store(value, "tensor", None)
    if value.type == before:
        outdate_uses(list(value.uses), doubt)
    else:
        _declare(value, value.type, doubt)


def _set_initializers(region: Region, given: Mapping[Value, Any]) -> None:
    table = region.initializers
    if given is not table:
        table._replace(
            {value: data for value, data in given.items() if table.get(value) is not data}, kept=given
        )


def _set_params(region: Region, given: Iterable[Value]) -> None:
    """A removed input that has a default becomes a constant.

    An added constant keeps its data as the default.
    """
    values, old = list(given), set(region.params)
    for value in values:
        if not _can_define(region, value):
            raise OptionError(f"{value!r} cannot become an input; use `build.input` and `replace_uses`")
        if value not in old and isinstance(region.owner, Module):
            check_name(region, value.name, value)
    if len(staying := set(values)) != len(values):
        raise OptionError("a value can be an input only once; use `build.input` for another")
    for value in old - staying:
        if value not in region.initializers:
            check_unused(value)
    keep_original(region)
    if region.parent is not None:
        watch(region.parent)
    region.raw_set_params(values)
    for value in old - staying:
        if value in region.initializers:
            value.make_constant(region.initializers[value])
        else:
            value.home = None
    for value in staying - old:
        value.home, value.contents, value.fill = region, None, None
        store(value, "tensor", None)
        outdate_uses(list(value.uses), Doubt.CONTENTS)


def _set_kind(op: Op, kind: str) -> None:
    domain, _, op_type = str(kind).rpartition("::")
    set_operator(op, domain, op_type)


def _set_version(op: Op, version: int) -> None:
    if version != op.version:
        raise OptionError(
            "an op takes its version from its domain's opset; use `module.opsets` or `target_opset`"
        )


_ACTIONS: dict[tuple[type, str], Callable[[Any, Any], None]] = {
    (Value, "name"): _rename,
    (Value, "type"): _retype,
    (Value, "tensor"): _set_tensor,
    (Op, "op_type"): lambda op, op_type: set_operator(op, op.domain, op_type),
    (Op, "domain"): lambda op, domain: set_operator(op, domain, op.op_type),
    (Op, "kind"): _set_kind,
    (Op, "version"): _set_version,
    (Op, "operands"): set_operands,
    (Op, "results"): set_results,
    (Region, "params"): _set_params,
    (Region, "initializers"): _set_initializers,
}
_REMEDIES = {
    "producer": "use `replace_uses`",
    "region": "build the op again at the new position",
    "regions": "use `op.set_attr(name, region)`",
}
