"""Values, ops and regions: the three mutable classes of the IR.

A user's edit goes through `editing` or `assigning`, which validate it and invalidate the inferred facts that
depended on the old state. The passes keep those facts correct themselves, so they use `store`, `rewire`,
`discard` and the like.
"""

from .op import NEWEST_OPSET, Op, domain_key, full_name, has_references, is_opaque, kind_of, ops_inside
from .region import Port, Region, required_inputs
from .value import (
    ABSENT,
    MAX_ELEMENTS,
    TRACKED_TYPES,
    Value,
    declared_type,
    keep_type,
    set_declared,
    store,
    store_type,
)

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
    "domain_key",
    "full_name",
    "has_references",
    "is_opaque",
    "keep_type",
    "kind_of",
    "ops_inside",
    "required_inputs",
    "set_declared",
    "store",
    "store_type",
]
