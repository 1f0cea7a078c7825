"""The weights of linear maps, as formulas over stored tensors that are evaluated in pieces."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ....ir.tensors import windows
from ....ir.tensors.recipe import PIECE
from ....ir.tensors.tensor import Tensor
from ....ir.types.dtypes import Array, DType

# A factor that is smaller than its product by this much is cheap to read again for each piece.
_THIN = 4


class Kernel(NamedTuple):
    """Weights by output channel, by input channel within its group, and by tap. A matrix has one tap."""

    outputs: int
    inputs: int
    groups: int
    taps: int
    # All taps for these outputs and these positions within a group.
    read: Callable[[Array, Array], Array]
    # The tensors that it reads, each as often as one evaluation reads it.
    sources: tuple[Tensor, ...] = ()

    @staticmethod
    def of(tensor: Tensor, groups: int = 1, *, transposed: bool = False) -> Kernel:
        """A stored weight, with its outputs on axis 0 unless it is `transposed`."""
        outputs, width, *space = tensor.shape[::-1] if transposed else tensor.shape

        def read(rows: Array, columns: Array) -> Array:
            if transposed:
                return tensor.window((columns, rows)).T[..., None]
            return tensor.window((rows, columns, *windows.whole(space))).reshape(len(rows), len(columns), -1)

        return Kernel(outputs, width * groups, groups, math.prod(space), read, (tensor,))

    @staticmethod
    def mean(channels: int, taps: int) -> Kernel:
        """The mean of each channel's taps. With one tap that is the identity."""
        return Kernel(
            channels, channels, channels, taps, lambda rows, at: np.full((len(rows), len(at), taps), 1 / taps)
        )

    @property
    def width(self) -> int:
        """The inputs of one group."""
        return self.inputs // self.groups

    @property
    def size(self) -> int:
        """The elements, which are also the multiply-adds for one position of the result."""
        return self.outputs * self.width * self.taps

    def scaled(self, scale: Array | float) -> Kernel:
        """With a factor for all outputs, or one for each."""
        if np.all(scale == 1):
            return self
        factors = np.broadcast_to(np.asarray(scale, np.float64), (self.outputs,))
        return self._replace(read=lambda rows, at: self.read(rows, at) * factors[rows, None, None])

    def regrouped(self, groups: int) -> Kernel:
        """The same map in fewer groups, with zeros between the old ones."""
        if groups == self.groups:
            return self

        def read(rows: Array, columns: Array) -> Array:
            blocks = rows // (self.outputs // self.groups) % (self.groups // groups)
            inside = blocks[:, None] == columns // self.width
            return np.where(inside[..., None], self.read(rows, columns % self.width), 0)

        return self._replace(groups=groups, read=read)

    def plus(self, others: Sequence[tuple[Kernel, Array]]) -> Kernel:
        """The sum with kernels of as many groups. Each comes with the taps of this one that it covers."""

        def read(rows: Array, columns: Array) -> Array:
            total = self.read(rows, columns).astype(np.float64)
            for other, taps in others:
                total[..., windows.as_slice(taps)] += other.read(rows, columns)
            return total

        sources = (*self.sources, *(source for other, _ in others for source in other.sources))
        return self._replace(read=read, sources=sources)

    def then(self, other: Kernel) -> Kernel:
        """The product with the kernel that is applied next.

        One of the two has a single tap, and the number of groups of one divides that of the other.
        """
        groups, taps = min(self.groups, other.groups), self.taps * other.taps
        first, second = self.regrouped(groups), other.regrouped(groups)

        def read(rows: Array, columns: Array) -> Array:
            total = np.zeros((len(rows), len(columns), taps))
            owners = rows // (second.outputs // groups)
            step = max(PIECE // max(len(rows) * second.taps, len(columns) * first.taps), 1)
            for group in range(owners.min(), owners.max() + 1):
                places = np.flatnonzero(owners == group)
                for start in range(0, second.width if len(places) else 0, step):
                    inner = np.arange(start, min(start + step, second.width))
                    left = second.read(rows[places], inner).astype(np.float64)
                    part = np.tensordot(left, first.read(inner + group * second.width, columns), (1, 0))
                    total[windows.as_slice(places)] += part.swapaxes(1, 2).reshape(len(places), -1, taps)
            return total

        made = Kernel(second.outputs, first.inputs, groups, taps, read)
        # Each piece reads a factor again. Counting that keeps nested products from taking exponential time.
        passes = -(-made.size // PIECE)
        sources = [k.sources * (passes if k.size * _THIN > made.size else 1) for k in (self, other)]
        return made._replace(sources=sources[0] + sources[1])

    def offset(self, shift: Array) -> Array:
        """What a shift of each input channel adds to each output, where no tap reads padding."""
        total = np.zeros(self.outputs)
        by_group, step = shift.reshape(self.groups, -1), max(PIECE // (self.width * self.taps), 1)
        for start in range(0, self.outputs if shift.any() else 0, step):
            rows = np.arange(start, min(start + step, self.outputs))
            weights = self.read(rows, np.arange(self.width)).sum(2, np.float64)
            total[rows] = (weights * by_group[rows // (self.outputs // self.groups)]).sum(1)
        return total

    def tensor(self, dtype: DType, space: tuple[int, ...] = (), *, transposed: bool = False) -> Tensor:
        """The weight to store, with its taps in this shape. The inverse of `of`."""

        def piece(window: windows.Window, *_: Tensor) -> Array:
            if transposed:
                return self.read(window[1], window[0])[..., 0].T
            taps = windows.as_slice(windows.offsets(window[2:], windows.strides_of(space)))
            return self.read(window[0], window[1])[..., taps].reshape(windows.shape_of(window))

        shape = (self.width, self.outputs) if transposed else (self.outputs, self.width, *space)
        return Tensor.pieced(dtype, shape, piece, self.sources)
