"""Constant tensors, whose contents are read only when asked for."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import numpy as np

from ..errors import ModelError
from ..types.dtypes import Array, DType, dtype_of
from ..types.value_types import MAX_RANK
from . import pieces, recipe, windows
from .pieces import Piece
from .recipe import Recipe
from .storage import FileSpan, Unresolved
from .windows import Window

Buffer: TypeAlias = bytes | bytearray | memoryview
Storage: TypeAlias = bytes | tuple[bytes, ...] | FileSpan | Recipe | Unresolved

# A tensor of up to this many bytes is kept in memory; a larger one is read anew each time.
SMALL = 4096
CHUNK = 1 << 20
_MAX_RECIPE_STEPS = 32
_SAMPLE = 64
_MINOR = 16
# This limit of NumPy binds even an empty array.
_MAX_ELEMENTS = 2**58
_MAX_ARRAY_RANK = 32 if np.__version__.startswith("1.") else MAX_RANK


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
        """`compute(*arrays of sources)`, put off until it is needed if it is large, and then done whole."""

        def evaluate() -> Array:
            with np.errstate(all="ignore"):
                array = np.asarray(compute(*(source.array() for source in sources)))
                return array.astype(dtype.numpy, copy=False).reshape(shape)

        return Tensor(dtype, shape, Recipe(evaluate, _steps(sources)))._settled()

    @staticmethod
    def pieced(dtype: DType, shape: tuple[int, ...], piece: Piece, sources: Sequence[Tensor]) -> Tensor:
        """The tensor whose windows are `piece(window, *sources)`. A large one is never in memory whole."""

        if 0 in shape:
            return Tensor.of(np.empty(shape, dtype.numpy))
        steps, small = _steps(sources), min(math.prod(shape) // _MINOR, recipe.PIECE)
        # One small source that is evaluated whole must not force that on a large result.
        sources = [s if s.piecewise or s.size > small else Tensor.of(s.array()) for s in sources]

        def evaluate(window: Window) -> Array:
            with np.errstate(all="ignore"):
                array = np.asarray(piece(window, *sources), dtype.numpy)
            sizes = windows.shape_of(window)
            return array if array.shape == sizes else np.broadcast_to(array, sizes)

        if all(source.piecewise for source in sources):
            made = Recipe.over(
                evaluate, steps, piece, [s.storage for s in sources if isinstance(s.storage, Recipe)]
            )
        else:
            made = Recipe(lambda: evaluate(windows.whole(shape)), steps)
        return Tensor(dtype, shape, made)._settled()

    def _settled(self) -> Tensor:
        """A recipe is evaluated at once if it is small or the end of a long chain."""
        if self.dtype == DType.STRING or self.nbytes <= SMALL or self.steps > _MAX_RECIPE_STEPS:
            return Tensor.of(self._computed())
        return self

    def _computed(self) -> Array:
        assert isinstance(self.storage, Recipe)
        if not self.storage.piecewise:
            return self.storage.compute()
        return self.storage.window([range(size) for size in self.shape], self.dtype.numpy)

    @property
    def steps(self) -> int:
        """The recipes that one evaluation runs."""
        return self.storage.steps if isinstance(self.storage, Recipe) else 0

    @property
    def piecewise(self) -> bool:
        """Whether the cost of reading a window depends on its own size, and not on that of the tensor."""
        if isinstance(self.storage, Recipe):
            return self.storage.piecewise
        return self.dtype.bits >= 8 and not isinstance(self.storage, tuple)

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
        """Whether `array` works: the data is available, and NumPy supports its type and rank."""
        if self._array is not None:
            return True
        return self.is_at_hand and self.dtype.has_numpy and len(self.shape) <= _MAX_ARRAY_RANK

    @property
    def is_at_hand(self) -> bool:
        """False for a segment, a type from a later ONNX, or external data that was not found."""
        if isinstance(self.storage, tuple):
            return len(self.storage) == self.size
        whole = self.dtype.bits > 0 and self.nbytes == packed_size(self.dtype, self.size)
        return whole and not isinstance(self.storage, Unresolved)

    def array(self) -> Array:
        """The elements, read-only."""
        if self._array is not None:
            return self._array
        if not self.is_at_hand:
            raise ModelError("a tensor's data is not available; load the model from its file")
        if len(self.shape) > _MAX_ARRAY_RANK:
            raise ModelError(
                f"a tensor has more than the {_MAX_ARRAY_RANK} axes that this NumPy supports; upgrade NumPy"
            )
        if isinstance(self.storage, Recipe):
            array = self._computed().view()
        elif isinstance(self.storage, tuple):
            array = np.array(self.storage, object).reshape(self.shape)
        else:
            array = _unpack(self.read(0, self.nbytes), self.dtype, self.size).reshape(self.shape)
        array.flags.writeable = False
        if array.nbytes <= SMALL:
            self._array = array
        return array

    def window(self, window: Window) -> Array:
        """The elements at every combination of the positions given for each axis. Do not write to them."""
        storage, sizes = self.storage, windows.shape_of(window)
        if 0 in sizes:
            return np.empty(sizes, self.dtype.numpy)
        if self.piecewise and isinstance(storage, Recipe):
            return storage.window(window, self.dtype.numpy)
        large = bool(sizes) and self.nbytes > SMALL
        if large and isinstance(storage, FileSpan) and self.piecewise and self.readable:
            return windows.read(storage, self.dtype.numpy, self.shape, window)
        return windows.select(self.array(), window)

    def is_finite(self) -> bool:
        """Whether no element is NaN or infinite. It reads them all."""
        return all(np.isfinite(block).all() for _, block in self.reshaped(self.shape or (1,)).row_blocks())

    def row_blocks(self) -> Iterator[tuple[slice, Array]]:
        """`(rows, self.array()[rows])` for a few positions of axis 0 at a time, and at least one."""
        count, width = self.shape[0], max(math.prod(self.shape[1:]), 1)
        band, step = max(self._band // width, 1), max(recipe.PIECE // width, 1)
        for first in range(0, count, band):
            rows = np.arange(first, min(first + band, count))
            array = self.window((rows, *windows.whole(self.shape[1:])))
            for start in range(0, len(rows), step):
                stop = min(start + step, len(rows))
                yield slice(first + start, first + stop), array[start:stop].copy()
            del array

    @property
    def _band(self) -> int:
        """The elements to take at once when all are read in order."""
        if not self.piecewise or self.dtype.bits < 8:
            return self.size
        transposed = isinstance(self.storage, Recipe) and self.storage.transposed
        return recipe.BAND * 8 // self.dtype.bits if transposed else recipe.PIECE

    def read(self, start: int, length: int) -> Buffer:
        """Part of the raw bytes."""
        storage = self.storage
        if isinstance(storage, FileSpan):
            return storage.file.read(storage.offset + start, length)
        if isinstance(storage, Recipe) and storage.piecewise and self.dtype.bits >= 8:
            width = self.dtype.bits // 8
            flat = np.arange(start // width, min(-(-(start + length) // width), self.size))
            part = pieces.Reshaping((self.size,))((flat,), self)
            return pack(part, self.dtype)[start % width :][:length]
        whole = memoryview(storage) if isinstance(storage, bytes) else pack(self.array(), self.dtype)
        return whole[start : start + length]

    def chunks(self) -> Iterator[Buffer]:
        """The raw bytes in parts of `CHUNK`. A stored or piecewise tensor is never in memory whole."""
        if not isinstance(self.storage, Recipe):
            total = self.nbytes
            yield from (self.read(start, min(CHUNK, total - start)) for start in range(0, total, CHUNK))
            return
        pending, band = bytearray(), self._band
        for box in windows.slabs(self.shape, band):
            ranges = [range(cut.start, cut.stop) for cut in box]
            data = pack(
                self.array() if band >= self.size else self.storage.window(ranges, self.dtype.numpy),
                self.dtype,
            )
            while data:
                room = CHUNK - len(pending)
                pending += data[:room]
                data = data[room:]
                if len(pending) == CHUNK:
                    yield pending
                    pending = bytearray()
            del data
        if pending:
            yield pending

    def sample(self) -> bytes:
        """The first bytes of a stored tensor: enough to tell most tensors apart."""
        return bytes(self.read(0, min(_SAMPLE, self.nbytes)))

    def reshaped(self, shape: tuple[int, ...]) -> Tensor:
        """The same bytes under another shape."""
        if isinstance(self.storage, Recipe):
            return Tensor.pieced(self.dtype, shape, pieces.Reshaping(shape), [self])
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


# Decides whether a tensor's bytes go to a data file, and gives its external_data entries if so.
Placement: TypeAlias = Callable[[Tensor], Mapping[str, str] | None]


def shape_fault(dtype: DType, shape: tuple[int, ...]) -> str | None:
    """Why a file cannot hold such a tensor."""
    if not dtype or min(shape, default=0) < 0:
        return "has no element type or a negative dimension"
    is_huge = len(shape) > MAX_RANK or (0 in shape and math.prod(filter(None, shape)) > _MAX_ELEMENTS)
    return "has a shape that no array can have" if is_huge else None


def packed_size(dtype: DType, count: int) -> int:
    return (count * dtype.bits + 7) // 8


def _encoded(item: object) -> bytes:
    if isinstance(item, bytes):
        return item
    if isinstance(item, str):
        return item.encode(errors="surrogateescape")
    raise TypeError(f"{item!r} is not a valid tensor element")


def pack(array: Array, dtype: DType) -> memoryview:
    """The raw_data of an array. Elements below a byte fill the low bits first."""
    native = array
    if not (array.flags.c_contiguous and array.dtype.isnative):
        native = np.empty(array.shape, array.dtype if array.dtype.isnative else dtype.numpy)
        windows.assign(native, array)
    flat = native.reshape(-1).view(np.uint8)
    if dtype.bits < 8:
        bits = np.unpackbits(flat[:, None], axis=1, count=dtype.bits, bitorder="little")
        flat = np.packbits(bits, bitorder="little")
    return flat.data


def _steps(sources: Sequence[Tensor]) -> int:
    return 1 + sum(source.steps for source in sources)


def _unpack(data: Buffer, dtype: DType, count: int) -> Array:
    if dtype.bits >= 8:
        return np.frombuffer(data, dtype.numpy)
    bits = np.unpackbits(np.frombuffer(data, np.uint8), count=count * dtype.bits, bitorder="little")
    return np.packbits(bits.reshape(count, dtype.bits), axis=1, bitorder="little").view(dtype.numpy)
