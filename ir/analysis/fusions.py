"""The values that a runtime fuses away, which it can do only while they have no other reader."""

from __future__ import annotations

from ..graph.value import Value
from ..ops.kinds import BROADCASTING, MEASURING, MOVEMENT, NORMALIZATIONS, UNARY
from .quantizers import is_quantizer

# The ops that a runtime may merge into the layer or formula before them.
_EPILOGUES = UNARY | BROADCASTING | NORMALIZATIONS | {"BatchNormalization", "Clip", "PRelu"}
# A value with more readers is not inside any pattern.
_MAX_READERS = 3


def can_measure(value: Value) -> bool:
    """Whether a new Shape may read the value, without parting a layer from its activation or quantizer."""
    if value.producer is None or len(value.uses) > _MAX_READERS:
        return True
    readers = value.users
    if any(reader.kind in MEASURING for reader in readers):
        return True
    if any(map(is_quantizer, readers)):
        return False
    return value.producer.kind in MOVEMENT or not all(reader.kind in _EPILOGUES for reader in readers)
