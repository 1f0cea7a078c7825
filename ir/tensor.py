"""Constant tensors, whose contents are read only when asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from .dtypes import Array, DType, dtype_of
from .errors import ModelError
from .recipe import Recipe
from .storage import FileSpan, Unresolved

Buffer: TypeAlias = bytes | bytearray | memoryview
Storage: TypeAlias = bytes | tuple[bytes, ...] | FileSpan | Recipe | Unresolved

# A tensor of up to this many bytes is kept in memory; a larger one is read anew each time.
SMALL = 4096
CHUNK = 1 << 20
_MAX_RECIPE_STEPS = 32
_SAMPLE = 64
_TILE = 128


@attrs.define(eq=False, repr=False)
class Tensor:
    """An immutable dense tensor. Make one with `Tensor.of`, read it with `array`."""

    dtype: DType
    shape: tuple[int, ...]
    storage: Storage
    # The typed field that the source used instead of raw_data, and its packed payload.
    typed: tuple[int, bytes | FileSpan] | None = None
    extra: bytes = b""
    _array: Array | None = attrs.field(default=None, init=False)

    @staticmethod
    def of(data: Any, dtype: DType | None = None) -> Tensor:
        """A tensor with a copy of an array, a list or a scalar."""
        array = np.asarray(data, None if dtype is None else dtype.numpy)
        dtype = dtype_of(array.dtype)
        if dtype == DType.STRING:
            items = array.ravel().tolist()
            return Tensor(dtype, array.shape, tuple(_encoded(item) for item in items))
        return Tensor(dtype, array.shape, bytes(pack(array, dtype)))

    @staticmethod
    def derived(
        dtype: DType, shape: tuple[int, ...], compute: Callable[..., Array], sources: Sequence[Tensor]
    ) -> Tensor:
        """`compute(*arrays of sources)`, put off until it is needed if it is large."""

        def evaluate() -> Array:
            with np.errstate(all="ignore"):
                array = np.asarray(compute(*(source.array() for source in sources)))
                return array.astype(dtype.numpy, copy=False).reshape(shape)

        steps = 1 + sum(s.storage.steps for s in sources if isinstance(s.storage, Recipe))
        tensor = Tensor(dtype, shape, Recipe(evaluate, steps))
        if dtype == DType.STRING or tensor.nbytes <= SMALL or steps > _MAX_RECIPE_STEPS:
            return Tensor.of(evaluate())
        return tensor

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take in a file."""
        storage = self.storage
        if isinstance(storage, bytes):
            return len(storage)
        if isinstance(storage, tuple):
            return sum(len(item) + 2 for item in storage)
        return storage.length if isinstance(storage, FileSpan) else packed_size(self.dtype, self.size)

    @property
    def readable(self) -> bool:
        """False for a segment, a type from a later ONNX, or external data that was not found."""
        if isinstance(self.storage, tuple):
            return len(self.storage) == self.size
        whole = self.dtype.bits > 0 and self.nbytes == packed_size(self.dtype, self.size)
        return whole and not isinstance(self.storage, Unresolved)

    def array(self) -> Array:
        """The elements, read-only."""
        if self._array is not None:
            return self._array
        if not self.readable:
            raise ModelError("a tensor's data is not at hand; load the model from its file")
        if isinstance(self.storage, Recipe):
            array = self.storage.compute().view()
        elif isinstance(self.storage, tuple):
            array = np.array(self.storage, object).reshape(self.shape)
        else:
            array = _unpack(self.read(0, self.nbytes), self.dtype, self.size).reshape(self.shape)
        array.flags.writeable = False
        if array.nbytes <= SMALL:
            self._array = array
        return array

    def read(self, start: int, length: int) -> Buffer:
        """Part of the raw bytes."""
        storage = self.storage
        if isinstance(storage, FileSpan):
            return storage.file.read(storage.offset + start, length)
        whole = memoryview(storage) if isinstance(storage, bytes) else pack(self.array(), self.dtype)
        return whole[start : start + length]

    def chunks(self) -> Iterator[Buffer]:
        """The raw bytes in pieces of `CHUNK`, so that a stored tensor is never in memory whole."""
        total = self.nbytes
        array = self.array() if isinstance(self.storage, Recipe) else None
        if array is not None and array.ndim == 2 and not array.flags.c_contiguous and self.dtype.bits >= 8:
            yield from _transposed_chunks(array, self.dtype)
            return
        whole = None if array is None else pack(array, self.dtype)
        for start in range(0, total, CHUNK):
            length = min(CHUNK, total - start)
            yield self.read(start, length) if whole is None else whole[start : start + length]

    def sample(self) -> bytes:
        """The first bytes of a stored tensor: enough to tell most tensors apart."""
        return bytes(self.read(0, min(_SAMPLE, self.nbytes)))

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        """The same bytes under another shape."""
        if isinstance(self.storage, Recipe):
            return Tensor.derived(self.dtype, shape, lambda array: array, [self])
        return Tensor(self.dtype, shape, self.storage, self.typed)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype.short}{list(self.shape)})"


@attrs.frozen(eq=False)
class SparseTensor:
    """`values` at `indices` (flat, or one row of coordinates each) and zero elsewhere."""

    values: Tensor | None
    indices: Tensor | None
    shape: tuple[int, ...]
    extra: bytes = b""


def packed_size(dtype: DType, count: int) -> int:
    return (count * dtype.bits + 7) // 8


def _encoded(item: object) -> bytes:
    if isinstance(item, bytes):
        return item
    if isinstance(item, str):
        return item.encode(errors="surrogateescape")
    raise TypeError(f"{item!r} is no tensor element")


def pack(array: Array, dtype: DType) -> memoryview:
    """The raw_data of an array. Elements below a byte fill the low bits first."""
    native = np.ascontiguousarray(array, None if array.dtype.isnative else dtype.numpy)
    flat = native.reshape(-1).view(np.uint8)
    if dtype.bits < 8:
        bits = np.unpackbits(flat[:, None], axis=1, count=dtype.bits, bitorder="little")
        flat = np.packbits(bits, bitorder="little")
    return flat.data


def _transposed_chunks(matrix: Array, dtype: DType) -> Iterator[Buffer]:
    """Reorder a few rows at a time and in tiles: no second copy of the matrix, and few cache misses."""
    rows, columns = matrix.shape
    step, left_over = max(4 * CHUNK // max(columns * matrix.itemsize, 1), 1), b""
    for row in range(0, rows, step):
        slab = np.empty((min(step, rows - row), columns), matrix.dtype)
        for column in range(0, columns, _TILE):
            slab[:, column : column + _TILE] = matrix[row : row + step, column : column + _TILE]
        data = memoryview(left_over + pack(slab, dtype))
        end = len(data) if row + step >= rows else len(data) - len(data) % CHUNK
        yield from (data[start : start + CHUNK] for start in range(0, end, CHUNK))
        left_over = bytes(data[end:])


def _unpack(data: Buffer, dtype: DType, count: int) -> Array:
    if dtype.bits >= 8:
        return np.frombuffer(data, dtype.numpy)
    bits = np.unpackbits(np.frombuffer(data, np.uint8), count=count * dtype.bits, bitorder="little")
    return np.packbits(bits.reshape(count, dtype.bits), axis=1, bitorder="little").view(dtype.numpy)
