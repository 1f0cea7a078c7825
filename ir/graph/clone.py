"""`build.clone`: a checked copy of an op with its regions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import OptionError
from .builder import Builder
from .copier import Cloner
from .doubts import Doubt, doubt_between, outdate_results, outdate_uses, take_edits
from .edits import check_values
from .op import Op, is_standard, ops_inside
from .region import Port
from .schemas import Draft
from .value import ABSENT, Value


def clone(build: Builder, op: Op, operands: Sequence[Any] | Mapping[Value, Value] | None) -> Op:
    """Check a user's request for a copy, and record the copy as an edit."""
    if not isinstance(op, Op) or op.region is None or op.is_terminator:
        raise OptionError(f"{op!r} is not an op of a module; clone an op before it is erased")
    if (version := build._opsets.get(op.domain, op.version)) != op.version:
        raise OptionError(
            f"{op.label} belongs to opset {op.version}, not {version}; use `inline`, which converts a model"
        )
    values = dict(operands) if isinstance(operands, Mapping) else {}
    check_values([*values, *values.values()])
    inputs = [values.get(operand, operand) for operand in op.operands]
    if operands is not None:
        listed = inputs if isinstance(operands, Mapping) else operands
        given = [ABSENT if operand is None else operand for operand in listed]
        results = [Value() for _ in op.results]
        inputs = build._operands(Draft(op.kind, op.op_type, version, given, results, op.attributes), None)
    copy = Cloner(dict(values), prefix=None).op(op, build._anchor)
    copy.raw_set_operands(inputs)
    pairs = [*zip(op.operands, inputs, strict=False), *values.items()]
    doubts = [max(doubt_between(old, new), Doubt.SHAPE) for old, new in pairs if old is not new]
    doubt = max(doubts, default=Doubt.CONTENTS) if len(inputs) == len(op.operands) else Doubt.TYPE
    inner = ops_inside(copy)
    for made in [copy, *inner]:
        build._opsets.setdefault(made.domain, made.version)
    if is_standard(copy):
        for result in copy.results:
            result.declared = None
    regions = [nested for region in copy.regions for nested in region.regions()]
    if build._in_rule and doubt is Doubt.TYPE:  # the rule's builder infers the op at once
        for region in regions:
            region.ports = [Port() for _ in region.ports]
    build._insert(copy)
    if operands is not None:
        take_edits(copy)
        build._note_built([copy])
    if not build._in_rule:
        outdate_results(copy, doubt)
        readers = [copy, *inner, *(region.terminator for region in regions)]
        outdate_uses([(reader, at) for reader in readers for at in range(len(reader.operands))], doubt)
    return copy
