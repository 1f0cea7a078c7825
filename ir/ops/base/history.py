"""The opsets that changed operators, where more than one module needs to know.

`ir.graph.attributes.MOVED` lists the attributes that became operands.
"""

from __future__ import annotations

from ...graph.attributes import MOVED
from ...types.value_types import OptionalType, SequenceType

# Before this opset, broadcasting is one-sided and set by attributes.
NUMPY_BROADCASTING = 7
# From this opset on, a Slice has steps, and its bounds are operands.
SLICE_OPERANDS_SINCE = MOVED["Slice", "steps"][0]
# From this opset on, an axis or an index may count from the end.
NEGATIVE_SINCE = 11
# From this opset on, a Reshape has `allowzero`, so its target can hold a dimension of 0.
ALLOW_ZERO_SINCE = 14
# From these opsets on, Identity takes more than tensors. It never takes a map.
IDENTITY_SINCE: dict[type, int] = {OptionalType: 16, SequenceType: 14}
