"""How a Resize or Upsample samples each axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from ..dims.expressions import Dim
from ..graph.op import Op
from ..graph.value import ABSENT, Value
from ..tensors.tensor import SMALL
from .base.axes import normal_axes

RESIZES = ("Resize", "Upsample")
# This opset added the region of interest, the sizes and the choice of coordinates.
_GENERAL_SINCE = 11
_T = TypeVar("_T")


class Resize(NamedTuple):
    """A Resize or Upsample of any opset. A part that is not known, or does not fit the others, is None."""

    op: Op
    x: Value
    mode: str
    # The `coordinate_transformation_mode`.
    coordinates: str
    # Each is `ABSENT` if it is omitted, also where an empty tensor stands for that.
    scales_operand: Value
    sizes_operand: Value

    @staticmethod
    def of(op: Op) -> Resize:
        if op.version < _GENERAL_SINCE:
            coordinates, operands = "asymmetric", (op.operand(1), ABSENT)
        else:
            coordinates = op.attr("coordinate_transformation_mode", "half_pixel")
            operands = op.operand(2), op.operand(3)
        scales, sizes = (ABSENT if operand.shape == (0,) else operand for operand in operands)
        return Resize(op, op.operand(0), op.attr("mode", "nearest"), coordinates, scales, sizes)

    @property
    def rank(self) -> int | None:
        """The rank of x, which the number of scales also tells."""
        if self.x.rank is not None or self.op.attr("axes"):
            return self.x.rank
        listed = self._listed_scales()
        return None if listed is None else len(listed)

    @property
    def axes(self) -> tuple[int, ...] | None:
        """The axes that the scales or sizes are listed for. An empty `axes` counts as an absent one."""
        rank = self.rank
        return normal_axes(self.op.attr("axes") or range(rank or 0), rank)

    @property
    def scales(self) -> tuple[float, ...] | None:
        """The factor for every axis of x, if the op is given scales."""
        if self.sizes_operand is not ABSENT:
            return None
        return self._spread(self._listed_scales(), [1.0] * (self.rank or 0))

    @property
    def sizes(self) -> tuple[Dim, ...] | None:
        """The dimension of every axis of the result, if the op is given sizes and uses them unchanged."""
        if self.x.shape is None or not self.stretches:
            return None
        return self._spread(self.sizes_operand.elements(), self.x.shape)

    @property
    def stretches(self) -> bool:
        """Whether the sizes are used as given, rather than as bounds on a result of the same aspect ratio."""
        return bool(self.op.attr("keep_aspect_ratio_policy", "stretch") == "stretch")

    @property
    def crops(self) -> bool:
        """Whether only a region of interest is sampled, with `extrapolation_value` outside of x."""
        return self.coordinates == "tf_crop_and_resize"

    @property
    def rounding(self) -> str | None:
        """The `nearest_mode`. Before it existed, enlarging took the lower index and shrinking the upper."""
        if self.op.version >= _GENERAL_SINCE:
            return str(self.op.attr("nearest_mode", "round_prefer_floor"))
        scales = self.scales
        if self.op.op_type == "Upsample" or (scales is not None and all(scale >= 1 for scale in scales)):
            return "floor"
        return "ceil" if scales is not None and all(scale <= 1 for scale in scales) else None

    @property
    def resampled_axes(self) -> tuple[int, ...] | None:
        """In order, the axes along which the result may differ from x. The others are copied."""
        axes, source, result = self.axes, self.x.shape, self.op.result.shape
        if axes is None:
            return None
        # These two modes move the samples even at a factor of one.
        if self.crops or self.coordinates == "tf_half_pixel_for_nn":
            return tuple(range(self.rank or 0))
        if (scales := self.scales) is not None:
            return tuple(axis for axis, scale in enumerate(scales) if scale != 1)
        if self.sizes_operand is ABSENT or not self.stretches or source is None or result is None:
            return tuple(sorted(axes))
        return tuple(axis for axis in sorted(axes) if source[axis : axis + 1] != result[axis : axis + 1])

    @property
    def interpolated_axes(self) -> tuple[int, ...]:
        """The axes along which onnxruntime weighs neighbours, by 0 if the axis is only copied."""
        rank = self.rank or 0
        if self.mode == "nearest":
            return ()
        if rank == 4 and 1 in (self.resampled_axes or ()):
            return 1, 2
        return tuple(range(2 if rank > 3 else 0, rank))

    def _listed_scales(self) -> Sequence[float] | None:
        tensor = self.scales_operand.tensor
        if tensor is None or not tensor.readable or tensor.nbytes > SMALL:
            return self.op.attr("scales") or None
        return list(tensor.array().ravel().tolist()) or None

    def _spread(self, listed: Sequence[_T] | None, others: Sequence[_T]) -> tuple[_T, ...] | None:
        """The values listed for the named axes, with `others` for the remaining axes."""
        axes = self.axes
        if listed is None or axes is None or len(listed) != len(axes):
            return None
        named = dict(zip(axes, listed, strict=True))
        return tuple(named.get(axis, other) for axis, other in enumerate(others))
