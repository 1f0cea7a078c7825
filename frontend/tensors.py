"""TensorProto to Tensor. The message is consumed."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import attrs
import numpy as np

from ..ir.errors import ModelError
from ..ir.tensors.storage import FileSpan, Unresolved
from ..ir.tensors.tensor import SparseTensor, Storage, Tensor, pack, packed_size, shape_fault
from ..ir.types.dtypes import DType
from ..ir.wire import codec, fields
from .external import DataFiles
from .messages import rest, take_text, text
from .scanner import Scanner

if TYPE_CHECKING:
    from onnx import SparseTensorProto, TensorProto

# Every other type is in `int32_data`.
_TYPED_FIELDS = {
    **dict.fromkeys((DType.FLOAT, DType.COMPLEX64), "float_data"),
    **dict.fromkeys((DType.DOUBLE, DType.COMPLEX128), "double_data"),
    **dict.fromkeys((DType.UINT32, DType.UINT64), "uint64_data"),
    DType.INT64: "int64_data",
}


@attrs.define
class TensorReader:
    """Without `data_files`, external tensors keep their reference and cannot be read."""

    scanner: Scanner | None = None
    data_files: DataFiles | None = None
    saw_external: bool = False

    def dense(self, proto: TensorProto, name: str | None) -> Tensor:
        dtype, shape = DType(proto.data_type), tuple(proto.dims[:])
        name = name or text(proto.name)
        if fault := shape_fault(dtype, shape):
            raise ModelError(f"tensor '{name}' {fault}; export the model again")
        needed = math.prod(shape) if dtype == DType.STRING else packed_size(dtype, math.prod(shape))
        storage: Storage
        typed = None
        if proto.data_location == fields.EXTERNAL:
            self.saw_external = True
            entries = tuple((text(entry.key), text(entry.value)) for entry in proto.external_data)
            storage = Unresolved(entries)
            if self.data_files is not None:
                storage = self.data_files.span(name, dict(entries), needed)
                rest(proto, "external_data", "data_location", "raw_data")
        elif dtype == DType.STRING:
            storage = tuple(proto.string_data)
            proto.ClearField("string_data")
        elif proto.HasField("raw_data"):
            storage = self._resolve(proto.raw_data)
            proto.ClearField("raw_data")
        else:
            storage, typed = self._typed(proto, dtype)
        if not isinstance(storage, Unresolved):
            held = storage.length if isinstance(storage, FileSpan) else len(storage)
            if held != needed and (dtype.bits or dtype == DType.STRING) and not proto.HasField("segment"):
                unit = "strings" if dtype == DType.STRING else "bytes"
                raise ModelError(
                    f"tensor '{name}' holds {held:,} {unit}, but {dtype.short}{list(shape)} takes "
                    f"{needed:,}; the file is damaged, so fetch or export it again"
                )
        return Tensor(dtype, shape, storage, typed, rest(proto, "dims", "data_type"))

    def _resolve(self, payload: bytes) -> bytes | FileSpan:
        return payload if self.scanner is None else self.scanner.resolve(payload)

    def _typed(
        self, proto: TensorProto, dtype: DType
    ) -> tuple[bytes | FileSpan, tuple[int, bytes | FileSpan]]:
        """The raw bytes, and the field as it is to be written again."""
        field = _TYPED_FIELDS.get(dtype, "int32_data")
        number = getattr(fields.Tensor, field.upper())
        # The payload is cut from the wire, since Python floats would change a signalling NaN.
        encoded, at, packed = proto.SerializeToString(), 0, b""
        while at < len(encoded) and not packed:
            found, wire_type, start, at = codec.read_field(encoded, at)
            packed = encoded[start:at] if (found, wire_type) == (number, codec.LENGTH) else b""
        raw = payload = self._resolve(packed)
        if number not in (fields.Tensor.FLOAT_DATA, fields.Tensor.DOUBLE_DATA):
            numbers = np.array(getattr(proto, field)[:], np.uint64 if field == "uint64_data" else np.int64)
            numbers = numbers.astype(f"<u{max(dtype.bits // 8, 1)}")
            raw = bytes(pack(numbers, dtype)) if dtype.bits == 6 else numbers.tobytes()
        proto.ClearField(field)
        return raw, (number, payload)

    def sparse(self, proto: SparseTensorProto, name: str | None) -> SparseTensor:
        values = self.dense(proto.values, name) if proto.HasField("values") else None
        indices = self.dense(proto.indices, name) if proto.HasField("indices") else None
        return SparseTensor(values, indices, tuple(proto.dims), rest(proto, "values", "indices", "dims"))

    def initializer(self, proto: TensorProto) -> tuple[str | None, Tensor]:
        name = take_text(proto, "name")
        return name, self.dense(proto, name)

    def sparse_initializer(self, proto: SparseTensorProto) -> tuple[str | None, SparseTensor]:
        name = take_text(proto.values, "name")
        return name, self.sparse(proto, name)
