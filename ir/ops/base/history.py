"""The opsets that changed operators, where more than one module needs to know.

`ir.attributes.MOVED` lists the attributes that became operands.
"""

from __future__ import annotations

from ...graph.attributes import MOVED
from ...types.value_types import OptionalType, SequenceType

# For an operator, the opset that changed the defaults of these attributes, and what held until then.
OLD_DEFAULTS: dict[str, tuple[int, dict[str, object]]] = {
    "Concat": (4, {"axis": 1}),
    "Selu": (6, {"alpha": 1.6732, "gamma": 1.0507}),
    "RoiAlign": (16, {"coordinate_transformation_mode": "output_half_pixel"}),
    "HammingWindow": (29, {"alpha": 25 / 46, "beta": 21 / 46}),
}
# For an operator, the opset that renamed its modes, and the new name for each old one.
RENAMED_MODES = {"GridSample": (20, {"bilinear": "linear", "bicubic": "cubic"})}

# Before this opset, broadcasting is one-sided and set by attributes.
NUMPY_BROADCASTING = 7
# From this opset on, a Slice has steps, and its bounds are operands.
SLICE_OPERANDS_SINCE = MOVED["Slice", "steps"][0]
# From this opset on, a Reshape has `allowzero`, so its target can hold a dimension of 0.
ALLOW_ZERO_SINCE = 14
# From these opsets on, Identity takes more than tensors. It never takes a map.
IDENTITY_SINCE: dict[type, int] = {OptionalType: 16, SequenceType: 14}
# Before this opset, these operators took all axes from `axis` on as one.
ONE_AXIS_SINCE, SOFTMAXES = 13, ("Hardmax", "LogSoftmax", "Softmax")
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
