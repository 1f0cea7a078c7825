"""Making and editing IR from Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .attributes import ELEMENT_KINDS, MOVED, TYPED_LIKE_DATA, Attribute, Kind
from .core import ABSENT, Op, Port, Region, Value
from .dims import Dim, named, unknown
from .dtypes import DType
from .errors import OptionError
from .module import Module, opsets_of
from .tensor import SparseTensor, Tensor
from .types import Declaration, TensorType, Type

_LIST_KINDS = {element: kind for kind, element in ELEMENT_KINDS.items()}


def tensor_type(dtype: DType, shape: Sequence[Dim | str | None] | None = None) -> TensorType:
    """A tensor type. In the shape, a string names a size and None is an unknown one."""
    if shape is None:
        return TensorType(dtype)
    dims = (unknown() if d is None else named(d) if isinstance(d, str) else d for d in shape)
    return TensorType(dtype, tuple(dims))


def make_attribute(value: Any) -> Attribute:
    """The attribute that holds a Python value. An empty list is a list of ints."""
    match value:
        case Attribute():
            return value
        case int() | np.integer() | np.bool_():
            return Attribute(Kind.INT, int(value))
        case float() | np.floating():
            return Attribute(Kind.FLOAT, float(np.float32(value)))
        case str():
            return Attribute(Kind.STRING, value)
        case bytes():
            return Attribute(Kind.STRING, value.decode(errors="surrogateescape"))
        case np.ndarray():
            return Attribute(Kind.TENSOR, Tensor.of(value))
        case Tensor():
            return Attribute(Kind.TENSOR, value)
        case SparseTensor():
            return Attribute(Kind.SPARSE_TENSOR, value)
        case Region():
            return Attribute(Kind.GRAPH, value)
        case list() | tuple() | range():
            items = [make_attribute(item) for item in value]
            kinds = {item.kind for item in items} or {Kind.INT}
            if kinds == {Kind.INT, Kind.FLOAT}:
                return make_attribute([float(item) for item in value])
            if len(kinds) == 1 and (kind := _LIST_KINDS.get(kinds.pop())):
                return Attribute(kind, tuple(item.value for item in items))
    if isinstance(value, Type):
        return Attribute(Kind.TYPE_PROTO, value)
    raise OptionError(f"{value!r} cannot be an attribute; give a number, text, array, region or list")


class Builder:
    """Adds ops at the end of a module's graph or of a region, or in front of an op."""

    def __init__(self, at: Module | Region | Op) -> None:
        at = at.graph if isinstance(at, Module) else at
        self._anchor = at.terminator if isinstance(at, Region) else at
        self._opsets = opsets_of(self.region)

    @property
    def region(self) -> Region:
        """The region that ops are added to."""
        if self._anchor.region is None:
            raise OptionError(f"{self._anchor.label} was erased; build in front of another op")
        return self._anchor.region

    @property
    def opset(self) -> int:
        """The standard opset in force."""
        return self._opsets.get("", 0)

    def input(self, name: str, type: Type | None) -> Value:
        """Add a parameter to the region."""
        value = Value(name, type, home=self.region)
        self.region.params.append(value)
        return value

    def output(self, value: Value, name: str | None = None, type: Type | None = None) -> None:
        """Add an output to the region. ONNX needs a type on those of the main graph."""
        if type is not None and value.producer is not None:
            value.type, value.declared = type, Declaration(type)
        value.type = value.type or type
        region = self.region
        region.set_outputs([*region.outputs, value], [*region.ports, Port(name or value.name)])

    def constant(self, data: Any, dtype: DType | None = None, *, name: str | None = None) -> Value:
        """A constant from a `Tensor`, an array, a list or a scalar."""
        tensor = data if isinstance(data, Tensor) else Tensor.of(data, dtype)
        value = Value(name, TensorType(tensor.dtype, tensor.shape), tensor=tensor)
        self.region.add_initializer(value, tensor)
        return value

    def subgraph(self, name: str | None = None) -> Builder:
        """A builder for a new region. Pass its `region` as an attribute of an op."""
        inner = Builder(Region(name))
        inner._opsets = self._opsets
        return inner

    def op(self, kind: str, /, *operands: Value | None, **attributes: Any) -> Value:
        """Add an op with one result, and return that. `kind` is `Add` or `domain::Name`.

        None omits an operand or attribute. What a later opset turned into an operand, such as
        `axes`, may be given as a keyword under any opset.
        """
        return self.multi(kind, 1, *operands, **attributes)[0]

    def multi(self, kind: str, count: int, /, *operands: Value | None, **attributes: Any) -> list[Value]:
        """Add an op with `count` results, and return them."""
        domain, _, op_type = kind.rpartition("::")
        version = self._opsets.setdefault(domain, 1)
        inputs = [ABSENT if operand is None else operand for operand in operands]
        made = {}
        for name, value in attributes.items():
            if value is None or value is ABSENT:
                continue
            moved = MOVED.get((kind, name))
            if moved is None or version < moved[0]:
                made[name] = make_attribute(value)
                continue
            if not isinstance(value, Value):
                dtype = inputs[0].dtype or DType.FLOAT if (kind, name) in TYPED_LIKE_DATA else DType.INT64
                value = self.constant([value] if name == "k" else value, dtype)
            inputs += [ABSENT] * (moved[1] + 1 - len(inputs))
            inputs[moved[1]] = value
        while inputs and inputs[-1] is ABSENT and kind != "Loop":  # whose two first operands are required
            inputs.pop()
        op = Op(op_type, inputs, [Value() for _ in range(count)], made, domain, version)
        self._insert(op)
        return list(op.results)

    def _insert(self, op: Op) -> None:
        op.move_before(self._anchor)
