"""Merging duplicate ops and duplicate constants."""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterator

from ....ir.analysis.effects import is_deterministic
from ....ir.analysis.quantizers import is_quantizer
from ....ir.graph.attributes import REGION_KINDS, Attribute, Kind
from ....ir.graph.op import Op
from ....ir.graph.region import Region
from ....ir.graph.value import ABSENT, Value
from ....ir.ops.base.history import NUMPY_BROADCASTING
from ....ir.ops.kinds import COMMUTATIVE
from ....ir.tensors.recipe import Recipe
from ....ir.tensors.tensor import CHUNK, SMALL, Tensor
from ...rewrite.rewriter import Rewriter
from ...rule import REGION, rule

# A larger recipe would have to be evaluated twice. Its sources are compared instead.
_COMPARED_RECIPE = 1 << 16
# Most unequal tensors differ within this many bytes.
_FIRST_PIECE = 64


def _digest(piece: bytes | bytearray | memoryview) -> bytes:
    if len(piece) <= _FIRST_PIECE:
        return bytes(piece)
    import hashlib

    return hashlib.sha256(piece).digest()


def _split(group: list[Value], start: int, length: int) -> Iterator[list[Value]]:
    """The parts of a group that agree on a range of bytes and have more than one member."""
    parts: dict[bytes, list[Value]] = {}
    for value in group:
        assert value.tensor is not None
        parts.setdefault(_digest(value.tensor.read(start, length)), []).append(value)
    return (part for part in parts.values() if len(part) > 1)


def _equal_groups(values: list[Value], nbytes: int) -> list[list[Value]]:
    """Group equal tensors by reading longer and longer pieces, only of those that still match another."""
    groups, start, length = [values], 0, _FIRST_PIECE
    while groups and start < nbytes:
        length = min(length, nbytes - start)
        groups = [part for group in groups for part in _split(group, start, length)]
        start, length = start + length, CHUNK
    return groups


class _Distinct(set[Tensor]):
    """The large tensors that are known to differ from each other."""


@rule(REGION, exact=True)
def duplicate_constants(op: Op, build: Rewriter) -> bool:
    """Merges constants that have the same type, shape and bytes."""
    if op.region is not build.root:
        return False
    pairs, large = [], dict[Hashable, list[Value]]()
    for value in [value for region in build.root.regions() for value in region.initializers]:
        tensor = value.tensor
        if tensor is None or value.kept or not value.uses:
            continue
        if tensor.nbytes <= SMALL or isinstance(tensor.storage, tuple):
            pairs += [(value, twin)] if (twin := build.pool.twin(value)) else []
        elif tensor.nbytes <= _COMPARED_RECIPE or not isinstance(tensor.storage, Recipe):
            large.setdefault((tensor.dtype, tensor.shape), []).append(value)
    distinct = build.table(_Distinct, lasting=True)
    for values in large.values():
        tensors = [value.tensor for value in values if value.tensor]
        if len(values) > 1 and not (distinct.issuperset(tensors) and len(set(tensors)) == len(tensors)):
            for first, *others in _equal_groups(values, tensors[0].nbytes):
                build.pool.share(first)
                pairs += [(other, first) for other in others]
            distinct.update(tensors)
    for value, twin in pairs:
        build.replace(value, twin)
        build.release([value])
    return bool(pairs)


def _attribute_key(attribute: Attribute, numbers: dict[Value, int]) -> Hashable:
    kind = attribute.kind
    if attribute.encoded is not None and len(attribute.encoded) > SMALL:
        return attribute  # the frontend makes one object of equal attributes
    if kind in (Kind.FLOAT, Kind.FLOATS):
        return struct.pack(f"{len(attribute.items)}d", *attribute.items)  # 0.0 and -0.0 differ
    if kind == Kind.TENSOR and (tensor := attribute.value) and isinstance(tensor.storage, bytes | tuple):
        return tensor.dtype, tensor.shape, tensor.storage
    if kind in REGION_KINDS:
        return tuple(_region_key(region, numbers) for region in attribute.items)
    return kind, attribute.value


def _region_key(region: Region, numbers: dict[Value, int]) -> Hashable:
    """Equal for regions that differ only in the names of their own values."""
    for value in region.values():
        numbers[value] = len(numbers)
    stored = tuple(region.initializers.values())
    ops = tuple(_key(op, numbers) for op in [*region.ops, region.terminator])
    return len(region.params), stored, ops


def _key(op: Op, numbers: dict[Value, int]) -> Hashable:
    operands: Hashable
    if numbers:
        operands = tuple([numbers.get(operand, operand) for operand in op.operands])
    elif op.kind in COMMUTATIVE and op.version >= NUMPY_BROADCASTING:
        operands = frozenset(op.operands)
    else:
        operands = tuple(op.operands)
    attributes = None
    if op.attributes:
        attributes = frozenset([(name, _attribute_key(a, numbers)) for name, a in op.attributes.items()])
    results = op.results
    return op.kind, operands, attributes, len(results) == 1 or tuple([r.name == "" for r in results])


def same_regions(a: Region, b: Region) -> bool:
    """Whether two regions are identical apart from the names of their own values."""
    return a.terminator.next.kind == b.terminator.next.kind and _region_key(a, {}) == _region_key(b, {})


def _may_have_twin(op: Op) -> bool:
    """A duplicate reads the same values, so there is none if only this op captures one of them."""
    for region in op.regions:
        for operand in region.terminator.next.operands:
            outer = operand is not ABSENT and operand.region is not region
            if outer and all(user.ancestor_in(op.region) is op for user, _ in operand.uses):
                return False
    return True


def _is_paired_with_quantizer(op: Op) -> bool:
    readers = (result.sole_user for result in op.results)
    return is_quantizer(op) or any(map(is_quantizer, readers))


class _Seen(dict[tuple[Region | None, Hashable], Op]):
    """Ops by region and key. An entry may be out of date, so a hit is checked."""


@rule(exact=True)
def common_subexpression(op: Op, build: Rewriter) -> list[Value] | None:
    """Replaces an op with an identical earlier op in the same region or an enclosing one.

    Quantize and dequantize ops are kept, since a quantizer writes one for each reader on purpose. So is an op
    that is quantized, since a runtime computes it in integers only if the quantizer is its one reader.
    """
    if op.kind == "Constant" or (op.regions and not _may_have_twin(op)) or not is_deterministic(op):
        return None
    seen, key = build.table(_Seen), _key(op, {})
    place: Op | None = op
    while place is not None and place.region is not None:
        twin = seen.get((place.region, key))
        usable = twin is not None and twin is not place and twin.region is place.region
        if twin and usable and _key(twin, {}) == key and all(map(build.can_forward, op.results)):
            if _is_paired_with_quantizer(op) or _is_paired_with_quantizer(twin):
                return None
            if twin.order > place.order:
                twin.move_before(place)  # it reads the same values as `op`, and always runs
            return [ABSENT if result.name == "" else result for result in twin.results]
        place = place.region.parent
    seen[op.region, key] = op
    return None
