"""Types and declarations to TypeProto and ValueInfoProto."""

from __future__ import annotations

from collections.abc import Collection

from ..dims.expressions import INT64_MAX, Dim, dim_text
from ..wire import fields
from ..wire.codec import bytes_field, int_field, repeated, text_field
from .value_types import (
    Declaration,
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    TensorType,
    Type,
)


class TypeWriter:
    """Encodes types. `names` are the named dimensions, which no formula may be mistaken for.

    If `names` is None, only static dimensions are written.
    """

    def __init__(self, names: Collection[str] | None = ()) -> None:
        self._names = names
        self._known: dict[Type, bytes] = {}

    def _dim(self, dim: Dim) -> bytes:
        if isinstance(dim, int):
            return int_field(fields.TensorShapeDimension.DIM_VALUE, dim) if 0 <= dim <= INT64_MAX else b""
        # An unknown may differ between the iterations of a loop, so it gets no name.
        if self._names is None or not all(symbol.name for symbol in dim.symbols):
            return b""
        text = dim_text(dim)
        if text in self._names and dim.atom not in dim.symbols:
            return b""
        return text_field(fields.TensorShapeDimension.DIM_PARAM, text)

    def type(self, type_: Type) -> bytes:
        if (encoded := self._known.get(type_)) is None:
            encoded = self._known[type_] = bytes_field(*self._variant(type_))
        return encoded

    def _element(self, field: int, type_: Type | None) -> bytes:
        return b"" if type_ is None else bytes_field(field, self.type(type_))

    def _variant(self, type_: Type) -> tuple[int, bytes]:
        """The field of a TypeProto that holds this kind of type, and its contents."""
        match type_:
            case SequenceType():
                return fields.Type.SEQUENCE_TYPE, self._element(fields.TypeSequence.ELEM_TYPE, type_.element)
            case OptionalType():
                return fields.Type.OPTIONAL_TYPE, self._element(fields.TypeOptional.ELEM_TYPE, type_.element)
            case MapType():
                key = int_field(fields.TypeMap.KEY_TYPE, type_.key)
                return fields.Type.MAP_TYPE, key + self._element(fields.TypeMap.VALUE_TYPE, type_.element)
            case OpaqueType():
                domain = text_field(fields.TypeOpaque.DOMAIN, type_.domain)
                return fields.Type.OPAQUE_TYPE, domain + text_field(fields.TypeOpaque.NAME, type_.name)
        encoded = int_field(fields.TypeTensor.ELEM_TYPE, type_.dtype)
        if type_.shape is not None:
            dims = repeated(bytes_field, fields.TensorShape.DIM, map(self._dim, type_.shape))
            encoded += bytes_field(fields.TypeTensor.SHAPE, dims)
        is_dense = isinstance(type_, TensorType)
        return fields.Type.TENSOR_TYPE if is_dense else fields.Type.SPARSE_TENSOR_TYPE, encoded

    def value_info(self, name: str | None, declared: Declaration) -> bytes:
        encoded = declared.encoded
        if encoded is None and declared.type is not None:
            encoded = self.type(declared.type)
        return (
            text_field(fields.ValueInfo.NAME, name)
            + (b"" if encoded is None else bytes_field(fields.ValueInfo.TYPE, encoded))
            + declared.extra
        )


def is_complete(type_: Type | None) -> bool:
    """Whether a type says enough to be written: all but the shape."""
    if isinstance(type_, SequenceType | OptionalType | MapType):
        return is_complete(type_.element)
    return type_ is not None and (isinstance(type_, OpaqueType) or bool(type_.dtype))
