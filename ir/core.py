"""Values, ops and regions: the three mutable classes of the IR.

A user's edit goes through `editing` or `assigning`, which validate it and invalidate the inferred facts that
depended on the old state. The passes keep those facts correct themselves, so they use `store`, `rewire`,
`discard` and the like.
"""

from .op import NEWEST_OPSET, Op, full_name, has_references, kind_of
from .region import Port, Region
from .value import ABSENT, MAX_ELEMENTS, TRACKED_TYPES, Value, declared_type, set_declared, store, store_type

__all__ = [
    "ABSENT",
    "MAX_ELEMENTS",
    "NEWEST_OPSET",
    "TRACKED_TYPES",
    "Op",
    "Port",
    "Region",
    "Value",
    "declared_type",
    "full_name",
    "has_references",
    "kind_of",
    "set_declared",
    "store",
    "store_type",
]
