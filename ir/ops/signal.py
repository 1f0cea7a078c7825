"""The Fourier transforms and their window functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..dims.expressions import floordiv
from ..graph.raw_builder import RawBuilder
from ..graph.value import ABSENT, Value
from ..types.dtypes import FLOATS, Array, DType
from .base.conversion import Earlier, Editor, Steps
from .base.facts import Inferred, elements, like, unknowns
from .base.kernels import Deferred, eager, in_floats
from .base.marks import lowers_from, raises_to
from .base.operator import OnScalars, Uncounted, kernel, operator
from .base.refusal import require
from .base.traits import Trait

# From this opset on, the axis of a DFT is its third operand, and its default is -2 and not 1.
_AXIS_OPERAND_SINCE = 20
_OLD_HAMMING = {"alpha": 25 / 46, "beta": 21 / 46}


@operator("DFT", Trait.ROUNDS_FREELY)
class DFT(Uncounted):
    default_axis = 1

    @raises_to(_AXIS_OPERAND_SINCE)
    def axis_as_operand(self, edit: Editor) -> Steps:
        if is_stated := "axis" in self.op.attributes:
            edit.check_movable("axis", DType.INT64)
        yield
        edit.put(
            2, edit.as_value("axis", DType.INT64) if is_stated else edit.constant(self.axis, DType.INT64)
        )

    @lowers_from(_AXIS_OPERAND_SINCE)
    def axis_as_attribute(self, form: Earlier) -> None:
        operand, rank = form.take(2), self.x.rank
        (axis,) = (-2,) if operand is ABSENT else operand.elements() or (None,)
        require(isinstance(axis, int) and (axis >= 0 or rank), "with a computed axis")
        form.update(axis=axis % rank if isinstance(axis, int) and rank else axis)


@operator("STFT", Trait.ROUNDS_FREELY)
class STFT(Uncounted):
    equation = "n ... -> n ..."

    @property
    def is_irregular(self) -> bool:
        """Exporters write a real signal without its last axis, and onnxruntime's loader accepts that."""
        signal, step, window, length = map(self.op.operand, range(4))
        is_real = signal.shape is None or signal.shape[2:] in ((), (1,))
        return not is_real or window.rank not in (None, 1) or bool(step.rank or length.rank)

    def infer(self) -> Inferred:
        op, signal = self.op, self.x
        step = elements(op.operands[1])
        length = elements(op.operand(3)) or op.operand(2).shape  # or that of the window
        if not signal.shape or not length or not step:
            return like(signal, unknowns(4))
        frame = length[0]
        bins = floordiv(frame, 2) + 1 if op.attr("onesided", 1) else frame
        return like(signal, (signal.shape[0], floordiv(signal.shape[1] - frame, step[0]) + 1, bins, 2))


@operator("BlackmanWindow HannWindow")
class CosineWindow(OnScalars):
    @property
    def gives_floats(self) -> bool:
        return self.op.attr("output_datatype", DType.FLOAT) in FLOATS

    def specified_operands(self, build: RawBuilder) -> list[Value]:
        require(self.gives_floats, "its function rounds in float32 before it truncates to integers")
        return super().specified_operands(build)


@operator("HammingWindow")
class HammingWindow(CosineWindow):
    @raises_to(29)
    def state_old_coefficients(self, edit: Editor) -> Steps:
        return edit.pin(_OLD_HAMMING)

    @lowers_from(29)
    def only_old_coefficients(self, form: Earlier) -> None:
        form.unpin(_OLD_HAMMING)


@kernel("STFT", data=1)
def short_time_fourier(
    signal: Array, step: Array, window: Array | None = None, length: Any = None, *, onesided: int = 1
) -> Deferred:
    """The last axis holds the real and imaginary parts. onnxruntime lets a real signal omit that axis."""
    signal = signal[..., None] if signal.ndim == 2 else signal
    width, hop = length.item() if window is None else len(window), step.item()
    batch, samples, parts = signal.shape
    require(0 < width <= samples and hop > 0, "the frames do not fit the signal")
    require(parts == 1 or (parts == 2 and not onesided), "a complex signal has no one-sided transform")
    frames, bins = (samples - width) // hop + 1, width // 2 + 1 if onesided else width

    def compute() -> Array:
        numbers = in_floats(signal) @ np.array([1, 1j])[:parts]
        framed = np.lib.stride_tricks.sliding_window_view(numbers, width, 1)[:, ::hop]
        spectrum = np.fft.fft(framed if window is None else framed * in_floats(window))[..., :bins]
        return np.stack([spectrum.real, spectrum.imag], -1)

    return eager((batch, frames, bins, 2), signal.dtype, compute, batch * frames * width * width.bit_length())
