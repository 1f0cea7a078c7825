"""Reading types, tensors, attributes and notes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import attrs
import numpy as np

from ..dims import expressions
from ..dims.expressions import INT64_MAX, INT64_MIN, Dim, Expr, named, unknown
from ..errors import ModelError, OptionError
from ..graph import notes
from ..graph.attributes import ELEMENT_KINDS, Attribute, Kind
from ..graph.coercion import attribute_for
from ..graph.metadata import entry_field
from ..graph.value import ABSENT
from ..tensors.storage import FileSpan, Unresolved
from ..tensors.tensor import SparseTensor, Tensor, pack, packed_size, shape_fault
from ..types import value_types as types
from ..types.dtypes import DType
from ..types.value_types import MAX_RANK, Declaration, Shape, TensorType, Type, static
from ..wire import codec, fields
from .tokens import Tokens

# Finds the bytes of a tensor from its name, its external_data entries and its size.
Locate: TypeAlias = Callable[[str, dict[str, str], int], FileSpan]

_DTYPES = {dtype.short: dtype for dtype in DType}
_KINDS = {kind.name.lower(): kind for kind in Kind}
_BOOLEANS = {"True": 1, "False": 0, "true": 1, "false": 0}
_FUNCTIONS = {"min": expressions.minimum, "max": expressions.maximum, "broadcast": expressions.broadcast}
_CONTAINERS: dict[str, Callable[[Type | None], Type]] = {
    "sequence": types.SequenceType,
    "optional": types.OptionalType,
}
# From here on, a number rounds to infinity in float32.
_FLOAT_LIMIT = 2.0**128 - 2.0**103
_ABRIDGED = "this text is abridged here; `print(module)` and a .lir file hold all of it"


class LiteralReader(Tokens):
    """Without `locate`, a tensor in a data file keeps its reference and cannot be read."""

    def __init__(self, text: str, locate: Locate | None) -> None:
        super().__init__(text)
        self._locate, self.has_references = locate, False
        self._unknowns: dict[str, Expr] = {}
        self._notes: dict[str, notes.Note] = {}

    # Notes

    def read_notes(self) -> None:
        """They stand at the end and are read first, so that each reference can be applied at once."""
        self.seek(self.find_notes())
        while self.next:
            if self.next[0] != "!" or self.next in self._notes:
                self.wanted("a note with a number of its own")
            number = self.take()
            self.expect("=")
            self._notes[number] = self.listed(self._entry, "{", "}")
        self.seek(0)

    def _entry(self) -> tuple[str, Any]:
        key = self.word("a key")
        self.expect("=")
        return key, tuple(self.listed(self.string, "[", "]")) if self.next == "[" else self.item()

    def note(self, keys: notes.Keys, **own: Any) -> tuple[dict[str, list[Any]], bytes]:
        """What the note that is referred to here has for the `own` keys, of these classes, and its fields."""
        found: dict[str, list[Any]] = {}
        if self.next[:1] != "!":
            return found, b""
        if self.next not in self._notes:
            self.fail(f"there is no note {self.next[:20]} at the end of the text")
        encoded = []
        for key, value in self._notes[self.next]:
            if key in own and isinstance(value, own[key]):
                found.setdefault(key, []).append(value)
                continue
            try:
                encoded.append(notes.encoded_field(key, value, keys))
            except ValueError:
                self.fail(
                    f"'{key[:20]}' in note {self.next[:20]} has no meaning here, or the wrong kind of value"
                )
        self.take()
        return found, b"".join(encoded)

    def declaration(self) -> Callable[[Type | None], Declaration] | None:
        """Read the note of a value. It gives a declaration once the value's type is known."""
        if self.next[:1] != "!":
            return None
        start = self.position
        own, extra = self.note(notes.VALUE, declared=Type | None, plain=str, encoded=str, binding=int)

        def declare(shown: Type | None) -> Declaration:
            type_, encoded = own.get("declared", [shown])[-1], None
            if "encoded" in own and own.get("plain") == [notes.plainly(type_).hex()]:
                encoded = self._bytes(own["encoded"][-1], start)
            return Declaration(type_, encoded, extra, "binding" in own)

        return declare

    def _bytes(self, digits: str, position: int) -> bytes:
        try:
            return bytes.fromhex(digits)
        except ValueError:
            self.fail("expected pairs of hexadecimal digits", position)

    # Types

    def dim(self) -> Dim:
        terms = [self._term()]
        while self.next in ("+", "-"):
            self.accept("+")
            terms.append(self._term())
        return terms[0] if len(terms) == 1 else self._bounded(expressions.total(terms))

    def _term(self) -> Dim:
        sign, dim = -1 if self.accept("-") else 1, self._factor()
        while self.next in ("*", "//"):
            is_product, other = self.take() == "*", self._factor()
            if not is_product and expressions.at_least(0, other):
                self.fail("a divisor must be positive", self.position - 1)
            dim = self._bounded(dim * other if is_product else expressions.floordiv(dim, other))
        return dim * sign

    def _bounded(self, dim: Dim) -> Dim:
        terms = expressions.terms_of(dim)
        if not all(
            INT64_MIN <= number <= INT64_MAX and len(atoms) <= MAX_RANK for atoms, number in terms.items()
        ):
            self.fail("this dimension is too large", self.position - 1)
        return expressions.from_terms(terms)

    def _factor(self) -> Dim:
        if self.next[:1].isdigit():
            return self.integer(0, -INT64_MIN)
        if self.next[:1] == "?":
            return self._unknown(self.take())
        if self.next != "(" and (self.next not in _FUNCTIONS or self.second != "("):
            return named(self.word("a dimension") or self.fail("a name cannot be empty", self.position - 1))
        start, function = self.position, None if self.next == "(" else _FUNCTIONS[self.take()]
        with self.nested():
            arguments = self.listed(self.dim, "(", ")")
        if len(arguments) != (2 if function else 1):
            self.fail("these parentheses hold the wrong number of dimensions", start)
        return function(*arguments) if function else arguments[0]

    def _unknown(self, token: str) -> Dim:
        """Those with the same number are equal. The printer numbers a symbol that has an origin."""
        if token != "?" and token not in self._unknowns:
            self._unknowns[token] = unknown()
            self._unknowns[token].symbols[0].origin = ABSENT, len(self._unknowns)
        return self._unknowns.get(token) or unknown()

    def _dtype(self) -> DType:
        if later := re.fullmatch("type(-?[0-9]{1,9})", self.next):
            self.take()
            return DType(int(later[1]))
        return _DTYPES[self.take()] if self.next in _DTYPES else self.wanted("a type such as f32[n, 3]")

    def _shape(self) -> Shape | None:
        if self.next == "[" and self.second == "...":
            self.seek(self.position + 2)
            self.expect("]")
            return None
        start, shape = self.position, self.listed(self.dim, "[", "]")
        if any(isinstance(dim, int) and not 0 <= dim <= INT64_MAX for dim in shape):
            self.fail("a dimension is negative or too large; write ? for an unknown one", start)
        return tuple(shape)

    def type(self) -> Type | None:
        if self.second != "<":
            return (
                None if self.second != "[" and self.accept("?") else TensorType(self._dtype(), self._shape())
            )
        kind = self.next if self.next in (*_CONTAINERS, "map", "opaque", "sparse") else self.wanted("a type")
        self.seek(self.position + 2)
        made: Type
        with self.nested():
            if kind == "sparse":
                made = types.SparseTensorType(self._dtype(), self._shape())
            elif kind in _CONTAINERS:
                made = _CONTAINERS[kind](self.type())
            else:
                first: Any = self._dtype() if kind == "map" else self.string()
                self.expect(",")
                made = (
                    types.MapType(first, self.type())
                    if kind == "map"
                    else types.OpaqueType(first, self.string())
                )
        self.expect(">")
        return made

    # Tensors

    def tensor(self) -> Tensor | SparseTensor:
        if not self.accept("sparse"):
            return self.dense()[0]
        start, shape = self.position, static(self._shape())
        parts = self.listed(lambda: None if self.accept("_") else self.dense()[0], "(", ")")
        if shape is None or len(parts) != 2:
            self.fail("write a sparse tensor as sparse[3, 3](values, indices)", start)
        return SparseTensor(parts[0], parts[1], shape, self.note({})[1])

    def dense(self) -> tuple[Tensor, dict[str, list[Any]]]:
        """A tensor, and what its note says about the constant that it stands for."""
        start, dtype = self.position, self._dtype()
        shape = static(self._shape()) if self.next == "[" else ()
        if shape is None or shape_fault(dtype, shape):
            self.fail("a tensor needs an element type, and a shape of numbers that an array can have", start)
        count, reference = math.prod(shape), b""
        needed = count if dtype == DType.STRING else packed_size(dtype, count)
        storage: bytes | tuple[bytes, ...] | FileSpan | Unresolved
        if self.next == "{":
            storage = self._elements(dtype, count)
        elif dtype == DType.STRING or not self.accept("<"):
            self.wanted("'{' and the elements")
        else:
            storage = self._bytes(self.string(), start) if self.next[:1] == '"' else self._span(needed)
            if isinstance(storage, bytes) and len(storage) != needed and dtype.bits:
                self.fail(f"the tensor takes {needed:,} bytes, but {len(storage):,} are given", start)
            if isinstance(storage, Unresolved):
                reference = b"".join(
                    entry_field(fields.Tensor.EXTERNAL_DATA, *pair) for pair in storage.entries
                )
                reference += codec.int_field(fields.Tensor.DATA_LOCATION, fields.EXTERNAL)
            self.expect(">")
        own, extra = self.note(notes.TENSOR, name=str, depth=int)
        return Tensor(dtype, shape, storage, None, extra + reference), own

    def _span(self, needed: int) -> FileSpan | Unresolved:
        """The size that the text states is derived, and is not used."""
        self.several(self.integer)
        self.expect("bytes")
        if not self.accept("in"):
            return Unresolved(())
        start, location = self.position, self.string()
        self.expect("at")
        entries = {"location": location, "offset": str(self.integer()), "length": str(needed)}
        try:
            span = self._locate and self._locate(f"<{needed:,} bytes>", entries, needed)
        except ModelError as failure:
            self.fail(str(failure), start)
        self.has_references |= span is None
        return attrs.evolve(span, external=False) if span else Unresolved(tuple(entries.items()))

    def _elements(self, dtype: DType, count: int) -> bytes | tuple[bytes, ...]:
        start, name = self.position, dtype.numpy_name
        low = -(1 << dtype.bits - 1) if name.startswith("int") else 0
        high = 1 if dtype == DType.BOOL else low + (1 << dtype.bits) - 1

        def element() -> Any:
            if dtype == DType.STRING:
                return self.item(is_text=True).encode(errors="surrogateescape")
            if dtype == DType.BOOL and self.next in _BOOLEANS:
                return _BOOLEANS[self.take()]
            return self.number() if "float" in name else self.integer(low, high)

        if not dtype.has_numpy or "complex" in name:
            self.fail(f'write a tensor of {dtype.short} as its bytes, as in {dtype.short}[1]<"00ff">')
        items = self.listed(element, "{", "}")
        if len(items) != count:
            self.fail(f"the tensor has {count:,} elements, but {len(items):,} are given", start)
        if dtype == DType.STRING:
            return tuple(items)
        wide = np.array(items, np.float64 if "float" in name else np.int64 if low else np.uint64)
        with np.errstate(all="ignore"):
            array = wide.astype(dtype.numpy)
        if (np.isfinite(wide) & ~np.isfinite(array.astype(wide.dtype))).any():
            self.fail(f"an element does not fit {dtype.short}", start)
        return bytes(pack(array, dtype))

    # Attributes

    def item(self, *, is_text: bool = False) -> Any:
        """A number, string, tensor or type."""
        if is_text or self.next[:1] == '"':
            text = self.string()
            return self.fail(_ABRIDGED) if self.next == "..." else text
        if self.next[:1] in "-.0123456789" or self.next in ("inf", "nan"):
            start, number = self.position, self.number()
            is_int64 = isinstance(number, float) or INT64_MIN <= number <= INT64_MAX
            return number if is_int64 else self.fail("this integer does not fit 64 bits", start)
        if self.next == "<":
            self.fail(_ABRIDGED)
        start, is_sparse = self.position, (self.next, self.second) == ("sparse", "[")
        if not is_sparse and not (self.next in _DTYPES and self.second in ("{", "<")):
            type_ = self.type()
            if self.next not in ("{", "<"):
                return type_
        self.seek(start)
        return self.tensor()

    def attribute(self, wanted: Kind | None, item: Callable[[], Any]) -> Attribute:
        """`wanted` is the kind in the operator's schema, so that `alpha=1` is a float."""
        start, reference, value = self.position, None, None
        if self.accept("@"):
            reference = self.word()
        elif not self.accept("_"):
            value = self.listed(item, "[", "]") if self.next == "[" else item()
        if stated := self.accept("as"):
            wanted = _KINDS[self.take()] if self.next in _KINDS else self.wanted("a kind such as ints")
        if value is None or value == []:
            if wanted is None or (value == []) > (wanted in ELEMENT_KINDS):
                self.fail("the kind of this attribute is not known; add one, as in `[] as ints`", start)
            made = Attribute(wanted, None if value is None else (), reference)
        else:
            made = self._holding(value, wanted if wanted in (Kind.FLOAT, Kind.FLOATS) else None, start)
            if stated and made.kind != wanted:
                self.fail(f"this is {made.kind.name.lower()}, and not what it is said to be", start)
        extra = self.note(notes.ATTRIBUTE)[1]
        return attrs.evolve(made, extra=extra) if extra else made

    def _holding(self, value: Any, wanted: Kind | None, start: int) -> Attribute:
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, float) and _FLOAT_LIMIT <= abs(item) < math.inf for item in items):
            self.fail("a number does not fit f32", start)
        try:
            return attribute_for(
                wanted if isinstance(value, list) == (wanted == Kind.FLOATS) else None, "", value
            )
        except OptionError:
            self.fail("a list must hold items of one kind", start)
