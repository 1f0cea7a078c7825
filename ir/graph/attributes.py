"""Attributes of ops, and the table of those that later opsets turned into operands."""

from __future__ import annotations

import enum
from collections.abc import Callable, Container, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from ..wire import fields

if TYPE_CHECKING:
    from .region import Region


class Kind(enum.IntEnum):
    """What an attribute holds, numbered as in `AttributeProto.AttributeType`."""

    UNDEFINED = 0
    FLOAT = 1
    INT = 2
    STRING = 3
    TENSOR = 4
    GRAPH = 5
    FLOATS = 6
    INTS = 7
    STRINGS = 8
    TENSORS = 9
    GRAPHS = 10
    SPARSE_TENSOR = 11
    SPARSE_TENSORS = 12
    TYPE_PROTO = 13
    TYPE_PROTOS = 14


# The AttributeProto field that holds each kind: its name and number.
FIELDS = {
    Kind.FLOAT: ("f", fields.Attribute.F),
    Kind.INT: ("i", fields.Attribute.I),
    Kind.STRING: ("s", fields.Attribute.S),
    Kind.TENSOR: ("t", fields.Attribute.T),
    Kind.GRAPH: ("g", fields.Attribute.G),
    Kind.FLOATS: ("floats", fields.Attribute.FLOATS),
    Kind.INTS: ("ints", fields.Attribute.INTS),
    Kind.STRINGS: ("strings", fields.Attribute.STRINGS),
    Kind.TENSORS: ("tensors", fields.Attribute.TENSORS),
    Kind.GRAPHS: ("graphs", fields.Attribute.GRAPHS),
    Kind.SPARSE_TENSOR: ("sparse_tensor", fields.Attribute.SPARSE_TENSOR),
    Kind.SPARSE_TENSORS: ("sparse_tensors", fields.Attribute.SPARSE_TENSORS),
    Kind.TYPE_PROTO: ("tp", fields.Attribute.TP),
    Kind.TYPE_PROTOS: ("type_protos", fields.Attribute.TYPE_PROTOS),
}
ELEMENT_KINDS = {kind: Kind[kind.name[:-1]] for kind in Kind if kind.name.endswith("S")}
REGION_KINDS = frozenset({Kind.GRAPH, Kind.GRAPHS})
# These hold names or weights, so they are written from their value and never from `encoded`.
STRUCTURED_KINDS = REGION_KINDS | {Kind.TENSOR, Kind.TENSORS, Kind.SPARSE_TENSOR, Kind.SPARSE_TENSORS}


@attrs.frozen(eq=False)
class Attribute:
    """A value with its kind. Lists are tuples; text is `str`, with surrogates for stray bytes.

    `reference` names the attribute of the enclosing function that stands in for the value.
    `encoded` is the source's AttributeProto without its name and its structured value.
    """

    kind: Kind
    value: Any
    reference: str | None = None
    encoded: bytes | None = None
    # Without `encoded`, the fields that the IR does not model.
    extra: bytes = b""

    @property
    def items(self) -> tuple[Any, ...]:
        """The value as a tuple, whether or not the kind is a list."""
        if self.value is None:
            return ()
        return tuple(self.value) if self.kind in ELEMENT_KINDS else (self.value,)


def items_in(attributes: Mapping[str, Attribute], kinds: Container[Kind]) -> list[Any]:
    """All that the attributes of these kinds hold."""
    return [item for attribute in attributes.values() if attribute.kind in kinds for item in attribute.items]


def regions_in(attributes: Mapping[str, Attribute]) -> tuple[Region, ...]:
    return tuple(items_in(attributes, REGION_KINDS))


def map_regions(attribute: Attribute, change: Callable[[Region], Region]) -> Attribute:
    """The attribute with other regions. One that holds none is returned as it is."""
    if attribute.kind not in REGION_KINDS or attribute.value is None:
        return attribute
    regions = tuple(map(change, attribute.items))
    return attrs.evolve(attribute, value=regions[0] if attribute.kind == Kind.GRAPH else regions)


def named_regions(attributes: Mapping[str, Attribute]) -> list[tuple[str, Region]]:
    """Each region with the name of the attribute that holds it."""
    held = {name: attribute for name, attribute in attributes.items() if attribute.kind in REGION_KINDS}
    return [(name, region) for name, attribute in held.items() for region in attribute.items]


REDUCTIONS = tuple(
    f"Reduce{name}" for name in "Sum Mean Max Min Prod L1 L2 LogSum LogSumExp SumSquare".split()
)

# (operator, attribute) -> (the opset from which it is an operand, that operand's position)
MOVED: dict[tuple[str, str], tuple[int, int]] = {
    **{(name, "axes"): (13 if name == "ReduceSum" else 18, 1) for name in REDUCTIONS},
    ("Clip", "min"): (11, 1),
    ("Clip", "max"): (11, 2),
    ("Pad", "pads"): (11, 1),
    ("Pad", "value"): (11, 2),
    ("Pad", "axes"): (18, 3),
    ("Reshape", "shape"): (5, 1),
    ("Slice", "starts"): (10, 1),
    ("Slice", "ends"): (10, 2),
    ("Slice", "axes"): (10, 3),
    ("Slice", "steps"): (10, 4),
    ("Split", "split"): (13, 1),
    ("Squeeze", "axes"): (13, 1),
    ("TopK", "k"): (10, 1),
    ("Unsqueeze", "axes"): (13, 1),
}
# These take the element type of the first operand; the others are int64.
TYPED_LIKE_DATA = frozenset({("Clip", "min"), ("Clip", "max"), ("Pad", "value")})
