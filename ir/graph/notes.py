"""What the IR's text says in a note at its end, because it would clutter the lines of the ops."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from ..types.encoding import TypeWriter
from ..types.value_types import Declaration, Type
from ..wire import codec, fields
from .attributes import FIELDS, Attribute
from .metadata import entry_field, entry_in

# Keys with their values. A key may be repeated.
Note: TypeAlias = list[tuple[str, Any]]
# The keys for the fields of one kind of message. Any other field is kept under the key `raw`.
Keys: TypeAlias = Mapping[str, int]


def _keys(message: Any, **more: int) -> Keys:
    return {"doc": message.DOC_STRING, "metadata": message.METADATA_PROPS, **more}


OP, GRAPH, FUNCTION, VALUE = map(_keys, (fields.Node, fields.Graph, fields.Function, fields.ValueInfo))
TENSOR, ATTRIBUTE = _keys(fields.Tensor, label=fields.Tensor.NAME), {"doc": fields.Attribute.DOC_STRING}
MODEL = _keys(
    fields.Model,
    domain=fields.Model.DOMAIN,
    model_version=fields.Model.MODEL_VERSION,
    producer_name=fields.Model.PRODUCER_NAME,
    producer_version=fields.Model.PRODUCER_VERSION,
)
_MODELLED = (
    fields.Attribute.TYPE,
    fields.Attribute.REF_ATTR_NAME,
    *(number for _, number in FIELDS.values()),
)


def encoded_field(key: str, value: Any, keys: Keys) -> bytes:
    """Raises a ValueError if the entry does not describe a field."""
    match key, value:
        case "raw", str():
            raw = bytes.fromhex(value)
            if codec.is_message(raw):
                return raw
        case "metadata", (str(name), str(text)) if key in keys:
            return entry_field(keys[key], name, text)
        case "model_version", int() if key in keys:
            return codec.int_field(keys[key], value)
        case _, str() if key in keys and key not in ("metadata", "model_version"):
            return codec.text_field(keys[key], value)
    raise ValueError(key)


def of_fields(extra: bytes, keys: Keys) -> Note:
    note: Note = []
    for field in codec.split(extra):
        key = next((key for key, number in keys.items() if number == field.number), "raw")
        value: Any = field.payload.decode(errors="surrogateescape")
        if key == "metadata":
            value = entry_in(field.payload)
        elif key == "model_version":
            value = codec.signed(field.payload)
        is_exact = key != "raw" and encoded_field(key, value, keys) == field.whole
        note.append((key, value) if is_exact else ("raw", field.whole.hex()))
    return note


def of_attribute(attribute: Attribute) -> Note:
    return of_fields(codec.without_fields(attribute.encoded or attribute.extra, *_MODELLED), ATTRIBUTE)


def plainly(type_: Type | None) -> bytes:
    """The encoding that a type gets if no file has given it one."""
    return b"" if type_ is None else TypeWriter().type(type_)


def of_declaration(declared: Declaration | None, shown: Type | None) -> Note:
    """What the type that is shown does not tell. `encoded` holds only while the type is still `plain`."""
    if declared is None:
        return []
    plain = plainly(declared.type)
    note: Note = [("declared", declared.type)] * (plain != plainly(shown))
    if declared.encoded not in (None, plain):
        note += [("plain", plain.hex()), ("encoded", (declared.encoded or b"").hex())]
    return note + [("binding", 1)] * declared.is_binding + of_fields(declared.extra, VALUE)
