"""TypeProto and ValueInfoProto to types and declarations."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..ir.dims.expressions import Dim, named, names_a_size, unknown
from ..ir.types.dtypes import DType
from ..ir.types.value_types import (
    Declaration,
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    SparseTensorType,
    TensorType,
    Type,
)
from .messages import rest, take_text, text

if TYPE_CHECKING:
    from onnx import TypeProto, ValueInfoProto


class TypeReader:
    """Reads types. Most of a model's types repeat, so each distinct one is read once."""

    def __init__(self) -> None:
        self._known: dict[bytes, Declaration] = {}
        self._unknowns = 0

    def declaration(self, proto: ValueInfoProto) -> tuple[str | None, Declaration]:
        """Consume a ValueInfoProto."""
        name = take_text(proto, "name")
        if not proto.HasField("type"):
            return name, Declaration(None, None, rest(proto))
        if (declared := self._known.get(key := proto.SerializeToString())) is None:
            before, type_ = self._unknowns, self.type(proto.type)
            declared = Declaration(type_, proto.type.SerializeToString(), rest(proto, "type"))
            if self._unknowns == before:
                self._known[key] = declared
        return name, declared

    def _dim(self, value: int | None, name: str) -> Dim:
        if value is not None and value >= 0:
            return value
        if names_a_size(name):
            return named(name)
        self._unknowns += 1
        return unknown()

    def type(self, proto: TypeProto) -> Type | None:
        match which := proto.WhichOneof("value"):
            case "tensor_type" | "sparse_tensor_type":
                tensor = getattr(proto, which)
                dims = tuple(
                    self._dim(dim.dim_value if dim.HasField("dim_value") else None, text(dim.dim_param))
                    for dim in tensor.shape.dim[:]
                )
                made = TensorType if which == "tensor_type" else SparseTensorType
                return made(DType(tensor.elem_type), dims if tensor.HasField("shape") else None)
            case "sequence_type":
                return SequenceType(self.type(proto.sequence_type.elem_type))
            case "optional_type":
                return OptionalType(self.type(proto.optional_type.elem_type))
            case "map_type":
                return MapType(DType(proto.map_type.key_type), self.type(proto.map_type.value_type))
            case "opaque_type":
                return OpaqueType(text(proto.opaque_type.domain), text(proto.opaque_type.name))
        return None
