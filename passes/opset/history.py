"""Changes in the operators' history that both raising and lowering need. `ir.attributes.MOVED` is another."""

from __future__ import annotations

from ...ir.module import Module, opsets_of

# For an operator, the opset that changed the defaults of these attributes, and what held until then.
OLD_DEFAULTS: dict[str, tuple[int, dict[str, object]]] = {
    "Concat": (4, {"axis": 1}),
    "Selu": (6, {"alpha": 1.6732, "gamma": 1.0507}),
    "RoiAlign": (16, {"coordinate_transformation_mode": "output_half_pixel"}),
    "HammingWindow": (29, {"alpha": 25 / 46, "beta": 21 / 46}),
}
# For an operator, the opset that renamed its modes, and the new name for each old one.
RENAMED_MODES = {"GridSample": (20, {"bilinear": "linear", "bicubic": "cubic"})}

# Before this opset, these operators took all axes from `axis` on as one.
ONE_AXIS_SINCE, SOFTMAXES = 13, "Hardmax LogSoftmax Softmax"
# Before this opset, empty tensors stood for the operands of Resize that can now be omitted.
RESIZE_OMITS_SINCE = 13
# From this opset on, a Split without sizes states the number of its parts, and the last may be smaller.
COUNTED_PARTS_SINCE = 18
# From this opset on, the axis of a DFT is its third operand, and its default is -2 and not 1.
DFT_AXIS_SINCE = 20
# Before this opset, the scale and bias of a GroupNormalization had one element for each group.
SCALE_BY_CHANNEL_SINCE = 21
# From this opset on, the first operand of a Gemm may have any rank.
BATCHED_GEMM_SINCE = 29


def highest_opset(module: Module) -> int:
    """The standard opset of the main graph, or that of a function if it is later."""
    return max(opsets_of(root).get("", 0) for root in module.roots)
