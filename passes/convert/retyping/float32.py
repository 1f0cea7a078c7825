"""The pass `float32`: the way back from float16 and bfloat16."""

from __future__ import annotations

import attrs

from ....ir.errors import OptionError
from ....ir.graph.attributes import Kind
from ....ir.graph.coercion import make_attribute
from ....ir.graph.module import Module
from ....ir.graph.op import Op
from ....ir.graph.raw_builder import RawBuilder
from ....ir.graph.region import Port, Region
from ....ir.graph.value import ABSENT, Value, raw_rewire
from ....ir.tensors.tensor import SparseTensor, Tensor
from ....ir.types.dtypes import DType
from ....ir.types.value_types import TensorType, Type, innermost
from ...interface.adapters import retype_ports
from ...options import Options
from .calls import infer_through_calls
from .casts import converted, declared_as, set_element_type

_HALVES = (DType.FLOAT16, DType.BFLOAT16)
_TYPE_ATTRIBUTES = frozenset(
    "to dtype output_dtype output_datatype precision softmax_precision stash_type".split()
)
# Their operators take float32 wherever they take a half.
_DOMAINS = ("", "com.microsoft")


def to_float32(options: Options, module: Module) -> None:
    """Everything becomes float32, and then Casts give the interface and the fixed ops their old types."""
    infer_through_calls(module, options)
    graph, ops = module.graph, module.walk()
    ends = [(param.name, param) for param in graph.params]
    ends += [(port.name, value) for port, value in zip(graph.ports, graph.outputs, strict=True)]
    interface = {str(name): _half_of(value.type) for name, value in ends if _half_of(value.type)}
    defaults = {param: graph.initializers[param] for param in graph.params if param in graph.initializers}
    fixed = {op: [value.dtype for value in _values_of(op)] for op in ops if _is_fixed(op, module)}
    for op in ops:
        if op not in fixed:
            _widen_attributes(op)
    for region in module.regions():
        _widen_values(region)
    for op, dtypes in fixed.items():
        _restore(op, dtypes)
    # A default keeps the type of its input.
    for param in defaults:
        dict.pop(graph.initializers, param)
    retype_ports(graph, interface)
    dict.update(graph.initializers, defaults)


def _half_of(type_: Type | None) -> DType | None:
    element = innermost(type_)
    return element.dtype if isinstance(element, TensorType) and element.dtype in _HALVES else None


def _values_of(op: Op) -> list[Value]:
    return [*op.operands, *op.results]


def _is_fixed(op: Op, module: Module) -> bool:
    """Whether the op reads or makes halves and is not known to do the same in float32."""
    if module.callee(op) or (op.domain in _DOMAINS and op.op_type != "BitCast"):
        return False
    values = [value for value in _values_of(op) if value.name != ""]
    if not any(_half_of(value.type) for value in values):
        return False
    if op.regions or not all(value.dtype for value in values):
        raise OptionError(
            f"{op.label} cannot be converted to float32, since its types are not known; "
            "give it a shape function"
        )
    return True


def _widened(data: Tensor | SparseTensor) -> Tensor | SparseTensor:
    if isinstance(data, SparseTensor):
        return attrs.evolve(data, values=_widened(data.values)) if data.values else data  # type: ignore[arg-type]
    return converted(data, DType.FLOAT) if data.dtype in _HALVES else data


def _widen_attributes(op: Op) -> None:
    for name, held in list(op.attributes.items()):
        if held.reference is not None and name in _TYPE_ATTRIBUTES:
            raise OptionError(
                f"{op.label} cannot be converted to float32, since its caller gives the type; "
                "leave out --keep-functions"
            )
        if held.reference is not None:
            continue
        if held.kind in (Kind.TENSOR, Kind.SPARSE_TENSOR) and (data := _widened(held.value)) != held.value:
            op.attributes[name] = make_attribute(data)
        elif held.kind == Kind.INT and name in _TYPE_ATTRIBUTES and held.value in _HALVES:
            op.attributes[name] = make_attribute(int(DType.FLOAT))


def _widen_values(region: Region) -> None:
    for index, port in enumerate(region.ports):
        if port.declared and _half_of(port.declared.type):
            region.ports[index] = Port(port.name, declared_as(port.declared, DType.FLOAT))
    for value in region.values():
        if not _half_of(value.type):
            continue
        is_constant = value.is_constant
        set_element_type(value, DType.FLOAT)
        if value in region.initializers:
            dict.__setitem__(region.initializers, value, data := _widened(region.initializers[value]))
            if is_constant and isinstance(data, Tensor):
                value.make_constant(data)


def _restore(op: Op, dtypes: list[DType]) -> None:
    for index, (value, dtype) in enumerate(zip(_values_of(op), dtypes, strict=True)):
        if dtype not in _HALVES or value is ABSENT:
            continue
        if index < len(op.operands):
            op.raw_set_operand(index, RawBuilder(op).op("Cast", value, to=int(dtype)))
        else:
            uses = list(value.uses)
            set_element_type(value, dtype)
            raw_rewire(uses, RawBuilder(op.next).op("Cast", value, to=int(DType.FLOAT)))
