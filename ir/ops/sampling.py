"""GridSample and RoiAlign: they read an image at computed coordinates."""

from __future__ import annotations

from .base.conversion import Earlier, Editor, Steps
from .base.marks import lowers_from, raises_to
from .base.operator import Operator, Uncounted, operator
from .base.refusal import require

_NEW_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_OLD_COORDINATES = {"coordinate_transformation_mode": "output_half_pixel"}

operator("AffineGrid")(Uncounted)


@operator("GridSample")
class GridSample(Operator):
    equation = "n c * *, n h w * -> n c h w"

    @raises_to(20)
    def new_mode(self, edit: Editor) -> Steps:
        mode = edit.literal("mode")
        yield
        edit.update(mode=_NEW_MODES.get(mode, mode))

    @lowers_from(20)
    def of_images(self, form: Earlier) -> None:
        mode = form.literal("mode")
        require(4 in (self.x.rank, self.op.operand(1).rank), "for a rank other than 4")
        form.update(mode={new: old for old, new in _NEW_MODES.items()}.get(mode, mode))


@operator("RoiAlign")
class RoiAlign(Operator):
    @raises_to(16)
    def state_old_coordinates(self, edit: Editor) -> Steps:
        return edit.pin(_OLD_COORDINATES)

    @lowers_from(16)
    def only_old_coordinates(self, form: Earlier) -> None:
        form.unpin(_OLD_COORDINATES)
