"""How the IR's text spells words, types, tensors and attributes. docs/text.md describes the syntax."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ..dims.expressions import Symbol, dim_text
from ..errors import printable
from ..tensors.storage import Unresolved
from ..tensors.tensor import Placement, SparseTensor, Tensor
from ..types.dtypes import DType
from ..types.value_types import MapType, OpaqueType, OptionalType, SequenceType, TensorType, Type
from ..wire import codec, fields
from . import notes
from .attributes import ELEMENT_KINDS, Attribute, Kind

WORD = r"[A-Za-z_][A-Za-z0-9_.]*"
_PLAIN_WORD = re.compile(rf"(?!(?:_|return|opset)\Z){WORD}")
INLINE_ELEMENTS = 8
# An abridged text shows this many elements and characters. A whole one lists a tensor of up to so many bytes.
_SHOWN_ELEMENTS, _SHOWN_TEXT, _LISTED_BYTES = 64, 80, 1024


def word(text: str) -> str:
    return text if _PLAIN_WORD.fullmatch(text) else quoted(text)


def quoted(text: str) -> str:
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


class Literals:
    """Unless it is `whole`, the text abridges long literals and has no notes.

    The data of a large tensor is left out, unless there is a `place` to say where it goes.
    """

    def __init__(self, *, whole: bool = False, place: Placement | None = None) -> None:
        self._whole, self._place = whole, place
        self._unknowns: dict[object, int] = {}
        self._notes: dict[str, int] = {}

    def _mark(self, describe: Callable[[], notes.Note], space: str = " ") -> str:
        """The reference to a note, if there is anything to say."""
        if not self._whole or not (note := describe()):
            return ""
        text = ", ".join(f"{key}={self._item(value)}" for key, value in note)
        return f"{space}!{self._notes.setdefault(text, len(self._notes) + 1)}"

    def _symbol(self, symbol: Symbol) -> str:
        if symbol.name:
            return word(symbol.name)
        if symbol.origin is None:
            return "?"
        return f"?{self._unknowns.setdefault(symbol.origin, len(self._unknowns) + 1)}"

    def type(self, type_: Type | None) -> str:
        match type_:
            case None:
                return "?"
            case SequenceType():
                return f"sequence<{self.type(type_.element)}>"
            case OptionalType():
                return f"optional<{self.type(type_.element)}>"
            case MapType():
                return f"map<{type_.key.short}, {self.type(type_.element)}>"
            case OpaqueType():
                return f"opaque<{quoted(type_.domain)}, {quoted(type_.name)}>"
        shape = type_.shape
        dims = "..." if shape is None else ", ".join(dim_text(dim, self._symbol) for dim in shape)
        text = f"{type_.dtype.short}[{dims}]"
        return text if isinstance(type_, TensorType) else f"sparse<{text}>"

    def tensor(self, tensor: Tensor | SparseTensor, about: notes.Note | None = None) -> str:
        """`about` describes the constant for which the tensor stands."""
        if isinstance(tensor, SparseTensor):
            parts = ", ".join(self.tensor(part) if part else "_" for part in (tensor.values, tensor.indices))
            return f"sparse{list(tensor.shape)}({parts})" + self._mark(
                lambda: notes.of_fields(tensor.extra, {}), ""
            )
        type_ = tensor.dtype.short + (str(list(tensor.shape)) if tensor.shape else "")
        extra = codec.without_fields(tensor.extra, fields.Tensor.EXTERNAL_DATA, fields.Tensor.DATA_LOCATION)
        return (
            type_
            + self._data(tensor)
            + self._mark(lambda: (about or []) + notes.of_fields(extra, notes.TENSOR), "")
        )

    def _data(self, tensor: Tensor) -> str:
        storage = tensor.storage
        is_listed = tensor.size <= _SHOWN_ELEMENTS or (
            self._whole and (tensor.nbytes <= _LISTED_BYTES or tensor.dtype == DType.STRING)
        )
        if is_listed and tensor.readable and (items := self._elements(tensor)) is not None:
            return f"{{{', '.join(items)}}}"
        entries = (
            dict(storage.entries) if isinstance(storage, Unresolved) else self._place and self._place(tensor)
        )
        if entries:
            location, offset = quoted(entries.get("location", "")), printable(entries.get("offset", "0"))
            return f"<{tensor.nbytes:,} bytes in {location} at {offset}>"
        if (is_listed or self._place) and not isinstance(storage, Unresolved):
            return f'<"{b"".join(tensor.chunks()).hex()}">'
        return f"<{tensor.nbytes:,} bytes>"

    def _elements(self, tensor: Tensor) -> list[str] | None:
        """None if numbers would not give the same bits, as for a NaN with a payload."""
        array = tensor.array().ravel()
        if array.dtype.kind == "c":
            return None
        if "float" not in tensor.dtype.numpy_name:
            return list(map(self._item, array))
        items = list(map(str, array))
        with np.errstate(all="ignore"):
            return (
                items
                if np.array(items, np.float64).astype(array.dtype).tobytes() == array.tobytes()
                else None
            )

    def _item(self, item: Any) -> str:
        if isinstance(item, bytes):
            item = item.decode(errors="surrogateescape")
        if isinstance(item, str):
            return (
                quoted(item)
                if self._whole or len(item) <= _SHOWN_TEXT
                else f"{quoted(item[:_SHOWN_TEXT])}..."
            )
        if isinstance(item, Tensor | SparseTensor):
            return self.tensor(item)
        if isinstance(item, tuple):
            return f"[{', '.join(map(self._item, item))}]"
        if item is None or isinstance(item, Type):
            return self.type(item)
        if isinstance(item, float):
            return short if np.float32(float(short := str(np.float32(item)))) == item else repr(item)
        return str(item)

    def _attribute(self, attribute: Attribute) -> str:
        kind, items = attribute.kind, () if attribute.kind == Kind.GRAPHS else attribute.items
        if attribute.reference is not None:
            text = f"@{word(attribute.reference)}"
        elif not items:
            text = "[]" if kind in ELEMENT_KINDS else "_"
        elif not self._whole and len(items) > INLINE_ELEMENTS * (2 if kind == Kind.INTS else 1):
            text = f"<{len(items):,} {kind.name.lower()}>"
        else:
            text = self._item(items if kind in ELEMENT_KINDS else attribute.value)
        # The kind also keeps this note apart from that of a tensor.
        mark = self._mark(lambda: notes.of_attribute(attribute))
        return f"{text} as {kind.name.lower()}{mark}" if mark or not items else text
