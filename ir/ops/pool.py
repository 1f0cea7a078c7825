"""The pools: each reduces a window, or the whole, of each channel of an image."""

from __future__ import annotations

from ..dims.expressions import at_least
from ..graph.raw_builder import RawBuilder
from ..graph.value import Value
from ..types.dtypes import DType
from ..types.value_types import Shape, TensorType
from .base.construction import rank_of
from .base.conversion import Earlier, Editor, Steps
from .base.facts import Inferred, like
from .base.marks import decomposition, lowers_from, raises_to
from .base.operator import operator
from .base.refusal import require
from .base.traits import Trait
from .windows import WINDOW_ATTRIBUTES, Window, Windowed


@operator("AveragePool GlobalAveragePool", Trait.AVERAGES | Trait.ROUNDS_FREELY)
@operator("LpPool GlobalLpPool", Trait.ROUNDS_FREELY)
@operator("MaxPool GlobalMaxPool")
class Pool(Windowed):
    traits = Trait.POOLS
    equation = "n c ... -> n c ..."

    @property
    def is_global(self) -> bool:
        return "Global" in self.op.op_type

    @property
    def counts_padding(self) -> bool:
        """Whether an average counts the padding, as zeros."""
        return bool(self.op.attr("count_include_pad"))

    @property
    def keeps_constants(self) -> bool:
        """Whether the average of a tensor that is filled with one number is that same number.

        It is not if a window counts padding, or may contain only padding.
        """
        window = self.window
        if not window.padded_axes and not window.ceil_mode:
            return not self.counts_padding or self._fits(window)
        if self.counts_padding or window.is_dilated:
            return False
        return not window.ceil_mode or not (window.padded_axes or window.skips_elements)

    def _fits(self, window: Window) -> bool:
        """With a stride, onnxruntime also pools an image that is smaller than the window, as if padded."""
        if self.x.shape is None or len(sizes := self.x.shape[2:]) != len(window.kernel):
            return False
        axes = zip(sizes, window.kernel, window.strides, strict=False)
        return all(stride == 1 or at_least(size, taps) for size, taps, stride in axes)

    def result_shape(self, image: Shape) -> Shape:
        return *image[:2], *([1] * len(image[2:]) if self.is_global else self.spatial_sizes(image[2:]))

    def infer(self) -> Inferred:
        x = self.op.operands[0]
        shape = x.shape and self.result_shape(x.shape)
        return [like(x, shape), TensorType(DType.INT64, shape)]

    @decomposition(only="GlobalAveragePool GlobalMaxPool")
    def global_pool_as_reduction(self, build: RawBuilder) -> Value:
        """GlobalAveragePool and GlobalMaxPool -> ReduceMean and ReduceMax over the spatial axes."""
        require(rank_of(self.x) > 2, "its operand is not an image")
        kind = "ReduceMax" if self.op.kind == "GlobalMaxPool" else "ReduceMean"
        return build.op(kind, self.x, axes=list(range(2, rank_of(self.x))))

    @raises_to(2, only="GlobalLpPool LpPool")
    def whole_exponent(self, edit: Editor) -> Steps:
        p = edit.literal("p", 2.0)
        require(float(p).is_integer(), "its p is not a whole number")
        yield
        edit.update(p=int(p))

    @lowers_from(22, only="AveragePool LpPool MaxPool")
    def no_window_in_padding(self, form: Earlier) -> None:
        """With ceil_mode, a last window that starts behind the input is now left out."""
        window, shape = self.window, self.x.shape
        form.literal("ceil_mode")  # refuses an attribute that a caller sets
        if not window.ceil_mode or window.pads_by_size:
            return
        for name in WINDOW_ATTRIBUTES:
            form.literal(name)
        rank = len(window.kernel)
        sizes = shape[2:] if shape else (None,) * rank
        for size, width, stride, dilation, low, high in zip(
            sizes,
            window.kernel,
            window.strides,
            window.dilations,
            window.pads,
            window.pads[rank:],
            strict=False,
        ):
            span = (width - 1) * dilation + 1
            overhang = (span - size - low - high) % stride if isinstance(size, int) else stride - 1
            require(high + overhang < span, "that leaves out a last window in the padding")
